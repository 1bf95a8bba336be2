/* The operations of the bridge as a source of events. sources.h describes each. */
#pragma once

#include "attach/attacher.h"

int bridge_source_start(struct attacher *attacher, struct error *error);
void bridge_source_stop(struct attacher *attacher);
source_step bridge_source_check, bridge_source_connect_at_exec, bridge_source_connect_running,
	bridge_source_wake, bridge_source_release;
source_step bridge_source_take_over;
/* Whether take_over() would be exact, as far as can be told now. */
bool bridge_source_can_take_over(const struct target *target);
void bridge_source_add_remedy(struct error *error);

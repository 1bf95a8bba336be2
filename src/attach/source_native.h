/* The operations of CPython's own probes as a source of events. sources.h describes each. */
#pragma once

#include "attach/attacher.h"

int native_source_start(struct attacher *attacher, struct error *error);
void native_source_stop(struct attacher *attacher);
source_step native_source_check, native_source_connect_at_exec, native_source_connect_running,
	native_source_wake;
void native_source_pause(struct target *target, enum sleep why);
void native_source_forget(struct attacher *attacher, pid_t pid);

/* Turns the reason against native probes into a refusal, for when no other source is allowed. */
void native_source_add_remedy(struct error *error);
/* For good, once another source has taken over. */
void native_source_disarm(struct target *target);

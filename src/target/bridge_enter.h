/* Loads the bridge into a running process. */
#pragma once

#include "target/admitter.h"

/*
 * Posts the admission just before the bridge can run. Does nothing if the process has this
 * capture's port already, as a fork may. `state` is from before the candidate was opened. -EAGAIN
 * is for a reason that may pass.
 */
int bridge_enter(struct admitter *admitter, const struct candidate *candidate,
		 const struct process_state *state, struct admission_record *admission,
		 struct error *error);
/* For a session that is asleep: the bridge wakes at the process's next call, or has done so. */
int bridge_wake(struct admitter *admitter, const struct candidate *candidate,
		const struct process_state *state, struct error *error);

/*
 * Maps the bridge into a process, with a port for this capture: a probe, and the offer that holds
 * the capture's settings.
 */
#pragma once

#include "inject/bridge_image.h"
#include "inject/descriptors.h"
#include "proc/procfs.h"

/* The bridge in one process. */
struct mapped_bridge {
	const struct bridge_image *image;
	int memory;
	u64 base; /* 0 until it is mapped */
	u32 port;
	struct lent_descriptors lent; /* by bridge_map() */
};

/* Finds the copy that an earlier capture left, if it is of this very build. */
struct mapped_bridge bridge_find(const struct bridge_image *image, int memory,
				 const struct mappings *mappings);

/* Sets `port` to this capture's own, or else a free one. Returns its offer's state, or -EBUSY. */
int bridge_choose_port(struct mapped_bridge *bridge);
bool bridge_find_own_port(struct mapped_bridge *bridge);

/* Fills in all that doesn't depend on the capture. */
int bridge_prepare_setup(const struct program *program, struct bridge_setup *setup,
			 struct error *error);

/* Fails if the filters forbid a system call that loading or running the bridge makes. */
int bridge_check_seccomp(const struct seccomp *seccomp, struct error *error);
int bridge_explain_unreadable_seccomp(struct error *error);

/* Maps the port, and the bridge if it is missing. Nothing is hooked yet. */
int bridge_map(struct mapped_bridge *bridge, struct remote *remote, pid_t pid,
	       const struct bridge_setup *setup);

/* Only for a bridge that has never run. */
int bridge_unmap(struct mapped_bridge *bridge, struct remote *remote);

/* The recorder times the calls that are running from `reported`, and the bridge must agree. */
int bridge_offer(const struct mapped_bridge *bridge, const struct thread_status *leader,
		 enum arrival arrival, u64 reported);

/* Asks a paused session to wake. The request is pending until the bridge next runs. */
int bridge_request_wake(const struct mapped_bridge *bridge);
bool bridge_wake_is_pending(const struct mapped_bridge *bridge);
/* Withdraws the offer. The bridge then ends the session as it would if we had died. */
void bridge_withdraw(const struct mapped_bridge *bridge);
/* Whether the bridge gets no events, and so needs the trigger to notice a withdrawal. */
bool bridge_is_dormant(const struct mapped_bridge *bridge);

int bridge_explain_failure(int code, struct error *error);

/* The sources of events: what each does to a process, and the order in which they are tried. */
#pragma once

#include "cpython/process_view.h"
#include "kernel/source_traits.h"

enum probes {
	PROBES_AUTO,
	PROBES_NATIVE,
	PROBES_BRIDGE,
	PROBES_SAMPLE,
	PROBES_PASSIVE,
};

/* What connect_running() and wake() may return when no thread can be stopped now. */
enum {
	CONNECT_AWAITED = 1, /* the first thread to return to Python will ask for the helper */
	CONNECT_UNWATCHED,   /* all its threads sleep, and one may return unnoticed */
	CONNECT_BUSY,	     /* a thread has moved, or soon will: another try will reach it */
};

struct attacher;
struct target;

/* Returns 0 or a negative errno. -EAGAIN and -EBUSY are for obstacles that may pass. */
typedef int source_step(struct target *target, struct error *error);

struct source_ops {
	enum source id;
	u32 kinds;		     /* of event that it gives */
	struct source_traits traits; /* what the decoder needs to know */
	bool arms_cpython_probes;    /* it gives the kinds that those do, in place of `kinds` */
	bool enters_process;	     /* it writes to the process's memory */

	/* Once in the helper, unless NULL. stop() follows even a start() that failed. */
	int (*start)(struct attacher *attacher, struct error *error);
	void (*stop)(struct attacher *attacher);

	/* Whether a running process can use it. Only reads, and has no attacher for `list`. */
	source_step *check;
	source_step *connect_at_exec; /* the caller posts the attach report */
	source_step *connect_running; /* posts the report itself, just before events can come */

	/* These may be NULL. */
	void (*pause)(struct target *target, enum sleep why);
	source_step *wake;
	source_step *take_over; /* from native probes; as connect_running() otherwise */
	source_step *release;	/* undoes the changes to a process, while BPF still follows it */
	void (*forget)(struct attacher *attacher, pid_t pid); /* after BPF has dropped it */
};

/* NULL for SOURCE_NONE. */
const struct source_ops *source_find(enum source id);
/* Its name is NULL for SOURCE_NONE. */
const struct source_traits *source_traits_of(enum source id);

/* These four act on every source that --probes allows. */
int sources_start(struct attacher *attacher, struct error *error);
void sources_stop(struct attacher *attacher);
void sources_forget(struct attacher *attacher, pid_t pid);
bool sources_may_enter(enum probes probes);

bool sources_allow(enum probes probes, enum source source);
struct hand_over sources_hand_over(enum probes probes);

/* Returns the id of the source that a running Python would be traced on. Changes nothing. */
int sources_check(const struct process_view *process, enum probes probes, struct error *error);
/* These try each source in turn, and leave the last one tried in the target. */
source_step sources_connect_at_exec, sources_connect_running;

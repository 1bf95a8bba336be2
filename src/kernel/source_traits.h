/* How the sources of events differ, as data, so that no code need ask which source it has. */
#pragma once

#include "records.h"

/* In nanoseconds an event, on the slowest machines that we have measured. */
struct event_cost {
	double each, saved_by_muting;
};

/* Where a process on native probes goes, once they have cost it this share of its time. */
struct hand_over {
	enum source to; /* SOURCE_NONE if it stays */
	double share;
};

struct source_traits {
	const char *name, *phrase; /* as in --probes, and as in "pid 1 is on ..." */
	struct event_cost cost, frame_hook_cost;
	double request_cost;   /* of a script's request, unless the source's heartbeats count it */
	u32 frame_hook_before; /* on older minor versions it uses the frame evaluation hook */
	enum {
		PAUSE_BY_ORDER,	 /* written to its shared buffers */
		PAUSE_BY_HELPER, /* which disarms its probes */
		PAUSE_NEVER,
	} pause;
	bool shared_function_ids; /* they hold for the whole capture, and not for one process */
	bool filters_in_bpf;	  /* else a thread's call filter is in the shared buffers */
	bool starts_late;	  /* at the next call after an attach, with RECORD_HOOKED */
	bool gives_samples;	  /* in place of calls */
	bool lists_hidden_calls;  /* among those running at attach, unless the filter selects */
};

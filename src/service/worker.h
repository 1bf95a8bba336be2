/* A process of the daemon's that runs one capture into the spool. */
#pragma once

#include "service/route_metrics.h"
#include "service/rule.h"
#include "service/spool.h"

/* These never decrease. */
struct job_counts {
	u64 calls, events, lost_events, lost_records, overhead, pauses, triggers;
	u64 running_triggers, cut_triggers, traced_time, missed_time, samples, lost_samples;
};

/* From worker to daemon. The daemon sends capture commands, and shuts the socket to end it. */
struct worker_update {
	enum {
		UPDATE_READY,
		UPDATE_PROGRESS,
		UPDATE_FILE,
		UPDATE_DUMPED,
		UPDATE_NEEDS_RESTART, /* its tables are large, and a new worker would start without
					 them */
		UPDATE_FAILED,
		UPDATE_ROUTE,
	} kind;
	u32 processes;
	struct job_counts counts;
	int code;
	char text[1024];	   /* why it failed, or the route's name */
	struct route_counts route; /* since the last */
};

/* Takes over the calling process. */
_Noreturn void worker_main(const struct daemon_rule *rule, const struct daemon_settings *daemon,
			   const struct spool *spool, int socket, u64 asked);

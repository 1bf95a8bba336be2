/* A rule that the daemon has, and the worker that is running it, if any. */
#pragma once

#include "service/worker.h"

#define NEVER (~0ULL)

struct job {
	struct daemon_rule rule;
	const char *mode;
	bool on_demand;	   /* ctl made it, and it is freed when it ends */
	bool obsolete;	   /* a reload removed or changed it */
	bool wanted;	   /* it should have a worker */
	bool ends_itself;  /* after a duration, or with the processes that it names */
	u64 every, window; /* of a schedule */

	pid_t pid; /* 0 if it has no worker */
	int socket;
	enum job_phase {
		PHASE_STARTING,
		PHASE_READY,
		PHASE_OPEN, /* in a schedule's window */
		PHASE_ENDING,
	} phase;
	bool reported_failure; /* the worker sent UPDATE_FAILED */
	u64 started, opens;    /* the latter by the wall clock */
	u64 not_before, failures_in_a_row;
	u64 dumps_asked, dumps_done;

	char *error; /* the latest, until it is recording again */
	u32 processes;
	struct job_counts earlier, latest; /* of past workers, and of this one */
	u64 files, failures, write_errors;
	struct route_metric *routes;
	struct job *next;
};

/* It takes over the rule. */
int job_new(struct daemon_rule rule, const struct daemon_settings *daemon, struct job **job,
	    struct error *error);
void job_free(struct job *job);

/* Starts, switches or ends its worker. Returns the nanoseconds until the next step, or NEVER. */
u64 job_advance(struct job *job, const struct daemon_settings *daemon, const struct spool *spool);
/* Call when its socket is readable. Returns whether the spool may have a new file. */
bool job_receive(struct job *job);
/* False if it has no worker to ask. */
bool job_dump(struct job *job);

const char *job_state(const struct job *job);
struct job_counts job_total_counts(const struct job *job);

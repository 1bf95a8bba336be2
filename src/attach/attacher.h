/* The state that the helper's threads share, and their messages to the recorder. */
#pragma once

#include "attach/native.h"
#include "attach/selection.h"
#include "inject/bridge_image.h"
#include "inject/descriptors.h"
#include "inject/thread_stop.h"

#define HELPER_NAME "bpy-keeper"
#define MAX_LOANS 256

struct helper_options {
	const struct selection *selection;
	enum probes probes;
	const struct filter *filter;
	bool cycle_counter;
	u64 min_duration; /* the filter's, in the bridge's ticks */
	u64 sample_period;
};

struct attacher {
	const struct bpf_handles *bpf;
	const struct helper_options *options;
	const struct selection *selection;
	struct objects objects;
	struct stop_links stop_links;
	struct awaited_table {
		pthread_mutex_t lock, removing;
		struct awaited *by_pid;
	} awaited;
	struct handled_requests {
		pthread_mutex_t lock;
		pthread_cond_t progress;
		u64 count; /* of those from BPF's `attach_requests` */
	} handled;

	/* Each source sets up its own state, if --probes allows it. */
	size_t sources_started;
	struct native *native;
	struct bridge_image bridge;
	struct loans {
		pthread_mutex_t lock;
		u32 next;
		struct loan {
			u64 exec_time; /* the borrower's, which its forks share */
			pid_t pid;
			struct lent_descriptors lent;
		} latest[MAX_LOANS];
	} loans;
};

/* Something to do to a running process. */
struct helper_command {
	enum helper_command_kind {
		HELPER_ATTACH,
		HELPER_PAUSE, /* native probes only; the bridge pauses itself */
		HELPER_WAKE,
		HELPER_HAND_OVER, /* from native probes to the next source that --probes allows */
		HELPER_DISARM,	  /* its native probes, since the bridge has taken over */
		HELPER_RELEASE,	  /* it has left the selection, or the capture ends */
	} kind;
	pid_t pid;
	u32 sleep; /* for HELPER_WAKE, the number of the pause to end; for HELPER_PAUSE, an enum
		      sleep */
};

/* One process, during one attempt to connect, pause, wake or release it. */
struct target {
	struct attacher *attacher;
	pid_t pid;
	struct process_view process; /* not yet open for a pause, wake or release */
	struct process_state state;  /* BPF's, from before `process` was opened */
	struct tracee *tracee;	     /* only in a hold */
	struct awaited *awaited;     /* NULL in a hold and for a release */
	const struct source_ops *source;
	struct attach_report_record report;
};

static inline void target_close(struct target *target)
{
	process_view_close(&target->process);
}

#define TARGET(name, attacher, pid) \
	CLEANUP(target_close) struct target name = { attacher, pid, NO_PROCESS_VIEW }

static inline struct pending_mapping library_of(const struct attach_request *request)
{
	return (struct pending_mapping){ (pid_t)request->loader, (int)request->fd,
					 request->file.size };
}

/* Fills in the attach report, but for the source and the reason. The process may have no Python. */
void target_describe(struct target *target, u64 exec_time);

/* Sends the attach report. BPF then takes events from `source`; if that is NULL, `why` says why. */
enum post_result target_post(struct target *target, const struct source_ops *source,
			     const struct error *why);

/* Whether BPF follows the process. If so, this gives its state. */
bool attacher_follows(const struct attacher *attacher, pid_t pid, struct process_state *state);

/* The kinds of event that were asked for, and that a source can't give on this interpreter. */
u32 attacher_missing_kinds(const struct attacher *attacher, const struct source_ops *source,
			   u32 native_kinds);

/* Sends the recorder a record with no payload. */
void attacher_send(const struct attacher *attacher, enum record_type type, pid_t pid, u32 value);

void attacher_count_request(struct attacher *attacher);
/* Until so many of BPF's requests have been handled, or else queued. */
void attacher_wait_for_requests(struct attacher *attacher, u64 count);
/* Call before disarming a process. A child that we don't know of yet would lose its probes too. */
void attacher_catch_up(struct attacher *attacher);

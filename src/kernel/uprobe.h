/* Ties BPF programs to probe sites. */
#pragma once

#include <linux/perf_event.h>
#include <sys/types.h>

#include "records.h"

/* The descriptors of a capture's BPF objects that the helper uses. */
struct bpf_handles {
	int processes, threads, known_files, sites, attach_requests, execs; /* maps */
	int on_native_probe, on_bridge_probe;				    /* programs */
	int check_hold, on_page_fault, post_record;
	/* Those of bpf/interrupt.h: two maps, and then programs. */
	int stop_requests, awaited_threads;
	int view_thread, on_call_exit, on_timer_cancel, on_user_sample, on_call_return;
	int on_switch, on_wakeup, on_tick; /* negative if they aren't loaded */
	int end_of_fds[0];
	struct shared *shared;
	struct programs *programs;
	struct host_links *host_links; /* only the helper has them */
};

#define BPF_HANDLE_FDS (offsetof(struct bpf_handles, end_of_fds) / sizeof(int))

/* Puts a bare record, or an attach report, in the ring. */
enum post_result uprobe_post(const struct bpf_handles *bpf, struct record *record);

int uprobe_open_event(struct perf_event_attr *attr, pid_t pid);
/* A uprobe on an open file. With a `pid` of -1, in every process that maps it. */
int uprobe_open_file(int fd, u64 offset, u64 semaphore_offset, pid_t pid);

/* Runs `program` on the event's hits. Its sites start at `index`. Returns the link's descriptor. */
int uprobe_link(const struct bpf_handles *bpf, int program, int event, u32 index,
		const struct site *sites, u32 count);

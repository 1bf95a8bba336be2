/* The BPF programs of one capture. */
#pragma once

#include "base/error.h"
#include "kernel/uprobe.h"
#include "matcher.h"

struct kernel {
	struct tracer_bpf *skeleton;
	struct bpf_handles handles;
	int ring, call_filters, filter_tail, last_stacks, known_codes;
	int links[4];
	size_t link_count;
};

struct kernel_options {
	const struct filter *filter;
	bool native, bridge; /* the sources that may be used */
	bool verbose;
	enum scope scope;
	bool no_children;
	bool limits_overhead;
	u32 ring_bytes;	   /* a power of two */
	u64 sample_period; /* 0 if no process will be sampled */
};

int kernel_load(struct kernel *kernel, const struct kernel_options *options, struct error *error);
void kernel_unload(struct kernel *kernel);

/* Makes the threads of a process known to BPF, with whatever they are waiting for. */
void kernel_register_threads(const struct kernel *kernel, u32 pid);
/* Probe hits are ignored from now on. */
void kernel_end_recording(const struct kernel *kernel);

u64 kernel_matched_rules(const struct kernel *kernel);
/* Forks, execs and exits, on the whole host, for which the kernel didn't run our programs. */
u64 kernel_skipped_events(const struct kernel *kernel);
struct counters kernel_counters(const struct kernel *kernel);

/*
 * Attaches the programs that run whichever task is on a CPU only while they are needed: on_switch,
 * at every context switch; on_wakeup; and on_tick, on a timer for each CPU.
 *
 * A timer for each thread would spare other tasks the ticks. But it would never sample a thread
 * that ends within a period, and would be set again at each of the thread's switches.
 */
#pragma once

#include <pthread.h>

#include "kernel/uprobe.h"

struct host_links {
	const struct bpf_handles *bpf;
	u64 sample_period;
	pthread_mutex_t lock;
	int switches, wakeups;
	int *timers;
	size_t timer_count, timer_capacity;
	bool watched;
	u32 idle_polls;
};

/* Call just before an attach report. A failure is shown in `shared`. */
void host_links_need(struct host_links *links, bool timers);

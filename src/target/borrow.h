/*
 * Takes one thread of a running process for a moment, and gives it back as if nothing had happened.
 */
#pragma once

#include "target/procfs.h"
#include "target/remote.h"
#include "target/stacks.h"
#include "target/uprobe.h"

struct borrowed {
	struct tracee tracee;
	struct remote remote; /* the caller sets `memory` and `sigreturn` */
	struct thread_status status;
	struct interrupted_call call;
	struct user_regs_struct stopped;
	int seccomp_failure; /* its filters couldn't be read */
	u64 finish_write;    /* the caller sets this, once the bridge is mapped */
	u64 deadline;	     /* of an epoll_wait(), or 0 */
};

/* Picks the thread. -EAGAIN if none can be interrupted without harm just now. */
int borrow_choose(struct borrowed *borrowed, const struct threads *threads,
		  const struct python_threads *pythons);

/*
 * Stops it. -EAGAIN if something else got to it first. If this succeeds, borrow_end() must follow.
 */
int borrow_begin(struct borrowed *borrowed, const struct bpf_handles *bpf,
		 const struct program *program);

/* Makes it ready for remote calls. */
int borrow_take_over(struct borrowed *borrowed);

void borrow_end(struct borrowed *borrowed);

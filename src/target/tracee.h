/*
 * A process under ptrace, from the stop that BPF gave it at exec until we let it go.
 * It is only ever at stops that it would leave unharmed if we died. One thread makes all the calls.
 */
#pragma once

#include <linux/types.h>
#include <sys/ptrace.h>
#include <sys/types.h>

#include "portable.h"

struct tracee {
	pid_t pid;
	bool in_time;	    /* we had it before it ran; a SIGCONT from elsewhere can prevent that */
	bool saw_stop;	    /* there is no SIGSTOP of ours still to come */
	bool owes_continue; /* we sent it SIGCONT, which it needn't hear of */
	struct __ptrace_syscall_info call; /* where it stands */
};

int tracee_seize(struct tracee *tracee, pid_t pid);

/* Waits for the first stop, and takes it on to the entry of its first system call. */
int tracee_start(struct tracee *tracee);

/* Runs it to the next entry to, or exit from, a system call. -ESRCH if it has died. */
int tracee_step(struct tracee *tracee);

void tracee_release(struct tracee *tracee);

int tracee_read(const struct tracee *tracee, u64 address, void *bytes, size_t size);
int tracee_write(const struct tracee *tracee, u64 address, const void *bytes, size_t size);

/*
 * Stretches off the CPU. While a process is traced, every switch on the host comes here, and for
 * other tasks ends with the test of two bits. The cause is worked out as a thread leaves, from its
 * registers, so no system call is traced.
 */
#pragma once

#include "gil.h"
#include "greenlets.h"
#include "sampler.h"
#include "site.h"
#include "tasks.h"

#define TASK_STOPPED_OR_TRACED (0x4 | 0x8)
#define TASK_UNINTERRUPTIBLE 0x2
#define AF_INET 2
#define AF_INET6 10

/* Makes the verifier forget that it is a pointer, since a global function can't take one. */
INLINE u64 pointer_to_number(u64 pointer)
{
	u64 number = 0;

	bpf_probe_read_kernel(&number, sizeof(number), &pointer);
	return number;
}

INLINE struct file *open_file(struct task_struct *task, u32 fd)
{
	struct fdtable *table = BPF_CORE_READ(task, files, fdt);
	struct file *file = NULL;

	if (fd < BPF_CORE_READ(table, max_fds))
		bpf_probe_read_kernel(&file, sizeof(void *), BPF_CORE_READ(table, fd) + fd);
	return file;
}

INLINE enum wait_for file_of(struct task_struct *task, u32 fd)
{
	struct file *file = open_file(task, fd);

	return wait_on_file(BPF_CORE_READ(file, f_inode, i_mode));
}

/* A socket with a timeout is read by polling it alone. */
INLINE enum wait_for poll_of(struct task_struct *task, u64 files, u32 count)
{
	u32 fd = ~0U;

	if (count == 1 && task == current_task())
		bpf_probe_read_user(&fd, sizeof(fd), (void *)files);
	return !count ? FOR_TIME : file_of(task, fd) == FOR_SOCKET ? FOR_SOCKET : FOR_FILES;
}

/* For restart_syscall(): the call's number is gone, but its arguments show which it was. */
INLINE enum syscall_trait restarted(struct task_struct *task, const u64 *arguments)
{
	u32 second = BPF_CORE_READ(task, restart_block.futex.val); /* or poll()'s count */

	if ((u64)BPF_CORE_READ(task, restart_block.futex.uaddr) != arguments[0] ||
	    arguments[0] < 4096)
		return TRAIT_NONE;
	return second == (u32)arguments[2] ? TRAIT_FUTEX : TRAIT_POLL;
}

/* For a task that sleeps. */
__noinline int find_cause(struct thread_state *thread, u64 address, u64 registers)
{
	struct task_struct *task = (void *)address;
	s32 number = (s32)read_register((void *)registers, syscalls.number);
	u32 state = BPF_CORE_READ(task, __state);
	u64 arguments[3];

	if (!thread)
		return FOR_UNKNOWN;
	thread->wait.syscall = (__s16)(number >= 0 && number < MAX_SYSCALLS ? number : -1);
	if (state & TASK_STOPPED_OR_TRACED)
		return FOR_SIGCONT;
	if (state & TASK_UNINTERRUPTIBLE && BPF_CORE_READ_BITFIELD_PROBED(task, in_iowait))
		return FOR_DISK;

	u32 trait =
		thread->wait.syscall < 0 ? TRAIT_NONE : syscalls.traits[wrap(number, MAX_SYSCALLS)];

	if (!trait)
		return FOR_UNKNOWN;
	if (trait == TRAIT_SOCKET)
		return FOR_SOCKET;
	for (u32 i = 0; i < ARRAY_SIZE(arguments); i++)
		arguments[i] = read_register((void *)registers, syscalls.arguments[i]);
	if (trait == TRAIT_RESTART && !(trait = restarted(task, arguments)))
		return FOR_TIME;
	if (trait == TRAIT_FILE)
		return file_of(task, arguments[0]);
	if (trait == TRAIT_POLL)
		return poll_of(task, arguments[0], arguments[1]);
	if (trait == TRAIT_SELECT) /* which time.sleep() is, before 3.11 */
		return (u32)arguments[0] ? FOR_FILES : FOR_TIME;
	return kinds & KIND_GIL && check_gil_wait(thread, arguments[0], task == current_task()) ?
		       FOR_GIL :
		       FOR_LOCK;
}

/* For the current thread, as it begins to wait for a socket. */
__noinline int send_peer(struct thread_state *thread, u64 registers)
{
	u64 argument = read_register((void *)registers, syscalls.arguments[0]);
	u32 fd = argument;

	if (!thread)
		return 0;

	u32 trait = syscalls.traits[wrap(thread->wait.syscall, MAX_SYSCALLS)];

	if (trait == TRAIT_POLL || trait == TRAIT_RESTART)
		bpf_probe_read_user(&fd, sizeof(fd), (void *)argument);

	struct file *file = open_file(current_task(), fd);
	struct socket *socket = BPF_CORE_READ(file, private_data);
	struct sock_common *sock = (void *)BPF_CORE_READ(socket, sk);
	struct peer_record out = { record_of(thread, RECORD_PEER, 0),
				   BPF_CORE_READ(sock, skc_family), BPF_CORE_READ(sock, skc_dport),
				   BPF_CORE_READ(sock, skc_num) };
	u64 hash = hash_mix((u64)sock, (u32)out.port << 16 | out.local_port);

	if (hash == thread->peer)
		return 0;
	if (out.family == AF_INET)
		bpf_core_read(out.address, sizeof(u32), &sock->skc_daddr);
	else if (out.family == AF_INET6 && bpf_core_field_exists(sock->skc_v6_daddr))
		bpf_core_read(out.address, sizeof(out.address), &sock->skc_v6_daddr);
	thread->peer = ring_send(&out, sizeof(out), SEND_QUIETLY) ? hash : 0;
	return 0;
}

/* The thread's own `source` follows a hand-over only at its next event. */
INLINE bool is_on_native_probes(const struct thread_state *thread)
{
	const struct process_state *process = entry_of(&processes, thread->pid);

	return process && process->source == SOURCE_NATIVE;
}

/* The cause is found if the wait proves to span a tick. Returns false if it needs more. */
INLINE bool begin_quiet_wait(struct thread_state *thread, bool preempted, u64 now)
{
	struct task_struct *task = bpf_get_current_task_btf();
	u32 state = preempted ? 0 : task->__state;

	if (!sample_period || now >= thread->quiet_until || thread->wait.start ||
	    state & (TASK_STOPPED_OR_TRACED | TASK_UNINTERRUPTIBLE))
		return false;
	thread->wait =
		(struct wait){ now, thread->wait.episode, -1, state ? FOR_UNKNOWN : FOR_CPU };
	thread->lacks_cause = state;
	thread->quiet_waits++;
	thread->cpu_time = task->se.sum_exec_runtime;
	return true;
}

INLINE void find_late_cause(struct thread_state *thread, struct task_struct *task)
{
	if (!sample_period || !thread->lacks_cause)
		return;
	thread->wait.what = find_cause(thread, pointer_to_number((u64)task),
				       pointer_to_number(bpf_task_pt_regs(task)));
	thread->lacks_cause = false;
}

INLINE void switch_out(struct thread_state *thread, bool preempted, u64 now)
{
	struct task_struct *task = bpf_get_current_task_btf();
	u32 what = FOR_CPU;

	sample_catch_up(thread);
	wait_catch_up(thread);
	thread->wait.syscall = -1;
	if (!preempted && BPF_CORE_READ(task, __state))
		what = find_cause(thread, (u64)current_task(),
				  pointer_to_number(bpf_task_pt_regs(task)));
	if (kinds & KIND_REQUESTS && what == FOR_SOCKET)
		send_peer(thread, pointer_to_number(bpf_task_pt_regs(task)));
	/* A lock may be the GIL, which is waited for even as a frame is half pushed. */
	if (greenlets && is_on_native_probes(thread) && thread->wait.syscall >= 0 &&
	    what != FOR_LOCK && what != FOR_GIL && stack_is_left(image_of(thread), thread))
		leave_stack(thread);
	thread->wait.what = what;
	thread->wait.cut = thread->lacks_cause = false;
	thread->cpu_time = task->se.sum_exec_runtime;
	thread->wait.start = kinds & KIND_IDLE || what == FOR_GIL ? now : 0;
	if (sample_period && thread->wait.start)
		sample_wait_begin(thread);
}

INLINE void switch_in(struct thread_state *thread, struct task_struct *task, u64 now)
{
	if (sample_period && now < thread->quiet_until) {
		thread->wait.start = 0;
		return;
	}
	find_late_cause(thread, task);
	if (sample_period && sample_wait_end(thread, now))
		thread->wait.start = 0;
	else
		wait_send(thread, now);
}

/* With BTF, so that reading a tid takes no call. */
SEC("tp_btf/sched_switch")
int on_switch(u64 *arguments)
{
	struct task_struct *previous = (void *)arguments[1], *next = (void *)arguments[2];
	struct thread_state *thread = thread_if_any(previous->pid);
	u64 now = thread ? bpf_ktime_get_boot_ns() : 0;

	if (thread && !ended && !begin_quiet_wait(thread, (u8)arguments[0], now))
		switch_out(thread, (u8)arguments[0], now);
	thread = thread_if_any(next->pid);
	if (thread && !ended && thread->wait.start)
		switch_in(thread, next, now ?: bpf_ktime_get_boot_ns());
	return 0;
}

/* For requests. In an interrupt, as when a wait times out, the current task is whichever it broke
 * into. */
SEC("tp_btf/sched_waking")
int on_wakeup(u64 *arguments)
{
	struct thread_state *thread = thread_if_any(((struct task_struct *)arguments[0])->pid);

	if (thread) {
		const struct thread_state *waker = thread_if_any((u32)bpf_get_current_pid_tgid());

		thread->waker = waker ? waker->tid : 0;
	}
	return 0;
}

/* The recorder runs this to add threads that may never make a call, and for long waits' causes. */
SEC("iter/task")
int add_existing_thread(struct bpf_iter__task *ctx)
{
	struct task_struct *task = ctx->task;

	if (!task)
		return 0;

	const struct process_state *process = entry_of(&processes, visible_pid(task));
	u32 key = BPF_CORE_READ(task, pid);

	if (!process || !process->source)
		return 0;
	thread_add(pointer_to_number((u64)task), process);

	struct thread_state *thread = entry_of(&threads, key);

	/* The thread's exit or exec may have come before the entry was added, and so missed it. */
	if (thread && !thread->announced &&
	    (BPF_CORE_READ(task, flags) & PF_EXITING || !process->source ||
	     process->exec_time != thread->exec_time)) {
		bpf_map_delete_elem(&threads, &key);
	} else if (thread && kinds & KIND_IDLE && !thread->wait.start &&
		   BPF_CORE_READ(task, __state)) {
		thread->wait.what = find_cause(thread, pointer_to_number((u64)task),
					       pointer_to_number(bpf_task_pt_regs(task)));
		thread->wait.cut = true;
		thread->cpu_time = BPF_CORE_READ(task, se.sum_exec_runtime);
		thread->wait.start = MAX(process->reported, process->sampled);
		if (!BPF_CORE_READ(task, __state))
			thread->wait.start = 0;
	} else if (thread && thread->wait.start) {
		find_late_cause(thread, task);
	}
	return 0;
}

/* Whose probe is this? Follows the selected processes through fork, exec and exit. */
#pragma once

#include "kernel.h"
#include "ring.h"

#define SIGSTOP 19
/* How long a process that we have stopped waits, in the kernel, for the keeper to seize it. */
#define SEIZE_WAIT_NS 2000000

INLINE struct upid *upid_at(struct pid *pid, u32 level)
{
	return (void *)pid + bpf_core_field_offset(struct pid, numbers) +
	       (u64)level * bpf_core_type_size(struct upid);
}

/* A task's id in the tracer's pid namespace, or 0 if it has none there. */
INLINE u32 visible_tid(struct task_struct *task)
{
	struct pid *pid = BPF_CORE_READ(task, thread_pid);
	struct upid *upid = upid_at(pid, tracer_level);

	if (BPF_CORE_READ(pid, level) < tracer_level ||
	    (u64)BPF_CORE_READ(upid, ns) != tracer_namespace)
		return 0;
	return BPF_CORE_READ(upid, nr);
}

INLINE u32 visible_pid(struct task_struct *task)
{
	return visible_tid(BPF_CORE_READ(task, group_leader));
}

INLINE struct upid *own_upid(struct task_struct *task)
{
	struct pid *pid = BPF_CORE_READ(task, thread_pid);

	return upid_at(pid, BPF_CORE_READ(pid, level));
}

INLINE struct task_struct *current_task(void)
{
	return (struct task_struct *)bpf_get_current_task();
}

INLINE struct thread_state *thread_add(struct task_struct *task, u32 pid, u32 source)
{
	struct upid *upid = own_upid(task);
	u32 key = BPF_CORE_READ(task, pid);
	struct thread_state fresh = {
		.pid = pid,
		.tid = visible_tid(task),
		.own_tid = BPF_CORE_READ(upid, nr),
		.source = source,
	};

	if (bpf_map_update_elem(&threads, &key, &fresh, BPF_ANY))
		count(lost_records, 1);
	return bpf_map_lookup_elem(&threads, &key);
}

/* The one predicate for "trace this task?". */
INLINE struct thread_state *traced_thread(u32 source)
{
	u32 key = (u32)bpf_get_current_pid_tgid();
	struct thread_state *thread = bpf_map_lookup_elem(&threads, &key);

	if (ended)
		return NULL;
	if (thread)
		return thread->source == source ? thread : NULL;

	u32 pid = visible_pid(current_task());
	struct process_state *process = bpf_map_lookup_elem(&processes, &pid);

	if (!process || process->source != source)
		return NULL;
	return thread_add(current_task(), pid, source);
}

INLINE void thread_end(u32 key)
{
	struct thread_state *thread = bpf_map_lookup_elem(&threads, &key);

	if (!thread)
		return;

	struct task_record out = { record_of(thread, RECORD_THREAD_EXIT, 0) };

	gap_send(thread, SEND_QUIETLY);
	bpf_get_current_comm(out.comm, sizeof(out.comm));
	if (thread->announced)
		ring_send_or_count(&out, sizeof(out), SEND_QUIETLY);
	bpf_map_delete_elem(&threads, &key);
}

INLINE bool summon(struct summons *summons)
{
	if (!bpf_ringbuf_output(&summonses, summons, sizeof(*summons), BPF_RB_FORCE_WAKEUP))
		return true;
	count(lost_records, 1);
	return false;
}

/* The loader runs this once, to show us its pid namespace. */
SEC("raw_tp")
int meet_tracer(void *ctx)
{
	struct task_struct *task = current_task();
	struct upid *upid = own_upid(task);

	tracer_level = BPF_CORE_READ(task, thread_pid, level);
	tracer_namespace = (u64)BPF_CORE_READ(upid, ns);
	return 0;
}

/* A forked child goes on inside the calls that its parent had open. */
INLINE void inherit_native_thread(struct task_struct *child, u32 pid, u32 parent_pid)
{
	u32 key = (u32)bpf_get_current_pid_tgid();
	struct thread_state *from = bpf_map_lookup_elem(&threads, &key);
	struct summons summons = { .type = SUMMONS_FORK, .pid = pid, .parent = parent_pid };
	struct thread_state *to = from ? thread_add(child, pid, SOURCE_NATIVE) : NULL;

	if (from && to) {
		to->depth = from->depth;
		to->python_thread = from->python_thread;
	}
	summon(&summons);
}

SEC("raw_tp/sched_process_fork")
int on_fork(struct bpf_raw_tracepoint_args *ctx)
{
	struct task_struct *parent = (void *)ctx->args[0], *child = (void *)ctx->args[1];

	if (BPF_CORE_READ(parent, tgid) == BPF_CORE_READ(child, tgid))
		return 0;

	u32 parent_pid = visible_pid(parent);
	struct process_state *from = bpf_map_lookup_elem(&processes, &parent_pid);

	if (!from)
		return 0;

	u32 pid = visible_tid(child);
	bool vfork = BPF_CORE_READ(parent, mm) == BPF_CORE_READ(child, mm);
	struct process_state state = { .source = vfork ? SOURCE_NONE : from->source };
	struct task_record out = { { bpf_ktime_get_boot_ns(), pid, visible_tid(parent), RECORD_FORK,
				     parent_pid } };

	state.was_native = state.source == SOURCE_NATIVE;
	if (bpf_map_update_elem(&processes, &pid, &state, BPF_ANY)) {
		count(lost_records, 1);
		return 0;
	}
	if (state.was_native)
		inherit_native_thread(child, pid, parent_pid);
	bpf_get_current_comm(out.comm, sizeof(out.comm));
	ring_send_or_count(&out, sizeof(out), SEND_QUIETLY);
	return 0;
}

struct seize_wait {
	struct task_struct *task;
	u64 deadline;
};

static long seize_wait_step(u32 index, void *context)
{
	struct seize_wait *wait = context;
	struct task_struct *task = wait->task;

	return BPF_CORE_READ(task, ptrace) || bpf_ktime_get_ns() > wait->deadline ? STEP_DONE :
										    STEP_AGAIN;
}

/*
 * SIGSTOP is the only way that BPF has to make a process wait, but a parent that does job control
 * would notice the stop. So we linger here, where the signal is still pending, until the keeper has
 * seized the process and can swallow it.
 */
INLINE void hold(struct task_struct *task, struct summons *summons)
{
	struct shared *state = only_entry(&shared);
	u32 pid = summons->pid;
	struct summons *out = bpf_ringbuf_reserve(&summonses, sizeof(*out), 0);

	if (!out) {
		count(lost_records, 1);
		return;
	}

	/* In this order, whoever clears `holding` and then empties `held` misses nobody. */
	bool stopped = !BPF_CORE_READ(task, ptrace) &&
		       !bpf_map_update_elem(&held, &pid, &pid, BPF_ANY) && state &&
		       state->holding && !bpf_send_signal(SIGSTOP);

	*out = *summons;
	out->type = stopped ? SUMMONS_HELD : SUMMONS_UNHELD;
	bpf_ringbuf_submit(out, BPF_RB_FORCE_WAKEUP);
	if (!stopped) {
		bpf_map_delete_elem(&held, &pid);
		return;
	}

	struct seize_wait wait = { task, bpf_ktime_get_ns() + SEIZE_WAIT_NS };

	repeat(1 << 20, seize_wait_step, &wait);
}

SEC("raw_tp/sched_process_exec")
int on_exec(struct bpf_raw_tracepoint_args *ctx)
{
	struct task_struct *task = (void *)ctx->args[0];
	u32 pid = visible_pid(task);
	struct process_state *process = bpf_map_lookup_elem(&processes, &pid);

	if (!process)
		return 0;

	struct inode *inode = BPF_CORE_READ(task, mm, exe_file, f_inode);
	struct task_record out = { { bpf_ktime_get_boot_ns(), pid, pid, RECORD_EXEC } };
	struct summons summons = {
		.pid = pid,
		.launched = process->launched,
		.file = { BPF_CORE_READ(inode, i_ino), BPF_CORE_READ(inode, i_size),
			  BPF_CORE_READ(inode, i_sb, s_dev), BPF_CORE_READ(inode, i_generation) },
	};
	u32 old_key = ctx->args[1]; /* a thread that execs takes over its leader's id */
	struct thread_state *thread = bpf_map_lookup_elem(&threads, &old_key);

	if (thread)
		gap_send(thread, SEND_QUIETLY);
	bpf_map_delete_elem(&threads, &old_key);
	process->source = SOURCE_NONE;
	process->launched = 0;
	bpf_get_current_comm(out.comm, sizeof(out.comm));
	ring_send_or_count(&out, sizeof(out), SEND_QUIETLY);
	if (!bpf_map_lookup_elem(&other_programs, &summons.file))
		hold(task, &summons);
	return 0;
}

SEC("raw_tp/sched_process_exit")
int on_exit(struct bpf_raw_tracepoint_args *ctx)
{
	struct task_struct *task = (void *)ctx->args[0];

	thread_end((u32)bpf_get_current_pid_tgid());
	if (BPF_CORE_READ(task, signal, live.counter))
		return 0;

	u32 pid = visible_pid(task);
	struct process_state *process = bpf_map_lookup_elem(&processes, &pid);

	if (!process)
		return 0;

	struct record out = { bpf_ktime_get_boot_ns(), pid, pid, RECORD_EXIT };
	struct summons summons = { .type = SUMMONS_EXIT, .pid = pid };
	bool was_native = process->was_native;

	/* Two threads can both find themselves last. */
	if (bpf_map_delete_elem(&processes, &pid))
		return 0;
	bpf_map_delete_elem(&held, &pid);
	ring_send_or_count(&out, sizeof(out), SEND_QUIETLY);
	if (was_native)
		summon(&summons);
	return 0;
}

/* The keeper runs this, so that what it has to say reaches the loader in order with the events. */
SEC("raw_tp")
int post_admission(struct bpf_raw_tracepoint_args *ctx)
{
	struct scratch *scratch = scratch_claim();

	if (!scratch) {
		count(lost_records, 1);
		return 0;
	}

	struct admission_record *out = &scratch->admission_record;

	if (bpf_probe_read_user(out, sizeof(*out), (void *)ctx->args[0]))
		count(lost_records, 1);
	else
		ring_send_or_count(out, sizeof(*out), SEND_NOW);
	scratch_release(scratch);
	return 0;
}

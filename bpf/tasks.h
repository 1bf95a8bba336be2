/* Which threads are traced, and their ids in the tracer's pid namespace. */
#pragma once

#include <asm-generic/errno-base.h>

#include "calls.h"
#include "kernel.h"

#define PF_EXITING 0x4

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

INLINE void thread_set_bit(u32 key, bool on)
{
	u64 *word = entry_of(&thread_bits, key / 64), bit = 1ULL << key % 64;

	if (word && on)
		__sync_fetch_and_or(word, bit);
	else if (word)
		__sync_fetch_and_and(word, ~bit);
}

/* A lookup that is cheap for a task that isn't traced. */
INLINE struct thread_state *thread_if_any(u32 key)
{
	const u64 *word = entry_of(&thread_bits, key / 64);

	return word && *word >> key % 64 & 1 ? entry_of(&threads, key) : NULL;
}

/* Not inline, so that the state's room on the stack is given back. */
__noinline int thread_add(u64 address, const struct process_state *process)
{
	if (!process)
		return 0;

	struct task_struct *task = (void *)address;
	struct upid *upid = own_upid(task);
	u32 key = BPF_CORE_READ(task, pid);
	struct thread_state fresh = {
		.pid = visible_pid(task),
		.tid = visible_tid(task),
		.own_tid = BPF_CORE_READ(upid, nr),
		.source = process->source,
		.exec_time = process->exec_time,
		.since = MAX(process->reported, process->resumed),
		.unwalked = process->midway || process->resumed ? WALK_LATE : WALKED,
		.top = TOP_UNKNOWN,
	};

	thread_set_bit(key, true);

	/* Before Linux 6.4, a map's errors aren't sign-extended to a long. */
	int result = (int)bpf_map_update_elem(&threads, &key, &fresh, BPF_NOEXIST);

	/* An update that interrupts another can find the map busy. The next event tries again. */
	if (result && result != -EEXIST && result != -EBUSY)
		count(lost_records, 1);
	return 0;
}

/* The one predicate for "trace this task?". */
INLINE struct thread_state *traced_thread(u32 source)
{
	u32 key = (u32)bpf_get_current_pid_tgid();
	struct thread_state *thread = bpf_map_lookup_elem(&threads, &key);

	if (ended)
		return NULL;
	if (thread && thread->source == source)
		return thread;

	struct process_state *process = entry_of(&processes, visible_pid(current_task()));

	if (!process || process->source != source)
		return NULL;
	if (thread) { /* its process has been handed over */
		thread->source = source;
		return thread;
	}
	thread_add((u64)current_task(), process);
	return bpf_map_lookup_elem(&threads, &key);
}

/* Sends what is pending, at a thread's exit or exec. */
INLINE void thread_flush(struct thread_state *thread)
{
	if (!ended) {
		wait_catch_up(thread);
		release_overdue(thread);
	}
	forget_call_filter(thread);
	if (sample_period)
		bpf_map_delete_elem(&last_stacks, &(u32){ thread->tid });
	gap_send(thread, SEND_QUIETLY);
}

INLINE void thread_end(u32 key)
{
	struct thread_state *thread = bpf_map_lookup_elem(&threads, &key);

	/* Even if its entry went earlier, as at exec. */
	thread_set_bit(key, false);
	if (!thread)
		return;

	thread_flush(thread);

	struct task_record out = { record_of(thread, RECORD_THREAD_EXIT, 0) };

	bpf_get_current_comm(out.comm, sizeof(out.comm));
	/* The recorder may know an unannounced thread from /proc, or from its waits. */
	if (thread->announced || kinds & KINDS_OF_SCHEDULER || sample_period)
		ring_send_or_count(&out, sizeof(out), SEND_QUIETLY);
	bpf_map_delete_elem(&threads, &key);
	/* So that of two threads that end together, at least one sees that the other has. */
	__sync_lock_test_and_set(&memory_barrier, 0);
}

/* The recorder runs this once, to save its pid namespace and root folder. */
SEC("raw_tp")
int save_tracer_namespace(void *ctx)
{
	struct task_struct *task = current_task();
	struct upid *upid = own_upid(task);

	tracer_root = own_root();
	tracer_level = BPF_CORE_READ(task, thread_pid, level);
	tracer_namespace = (u64)BPF_CORE_READ(upid, ns);
	return 0;
}

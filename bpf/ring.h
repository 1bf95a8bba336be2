/* Sends records to the recorder, and counts the events that don't fit. */
#pragma once

#include "kernel.h"
#include "scratch.h"

/* Events leave the last eighth free: without names and exits, the rest would make no sense. */
#define RING_EVENT_BYTES (ring_bytes / 8 * 7)
/* A wake-up costs an interrupt, so the recorder sleeps until this much is waiting. */
#define RING_WAKE_BYTES MIN(ring_bytes / 16, 256U << 10)

enum urgency {
	SEND_EVENTS, /* may be refused early, and can wait */
	SEND_QUIETLY,
	SEND_NOW,
};

INLINE bool ring_send(void *record, u64 size, enum urgency urgency)
{
	struct shared *state = only_entry(&shared);
	u64 waiting = bpf_ringbuf_query(&ring, BPF_RB_AVAIL_DATA);
	u64 flags = BPF_RB_NO_WAKEUP;

	if (!state || (urgency == SEND_EVENTS && waiting > RING_EVENT_BYTES))
		return false;
	if (state->recorder_asleep && (urgency == SEND_NOW || waiting > RING_WAKE_BYTES)) {
		state->recorder_asleep = 0;
		flags = BPF_RB_FORCE_WAKEUP;
	}
	return !bpf_ringbuf_output(&ring, record, size, flags);
}

INLINE void ring_send_or_count(void *record, u64 size, enum urgency urgency)
{
	if (!ring_send(record, size, urgency))
		count(lost_records, 1);
}

INLINE struct record record_of(const struct thread_state *thread, u32 type, u32 value)
{
	return (struct record){ bpf_ktime_get_boot_ns(), thread->pid, thread->tid, type, value };
}

/* Notes one lost event. `depth` is the number of calls open after it. */
INLINE void gap_add(struct gap *gap, u64 time, bool entry, u32 depth)
{
	gap->last = time;
	if (!gap->time) {
		gap->time = time;
		gap->floor = entry ? depth - 1 : depth;
	}
	if (entry) {
		gap->calls++;
		count(lost_calls, 1);
	} else {
		gap->returns++;
		count(lost_returns, 1);
	}
	gap->floor = MIN(gap->floor, depth);
	gap->depth = depth;
}

INLINE bool gap_send(struct thread_state *thread, enum urgency urgency)
{
	if (!thread->gap.time)
		return true;

	struct gap_record out = { record_of(thread, RECORD_GAP, 0), thread->gap };

	if (!ring_send(&out, sizeof(out), urgency))
		return false;
	thread->gap = (struct gap){};
	return true;
}

INLINE void wait_send(struct thread_state *thread, u64 end)
{
	struct wait_record out = { { end, thread->pid, thread->tid, RECORD_WAIT, thread->waker },
				   thread->wait };

	thread->wait.start = 0;
	if (out.wait.start && !ring_send(&out, sizeof(out), SEND_EVENTS))
		count(lost_details, 1);
}

/*
 * The end of the wait of a running thread whose switch-in was missed, as a kernel may skip a
 * program. Its CPU time shows when that was, to within a tick.
 */
INLINE u64 missed_wait_end(const struct thread_state *thread)
{
	struct task_struct *task = bpf_get_current_task_btf();
	u64 end = bpf_ktime_get_boot_ns() - (task->se.sum_exec_runtime - thread->cpu_time);

	return MAX(end, thread->wait.start);
}

__noinline int wait_send_late(struct thread_state *thread)
{
	if (thread)
		wait_send(thread, missed_wait_end(thread));
	return 0;
}

INLINE void wait_catch_up(struct thread_state *thread)
{
	if (thread->wait.start)
		wait_send_late(thread);
}

/* Sends what the recorder must have before the thread's next events. */
INLINE bool thread_catch_up(struct thread_state *thread)
{
	if (!thread->announced) {
		struct task_record out = { record_of(thread, RECORD_THREAD, thread->own_tid) };

		bpf_get_current_comm(out.comm, sizeof(out.comm));
		thread->announced = ring_send(&out, sizeof(out), SEND_QUIETLY);
	}
	wait_catch_up(thread);
	return gap_send(thread, SEND_EVENTS);
}

/* The same, for a caller that can't spare the stack. */
__noinline int thread_announce(struct thread_state *thread)
{
	return thread && thread_catch_up(thread);
}

/* Sends a record with no payload, after the thread's own record and any gap. */
__noinline int thread_send(struct thread_state *thread, u32 type, u32 value)
{
	if (!thread)
		return 0;
	thread_catch_up(thread);

	struct record out = record_of(thread, type, value);

	/* Without --max-overhead a heartbeat is only a hint, so its loss isn't counted. */
	if (type == RECORD_HEARTBEAT && !limits_overhead)
		ring_send(&out, sizeof(out),
			  thread->source == SOURCE_NATIVE ? SEND_NOW : SEND_EVENTS);
	else
		ring_send_or_count(&out, sizeof(out),
				   type == RECORD_SETTLE ? SEND_QUIETLY : SEND_NOW);
	return 0;
}

INLINE u32 pack_text(struct function_record *out, u32 at, const struct function *function,
		     u32 which)
{
	u32 length = wrap(function->texts[which].length, TEXT_SIZE);

	bpf_probe_read_kernel(&out->bytes[at], length, function->texts[which].bytes);
	out->lengths[which] = length;
	return at + length;
}

INLINE u64 own_root(void)
{
	struct fs_struct *files = BPF_CORE_READ((struct task_struct *)bpf_get_current_task(), fs);

	return hash_mix((u64)BPF_CORE_READ(files, root.mnt),
			(u64)BPF_CORE_READ(files, root.dentry));
}

INLINE void read_owner(struct owner *owner)
{
	owner->uid = bpf_get_current_uid_gid();
	owner->gid = bpf_get_current_uid_gid() >> 32;
	owner->shares_root = own_root() == tracer_root;
}

INLINE bool function_send(const struct thread_state *thread, struct scratch *scratch, u32 type)
{
	const struct function *function = &scratch->found.function;
	struct function_record *out = &scratch->function_record;
	u32 size = 0;

	out->record = record_of(thread, type, scratch->found.id);
	read_owner(&out->owner);
	out->matches = function->matches;
	out->shown = !!(function->roles & ROLE_SHOWN);
	out->line = function->line;
	out->origin = function->origin;
	out->source = thread->source;
	out->qualified = function->qualified;
	size = pack_text(out, size, function, TEXT_FILE);
	size = pack_text(out, size, function, TEXT_NAME);
	size = pack_text(out, size, function, TEXT_MODULE);
	return ring_send(out, __builtin_offsetof(struct function_record, bytes) + size,
			 type == RECORD_FUNCTION ? SEND_QUIETLY : SEND_EVENTS);
}

/*
 * Samples: of a running thread at each tick of its CPU's timer, and of a waiting one at each
 * multiple of the period. A wait's stack is copied as it begins, while the thread's memory is still
 * at hand, and is sent only if the wait proves to span a tick.
 *
 * A process that waits too often to afford that has it done only just before each tick, which is
 * when a short wait must begin to span one. A long wait is read from outside.
 */
#pragma once

#include "sample_walk.h"

/* Its waits may take a process one part in this many of its time, after a burst. */
#define WALK_COST_FACTOR 64
/* Far more than one costs without a stack, so that waits too short to need any more get none. */
#define QUIET_WAIT_NS 1500
#define UNTIMED_WAIT_NS 1000 /* what the clock here misses: the kernel's calls, and cold caches */
#define LAST_PART 128	     /* of a period */
#define WALK_BURST_NS 200000000
#define STACK_CHUNK 4096
#define ALL_KEPT SAMPLE_FRAMES

static const struct sample_record empty_sample = { .kept = ALL_KEPT };

INLINE u64 sample_size(const struct sample_record *sample)
{
	u64 frames = sample->record.value;

	asm volatile("" : "+r"(frames));
	return __builtin_offsetof(struct sample_record, frames) +
	       (frames > SAMPLE_FRAMES ? SAMPLE_FRAMES : frames) * sizeof(u64);
}

struct comparison {
	struct sampler *sampler;
	struct sample_record *last;
};

/*
 * From the outermost frame in. One that has moved is still the same call, but its callee isn't. Nor
 * can a frame's variables change while it is in one call, which tells the turns of a loop apart.
 */
static long compare_step(u32 index, void *context)
{
	struct comparison *both = context;
	struct sample_record *now = &both->sampler->sample, *last = both->last;
	u32 at = now->record.value - 1 - index, was_at = last->record.value - 1 - index;
	u64 frame = *sampled_frame(now, at), before = *sampled_frame(last, was_at);

	both->sampler->common += FRAME_CODE_ID(frame) == FRAME_CODE_ID(before);
	if ((at | was_at) < HASHED_FRAMES &&
	    now->variables[wrap(at, HASHED_FRAMES)] != last->variables[wrap(was_at, HASHED_FRAMES)])
		return STEP_DONE;
	return (frame ^ before) & ~FRAME_IS_ENTRY ? STEP_DONE : STEP_AGAIN;
}

/* Makes the sampler's record the thread's last. `kept` covers the walks that were never sent. */
__noinline int store_sample(struct sampler *sampler)
{
	if (!sampler)
		return false;

	struct sample_record *sample = &sampler->sample;
	u32 tid = sample->record.tid;
	struct comparison both = { sampler, bpf_map_lookup_elem(&last_stacks, &tid) };

	if (!both.last && !bpf_map_update_elem(&last_stacks, &tid, &empty_sample, BPF_NOEXIST))
		both.last = bpf_map_lookup_elem(&last_stacks, &tid);
	sample->kept = ALL_KEPT;
	if (!both.last)
		return false;
	sampler->common = 0;
	if (sample->state == STACK_WHOLE && both.last->state == STACK_WHOLE)
		repeat(MIN(sample->record.value, both.last->record.value), compare_step, &both);
	else
		sampler->common = ALL_KEPT;
	sample->kept = MIN(both.last->kept, sampler->common);
	bpf_probe_read_kernel(both.last, sample_size(sample), sample);
	bpf_probe_read_kernel(both.last->variables, HASHED_FRAMES, sample->variables);
	return true;
}

INLINE void send_sample(struct sample_record *sample, u64 size, u32 tid, u64 ticks)
{
	struct sample_record *last = entry_of(&last_stacks, tid);

	if (!ring_send(sample, size, SEND_EVENTS))
		count(lost_samples, ticks);
	else if (last)
		last->kept = ALL_KEPT;
}

static long stack_copy_step(u32 index, void *context)
{
	struct sampler *sampler = *(struct sampler **)context;
	struct native_stack_copy *out = &sampler->native_stack;
	u64 at = out->size, from = sampler->frame + at;
	u64 size = STACK_CHUNK - from % STACK_CHUNK;

	asm volatile("" : "+r"(at), "+r"(size));
	if (at > NATIVE_STACK_BYTES - STACK_CHUNK || size > STACK_CHUNK ||
	    at >= sampler->stack_size || bpf_probe_read_user(&out->bytes[at], size, (void *)from))
		return STEP_DONE;
	out->size += size;
	return STEP_AGAIN;
}

/* As perf does: unwinding is left to the recorder. Returns the size of the whole record. */
INLINE u64 copy_native_stack(struct sampler *sampler)
{
	struct native_stack_copy *out = &sampler->native_stack;
	struct task_struct *task = bpf_get_current_task_btf();
	void *registers = (void *)bpf_task_pt_regs(task);

	sampler->sample.record.type = RECORD_NATIVE_SAMPLE;
	out->size = 0;
	bpf_probe_read_kernel(out->registers,
			      MIN(bpf_core_type_size(struct pt_regs), sizeof(out->registers)),
			      registers);
	sampler->frame = out->registers[wrap(sp_register / 8, 32)];
	/* A read past the top would take a page fault. glibc keeps a thread's id just above its
	 * stack. */
	sampler->stack_size = MIN(BPF_CORE_READ(task, mm, start_stack) - sampler->frame,
				  (u64)BPF_CORE_READ(task, clear_child_tid) - sampler->frame);
	repeat(NATIVE_STACK_BYTES / STACK_CHUNK, stack_copy_step, &sampler);

	u64 size = out->size;

	asm volatile("" : "+r"(size));
	return __builtin_offsetof(struct native_sample_record, stack.bytes) +
	       (size > NATIVE_STACK_BYTES ? 0 : size);
}

INLINE void charge(struct process_state *process, u64 now, u64 cost)
{
	process->walked_until = MIN(MAX(process->walked_until, now) + cost * WALK_COST_FACTOR,
				    now + 2 * WALK_BURST_NS);
}

/* Whether its process can afford a stack for a wait that begins now. */
INLINE bool can_walk(struct process_state *process, struct thread_state *thread, u64 now)
{
	u64 last_part = now - now % sample_period + sample_period - sample_period / LAST_PART;

	charge(process, now, (u64)thread->quiet_waits * QUIET_WAIT_NS + UNTIMED_WAIT_NS);
	thread->quiet_waits = 0;
	if (process->walked_until < now + WALK_BURST_NS || now >= last_part)
		return true;
	if (process->source == SOURCE_SAMPLE)
		thread->quiet_until = last_part;
	return false;
}

/* For the current thread, once its `wait` is filled in. */
INLINE void sample_wait_begin(struct thread_state *thread)
{
	struct process_state *process = entry_of(&processes, thread->pid);
	u64 start = thread->wait.start;

	if (!process || !is_sampled(process) || !can_walk(process, thread, start))
		return;

	struct sampler *sampler = sample_begin(thread);

	if (!sampler)
		return;
	sample_walk(sampler, thread);
	sampler->sample.wait = thread->wait;
	store_sample(sampler);
	charge(process, start, bpf_ktime_get_boot_ns() - start);
}

/* Returns whether the sample is all that the recorder needs of the wait. */
__noinline int sample_wait_end(struct thread_state *thread, u64 end)
{
	if (!thread)
		return false;

	const struct process_state *process = entry_of(&processes, thread->pid);
	u64 ticks = ticks_between(thread->wait.start, end, sample_period);

	if (!process || !is_sampled(process))
		return false;

	struct sample_record *last = ticks ? entry_of(&last_stacks, thread->tid) : NULL;
	struct sampler *sampler = ticks ? entry_of(&samplers, bpf_get_smp_processor_id()) : NULL;

	if (last && last->wait.start == thread->wait.start) {
		last->record.time = end;
		send_sample(last, sample_size(last), thread->tid, ticks);
	} else if (sampler) { /* it began before the attach, or had no walk */
		sampler->sample.record =
			(struct record){ end, thread->pid, thread->tid, RECORD_SAMPLE };
		sampler->sample.wait = thread->wait;
		sampler->sample.state = STACK_SKIPPED;
		sampler->sample.kept = ALL_KEPT;
		sampler->sample.holds_gil = false;
		send_sample(&sampler->sample, sample_size(&sampler->sample), thread->tid, ticks);
	}
	return process->source == SOURCE_SAMPLE;
}

INLINE void sample_catch_up(struct thread_state *thread)
{
	if (sample_period && thread->wait.start && sample_wait_end(thread, missed_wait_end(thread)))
		thread->wait.start = 0;
}

SEC("perf_event")
int on_tick(void *ctx)
{
	struct task_struct *task = current_task();
	const struct process_state *process = entry_of(&processes, visible_pid(task));

	if (!process || !is_sampled(process) || BPF_CORE_READ(task, flags) & PF_EXITING)
		return 0;

	struct thread_state *thread = traced_thread(process->source);

	if (!thread) {
		count(lost_samples, !ended);
		return 0;
	}
	sample_catch_up(thread);

	struct sampler *sampler = sample_begin(thread);

	if (!sampler)
		return 0;
	sample_walk(sampler, thread);
	sampler->sample.wait.start = 0;
	store_sample(sampler);
	send_sample(&sampler->sample,
		    kinds & KIND_NATIVE ? copy_native_stack(sampler) :
					  sample_size(&sampler->sample),
		    thread->tid, 1);
	return 0;
}

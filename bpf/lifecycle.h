/* Follows the selected processes through fork, exec and exit. */
#pragma once

#include "hold.h"

/* A fork made while the bridge is being mapped may reach on_fork() well after that ends. */
#define ATTACH_SETTLES_NS 1000000000

/* Whether a fork may be a Python that hasn't got its probes from its parent. */
INLINE bool fork_needs_inspection(const struct process_state *parent, bool midway, u64 now)
{
	if (parent->source == SOURCE_BRIDGE)
		return parent->midway && now - MIN(now, parent->entered) < ATTACH_SETTLES_NS;
	return parent->source == SOURCE_NONE && (scope != SCOPE_LAUNCH || midway);
}

/* A thread is added at its first call. If its waits count without one, it must be added now. */
INLINE int add_thread_early(struct task_struct *task)
{
	if ((kinds & KIND_PYTHON && !sample_period) || !(kinds & KINDS_OF_SCHEDULER))
		return 0;

	const struct process_state *process = entry_of(&processes, visible_pid(task));

	if (!process || !process->source || (kinds & KIND_PYTHON && !is_sampled(process)))
		return 0;
	return thread_add((u64)task, process);
}

/* Not inline, so that its stack is not added to that of thread_add(). */
static __noinline bool follow_fork(struct task_struct *parent, struct task_struct *child)
{
	u32 parent_pid = visible_pid(parent);
	struct process_state *from = bpf_map_lookup_elem(&processes, &parent_pid);

	if (!from)
		return false;

	u32 pid = visible_tid(child);
	bool vfork = BPF_CORE_READ(parent, mm) == BPF_CORE_READ(child, mm);
	struct process_state state = { .source = vfork ? SOURCE_NONE : from->source,
				       .midway = from->midway,
				       .exec_time = from->exec_time };
	struct task_record out = { { bpf_ktime_get_boot_ns(), pid, visible_tid(parent), RECORD_FORK,
				     parent_pid } };

	state.midway |= !from->reported && entry_of(&held_execs, parent_pid);
	out.source = state.source;
	state.was_native = state.source == SOURCE_NATIVE;
	/* The child continues its parent's open calls, so it must walk its frames. */
	state.resumed = out.record.time;
	state.paused = from->paused;
	state.awaits_bridge = from->awaits_bridge;
	state.has_switched = from->has_switched;
	state.entered = MIN(from->entered, out.record.time);
	/* A vfork has its parent's memory, so it is left alone until it calls exec. */
	state.reported = vfork ? out.record.time : state.source ? from->reported : 0;
	if (bpf_map_update_elem(&processes, &pid, &state, BPF_ANY)) {
		count(lost_records, 1);
		return false;
	}
	if (state.was_native)
		request_attach(&(struct attach_request){
			.type = REQUEST_FORK, .pid = pid, .parent = parent_pid });
	bpf_get_current_comm(out.comm, sizeof(out.comm));
	ring_send_or_count(&out, sizeof(out), SEND_QUIETLY);
	if (!vfork && fork_needs_inspection(from, state.midway, out.record.time))
		request_inspection(pid, state.exec_time);
	return true;
}

SEC("raw_tp/sched_process_fork")
int on_fork(struct bpf_raw_tracepoint_args *ctx)
{
	struct task_struct *parent = (void *)ctx->args[0], *child = (void *)ctx->args[1];
	bool is_thread = BPF_CORE_READ(parent, tgid) == BPF_CORE_READ(child, tgid);

	return is_thread || (follow_forks && follow_fork(parent, child)) ? add_thread_early(child) :
									   0;
}

SEC("raw_tp/sched_process_exec")
int on_exec(struct bpf_raw_tracepoint_args *ctx)
{
	struct task_struct *task = (void *)ctx->args[0];
	u32 pid = visible_pid(task);
	struct process_state *process = bpf_map_lookup_elem(&processes, &pid);

	if (!process) {
		if (scope == SCOPE_WIDE && pid)
			request_inspection(pid, 0);
		return 0;
	}

	struct task_record out = { { bpf_ktime_get_boot_ns(), pid, pid, RECORD_EXEC } };
	struct attach_request request = {
		.pid = pid,
		.launched = process->launched,
		.exec_time = out.record.time,
		.file = key_of(BPF_CORE_READ(task, mm, exe_file, f_inode)),
	};
	u32 old_key = ctx->args[1]; /* a thread that execs takes over its leader's id */
	struct thread_state *thread = bpf_map_lookup_elem(&threads, &old_key);

	if (thread)
		thread_flush(thread);
	process->source = SOURCE_NONE; /* first, for add_existing_thread() */
	bpf_map_delete_elem(&threads, &old_key);
	process->launched = process->midway = process->paused = 0;
	process->reported = process->resumed = 0;
	process->awaits_bridge = process->has_switched = 0;
	process->exec_time = out.record.time;
	bpf_get_current_comm(out.comm, sizeof(out.comm));
	ring_send_or_count(&out, sizeof(out), SEND_QUIETLY);
	if (!holds)
		pass_unheld(&request);
	else if (!bpf_map_lookup_elem(&known_files, &request.file))
		hold(&request, 0, 0);
	return 0;
}

struct thread_search {
	struct list_head *head, *node;
	bool found;
};

static long unended_thread_step(u32 index, void *context)
{
	struct thread_search *search = context;
	struct list_head *node = search->node;

	search->node = node = BPF_CORE_READ(node, next);
	if (!node || node == search->head)
		return STEP_DONE;

	struct task_struct *task =
		(void *)node - bpf_core_field_offset(struct task_struct, thread_node);
	const struct thread_state *thread = entry_of(&threads, BPF_CORE_READ(task, pid));

	search->found = thread && thread->announced;
	return search->found ? STEP_DONE : STEP_AGAIN;
}

/* A thread stops counting as live some time before it comes here, with events still to send. */
INLINE bool has_unended_thread(struct task_struct *task)
{
	struct list_head *head = (void *)BPF_CORE_READ(task, signal) +
				 bpf_core_field_offset(struct signal_struct, thread_head);
	struct thread_search search = { head, head };

	repeat(MOST_TIDS, unended_thread_step, &search);
	return search.found;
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

	if (!process || has_unended_thread(task))
		return 0;

	struct record out = { bpf_ktime_get_boot_ns(), pid, pid, RECORD_EXIT };
	struct attach_request request = { .type = REQUEST_EXIT, .pid = pid };
	bool was_native = process->was_native;

	/* Two threads can both find themselves last. */
	if (bpf_map_delete_elem(&processes, &pid))
		return 0;
	end_hold(pid);
	ring_send_or_count(&out, sizeof(out), SEND_QUIETLY);
	if (was_native)
		request_attach(&request);
	return 0;
}

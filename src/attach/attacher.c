#include "attach/attacher.h"

#include <bpf/bpf.h>
#include <string.h>

#include "kernel/host_links.h"

void target_describe(struct target *target, u64 exec_time)
{
	const struct program *program = &target->process.program;
	struct attach_report_record *out = &target->report;

	*out = (struct attach_report_record){ { 0, target->pid, target->pid, RECORD_ATTACH_REPORT },
					      .exec_time = exec_time };
	/* Without folders: Perfetto shows only what follows a name's last slash. */
	procfs_command(target->pid, true, out->command, sizeof(out->command));
	procfs_executable(target->pid, out->executable, sizeof(out->executable));
	if (!program->python.object)
		return;

	const struct interpreter *python = program->python.object->python;

	out->image = (struct image){ program_runtime(program), python->runtime_size,
				     program->has_greenlet, .layout = python->layout };
	out->native_kinds = python->native_kinds;
	/* musl's condition variables wait on the waiter's stack, which hides the GIL's. */
	out->missing = program->has_musl && !python->layout.free_threaded ? KIND_GIL : 0;
	memcpy(out->version, python->version, sizeof(out->version));
}

enum post_result target_post(struct target *target, const struct source_ops *source,
			     const struct error *why)
{
	const struct attacher *attacher = target->attacher;
	struct attach_report_record *report = &target->report;

	if (attacher->native && report->native_kinds && !report->hands_over &&
	    !(source && source->arms_cpython_probes))
		native_disarm_inherited(attacher->native, report);
	if (source) {
		host_links_need(attacher->bpf->host_links,
				source->traits.gives_samples ||
					attacher->options->filter->events & KIND_SAMPLES);
		report->missing |= attacher_missing_kinds(attacher, source, report->native_kinds);
	}
	report->source = source ? source->id : SOURCE_NONE;
	report->files_held = __atomic_load_n(&attacher->objects.held, __ATOMIC_RELAXED);
	report->missing &= attacher->options->filter->events;
	snprintf(report->reason, sizeof(report->reason), "%.511s", source ? "" : why->text);
	return uprobe_post(attacher->bpf, &report->record);
}

bool attacher_follows(const struct attacher *attacher, pid_t pid, struct process_state *state)
{
	return bpf_map_lookup_elem(attacher->bpf->processes, &pid, state) >= 0;
}

u32 attacher_missing_kinds(const struct attacher *attacher, const struct source_ops *source,
			   u32 native_kinds)
{
	return attacher->options->filter->events & ~KINDS_OF_TIMER &
	       ~(source->arms_cpython_probes ? native_kinds : source->kinds);
}

void attacher_send(const struct attacher *attacher, enum record_type type, pid_t pid, u32 value)
{
	uprobe_post(attacher->bpf, &(struct record){ 0, pid, pid, type, value });
}

void attacher_count_request(struct attacher *attacher)
{
	pthread_mutex_lock(&attacher->handled.lock);
	attacher->handled.count++;
	pthread_cond_broadcast(&attacher->handled.progress);
	pthread_mutex_unlock(&attacher->handled.lock);
}

void attacher_wait_for_requests(struct attacher *attacher, u64 count)
{
	pthread_mutex_lock(&attacher->handled.lock);
	while (attacher->handled.count < count)
		pthread_cond_wait(&attacher->handled.progress, &attacher->handled.lock);
	pthread_mutex_unlock(&attacher->handled.lock);
}

void attacher_catch_up(struct attacher *attacher)
{
	attacher_wait_for_requests(
		attacher, __atomic_load_n(&attacher->bpf->shared->requests, __ATOMIC_ACQUIRE));
}

#include "capture/tasks.h"

#include <utlist.h>

#include "base/cleanup.h"
#include "base/memory.h"
#include "base/utf8.h"

struct process *tasks_process(struct tasks *tasks, u32 pid)
{
	struct process *process;

	HASH_FIND(hh, tasks->processes, &pid, sizeof(pid), process);
	return process;
}

struct thread *tasks_thread(struct tasks *tasks, u32 tid)
{
	if (!tasks->latest || tasks->latest->info.tid != tid)
		HASH_FIND(hh, tasks->threads, &tid, sizeof(tid), tasks->latest);
	return tasks->latest;
}

/* Returns whether the name changed. */
static bool set_name(const char **name, const char *bytes)
{
	AUTO_FREE char *old = (char *)*name;

	*name = utf8_clean(bytes, strlen(bytes));
	return !old || strcmp(old, *name) != 0;
}

struct process *tasks_add_process(struct tasks *tasks, u32 pid, const char *name, u64 time)
{
	struct process *process = must_allocate(sizeof(*process));

	*process = (struct process){
		.pid = pid,
		.info = process_info_new(++tasks->serials, pid),
		.started = time,
		.since = time,
		.lanes_hidden = !tasks->open,
		.window = { tasks->open, .gap = tasks->open ? GAP_NONE : GAP_STOPPED,
			    .changed = time },
		.area = -1,
	};
	set_name(&process->info->name, name);
	HASH_ADD(hh, tasks->processes, pid, sizeof(pid), process);
	return process;
}

void tasks_inherit(struct process *child, const struct process *parent, const struct thread *forker)
{
	const struct function_table *functions = &parent->functions;
	size_t size = functions->capacity * sizeof(*functions->entries);

	set_name(&child->info->name, parent->info->name);
	child->python = parent->python;
	child->functions = *functions;
	if (functions->entries)
		child->functions.entries = memcpy(must_allocate(size), functions->entries, size);
	child->window.open = parent->window.open;
	child->window.disabled = parent->window.disabled;
	child->governor =
		(struct governor){ parent->governor.asleep, .orders = parent->governor.orders };
	child->governor.orders.sleep = 0;
	child->governor.muted = child->governor.orders.muted_count = parent->governor.muted;
	child->midway = parent->midway;
	child->runtime = parent->runtime;
	child->layout = parent->layout;
	child->hooked = parent->hooked;
	child->watch = child->midway && !(forker && forker->running.heard) ? WATCH_ALL : WATCH_NONE;
}

void tasks_name_process(struct tasks *tasks, struct process *process, const char *name)
{
	if (!set_name(&process->info->name, name))
		return;
	for (struct thread *thread = process->threads; thread; thread = thread->next)
		tasks->sink->describe_track(tasks->sink, thread->balance.track, &thread->info);
}

void tasks_list_python(struct tasks *tasks, struct process *process)
{
	struct outcome *outcome = tasks->outcome;
	struct python_process *python = &process->python;

	python->pid = process->pid;
	python->version = must_copy(python->version);
	python->executable = must_copy(python->executable);
	python->reason = python->reason ? must_copy(python->reason) : NULL;
	GROW(outcome->pythons, outcome->python_capacity, outcome->python_count + 1);
	outcome->pythons[outcome->python_count++] = *python;
	process->listed = outcome->python_count;
}

void tasks_reset_process(struct process *process)
{
	free(process->functions.entries);
	process->governor = (struct governor){ 0 };
	close_fd(&process->area);
	process->functions = (struct function_table){ 0 };
	process->python = (struct python_process){ 0 };
	process->listed = process->area_nonce = process->runtime = 0;
	process->watch = WATCH_NONE;
	process->hooked = 0;
	process->called = process->midway = false;
}

void tasks_remove_process(struct tasks *tasks, struct process *process)
{
	tasks_reset_process(process);
	HASH_DEL(tasks->processes, process);
	process_info_release(process->info);
	free(process);
}

struct thread *tasks_add_thread(struct tasks *tasks, struct process *process, u32 tid,
				const char *name)
{
	struct thread *thread = must_allocate(sizeof(*thread));
	struct sink *sink = tasks->sink;

	if (!process->listed && process->python.version)
		tasks_list_python(tasks, process);

	process->described = true;

	thread->info = (struct track_info){ process->info, tid };
	set_name(&thread->info.name, name);
	thread->process = process;
	thread->balance.sink = sink;
	thread->balance.track = sink->open_track(sink, &thread->info);
	thread->balance.time = process->started;
	thread->balance.hidden = process->window.gap;
	thread->balance.last_edge =
		process->window.changed > process->started ? process->window.changed : 0;
	HASH_ADD(hh, tasks->threads, info.tid, sizeof(tid), thread);
	DL_APPEND(process->threads, thread);

	return thread;
}

void tasks_name_thread(struct tasks *tasks, struct thread *thread, const char *name)
{
	if (set_name(&thread->info.name, name))
		tasks->sink->describe_track(tasks->sink, thread->balance.track, &thread->info);
}

void tasks_remove_thread(struct tasks *tasks, struct thread *thread, u64 time)
{
	balance_close(&thread->balance, time);
	tasks->outcome->too_deep += thread->balance.too_deep;

	HASH_DEL(tasks->threads, thread);
	DL_DELETE(thread->process->threads, thread);
	tasks->latest = NULL;
	free(thread->running.calls.symbols);
	free((char *)thread->info.name);
	free(thread);
}

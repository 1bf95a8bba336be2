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

	*process = (struct process){ .info = { ++tasks->serials, pid, NULL },
				     .started = time,
				     .area = -1 };
	set_name(&process->info.name, name);
	HASH_ADD(hh, tasks->processes, info.pid, sizeof(pid), process);
	return process;
}

static void *copy_of(const void *from, size_t size)
{
	return memcpy(must_allocate(size), from, size);
}

void tasks_inherit(struct process *child, const struct process *parent, const struct thread *forker)
{
	const struct function_table *functions = &parent->functions;

	set_name(&child->info.name, parent->info.name);
	child->python = parent->python;
	child->functions = *functions;
	if (functions->symbols)
		child->functions.symbols =
			copy_of(functions->symbols, functions->capacity * sizeof(void *));

	const struct balance *open =
		forker && forker->running.heard ? &forker->balance : parent->inherited;

	if (open && parent->python.source == SOURCE_NATIVE)
		child->inherited = copy_of(open, sizeof(*open));
	child->runtime = parent->runtime;
	child->layout = parent->layout;
	child->hooked = parent->hooked;
	child->watch = !open && child->runtime ? WATCH_ALL : WATCH_NONE;
}

void tasks_name_process(struct tasks *tasks, struct process *process, const char *name)
{
	if (set_name(&process->info.name, name) && process->described)
		tasks->sink->describe_process(tasks->sink, &process->info);
}

void tasks_list_python(struct tasks *tasks, struct process *process)
{
	struct outcome *outcome = tasks->outcome;
	struct python_process *python = &process->python;

	python->pid = process->info.pid;
	python->version = must_copy(python->version);
	python->executable = must_copy(python->executable);
	python->reason = python->reason ? must_copy(python->reason) : NULL;
	GROW(outcome->pythons, outcome->python_capacity, outcome->python_count + 1);
	outcome->pythons[outcome->python_count++] = *python;
	process->listed = outcome->python_count;
}

void tasks_reset_process(struct process *process)
{
	free(process->functions.symbols);
	free(TAKE_POINTER(process->inherited));
	close_fd(&process->area);
	process->functions = (struct function_table){ 0 };
	process->python = (struct python_process){ 0 };
	process->listed = process->area_nonce = process->runtime = 0;
	process->watch = WATCH_NONE;
	process->hooked = process->called = false;
}

void tasks_remove_process(struct tasks *tasks, struct process *process)
{
	tasks_reset_process(process);
	HASH_DEL(tasks->processes, process);
	free((char *)process->info.name);
	free(process);
}

static void resume_inherited_calls(struct thread *thread)
{
	AUTO_FREE struct balance *open = TAKE_POINTER(thread->process->inherited);

	for (u32 i = 0; open && i < open->depth; i++)
		balance_enter(&thread->balance, thread->process->started,
			      i < BALANCE_MAX_DEPTH ? open->calls[i].symbol : NULL, CUT_START);
}

struct thread *tasks_add_thread(struct tasks *tasks, struct process *process, u32 tid,
				const char *name)
{
	struct thread *thread = must_allocate(sizeof(*thread));
	struct sink *sink = tasks->sink;

	if (!process->listed && process->python.version)
		tasks_list_python(tasks, process);
	if (!process->described)
		sink->describe_process(sink, &process->info);
	process->described = true;

	thread->info = (struct thread_info){ &process->info, tid, NULL };
	set_name(&thread->info.name, name);
	thread->process = process;
	thread->balance.sink = sink;
	thread->balance.track = sink->open_track(sink, &thread->info);
	thread->balance.time = process->started;
	HASH_ADD(hh, tasks->threads, info.tid, sizeof(tid), thread);
	DL_APPEND(process->threads, thread);
	if (tid == process->info.pid)
		resume_inherited_calls(thread);
	return thread;
}

void tasks_name_thread(struct tasks *tasks, struct thread *thread, const char *name)
{
	if (set_name(&thread->info.name, name))
		tasks->sink->describe_track(tasks->sink, thread->balance.track, &thread->info);
}

void tasks_remove_thread(struct tasks *tasks, struct thread *thread, u64 time)
{
	balance_cut(&thread->balance, time);
	tasks->outcome->too_deep += thread->balance.too_deep;
	tasks->sink->close_track(tasks->sink, thread->balance.track);
	HASH_DEL(tasks->threads, thread);
	DL_DELETE(thread->process->threads, thread);
	tasks->latest = NULL;
	free(thread->running.calls.symbols);
	free((char *)thread->info.name);
	free(thread);
}

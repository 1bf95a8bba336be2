/*
 * asyncio's tasks: a track for each, and its steps on the thread's. A step is one turn of a task on
 * the loop. One flow runs from the task's creator through its steps, and another to its track.
 *
 * While a step blocks the loop, timers and sockets aren't polled, so nothing says which tasks were
 * ready. Those that run straight after it are shown as delayed by it.
 */
#include "decode/internal.h"

#define BLOCKING_NS (20 * NS_PER_MS)

struct async_task {
	struct thread_address key; /* with the thread that made it, or last ran it */
	u64 flow;		   /* of its steps; the one to its track is the next number */
	u64 created;
	enum cut cut;
	bool renamed; /* after its first call of user code, if that differs */
	const struct symbol *coroutine;
	struct track_info info; /* its track is opened at its first step, when it has its name */
	struct slice_builder slices;
	UT_hash_handle hh, by_address;
};

static struct async_task *find_task(const struct decoded_note *note)
{
	struct thread_address key = thread_address_of(note->thread, note->number);
	struct async_task *task;

	/* NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): all bytes are set */
	HASH_FIND(hh, note->thread->process->async_tasks, &key, sizeof(key), task);
	return task;
}

/* On any thread. */
static struct async_task *find_latest(const struct process *process, u64 address)
{
	struct async_task *task;

	HASH_FIND(by_address, process->latest_async_tasks, &address, sizeof(address), task);
	return task;
}

static void remove_task(struct process *process, struct async_task *task)
{
	if (find_latest(process, task->key.address) == task)
		HASH_DELETE(by_address, process->latest_async_tasks, task);
	HASH_DEL(process->async_tasks, task);
}

static void give_to_thread(const struct decoded_note *note, struct async_task *task)
{
	struct process *process = note->thread->process;
	struct async_task *replaced;

	task->key = thread_address_of(note->thread, note->number);
	HASH_ADD(hh, process->async_tasks, key, sizeof(task->key), task);
	HASH_REPLACE(by_address, process->latest_async_tasks, key.address, sizeof(u64), task,
		     replaced);
}

/* A loop can run on another thread than the one that made its task. */
static struct async_task *take_from_other_thread(const struct decoded_note *note)
{
	struct async_task *task = find_latest(note->thread->process, note->number);

	if (!task || task->slices.time > note->time)
		return NULL;
	remove_task(note->thread->process, task);
	give_to_thread(note, task);
	return task;
}

static struct async_task *add_task(const struct decoded_note *note, enum cut cut)
{
	struct process *process = note->thread->process;
	struct decoder *decoder = note->decoder;

	if (HASH_COUNT(process->async_tasks) == MAX_ASYNC_TASKS) {
		decoder->outcome->too_many_tasks = true;
		return NULL;
	}

	struct async_task *task = must_allocate(sizeof(*task));
	AUTO_FREE char *name = must_format("task %s", note->text);

	*task = (struct async_task){
		.flow = decoder->flows += 2,
		.created = cut ? process->since : note->time,
		.cut = cut,
		.coroutine = functions_label(decoder, CATEGORY_TASK, name, "task"),
		.info = { process->info, .kind = TRACK_OF_TASK },
		.slices.sink = decoder->sink,
	};
	slice_builder_follow(&task->slices, &note->thread->slices);
	give_to_thread(note, task);
	return task;
}

static void open_track(struct async_task *task, char *name)
{
	struct slice_builder *slices = &task->slices;
	struct arguments flow = NO_ARGUMENTS;

	task->info.name = name;
	slices->track = slices->sink->open_track(slices->sink, &task->info);
	slice_builder_enter(slices, task->created + 1, task->coroutine, task->cut);
	arguments_add_flow(&flow, task->flow + 1);
	slice_builder_describe(slices, flow);
	arguments_clear(&flow);
}

static void end_task(struct process *process, struct async_task *task, u64 time, enum cut cut)
{
	if (!task->info.name)
		open_track(task, must_copy(task->coroutine->name));
	while (task->slices.depth)
		slice_builder_return(&task->slices, time, cut);
	slice_builder_close(&task->slices, time);
	remove_task(process, task);
	free((char *)task->info.name);
	free(task);
}

static void take_task(const struct decoded_note *note)
{
	struct async_task *task = find_task(note);
	struct aux_event aux = { AUX_INSTANT, CATEGORY_TASK };

	if (task) /* it was destroyed while pending */
		end_task(note->thread->process, task, note->time, CUT_END);
	task = add_task(note, CUT_NONE);
	if (!task)
		return;

	AUTO_FREE char *name = must_format("create %s", task->coroutine->name);

	aux.symbol = functions_label(note->decoder, CATEGORY_TASK, name, "create task");
	arguments_add_flow(&aux.arguments, task->flow);
	arguments_add_flow(&aux.arguments, task->flow + 1);
	notes_draw(note, aux);
}

static void show_delay(const struct decoded_note *note, struct async_task *task)
{
	const struct loop *loop = &note->thread->loop;
	u64 length = loop->blocked_until - loop->blocked_from;

	if (!loop->blocker || task->slices.time >= loop->blocked_until ||
	    note->time > loop->blocked_until + length / 4)
		return;
	slice_builder_enter(&task->slices, MAX(loop->blocked_from, task->slices.time),
			    loop->blocker, CUT_NONE);
	slice_builder_return(&task->slices, loop->blocked_until, CUT_NONE);
}

/* Finds the call to blame for a long step: the innermost long one, and the user's own if any. */
static void before_return(struct thread *thread, u64 time)
{
	const struct stacked *call = slice_builder_call(&thread->slices, thread->slices.depth);
	const struct symbol **slow = &thread->loop.slow_call;

	if (call && call->symbol && call->symbol->category == ORIGIN_USER &&
	    *call->symbol->file != '<')
		thread->loop.user_call = call->symbol;
	if (call && call->symbol && time >= call->start + BLOCKING_NS &&
	    (!*slow || ((*slow)->category != ORIGIN_USER && call->symbol->category == ORIGIN_USER)))
		*slow = call->symbol;
}

static void take_step(const struct decoded_note *note)
{
	struct async_task *task = find_task(note);
	struct aux_event aux = { AUX_BEGIN, CATEGORY_TASK };
	struct loop *loop = &note->thread->loop;
	size_t skip = MIN(strnlen((const char *)note->bytes, note->length) + 1, note->length);
	AUTO_FREE char *name = utf8_clean(note->bytes + skip, note->length - skip);

	if (!task && !(task = take_from_other_thread(note) ?: add_task(note, CUT_START)))
		return;
	if (!task->info.name)
		open_track(task,
			   must_format("%s:%s", name, task->coroutine->name + strlen("task")));
	show_delay(note, task);
	if (task->slices.depth == 1)
		slice_builder_enter(&task->slices, note->time,
				    symbols_label(note->decoder->symbols, CATEGORY_TASK, "running"),
				    CUT_NONE);
	if (!loop->steps++)
		loop->slow_call = NULL;
	loop->user_call = NULL;
	note->thread->before_return = before_return;
	aux.symbol = task->coroutine;
	arguments_add_text(&aux.arguments, "task", name);
	arguments_add_flow(&aux.arguments, task->flow);
	notes_draw(note, aux);
}

/* A server's tasks all run the same coroutine, and are told apart by their handlers. */
static void name_after(struct async_task *task, const struct symbol *call)
{
	struct sink *sink = task->slices.sink;
	const char *name = task->info.name, *coroutine = task->coroutine->name + strlen("task");
	const char *plain = strrchr(coroutine, '.');

	if (!call || TAKE(task->renamed, true) || !*coroutine++ || !strcmp(coroutine, call->name) ||
	    (plain && !strcmp(plain + 1, call->name)))
		return;
	task->info.name = must_format("%.*s%s in %s", (int)(strlen(name) - strlen(coroutine)), name,
				      call->name, coroutine);
	free((char *)name);
	sink->describe_track(sink, task->slices.track, &task->info);
}

static void take_step_done(const struct decoded_note *note)
{
	struct async_task *task = find_task(note);
	struct loop *loop = &note->thread->loop;

	if (!task || task->slices.depth != 2)
		return;

	u64 start = slice_builder_call(&task->slices, 2)->start;

	slice_builder_return(&task->slices, note->time, CUT_NONE);
	notes_draw(note, (struct aux_event){ AUX_END, CATEGORY_TASK });
	loop->steps -= !!loop->steps;
	if (!loop->steps)
		note->thread->before_return = NULL;
	name_after(task, TAKE_POINTER(loop->user_call));
	if (note->time < start + BLOCKING_NS)
		return;

	const struct symbol *culprit = loop->slow_call ? loop->slow_call : task->coroutine;
	AUTO_FREE char *name = must_format("delayed by %s", culprit->name);

	loop->blocker = functions_label(note->decoder, CATEGORY_TASK, name, "delayed");
	loop->blocked_from = start;
	loop->blocked_until = note->time;
}

static void take_task_done(const struct decoded_note *note)
{
	struct async_task *task = find_task(note);

	if (task)
		end_task(note->thread->process, task, note->time, CUT_NONE);
}

static void plan(struct process *process, u64 time)
{
	for (struct async_task *task = process->async_tasks; task; task = task->hh.next)
		slice_builder_plan(&task->slices, time);
}

static void settle(struct process *process, u64 time)
{
	for (struct async_task *task = process->async_tasks; task; task = task->hh.next) {
		if (task->info.name)
			slice_builder_settle(&task->slices, time, 0);
	}
}

static void reset(struct process *process, u64 time)
{
	while (process->async_tasks)
		end_task(process, process->async_tasks, time, CUT_END);
	for (struct thread *thread = process->threads; thread; thread = thread->next) {
		thread->loop = (struct loop){ 0 };
		thread->before_return = NULL;
	}
}

const struct event_decoder async_decoder = {
	.notes[NOTE_TASK] = { take_task, KIND_ASYNC },
	.notes[NOTE_STEP] = { take_step, KIND_ASYNC },
	.notes[NOTE_STEP_DONE] = { take_step_done },
	.notes[NOTE_TASK_DONE] = { take_task_done },
	.plan = plan,
	.settle = settle,
	.reset = reset,
};

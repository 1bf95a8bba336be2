/*
 * asyncio's tasks, whatever the loop. A task is made by _asyncio.Task's __init__, which we wrap. A
 * step begins when a coroutine's frame is entered and a task is current, and ends when the last
 * such frame is left.
 *
 * A throw() enters the innermost frame first. If that one ends, its caller comes next, in the same
 * step.
 */
#include "bridge/kinds/kinds.h"

/* From 3.11 a coroutine's frame lies inside it, no further in than this. */
#define COROUTINE_HEAD_BYTES 128

typedef int (*init_fn)(void *task, void *arguments, void *keywords);

static init_fn real_init;

static bool is_python_coroutine(void *coroutine)
{
	return object_is(coroutine, "coroutine") || object_is(coroutine, "generator");
}

static void name_coroutine(struct text *text, void *coroutine)
{
	text_clear(text);
	if (is_python_coroutine(coroutine))
		text_add_attribute(text, coroutine, "__qualname__");
	else if (coroutine)
		text_add(text, type_name(type_of(coroutine)));
}

/* NULL if this thread has none. */
static void *running_loop(const struct interpreter *own)
{
	bool is_ready = own && __atomic_load_n(&own->asyncio.current, __ATOMIC_ACQUIRE);
	void *loop = is_ready ? object_call(own->asyncio.get_running_loop, NULL) : NULL;

	if (!object_is(loop, "NoneType"))
		return loop;
	api.Py_DecRef(loop);
	return NULL;
}

/* With no loop here, its first step may be another thread's, whose batch mustn't come first. */
static void record_task(struct thread *own, void *task, const struct text *text, bool sends_now)
{
	IN_USE struct thread *thread = thread_use(own);
	struct session *session;

	FOR_EACH_SESSION(session, __atomic_load_n(&active_ports, __ATOMIC_ACQUIRE)) {
		if (!thread || !session_wants(session, KIND_ASYNC))
			continue;

		struct track *track = notes_open_track(session, thread);

		notes_put(session, track, NOTE_TASK, (u64)task, text);
		if (sends_now)
			track_send(session, track);
	}
}

__attribute__((noinline)) static void record_creation(struct thread *thread, void *task,
						      void *arguments)
{
	OWNED void *coroutine = object_item(arguments, 0);
	OWNED void *loop = running_loop(interpreter_find());
	struct text text;

	name_coroutine(&text, coroutine);
	record_task(thread, task, &text, !loop);
}

static int on_init(void *task, void *arguments, void *keywords)
{
	struct thread *thread = wanted_kinds & KIND_ASYNC ? current_thread() : NULL;

	if (!thread)
		return real_init(task, arguments, keywords);
	record_creation(thread, task, arguments);
	thread->creating++;

	int result = real_init(task, arguments, keywords);

	thread->creating--;
	if (result < 0)
		notes_send(KIND_ASYNC, NOTE_TASK_DONE, (u64)task, NULL);
	return result;
}

void tasks_scan(void)
{
	struct interpreter *own = wanted_kinds & KIND_ASYNC ? interpreter_find() : NULL;

	if (!own || own->asyncio.current)
		return;

	void *type = module_member("_asyncio", "Task");
	void *loop = module_member("_asyncio", "_get_running_loop");
	void *current =
		module_member("_asyncio", python.minor >= 12 ? "current_task" : "_current_tasks");

	if (!type || !(*type_flags(type_of(type)) & TYPE_IS_TYPE) || !method_of(loop) || !current)
		return;
	type_wrap_slot(type, "__init__", python.type_init, (void **)&real_init, (void *)on_init);
	api.Py_IncRef(loop);
	api.Py_IncRef(current);
	own->asyncio.get_running_loop = loop;
	own->asyncio.get_name = object_attribute(type, "get_name");
	__atomic_store_n(&own->asyncio.current, current, __ATOMIC_RELEASE);
}

static void *current_task(void)
{
	const struct interpreter *own = interpreter_find();
	OWNED void *loop = running_loop(own);

	if (!loop)
		return NULL;
	if (python.minor < 12)
		return api.PyDict_GetItem(own->asyncio.current, loop);

	OWNED void *task = object_call(own->asyncio.current, loop); /* the loop keeps it alive */

	return object_is(task, "NoneType") ? NULL : task;
}

static void begin_step(struct session *session, struct track *track, void *task)
{
	OWNED void *coroutine = object_attribute(task, "_coro");
	const struct interpreter *own = interpreter_find();
	OWNED void *name = own ? object_call(own->asyncio.get_name, task) : NULL;
	void *root = NULL;
	struct text text;

	name_coroutine(&text, coroutine);
	text_add_byte(&text, '\0');
	if (name)
		text_add_string(&text, name);
	else /* the Task that is written in Python */
		text_add_attribute(&text, task, "_name");
	if (is_python_coroutine(coroutine))
		root = python.minor >= 11 ? coroutine : MEMBER(coroutine, COROUTINE_FRAME);
	track->steps[track->step_count++] = (struct step){ task, root, 1 };
	notes_put(session, track, NOTE_STEP, (u64)task, &text);
}

static void end_step(struct session *session, struct track *track)
{
	notes_put(session, track, NOTE_STEP_DONE, (u64)track->steps[--track->step_count].task,
		  NULL);
}

static struct step *last_step(struct track *track)
{
	return track->step_count ? &track->steps[track->step_count - 1] : NULL;
}

void tasks_enter(struct session *session, struct track *track, const struct event *event)
{
	struct step *step = last_step(track);
	void *task = step && step->open && !event->thread->creating ? step->task : current_task();

	if (step && !step->open && step->task != task) {
		end_step(session, track);
		step = last_step(track);
	}
	if (task && (!step || step->task != task) && track->step_count < NESTED_STEPS)
		begin_step(session, track, task);
	else if (step)
		step->open++;
}

/* Nothing is read: the coroutine may be gone. */
static bool is_own_frame(const struct step *step, const struct event *event)
{
	const void *frame = python.minor >= 12 ? current_frame() : event->token;

	return python.minor >= 11 ? (u64)frame - (u64)step->root < COROUTINE_HEAD_BYTES :
				    frame == step->root;
}

void tasks_leave(struct session *session, struct track *track, const struct event *event)
{
	struct step *step = last_step(track);

	if (!step || (step->open && --step->open))
		return;

	void *task = step->task;
	bool done = event->edge != EDGE_YIELD && step->root && is_own_frame(step, event);

	if (done || event->edge == EDGE_YIELD || !step->root)
		end_step(session, track);
	if (done)
		notes_put(session, track, NOTE_TASK_DONE, (u64)task, NULL);
}

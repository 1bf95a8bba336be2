/*
 * A greenlet switch swaps the thread's whole stack, with no event for any frame. greenlet has a
 * trace function for each thread, which is called at a switch. Ours replaces it, and calls the
 * program's own, which is all that settrace() and gettrace() show it.
 */
#include "bridge/hooks/hooks.h"
#include "bridge/requests/requests.h"

#define METH_NOARGS 0x4

typedef void *(*method_fn)(void *module, void *arguments);

u32 greenlets_round;

static method_fn real_settrace, real_gettrace;
static void *switch_callback; /* NULL until greenlet is imported */

/* Returns the one before, or NULL. */
static void *set_trace(void *function)
{
	OWNED void *arguments = api.Py_BuildValue("(O)", function);
	void *before = arguments ? real_settrace(NULL, arguments) : NULL;

	api.PyErr_Clear();
	return before;
}

static struct thread *following_thread(void)
{
	struct thread *thread = api.pthread_getspecific(thread_key);

	return thread && thread->greenlet_trace ? thread : NULL;
}

static void *on_settrace(void *module, void *arguments)
{
	struct thread *thread = following_thread();
	void *function =
		thread && api.PyObject_Size(arguments) == 1 ? object_item(arguments, 0) : NULL;

	if (!function)
		return real_settrace(module, arguments);

	void *before = thread->greenlet_trace;

	thread->greenlet_trace = function;
	return before;
}

static void *on_gettrace(void *module, void *nothing)
{
	struct thread *thread = following_thread();

	if (!thread)
		return real_gettrace(module, nothing);
	api.Py_IncRef(thread->greenlet_trace);
	return thread->greenlet_trace;
}

static void stop_following(struct thread *thread)
{
	void *own = thread->greenlet_trace;

	thread->greenlet_trace = NULL;
	thread->greenlets_round = greenlets_round - 1;
	thread->fast.round = 0;
	api.Py_DecRef(own);
}

/* Before 3.12: calls that ended unseen in the greenlet that was left mustn't count as suspended. */
static void end_gone_calls_in(struct session *session, struct track *track, void *greenlet)
{
	OWNED void *object = object_attribute(greenlet, "gr_frame");
	void *frame = object_is(object, "frame") ? object : NULL;

	track_end_gone(session, track,
		       (u64)(frame && python.frame_data ? FIELD(frame, python.frame_data) : frame));
}

static void record_switch(struct thread *own, void *greenlets)
{
	IN_USE struct thread *thread = thread_use(own);
	OWNED void *origin = thread ? object_item(greenlets, 0) : NULL;
	OWNED void *target = thread ? object_item(greenlets, 1) : NULL;
	struct session *session;

	if (thread && wanted_kinds & KIND_REQUESTS) {
		serving_switch(thread, target);
		operations_note_resumed(&(struct call_site){ thread, EDGE_RESUME });
	}
	FOR_EACH_SESSION(session, thread ? __atomic_load_n(&active_ports, __ATOMIC_ACQUIRE) : 0) {
		struct track *track = &thread->tracks[session->port];

		if (!session_wants(session, 0))
			continue;
		if (track->epoch == session->epoch && track->unhooked.thread_state)
			end_gone_calls_in(session, track, origin);
		track_switch(session, track, origin, target);
	}
}

static void *on_switch(void *self, void *const *arguments, size_t count, void *keywords)
{
	struct thread *thread = following_thread();

	if (!thread || ARGUMENT_COUNT(count) != 2)
		return new_none();
	sessions_check();
	record_switch(thread, arguments[1]);
	if (python.minor < 12)
		handlers.greenlet_switch(thread);

	OWNED void *own = on_gettrace(NULL, NULL);

	if (!active_ports) {
		OWNED void *ours = set_trace(own);

		if (ours)
			stop_following(thread);
	}
	if (object_is(own, "NoneType"))
		return new_none();

	void *result = api.PyObject_CallFunctionObjArgs(own, arguments[0], arguments[1], NULL);

	if (!result) /* greenlet drops a trace function that raises */
		stop_following(thread);
	return result;
}

void greenlets_follow(struct thread *thread)
{
	void *callback = __atomic_load_n(&switch_callback, __ATOMIC_ACQUIRE);

	thread->greenlets_round = greenlets_round;
	if (callback && active_ports && !thread->greenlet_trace && api.Py_IsInitialized())
		thread->greenlet_trace = set_trace(callback);
}

static struct method *find_method(const char *name, int flags)
{
	struct method *method = method_of(module_member("greenlet._greenlet", name));

	if (!method) /* before 1.0 */
		method = method_of(module_member("greenlet", name));
	return method && equal(method->name, name) && method->flags == flags ? method : NULL;
}

void greenlets_scan(bool fresh)
{
	if (fresh) {
		switch_callback = NULL;
		has_greenlets = false;
	}

	struct method *set = switch_callback ? NULL : find_method("settrace", METH_VARARGS);
	struct method *get = set ? find_method("gettrace", METH_NOARGS) : NULL;

	if (!get || !python.runtime_interpreters)
		return;
	process_lock();
	if (!real_settrace) {
		real_settrace = (method_fn)set->call;
		real_gettrace = (method_fn)get->call;
		__atomic_store_n(&set->call, (void *)on_settrace, __ATOMIC_RELEASE);
		__atomic_store_n(&get->call, (void *)on_gettrace, __ATOMIC_RELEASE);
	}
	process_unlock();
	__atomic_store_n(&switch_callback, callback_create(on_switch), __ATOMIC_RELEASE);
	has_greenlets = switch_callback;
	greenlets_round++;
	sessions_end_fast_paths();
}

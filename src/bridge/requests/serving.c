/*
 * A request's id is kept in a context variable, which the program's own machinery then carries into
 * child tasks and to_thread(). A thread reads it wherever its context changes.
 */
#include "bridge/requests/requests.h"

struct session *serving_session(void)
{
	struct session *session;

	FOR_EACH_SESSION(session, __atomic_load_n(&active_ports, __ATOMIC_ACQUIRE)) {
		if (session_wants(session, KIND_REQUESTS))
			return session;
	}
	return NULL;
}

struct track *serving_track(const struct call_site *site, struct session *session)
{
	struct track *track = &site->thread->tracks[session->port];

	if (unlikely(track->epoch != session->epoch))
		track_start(session, track, site->edge);
	return track;
}

void serving_note(const struct call_site *site, enum note note, u64 number, const struct text *text)
{
	struct session *session;

	FOR_EACH_SESSION(session, __atomic_load_n(&active_ports, __ATOMIC_ACQUIRE)) {
		if (session_wants(session, KIND_REQUESTS))
			notes_put(session, serving_track(site, session), note, number, text);
	}
}

static void send_serving(struct session *session, struct track *track, const struct thread *thread)
{
	u64 id = thread->serving, key = (u32)((u64)thread->task / sizeof(void *));
	struct text text;

	if (track->serving == id)
		return;
	track->noted_coroutine = false;
	text.length = id > SERVING_OTHER_WORK ? sizeof(u32) : 0;
	__builtin_memcpy(text.bytes, &key, sizeof(key));
	notes_put(session, track, NOTE_SERVING, track->serving = id, &text);
}

void serving_set(const struct call_site *site, u64 id)
{
	struct session *session;

	site->thread->serving = id == SERVING_OTHER_WORK || open_requests_find(id) ? id : 0;
	FOR_EACH_SESSION(session, __atomic_load_n(&active_ports, __ATOMIC_ACQUIRE)) {
		if (session_wants(session, KIND_REQUESTS))
			send_serving(session, serving_track(site, session), site->thread);
	}
}

/* NULL until it has been stored in this interpreter. */
static void *find_variable(enum context_variable which, bool creates)
{
	struct interpreter *own = interpreter_find();

	if (own && creates && !own->variables[which]) {
		void *none = NULL,
		     *made = api.PyContextVar_New(which == CONTEXT_QUEUE ? "bpftrace_py.queue" :
									   "bpftrace_py.request",
						  NULL);

		if (!__atomic_compare_exchange_n(&own->variables[which], &none, made, false,
						 __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST))
			api.Py_DecRef(made);
	}
	return own ? own->variables[which] : NULL;
}

u64 serving_load(enum context_variable which, void *context)
{
	void *variable = find_variable(which, false);
	OWNED void *value = NULL;
	int overflow;

	if (variable && !context)
		api.PyContextVar_Get(variable, NULL, &value);
	else if (variable && api.PySequence_Contains(context, variable) > 0)
		value = api.PyObject_GetItem(context, variable);
	return object_is(value, "int") ? api.PyLong_AsLongAndOverflow(value, &overflow) : 0;
}

void serving_store(enum context_variable which, u64 number)
{
	void *variable = find_variable(which, true);
	OWNED void *value = variable ? api.PyLong_FromLong((long)number) : NULL;

	api.Py_DecRef(value ? api.PyContextVar_Set(variable, value) : NULL);
	api.PyErr_Clear(); /* memory ran out */
}

u64 serving_of_context(void *context)
{
	u64 id = serving_load(CONTEXT_REQUEST, context);

	return open_requests_find(id) ? id : 0;
}

static void store(u64 id)
{
	if (id != serving_of_context(NULL))
		serving_store(CONTEXT_REQUEST, id);
}

void serving_set_in_context(const struct call_site *site, u64 id)
{
	store(open_requests_find(id) ? id : 0);
	serving_set(site, id);
}

void serving_switch(struct thread *thread, void *greenlet)
{
	struct session *session;
	u64 assigned = open_requests_take_assigned(greenlet);

	if (open_requests_find(assigned))
		store(assigned);
	thread->serving = serving_of_context(NULL);
	thread->task = greenlet;
	FOR_EACH_SESSION(session, __atomic_load_n(&active_ports, __ATOMIC_ACQUIRE)) {
		struct track *track = &thread->tracks[session->port];

		/* A track that started now would take this greenlet's calls for the last one's. */
		if (session_wants(session, KIND_REQUESTS) && track->epoch == session->epoch)
			send_serving(session, track, thread);
	}
}

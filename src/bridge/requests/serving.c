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

static void send_serving(struct session *session, struct track *track, u64 id)
{
	if (track->serving != id)
		notes_put(session, track, NOTE_SERVING, track->serving = id, NULL);
}

void serving_set(const struct call_site *site, u64 id)
{
	struct session *session;

	site->thread->serving = id == SERVING_OTHER_WORK || open_requests_find(id) ? id : 0;
	FOR_EACH_SESSION(session, __atomic_load_n(&active_ports, __ATOMIC_ACQUIRE)) {
		if (session_wants(session, KIND_REQUESTS))
			send_serving(session, serving_track(site, session), site->thread->serving);
	}
}

/* NULL until a request has begun in this interpreter. */
static void *find_variable(bool creates)
{
	struct interpreter *own = interpreter_find();

	if (own && creates && !own->request_variable) {
		void *made = api.PyContextVar_New("bpftrace_py.request", NULL), *none = NULL;

		if (!__atomic_compare_exchange_n(&own->request_variable, &none, made, false,
						 __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST))
			api.Py_DecRef(made);
	}
	return own ? own->request_variable : NULL;
}

u64 serving_of_context(void *context)
{
	void *variable = find_variable(false);
	OWNED void *value = NULL;
	int overflow;

	if (variable && !context)
		api.PyContextVar_Get(variable, NULL, &value);
	else if (variable && api.PySequence_Contains(context, variable) > 0)
		value = api.PyObject_GetItem(context, variable);

	u64 id = object_is(value, "int") ? api.PyLong_AsLongAndOverflow(value, &overflow) : 0;

	return open_requests_find(id) ? id : 0;
}

static void store(u64 id)
{
	void *variable = id != serving_of_context(NULL) ? find_variable(true) : NULL;
	OWNED void *value = variable ? api.PyLong_FromLong((long)id) : NULL;

	api.Py_DecRef(value ? api.PyContextVar_Set(variable, value) : NULL);
	api.PyErr_Clear(); /* memory ran out */
}

void serving_set_in_context(const struct call_site *site, u64 id)
{
	store(open_requests_find(id) ? id : 0);
	serving_set(site, id);
}

void serving_follow(const struct call_site *site)
{
	struct thread *thread = site->thread;

	if (site->edge > EDGE_THROW) {
		if (thread->open_coroutines && !--thread->open_coroutines)
			serving_set(site, thread->served_outside);
	} else if (!thread->open_coroutines++) {
		u64 id = serving_of_context(NULL);

		thread->served_outside = thread->serving;
		serving_set(site, id ? id : MAX(thread->serving, SERVING_OTHER_WORK));
	}
}

void serving_switch(struct thread *thread, void *greenlet)
{
	struct session *session;
	u64 assigned = open_requests_take_assigned(greenlet);

	if (open_requests_find(assigned))
		store(assigned);
	thread->serving = serving_of_context(NULL);
	FOR_EACH_SESSION(session, __atomic_load_n(&active_ports, __ATOMIC_ACQUIRE)) {
		struct track *track = &thread->tracks[session->port];

		/* A track that started now would take this greenlet's calls for the last one's. */
		if (session_wants(session, KIND_REQUESTS) && track->epoch == session->epoch)
			send_serving(session, track, thread->serving);
	}
}

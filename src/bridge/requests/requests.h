/* Finds requests, follows them across tasks and threads, and notes their operations. */
#pragma once

#include "bridge/kinds/kinds.h"
#include "bridge/record/interpreters.h"
#include "bridge/record/open_requests.h"
#include "bridge/requests/adapters.h"

/* Where the bridge has been called from. Its thread is IN_USE. */
struct call_site {
	struct thread *thread;
	enum edge edge; /* EDGE_RETURN for a call from C, since the innermost frame is running */
	struct scope scope;
};

/* requests.c */

/* For an event of a watched function. Returns whether it is watched for another reason too. */
bool requests_record(struct session *session, const struct event *event);

/* methods.c: those that are written in C */

/* After an import, and after sessions have started, woken, fallen asleep or ended. */
void requests_adjust(void);

/* uvloop.c: after an import, and after sessions have started. It lets other threads run. */
void uvloop_scan(void);

/* queues.c */

void queues_put(const struct call_site *site, const void *item);
/* As a call that takes from the queue begins, and as it returns. */
void queues_wait(const struct call_site *site, const void *queue, bool on_loop);
void queues_take(const struct call_site *site, const void *queue, const void *item);

/* boundary.c: WSGI, ASGI and the other ways in */

/* What a function is for, by the arguments of a call. */
enum adapter_role boundary_classify(struct call_site *site, union code_facts facts);
void boundary_record(struct session *session, struct call_site *site, union code_facts facts);
/* For a WSGI server's close() of a generator. */
void boundary_close_generator(const struct call_site *site, const void *generator);

/* operations.c */

/* `key` is the operation's own until it ends. Nothing is sent outside a request. */
void operations_begin(const struct call_site *site, const struct adapter *adapter, const void *key);
/* `result`, if there is one, is what its rows may be fetched from. */
void operations_end(const struct call_site *site, const void *key, const void *result);
void operations_record(struct session *session, const struct call_site *site,
		       const struct adapter *adapter);
/* For a coroutine or a greenlet that has just been resumed: the user's line that it waited at. */
void operations_note_resumed(const struct call_site *site);
/* Cuts what was added from `start` on down to its scheme, host and path. */
void text_strip_url(struct text *text, u32 start);

/* serving.c: which request a thread works for */

/* The first session that wants requests, which acts for all; or NULL. */
struct session *serving_session(void);
/* The session's track, ready for a note. */
struct track *serving_track(const struct call_site *site, struct session *session);
/* To each session that wants requests. */
void serving_note(const struct call_site *site, enum note note, u64 number,
		  const struct text *text);
void serving_set(const struct call_site *site, u64 id);
/* The same, and for the tasks and callbacks that the thread makes from now on. */
void serving_set_in_context(const struct call_site *site, u64 id);
/* The open request of a Context object, or with NULL of the current one; or 0. */
u64 serving_of_context(void *context);
u64 serving_load(enum context_variable which, void *context);
void serving_store(enum context_variable which, u64 number);
/* Before a greenlet's calls are resumed. */
void serving_switch(struct thread *thread, void *greenlet);

INLINE struct request *serving_request(const struct call_site *site)
{
	return open_requests_find(site->thread->serving);
}

/* uvloop enters each callback's context from C, so we take the place of what it imports for that.
 */
#include "bridge/base/got.h"
#include "bridge/requests/requests.h"

#define MOST_ATTEMPTS 8

typedef int (*context_fn)(void *context);

enum {
	ENTER,
	EXIT,
	IMPORTS
};

static struct import imports[IMPORTS] = {
	[ENTER] = { "PyContext_Enter", .role = IMPORT_PLAIN },
	[EXIT] = { "PyContext_Exit", .role = IMPORT_PLAIN },
};

static void follow(const void *context, bool enters)
{
	IN_USE struct thread *thread = serving_session() ? thread_use(current_thread()) : NULL;
	struct call_site site = { thread, EDGE_RETURN };

	if (!thread || (!enters && !thread->open_contexts))
		return;
	if (enters && !thread->open_contexts)
		thread->served_outside = thread->serving;
	if (enters)
		thread->task = context;
	thread->open_contexts += enters ? 1 : -1;

	u64 id = thread->open_contexts ? serving_of_context(NULL) : thread->served_outside;

	serving_set(&site, id || !thread->open_contexts ?
				   id :
				   MAX(thread->served_outside, SERVING_OTHER_WORK));
}

static NOINLINE int change_and_follow(void *context, bool enters)
{
	int result = ((context_fn)imports[enters ? ENTER : EXIT].real)(context);
	void *type, *value, *traceback;

	KEEP_FRAME_POINTER;
	if (result)
		return result;
	api.PyErr_Fetch(&type, &value, &traceback);
	follow(context, enters);
	if (type)
		api.PyErr_Restore(type, value, traceback);
	return 0;
}

static int on_enter(void *context)
{
	return wanted_kinds & KIND_REQUESTS ? change_and_follow(context, true) :
					      ((context_fn)imports[ENTER].real)(context);
}

static int on_leave(void *context)
{
	return wanted_kinds & KIND_REQUESTS ? change_and_follow(context, false) :
					      ((context_fn)imports[EXIT].real)(context);
}

void uvloop_scan(void)
{
	static bool is_taken;
	struct got_progress progress = { 0 };

	if (is_taken || !serving_session() || !module_member("uvloop.loop", "Loop") ||
	    __atomic_exchange_n(&is_taken, true, __ATOMIC_ACQUIRE))
		return;
	/* Not initialisers, which could need relocations. */
	*(void *volatile *)&imports[ENTER].ours = (void *)on_enter;
	*(void *volatile *)&imports[EXIT].ours = (void *)on_leave;
	for (u32 i = 0; i < MOST_ATTEMPTS && got_redirect(&progress, imports, IMPORTS).is_stale;
	     i++)
		;
}

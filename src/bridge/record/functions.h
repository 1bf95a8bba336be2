/* The verdict of each session's filter on a code object, cached in that object. */
#pragma once

#include "bridge/record/sessions.h"

/* Roles that only the bridge has. */
#define ROLE_VALUES (ROLE_PASSES << 1U)
#define ROLE_WATCHED (ROLE_PASSES << 2U) /* it imports, names a thread, or has an adapter */
#define ROLE_AWAITS ((u32)ROLE_PASSES << 3U)
#define ROLES_DETAILED (ROLE_VALUES | ROLE_WATCHED | ROLE_AWAITS)

/* The tools' slots in a code object. */
struct extras {
	long count;
	void *values[];
};

extern bool extras_confirmed; /* the API has shown that they are laid out so */
extern int (*get_extra)(void *code, long index, void **extra);

bool functions_init(struct session *session);
/* Under process_lock(): function_filter() returns its roles, and function_send() its new id. */
u32 function_filter(struct session *session, struct function *function);
u32 function_send(struct session *session, struct numbered_function *found);
/* `globals` is NULL for the code of the innermost frame. */
u32 function_register(struct session *session, void *code, void *globals);

/* For code that has a verdict, in a session with requests. */
union code_facts function_facts(struct session *session, void *code);
/* `watched`: its adapter still needs its events. */
void function_set_facts(struct session *session, void *code, union code_facts facts, bool watched);

/* The session's slot in a code object, without a call. It needs `extras_confirmed`. */
INLINE u64 read_extra(const struct session *session, void *code)
{
	const struct extras *extras = FIELD(code, python.code_extra);

	return likely(extras && extras->count > session->extra_index) ?
		       (u64)extras->values[session->extra_index] :
		       0;
}

INLINE u32 unless_muted(const struct session *session, u32 verdict)
{
	return session_mutes(session, (verdict & ~ROLES_DETAILED) ^ ROLE_SHOWN) ?
		       verdict & (ROLE_WATCHED | ROLE_AWAITS) :
		       verdict;
}

/*
 * The verdict lives in the code object and dies with it, so a reused address inherits nothing. The
 * tag beside it shows one that an earlier capture left, or that a thread without the GIL has half
 * made.
 */
INLINE u32 function_verdict(struct session *session, void *code, void *globals)
{
	void *extra = NULL;

	get_extra(code, session->extra_index, &extra);

	return unless_muted(session, likely((u64)extra >> 32 == session->tag) ?
					     (u32)(u64)extra :
					     function_register(session, code, globals));
}

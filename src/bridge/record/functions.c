/* For a new code object: reads its names, filters it, and sends it to the recorder once. */
#include "bridge/record/functions.h"

#include "bridge/record/interpreters.h"
#include "bridge/record/naming.h"
#include "place.h"
#include "steps.h"

bool extras_confirmed;
int (*get_extra)(void *code, long index, void **extra);

static int (*set_extra)(void *code, long index, void *extra);

/* An interpreter has few slots and never takes one back, so a port keeps its own. */
bool functions_init(struct session *session)
{
	bool renamed = python.minor >= 12;

	get_extra = renamed ? api.PyUnstable_Code_GetExtra : api._PyCode_GetExtra;
	set_extra = renamed ? api.PyUnstable_Code_SetExtra : api._PyCode_SetExtra;
	if (!session->has_extra)
		session->extra_index = interpreter_take_extra();
	session->has_extra = session->extra_index >= 0;
	return session->has_extra;
}

u32 function_filter(struct session *session, struct function *function)
{
	u32 roles = filter_judge(&session->offer->filter, function);

	if (function->matches & ~session->matched) {
		session->matched |= function->matches;
		session->send(MESSAGE_MATCHED, session->matched);
	}
	return roles;
}

u32 function_send(struct session *session, struct numbered_function *found)
{
	if (session->last_id + 1 == ID_UNNAMED)
		return ID_UNNAMED;
	found->id = ++session->last_id;
	session->send(MESSAGE_FUNCTION, (u64)found);
	return session->last_id;
}

static bool is_watched(const struct function *function, void *code)
{
	if (function->origin == ORIGIN_CORE)
		return code_is_named(code, "_find_and_load");
	return function->origin == ORIGIN_STDLIB &&
	       text_is(&function->texts[TEXT_MODULE], "threading") &&
	       (code_is_named(code, "_bootstrap_inner") ||
		(code_is_named(code, "name") && object_number(code, "co_argcount") == 2));
}

/* Which of ROLES_DETAILED a function has, given its other roles. */
static u32 detailed_roles(const struct session *session, const struct function *function,
			  void *code)
{
	const struct filter *filter = &session->offer->filter;
	u32 roles = is_watched(function, code) ? ROLE_WATCHED : 0;

	if (filter->events & KIND_VALUES && function->roles & ROLE_SHOWN &&
	    (!filter->kinds[RULE_VALUES] || function->matches & filter->kinds[RULE_VALUES]))
		roles |= ROLE_VALUES;
	if (filter->events & KIND_ASYNC && object_number(code, "co_flags") & CO_AWAITS)
		roles |= ROLE_AWAITS;
	return roles;
}

static u32 decide(struct session *session, struct numbered_function *found, void *code)
{
	function_place(&found->function);

	u32 roles = function_filter(session, &found->function);

	return roles | detailed_roles(session, &found->function, code) |
	       (roles & ~ROLE_PASSES ? function_send(session, found) : 0);
}

/*
 * The API makes room for every tool's slot, and each tool's free function is then called for code
 * that it never saw. So we make room for ours alone, once the API has shown that we know how.
 */
static void store_extra(void *code, long extra_index, void *value)
{
	struct extras **field = (void *)((char *)code + python.code_extra);
	bool first_slot = !extra_index && !*field;
	struct extras *own = first_slot && extras_confirmed ?
				     api.PyMem_Malloc(sizeof(*own) + sizeof(value)) :
				     NULL;

	if (own) {
		own->count = 1;
		own->values[0] = value;
		__atomic_store_n(field, own, __ATOMIC_RELEASE);
	} else if (set_extra(code, extra_index, value)) {
		api.PyErr_Clear();
	} else if (first_slot && *field) {
		extras_confirmed = (*field)->count == 1 && (*field)->values[0] == value;
	}
}

static void add_facts(struct session *session, struct numbered_function *found, void *code,
		      struct recent *known)
{
	union code_facts *facts = &known->facts;
	u32 id = known->verdict & EVENT_ID_MASK;

	*facts = handlers.find_adapter(&found->function, code);
	facts->is_watched = known->verdict & ROLE_WATCHED;
	if (found->function.origin == ORIGIN_USER &&
	    !text_has(&found->function.texts[TEXT_FILE], 0, "<"))
		facts->user_id = id ? id : function_send(session, found);
	if (facts->adapter || facts->shows_awaits)
		known->verdict |= ROLE_WATCHED;
}

union code_facts function_facts(struct session *session, void *code)
{
	process_lock();

	union code_facts facts = { word_map_get(&session->facts, (u64)code) };

	process_unlock();
	return facts;
}

void function_set_facts(struct session *session, void *code, union code_facts facts, bool watched)
{
	void *extra = NULL;

	process_lock();
	word_map_put(&session->facts, (u64)code, facts.word);
	get_extra(code, session->extra_index, &extra);
	if (!watched && !facts.shows_awaits && !facts.is_watched &&
	    (u64)extra >> 32 == session->tag)
		store_extra(code, session->extra_index, (void *)((u64)extra & ~(u64)ROLE_WATCHED));
	process_unlock();
}

u32 function_register(struct session *session, void *code, void *globals)
{
	static struct numbered_function found;
	bool has_facts = session->offer->filter.events & KIND_REQUESTS;
	u64 hash = 1;

	process_lock();
	naming_describe(&found.function, code, globals);
	function_hash_names(&found.function, &hash);
	hash = hash_mix(hash, found.function.line);

	struct recent *known = &session->recent[hash % RECENT_FUNCTIONS];

	if (known->hash != hash) {
		known->verdict = decide(session, &found, code);
		known->hash = hash;
		if (has_facts)
			add_facts(session, &found, code, known);
	}
	if (has_facts) /* even if there are none, since the address may have been another's */
		word_map_put(&session->facts, (u64)code, known->facts.word);

	u32 verdict = known->verdict;

	if (interpreter_has_extra(session->extra_index))
		store_extra(code, session->extra_index,
			    (void *)((u64)session->tag << 32 | verdict));
	process_unlock();
	return verdict;
}

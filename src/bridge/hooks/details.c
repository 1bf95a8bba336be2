/*
 * A few functions are watched whatever the filter says. Every import goes through
 * _find_and_load(), so its return is also the time to look for the modules that we hook.
 */
#include "bridge/hooks/eval.h"
#include "bridge/memory/memory.h"
#include "bridge/requests/requests.h"

bool details_need_return(void *code, void *globals)
{
	struct session *session;
	u32 roles = 0;

	FOR_EACH_SESSION(session, active_ports)
		roles |= session_wants(session, 0) ? function_verdict(session, code, globals) : 0;
	return roles & (ROLE_VALUES | ROLE_AWAITS) ||
	       (roles & ROLE_WATCHED && !code_is_named(code, "_bootstrap_inner"));
}

static void scan_modules(bool fresh)
{
	greenlets_scan(fresh);
	tasks_scan();
	numpy_scan();
	requests_adjust();
	uvloop_scan();
	memory_adjust();
	foreign_calls_scan(fresh);
	if (python.minor < 12)
		eval_hook_scan();
}

void details_adjust(bool fresh)
{
	runtime_adjust(fresh);
	scan_modules(fresh);
	greenlets_round++;
	sessions_end_fast_paths();
}

static void watch(struct session *session, struct track *track, const struct event *event)
{
	bool entry = event->edge <= EDGE_THROW;

	if (session->offer->filter.events & KIND_REQUESTS && !requests_record(session, event))
		return;
	if (!code_is_named(event->code, "_find_and_load")) {
		if (entry == code_is_named(event->code, "_bootstrap_inner"))
			thread_names_record(event, entry);
		return;
	}
	imports_record(session, track, event);
	if (entry)
		return;
	scan_modules(false);
	if (event->thread->greenlets_round != greenlets_round)
		greenlets_follow(event->thread);
}

/* An import or a step lies around the call, and values inside it. */
void details_record(struct session *session, struct track *track, const struct event *event,
		    u32 verdict)
{
	bool entry = event->edge <= EDGE_THROW;

	if (entry && verdict & ROLE_WATCHED)
		watch(session, track, event);
	if (entry && verdict & ROLE_AWAITS)
		tasks_enter(session, track, event);
	if (!entry && verdict & ROLE_VALUES)
		values_record(session, track, event);
	record(session, track, event->edge, verdict, address_token((u64)event->token), event->step);
	if (entry && verdict & ROLE_VALUES)
		values_record(session, track, event);
	if (!entry && verdict & ROLE_AWAITS)
		tasks_leave(session, track, event);
	if (!entry && verdict & ROLE_WATCHED)
		watch(session, track, event);
}

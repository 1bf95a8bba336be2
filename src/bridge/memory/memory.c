#include "bridge/memory/memory.h"

#include "bridge/record/sessions.h"

typedef void *(*method_fn)(void *module, void *argument);

static method_fn real_stop;
static bool is_on;

/* If tracemalloc began before we did, stopping it takes our hooks out with its own. */
static void *on_tracemalloc_stop(void *module, void *unused)
{
	void *result = real_stop(module, unused);

	if (result && is_on)
		python_allocators_hook();
	return result;
}

/* The finest that any session asks for, or 0. A sample has its weight, so suits them all. */
static u32 wanted_rate(void)
{
	struct session *session;
	u32 rate = 0;

	FOR_EACH_SESSION(session, active_ports) {
		const struct filter *filter = &session->offer->filter;

		if (filter->events & KIND_MEMORY && session_is_live(session))
			rate = rate ? MIN(rate, filter->memory_rate) : filter->memory_rate;
	}
	return rate;
}

void memory_adjust(void)
{
	static bool is_changing;
	u32 rate = wanted_rate();

	if ((!rate && !is_on) || __atomic_exchange_n(&is_changing, true, __ATOMIC_ACQUIRE))
		return;
	if (!rate) {
		is_on = false;
		blocks_stop();
		python_allocators_unhook();
		c_allocators_unhook();
	} else if (!canary.has_failed && blocks_start(rate)) {
		is_on = true;
		method_wrap(method_of(module_member("_tracemalloc", "stop")), (void **)&real_stop,
			    (void *)on_tracemalloc_stop);
		c_allocators_hook();
		python_allocators_hook();
	}
	__atomic_store_n(&is_changing, false, __ATOMIC_RELEASE);
}

void memory_catch_up(void)
{
	if (c_allocators_are_behind())
		memory_adjust();
}

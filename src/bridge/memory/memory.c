#include "bridge/memory/memory.h"

#include "bridge/record/sessions.h"

typedef void *(*method_fn)(void *module, void *argument);

static method_fn real_stop, real_exec_dynamic, real_exec_builtin;
static bool is_on;

/* If tracemalloc began before we did, stopping it takes our hooks out with its own. */
static void *on_tracemalloc_stop(void *module, void *unused)
{
	void *result = real_stop(module, unused);

	if (result && is_on)
		python_allocators_hook();
	return result;
}

/* A session that wants only memory sees no call, so no import either. */
static void *exec_module(method_fn real, void *imp, void *module)
{
	KEEP_FRAME_POINTER;
	memory_catch_up();

	void *result = real(imp, module);

	if (result && is_on)
		foreign_calls_scan(false);
	return result;
}

static void *on_exec_dynamic(void *imp, void *module)
{
	return exec_module(real_exec_dynamic, imp, module);
}

static void *on_exec_builtin(void *imp, void *module)
{
	return exec_module(real_exec_builtin, imp, module);
}

static void wrap_function(const char *module, const char *name, method_fn *real, method_fn ours)
{
	struct method *method = *real ? NULL : method_of(module_member(module, name));

	if (method) {
		*real = method->call;
		__atomic_store_n(&method->call, (void *)ours, __ATOMIC_RELEASE);
	}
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
		wrap_function("_tracemalloc", "stop", &real_stop, on_tracemalloc_stop);
		wrap_function("_imp", "exec_dynamic", &real_exec_dynamic, on_exec_dynamic);
		wrap_function("_imp", "exec_builtin", &real_exec_builtin, on_exec_builtin);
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

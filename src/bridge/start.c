/*
 * The two ways in. Either way our code first runs on one of the program's own threads, with the GIL
 * held, where any C extension might: the bridge starts no thread and breaks into no lock.
 *
 * At a launch, the tracer puts bridge_start() in the interpreter's table of built-in modules, in
 * the place of one that the import system loads as it sets itself up. That works whatever the
 * interpreter's flags and environment.
 *
 * In a running process it makes bridge_trigger() the frame evaluation hook, which the next call on
 * any thread goes through. That takes itself out again.
 */
#include "internal.h"

struct bridge_setup bridge_setup;

EXPORTED extern struct bridge_setup bridge_exported_setup __attribute__((alias("bridge_setup")));
EXPORTED void *bridge_start(void);
EXPORTED void bridge_set_trigger(eval_fn *hook, eval_fn expected);

static void report_subinterpreters(void)
{
	if (api.PyInterpreterState_Head() != api.PyInterpreterState_Main())
		sessions_report(active_ports, TROUBLE_SUBINTERPRETER);
}

/* The module can be initialised again: in a subinterpreter, or after Py_Finalize(). */
void *bridge_start(void)
{
	void *interpreter = api.PyInterpreterState_Main();

	if (api.PyInterpreterState_Head() == interpreter && sessions_init() &&
	    sessions_begin_change()) {
		sessions_start(interpreter);
		sessions_end_change();
	}
	report_subinterpreters();
	return bridge_setup.module_init();
}

static void *bridge_trigger(void *first, void *second, void *third);

static void take_trigger_out(void *interpreter)
{
	swap_eval_hook(interpreter, bridge_trigger, profile_eval_hook());
}

void start_pending(void)
{
	void *interpreter = api.PyInterpreterState_Main();

	if (!api.Py_IsInitialized() || !sessions_init()) { /* finalizing, or out of memory */
		take_trigger_out(interpreter);
		return;
	}
	/* A call that went on while another thread installs the hooks would be missed. */
	if (!sessions_wait_for_turn())
		return;

	void *type, *value, *traceback;

	api.PyErr_Fetch(&type, &value, &traceback); /* this may be a throw() */
	/* A tracer that comes meanwhile finds the trigger still in, and relies on it. */
	do {
		if (sessions_offered()) {
			sessions_start(interpreter);
			report_subinterpreters();
		}
		steering_rouse();
		take_trigger_out(interpreter);
	} while (sessions_offered() || steering_is_roused());
	sessions_end_change();
	api.PyErr_Restore(type, value, traceback);
}

/* 3.8 passes (frame, throwflag), later ones the thread state first. */
static void *bridge_trigger(void *first, void *second, void *third)
{
	start_pending();
	return api._PyEval_EvalFrameDefault(first, second, third);
}

EXPORTED void *bridge_exported_trigger(void *, void *, void *)
	__attribute__((alias("bridge_trigger")));

/*
 * The tracer has a borrowed thread run this, wherever that was stopped, since a write from outside
 * isn't atomic. So it must call nothing but our own code, and use no vector register.
 */
void bridge_set_trigger(eval_fn *hook, eval_fn expected)
{
	steering_install(bridge_setup.audit);
	__atomic_compare_exchange_n(hook, &expected, bridge_trigger, false, __ATOMIC_SEQ_CST,
				    __ATOMIC_SEQ_CST);
}

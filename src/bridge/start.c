/*
 * The two ways in. Either way our code first runs on one of the program's own threads, with the GIL
 * held, where any C extension might: the bridge starts no thread and breaks into no lock.
 *
 * At a launch, the tracer puts bridge_start() in the interpreter's table of built-in modules, in
 * the place of one that the import system loads as it sets itself up. That works whatever the
 * interpreter's flags and environment.
 *
 * In a running process it makes start_trigger() the frame evaluation hook, which the next call on
 * any thread goes through. That puts back the hook that was there. From 3.13 some calls go round
 * the hook, so we queue a pending call as well, and leave another tool's hook alone.
 *
 * Each subinterpreter gets the trigger too. One that is made later calls _imp.exec_builtin() as it
 * sets up its import system, so we wrap that.
 */
#include "bridge/lifecycle.h"
#include "steps.h"

/* Another tool's hook, if the trigger has taken the place of one in the main interpreter. */
static eval_fn other_hook;
static void *(*real_exec_builtin)(void *module, void *argument);
static void *(*real_audit)(void *module, void *const *arguments, long count);

EXPORTED void *bridge_start(void);
EXPORTED void bridge_set_trigger(eval_fn *hook, eval_fn expected);

static void start_pending(void);
static void set_other_triggers(void);
static void *start_trigger(void *first, void *second, void *third);

static bool is_for_us(void *name)
{
	long length = api.PyUnicode_GetLength(name);
	long at = 0;

	if (length < 0) /* sys.audit() will object itself */
		api.PyErr_Clear();
	while (at < length && SCRIPT_PREFIX[at] &&
	       api.PyUnicode_ReadChar(name, at) == (u8)SCRIPT_PREFIX[at])
		at++;
	return !SCRIPT_PREFIX[at];
}

static void *on_sys_audit(void *module, void *const *arguments, long count)
{
	if ((active_ports || sessions_offered()) && count > 0 && is_for_us(arguments[0])) {
		/* A script's request may come before any call has gone through the trigger. */
		if (sessions_offered() || windows_wake_is_requested())
			start_pending();
		if (active_ports)
			windows_on_script(arguments[0]);
	}
	return real_audit(module, arguments, count);
}

/* An audit hook can't be removed, and would slow every audited operation for good. */
static void wrap_audit(struct method *audit)
{
	if (audit && audit->flags == METH_FASTCALL)
		method_wrap(audit, (void **)&real_audit, (void *)on_sys_audit);
}

static void *on_exec_builtin(void *module, void *argument)
{
	if (active_ports && sessions_lock()) {
		lifecycle_start();
		sessions_unlock();
	}
	return foreign_calls_exec_module(real_exec_builtin, module, argument);
}

static void wrap_exec_builtin(void)
{
	struct method *method =
		real_exec_builtin ? NULL : method_of(module_member("_imp", "exec_builtin"));

	if (method && method->flags == METH_O && equal(method->name, "exec_builtin"))
		method_wrap(method, (void **)&real_exec_builtin, (void *)on_exec_builtin);
}

/* Needs the change lock. */
static void start_sessions(void)
{
	lifecycle_start();
	if (!active_ports)
		return;
	wrap_audit(find_sys_method("audit"));
	wrap_exec_builtin();
}

/* The module can be initialised again: in a subinterpreter, or after Py_Finalize(). */
void *bridge_start(void)
{
	if (in_main_interpreter() && lifecycle_init(start_trigger, set_other_triggers) &&
	    sessions_try_lock()) {
		start_sessions();
		sessions_unlock();
	}
	return bridge_setup.module_init();
}

static void take_trigger_out(void)
{
	void *interpreter = current_interpreter();

	if (!in_main_interpreter())
		swap_eval_hook(interpreter, start_trigger,
			       subinterpreters_hook ? subinterpreters_hook : no_eval_hook());
	else if (swap_eval_hook(interpreter, start_trigger,
				other_hook ? other_hook : hook_after_trigger))
		other_hook = NULL;
}

static bool any_coroutine_is_running(void)
{
	FOR_EACH_THREAD_STATE(state, current_interpreter()) {
		for (u64 frame = top_frame(OWN_MEMORY, (u64)state); frame;
		     frame = calling_frame(OWN_MEMORY, frame)) {
			if (code_flags(OWN_MEMORY, frame_code(OWN_MEMORY, frame)) & CO_AWAITS)
				return true;
		}
	}
	return false;
}

/*
 * To take over from native probes exactly, we need a moment when one GIL stops every thread. Before
 * 3.12 no coroutine may be running either, since we wouldn't see it suspend.
 */
static bool waits_to_take_over(void)
{
	struct session *session;
	bool waits = sessions_offered() && !active_ports;

	FOR_EACH_SESSION(session, sessions_offered())
		waits &= session->offer->arrival == ARRIVAL_TAKING_OVER && *session->semaphore;
	if (!waits || has_subinterpreters())
		return waits;
	if (python.minor >= 12 || !interpreters_lock())
		return false;
	waits = any_coroutine_is_running();
	interpreters_unlock();
	return waits;
}

/* Takes the offers, and wakes or ends the sessions, that are waiting. */
static void start_pending(void)
{
	/* Finalizing, or out of memory. */
	if (!api.Py_IsInitialized() || !lifecycle_init(start_trigger, set_other_triggers)) {
		take_trigger_out();
		return;
	}
	/* A call that went on while another thread installs the hooks would be missed. */
	if (waits_to_take_over() || !sessions_lock())
		return;

	void *type, *value, *traceback;

	api.PyErr_Fetch(&type, &value, &traceback); /* this may be a throw() */
	/* A tracer that comes meanwhile finds the trigger still in, and relies on it. */
	do {
		start_sessions();
		windows_wake_requested();
		take_trigger_out();
	} while (sessions_offered() || windows_wake_is_requested());
	sessions_unlock();
	sessions_check();
	threads_release_memory();
	if (python.minor < 12)
		eval_hook_check();
	api.PyErr_Restore(type, value, traceback);
}

static int on_pending_call(void *unused)
{
	/* The tracer takes this for a promise that its offer will be seen. */
	if (in_main_interpreter())
		__atomic_store_n(&bridge_setup.call_is_pending, false, __ATOMIC_SEQ_CST);
	start_pending();
	return 0;
}

/* 3.8 passes (frame, throwflag), later ones the thread state first. */
static void *start_trigger(void *first, void *second, void *third)
{
	eval_fn hook = *eval_hook(current_interpreter());

	/* That tool has put its hook back, and takes us for the one that it should call. */
	if (hook == other_hook)
		other_hook = NULL;

	eval_fn next = in_main_interpreter() ? other_hook : NULL;

	if (hook == start_trigger || sessions_offered() || windows_wake_is_requested())
		start_pending();
	if (!next)
		next = python.minor < 12 && process ? eval_frame : api._PyEval_EvalFrameDefault;
	return next(first, second, third);
}

EXPORTED void *bridge_exported_trigger(void *, void *, void *)
	__attribute__((alias("start_trigger")));

static bool is_other_tool(eval_fn hook)
{
	return hook && hook != api._PyEval_EvalFrameDefault && hook != eval_frame &&
	       hook != start_trigger;
}

static void set_main_trigger(void *interpreter, eval_fn expected)
{
	bool is_other = is_other_tool(expected);

	if (expected == start_trigger || (is_other && python.interp_pending))
		return;
	other_hook = is_other ? expected : NULL;
	hook_after_trigger = is_other ? no_eval_hook() : expected;
	if (!swap_eval_hook(interpreter, expected, start_trigger))
		other_hook = NULL;
}

/* Needs interpreters_lock(). */
static void set_subinterpreter_triggers(void *main, void *except)
{
	FOR_EACH_INTERPRETER(interpreter) {
		eval_fn hook = *eval_hook(interpreter);

		if (interpreter == main || interpreter == except)
			continue;
		if (python.interp_pending)
			pending_call_add(interpreter, on_pending_call, NULL);
		if (!is_other_tool(hook))
			swap_eval_hook(interpreter, hook, start_trigger);
		else if (except && python.minor == 12)
			sessions_report(active_ports, TROUBLE_SUBINTERPRETER);
	}
}

static void set_other_triggers(void)
{
	void *main = api.PyInterpreterState_Main();

	if (!interpreters_lock()) {
		sessions_report(active_ports, TROUBLE_SUBINTERPRETER);
		return;
	}
	set_subinterpreter_triggers(main, current_interpreter());
	if (!in_main_interpreter()) {
		if (python.interp_pending)
			pending_call_add(main, on_pending_call, &bridge_setup.call_is_pending);
		set_main_trigger(main, *eval_hook(main));
	}
	interpreters_unlock();
}

/*
 * The tracer has a borrowed thread run this, wherever that was stopped, since a write from outside
 * isn't atomic. So it must call nothing but our own code, and use no vector register.
 */
void bridge_set_trigger(eval_fn *hook, eval_fn expected)
{
	void *main = (char *)hook - python.interp_eval_frame;

	wrap_audit(bridge_setup.audit);
	if ((python.interp_pending || has_subinterpreters()) && interpreters_try_lock()) {
		if (python.interp_pending)
			pending_call_add(main, on_pending_call, &bridge_setup.call_is_pending);
		set_subinterpreter_triggers(main, NULL);
		interpreters_unlock();
	}
	set_main_trigger(main, expected);
}

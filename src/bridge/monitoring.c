/* 3.12 and later: callbacks on sys.monitoring. */
#include "internal.h"

typedef void *(*callback_fn)(void *self, void *const *arguments, size_t count, void *keywords);

/* None and DISABLE are immortal, so the callbacks return them without counting references. */
static void *monitoring, *none, *disable;
static int tool;      /* 0 while we have none */
static long listened; /* the events that have a callback of ours */
static bool ever_disabled;

/* A PyMethodDef, which every callback object shares. */
static struct {
	const char *name;
	void *function;
	int flags;
	const char *doc;
} method;

static bool succeeded(void *result)
{
	if (!result)
		api.PyErr_Clear();
	api.Py_DecRef(result);
	return result != NULL;
}

static bool set_callback(long event, void *function)
{
	return succeeded(api.PyObject_CallMethod(monitoring, "register_callback", "ilO", tool,
						 event, function));
}

static bool set_events(long events)
{
	return succeeded(api.PyObject_CallMethod(monitoring, "set_events", "il", tool, events));
}

/* If this fails, at the recursion limit say, the next event tries again. */
void monitoring_remove(void)
{
	if (!tool || !set_events(0))
		return;
	/* Before 3.14 they would pass to the id's next owner. */
	for (; listened; listened &= listened - 1)
		set_callback(listened & -listened, none);
	succeeded(api.PyObject_CallMethod(monitoring, "free_tool_id", "i", tool));
	tool = 0;
}

/*
 * From 3.13 a signal's exception can come before PY_START, and the caller may have the same code.
 */
INLINE const void *call_token(const void *code)
{
	return python.minor >= 13 ? FIELD(api.PyThreadState_Get(), python.thread_frame) : code;
}

/* DISABLE makes rejected code free, but the interpreter forbids it for exceptions. */
INLINE void *on_event(void *code, enum edge edge)
{
	u32 changes = __atomic_load_n(&process->changes, __ATOMIC_ACQUIRE);
	bool wanted = record_for_all(current_thread(), code, edge,
				     edge == EDGE_RETURN ? NULL : call_token(code));

	/*
	 * Without the GIL, a session that does want it may have started while we waited for a lock.
	 */
	if (wanted || edge == EDGE_THROW || edge == EDGE_UNWIND || process->changer ||
	    process->changes != changes)
		return none;
	ever_disabled = true;
	return disable;
}

static void *on_entry(void *self, void *const *arguments, size_t count, void *keywords)
{
	return on_event(arguments[0], EDGE_ENTRY);
}

static void *on_throw(void *self, void *const *arguments, size_t count, void *keywords)
{
	return on_event(arguments[0], EDGE_THROW);
}

static void *on_return(void *self, void *const *arguments, size_t count, void *keywords)
{
	return on_event(arguments[0], EDGE_RETURN);
}

static void *on_unwind(void *self, void *const *arguments, size_t count, void *keywords)
{
	return on_event(arguments[0], EDGE_UNWIND);
}

static void *do_nothing(void)
{
	return none;
}

/* An event's bit differs by version. */
static bool listen(void *events, const char *name, callback_fn callback)
{
	void *number = api.PyObject_GetAttrString(events, name);
	long bit = number ? api.PyLong_AsLong(number) : -1;
	void *function = bit > 0 ? api.PyCFunction_NewEx(&method, NULL, NULL) : NULL;

	api.Py_DecRef(number);
	if (!function)
		return false;
	/* Skips the usual wrapper, and its recursion check, which could raise in the program. */
	FIELD(function, python.cfunction_vectorcall) = (void *)callback;

	bool accepted = set_callback(bit, function);

	listened |= accepted ? bit : 0;
	api.Py_DecRef(function);
	return accepted;
}

static bool find_module(void)
{
	void *found = api.PySys_GetObject("monitoring");

	disable = found ? api.PyObject_GetAttrString(found, "DISABLE") : NULL;
	if (!disable)
		return false;
	monitoring = found;
	api.Py_IncRef(monitoring); /* the program may delete sys.monitoring */
	none = api.Py_BuildValue("");
	method.name = "bpftrace_py";
	method.function = (void *)do_nothing;
	method.flags = METH_FASTCALL;
	return true;
}

static bool take_tool_id(void)
{
	/* The other ids have named owners, and tools that need one of their own try 3 first. */
	for (int id = 4; !tool && id >= 3; id--) {
		if (succeeded(api.PyObject_CallMethod(monitoring, "use_tool_id", "is", id,
						      "bpftrace-py")))
			tool = id;
	}
	return tool;
}

static bool listen_to_calls(void)
{
	void *events = api.PyObject_GetAttrString(monitoring, "events");
	bool listening =
		events && listen(events, "PY_START", on_entry) &&
		listen(events, "PY_RESUME", on_entry) && listen(events, "PY_THROW", on_throw) &&
		listen(events, "PY_RETURN", on_return) && listen(events, "PY_YIELD", on_return) &&
		listen(events, "PY_UNWIND", on_unwind);

	api.Py_DecRef(events);
	return listening;
}

void monitoring_suspend(void)
{
	set_events(0);
}

/* What was disabled may be wanted now. Other tools hear again of theirs too. */
bool monitoring_resume(void)
{
	return set_events(listened) &&
	       (!ever_disabled ||
		succeeded(api.PyObject_CallMethod(monitoring, "restart_events", NULL)));
}

bool monitoring_install(bool fresh, u32 ports)
{
	enum trouble trouble = TROUBLE_HOOKS;

	if (fresh) {
		monitoring = NULL;
		listened = tool = ever_disabled = 0;
	}
	if (monitoring || find_module()) {
		if (!take_tool_id())
			trouble = TROUBLE_TOOL_IDS;
		else if ((listened || listen_to_calls()) && monitoring_resume())
			return true;
	}
	api.PyErr_Clear();
	if (!active_ports)
		monitoring_remove();
	sessions_report(ports, trouble);
	return false;
}

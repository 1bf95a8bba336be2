/* 3.12 and later: callbacks on sys.monitoring. */
#include "internal.h"

#define METH_FASTCALL 0x80

typedef void *(*callback_fn)(void *self, void *const *arguments, size_t count, void *keywords);

/* None and DISABLE are immortal, so the callbacks return them without counting references. */
static void *monitoring, *none, *disable;
static int tool;
static bool leaving;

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

/* The tracer is gone. */
static void *unhook(void)
{
	if (__atomic_exchange_n(&leaving, true, __ATOMIC_ACQ_REL))
		return none;
	if (succeeded(api.PyObject_CallMethod(monitoring, "set_events", "ii", tool, 0)))
		succeeded(api.PyObject_CallMethod(monitoring, "free_tool_id", "i", tool));
	else /* At the recursion limit, say. The next event tries again. */
		__atomic_store_n(&leaving, false, __ATOMIC_RELEASE);
	return none;
}

enum edge {
	ENTRY,
	THROW,
	RETURN,
	UNWIND
};

/*
 * From 3.13 a signal's exception can come before PY_START, and the caller may have the same code.
 */
INLINE const void *call_token(const void *code)
{
	return python.thread_frame ? FIELD(api.PyThreadState_Get(), python.thread_frame) : code;
}

/* DISABLE makes rejected code free, but the interpreter forbids it for exceptions. */
INLINE void *on_event(void *code, enum edge edge)
{
	if (unlikely(!bridge_semaphore))
		return unhook();

	u32 id = function_id(code);

	if (id == REJECTED)
		return edge == ENTRY || edge == RETURN ? disable : none;

	struct thread *thread = current_thread();

	if (unlikely(!thread))
		return none;
	if (edge == ENTRY || edge == THROW)
		record_entry(thread, id, call_token(code));
	else if (edge == RETURN)
		record_return(thread);
	else
		record_unwind(thread, call_token(code));
	return none;
}

static void *on_entry(void *self, void *const *arguments, size_t count, void *keywords)
{
	return on_event(arguments[0], ENTRY);
}

static void *on_throw(void *self, void *const *arguments, size_t count, void *keywords)
{
	return on_event(arguments[0], THROW);
}

static void *on_return(void *self, void *const *arguments, size_t count, void *keywords)
{
	return on_event(arguments[0], RETURN);
}

static void *on_unwind(void *self, void *const *arguments, size_t count, void *keywords)
{
	return on_event(arguments[0], UNWIND);
}

static void *do_nothing(void)
{
	return none;
}

/* Returns the event's bit, which differs by version, or -1. */
static long listen(void *events, const char *name, callback_fn callback)
{
	void *number = api.PyObject_GetAttrString(events, name);
	long bit = number ? api.PyLong_AsLong(number) : -1;
	void *function = bit > 0 ? api.PyCFunction_NewEx(&method, NULL, NULL) : NULL;

	api.Py_DecRef(number);
	if (!function)
		return -1;
	/* Skips the usual wrapper, and its recursion check, which could raise in the program. */
	FIELD(function, python.cfunction_vectorcall) = (void *)callback;

	if (!succeeded(api.PyObject_CallMethod(monitoring, "register_callback", "ilO", tool, bit,
					       function)))
		bit = -1;
	api.Py_DecRef(function);
	return bit;
}

static bool take_tool_id(void)
{
	/* The other ids have named owners, and tools that need one of their own try 3 first. */
	for (tool = 4; tool >= 3; tool--) {
		if (succeeded(api.PyObject_CallMethod(monitoring, "use_tool_id", "is", tool,
						      "bpftrace-py")))
			return true;
	}
	return false;
}

bool monitoring_install(void)
{
	monitoring = api.PySys_GetObject("monitoring");
	if (!monitoring || !take_tool_id())
		return false;

	void *events = api.PyObject_GetAttrString(monitoring, "events");

	disable = events ? api.PyObject_GetAttrString(monitoring, "DISABLE") : NULL;
	if (!disable)
		return false;
	api.Py_IncRef(monitoring); /* the program may delete sys.monitoring */
	none = api.Py_BuildValue("");
	method.name = "bpftrace_py";
	method.function = (void *)do_nothing;
	method.flags = METH_FASTCALL;

	long bits = listen(events, "PY_START", on_entry) | listen(events, "PY_RESUME", on_entry) |
		    listen(events, "PY_THROW", on_throw) | listen(events, "PY_RETURN", on_return) |
		    listen(events, "PY_YIELD", on_return) | listen(events, "PY_UNWIND", on_unwind);

	api.Py_DecRef(events);
	return bits > 0 &&
	       succeeded(api.PyObject_CallMethod(monitoring, "set_events", "il", tool, bits));
}

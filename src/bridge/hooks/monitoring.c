/* 3.12 and later: callbacks on sys.monitoring. */
#include "bridge/hooks/fast_path.h"

#define REFRESHED_CODES 256

/* None and DISABLE are immortal, so the callbacks return them without counting references. */
static void *none, *disable;
static long c_events, return_event;
static u64 resumptions;
static bool ever_disabled;
/* A thread can come from calls that we saw start to another interpreter's, which we didn't. */
static bool checks_returns;

static bool succeeded(void *result)
{
	if (!result)
		api.PyErr_Clear();
	api.Py_DecRef(result);
	return result != NULL;
}

static struct monitoring *own_monitoring(void)
{
	struct interpreter *interpreter = interpreter_find();

	return interpreter ? &interpreter->monitoring : NULL;
}

static bool set_callback(const struct monitoring *own, long event, void *function)
{
	return succeeded(api.PyObject_CallMethod(own->module, "register_callback", "ilO", own->tool,
						 event, function));
}

static bool set_events(const struct monitoring *own, long events)
{
	return succeeded(
		api.PyObject_CallMethod(own->module, "set_events", "il", own->tool, events));
}

/* If this fails, at the recursion limit say, the next event tries again. */
void monitoring_remove(void)
{
	struct monitoring *own = own_monitoring();

	if (!own || !own->tool || !set_events(own, 0))
		return;
	/* Before 3.14 they would pass to the id's next owner. */
	for (; own->listened; own->listened &= own->listened - 1)
		set_callback(own, own->listened & -own->listened, none);
	succeeded(api.PyObject_CallMethod(own->module, "free_tool_id", "i", own->tool));
	own->last_tool = own->tool;
	own->tool = 0;
	__atomic_sub_fetch(&monitored_interpreters, 1, __ATOMIC_SEQ_CST);
}

int monitoring_tool(void)
{
	const struct monitoring *own = own_monitoring();

	return own ? own->tool : 0;
}

/*
 * From 3.13 a signal's exception can come before PY_START, and the caller may have the same code.
 */
INLINE const void *call_token(const void *code)
{
	if (python.minor >= 13)
		return FIELD(api.PyThreadState_Get(), python.thread_frame);
	return is_known_by_code(code) ? code : current_frame();
}

/*
 * DISABLE makes rejected code free. Without the GIL, a session that does want it may have started
 * while we waited for a lock.
 */
INLINE void *answer(bool wanted, u32 changes)
{
	struct session *session;

	if (wanted || process->lock_owner || process->changes != changes)
		return none;
	ever_disabled = true;
	FOR_EACH_SESSION(session, active_ports)
		session->offer->dormant = true;
	return disable;
}

INLINE bool is_code(void *object)
{
	return type_of(object) == (void *)api.PyCode_Type;
}

/*
 * Extensions can fire these events too, as Cython does with profile=True. Theirs have no frame and
 * needn't pair up, any object may stand for the code, and an exception may be pending.
 */
static bool is_foreign(void *code)
{
	void *frame = python.minor >= 13 ? current_frame() : NULL;

	return python.minor >= 13 && (!frame || frame_code(OWN_MEMORY, (u64)frame) != (u64)code);
}

/* Any result beside a pending exception would turn that into a SystemError. */
static void *ignore(void)
{
	return api.PyErr_Occurred() ? NULL : none;
}

/* The interpreter forbids DISABLE for exceptions. */
static __attribute__((noinline)) void *record_event(struct thread *thread, void *code,
						    enum edge edge, const void *token, void *value)
{
	if (is_foreign(code) || api.PyErr_Occurred())
		return ignore();
	/* The thread is about to list its running calls, so their returns must be enabled again. */
	if (thread && unlikely(thread->sessions_round != sessions_round)) {
		thread->sessions_round = sessions_round;
		if (has_subinterpreters())
			handlers.catch_up();
	}

	u32 changes = __atomic_load_n(&process->changes, __ATOMIC_ACQUIRE);
	bool wanted = record_for_all(thread, code, edge, token, value);

	return answer(wanted || edge == EDGE_THROW || edge == EDGE_UNWIND, changes);
}

INLINE bool is_result(enum edge edge)
{
	return edge == EDGE_RETURN || edge == EDGE_YIELD;
}

static NOINLINE void *on_any_event(void *code, enum edge edge, void *value)
{
	struct thread *thread = current_thread();
	const void *token = is_result(edge) && !checks_returns ? NULL : call_token(code);

	if ((is_result(edge) || edge <= EDGE_RESUME) && is_code(code) &&
	    record_quickly(thread, code, edge, token))
		return none;
	return record_event(thread, code, edge, token, value);
}

/* With no call but a last jump, a return needs no stack frame. */
INLINE void *on_event(void *code, enum edge edge, void *value)
{
	const void *token = is_result(edge) ? NULL : call_token(code);

	if (likely(!(is_result(edge) && checks_returns) && is_code(code) &&
		   record_quickly(cached_thread(), code, edge, token)))
		return none;
	return on_any_event(code, edge, value);
}

static void *on_entry(void *self, void *const *arguments, size_t count, void *keywords)
{
	return on_event(arguments[0], EDGE_ENTRY, NULL);
}

static void *on_resume(void *self, void *const *arguments, size_t count, void *keywords)
{
	return on_event(arguments[0], EDGE_RESUME, NULL);
}

static void *on_throw(void *self, void *const *arguments, size_t count, void *keywords)
{
	return on_any_event(arguments[0], EDGE_THROW, NULL);
}

static void *on_return(void *self, void *const *arguments, size_t count, void *keywords)
{
	return on_event(arguments[0], EDGE_RETURN, arguments[2]);
}

static void *on_yield(void *self, void *const *arguments, size_t count, void *keywords)
{
	return on_event(arguments[0], EDGE_YIELD, arguments[2]);
}

static void *on_unwind(void *self, void *const *arguments, size_t count, void *keywords)
{
	return on_any_event(arguments[0], EDGE_UNWIND, type_of(arguments[2]));
}

/* For method(*arguments), the interpreter reports the call of a C function but never its return. */
static bool has_no_return(void *const *arguments)
{
	if (!object_is(arguments[2], "method") ||
	    object_is(MEMBER(arguments[2], BOUND_FUNCTION), "function"))
		return false;

	OWNED void *instructions = object_attribute(arguments[0], "co_code");
	u8 call_function_ex = python.minor == 12 ? 142 : python.minor == 13 ? 54 : 4;

	return instructions &&
	       api.PyBytes_AsString(instructions)[api.PyLong_AsLong(arguments[1])] ==
		       call_function_ex;
}

static void *on_call(void *self, void *const *arguments, size_t count, void *keywords)
{
	if (is_foreign(arguments[0]) || api.PyErr_Occurred())
		return ignore();

	u32 changes = __atomic_load_n(&process->changes, __ATOMIC_ACQUIRE);

	return answer(has_no_return(arguments) || c_calls_record(arguments[0], arguments[2], true),
		      changes);
}

static void *on_c_return(void *self, void *const *arguments, size_t count, void *keywords)
{
	if (is_foreign(arguments[0]) || api.PyErr_Occurred())
		return ignore();
	c_calls_record(arguments[0], arguments[2], false);
	return none;
}

/* Returns the event's bit, which differs by version, or 0. */
static long listen(struct monitoring *own, const char *name, callback_fn callback)
{
	OWNED void *events = object_attribute(own->module, "events");
	OWNED void *function = callback_create(callback);
	long bit = object_number(events, name);

	if (bit <= 0 || !function || !set_callback(own, bit, function))
		return 0;
	own->listened |= bit;
	return bit;
}

static bool find_module(struct monitoring *own)
{
	void *found = own->module ? NULL : api.PySys_GetObject("monitoring");
	void *marker = object_attribute(found, "DISABLE");

	if (!marker)
		return own->module;
	api.Py_IncRef(found); /* the program may delete sys.monitoring */
	own->module = found;
	disable = marker;
	none = new_none();
	return true;
}

/* Check first: another copy of the bridge would give up its id to use_tool_id(). */
static void try_tool_id(struct monitoring *own, int id)
{
	OWNED void *owner =
		own->tool ? NULL : api.PyObject_CallMethod(own->module, "get_tool", "i", id);

	api.PyErr_Clear();
	if (owner != none || !succeeded(api.PyObject_CallMethod(own->module, "use_tool_id", "is",
								id, "bpftrace-py")))
		return;
	own->tool = id;
	__atomic_add_fetch(&monitored_interpreters, 1, __ATOMIC_SEQ_CST);
}

/* The other ids have named owners, and tools that need one of their own try 3 first. */
static bool take_tool_id(struct monitoring *own)
{
	try_tool_id(own, own->last_tool == 4 ? 3 : 4);
	try_tool_id(own, own->last_tool == 4 ? 4 : 3);
	return own->tool;
}

static bool listen_to_calls(struct monitoring *own)
{
	long returns = listen(own, "PY_RETURN", on_return);

	return_event |= returns;
	return returns && listen(own, "PY_START", on_entry) &&
	       listen(own, "PY_RESUME", on_resume) && listen(own, "PY_THROW", on_throw) &&
	       listen(own, "PY_YIELD", on_yield) && listen(own, "PY_UNWIND", on_unwind);
}

static bool listen_to_c(struct monitoring *own)
{
	long others = own->listened;
	bool listening = listen(own, "CALL", on_call) && listen(own, "C_RETURN", on_c_return) &&
			 listen(own, "C_RAISE", on_c_return);

	c_events |= own->listened & ~others;
	return listening;
}

/* The interpreter instruments code as it is entered, and a greenlet comes back to the middle. */
void monitoring_refresh(void *code)
{
	static u64 refreshed[REFRESHED_CODES];
	u64 hash = hash_mix(resumptions, (u64)code);
	const struct monitoring *own =
		refreshed[hash % REFRESHED_CODES] != hash ? own_monitoring() : NULL;

	if (!own || !own->tool)
		return;
	refreshed[hash % REFRESHED_CODES] = hash;
	succeeded(api.PyObject_CallMethod(own->module, "set_local_events", "iOl", own->tool, code,
					  return_event));
	succeeded(api.PyObject_CallMethod(own->module, "set_local_events", "iOl", own->tool, code,
					  0L));
}

void monitoring_suspend(void)
{
	const struct monitoring *own = own_monitoring();

	if (own && own->tool)
		set_events(own, 0);
}

/* restart_events() re-enables code that was rejected. It does so for other tools too. */
bool monitoring_resume(void)
{
	struct monitoring *own = own_monitoring();

	resumptions++;
	if (has_subinterpreters())
		checks_returns = true;
	return own && find_module(own) && take_tool_id(own) &&
	       (own->listened || listen_to_calls(own)) &&
	       (!(wanted_kinds & KIND_C) || own->listened & c_events || listen_to_c(own)) &&
	       set_events(own, wanted_kinds & KIND_C ? own->listened : own->listened & ~c_events) &&
	       (!ever_disabled ||
		succeeded(api.PyObject_CallMethod(own->module, "restart_events", NULL)));
}

bool monitoring_install(u32 ports)
{
	struct monitoring *own = own_monitoring();

	own->last_tool = 0;
	if (monitoring_resume())
		return true;

	enum trouble trouble = own->module && !own->tool ? TROUBLE_TOOL_IDS : TROUBLE_HOOKS;

	api.PyErr_Clear();
	if (!active_ports)
		monitoring_remove();
	sessions_report(ports, trouble);
	return false;
}

/*
 * Methods that are written in C give no events, so we take their places in their types' tables, for
 * good. Without a session that wants requests, the wrappers only pass calls on.
 */
#include "bridge/requests/requests.h"

#define METH_METHOD 0x200

/* Every calling convention passes its arguments in registers, and has at most these. */
typedef void *(*method_fn)(void *self, void *a, void *b, void *c, void *d);
typedef int (*init_fn)(void *self, void *arguments, void *keywords);

/* One for each adapter that is `in_c`. */
#define EACH_WRAPPER(X) \
	X(0)            \
	X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8) X(9) X(10) X(11) X(12) X(13) X(14) X(15) X(16) X(17)
#define WRAPPERS 18

static struct wrapped {
	method_fn real;
	int flags;
	const struct adapter *adapter;
} operations[WRAPPERS], context_run, generator_close;
static init_fn real_greenlet_init;

enum stage {
	BEFORE,
	AFTER,
	AFTER_FAILURE, /* so an exception is set */
};

struct native_call {
	const struct wrapped *wrapped;
	void *self, *argument, *result;
	u64 served_before;
	const void *task_before;
	bool is_followed;
};

typedef void act_fn(struct call_site *site, struct native_call *call, bool before);

/* Nothing stays IN_USE during the real call, which may take any time. */
static NOINLINE void act(act_fn *action, struct native_call *call, enum stage stage)
{
	void *type = NULL, *value, *traceback;

	if (stage == AFTER_FAILURE)
		api.PyErr_Fetch(&type, &value, &traceback);
	{
		IN_USE struct thread *thread =
			serving_session() ? thread_use(current_thread()) : NULL;
		struct call_site site = { thread,
					  EDGE_RETURN,
					  { .self = call->self, call->argument } };

		if (thread)
			action(&site, call, stage == BEFORE);
	}
	if (type)
		api.PyErr_Restore(type, value, traceback);
}

static void *first_argument(int flags, void *a, void *b, void *c)
{
	if (flags & METH_METHOD)
		return c ? *(void **)b : NULL;
	if (flags & METH_FASTCALL)
		return b ? *(void **)a : NULL;
	if (flags & METH_VARARGS)
		return MEMBER(a, VARIABLE_SIZE) ? api.PyTuple_GetItem(a, 0) : NULL;
	return flags & METH_O ? a : NULL;
}

static NOINLINE void *call_and_act(act_fn *action, const struct wrapped *wrapped,
				   void *const *words)
{
	struct native_call call = { wrapped, words[0],
				    first_argument(wrapped->flags, words[1], words[2], words[3]) };

	KEEP_FRAME_POINTER;
	act(action, &call, BEFORE);
	call.result = wrapped->real(words[0], words[1], words[2], words[3], words[4]);
	if (call.is_followed)
		act(action, &call, call.result ? AFTER : AFTER_FAILURE);
	return call.result;
}

#define WRAPPER(name, action, wrapped)                                                   \
	static void *name(void *self, void *a, void *b, void *c, void *d)                \
	{                                                                                \
		if (!(wanted_kinds & KIND_REQUESTS))                                     \
			return (wrapped).real(self, a, b, c, d);                         \
		KEEP_FRAME_POINTER;                                                      \
		return call_and_act(action, &(wrapped), (void *[]){ self, a, b, c, d }); \
	}

/* sqlite3's Connection.execute() calls Cursor.execute() in some versions, from the same frame. */
static void on_operation(struct call_site *site, struct native_call *call, bool before)
{
	const void *frame = current_frame();
	bool is_fetch = call->wrapped->adapter->role == ADAPTER_FETCH;

	if (!before) {
		site->thread->querying = NULL;
		operations_end(site, is_fetch ? call->self : call, is_fetch ? NULL : call->result);
		return;
	}
	call->is_followed = serving_request(site) && site->thread->querying != frame;
	if (!call->is_followed)
		return;
	site->thread->querying = frame;
	if (is_fetch)
		serving_note(site, NOTE_FETCH, (u64)call->self, NULL);
	else
		operations_begin(site, call->wrapped->adapter, call);
}

static void on_adapter(struct call_site *site, struct native_call *call, bool before)
{
	enum adapter_role role = call->wrapped->adapter->role;

	call->is_followed = role == ADAPTER_DEQUEUE;
	if (role == ADAPTER_ENQUEUE)
		queues_put(site, call->argument);
	else if (role != ADAPTER_DEQUEUE)
		on_operation(site, call, before);
	else if (before)
		queues_wait(site, call->self, false);
	else
		queues_take(site, call->self, call->result);
}

static bool type_name_ends_with(void *object, const char *suffix)
{
	const char *name = type_name(type_of(object));

	while (*name && !equal(name, suffix))
		name++;
	return *name;
}

static bool is_loop_callback(struct session *session)
{
	u64 frame = (u64)current_frame();

	return session && frame &&
	       adapters[function_facts(session, (void *)frame_code(OWN_MEMORY, frame)).adapter]
			       .role == ADAPTER_CALLBACKS;
}

/* A pooled connection keeps the context of whichever request opened it. */
static bool is_transport_callback(void *callback)
{
	void *self =
		callback && object_is(callback, "method") ? MEMBER(callback, BOUND_SELF) : NULL;

	return self &&
	       (type_name_ends_with(self, "Transport") || type_name_ends_with(self, "EventLoop"));
}

static void on_context_run(struct call_site *site, struct native_call *call, bool before)
{
	if (!before) {
		site->thread->task = call->task_before;
		serving_set(site, call->served_before);
		return;
	}

	u64 id = is_transport_callback(call->argument) ? 0 : serving_of_context(call->self);

	if (!id && !serving_request(site) && is_loop_callback(serving_session()))
		id = SERVING_OTHER_WORK;
	call->served_before = site->thread->serving;
	call->task_before = site->thread->task;
	site->thread->task = call->self;
	call->is_followed = true;
	if (id)
		serving_set(site, id);
}

static void on_generator_close(struct call_site *site, struct native_call *call, bool before)
{
	if (before)
		call->is_followed = serving_request(site);
	else
		boundary_close_generator(site, call->self);
}

#define OPERATION_WRAPPER(index) WRAPPER(wrap_operation_##index, on_adapter, operations[index])
EACH_WRAPPER(OPERATION_WRAPPER)
WRAPPER(wrap_context_run, on_context_run, context_run)
WRAPPER(wrap_generator_close, on_generator_close, generator_close)

/* A new greenlet has an empty context. gevent's hub is made by whichever greenlet first needs it.
 */
static int wrap_greenlet_init(void *self, void *arguments, void *keywords)
{
	if (wanted_kinds & KIND_REQUESTS) {
		IN_USE struct thread *thread = thread_use(current_thread());

		if (thread)
			open_requests_assign(self,
					     open_requests_find(thread->serving) &&
							     !type_name_ends_with(self, "Hub") ?
						     thread->serving :
						     0);
	}
	return real_greenlet_init(self, arguments, keywords);
}

static void replace_method(struct wrapped *wrapped, void *type, const char *name, method_fn ours)
{
	bool is_native = type && *type_flags(type_of(type)) & TYPE_IS_TYPE;
	struct method *method =
		is_native && !wrapped->real ? FIELD(type, python.type_methods) : NULL;

	/* tp_iternext comes just before tp_methods. */
	if (method && equal(name, "__next__"))
		type_wrap_slot(type, name, python.type_methods - sizeof(void *),
			       (void **)&wrapped->real, (void *)ours);
	while (method && method->name && !equal(method->name, name))
		method++;
	if (!method || !method->name)
		return;
	process_lock();
	if (!wrapped->real) {
		wrapped->real = (method_fn)method->call;
		wrapped->flags = method->flags;
		__atomic_store_n(&method->call, (void *)ours, __ATOMIC_RELEASE);
	}
	process_unlock();
}

static void wrap_operations(void)
{
	method_fn wrappers[WRAPPERS];
	u32 count = 0;

	/* Not an initialiser, which could need relocations. */
#define LIST_WRAPPER(index) ((volatile method_fn *)wrappers)[index] = wrap_operation_##index;
	EACH_WRAPPER(LIST_WRAPPER)
	for (const struct adapter *adapter = adapters;
	     adapter < adapters + adapter_count && count < WRAPPERS; adapter++) {
		char type[sizeof(adapter->function)];
		u32 size = 0;

		if (!adapter->in_c || operations[count++].real)
			continue;
		for (; adapter->function[size] != '.'; size++)
			type[size] = adapter->function[size];
		type[size] = '\0';
		operations[count - 1].adapter = adapter;
		replace_method(&operations[count - 1], module_member(adapter->module, type),
			       adapter->function + size + 1, wrappers[count - 1]);
	}
}

void requests_adjust(void)
{
	if (!serving_session()) {
		open_requests_remove_all();
		return;
	}

	void *greenlet = real_greenlet_init ? NULL : module_member("greenlet", "greenlet");

	wrap_operations();
	replace_method(&context_run, module_member("_contextvars", "Context"), "run",
		       wrap_context_run);
	replace_method(&generator_close, (void *)api.PyGen_Type, "close", wrap_generator_close);
	if (greenlet && *type_flags(type_of(greenlet)) & TYPE_IS_TYPE)
		type_wrap_slot(greenlet, "__init__", python.type_init, (void **)&real_greenlet_init,
			       (void *)wrap_greenlet_init);
}

/*
 * 3.8 to 3.11: the C profile function.
 *
 * There is one for each thread, a new thread has none, and the program may want it for itself. So:
 *
 * - We catch each thread as it first runs Python, however it was started. Up to 3.10 that is a
 * frame evaluation hook which only looks and then jumps on, using no stack. On 3.11 such a hook
 * would stop Python calls from being inlined, but a thread must get its frame stack from the arena
 *   allocator, so we watch that.
 * - We stand in front of the program's own profile function and call it, leaving its object in
 *   place, so sys.getprofile() is as untraced. The audit event for sys.setprofile() comes before
 *   the change; to get back in front after it, we borrow the trace function for one event.
 */
#include "internal.h"

enum {
	TRACE_CALL = 0,
	TRACE_RETURN = 3,
	TRACE_C_RETURN = 6,
};

#define INTERPRETER_SEARCH_BYTES 2048

/* These lie together in a PyThreadState. */
struct hooks {
	trace_fn profile, trace;
	void *profile_object;
};

struct arena_allocator {
	void *context;
	void *(*allocate)(void *context, size_t size);
	void *release;
};

typedef void *(*eval_fn)(void *, void *, void *);

typedef void *(*method_fn)(void *module, void *argument);

/* The starts of PyCFunctionObject and PyMethodDef. */
struct builtin {
	void *header[2];
	struct {
		const char *name;
		method_fn call;
	} * method;
};

static void *main_interpreter;
static struct builtin *setprofile;
static method_fn real_setprofile;
static eval_fn *eval_hook;
static struct arena_allocator next_allocator;

static struct hooks *hooks_of(void *state)
{
	return (struct hooks *)((char *)state + python.thread_profile);
}

static int on_profile(void *object, void *frame, int what, void *argument);

static void step_aside(struct thread *thread, struct hooks *hooks)
{
	if (hooks->profile == on_profile)
		hooks->profile =
			hooks->profile_object == thread->profile_object ? thread->profile : NULL;
	thread->profile = NULL;
}

static void record(struct thread *thread, void *frame, int what, void *argument)
{
	void *data = python.frame_data ? FIELD(frame, python.frame_data) : frame;
	u32 id = function_id(FIELD(data, python.frame_code));

	if (id == REJECTED)
		return;
	if (what == TRACE_CALL)
		record_entry(thread, id, frame);
	else if (argument)
		record_return(thread);
	else
		record_unwind(thread, frame);
}

static int on_profile(void *object, void *frame, int what, void *argument)
{
	struct thread *thread = current_thread();

	/* The program's function may be one that calls whichever it replaced. */
	if (unlikely(!thread || thread->forwarding))
		return 0;

	trace_fn next = object == thread->profile_object ? thread->profile : NULL;

	if (unlikely(thread->just_set)) {
		thread->just_set = false;
		if (what == TRACE_C_RETURN && argument == setprofile)
			return 0;
	}
	if (unlikely(!bridge_semaphore))
		step_aside(thread, hooks_of(api.PyThreadState_Get()));
	else if (what == TRACE_CALL || what == TRACE_RETURN)
		record(thread, frame, what, argument);
	if (likely(!next))
		return 0;

	thread->forwarding = true;

	int result = next(object, frame, what, argument);

	thread->forwarding = false;
	return result;
}

static void start_tracing(void *state)
{
	if (python.minor == 11) { /* together these work out the flag again */
		api.PyThreadState_EnterTracing(state);
		api.PyThreadState_LeaveTracing(state);
	} else if (python.minor == 10) {
		*(int *)FIELD(state, python.thread_tracing) = 1;
	} else {
		*(int *)((char *)state + python.thread_tracing) = 1;
	}
}

/* The thread, if it is one that we should be hooked into. */
static struct thread *wanted_thread(void *state)
{
	if (!state || !bridge_semaphore || FIELD(state, python.thread_interp) != main_interpreter)
		return NULL;
	return current_thread();
}

/* Not through PyEval_SetProfile(), which would run the program's audit hooks. */
static void step_in_front(void *state)
{
	struct thread *thread =
		state && hooks_of(state)->profile != on_profile ? wanted_thread(state) : NULL;

	if (!thread)
		return;
	thread->profile = hooks_of(state)->profile;
	thread->profile_object = hooks_of(state)->profile_object;
	hooks_of(state)->profile = on_profile;
	start_tracing(state);
}

static int on_borrowed_trace(void *object, void *frame, int what, void *argument);

/* Returns the program's own trace function. */
static trace_fn give_trace_back(void *state)
{
	struct hooks *hooks = hooks_of(state);
	struct thread *thread = api.pthread_getspecific(thread_key);

	if (hooks->trace != on_borrowed_trace)
		return NULL;
	hooks->trace = thread ? thread->trace : NULL;
	if (thread)
		thread->trace = NULL;
	step_in_front(state);
	return hooks->trace;
}

/* The trace function hears of a call or return first, so the profile function misses nothing. */
static int on_borrowed_trace(void *object, void *frame, int what, void *argument)
{
	trace_fn next = give_trace_back(api.PyThreadState_Get());

	return next ? next(object, frame, what, argument) : 0;
}

static bool equal(const char *a, const char *b)
{
	for (; *a && *a == *b; a++)
		b++;
	return *a == *b;
}

/* The event doesn't say whose function is being set. Before 3.11, on_eval() would notice. */
static void borrow_from_all_threads(void)
{
	for (void *state = api.PyInterpreterState_ThreadHead(main_interpreter); state;
	     state = api.PyThreadState_Next(state)) {
		if (!hooks_of(state)->trace && hooks_of(state)->profile == on_profile)
			hooks_of(state)->trace = on_borrowed_trace;
	}
}

static int on_audit(const char *event, void *arguments, void *context)
{
	bool profile = equal(event, "sys.setprofile");

	/* Before 3.10 a subinterpreter copies its modules, so bridge_start() doesn't hear of it. */
	if (equal(event, "cpython.PyInterpreterState_New"))
		send_message(MESSAGE_TROUBLE, TROUBLE_SUBINTERPRETER);
	if (!profile && !equal(event, "sys.settrace"))
		return 0;

	void *state = api.PyThreadState_Get();

	give_trace_back(state);

	struct thread *thread = profile ? wanted_thread(state) : NULL;

	if (thread) {
		step_aside(thread, hooks_of(state));
		thread->trace = hooks_of(state)->trace;
		hooks_of(state)->trace = on_borrowed_trace;
		if (python.minor == 11)
			borrow_from_all_threads();
	}
	return 0;
}

/*
 * The interpreter reports the return of a C function only if there was a profile function at its
 * call. Ours was there, so the program's first would hear of a return that it doesn't expect.
 */
static void *on_setprofile(void *module, void *function)
{
	void *state = api.PyThreadState_Get();
	struct thread *thread =
		hooks_of(state)->profile == on_profile ? wanted_thread(state) : NULL;
	bool first = thread && !thread->profile;
	void *result = real_setprofile(module, function);

	give_trace_back(state);
	if (first)
		thread->just_set = true;
	return result;
}

static bool wrap_setprofile(void)
{
	setprofile = api.PySys_GetObject("setprofile");
	if (setprofile && !real_setprofile) {
		real_setprofile = setprofile->method->call;
		setprofile->method->call = on_setprofile;
	}
	return setprofile != NULL;
}

/* 3.8 passes (frame, throwflag), later ones the thread state first. */
static void *on_eval(void *first, void *second, void *third)
{
	void *state = python.minor == 8 ? api._PyThreadState_UncheckedGet() : first;

	if (unlikely(hooks_of(state)->profile != on_profile)) {
		step_in_front(state);
		if (!bridge_semaphore && *eval_hook == on_eval)
			*eval_hook = api._PyEval_EvalFrameDefault;
	}
	return api._PyEval_EvalFrameDefault(first, second, third);
}

static void *on_arena(void *context, size_t size)
{
	step_in_front(api._PyThreadState_UncheckedGet());
	return next_allocator.allocate(context, size);
}

static bool watch_for_threads(void *interpreter)
{
	if (python.minor == 11) {
		struct arena_allocator ours;

		if (next_allocator.allocate) /* it outlives an interpreter */
			return true;
		api.PyObject_GetArenaAllocator(&next_allocator);
		ours = next_allocator;
		ours.allocate = on_arena;
		api.PyObject_SetArenaAllocator(&ours);
		return true;
	}

	/* 3.8 has no function to set this, and the field moves between patch releases. */
	eval_hook = interpreter;
	for (size_t i = 0; i < INTERPRETER_SEARCH_BYTES / sizeof(*eval_hook); i++, eval_hook++) {
		if (*eval_hook == api._PyEval_EvalFrameDefault) {
			*eval_hook = on_eval;
			return true;
		}
	}
	return false;
}

bool profile_install(void *interpreter)
{
	main_interpreter = interpreter;
	if (api.PySys_AddAuditHook(on_audit, NULL) || !wrap_setprofile() ||
	    !watch_for_threads(interpreter))
		return false;
	step_in_front(api.PyThreadState_Get());
	return true;
}

/*
 * Prints the struct layout that an interpreter's own headers give, as tests/unit/layout_of.c does.
 */
#define Py_BUILD_CORE
#include <Python.h>

#include <frameobject.h>
#include <opcode.h>
#include <stddef.h>

#if PY_MINOR_VERSION == 8
#include <internal/pycore_pystate.h>
#else
#include <internal/pycore_interp.h>
#include <internal/pycore_runtime.h>
#endif
#if PY_MINOR_VERSION >= 13
#include <internal/pycore_ceval.h>
#endif
#if PY_MINOR_VERSION >= 14
#include <internal/pycore_interpframe.h>
#endif
#if PY_MINOR_VERSION >= 11
#include <internal/pycore_frame.h>
#endif
#if PY_MINOR_VERSION >= 11
#include <internal/pycore_dict.h>
#endif

#define SHOW(name, value) printf(#name " %zu\n", (size_t)(value))

static void show_threads(void)
{
	SHOW(runtime_interpreters, offsetof(_PyRuntimeState, interpreters.head));
	SHOW(runtime_initialized, offsetof(_PyRuntimeState, initialized));
	_Static_assert(offsetof(_PyRuntimeState, interpreters.main) ==
			       offsetof(_PyRuntimeState, interpreters.head) + 8,
		       "");
	SHOW(interp_next, offsetof(PyInterpreterState, next));
	SHOW(thread_next, offsetof(PyThreadState, next));
	SHOW(thread_interp, offsetof(PyThreadState, interp));
	SHOW(thread_id, offsetof(PyThreadState, thread_id));
#if PY_MINOR_VERSION == 8
	SHOW(runtime_finalizing, offsetof(_PyRuntimeState, finalizing));
#else
	SHOW(runtime_finalizing, offsetof(_PyRuntimeState, _finalizing));
#endif

#if PY_MINOR_VERSION <= 10
	SHOW(interp_threads, offsetof(PyInterpreterState, tstate_head));
	SHOW(thread_frame, offsetof(PyThreadState, frame));
#else
	SHOW(interp_threads, offsetof(PyInterpreterState, threads.head));
	SHOW(thread_native_id, offsetof(PyThreadState, native_thread_id));
#endif
#if PY_MINOR_VERSION == 11 || PY_MINOR_VERSION == 12
	SHOW(thread_cframe, offsetof(PyThreadState, cframe));
	SHOW(thread_frame, offsetof(_PyCFrame, current_frame));
#elif PY_MINOR_VERSION >= 13
	SHOW(thread_frame, offsetof(PyThreadState, current_frame));
#endif
}

static void show_hooks(void)
{
#if PY_MINOR_VERSION >= 11
	SHOW(interp_eval_frame, offsetof(PyInterpreterState, eval_frame));
#endif
#if PY_MINOR_VERSION <= 11
	_Static_assert(offsetof(PyThreadState, c_profileobj) ==
			       offsetof(PyThreadState, c_profilefunc) + 16,
		       "");
	_Static_assert(offsetof(PyThreadState, c_tracefunc) ==
			       offsetof(PyThreadState, c_profilefunc) + 8,
		       "");
	SHOW(thread_profile, offsetof(PyThreadState, c_profilefunc));
	SHOW(thread_in_tracer, offsetof(PyThreadState, tracing));
#endif
	_Static_assert(offsetof(_PyRuntimeState, interpreters.mutex) ==
			       offsetof(_PyRuntimeState, interpreters.head) - 8,
		       "");
#if PY_MINOR_VERSION <= 10
	SHOW(thread_recursion, offsetof(PyThreadState, recursion_depth));
#elif PY_MINOR_VERSION == 11
	SHOW(thread_recursion, offsetof(PyThreadState, recursion_remaining));
	/* The bridge's getitem.c. */
	_Static_assert(offsetof(PyFunctionObject, func_version) == sizeof(PyObject) + 14 * 8, "");
	_Static_assert(PUSH_NULL == 2 && CALL_ADAPTIVE == 22 && RETURN_VALUE == 83 &&
			       LOAD_CONST == 100,
		       "");
#elif PY_MINOR_VERSION >= 13
	SHOW(interp_pending, offsetof(PyInterpreterState, ceval.pending));
	SHOW(thread_eval_breaker, offsetof(PyThreadState, eval_breaker));
	/* The bridge's pending.c. */
	_Static_assert(offsetof(struct _pending_calls, mutex) == 8 &&
			       offsetof(struct _pending_calls, npending) == 12 &&
			       offsetof(struct _pending_calls, max) == 16 &&
			       offsetof(struct _pending_calls, calls) == 24 &&
			       offsetof(struct _pending_calls, next) == 24 + 300 * 24 + 4 &&
			       _PY_CALLS_TO_DO_BIT == 4,
		       "");
#endif

#if PY_MINOR_VERSION <= 9
	SHOW(thread_tracing, offsetof(PyThreadState, use_tracing));
	SHOW(thread_overflowed, offsetof(PyThreadState, overflowed));
#elif PY_MINOR_VERSION == 10
	SHOW(thread_tracing, offsetof(PyThreadState, cframe) + offsetof(CFrame, use_tracing));
#endif
}

static void show_frames(void)
{
#if PY_MINOR_VERSION <= 10
	SHOW(frame_previous, offsetof(PyFrameObject, f_back));
	SHOW(frame_code, offsetof(PyFrameObject, f_code));
	SHOW(frame_globals, offsetof(PyFrameObject, f_globals));
	SHOW(frame_locals, offsetof(PyFrameObject, f_localsplus));
	SHOW(frame_generator, offsetof(PyFrameObject, f_gen));
	SHOW(generator_link, offsetof(PyGenObject, gi_exc_state.previous_item));
#else
	SHOW(frame_previous, offsetof(_PyInterpreterFrame, previous));
	SHOW(frame_globals, offsetof(_PyInterpreterFrame, f_globals));
	SHOW(frame_owner, offsetof(_PyInterpreterFrame, owner));
	SHOW(generator_link,
	     offsetof(PyGenObject, gi_iframe) - offsetof(PyGenObject, gi_exc_state.previous_item));
	SHOW(code_qualname, offsetof(PyCodeObject, co_qualname));
	SHOW(frame_data, offsetof(PyFrameObject, f_frame));
	SHOW(frame_locals, offsetof(_PyInterpreterFrame, localsplus));
	SHOW(frame_state, offsetof(PyGenObject, gi_iframe) - offsetof(PyGenObject, gi_frame_state));

	_Static_assert(FRAME_OWNED_BY_THREAD == 0 && FRAME_OWNED_BY_GENERATOR == 1 &&
			       FRAME_OWNED_BY_FRAME_OBJECT == 2,
		       "");
#endif
#if PY_MINOR_VERSION <= 9
	SHOW(frame_state, offsetof(PyFrameObject, f_stacktop));
#elif PY_MINOR_VERSION == 10
	SHOW(frame_state, offsetof(PyFrameObject, f_state));
	_Static_assert(FRAME_SUSPENDED == -1, "");
#elif PY_MINOR_VERSION == 11
	SHOW(frame_entry, offsetof(_PyInterpreterFrame, is_entry));
	_Static_assert(FRAME_SUSPENDED == -1, "");
#endif
#if PY_MINOR_VERSION == 11 || PY_MINOR_VERSION == 12
	SHOW(frame_code, offsetof(_PyInterpreterFrame, f_code));
#elif PY_MINOR_VERSION >= 13
	SHOW(frame_code, offsetof(_PyInterpreterFrame, f_executable));
#endif
}

/* For include/steps.h. */
static void show_instructions(void)
{
#if PY_MINOR_VERSION <= 10
	SHOW(frame_instruction, offsetof(PyFrameObject, f_lasti));
	SHOW(code_bytes, offsetof(PyCodeObject, co_code));
	_Static_assert(offsetof(PyBytesObject, ob_sval) == 32 && YIELD_VALUE == 86, "");
#elif PY_MINOR_VERSION <= 12
	SHOW(frame_instruction, offsetof(_PyInterpreterFrame, prev_instr));
#else
	SHOW(frame_instruction, offsetof(_PyInterpreterFrame, instr_ptr));
#endif
#if PY_MINOR_VERSION == 11
	_Static_assert(YIELD_VALUE == 86 && RETURN_GENERATOR == 75 && RESUME_QUICK == 150 &&
			       RESUME == 151,
		       "");
#elif PY_MINOR_VERSION == 15
	SHOW(thread_exception, offsetof(PyThreadState, current_exception));
	_Static_assert(RETURN_VALUE == 33, "");
#endif
}

#define IS_WORD(index, type, field) \
	_Static_assert(offsetof(type, field) == sizeof(PyObject) + (index) * sizeof(void *), "")

static void show_objects(void)
{
	SHOW(object_header, sizeof(PyObject));
	SHOW(cfunction_vectorcall, offsetof(PyCFunctionObject, vectorcall));
	SHOW(type_repr, offsetof(PyTypeObject, tp_repr));
	SHOW(type_call, offsetof(PyTypeObject, tp_call));
	SHOW(type_flags, offsetof(PyTypeObject, tp_flags));
	SHOW(type_methods, offsetof(PyTypeObject, tp_methods));
	SHOW(type_base, offsetof(PyTypeObject, tp_base));
	SHOW(type_init, offsetof(PyTypeObject, tp_init));

	/* The bridge's enum member. */
	IS_WORD(1, PyTypeObject, tp_name);
	IS_WORD(0, PyCFunctionObject, m_ml);
	IS_WORD(1, PyCFunctionObject, m_self);
	IS_WORD(2, PyCFunctionObject, m_module);
	IS_WORD(0, PyDescrObject, d_type);
	IS_WORD(3, PyMethodDescrObject, d_method);
	IS_WORD(4, PyWrapperDescrObject, d_wrapped);
	IS_WORD(0, PyMethodObject, im_func);
	IS_WORD(1, PyMethodObject, im_self);
	IS_WORD(0, PyVarObject, ob_size);
	IS_WORD(0, PyCellObject, ob_ref);
#if PY_MINOR_VERSION <= 10
	IS_WORD(0, PyCoroObject, cr_frame);
#else
	_Static_assert(offsetof(PyCoroObject, cr_iframe) < 128, "");
#endif
}

#define IS_AT(offset, type, field) _Static_assert(offsetof(type, field) == (offset), "")

/* For include/names.h, classes.h and main_script.h. */
static void show_names(void)
{
	SHOW(function_qualname, offsetof(PyFunctionObject, func_qualname));
#if PY_MINOR_VERSION <= 10
	SHOW(function_code, offsetof(PyFunctionObject, func_code));
	SHOW(function_closure, offsetof(PyFunctionObject, func_closure));
	SHOW(type_qualname, offsetof(PyHeapTypeObject, ht_qualname));
	IS_AT(16, PyCodeObject, co_argcount);
	IS_AT(28, PyCodeObject, co_nlocals);
	IS_AT(88, PyCodeObject, co_cellvars);
	IS_AT(96, PyCodeObject, co_cell2arg);
	IS_AT(264, PyTypeObject, tp_dict);
	IS_AT(344, PyTypeObject, tp_mro);
	IS_AT(16, PyVarObject, ob_size);
	IS_AT(24, PyTupleObject, ob_item);
	IS_AT(24, PyListObject, ob_item);
#elif PY_MINOR_VERSION == 11
	SHOW(frame_function, offsetof(_PyInterpreterFrame, f_func));
#else
	SHOW(frame_function, offsetof(_PyInterpreterFrame, f_funcobj));
#endif
#if PY_MINOR_VERSION == 8
	IS_AT(72, PyInterpreterState, sysdict);
#elif PY_MINOR_VERSION >= 11
	IS_AT(offsetof(PyDictKeysObject, dk_indices) - 8, PyDictKeysObject, dk_nentries);
#endif
}

/* For src/cpython/lines.c and bpf/sample_walk.h. */
static void show_lines(void)
{
#if PY_MINOR_VERSION <= 9
	SHOW(code_lines, offsetof(PyCodeObject, co_lnotab));
#else
	SHOW(code_lines, offsetof(PyCodeObject, co_linetable));
#endif
#if PY_MINOR_VERSION >= 11
	SHOW(code_instructions, offsetof(PyCodeObject, co_code_adaptive));
#endif
#if PY_MINOR_VERSION >= 14 && defined(Py_GIL_DISABLED)
	SHOW(code_copies, offsetof(PyCodeObject, co_tlbc));
	SHOW(frame_copy, offsetof(_PyInterpreterFrame, tlbc_index));
	IS_AT(8, _PyCodeArray, entries);
#endif
	IS_WORD(2, PyBytesObject, ob_sval);
	IS_WORD(1, PyASCIIObject, hash);
}

static void show_gil(void)
{
#if PY_MINOR_VERSION <= 11
	SHOW(runtime_current_thread, offsetof(_PyRuntimeState, gilstate.tstate_current));
#elif PY_MINOR_VERSION <= 13
#if PY_MINOR_VERSION == 12
	PyThreadState state = { ._status.active = 1 };
#else
	PyThreadState state = { ._status.holds_gil = 1 };
#endif

	SHOW(thread_gil, offsetof(PyThreadState, _status));
	SHOW(thread_gil_mask, *(unsigned int *)&state._status);
#else
	SHOW(thread_gil, offsetof(PyThreadState, holds_gil));
	SHOW(thread_gil_mask, 1);
#endif
}

/* For src/dump. */
static void show_heap(void)
{
#if PY_MINOR_VERSION <= 9
	SHOW(frame_stack, offsetof(PyFrameObject, f_stacktop));
#elif PY_MINOR_VERSION == 10
	SHOW(frame_stack, offsetof(PyFrameObject, f_stackdepth));
#elif PY_MINOR_VERSION <= 13
	SHOW(frame_stack, offsetof(_PyInterpreterFrame, stacktop));
#else
	SHOW(frame_stack, offsetof(_PyInterpreterFrame, stackpointer));
#endif
#if PY_MINOR_VERSION <= 10
	SHOW(generator_frame, offsetof(PyGenObject, gi_frame));
	SHOW(code_local_names, offsetof(PyCodeObject, co_varnames));
	IS_AT(64, PyFrameObject, f_valuestack);
	IS_AT(80, PyCodeObject, co_freevars);
#else
	SHOW(generator_frame, offsetof(PyGenObject, gi_iframe));
	SHOW(code_local_names, offsetof(PyCodeObject, co_localsplusnames));
	_Static_assert(FRAME_EXECUTING == (PY_MINOR_VERSION < 15 ? 0 : 4), "");
#endif
	SHOW(tuple_items, offsetof(PyTupleObject, ob_item));
	SHOW(type_cached_keys, offsetof(PyHeapTypeObject, ht_cached_keys));
	IS_WORD(2, PyTypeObject, tp_basicsize);
	IS_WORD(34, PyTypeObject, tp_dictoffset);
	IS_WORD(0, PyDictObject, ma_used);
	IS_WORD(3, PyDictObject, ma_values);
	IS_WORD(1, PyListObject, ob_item);
	IS_WORD(2, PySetObject, mask);
	IS_WORD(3, PySetObject, table);
	IS_WORD(0, PyWeakReference, wr_object);
	IS_WORD(0, PyFloatObject, ob_fval);
}

int main(void)
{
	show_lines();
	show_gil();
	show_heap();
	show_names();
	show_objects();
	show_threads();
	show_hooks();
	show_frames();
	show_instructions();
	SHOW(code_file, offsetof(PyCodeObject, co_filename));
	SHOW(code_name, offsetof(PyCodeObject, co_name));
	SHOW(code_line, offsetof(PyCodeObject, co_firstlineno));
	SHOW(code_flags, offsetof(PyCodeObject, co_flags));
	SHOW(code_extra, offsetof(PyCodeObject, co_extra));
	SHOW(dict_keys, offsetof(PyDictObject, ma_keys));
#if PY_MINOR_VERSION >= 11
	SHOW(keys_header, offsetof(PyDictKeysObject, dk_indices));
#endif
	SHOW(str_length, offsetof(PyASCIIObject, length));
	SHOW(str_state, offsetof(PyASCIIObject, state));
	SHOW(str_ascii_size, sizeof(PyASCIIObject));
	SHOW(str_compact_size, sizeof(PyCompactUnicodeObject));

	PyASCIIObject string = { .state.kind = 1 };

	SHOW(str_kind_shift, __builtin_ctz(*(unsigned int *)&string.state));
	return 0;
}

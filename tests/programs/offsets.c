/*
 * Prints the struct layout that an interpreter's own headers give, as tests/unit/layout_of.c does.
 */
#define Py_BUILD_CORE
#include <Python.h>

#include <frameobject.h>
#include <stddef.h>

#if PY_MINOR_VERSION == 8
#include <internal/pycore_pystate.h>
#elif PY_MINOR_VERSION <= 10
#include <internal/pycore_interp.h>
#include <internal/pycore_runtime.h>
#elif PY_MINOR_VERSION == 11
#include <internal/pycore_frame.h>
#elif PY_MINOR_VERSION >= 15
#include <internal/pycore_interpframe.h>
#include <internal/pycore_runtime.h>
#endif

#define SHOW(name, value) printf(#name " %zu\n", (size_t)(value))

int main(void)
{
	SHOW(code_extra, offsetof(PyCodeObject, co_extra));
	SHOW(thread_interp, offsetof(PyThreadState, interp));
#if PY_MINOR_VERSION <= 11
	_Static_assert(offsetof(PyThreadState, c_profileobj) ==
			       offsetof(PyThreadState, c_profilefunc) + 16,
		       "");
	_Static_assert(offsetof(PyThreadState, c_tracefunc) ==
			       offsetof(PyThreadState, c_profilefunc) + 8,
		       "");
	SHOW(thread_profile, offsetof(PyThreadState, c_profilefunc));
#else
	SHOW(cfunction_vectorcall, offsetof(PyCFunctionObject, vectorcall));
#endif

#if PY_MINOR_VERSION >= 13
	SHOW(thread_frame, offsetof(PyThreadState, current_frame));
#endif

#if PY_MINOR_VERSION <= 9
	SHOW(thread_tracing, offsetof(PyThreadState, use_tracing));
#elif PY_MINOR_VERSION == 10
	SHOW(thread_tracing, offsetof(PyThreadState, cframe) + offsetof(CFrame, use_tracing));
#endif

#if PY_MINOR_VERSION <= 10
	SHOW(interp_threads, offsetof(PyInterpreterState, tstate_head));
	SHOW(thread_frame, offsetof(PyThreadState, frame));
	SHOW(frame_code, offsetof(PyFrameObject, f_code));
	SHOW(frame_globals, offsetof(PyFrameObject, f_globals));
#elif PY_MINOR_VERSION == 11
	SHOW(frame_data, offsetof(PyFrameObject, f_frame));
	SHOW(frame_code, offsetof(_PyInterpreterFrame, f_code));
#elif PY_MINOR_VERSION >= 15
	SHOW(interp_threads, offsetof(PyInterpreterState, threads.head));
	SHOW(thread_native_id, offsetof(PyThreadState, native_thread_id));
	SHOW(frame_code, offsetof(_PyInterpreterFrame, f_executable));
	SHOW(frame_globals, offsetof(_PyInterpreterFrame, f_globals));
	SHOW(frame_owner, offsetof(_PyInterpreterFrame, owner));
	SHOW(code_file, offsetof(PyCodeObject, co_filename));
	SHOW(code_qualname, offsetof(PyCodeObject, co_qualname));
	SHOW(code_flags, offsetof(PyCodeObject, co_flags));
#endif

#if PY_MINOR_VERSION <= 10 || PY_MINOR_VERSION >= 15
	SHOW(runtime_interpreters, offsetof(_PyRuntimeState, interpreters.head));
	SHOW(interp_next, offsetof(PyInterpreterState, next));
	SHOW(thread_next, offsetof(PyThreadState, next));
	SHOW(code_name, offsetof(PyCodeObject, co_name));
	SHOW(code_line, offsetof(PyCodeObject, co_firstlineno));
	SHOW(dict_keys, offsetof(PyDictObject, ma_keys));
	SHOW(str_length, offsetof(PyASCIIObject, length));
	SHOW(str_state, offsetof(PyASCIIObject, state));
	SHOW(str_ascii_size, sizeof(PyASCIIObject));
	SHOW(str_compact_size, sizeof(PyCompactUnicodeObject));
#endif
	return 0;
}

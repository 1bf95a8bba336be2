/* What the tracer writes into a copy of the bridge. */
#pragma once

#include "batch.h"
#include "layout.h"
#include "matcher.h"

struct numbered_function {
	u64 id;
	struct function function;
};

/*
 * The bridge links to nothing: the tracer looks these up and fills in their addresses.
 * X(first minor version, last minor version, result, name, parameters). Where only the address is
 * used, it is given as void (void).
 */
/* clang-format off */
#define BRIDGE_IMPORTS(X) \
	X(8, 99, int, pthread_key_create, (u32 *, void (*)(void *))) \
	X(8, 99, void *, pthread_getspecific, (u32)) \
	X(8, 99, int, pthread_setspecific, (u32, const void *)) \
	X(8, 99, int, clock_gettime, (int, void *)) \
	X(8, 99, char *, getcwd, (char *, size_t)) \
	X(8, 11, void *, pthread_self, (void)) \
	X(8, 11, int, pthread_getattr_np, (void *, void *)) \
	X(8, 11, int, pthread_attr_getstack, (const void *, u64 *, u64 *)) \
	X(8, 11, int, pthread_attr_destroy, (void *)) \
	X(8, 99, u64, getauxval, (u64)) \
	X(8, 99, int, dl_iterate_phdr, (void *, void *)) \
	X(8, 99, void, PyMem_GetAllocator, (int, void *)) \
	X(8, 99, void, PyMem_SetAllocator, (int, void *)) \
	X(8, 99, void, prctl, (void)) \
	X(8, 99, void, syscall, (void)) \
	X(8, 99, void, PyType_Type, (void)) \
	X(8, 99, void, PyCode_Type, (void)) \
	X(8, 99, void *, PyErr_Occurred, (void)) \
	X(8, 99, void, Py_DecRef, (void *)) \
	X(8, 99, void *, PyMem_Malloc, (size_t)) \
	X(8, 99, void, PyErr_Clear, (void)) \
	X(8, 99, void, PyErr_Fetch, (void **, void **, void **)) \
	X(8, 99, void, PyErr_Restore, (void *, void *, void *)) \
	X(8, 99, int, Py_IsInitialized, (void)) \
	X(8, 99, void *, PyEval_SaveThread, (void)) \
	X(8, 99, void, PyEval_RestoreThread, (void *)) \
	X(8, 99, void *, PyThreadState_Get, (void)) \
	X(8, 99, void *, PyInterpreterState_Head, (void)) \
	X(8, 99, void *, PyInterpreterState_Main, (void)) \
	X(8, 99, void *, PyInterpreterState_GetDict, (void *)) \
	X(8, 99, void *, PyCapsule_New, (void *, const char *, void (*)(void *))) \
	X(8, 99, void *, PyCapsule_GetPointer, (void *, const char *)) \
	X(8, 99, int, PyCapsule_SetDestructor, (void *, void (*)(void *))) \
	X(8, 99, void *, PyEval_GetGlobals, (void)) \
	X(8, 99, void *, PyDict_GetItemString, (void *, const char *)) \
	X(8, 99, int, PyDict_SetItemString, (void *, const char *, void *)) \
	X(8, 99, void *, PyObject_GetAttrString, (void *, const char *)) \
	X(8, 99, void *, PyLong_FromLong, (long)) \
	X(8, 99, long, PyLong_AsLong, (void *)) \
	X(8, 99, long, PyUnicode_GetLength, (void *)) \
	X(8, 99, u32, PyUnicode_ReadChar, (void *, long)) \
	X(8, 99, void, PyCFunction_Type, (void)) \
	X(8, 99, void, PyImport_Inittab, (void)) \
	X(8, 99, void *, PyModule_New, (const char *)) \
	X(8, 99, int, PyModule_ExecDef, (void *, void *)) \
	X(8, 99, void *, PyModule_GetDict, (void *)) \
	X(8, 99, void *, PyDict_GetItem, (void *, void *)) \
	X(8, 99, void *, PyDict_Values, (void *)) \
	X(8, 99, int, PyDict_Next, (void *, long *, void **, void **)) \
	X(8, 99, int, PyList_Append, (void *, void *)) \
	X(8, 99, int, PySequence_DelItem, (void *, long)) \
	X(8, 99, void *, PySequence_GetItem, (void *, long)) \
	X(8, 99, long, PyObject_Size, (void *)) \
	X(8, 99, void *, PyObject_CallFunctionObjArgs, (void *, ...)) \
	X(8, 99, long, PyLong_AsLongAndOverflow, (void *, int *)) \
	X(8, 99, const u8 *, PyBytes_AsString, (void *)) \
	X(8, 99, int, PyUnicode_CompareWithASCIIString, (void *, const char *)) \
	X(8, 99, int, PySys_AddAuditHook, (int (*)(const char *, void *, void *), void *)) \
	X(8, 11, long, _PyEval_RequestCodeExtraIndex, (void (*)(void *))) \
	X(8, 11, int, _PyCode_GetExtra, (void *, long, void **)) \
	X(8, 11, int, _PyCode_SetExtra, (void *, long, void *)) \
	X(8, 99, void *, _PyEval_EvalFrameDefault, (void *, void *, void *)) \
	X(8, 11, void *, _PyThreadState_UncheckedGet, (void)) \
	X(8, 12, int, sem_post, (void *)) \
	X(8, 11, void *, PyInterpreterState_ThreadHead, (void *)) \
	X(8, 10, int, Py_GetRecursionLimit, (void)) \
	X(11, 11, void, Py_Version, (void)) \
	X(11, 11, void, PyBaseObject_Type, (void)) \
	X(11, 11, void *, PyBytes_FromStringAndSize, (const u8 *, long)) \
	X(11, 11, void *, PyFunction_New, (void *, void *)) \
	X(11, 11, void *, PyCode_New, (int, int, int, int, int, void *, void *, void *, void *, void *, void *, void *, void *, void *, int, void *, void *)) \
	X(8, 99, void *, _PyType_Lookup, (void *, void *)) \
	X(11, 11, void, PyObject_GetArenaAllocator, (void *)) \
	X(11, 11, void, PyObject_SetArenaAllocator, (void *)) \
	X(11, 11, void, PyThreadState_EnterTracing, (void *)) \
	X(11, 11, void, PyThreadState_LeaveTracing, (void *)) \
	X(12, 99, long, PyUnstable_Eval_RequestCodeExtraIndex, (void (*)(void *))) \
	X(12, 99, int, PyUnstable_Code_GetExtra, (void *, long, void **)) \
	X(12, 99, int, PyUnstable_Code_SetExtra, (void *, long, void *)) \
	X(12, 99, void *, PyEval_GetFrame, (void)) \
	X(12, 99, void *, PyFrame_GetVar, (void *, void *)) \
	X(8, 99, void, PyGen_Type, (void)) \
	X(8, 99, void *, PyContextVar_New, (const char *, void *)) \
	X(8, 99, int, PyContextVar_Get, (void *, void *, void **)) \
	X(8, 99, void *, PyContextVar_Set, (void *, void *)) \
	X(8, 99, int, PySequence_Contains, (void *, void *)) \
	X(8, 99, void *, PyObject_GetItem, (void *, void *)) \
	X(8, 99, void *, PyObject_GenericGetAttr, (void *, void *)) \
	X(8, 99, void *, PyUnicode_InternFromString, (const char *)) \
	X(8, 99, void *, PyTuple_GetItem, (void *, long)) \
	X(8, 99, void *, PyList_GetItem, (void *, long)) \
	X(8, 99, int, PyCallable_Check, (void *)) \
	X(8, 99, int, PyCode_Addr2Line, (void *, int)) \
	X(8, 99, void *, PyWeakref_NewRef, (void *, void *)) \
	X(8, 99, void, Py_IncRef, (void *)) \
	X(8, 99, void *, Py_BuildValue, (const char *, ...)) \
	X(8, 99, void *, PySys_GetObject, (const char *)) \
	X(8, 99, void *, PyObject_CallMethod, (void *, const char *, const char *, ...)) \
	X(8, 99, void *, PyCFunction_NewEx, (void *, void *, void *)) \
	X(13, 99, void, PyMutex_Lock, (u8 *)) \
	X(13, 99, void, PyMutex_Unlock, (u8 *))
/* clang-format on */

struct bridge_imports {
/* NOLINTNEXTLINE(bugprone-macro-parentheses): a declarator can't have them */
#define X(first, last, result, name, parameters) result(*name) parameters;
	BRIDGE_IMPORTS(X)
#undef X
	/* glibc's takes one more argument than pthread_atfork(), which it doesn't export. */
	int (*register_atfork)(void (*)(void), void *, void *, void *);
};

/*
 * The bridge stays in a process for good, and serves this many captures at once. Each maps a port:
 * the probe and its semaphore, from a file of that capture's own. So the kernel keeps their events
 * apart, and lowers each one's semaphore when its tracer ends.
 */
#define PORTS 4
#define BRIDGE_PAGE 65536ULL	     /* the largest; bridge.ld has it too */
#define PORT_BYTES (2 * BRIDGE_PAGE) /* one page of code, then one with the semaphore */

/* Before 3.11 the frame evaluation hook is found by its value, this far into the interpreter. */
#define EVAL_HOOK_SEARCH_BYTES 2048

enum offer_state {
	OFFER_NONE,
	OFFER_MADE,
	OFFER_TAKEN,
	OFFER_REFUSED,
};

enum arrival {
	ARRIVAL_AT_START,
	ARRIVAL_MIDWAY,	     /* calls are running already */
	ARRIVAL_TAKING_OVER, /* and native probes have recorded their entries */
};

/* What a capture asks of the bridge. The tracer writes `state` last, once the port is there. */
struct offer {
	u8 state;
	u8 cycle_counter;  /* ticks come from it; else they are nanoseconds of CLOCK_BOOTTIME */
	u8 arrival;	   /* an enum arrival */
	u8 wake_requested; /* the tracer wants a session that is asleep to wake */
	u8 dormant;   /* set by the bridge: no call may reach it, so it can't see the tracer go */
	u32 only_pid; /* if forks aren't wanted; as the process itself sees it */
	u64 capture;  /* tells the tracer whose port this is */
	u64 since;    /* when the process was reported, or `wake_requested` set, in ticks */
	u64 clock_shift;  /* what the process's time namespace adds to CLOCK_BOOTTIME */
	u64 min_duration; /* the filter's, in ticks */
	struct filter filter;
};

#define METH_VARARGS 0x1
#define METH_O 0x8
#define METH_FASTCALL 0x80

/* A PyMethodDef. */
struct method {
	const char *name;
	void *call;
	int flags;
	const char *doc;
};

struct address_range {
	u64 start, size;
};

struct bridge_setup {
	struct bridge_imports imports;
	struct layout layout;
	u64 runtime;
	struct address_range code, data; /* the interpreter's */
	/* The init function of the built-in module whose place bridge_start() takes. */
	void *(*module_init)(void);
	struct method *audit; /* sys.audit(), in a process that is running already */
	u64 call_is_pending;  /* the interpreter has a call of the bridge's in its queue */
	u64 complete;	      /* what is above has been written */
	struct offer offers[PORTS];
};

/* As pthread_getcpuclockid() gives it. */
#define THREAD_CPU_CLOCK(tid) ((int)(~(u32)(tid) << 3 | 6))

/* Marks ticks that are nanoseconds after all, from a process that may not read the counter. */
#define TICKS_IN_NS (1ULL << 62)

INLINE u64 read_cycle_counter(void)
{
#if defined(__x86_64__)
	return __builtin_ia32_rdtsc();
#elif defined(__aarch64__)
	u64 ticks;

	__asm__ volatile("mrs %0, cntvct_el0" : "=r"(ticks));
	return ticks;
#else
	return 0;
#endif
}

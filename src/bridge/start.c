/*
 * The tracer puts bridge_start() in the interpreter's table of built-in modules, in the place of
 * one that the import system loads as it sets itself up. So we first run with the GIL held, on an
 * interpreter that works but hasn't imported anything, whatever its flags and environment.
 */
#include "internal.h"

struct bridge_setup bridge_setup;

/* For the tracer to find. Our own code uses the hidden name, which needs no relocation. */
#define EXPORTED __attribute__((visibility("default")))
EXPORTED extern struct bridge_setup bridge_exported_setup __attribute__((alias("bridge_setup")));
EXPORTED void *bridge_start(void);

static bool install(void *interpreter)
{
	void *marks = api.PyInterpreterState_GetDict(interpreter);

	if (!marks)
		return false;
	/* The module can be initialised again, on this interpreter or after Py_Finalize(). */
	if (api.PyDict_GetItemString(marks, "bpftrace_py"))
		return true;

	void *mark = api.PyLong_FromLong(1);
	bool marked = mark && !api.PyDict_SetItemString(marks, "bpftrace_py", mark);

	api.Py_DecRef(mark);
	return marked && buffers_init() && functions_init() &&
	       (python.minor >= 12 ? monitoring_install() : profile_install(interpreter));
}

void *bridge_start(void)
{
	void *interpreter = api.PyInterpreterState_Main();

	if (api.PyInterpreterState_Head() != interpreter) {
		send_message(MESSAGE_TROUBLE, TROUBLE_SUBINTERPRETER);
	} else if (bridge_semaphore && !install(interpreter)) {
		api.PyErr_Clear();
		send_message(MESSAGE_TROUBLE, TROUBLE_HOOKS);
	}
	return bridge_setup.module_init();
}

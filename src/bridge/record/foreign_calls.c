/*
 * Sees a program forbid the cycle counter, by each way that Python has of calling prctl(): ctypes,
 * cffi and python-prctl. Asking the kernel after each such call would be slow, and fatal under a
 * seccomp filter that the call has just installed, so we look at the arguments.
 *
 * Those modules also load libraries without an import, whose allocators may have to be hooked.
 */
#include "bridge/record/sessions.h"

#include <asm/unistd.h>
#include <linux/prctl.h>

typedef void *(*call_fn)(void *callable, void *arguments, void *keywords);

static call_fn real_ctypes, real_cffi, real_prctl;
static bool found_ctypes, found_cffi;

/* True for an argument that we can't read. */
static bool may_be(void *arguments, long index, int value)
{
	OWNED void *argument = object_item(arguments, index);
	int overflow;

	if (argument && *type_flags(type_of(argument)) & TYPE_IS_INT)
		return api.PyLong_AsLongAndOverflow(argument, &overflow) == value;
	if (argument && object_derives_from(argument, "_ctypes._SimpleCData"))
		return *(int *)MEMBER(argument, CTYPES_BUFFER) == value;
	return argument;
}

static void check_call(void *address, void *arguments)
{
	if ((address == (void *)api.prctl && may_be(arguments, 0, PR_SET_TSC)) ||
	    (address == (void *)api.syscall && may_be(arguments, 0, __NR_prctl) &&
	     may_be(arguments, 1, PR_SET_TSC)))
		clock_fall_back();
	handlers.hook_new_libraries();
}

static void *on_ctypes(void *function, void *arguments, void *keywords)
{
	check_call(*(void **)MEMBER(function, CTYPES_BUFFER), arguments);
	return real_ctypes(function, arguments, keywords);
}

static void *on_cffi(void *function, void *arguments, void *keywords)
{
	check_call(MEMBER(function, CFFI_DATA), arguments);
	return real_cffi(function, arguments, keywords);
}

static void *on_prctl(void *module, void *arguments, void *keywords)
{
	check_call((void *)api.prctl, arguments);
	return real_prctl(module, arguments, keywords);
}

/* Returns whether the module has been imported. */
static bool wrap_call(const char *module, const char *name, call_fn *real, call_fn ours)
{
	void *type = module_member(module, name);

	if (type && *type_flags(type_of(type)) & TYPE_IS_TYPE)
		type_wrap_slot(type, "__call__", python.type_call, (void **)real, (void *)ours);
	return type;
}

void foreign_calls_scan(bool fresh)
{
	struct method *method = real_prctl ? NULL : method_of(module_member("_prctl", "prctl"));

	if (fresh || !found_ctypes)
		found_ctypes = wrap_call("_ctypes", "CFuncPtr", &real_ctypes, on_ctypes);
	if (fresh || !found_cffi)
		found_cffi = wrap_call("_cffi_backend", "_CDataBase", &real_cffi, on_cffi);
	if (method && method->flags == METH_VARARGS && method->call != (void *)on_prctl) {
		real_prctl = (call_fn)method->call;
		__atomic_store_n(&method->call, (void *)on_prctl, __ATOMIC_RELEASE);
	}
}

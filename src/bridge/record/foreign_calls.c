/*
 * The ways by which Python reaches C: extension modules, ctypes and cffi. Each loads libraries,
 * whose imports may have to be redirected, and the last two also call prctl() with no import.
 *
 * Listing the libraries takes the loader's lock, which a forked child may have been left with. So
 * it is done just after the program has used the loader itself, and seldom at an attach.
 */
#include "bridge/record/sessions.h"

/* More than the objects of ctypes and cffi take, which hold a function's address themselves. */
#define OBJECT_BYTES 256

/* A type's __call__, or a function that is written in C, whatever its flags. */
typedef void *(*call_fn)(void *, void *, void *, void *);

static call_fn real_ctypes, real_cffi, real_exec_dynamic, real_exec_builtin;
static bool found_ctypes, found_cffi;

/* For good. Memory outside the object isn't its own, and may be read-only. */
static void before_call(void *object, void **function)
{
	void *hook = sandbox_hook_for(*function);

	if (hook && (u64)function - (u64)object < OBJECT_BYTES)
		*function = hook;
	handlers.hook_new_libraries();
}

static void *on_ctypes(void *function, void *arguments, void *keywords)
{
	before_call(function, MEMBER(function, CTYPES_BUFFER));
	return real_ctypes(function, arguments, keywords, NULL);
}

static void *on_cffi(void *function, void *arguments, void *keywords)
{
	before_call(function, &MEMBER(function, CFFI_DATA));
	return real_cffi(function, arguments, keywords, NULL);
}

static void *after_loading(void *library)
{
	if (library)
		sandbox_hook_libraries();
	return library;
}

#define DEFINE_LOADER(name)                                           \
	static call_fn real_##name;                                   \
	static void *on_##name(void *self, void *a, void *b, void *c) \
	{                                                             \
		KEEP_FRAME_POINTER;                                   \
		return after_loading(real_##name(self, a, b, c));     \
	}

DEFINE_LOADER(ctypes_dlopen)
DEFINE_LOADER(cffi_load_library)
DEFINE_LOADER(cffi_dlopen)

/* A session that is asleep, or wants only memory, sees no call, so no import either. */
static void *exec_module(call_fn real, void *imp, void *module)
{
	KEEP_FRAME_POINTER;
	handlers.hook_new_libraries();

	void *result = real(imp, module, NULL, NULL);

	if (result && active_ports)
		foreign_calls_scan(false);
	return result;
}

static void *on_exec_dynamic(void *imp, void *module)
{
	sandbox_hook_libraries();
	return exec_module(real_exec_dynamic, imp, module);
}

static void *on_exec_builtin(void *imp, void *module)
{
	return exec_module(real_exec_builtin, imp, module);
}

#define WRAP(method, name) \
	(real_##name ? (void)0 : method_wrap(method, (void **)&real_##name, (void *)on_##name))

/* Returns whether the module has been imported. */
static bool wrap_call(const char *module, const char *name, call_fn *real, void *ours)
{
	void *type = module_member(module, name);

	if (type && *type_flags(type_of(type)) & TYPE_IS_TYPE)
		type_wrap_slot(type, "__call__", python.type_call, (void **)real, ours);
	return type;
}

static void wrap_cffi_loaders(void)
{
	OWNED void *dlopen = object_attribute(module_member("_cffi_backend", "FFI"), "dlopen");

	WRAP(method_of(module_member("_cffi_backend", "load_library")), cffi_load_library);
	if (object_is(dlopen, "method_descriptor"))
		WRAP(MEMBER(dlopen, DESCRIPTOR_METHOD), cffi_dlopen);
}

void foreign_calls_scan(bool fresh)
{
	WRAP(method_of(module_member("_imp", "exec_dynamic")), exec_dynamic);
	WRAP(method_of(module_member("_imp", "exec_builtin")), exec_builtin);
	if (fresh || !found_ctypes) {
		found_ctypes = wrap_call("_ctypes", "CFuncPtr", &real_ctypes, (void *)on_ctypes);
		WRAP(method_of(module_member("_ctypes", "dlopen")), ctypes_dlopen);
	}
	if (fresh || !found_cffi) {
		found_cffi = wrap_call("_cffi_backend", "_CDataBase", &real_cffi, (void *)on_cffi);
		wrap_cffi_loaders();
	}
}

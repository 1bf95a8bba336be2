/*
 * The ways by which Python reaches C: extension modules, ctypes and cffi. Each loads libraries,
 * whose imports may have to be redirected, and the last two also call prctl() with no import.
 */
#include "bridge/record/sessions.h"

/* Most function objects of ctypes hold the address themselves, this near their start. */
#define OBJECT_BYTES 128

/* A type's __call__, or a function that is written in C, whatever its flags. */
typedef void *(*call_fn)(void *, void *, void *, void *);

static call_fn real_ctypes, real_cffi;
static void *(*real_exec_dynamic)(void *, void *);
static bool found_ctypes, found_cffi;

static void *on_ctypes(void *function, void *arguments, void *keywords)
{
	void **place = MEMBER(function, CTYPES_BUFFER), **hook = sandbox_hook_for(*place);

	handlers.hook_new_libraries();
	if (hook && (u64)place - (u64)function < OBJECT_BYTES)
		*place = *hook;
	if (!hook || *place == *hook)
		return real_ctypes(function, arguments, keywords, NULL);
	/* Memory outside the object may be read-only, so the object points elsewhere for now. */
	MEMBER(function, CTYPES_BUFFER) = hook;

	void *result = real_ctypes(function, arguments, keywords, NULL);

	MEMBER(function, CTYPES_BUFFER) = place;
	return result;
}

static void *on_cffi(void *function, void *arguments, void *keywords)
{
	void **hook = sandbox_hook_for(MEMBER(function, CFFI_DATA));

	handlers.hook_new_libraries();
	if (hook)
		MEMBER(function, CFFI_DATA) = *hook;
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
void *foreign_calls_exec_module(void *(*real)(void *, void *), void *imp, void *module)
{
	KEEP_FRAME_POINTER;
	handlers.hook_new_libraries();

	void *result = real(imp, module);

	if (result && active_ports)
		foreign_calls_scan(false);
	return result;
}

static void *on_exec_dynamic(void *imp, void *module)
{
	sandbox_hook_libraries();
	return foreign_calls_exec_module(real_exec_dynamic, imp, module);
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
	if (fresh || !found_ctypes) {
		found_ctypes = wrap_call("_ctypes", "CFuncPtr", &real_ctypes, (void *)on_ctypes);
		WRAP(method_of(module_member("_ctypes", "dlopen")), ctypes_dlopen);
	}
	if (fresh || !found_cffi) {
		found_cffi = wrap_call("_cffi_backend", "_CDataBase", &real_cffi, (void *)on_cffi);
		wrap_cffi_loaders();
	}
}

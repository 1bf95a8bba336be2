#include "bridge/base/objects.h"

/* Any error of the program's has been put aside, so this one is ours. */
static void *quietly(void *result)
{
	if (!result)
		api.PyErr_Clear();
	return result;
}

void *object_attribute(void *object, const char *name)
{
	return object ? quietly(api.PyObject_GetAttrString(object, name)) : NULL;
}

long object_number(void *object, const char *name)
{
	OWNED void *number = object_attribute(object, name);
	int overflow;

	return object_is(number, "int") ? api.PyLong_AsLongAndOverflow(number, &overflow) : 0;
}

void *object_item(void *sequence, long index)
{
	return sequence ? quietly(api.PySequence_GetItem(sequence, index)) : NULL;
}

/* Before 3.10 a thread gets one RecursionError, and aborts if it goes on. That one isn't ours. */
void *object_call(void *function, void *argument)
{
	u8 unused = 0;
	u8 *overflowed = python.thread_overflowed ?
				 (u8 *)api.PyThreadState_Get() + python.thread_overflowed :
				 &unused;
	u8 before = *overflowed;
	void *result = function ?
			       quietly(api.PyObject_CallFunctionObjArgs(function, argument, NULL)) :
			       NULL;

	*overflowed = before;
	return result;
}

void *module_member(const char *module, const char *name)
{
	void *modules = api.PySys_GetObject("modules");
	void *found = modules ? api.PyDict_GetItemString(modules, module) : NULL;
	void *members = found ? quietly(api.PyModule_GetDict(found)) : NULL;

	return members ? api.PyDict_GetItemString(members, name) : NULL;
}

bool code_is_named(void *code, const char *name)
{
	OWNED void *own = object_attribute(code, "co_name");

	return own && !api.PyUnicode_CompareWithASCIIString(own, name);
}

struct method *method_of(void *function)
{
	return function && type_of(function) == (void *)api.PyCFunction_Type ?
		       MEMBER(function, CFUNCTION_METHOD) :
		       NULL;
}

void method_wrap(struct method *method, void **real, void *ours)
{
	void *none = NULL;

	if (method && __atomic_compare_exchange_n(real, &none, method->call, false,
						  __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST))
		__atomic_store_n(&method->call, ours, __ATOMIC_RELEASE);
}

struct method *find_sys_method(const char *name)
{
	struct method *method = method_of(api.PySys_GetObject(name));

	return method && equal(method->name, name) ? method : NULL;
}

bool object_derives_from(void *object, const char *name)
{
	void *type = type_of(object);

	while (type && !equal(type_name(type), name))
		type = FIELD(type, python.type_base);
	return type;
}

/* A type with several bases is taken from the one that gives its layout, and so only once. */
static bool add_subclasses(void *family, void *type)
{
	OWNED void *subclasses = quietly(
		api.PyObject_CallMethod((void *)api.PyType_Type, "__subclasses__", "(O)", type));
	bool whole = subclasses;

	for (long i = subclasses ? api.PyObject_Size(subclasses) : 0; whole && i--;) {
		OWNED void *subclass = object_item(subclasses, i);

		whole = FIELD(subclass, python.type_base) != type ||
			!api.PyList_Append(family, subclass);
	}
	return whole;
}

void *type_family(void *type)
{
	void *family = quietly(api.Py_BuildValue("[O]", type));

	for (long i = 0; family && i < api.PyObject_Size(family); i++) {
		OWNED void *member = object_item(family, i);

		if (!add_subclasses(family, member)) {
			api.PyErr_Clear();
			api.Py_DecRef(family);
			return NULL;
		}
	}
	return family;
}

void type_wrap_slot(void *type, const char *name, u32 slot, void **real, void *ours)
{
	OWNED void *wrapper = object_attribute(type, name);
	void *theirs = FIELD(type, slot);

	if (!object_is(wrapper, "wrapper_descriptor") ||
	    MEMBER(wrapper, DESCRIPTOR_WRAPPED) != theirs || (*real && theirs != *real) ||
	    theirs == ours)
		return;
	*real = theirs;
	__atomic_store_n(&MEMBER(wrapper, DESCRIPTOR_WRAPPED), ours, __ATOMIC_RELEASE);
	__atomic_store_n(&FIELD(type, slot), ours, __ATOMIC_RELEASE);

	OWNED void *family = type_family(type);

	for (long i = family ? api.PyObject_Size(family) : 0; i--;) {
		OWNED void *member = object_item(family, i);

		if (FIELD(member, slot) == theirs)
			__atomic_store_n(&FIELD(member, slot), ours, __ATOMIC_RELEASE);
	}
}

static void *do_nothing(void)
{
	return new_none();
}

void *callback_create(callback_fn callback)
{
	static struct method method;

	method.name = "bpftrace_py";
	method.call = (void *)do_nothing;
	method.flags = METH_FASTCALL;

	void *function = quietly(api.PyCFunction_NewEx(&method, NULL, NULL));

	/* Skips the usual wrapper, and its recursion check, which could raise in the program. */
	if (function)
		FIELD(function, python.cfunction_vectorcall) = (void *)callback;
	return function;
}

void text_add(struct text *text, const char *bytes)
{
	for (; *bytes; bytes++)
		text_add_byte(text, *bytes);
}

void text_add_number(struct text *text, long number)
{
	u64 size = number < 0 ? -(u64)number : (u64)number;
	char digits[sizeof("-9223372036854775808")], *first = digits + sizeof(digits);

	*--first = '\0';
	do
		*--first = (char)('0' + size % 10);
	while (size /= 10);
	if (number < 0)
		*--first = '-';
	text_add(text, first);
}

/* By characters, because encoding a string can fail, and would leave a copy in it. */
void text_add_string(struct text *text, void *string)
{
	bool is_string = string && *type_flags(type_of(string)) & TYPE_IS_STRING;
	long length = is_string ? api.PyUnicode_GetLength(string) : 0;

	for (long i = 0; i < length && !text->cut; i++)
		text_add_char(text, api.PyUnicode_ReadChar(string, i));
	if (length < 0) /* memory ran out */
		api.PyErr_Clear();
}

void text_add_attribute(struct text *text, void *object, const char *name)
{
	OWNED void *string = object_attribute(object, name);

	text_add_string(text, string);
}

void read_text(struct text *text, void *string)
{
	text_clear(text);
	text_add_string(text, string);
}

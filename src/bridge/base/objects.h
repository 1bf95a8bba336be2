/* Reads and makes Python objects. Nothing here runs any of the program's code. */
#pragma once

#include "bridge/base/system.h"

/* The words after an object's header. The tests check them against real interpreters. */
enum member {
	VARIABLE_SIZE = 0,
	FLOAT_VALUE = 0,
	SOCKET_FD = 0, /* an int */
	TYPE_NAME = 1,
	CFUNCTION_METHOD = 0,
	CFUNCTION_SELF = 1,
	CFUNCTION_MODULE = 2,
	DESCRIPTOR_TYPE = 0,
	DESCRIPTOR_METHOD = 3,
	DESCRIPTOR_WRAPPED = 4,
	BOUND_FUNCTION = 0,
	BOUND_SELF = 1,
	CELL_CONTENTS = 0,
	COROUTINE_FRAME = 0,   /* before 3.11 */
	FUNCTION_VERSION = 14, /* on 3.11 */
	CTYPES_BUFFER = 0,
	CFFI_DATA = 1,
};

#define MEMBER(object, member) FIELD(object, python.object_header + (member) * sizeof(void *))

/* Gives up a reference at the end of the block. */
#define OWNED __attribute__((cleanup(object_drop)))

typedef void *(*callback_fn)(void *self, void *const *arguments, size_t count, void *keywords);

#define ARGUMENT_COUNT(count) ((count) & (~0UL >> 1))

INLINE void object_drop(void **object)
{
	api.Py_DecRef(*object);
}

INLINE void *type_of(void *object)
{
	return FIELD(object, python.object_header - sizeof(void *));
}

INLINE const char *type_name(void *type)
{
	return MEMBER(type, TYPE_NAME);
}

INLINE unsigned long *type_flags(void *type)
{
	return (unsigned long *)((char *)type + python.type_flags);
}

/* Whether it is exactly of the type, written in C, that has this name. */
INLINE bool object_is(void *object, const char *name)
{
	return object && !(*type_flags(type_of(object)) & TYPE_IS_HEAP) &&
	       equal(type_name(type_of(object)), name);
}

INLINE void *new_none(void)
{
	return api.Py_BuildValue("");
}

INLINE void *current_frame(void)
{
	return (void *)top_frame(OWN_MEMORY, (u64)api.PyThreadState_Get());
}

INLINE bool in_main_interpreter(void)
{
	return FIELD(api.PyThreadState_Get(), python.thread_interp) ==
	       api.PyInterpreterState_Main();
}

/* These take NULL, give NULL or 0 for what isn't there, and leave no error set. */
void *object_attribute(void *object, const char *name);
long object_number(void *object, const char *name);
void *object_item(void *sequence, long index);
void *object_call(void *function, void *argument);
/* Borrowed, and only from a module that has been imported. */
void *module_member(const char *module, const char *name);
struct method *method_of(void *function);
/* For good, unless `real` is set already. */
void method_wrap(struct method *method, void **real, void *ours);

bool object_derives_from(void *object, const char *type);
/* A list of the type and of all that are laid out as it is, or NULL. */
void *type_family(void *type);
/*
 * Puts `ours` in a slot of the type and of those that inherit it. For good: a subclass that is made
 * meanwhile copies the slot.
 */
void type_wrap_slot(void *type, const char *name, u32 slot, void **real, void *ours);

bool code_is_named(void *code, const char *name);
/* NULL if the program has put anything else in its place. */
struct method *find_sys_method(const char *name);
void *callback_create(callback_fn callback);

void text_add(struct text *text, const char *bytes);
void text_add_number(struct text *text, long number);
/* Adds nothing for what isn't a string. */
void text_add_string(struct text *text, void *string);
void text_add_attribute(struct text *text, void *object, const char *name);
void read_text(struct text *text, void *string);

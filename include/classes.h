/*
 * Before 3.11 code doesn't know its class, and a frame doesn't know its function. So we search for
 * the function that has the frame's code, and take its __qualname__: first in the classes of the
 * first argument, then in the globals, then in the classes there, which finds static methods.
 *
 * The bridge runs this on its own memory, so an object's type is checked before any of its fields.
 */
#pragma once

#include "names.h"

/* The same in 3.8, 3.9 and 3.10. The tests compare them with the headers. */
enum {
	CODE_ARGUMENT_COUNT = 16,
	CODE_LOCAL_COUNT = 28,
	CODE_CELL_NAMES = 88,
	CODE_CELL_ARGUMENTS = 96,
	TYPE_C_NAME = 24,
	TYPE_DICT = 264,
	TYPE_MRO = 344,
	FIRST_FIELD = 16, /* a sequence's size, a cell's contents, or a descriptor's function */
	SEQUENCE_ITEMS = 24,
};

#define CO_NESTED 0x10
#define CLASS_SEARCH_STEPS 8192

enum search_stage {
	IN_BASES,
	IN_GLOBALS,
	IN_GLOBAL_CLASSES,
};

struct class_context {
	struct reader reader;
	struct workspace *work;
	u64 frame;
};

static inline long first_cell_step(u32 index, void *context)
{
	struct class_context *c = context;
	struct reader reader = c->reader;
	u64 code = frame_code(reader, c->frame);

	if (read_word(reader, read_word(reader, code + CODE_CELL_ARGUMENTS) + 8ULL * index))
		return STEP_AGAIN;

	u64 local = index + read_int(reader, code + CODE_LOCAL_COUNT);
	u64 cell = read_word(reader, c->frame + reader.layout->frame_locals + 8 * local);

	c->work->found = cell ? read_word(reader, cell + FIRST_FIELD) : 0;
	return STEP_DONE;
}

/* 0 if there is none. One that an inner function uses has been moved to a cell. */
INLINE u64 first_argument(struct reader reader, struct workspace *work, u64 frame)
{
	struct class_context context = { reader, work, frame };
	u64 code = frame_code(reader, frame);

	if (!read_int(reader, code + CODE_ARGUMENT_COUNT))
		return 0;
	work->found = read_word(reader, frame + reader.layout->frame_locals);
	if (!work->found && read_word(reader, code + CODE_CELL_ARGUMENTS))
		repeat(MIN(read_int(reader,
				    read_word(reader, code + CODE_CELL_NAMES) + FIRST_FIELD),
			   CLASS_SEARCH_STEPS),
		       first_cell_step, &context);
	return work->found;
}

/* The object's type, or the object if it is a type. */
INLINE u64 class_of(struct reader reader, u64 object)
{
	return !object || object_flags(reader, object) & TYPE_IS_TYPE ?
		       object :
		       read_object_type(reader, object);
}

INLINE void search_add(struct reader reader, struct class_search *search, u64 fields, u32 count)
{
	count = wrap(MIN(count, CLASS_SEARCH_OBJECTS - 1 - search->added), CLASS_SEARCH_OBJECTS);
	if (count &&
	    read_memory(reader, &search->objects[wrap(search->added, CLASS_SEARCH_OBJECTS)],
			8 * count, fields))
		search->added += count;
}

#define type_is(search, name) (!bytes_differ((search)->type_name, name, sizeof(name)))

/* Returns whether it is the function. If it only wraps others, as decorators do, adds those. */
INLINE bool search_object(struct reader reader, struct class_search *search, u64 object)
{
	if (!object || object_flags(reader, object) & TYPE_IS_HEAP ||
	    !read_memory(reader, search->type_name, sizeof(search->type_name),
			 read_word(reader, read_object_type(reader, object) + TYPE_C_NAME)))
		return false;

	u64 fields = object + FIRST_FIELD;
	u32 count = 0;

	if (type_is(search, "function")) {
		if (read_word(reader, object + reader.layout->function_code) == search->code)
			return true;

		u64 closure = read_word(reader, object + reader.layout->function_closure);

		fields = closure + SEQUENCE_ITEMS;
		count = closure ? read_int(reader, closure + FIRST_FIELD) : 0;
	} else if (type_is(search, "property")) {
		count = 3; /* to get, to set and to delete */
	} else if (type_is(search, "cell") || type_is(search, "classmethod") ||
		   type_is(search, "staticmethod")) {
		count = 1;
	}
	search_add(reader, search, fields, count);
	return false;
}

/* The next class to search, or 0 if this step found none. */
INLINE u64 search_next_class(struct reader reader, struct class_search *search)
{
	if (search->stage != IN_BASES) {
		u64 value = read_word(reader, entries_take(&search->global_entries) + 8);

		return object_flags(reader, value) & TYPE_IS_TYPE ? value : 0;
	}
	if (search->mro && search->base < read_int(reader, search->mro + FIRST_FIELD))
		return read_word(reader, search->mro + SEQUENCE_ITEMS + 8ULL * search->base++);
	search->stage = search->metaclass_mro ? IN_BASES : IN_GLOBALS;
	search->mro = search->metaclass_mro;
	search->metaclass_mro = search->base = 0;
	return 0;
}

/* Looks at one object, or else at one entry of a dict, or else goes to the next dict. */
static inline long class_search_step(u32 index, void *context)
{
	struct class_context *c = context;
	struct reader reader = c->reader;
	struct workspace *work = c->work;
	struct class_search *search = &work->search;

	if (search->taken < search->added) {
		u64 object = search->objects[wrap(search->taken++, CLASS_SEARCH_OBJECTS)];

		work->found = search_object(reader, search, object) ? object : 0;
		return work->found ? STEP_DONE : STEP_AGAIN;
	}
	if (work->entries.left) {
		u64 entry = entries_take(&work->entries);

		search->taken = search->added = 0;
		if (search->any_key || read_word(reader, entry) == search->name) /* interned */
			search_add(reader, search, entry + 8, 1);
		return STEP_AGAIN;
	}
	if (search->stage != IN_BASES && !search->global_entries.left)
		return STEP_DONE;
	if (search->stage == IN_GLOBALS) {
		work->entries = search->global_entries;
		search->stage = IN_GLOBAL_CLASSES;
		search->owner = 0;
		return STEP_AGAIN;
	}
	search->owner = search_next_class(reader, search);

	u64 dict = search->owner && read_word(reader, search->owner + reader.layout->type_flags) &
					    TYPE_IS_HEAP ?
			   read_word(reader, search->owner + TYPE_DICT) :
			   0;

	if (dict)
		entries_begin(reader, &work->entries, dict);
	return STEP_AGAIN;
}

/* Sets the workspace's `found` to the code's function or 0, and its search's `owner`. */
INLINE void find_function(struct reader reader, struct workspace *work,
			  const struct function *function, u64 frame, u64 globals)
{
	const struct text *name = &function->texts[TEXT_NAME];
	struct class_context context = { reader, work };
	struct class_search *search = &work->search;
	u64 self = first_argument(reader, work, frame), class = class_of(reader, self);

	search->name = read_word(reader, search->code + reader.layout->code_name);
	search->mro = class ? read_word(reader, class + TYPE_MRO) : 0;
	search->metaclass_mro =
		self && class == self ?
			read_word(reader, read_object_type(reader, self) + TYPE_MRO) :
			0;
	/* A private name is mangled, and a namedtuple's __new__ is a lambda. */
	search->any_key = text_has(name, 0, "<") ||
			  (text_has(name, 0, "__") && !text_ends(name, name->length, "__"));
	search->stage = IN_BASES;
	search->base = search->taken = search->added = 0;
	search->global_entries.left = work->entries.left = 0;
	if (!(read_int(reader, search->code + reader.layout->code_flags) & CO_NESTED))
		entries_begin(reader, &search->global_entries, globals);
	work->found = 0;
	repeat(CLASS_SEARCH_STEPS, class_search_step, &context);
}

static inline long qualname_step(u32 at, void *context)
{
	struct workspace *work = *(struct workspace **)context;

	if (text_byte(&work->text, at) == '.')
		work->search.last_part = at + 1;
	work->search.is_local |= text_has(&work->text, at, ".<locals>.");
	return STEP_AGAIN;
}

/* After find_function(): names the function as later versions do. */
INLINE void name_found_function(struct reader reader, struct workspace *work,
				struct function *function)
{
	struct text *name = &function->texts[TEXT_NAME], *text = &work->text;
	struct class_search *search = &work->search;
	bool generated = function_may_be_generated(function);

	if (!read_str(reader, &work->characters, text,
		      read_word(reader, work->found + reader.layout->function_qualname)))
		return;
	search->last_part = search->is_local = 0;
	repeat(text->length, qualname_step, &work);
	if (generated && search->owner &&
	    (!search->last_part || text_has(text, 0, "__create_fn__."))) {
		if (!read_str(reader, &work->characters, text,
			      read_word(reader, search->owner + reader.layout->type_qualname)))
			return;
		text_add_byte(text, '.');
		text_append(text, name, 0);
	} else if (!generated &&
		   (text->length - search->last_part != name->length ||
		    (read_int(reader, search->code + reader.layout->code_flags) & CO_NESTED &&
		     !search->is_local))) {
		return; /* it has been renamed, and other functions may have its code */
	}
	text_copy(name, text);
	function->qualified = true;
}

/* Whether a search could find its class. */
INLINE bool function_may_have_class(const struct function *function)
{
	return !function->qualified && (!text_has(&function->texts[TEXT_NAME], 0, "<") ||
					function_may_be_generated(function));
}

/* `frame` is 0 if the code no longer has one. Then only a class among the globals is found. */
INLINE void read_class_of_code(struct reader reader, struct workspace *work,
			       struct function *function, u64 frame, u64 code, u64 globals)
{
	if (!function_may_have_class(function))
		return;
	work->search.code = code;
	find_function(reader, work, function, frame, globals);
	if (work->found)
		name_found_function(reader, work, function);
}

INLINE void read_class(struct reader reader, struct workspace *work, struct function *function,
		       u64 frame)
{
	if (function_may_have_class(function))
		read_class_of_code(reader, work, function, frame, frame_code(reader, frame),
				   frame_globals(reader, frame));
}

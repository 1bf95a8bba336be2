#include "bridge/requests/templates.h"

#include <linux/in.h>
#include <linux/in6.h>

#include "bridge/kinds/kinds.h"
#include "names.h"

#define LONGEST_STEP 32
#define MOST_PARAMETERS 8
#define MOST_HEADERS 256
#define FAMILY_IPV4 2
#define FAMILY_IPV6 10

static bool has_flag(void *object, unsigned long flag)
{
	return object && *type_flags(type_of(object)) & flag;
}

static long size_of(void *object)
{
	return (long)MEMBER(object, VARIABLE_SIZE);
}

struct characters_in_place characters_of(void *object)
{
	if (has_flag(object, TYPE_IS_BYTES))
		return (struct characters_in_place){ api.PyBytes_AsString(object),
						     size_of(object) };

	long length = has_flag(object, TYPE_IS_STRING) ? api.PyUnicode_GetLength(object) : 0;

	if (length <= 0)
		return (struct characters_in_place){ 0 };

	u32 state = str_state(OWN_MEMORY, (u64)object);
	char *start = object;

	return (struct characters_in_place){ !(state & STR_COMPACT) ?
						     FIELD(object, python.str_compact_size) :
					     state & STR_ASCII ? start + python.str_ascii_size :
								 start + python.str_compact_size,
					     length, STR_KIND(state) };
}

/* `text` is in lower case, unless the case matters. */
static bool begins_with(const struct characters_in_place *string, const char *text, bool any_case)
{
	for (u64 at = 0; text[at]; at++) {
		u32 c = character_at(string, at);

		if ((any_case && c - 'A' < 26 ? c | 0x20 : c) != (u8)text[at])
			return false;
	}
	return true;
}

bool characters_begin_with(void *object, const char *prefix)
{
	struct characters_in_place string = characters_of(object);

	return begins_with(&string, prefix, false);
}

static bool is_named(void *object, const char *name, u32 size, bool any_case)
{
	struct characters_in_place string = characters_of(object);

	return string.length == size && begins_with(&string, name, any_case);
}

void *dict_item(void *dict, const char *key)
{
	return has_flag(dict, TYPE_IS_DICT) ? api.PyDict_GetItemString(dict, key) : NULL;
}

/* Borrowed. A subclass's own methods are passed over. */
static void *item_at(void *sequence, long index)
{
	if (!has_flag(sequence, TYPE_IS_TUPLE | TYPE_IS_LIST) || index < 0 ||
	    index >= size_of(sequence))
		return NULL;
	return has_flag(sequence, TYPE_IS_TUPLE) ? api.PyTuple_GetItem(sequence, index) :
						   api.PyList_GetItem(sequence, index);
}

static void *find_header(void *headers, const char *name, u32 size)
{
	void *header;

	for (long i = 0; i < MOST_HEADERS && (header = item_at(headers, i)); i++) {
		if (is_named(item_at(header, 0), name, size, true))
			return item_at(header, size_of(header) - 1);
	}
	return NULL;
}

/* Whether what a class has under a name leaves the lookup to C. */
static bool is_inert(void *member)
{
	if (!member || object_is(member, "member_descriptor") ||
	    object_is(member, "getset_descriptor"))
		return true;

	const char *type = type_name(type_of(member));
	OWNED void *getter = api.PyUnicode_InternFromString("__get__");

	return equal(type, "_collections._tuplegetter") ||
	       equal(type, "collections._tuplegetter") ||
	       (getter && !api._PyType_Lookup(type_of(member), getter));
}

static void *attribute_of(void *object, const char *text)
{
	OWNED void *name = api.PyUnicode_InternFromString(text);

	return name && is_inert(api._PyType_Lookup(type_of(object), name)) ?
		       api.PyObject_GenericGetAttr(object, name) :
		       NULL;
}

void *scope_parameter(u64 frame, u32 index)
{
	u64 word = read_word(OWN_MEMORY, frame + python.frame_locals + index * sizeof(void *));
	void *value = (word & 3) == 3 ? NULL : (void *)(word & ~3ULL); /* tagged from 3.14 */

	if (!value && python.minor < 11 && frame == (u64)current_frame()) {
		/* It has been moved to a cell, which keeps it alive. */
		value = values_parameter((void *)frame_code(OWN_MEMORY, frame), index);
		api.Py_DecRef(value);
	}
	return object_is(value, "cell") ? MEMBER(value, CELL_CONTENTS) : value;
}

static void *root_named(const struct scope *scope, const char *name, u32 size)
{
	if (equal(name, "0"))
		return scope->argument;
	if (equal(name, "return"))
		return scope->result;
	if (!scope->frame)
		return scope->self;

	void *names = FIELD(frame_code(OWN_MEMORY, scope->frame), python.code_local_names);

	for (u32 i = 0; i < MOST_PARAMETERS; i++) {
		if (is_named(item_at(names, i), name, size, false))
			return scope_parameter(scope->frame, i);
	}
	return NULL;
}

static bool is_punctuation(char c)
{
	return !c || c == '.' || c == '[' || c == ']' || c == '<' || c == '>' || c == '|' ||
	       c == '}';
}

/* `how` is the character before the name. */
static void *take_step(const struct scope *scope, void *object, char how, const char *name,
		       u32 size)
{
	if (how == '.')
		return attribute_of(object, name);

	void *next = how == '<'		 ? find_header(object, name, size) :
		     how != '['		 ? root_named(scope, name, size) :
		     sql_is_digit(*name) ? item_at(object, *name - '0') :
					   dict_item(object, name);

	api.Py_IncRef(next);
	return next;
}

/* From the brace or the bar before a path, and moves on to the one after it. */
static void *follow_path(const struct scope *scope, const char **path)
{
	const char *at = *path;
	void *object = NULL;

	do {
		char name[LONGEST_STEP + 1], how = *at++;
		u32 size = 0;

		while (!is_punctuation(*at) && size < LONGEST_STEP)
			name[size++] = *at++;
		name[size] = '\0';
		at += *at == ']' || *at == '>';

		OWNED void *last = object;

		object = last || how == '{' || how == '|' ?
				 take_step(scope, last, how, name, size) :
				 NULL;
	} while (*at && *at != '|' && *at != '}');
	if (!object)
		api.PyErr_Clear();
	*path = at;
	return object;
}

/* Moves from an opening brace to past the closing one. */
static void *take_braces(const struct scope *scope, const char **at)
{
	void *value = NULL;

	while (!value && **at && **at != '}') {
		value = follow_path(scope, at);
		if (value && !has_flag(value, TYPE_IS_STRING | TYPE_IS_BYTES | TYPE_IS_INT) &&
		    **at == '|') {
			api.Py_DecRef(value);
			value = NULL;
		}
	}
	while (**at && *(*at)++ != '}')
		;
	return value;
}

void *template_value(const struct scope *scope, const char *template)
{
	return *template == '{' ? take_braces(scope, &template) : NULL;
}

static bool is_socket(void *object)
{
	void *type = object ? type_of(object) : NULL;

	while (type && !equal(type_name(type), "_socket.socket"))
		type = FIELD(type, python.type_base);
	return type;
}

static void add_peer(struct text *text, void *socket)
{
	union {
		struct sockaddr_in v4;
		struct sockaddr_in6 v6;
	} peer = { 0 };

	if (!read_peer_address(*(int *)&MEMBER(socket, SOCKET_FD), &peer, sizeof(peer)))
		return;
	if (peer.v4.sin_family == FAMILY_IPV4) {
		for (u32 i = 0; i < 4; i++) {
			text_add(text, i ? "." : "");
			text_add_number(text, ((u8 *)&peer.v4.sin_addr)[i]);
		}
	} else if (peer.v4.sin_family == FAMILY_IPV6) {
		for (u32 i = 0; i < 32; i++) {
			text_add(text, !i ? "[" : i % 4 ? "" : ":");
			text_add_byte(text, "0123456789abcdef"[peer.v6.sin6_addr.s6_addr[i / 2] >>
								       (i % 2 ? 0 : 4) &
							       15]);
		}
		text_add_byte(text, ']');
	} else {
		return;
	}
	text_add_byte(text, ':');
	text_add_number(text, __builtin_bswap16(peer.v4.sin_port));
}

static void add_value(struct text *text, const struct scope *scope, void *value, u32 end)
{
	struct characters_in_place string = characters_of(value);
	int overflow;

	if (has_flag(value, TYPE_IS_INT)) {
		text_add_number(text, api.PyLong_AsLongAndOverflow(value, &overflow));
	} else if (object_is(value, "float")) { /* to a millionth */
		double real = *(double *)&MEMBER(value, FLOAT_VALUE);

		text_add_number(text, real > 0 && real < 1e9 ? (long)(real * 1e6) : 0);
		text_add(text, "e-6");
	} else if (!string.length && is_socket(value)) {
		add_peer(text, value);
	}
	if (scope->is_latin1 && string.width == 1)
		string.width = 0;
	for (u64 at = 0; at < string.length && text->length < end && !text->cut; at++)
		text_add_from(text, &string, at);
}

void template_add(struct text *text, const struct scope *scope, const char *template, u32 most)
{
	u32 end = MIN(text->length + most, TEXT_SIZE - 1);

	while (*template) {
		if (*template != '{') {
			text_add_byte(text, *template ++);
			continue;
		}

		OWNED void *value = take_braces(scope, &template);

		add_value(text, scope, value, end);
	}
}

/*
 * Arguments and results, as text. Only objects that are exactly of a few built-in types are looked
 * into, so none of the program's code runs, and the work is bounded by the length of the text.
 */
#include "bridge/kinds/kinds.h"

#define MOST_PARAMETERS 16
#define VALUE_BYTES 120
#define VALUE_LEVELS 3
#define CO_VARARGS 0x4
#define CO_VARKEYWORDS 0x8

struct writer {
	struct text text;
	u32 end;
};

static bool is_full(const struct writer *writer)
{
	return writer->text.length >= writer->end;
}

static void add_escaped(struct text *text, u32 c, bool is_byte)
{
	static const char digits[] = "0123456789abcdef";

	if (c == '\n' || c == '\'' || c == '\\') {
		text_add_byte(text, '\\');
		text_add_byte(text, c == '\n' ? 'n' : c);
	} else if (c < ' ' || (c >= 0x7f && (is_byte || c < 0xa0))) {
		text_add(text, "\\x");
		text_add_byte(text, digits[c >> 4]);
		text_add_byte(text, digits[c & 15]);
	} else {
		text_add_char(text, c);
	}
}

static void add_quoted(struct writer *writer, void *string, const u8 *bytes)
{
	long length = api.PyObject_Size(string), i;

	text_add(&writer->text, bytes ? "b'" : "'");
	for (i = 0; i < length && !is_full(writer); i++)
		add_escaped(&writer->text, bytes ? bytes[i] : api.PyUnicode_ReadChar(string, i),
			    bytes);
	text_add(&writer->text, i < length ? "...'" : "'");
}

/* Not PyObject_Repr(), which counts as recursion. That and int's slot also run signal handlers. */
static void add_repr(struct text *text, void *object)
{
	OWNED void *repr = ((void *(*)(void *))FIELD(type_of(object), python.type_repr))(object);

	text_add_string(text, repr);
}

static bool has_plain_repr(void *object)
{
	return object_is(object, "NoneType") || object_is(object, "bool") ||
	       object_is(object, "float") || object_is(object, "complex");
}

/* Returns false if it is no int, or a very large one. */
static bool add_int(struct text *text, void *object)
{
	int overflow = !object_is(object, "int");
	long value = overflow ? 0 : api.PyLong_AsLongAndOverflow(object, &overflow);

	if (!overflow)
		text_add_number(text, value);
	return !overflow;
}

static void add_type(struct text *text, void *object)
{
	text_add_byte(text, '<');
	text_add(text, type_name(type_of(object)));
	text_add_byte(text, '>');
}

/* NOLINTBEGIN(misc-no-recursion): `levels` bounds it */
static void add_value(struct writer *writer, void *object, u32 levels);

static void add_items(struct writer *writer, void *sequence, u32 levels)
{
	bool is_list = object_is(sequence, "list");
	long length = api.PyObject_Size(sequence), i;

	text_add(&writer->text, is_list ? "[" : "(");
	for (i = 0; i < length && levels && !is_full(writer); i++) {
		OWNED void *item = object_item(sequence, i);

		if (item)
			add_value(writer, item, levels - 1);
		text_add(&writer->text, i + 1 < length ? ", " : length == 1 && !is_list ? "," : "");
	}
	text_add(&writer->text, i < length ? "..." : "");
	text_add(&writer->text, is_list ? "]" : ")");
}

static void add_entries(struct writer *writer, void *dict, u32 levels)
{
	long left = api.PyObject_Size(dict), position = 0;
	void *key, *value;

	text_add(&writer->text, "{");
	/* Without the GIL, another thread could free an entry as we read it. */
	while (levels && !python.free_threaded && !is_full(writer) &&
	       api.PyDict_Next(dict, &position, &key, &value)) {
		add_value(writer, key, levels - 1);
		text_add(&writer->text, ": ");
		add_value(writer, value, levels - 1);
		text_add(&writer->text, --left ? ", " : "");
	}
	text_add(&writer->text, left ? "...}" : "}");
}

static void add_value(struct writer *writer, void *object, u32 levels)
{
	if (add_int(&writer->text, object))
		return;
	if (has_plain_repr(object))
		add_repr(&writer->text, object);
	else if (object_is(object, "str"))
		add_quoted(writer, object, NULL);
	else if (object_is(object, "bytes"))
		add_quoted(writer, object, api.PyBytes_AsString(object));
	else if (object_is(object, "list") || object_is(object, "tuple"))
		add_items(writer, object, levels);
	else if (object_is(object, "dict"))
		add_entries(writer, object, levels);
	else
		add_type(&writer->text, object);
}
/* NOLINTEND(misc-no-recursion) */

/* Before 3.11, a parameter that an inner function uses has been moved to a cell further on. */
static long cell_index(void *code, void *name)
{
	OWNED void *cells = object_attribute(code, "co_cellvars");

	for (long i = cells ? api.PyObject_Size(cells) : 0; i--;) {
		OWNED void *cell = object_item(cells, i);

		if (cell == name)
			return i;
	}
	return -1;
}

/* Not through f_locals, which would keep every variable alive. */
static void *read_parameter(void *code, long index, void *name)
{
	if (python.minor >= 12) {
		void *frame = api.PyEval_GetFrame();

		return frame ? api.PyFrame_GetVar(frame, name) : NULL;
	}

	long cell = cell_index(code, name);

	if (cell >= 0 && python.minor < 11)
		index = object_number(code, "co_nlocals") + cell;

	void *value = FIELD(current_frame(), python.frame_locals + index * sizeof(void *));

	if (cell >= 0 && object_is(value, "cell"))
		value = MEMBER(value, CELL_CONTENTS);
	api.Py_IncRef(value);
	return value;
}

static void *parameter_name(void *code, long index)
{
	OWNED void *names = object_attribute(code, "co_varnames");

	return object_item(names, index);
}

void *values_parameter(void *code, long index)
{
	OWNED void *name = parameter_name(code, index);
	void *value = name ? read_parameter(code, index, name) : NULL;

	api.PyErr_Clear();
	return value;
}

static void put_value(struct session *session, struct track *track, enum note note, void *name,
		      void *value)
{
	struct writer writer;

	read_text(&writer.text, name);
	text_add(&writer.text, name ? "=" : "");
	writer.end = MIN(writer.text.length + VALUE_BYTES, TEXT_SIZE - 1);
	if (value && note == NOTE_VALUE_EXCEPTION)
		text_add(&writer.text, type_name(value));
	else if (value)
		add_value(&writer, value, VALUE_LEVELS);
	api.PyErr_Clear();
	notes_put(session, track, note, track_level(session, track), &writer.text);
}

static void put_parameters(struct session *session, struct track *track, void *code)
{
	long flags = object_number(code, "co_flags");
	long count = object_number(code, "co_argcount") + object_number(code, "co_kwonlyargcount") +
		     !!(flags & CO_VARARGS) + !!(flags & CO_VARKEYWORDS);

	for (long i = 0; i < MIN(count, MOST_PARAMETERS); i++) {
		OWNED void *name = parameter_name(code, i);
		OWNED void *value = values_parameter(code, i);

		if (name && value)
			put_value(session, track, NOTE_ARGUMENT, name, value);
	}
}

void values_record(struct session *session, struct track *track, const struct event *event)
{
	enum edge edge = event->edge;

	if (!track_is_in(track, address_token((u64)event->token)))
		return;
	notes_open_track(session, event->thread);
	if ((session->filters_calls && track->slot->call_filter.scope.hidden_at) ||
	    track_level(session, track) > session->offer->filter.max_depth)
		return;
	if (edge <= EDGE_THROW)
		put_parameters(session, track, event->code);
	else
		put_value(session, track,
			  edge == EDGE_RETURN ? NOTE_RETURN :
			  edge == EDGE_YIELD  ? NOTE_YIELD :
						NOTE_VALUE_EXCEPTION,
			  NULL, event->value);
}

#include "requests/record.h"

#include <string.h>

#include "base/cleanup.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/utf8.h"

#define TRACEPARENT_SIZE 55
#define MOST_CAUSES 64

#define PART_NAME(part, name, title) name,
#define PART_TITLE(part, name, title) title,

const char *const part_names[PARTS] = { EACH_PART(PART_NAME) };
const char *const part_titles[PARTS] = { EACH_PART(PART_TITLE) };

struct hex_id span_id_text(u64 span)
{
	struct hex_id id = { "" };

	for (u32 i = 0; i < 16; i++)
		id.text[i] = "0123456789abcdef"[span >> (60 - 4 * i) & 15];
	return id;
}

struct hex_id trace_id_text(const struct trace_context *context)
{
	struct hex_id id = span_id_text(context->trace[0]);

	memcpy(id.text + 16, span_id_text(context->trace[1]).text, 16);
	return id;
}

static bool is_hex(const char *text, size_t digits)
{
	return strspn(text, "0123456789abcdef") == digits;
}

static u64 hex_word(const char *text)
{
	u64 word = 0;

	for (u32 i = 0; i < 16; i++)
		word = word << 4 | (text[i] > '9' ? text[i] - 'a' + 10 : text[i] - '0');
	return word;
}

u64 span_id_parse(const char *text)
{
	return text && is_hex(text, 16) && !text[16] ? hex_word(text) : 0;
}

struct trace_context traceparent_parse(const char *header)
{
	const struct trace_context none = { 0 };

	header += strspn(header, " \t");
	if (!is_hex(header, 2) || header[2] != '-' || !is_hex(header + 3, 32) ||
	    header[35] != '-' || !is_hex(header + 36, 16) || header[52] != '-' ||
	    !is_hex(header + 53, 2) || !strncmp(header, "ff", 2))
		return none;

	const char *rest = header + TRACEPARENT_SIZE;
	struct trace_context context = { { hex_word(header + 3), hex_word(header + 19) },
					 hex_word(header + 36) };

	/* A later version may have more fields. */
	if (rest[strspn(rest, " \t")] && (*rest != '-' || !strncmp(header, "00", 2)))
		return none;
	return context.parent && (context.trace[0] || context.trace[1]) ? context : none;
}

u64 arguments_span(struct arguments arguments)
{
	return span_id_parse(arguments_text(arguments, "span_id"));
}

void arguments_add_span(struct arguments *arguments, u64 span)
{
	arguments_add_text(arguments, "span_id", span_id_text(span).text);
}

static void add_text(struct arguments *arguments, const char *name, const char *text)
{
	if (text && *text)
		arguments_add_text(arguments, name, text);
}

static void add_number(struct arguments *arguments, const char *name, u64 number)
{
	if (number)
		arguments_add_number(arguments, name, number);
}

static void add_context(struct arguments *arguments, const struct trace_context *context)
{
	if (context->trace[0] || context->trace[1])
		add_text(arguments, "trace_id", trace_id_text(context).text);
	if (context->parent)
		add_text(arguments, "parent_id", span_id_text(context->parent).text);
}

static void add_cause(json_object *list, const struct cause *cause)
{
	json_object *object = json_append_object(list);

	json_add_string(object, "kind", part_names[cause->part]);
	json_add_string(object, "name", cause->name);
	json_add_number(object, "total_ns", cause->total);
	json_add_string(object, "peer", cause->peer);
	json_add_string(object, "by", cause->by);

	json_object *lines = cause->line_count ? json_add_array(object, "lines") : NULL;

	for (size_t i = 0; i < cause->line_count; i++) {
		json_object *line = json_append_object(lines);

		json_add_string(line, "function", cause->lines[i].place.function);
		json_add_string(line, "file", cause->lines[i].place.file);
		json_add_number(line, "line", cause->lines[i].place.line);
		json_add_number(line, "total_ns", cause->lines[i].total);
	}
}

/* Room is short, so the least of them go without their lines, and then altogether. */
static void add_causes(struct arguments *arguments, const struct request_record *request)
{
	AUTO_JSON json_object *list = json_object_new_array();
	size_t with_lines = request->cause_count, count = with_lines;

	for (size_t i = 0; i < count; i++)
		add_cause(list, &request->causes[i]);
	while (count &&
	       !arguments_add(arguments, &(struct argument){
						 ARGUMENT_JSON, "causes",
						 json_object_to_json_string_ext(
							 list, JSON_C_TO_STRING_NOSLASHESCAPE) })) {
		if (with_lines)
			json_object_object_del(json_item(list, --with_lines), "lines");
		else
			json_object_array_del_idx(list, --count, 1);
	}
}

struct arguments request_to_arguments(const struct request_record *request)
{
	struct arguments arguments = NO_ARGUMENTS;

	arguments_add_span(&arguments, request->span);
	add_context(&arguments, &request->context);
	arguments_add_number(&arguments, "total_ns", request->end - request->start);
	arguments_add_number(&arguments, "cpu_ns", request->cpu);
	add_number(&arguments, "status", request->status);
	add_number(&arguments, "failed", request->failed);
	add_number(&arguments, "unfinished", request->cut);
	for (u32 kind = 0; kind < LISTED_KINDS; kind++)
		add_number(&arguments, part_names[kind], request->counts[kind]);
	arguments_add_flow(&arguments, request->span);
	add_text(&arguments, "request", request->name);
	add_text(&arguments, "route", request->route);
	add_text(&arguments, "target", request->target);
	add_text(&arguments, "link", request->link);
	add_causes(&arguments, request);
	return arguments;
}

struct arguments operation_to_arguments(const struct operation *operation)
{
	struct arguments arguments = NO_ARGUMENTS;

	arguments_add_span(&arguments, operation->request);
	arguments_add_number(&arguments, "index", operation->index);
	add_text(&arguments, "kind", part_names[operation->kind]);
	add_text(&arguments, "text", operation->text);
	add_text(&arguments, "peer", operation->peer);
	add_text(&arguments, "link", operation->link);
	add_context(&arguments, &operation->context);
	add_number(&arguments, "line", operation->place.line);
	add_text(&arguments, "function", operation->place.function);
	add_text(&arguments, "file", operation->place.file);
	return arguments;
}

static char *copy_or_null(const char *text)
{
	return text ? utf8_clean(text, strlen(text)) : NULL;
}

static char *copy_or_empty(const char *text)
{
	return copy_or_null(text ? text : "");
}

static enum part part_named(const char *name)
{
	enum part part = 0;

	while (part < PARTS && !(name && !strcmp(name, part_names[part])))
		part++;
	return part;
}

static struct trace_context context_in(struct arguments arguments)
{
	const char *trace = arguments_text(arguments, "trace_id");

	if (!trace || !is_hex(trace, 32))
		return (struct trace_context){ 0 };
	return (struct trace_context){ { hex_word(trace), hex_word(trace + 16) },
				       span_id_parse(arguments_text(arguments, "parent_id")) };
}

static void take_cause(struct request_record *request, json_object *object)
{
	enum part part = part_named(json_string_at(object, "kind"));
	json_object *lines = json_object_object_get(object, "lines"), *line;

	if (part == PARTS)
		return;

	struct cause cause = { part, copy_or_empty(json_string_at(object, "name")),
			       copy_or_null(json_string_at(object, "peer")),
			       copy_or_null(json_string_at(object, "by")),
			       json_number_at(object, "total_ns") };

	for (; cause.line_count < CAUSE_LINES && (line = json_item(lines, cause.line_count));
	     cause.line_count++)
		cause.lines[cause.line_count] =
			(struct hot_line){ { copy_or_empty(json_string_at(line, "function")),
					     copy_or_empty(json_string_at(line, "file")),
					     json_number_at(line, "line") },
					   json_number_at(line, "total_ns") };
	GROW(request->causes, request->cause_capacity, request->cause_count + 1);
	request->causes[request->cause_count++] = cause;
}

bool request_from_arguments(struct request_record *request, struct arguments arguments, u64 end)
{
	const char *causes = arguments_text(arguments, "causes");

	*request = (struct request_record){ arguments_span(arguments), context_in(arguments) };
	if (!request->span)
		return false;

	AUTO_JSON json_object *list = causes ? json_tokener_parse(causes) : NULL;

	request->name = copy_or_empty(arguments_text(arguments, "request"));
	request->route = copy_or_empty(arguments_text(arguments, "route"));
	request->target = copy_or_empty(arguments_text(arguments, "target"));
	request->link = copy_or_null(arguments_text(arguments, "link"));
	request->status = arguments_number(arguments, "status");
	request->failed = arguments_number(arguments, "failed");
	request->cut = arguments_number(arguments, "unfinished");
	request->start = end - MIN(end, arguments_number(arguments, "total_ns"));
	request->end = end;
	request->cpu = arguments_number(arguments, "cpu_ns");
	for (u32 kind = 0; kind < LISTED_KINDS; kind++)
		request->counts[kind] = arguments_number(arguments, part_names[kind]);
	for (size_t i = 0; i < MOST_CAUSES && json_item(list, i); i++)
		take_cause(request, json_item(list, i));
	return true;
}

bool operation_from_arguments(struct operation *operation, struct arguments arguments)
{
	u32 kind = part_named(arguments_text(arguments, "kind"));
	u64 span = arguments_span(arguments), index = arguments_number(arguments, "index");

	if (!span || kind >= LISTED_KINDS || index >= MAX_OPERATIONS)
		return false;
	*operation = (struct operation){ span,
					 index,
					 kind,
					 copy_or_empty(arguments_text(arguments, "text")),
					 copy_or_null(arguments_text(arguments, "peer")),
					 copy_or_null(arguments_text(arguments, "link")),
					 context_in(arguments),
					 { copy_or_null(arguments_text(arguments, "function")),
					   copy_or_null(arguments_text(arguments, "file")),
					   arguments_number(arguments, "line") } };
	return true;
}

u64 request_time_in(const struct request_record *request, enum part part)
{
	u64 total = 0;

	for (size_t i = 0; i < request->cause_count; i++)
		total += request->causes[i].part == part ? request->causes[i].total : 0;
	return total;
}

static void place_clear(struct place *place)
{
	free(place->function);
	free(place->file);
}

void request_clear_causes(struct request_record *request)
{
	while (request->cause_count) {
		struct cause *cause = &request->causes[--request->cause_count];

		while (cause->line_count)
			place_clear(&cause->lines[--cause->line_count].place);
		free(cause->name);
		free(cause->peer);
		free(cause->by);
	}
}

void request_clear(struct request_record *request)
{
	request_clear_causes(request);
	free(request->causes);
	free(request->name);
	free(request->route);
	free(request->target);
	free(request->link);
	*request = (struct request_record){ 0 };
}

void operation_clear(struct operation *operation)
{
	free(operation->text);
	free(operation->peer);
	free(operation->link);
	place_clear(&operation->place);
	*operation = (struct operation){ 0 };
}

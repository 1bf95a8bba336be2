/*
 * Every id follows from the trace, so a span that is sent twice is the same span. A request that
 * hasn't ended has other ids than it will have when it has, since no store replaces a span.
 */
#include "otlp/spans.h"

#include <string.h>

#include "base/cleanup.h"
#include "base/memory.h"
#include "requests/routes.h"

enum span_kind {
	KIND_OF_INTERNAL = 1,
	KIND_OF_SERVER,
	KIND_OF_CLIENT,
};

#define STATUS_ERROR 2

struct span {
	u64 id, parent;
	const char *name;
	enum span_kind kind;
	u64 start, end;
};

static u64 id_in(const struct listed_request *request, u64 id)
{
	return request->record.cut ? hash_mix(id, 1) | 1 : id;
}

static u64 operation_id(const struct listed_request *request, const struct operation *operation)
{
	return id_in(request, hash_mix(hash_mix(request->span, 2), operation->index) | 1);
}

static size_t open_span(struct message *message, const struct span_source *source, struct span span)
{
	size_t start = message_open(message, SCOPE_SPANS_SPANS);

	message_id(message, SPAN_TRACE_ID, source->request->record.context.trace, 2);
	message_id(message, SPAN_ID, &span.id, 1);
	if (span.parent)
		message_id(message, SPAN_PARENT_ID, &span.parent, 1);
	message_text(message, SPAN_NAME, span.name);
	message_number(message, SPAN_KIND, span.kind);
	message_fixed(message, SPAN_START, span.start + source->to_realtime);
	message_fixed(message, SPAN_END, span.end + source->to_realtime);
	return start;
}

static void put_text(struct message *message, const char *key, const char *text)
{
	message_text_attribute(message, SPAN_ATTRIBUTES, key, text);
}

static void put_number(struct message *message, const char *key, u64 number)
{
	message_number_attribute(message, SPAN_ATTRIBUTES, key, number);
}

static void put_place(struct message *message, const char *function, const char *file, u32 line)
{
	put_text(message, "code.function.name", function);
	put_text(message, "code.file.path", file);
	put_number(message, "code.line.number", line);
}

static char *first_word(const char *text)
{
	return must_format("%.*s", (int)strcspn(text, " (\n"), text);
}

static const char *after_word(const char *text)
{
	const char *space = strchr(text, ' ');

	return space ? space + 1 : "";
}

static void put_protocol(struct message *message, const struct request_record *record)
{
	AUTO_FREE char *word = first_word(record->target);
	const char *rest = after_word(record->target), *route = after_word(record->route);

	if (!strcmp(word, "gRPC")) {
		put_text(message, "rpc.system", "grpc");
		put_text(message, "rpc.method", rest);
	} else if (!strcmp(word, "task")) {
		put_text(message, "messaging.system", "celery");
		put_text(message, "messaging.operation.type", "process");
		put_text(message, "messaging.destination.name", rest);
	} else if (*rest == '/') {
		bool is_known = strncmp(record->route, OTHER_METHOD " ", sizeof(OTHER_METHOD)) != 0;

		put_text(message, "http.request.method", is_known ? word : OTHER_METHOD);
		put_text(message, "http.request.method_original", is_known ? NULL : word);
		put_text(message, "url.path", rest);
		put_text(message, "http.route", *route == '/' ? route : NULL);
		put_number(message, "http.response.status_code", record->status);
	}
}

static void put_causes(struct message *message, const struct request_record *record)
{
	const struct place *place = record->cause_count && record->causes->line_count ?
					    &record->causes->lines->place :
					    NULL;
	AUTO_FREE char *line = place ? must_format("%s:%u", place->file, place->line) : NULL;

	for (enum part part = 0; part < PARTS; part++) {
		AUTO_FREE char *key = must_format("bpftrace_py.%s_ns", part_names[part]);

		put_number(message, key, request_time_in(record, part));
	}
	put_text(message, "bpftrace_py.cause",
		 record->cause_count ? part_names[record->causes->part] : NULL);
	put_text(message, "bpftrace_py.cause_line", line);
}

/* The span in its traceparent; or else the client span of the call that caused it. */
static u64 parent_of(const struct listed_request *request)
{
	const struct listed_request *caller =
		request->record.context.parent ? NULL : request->caller;

	for (size_t i = 0; caller && caller->operation_count <= MOST_OPERATION_SPANS &&
			   i < caller->operation_count;
	     i++) {
		if (caller->operations[i].caused == request)
			return operation_id(caller, &caller->operations[i].operation);
	}
	return caller ? id_in(caller, caller->span) : request->record.context.parent;
}

static void write_request(struct message *message, const struct span_source *source)
{
	const struct listed_request *request = source->request;
	const struct request_record *record = &request->record;
	size_t span = open_span(message, source,
				(struct span){ id_in(request, request->span), parent_of(request),
					       record->route, KIND_OF_SERVER, record->start,
					       record->end });
	u64 operations = 0;

	for (u32 kind = 0; kind < LISTED_KINDS; kind++)
		operations += record->counts[kind];
	put_protocol(message, record);
	put_causes(message, record);
	put_text(message, "bpftrace_py.trace_file", source->file);
	put_text(message, "bpftrace_py.request", span_id_text(request->span).text);
	put_number(message, "bpftrace_py.unfinished", record->cut);
	put_number(message, "bpftrace_py.omitted_operations",
		   operations -
			   MIN(operations, MIN(request->operation_count, MOST_OPERATION_SPANS)));
	put_number(message, "bpftrace_py.omitted_calls",
		   source->calls ? source->calls->omitted : 0);
	if (request_is_error(record)) {
		AUTO_FREE char *code = must_format("%u", record->status);

		put_text(message, "error.type", record->status >= 500 ? code : "_OTHER");

		size_t status = message_open(message, SPAN_STATUS);

		message_number(message, STATUS_CODE, STATUS_ERROR);
		message_close(message, status);
	}
	message_close(message, span);
}

static void put_peer(struct message *message, const char *peer)
{
	const char *colon = peer ? strrchr(peer, ':') : NULL;
	bool has_port = colon && colon[1] && !colon[1 + strspn(colon + 1, "0123456789")];
	int brackets = has_port && *peer == '[' && colon[-1] == ']';
	AUTO_FREE char *host = has_port ? must_format("%.*s", (int)(colon - peer) - 2 * brackets,
						      peer + brackets) :
					  NULL;

	put_text(message, "server.address", host ? host : peer);
	put_number(message, "server.port", has_port ? strtoul(colon + 1, NULL, 10) : 0);
}

static void write_operation(struct message *message, const struct span_source *source,
			    const struct operation *operation)
{
	const struct listed_request *request = source->request;
	bool is_task = operation->kind == OPERATION_TASK;
	AUTO_FREE char *name =
		is_task ? must_format("send %s", operation->text) : first_word(operation->text);
	size_t span = open_span(message, source,
				(struct span){ operation_id(request, operation),
					       id_in(request, request->span),
					       *name ? name : part_names[operation->kind],
					       KIND_OF_CLIENT, operation->start, operation->end });

	if (is_task) {
		put_text(message, "messaging.system", "celery");
		put_text(message, "messaging.operation.type", "send");
		put_text(message, "messaging.destination.name", operation->text);
	} else if (operation->kind == OPERATION_HTTP) {
		put_text(message, "http.request.method", name);
		put_text(message, *after_word(operation->text) == '/' ? "url.path" : "url.full",
			 after_word(operation->text));
	} else {
		put_text(message, "db.system.name",
			 operation->kind == OPERATION_SQL ? "other_sql" : "redis");
		put_text(message, "db.operation.name", name);
		put_text(message, "db.query.text", operation->text);
	}
	put_peer(message, operation->peer);
	put_place(message, operation->place.function, operation->place.file, operation->place.line);
	message_close(message, span);
}

static int compare_durations(const void *first, const void *second)
{
	const struct operation *a = *(const void *const *)first, *b = *(const void *const *)second;

	return COMPARE(b->end - b->start, a->end - a->start) ?: COMPARE(a->index, b->index);
}

static void write_operations(struct message *message, const struct span_source *source)
{
	size_t count = source->request->operation_count;
	AUTO_FREE const void **longest = must_allocate((count + 1) * sizeof(void *));

	for (size_t i = 0; i < count; i++)
		longest[i] = &source->request->operations[i].operation;
	if (count > MOST_OPERATION_SPANS)
		SORT(longest, count, compare_durations);
	for (size_t i = 0; i < MIN(count, MOST_OPERATION_SPANS); i++)
		write_operation(message, source, longest[i]);
}

static void write_call(struct message *message, const struct span_source *source,
		       const struct served_call *call)
{
	const struct listed_request *request = source->request;
	const struct symbol *symbol = call->symbol;
	AUTO_FREE char *title = symbol_title(symbol);
	AUTO_FREE char *function = must_format("%s.%s", symbol->module, symbol->name);
	u64 parent = request->span;

	for (size_t i = 0; i < source->calls->count; i++)
		parent = source->calls->calls[i].id == call->parent ? call->parent : parent;

	size_t span = open_span(message, source,
				(struct span){ id_in(request, call->id), id_in(request, parent),
					       title, KIND_OF_INTERNAL, call->start, call->end });

	put_place(message, function, symbol->file, symbol->line);
	put_number(message, "thread.id", call->tid);
	message_close(message, span);
}

void spans_write(struct message *message, const struct span_source *source)
{
	size_t start = message_open(message, RESOURCE_SPANS_SCOPE_SPANS);
	size_t scope = message_open(message, SCOPE_SPANS_SCOPE);

	message_text(message, SCOPE_NAME, "bpftrace-py");
	message_text(message, SCOPE_VERSION, PROGRAM_VERSION);
	message_close(message, scope);
	write_request(message, source);
	write_operations(message, source);
	for (size_t i = 0; source->calls && i < source->calls->count; i++)
		write_call(message, source, &source->calls->calls[i]);
	message_close(message, start);
}

/* A request and its operations, and how a trace holds them: as slices with these arguments. */
#pragma once

#include "request_notes.h"
#include "trace/sink.h"

#define MAX_OPERATIONS 1000 /* that are listed for one request */
#define CAUSE_LINES 3

/* Marks of CATEGORY_SERVING. The first two are on a thread, for what it does from then on. */
#define MARK_SERVING "serves a request"
#define MARK_SERVED "serves none"
#define MARK_RUNNING "still running" /* it has the arguments of the slice that it is in, so far */
#define REQUESTS_TRACK "requests"
#define OPERATIONS_TRACK "operations"
#define ROUTES_TRACK "routes"
#define MARK_ROUTE "requests not kept"

/* X(part, its name in JSON, in text). Each moment of a request is in one. */
/* clang-format off */
#define EACH_PART(X) \
	X(PART_SQL, "sql", "queries") X(PART_HTTP, "http", "outgoing calls") \
	X(PART_CACHE, "cache", "cache commands") X(PART_TASK, "task", "tasks sent") \
	X(PART_SOCKET, "socket", "other network waits") X(PART_SLEEP, "sleep", "sleep") \
	X(PART_LOCK, "lock", "locks") X(PART_CPU, "cpu", "CPU") X(PART_GIL, "gil", "the GIL") \
	X(PART_GC, "gc", "garbage collection") X(PART_LOOP, "loop", "a blocked loop") \
	X(PART_PREEMPTED, "preempted", "waiting for a CPU") X(PART_WAIT, "wait", "other waits") \
	X(PART_AWAIT, "await", "other awaits")
#define PART_ID(part, name, title) part,
/* clang-format on */

/* The first are the kinds of operation. */
enum part {
	EACH_PART(PART_ID) PARTS
};

#define LISTED_KINDS (OPERATION_TASK + 1)

extern const char *const part_names[PARTS], *const part_titles[PARTS];

/* In all of these, strings are owned and valid UTF-8, and any may be NULL but a name or a text. */
struct place {
	char *function, *file;
	u32 line;
};

struct cause {
	enum part part;
	char *name, *peer;
	char *by; /* the request that blocked the loop */
	u64 total;
	struct hot_line {
		struct place place;
		u64 total; /* from samples, where nothing better is known */
	} lines[CAUSE_LINES];
	size_t line_count;
};

/* As a traceparent has them. All zero if there is none. */
struct trace_context {
	u64 trace[2], parent;
};

struct operation {
	u64 request; /* its span id */
	u32 index;
	enum operation_kind kind;
	char *text, *peer, *link;
	struct trace_context context;
	struct place place;
	u64 start, end;
	bool cut;
};

struct request_record {
	u64 span;
	struct trace_context context; /* with a trace id even if none came */
	char *name, *route;
	char *target; /* the name that its client would give it */
	char *link;
	u32 pid, status;
	bool failed;
	bool cut; /* its end wasn't seen */
	u64 start, end, cpu;
	u64 counts[LISTED_KINDS]; /* of its operations, listed or not */
	struct cause *causes;	  /* longest first */
	size_t cause_count, cause_capacity;
};

struct hex_id {
	char text[33];
};

struct hex_id span_id_text(u64 span);
struct hex_id trace_id_text(const struct trace_context *context);
/* 0 unless it is 16 hex digits. `text` may be NULL. */
u64 span_id_parse(const char *text);
/* All zero for a header that is malformed, by the W3C's rules. */
struct trace_context traceparent_parse(const char *header);

/* The id of the request that a slice or a mark is about, or 0. */
u64 arguments_span(struct arguments arguments);
void arguments_add_span(struct arguments *arguments, u64 span);

struct arguments request_to_arguments(const struct request_record *request);
struct arguments operation_to_arguments(const struct operation *operation);
/* These two leave the times that a slice has, and the pid, to the caller. False if it is none. */
bool request_from_arguments(struct request_record *request, struct arguments arguments, u64 end);
bool operation_from_arguments(struct operation *operation, struct arguments arguments);

static inline bool request_is_error(const struct request_record *request)
{
	return request->failed || request->status >= 500;
}

u64 request_time_in(const struct request_record *request, enum part part);
void request_clear_causes(struct request_record *request);
void request_clear(struct request_record *request);
void operation_clear(struct operation *operation);

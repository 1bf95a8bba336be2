/* A trace in Chrome's JSON. Its events may be in any order, so they are all kept in memory. */
#pragma once

#include <json-c/json.h>
#include <uthash.h>

#include "formats/meter.h"
#include "trace/sink.h"

#define CHROME_MOST_EVENTS 20000000
#define CHROME_PARAMETER "args." /* begins the name of an ARGUMENT_PARAMETER */
#define CHROME_LATEST_NS 2200000000000000000ULL

/* Events with equal times are played in this order. */
enum chrome_kind {
	CHROME_BEFORE, /* a point that belongs to the next slice */
	CHROME_SLICE,
	CHROME_POINT,
	CHROME_VALUE,
	CHROME_LOSS,
	CHROME_CUT_CALL, /* a suspended call is cut at `end`; `time` is only its place in the order
			  */
	CHROME_SAMPLE,
	/* These exist only until chrome_arrange() pairs them into slices. */
	CHROME_BEGIN,
	CHROME_END,
};

struct chrome_event {
	s64 time, end;
	const struct symbol *symbol;
	struct arguments arguments;
	union {
		u64 flow;
		double value;
		struct sample *sample; /* owned; its frames follow it */
		u64 suspended_for;     /* if it joins */
	};
	u32 order; /* in the file */
	u8 kind, step, cut;
	bool joins;
	u32 resumes, suspends; /* 1 + the file's slot for the call, or 0 */
};

struct chrome_track {
	char *key;
	struct track_info info;
	struct chrome_event *events;
	size_t count, capacity;
	UT_hash_handle hh;
};

struct chrome_process {
	char *key;
	struct process_info *info;
	UT_hash_handle hh;
};

struct chrome {
	struct symbols *symbols;
	struct chrome_process *processes;
	struct chrome_track *tracks;
	u32 events, synthetic_ids;
	s64 first, last;
	s64 base; /* if has_base, adding this gives CLOCK_REALTIME */
	bool has_base;
	int fault; /* why reading stopped early: -EPIPE, -EBADMSG or -E2BIG */
	u64 skipped, lost_arguments, bad_times;
	char *bad_time; /* the first of those, for a message */
	bool ours;	/* we wrote it, so the header is set, but for `realtime` */
	struct trace_header header;
	const struct symbol **sampled; /* by the numbers that samples use */
	size_t sampled_count, sampled_capacity;
};

/*
 * -ENOEXEC if it isn't Chrome JSON, -ENODATA if it has no events, -EDOM if none has a good time.
 * The caller always frees *chrome.
 */
int chrome_load(int fd, struct symbols *symbols, struct meter *meter, struct chrome **chrome);
void chrome_free(struct chrome *chrome);

/* The text of a member of any type, or "". */
static inline const char *chrome_text(json_object *event, const char *key)
{
	const char *text = json_object_get_string(json_object_object_get(event, key));

	return text ? text : "";
}

/* NULL if it has none. */
static inline json_object *chrome_arguments(json_object *event)
{
	json_object *arguments = json_object_object_get(event, "args");

	return json_object_is_type(arguments, json_type_object) ? arguments : NULL;
}

/* chrome_own.c: what the files that we write have besides Chrome's fields. */

void chrome_take_producer(struct chrome *chrome, json_object *event);
void chrome_take_track(struct track_info *info, json_object *event);
/* Sets the symbol, unless it is another tool's. Removes the arguments that stood for other fields.
 */
void chrome_take_own(struct chrome *chrome, json_object *event, struct chrome_event *parsed);
void chrome_take_sampled_symbol(struct chrome *chrome, json_object *event);
/* NULL if it is damaged. */
struct sample *chrome_take_sample(struct chrome *chrome, json_object *event, s64 time);
u32 chrome_slot(json_object *event, const char *key);

/* Counts a member that should have been a time. */
void chrome_note_bad_time(struct chrome *chrome, const char *name, const char *key,
			  json_object *value);
void chrome_add(struct chrome *chrome, json_object *event);
/* Pairs begins with ends, sorts each track, and makes every time positive. */
void chrome_arrange(struct chrome *chrome);
void chrome_play(const struct chrome *chrome, struct sink *sink);

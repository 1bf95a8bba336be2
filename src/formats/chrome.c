/* Reads the outer document: an array of events, or an object that has one. */
#include "formats/chrome.h"

#include <string.h>

#include "base/cleanup.h"
#include "base/json.h"
#include "base/memory.h"
#include "formats/json_stream.h"

/* A Unix time in 2001. A clock that started at boot never reaches it. */
#define EARLIEST_UNIX_NS 1000000000000000000LL

/* The closing bracket may be missing, as in a file that is still being written. */
static int read_events(struct chrome *chrome, struct json_stream *stream)
{
	while (!json_stream_take(stream, ']') && json_stream_peek(stream) != EOF) {
		AUTO_JSON json_object *event = NULL;
		int result = chrome->events < CHROME_MOST_EVENTS ?
				     json_stream_value(stream, &event) :
				     -E2BIG;

		if (result < 0)
			return result;
		chrome_add(chrome, event);
		json_stream_take(stream, ',');
	}
	return 0;
}

static void take_base(struct chrome *chrome, json_object *value)
{
	s64 base = json_object_get_int64(value);
	double real = json_object_get_double(value);

	if (real > -4.0 * EARLIEST_UNIX_NS && real < 4.0 * EARLIEST_UNIX_NS &&
	    (base || json_object_is_type(value, json_type_int))) {
		chrome->base = base;
		chrome->has_base = true;
	} else {
		chrome_note_bad_time(chrome, "the file", "baseTimeNanoseconds", value);
	}
}

/* Only a member of a member is parsed whole, since VizTracer's file_info can be large. */
static int read_members(struct chrome *chrome, struct json_stream *stream, u32 depth,
			bool *has_events)
{
	int result = 0;

	while (result >= 0 && !json_stream_take(stream, '}') && json_stream_peek(stream) != EOF) {
		AUTO_JSON json_object *key = NULL;
		AUTO_JSON json_object *value = NULL;

		result = json_stream_peek(stream) == '"' ? json_stream_value(stream, &key) :
							   -EBADMSG;
		if (result < 0 || !json_stream_take(stream, ':'))
			return result < 0		       ? result :
			       json_stream_peek(stream) == EOF ? -EPIPE :
								 -EBADMSG;

		const char *name = json_object_get_string(key);

		if (!depth && !strcmp(name, "traceEvents") && json_stream_take(stream, '[')) {
			*has_events = true;
			result = read_events(chrome, stream);
		} else if (depth < 2 && json_stream_take(stream, '{')) {
			result = read_members(chrome, stream, depth + 1, has_events);
		} else if ((result = json_stream_value(stream, &value)) >= 0 &&
			   !strcmp(name, "baseTimeNanoseconds")) {
			take_base(chrome, value);
		}
		json_stream_take(stream, ',');
	}
	return result;
}

int chrome_load(int fd, struct symbols *symbols, struct meter *meter, struct chrome **loaded)
{
	struct chrome *chrome = *loaded = must_allocate(sizeof(*chrome));
	struct json_stream *stream = json_stream_new(fd, meter);
	bool is_array = json_stream_take(stream, '['), has_events = false;

	*chrome = (struct chrome){ symbols, .first = INT64_MAX, .last = INT64_MIN };
	if (is_array)
		chrome->fault = read_events(chrome, stream);
	else if (json_stream_take(stream, '{'))
		chrome->fault = read_members(chrome, stream, 0, &has_events);
	if (!chrome->fault && json_stream_peek(stream) != EOF) /* as from `cat a.json b.json` */
		chrome->fault = -EBADMSG;
	if (!chrome->fault || json_stream_fault(stream) == -ENOMEM)
		chrome->fault = json_stream_fault(stream);
	json_stream_free(stream);
	if (chrome->fault == -E2BIG || chrome->fault == -ENOMEM)
		return chrome->fault;
	if (!chrome->events && chrome->bad_times)
		return -EDOM;
	if (!chrome->events && !chrome->ours)
		return has_events || (is_array && !chrome->skipped && !chrome->fault) ? -ENODATA :
											-ENOEXEC;
	/* Before 2.4, torch.profiler has no base, and uses Unix times. */
	if (chrome->first > EARLIEST_UNIX_NS) {
		chrome->base = 0;
		chrome->has_base = true;
	}
	chrome_arrange(chrome);
	return 0;
}

void chrome_free(struct chrome *chrome)
{
	if (!chrome)
		return;

	struct chrome_process *process = chrome->processes;
	struct chrome_track *track = chrome->tracks;

	HASH_CLEAR(hh, chrome->processes);
	HASH_CLEAR(hh, chrome->tracks);
	while (track) {
		while (track->count) {
			struct chrome_event *event = &track->events[--track->count];

			arguments_clear(&event->arguments);
			free(event->kind == CHROME_SAMPLE ? event->sample : NULL);
		}
		free(track->events);
		free((char *)track->info.name);
		free(track->key);
		free(TAKE(track, track->hh.next));
	}
	while (process) {
		process_info_release(process->info);
		free(process->key);
		free(TAKE(process, process->hh.next));
	}
	free(chrome->sampled);
	free(chrome->bad_time);
	free(chrome);
}

/* Parses each of Chrome's events, and adds it to its track. */
#include <string.h>

#include "base/cleanup.h"
#include "base/memory.h"
#include "base/utf8.h"
#include "formats/chrome.h"

/* A pid or tid that is a word, or too large, gets an id above any real one. */
#define FIRST_SYNTHETIC_ID 9000000

static char *clean(const char *text)
{
	return utf8_clean_within(text, strlen(text), LONGEST_TEXT);
}

void chrome_note_bad_time(struct chrome *chrome, const char *name, const char *key,
			  json_object *value)
{
	AUTO_FREE char *text = must_format("%.60s, whose %s is %.30s", name, key,
					   json_object_to_json_string(value));

	if (!chrome->bad_times++)
		chrome->bad_time = clean(text);
}

/* Parses the text, because a double can't hold a Unix time to the nanosecond. */
static bool read_time(struct chrome *chrome, json_object *event, const char *key, s64 *ns)
{
	const char *text = chrome_text(event, key);
	char *end;
	long double value = strtold(text, &end) * 1000;
	long double least = !strcmp(key, "dur") ? 0 : -(long double)CHROME_LATEST_NS;

	if (end == text || *end || !(value >= least && value < CHROME_LATEST_NS)) {
		AUTO_FREE char *name = must_format("'%.50s'", chrome_text(event, "name"));

		chrome_note_bad_time(chrome, name, key, json_object_object_get(event, key));
		return false;
	}
	*ns = (s64)(value + (value < 0 ? -0.5L : 0.5L));
	return true;
}

/* Kineto's first GPU is process 0. No thread can be. */
static u32 number_of(struct chrome *chrome, const char *id, bool is_pid)
{
	char *end;
	double number = strtod(id, &end); /* a file that went through a table may have 5.0 */

	return *id && !*end && number >= !is_pid && number <= INT32_MAX && number == (u32)number ?
		       (u32)number :
		       FIRST_SYNTHETIC_ID + chrome->synthetic_ids++;
}

static struct process_info *process_of(struct chrome *chrome, json_object *event)
{
	const char *id = chrome_text(event, "pid");
	struct chrome_process *process;

	HASH_FIND_STR(chrome->processes, id, process);
	if (!process) {
		u32 serial = chrome->ours ?
				     json_object_get_int(json_object_object_get(event, "serial")) :
				     0;

		process = must_allocate(sizeof(*process));
		process->key = must_copy(id);
		process->info =
			process_info_new(serial ? serial : HASH_COUNT(chrome->processes) + 1,
					 number_of(chrome, id, true));
		process->info->name = clean(id);
		HASH_ADD_KEYPTR(hh, chrome->processes, process->key, strlen(id), process);
	}
	return process->info;
}

static struct chrome_track *track_of(struct chrome *chrome, json_object *event,
				     enum track_kind kind, const char *id, const char *name)
{
	struct process_info *process = process_of(chrome, event);
	AUTO_FREE char *key = must_format("%llu %u %s", process->serial, kind, id);
	struct chrome_track *track;

	HASH_FIND_STR(chrome->tracks, key, track);
	if (!track) {
		track = must_allocate(sizeof(*track));
		track->key = TAKE_POINTER(key);
		track->info = (struct track_info){
			process, kind == TRACK_OF_THREAD ? number_of(chrome, id, false) : 0,
			clean(name), kind
		};
		HASH_ADD_KEYPTR(hh, chrome->tracks, track->key, strlen(track->key), track);
	}
	return track;
}

static struct chrome_track *thread_of(struct chrome *chrome, json_object *event)
{
	return track_of(chrome, event, TRACK_OF_THREAD, chrome_text(event, "tid"),
			chrome_text(event, "tid"));
}

static const char *id_of(json_object *event)
{
	return chrome_text(event, json_object_object_get(event, "id2") ? "id2" : "id");
}

static struct chrome_track *task_of(struct chrome *chrome, json_object *event)
{
	AUTO_FREE char *id = must_format("%s %s", id_of(event), chrome_text(event, "cat"));

	return track_of(chrome, event, TRACK_OF_TASK, id, chrome_text(event, "name"));
}

static bool add_argument(struct arguments *arguments, const char *key, json_object *value,
			 bool ours)
{
	json_type type = json_object_get_type(value);
	const char *text =
		type == json_type_string ?
			json_object_get_string(value) :
			json_object_to_json_string_ext(value, JSON_C_TO_STRING_NOSLASHESCAPE);
	AUTO_FREE char *name = clean(key);
	AUTO_FREE char *clean_text = utf8_clean_within(text, strlen(text), MAX_ARGUMENT_BYTES);
	struct argument argument = { type == json_type_string ? ARGUMENT_TEXT : ARGUMENT_JSON, name,
				     clean_text };
	double real = json_object_get_double(value);

	if (type == json_type_boolean || (type == json_type_int && real < 9.2e18))
		argument =
			(struct argument){ type == json_type_int ? ARGUMENT_NUMBER : ARGUMENT_BOOL,
					   name, NULL, json_object_get_int64(value) };
	if (ours && type == json_type_string &&
	    !strncmp(name, CHROME_PARAMETER, strlen(CHROME_PARAMETER)))
		argument = (struct argument){ ARGUMENT_PARAMETER, name + strlen(CHROME_PARAMETER),
					      clean_text };
	if (type == json_type_double) {
		argument = (struct argument){ ARGUMENT_REAL, name };
		memcpy(&argument.number, &real, sizeof(real));
	}
	return arguments_add(arguments, &argument);
}

static void add_event(struct chrome *chrome, struct chrome_track *track, struct chrome_event parsed)
{
	parsed.order = chrome->events++;
	chrome->first = MIN(chrome->first, parsed.time);
	chrome->last = MAX(chrome->last, MAX(parsed.time, parsed.end));
	GROW(track->events, track->capacity, track->count + 1);
	track->events[track->count++] = parsed;
}

static void add_with_arguments(struct chrome *chrome, struct chrome_track *track,
			       json_object *event, struct chrome_event parsed)
{
	if (chrome_arguments(event)) {
		json_object_object_foreach(chrome_arguments(event), key, value)
			chrome->lost_arguments +=
				!add_argument(&parsed.arguments, key, value,
					      parsed.symbol->category != CATEGORY_FOREIGN);
	}
	add_event(chrome, track, parsed);
}

/* Chrome's newer flows are fields of the slices that they join. */
static void add_slice(struct chrome *chrome, json_object *event, struct chrome_event slice)
{
	bool in = json_object_get_boolean(json_object_object_get(event, "flow_in"));
	bool out = json_object_get_boolean(json_object_object_get(event, "flow_out"));

	add_with_arguments(chrome, thread_of(chrome, event), event, slice);
	if (in || out)
		add_event(chrome, thread_of(chrome, event),
			  (struct chrome_event){ slice.time, slice.end,
						 symbols_foreign(chrome->symbols, "flow", "flow"),
						 .flow = hash_string(chrome_text(event, "bind_id")),
						 .kind = CHROME_POINT,
						 .step = in ? FLOW_STEP : FLOW_START });
}

static void add_flow(struct chrome *chrome, json_object *event, char phase,
		     struct chrome_event point)
{
	point.step = strchr(FLOW_PHASES, phase) - FLOW_PHASES;
	point.flow = hash_string(id_of(event));
	if (point.step == FLOW_END && strcmp(chrome_text(event, "bp"), "e") != 0) {
		point.step = FLOW_END_AT_NEXT;
		point.kind = CHROME_BEFORE;
	}
	add_event(chrome, thread_of(chrome, event), point);
}

static void add_values(struct chrome *chrome, json_object *event, s64 time)
{
	json_object_object_foreach(chrome_arguments(event), key, value) {
		AUTO_FREE char *name =
			chrome->ours ? must_copy(chrome_text(event, "name")) :
				       must_format("%s %s", chrome_text(event, "name"), key);

		if (!value) { /* null is no measurement of 0 */
			chrome->skipped++;
			continue;
		}
		add_event(chrome, track_of(chrome, event, TRACK_OF_COUNTER, name, name),
			  (struct chrome_event){ time, time, .value = json_object_get_double(value),
						 .kind = CHROME_VALUE });
	}
}

static void set_name(const char **name, json_object *event)
{
	free((char *)TAKE(*name, clean(chrome_text(chrome_arguments(event), "name"))));
}

static void add_sample(struct chrome *chrome, json_object *event)
{
	struct chrome_event parsed = { .kind = CHROME_SAMPLE };

	if (!read_time(chrome, event, "at", &parsed.time))
		return;
	parsed.end = parsed.time;
	parsed.sample = chrome_take_sample(chrome, event, parsed.time);
	if (parsed.sample)
		add_event(chrome, thread_of(chrome, event), parsed);
	else
		chrome->skipped++;
}

static void take_metadata(struct chrome *chrome, json_object *event)
{
	const char *what = chrome_text(event, "name");
	struct chrome_event cut = { .kind = CHROME_CUT_CALL,
				    .resumes = chrome_slot(event, "slot") };

	if (!strcmp(what, "process_name")) {
		set_name(&process_of(chrome, event)->name, event);
	} else if (!strcmp(what, "process_labels")) {
		process_info_add_labels(process_of(chrome, event),
					chrome_text(chrome_arguments(event), "labels"));
	} else if (!strcmp(what, "thread_name")) {
		set_name(&thread_of(chrome, event)->info.name, event);
		if (chrome->ours)
			chrome_take_track(&thread_of(chrome, event)->info, event);
	} else if (!strcmp(what, "producer")) {
		chrome_take_producer(chrome, event);
	} else if (chrome->ours && !strcmp(what, "sampled_name")) {
		chrome_take_sampled_symbol(chrome, event);
	} else if (chrome->ours && !strcmp(what, "sample")) {
		add_sample(chrome, event);
	} else if (chrome->ours && !strcmp(what, "cut_call") &&
		   read_time(chrome, event, "after", &cut.time) &&
		   read_time(chrome, event, "at", &cut.end)) {
		add_event(chrome, thread_of(chrome, event), cut);
	}
}

static void take_symbol(struct chrome *chrome, json_object *event, struct chrome_event *parsed)
{
	if (chrome->ours)
		chrome_take_own(chrome, event, parsed);
	if (parsed->symbol)
		return;

	AUTO_FREE char *name = clean(chrome_text(event, "name"));
	AUTO_FREE char *category = clean(chrome_text(event, "cat"));

	parsed->symbol = symbols_foreign(chrome->symbols, *category ? category : "foreign", name);
	if (chrome->ours && parsed->kind == CHROME_SLICE &&
	    json_object_object_get(event, "caller_only"))
		parsed->symbol = symbols_caller(chrome->symbols, parsed->symbol);
}

void chrome_add(struct chrome *chrome, json_object *event)
{
	char phase = *chrome_text(event, "ph");
	s64 time, duration = 0;

	if (phase == 'M') {
		take_metadata(chrome, event);
		return;
	}
	if (!phase || !strchr("XBEbeSFiIRnstfC", phase) ||
	    (phase == 'C' && !chrome_arguments(event))) {
		chrome->skipped++;
		return;
	}
	if (!read_time(chrome, event, "ts", &time) ||
	    (phase == 'X' && !read_time(chrome, event, "dur", &duration)))
		return;

	enum chrome_kind kind = phase == 'X'	     ? CHROME_SLICE :
				strchr("BbS", phase) ? CHROME_BEGIN :
				strchr("EeF", phase) ? CHROME_END :
						       CHROME_POINT;
	struct chrome_event parsed = { time, time + duration, .kind = kind };

	take_symbol(chrome, event, &parsed);
	if (phase == 'C')
		add_values(chrome, event, time);
	else if (strchr("stf", phase))
		add_flow(chrome, event, phase, parsed);
	else if (strchr("XB", phase))
		add_slice(chrome, event, parsed);
	else
		add_with_arguments(chrome,
				   strchr("beSFn", phase) ? task_of(chrome, event) :
							    thread_of(chrome, event),
				   event, parsed);
}

/* Reads what chrome_writer.c adds to Chrome's events. It is no more trusted than the rest. */
#include <string.h>

#include "base/cleanup.h"
#include "base/memory.h"
#include "base/utf8.h"
#include "formats/chrome.h"

static u64 number_of(json_object *event, const char *key)
{
	return MAX(json_object_get_int64(json_object_object_get(event, key)), 0);
}

static bool has(json_object *event, const char *key)
{
	return json_object_object_get(event, key);
}

void chrome_take_producer(struct chrome *chrome, json_object *event)
{
	struct trace_header *header = &chrome->header;
	const char *host = chrome_text(event, "host");
	AUTO_FREE char *clean = utf8_clean_within(host, strlen(host), sizeof(header->host) - 1);

	if (strcmp(chrome_text(chrome_arguments(event), "name"), "bpftrace-py") != 0)
		return;
	chrome->ours = true;
	snprintf(header->host, sizeof(header->host), "%s", clean);
	header->capture = strtoull(chrome_text(event, "capture"), NULL, 16);
	header->boottime = MIN(number_of(event, "boottime"), CHROME_LATEST_NS);
	header->monotonic = MIN(number_of(event, "monotonic"), CHROME_LATEST_NS);
}

void chrome_take_track(struct track_info *info, json_object *event)
{
	const char *kind = chrome_text(event, "track");
	u32 beside = number_of(event, "beside");

	info->lacks_waits |= has(event, "lacks_waits");
	if (beside) {
		info->kind = TRACK_BESIDE_THREAD;
		info->tid = beside;
	} else if (!strcmp(kind, "slices")) {
		info->kind = TRACK_OF_SLICES;
		info->tid = 0;
	} else if (!strcmp(kind, "task")) {
		info->kind = TRACK_OF_TASK;
		info->tid = 0;
	}
}

u32 chrome_slot(json_object *event, const char *key)
{
	return has(event, key) ? MIN(number_of(event, key), MAX_SUSPENDED_CALLS) + 1 : 0;
}

/* The name is "NAME (MODULE)", and `module` is given only if it has such a bracket itself. */
static const struct symbol *take_call(struct chrome *chrome, json_object *event, const char *title,
				      u32 category)
{
	json_object *arguments = chrome_arguments(event);
	const char *path = chrome_text(arguments, "file");
	size_t given = strlen(chrome_text(event, "module"));
	const char *bracket = NULL;

	for (const char *at = title; (at = strstr(at, " (")) && strlen(at) >= given + 3; at++)
		bracket = at;
	if (!bracket || bracket[strlen(bracket) - 1] != ')' || !has(arguments, "file"))
		return NULL;

	AUTO_FREE char *name = utf8_clean_within(title, bracket - title, LONGEST_TEXT);
	AUTO_FREE char *module = utf8_clean_within(bracket + 2, strlen(bracket) - 3, LONGEST_TEXT);
	AUTO_FREE char *file = utf8_clean_within(path, strlen(path), LONGEST_TEXT);
	struct symbol call = { 0,
			       number_of(arguments, "line"),
			       category,
			       file,
			       name,
			       module,
			       .qualified = !has(event, "plain"),
			       .caller_only = has(event, "caller_only"),
			       .is_function = category == CATEGORY_SAMPLE,
			       .origin = category == CATEGORY_SAMPLE ?
						 number_of(event, "origin") % ORIGIN_COUNT :
						 0 };

	json_object_object_del(arguments, "file");
	json_object_object_del(arguments, "line");
	return symbols_intern(chrome->symbols, &call);
}

static const struct symbol *take_symbol(struct chrome *chrome, json_object *event, const char *text,
					bool may_be_function)
{
	u32 category = has(event, "foreign") ? CATEGORY_FOREIGN : 0;

	while (category < CATEGORY_FOREIGN &&
	       strcmp(chrome_text(event, "cat"), category_name(category)) != 0)
		category++;
	if (category < ORIGIN_COUNT || category == CATEGORY_NATIVE ||
	    (category == CATEGORY_SAMPLE && has(event, "origin")))
		return may_be_function ? take_call(chrome, event, text, category) : NULL;

	AUTO_FREE char *name = utf8_clean_within(text, strlen(text), LONGEST_TEXT);

	return category < CATEGORY_FOREIGN ? symbols_label(chrome->symbols, category, name) : NULL;
}

static enum cut take_cut(json_object *arguments)
{
	enum cut cut = CUT_BOTH;

	while (cut && strcmp(chrome_text(arguments, "cut"), cut_name(cut)) != 0)
		cut--;
	if (cut)
		json_object_object_del(arguments, "cut");
	return cut;
}

void chrome_take_own(struct chrome *chrome, json_object *event, struct chrome_event *parsed)
{
	parsed->symbol = take_symbol(chrome, event, chrome_text(event, "name"),
				     parsed->kind == CHROME_SLICE);
	if (parsed->kind != CHROME_SLICE)
		return;
	if (!has(event, "foreign") && !strcmp(chrome_text(event, "cat"), LOSS_CATEGORY))
		parsed->kind = CHROME_LOSS;
	parsed->cut = take_cut(chrome_arguments(event));
	if (!parsed->symbol || !symbol_is_call(parsed->symbol) || parsed->symbol->caller_only)
		return;
	parsed->resumes = chrome_slot(event, "resumes");
	parsed->suspends = chrome_slot(event, "suspends");
	parsed->joins = has(event, "suspended_ns");
	parsed->suspended_for = number_of(event, "suspended_ns");
}

void chrome_take_sampled_symbol(struct chrome *chrome, json_object *event)
{
	GROW(chrome->sampled, chrome->sampled_capacity, chrome->sampled_count + 1);
	chrome->sampled[chrome->sampled_count++] =
		take_symbol(chrome, event, chrome_text(event, "title"), true);
}

static const struct symbol *sampled_symbol(const struct chrome *chrome, json_object *number)
{
	u64 index = json_object_get_int64(number);

	return index < chrome->sampled_count ? chrome->sampled[index] : NULL;
}

struct sample *chrome_take_sample(struct chrome *chrome, json_object *event, s64 time)
{
	json_object *frames = json_object_object_get(event, "frames"),
		    *wait = json_object_object_get(event, "wait");
	size_t depth = json_object_is_type(frames, json_type_array) ?
			       json_object_array_length(frames) / 2 :
			       0;
	u64 period = number_of(event, "period_ns"), count = number_of(event, "count");

	if (!depth || depth > SAMPLE_DEEPEST || !sample_is_sound(time, period, count))
		return NULL;

	AUTO_FREE struct sample *sample =
		must_allocate(sizeof(*sample) + depth * sizeof(struct sample_frame));

	*sample = (struct sample){ time,
				   period,
				   count,
				   wait ? sampled_symbol(chrome, wait) : NULL,
				   has(event, "holds_gil"),
				   has(event, "beside_calls"),
				   depth,
				   (void *)(sample + 1),
				   { number_of(event, "site"), number_of(event, "live_bytes"),
				     number_of(event, "bytes_before"),
				     number_of(event, "allocated_bytes") } };
	for (size_t i = 0; i < depth; i++) {
		const struct symbol *symbol =
			sampled_symbol(chrome, json_object_array_get_idx(frames, 2 * i));

		if (!symbol || symbol->caller_only ||
		    !(symbol_is_call(symbol) || symbol_is_sampled(symbol)))
			return NULL;
		sample->frames[i] = (struct sample_frame){
			symbol, json_object_get_int64(json_object_array_get_idx(frames, 2 * i + 1))
		};
	}
	return !wait || (sample->wait && symbol_is_wait(sample->wait)) ? TAKE_POINTER(sample) :
									 NULL;
}

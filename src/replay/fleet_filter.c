#include "replay/fleet_filter.h"

#include <fnmatch.h>
#include <string.h>

#include "base/cleanup.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/parse.h"
#include "base/system.h"
#include "perfetto/perfetto.h"
#include "trace/labels.h"

void texts_add(struct texts *texts, const char *text)
{
	GROW(texts->entries, texts->capacity, texts->count + 1);
	texts->entries[texts->count++] = text;
}

static struct texts copy_texts(const struct texts *texts)
{
	struct texts copy = { 0 };

	for (size_t i = 0; i < texts->count; i++)
		texts_add(&copy, texts->entries[i]);
	return copy;
}

int fleet_filter_narrow(struct fleet_filter *copy, const struct fleet_filter *filter,
			const char *side)
{
	const char *dots = strstr(side, "..");
	AUTO_FREE char *from = must_format("%.*s", dots ? (int)(dots - side) : 0, side);
	u64 since, until;

	*copy = (struct fleet_filter){ filter->since, filter->until, copy_texts(&filter->hosts),
				       copy_texts(&filter->labels) };
	if (strchr(side, '=')) {
		texts_add(&copy->labels, side);
		return 0;
	}
	if (!dots || parse_moment(from, &since) < 0 || parse_moment(dots + 2, &until) < 0 ||
	    until <= since)
		return -EINVAL;
	copy->since = MAX(copy->since, since);
	copy->until = MIN(copy->until ?: until, until);
	return 0;
}

void fleet_filter_clear(struct fleet_filter *filter)
{
	free(filter->hosts.entries);
	free(filter->labels.entries);
}

static bool passes_time(const struct fleet_filter *filter, u64 seconds)
{
	return seconds >= filter->since && (!filter->until || seconds < filter->until);
}

static bool passes_host(const struct fleet_filter *filter, const char *host)
{
	bool any = !filter->hosts.count;

	for (size_t i = 0; i < filter->hosts.count; i++)
		any |= !fnmatch(filter->hosts.entries[i], host, FNM_NOESCAPE);
	return any;
}

bool fleet_filter_passes_index(const struct fleet_filter *filter, const char *trace)
{
	AUTO_FREE char *path = must_format("%s" TRACE_INDEX_SUFFIX, trace);
	AUTO_JSON json_object *index = json_object_from_file(path);
	const char *start = json_string_at(index, "start"), *host = json_string_at(index, "host");
	u64 seconds;

	/* A rule's labels are those of all its processes. */
	for (size_t i = 0; i < filter->labels.count; i++) {
		const char *label = filter->labels.entries[i], *value = strchr(label, '=') + 1;
		AUTO_FREE char *key = must_format("%.*s", (int)(value - 1 - label), label);
		const char *own = json_string_at(json_object_object_get(index, "labels"), key);

		if (own && strcmp(own, value) != 0)
			return false;
	}
	return (!start || parse_moment(start, &seconds) < 0 || passes_time(filter, seconds)) &&
	       (!host || !*host || passes_host(filter, host));
}

bool fleet_filter_passes_header(const struct fleet_filter *filter,
				const struct trace_header *header)
{
	/* A trace that was merged from several hosts names none. */
	return passes_time(filter, header->realtime / NS_PER_S) &&
	       (!*header->host || passes_host(filter, header->host));
}

bool fleet_filter_passes_process(const struct fleet_filter *filter,
				 const struct process_info *process, const char *host)
{
	AUTO_FREE char *labels = labels_for_fleet(process, host);
	AUTO_FREE char *own_host = labels_value(labels, "host");
	bool passes = passes_host(filter, own_host);

	for (size_t i = 0; i < filter->labels.count; i++)
		passes &= labels_have(labels, filter->labels.entries[i]);
	return passes;
}

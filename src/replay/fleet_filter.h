/* Picks among a fleet's traces by when they began, and among their processes by host and label. */
#pragma once

#include "trace/sink.h"

struct texts {
	const char **entries;
	size_t count, capacity;
};

struct fleet_filter {
	u64 since, until;   /* in seconds since 1970; `until` is 0 for no end, and isn't included */
	struct texts hosts; /* globs, of which one must match */
	struct texts labels; /* each is KEY=VALUE, and all must be there */
};

void texts_add(struct texts *texts, const char *text);

static inline bool fleet_filter_picks_processes(const struct fleet_filter *filter)
{
	return filter->hosts.count || filter->labels.count;
}

static inline bool fleet_filter_is_set(const struct fleet_filter *filter)
{
	return filter->since || filter->until || fleet_filter_picks_processes(filter);
}

/* A copy with one side of a --diff added: KEY=VALUE or FROM..TO. Fails with -EINVAL. */
int fleet_filter_narrow(struct fleet_filter *copy, const struct fleet_filter *filter,
			const char *side);
void fleet_filter_clear(struct fleet_filter *filter);

/* False if the index beside the trace shows that nothing in it is wanted. */
bool fleet_filter_passes_index(const struct fleet_filter *filter, const char *trace);
bool fleet_filter_passes_header(const struct fleet_filter *filter,
				const struct trace_header *header);
/* `host` is that of its trace. */
bool fleet_filter_passes_process(const struct fleet_filter *filter,
				 const struct process_info *process, const char *host);

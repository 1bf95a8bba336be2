/* A sink that passes on part of the stream, as a capture with the same filter would have. */
#pragma once

#include "trace/sink.h"

struct filter_sink_options {
	const struct filter *filter;
	u64 from, to;
	const u32 *pids; /* an empty list keeps every process */
	size_t pid_count;
	bool find_sources;	 /* read missing function sources from this host's files */
	struct symbols *symbols; /* of the stream, to mark callers as `caller_only`; or NULL */
	bool only_memory;	 /* and counters */
};

/* What the sink found in the stream, for warnings about options that had no effect. */
struct filter_sink_findings {
	u64 matched_rules, sources_over_limit;
	bool any_process, plain_names;
};

/* It leaves `duration` to duration_filter.h. The caller still owns and finishes `next`. `findings`
 * may be NULL. */
struct sink *filter_sink_new(struct sink *next, const struct filter_sink_options *options,
			     struct filter_sink_findings *findings);

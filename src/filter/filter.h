/* Turns filter expressions into the program that include/matcher.h runs. */
#pragma once

#include "base/error.h"
#include "matcher.h"

struct limits {
	u32 max_depth;
	u64 min_duration;
};

struct rule {
	enum rule_kind kind;
	const char *text;
	struct limits limits; /* a trigger's */
	u64 only_call;	      /* if set, a start or stop acts at that call alone; the first is 1 */
	bool in_each_process; /* calls are counted so, and it acts on that process alone */
};

struct filter_builder {
	struct filter filter;
	struct rule rules[FILTER_RULES];
	u32 tests, pattern_bytes;
	u32 request_start; /* the first test of those on a request's name */
	bool names_a_request;
	bool names_a_class; /* a func pattern is qualified, and some sources lack classes */
};

/* Starts with a filter that accepts every call. */
void filter_init(struct filter_builder *builder);

/* Adds an expression that every call must pass. */
int filter_add(struct filter_builder *builder, const char *expression, struct error *error);
/* Adds patterns of which every call must match one, whatever --include accepts. */
int filter_add_any(struct filter_builder *builder, const char *const *patterns, size_t count,
		   struct error *error);
/* `text` is a pattern, or for a trigger an expression. It isn't copied. */
int filter_add_rule(struct filter_builder *builder, enum rule_kind kind, const char *text,
		    struct error *error);

/* A pattern may match either of these. */
bool filter_passes_request(const struct filter_builder *builder, const char *name,
			   const char *route);

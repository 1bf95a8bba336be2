/*
 * Several of a daemon's rules may record one process at once, and a sum over them would count it
 * for each. So of rules that have done that, only one counts for each kind of figure.
 */
#pragma once

#include <uthash.h>

#include "trace/tracks.h"

enum figure_kind {
	FIGURE_TIME, /* calls and samples */
	FIGURE_REQUESTS,
	FIGURE_MEMORY,
	FIGURES,
};

struct summed {
	u32 figures; /* a bit for each that a view adds up */
	enum preference {
		PREFER_SAMPLES,	 /* they cover a process without gaps */
		PREFER_CALLS,	 /* for a view that samples can't give */
		PREFER_REQUESTS, /* for the time of chosen requests */
	} preference;
};

struct rule_amounts {
	u64 samples, calls, requests, allocations;
};

struct recorded_rule {
	char *name;
	struct rule_amounts amounts;
	u64 latest;			 /* when its last trace began, if the caller knows */
	struct recorded_rule **overlaps; /* those that had one of its processes at the same time */
	size_t overlap_count, overlap_capacity;
	const struct recorded_rule *replaced_by[FIGURES]; /* NULL if this one counts */
	double weight;					  /* while one is being chosen */
	UT_hash_handle hh;
};

struct rule_choice {
	struct recorded_rule *rules;
	size_t count;
};

#define FOR_EACH_RULE(rule, choice) \
	for (struct recorded_rule * (rule) = (choice)->rules; (rule); (rule) = (rule)->hh.next)

/* Adds it if it is new. NULL if the name is empty. */
struct recorded_rule *rule_choice_find(struct rule_choice *choice, const char *name);
void rule_choice_add_overlap(struct rule_choice *choice, const char *name, const char *other);
/* Returns whether more overlaps could change the outcome. */
bool rule_choice_decide(struct rule_choice *choice, struct summed summed);
/* Tells the user what is left out. */
void rule_choice_announce(const struct rule_choice *choice);
bool rule_choice_leaves_out(const struct rule_choice *choice, const char *name,
			    enum figure_kind figure);
void rule_choice_clear(struct rule_choice *choice);

enum figure_kind figure_of_track(const struct track_info *track);

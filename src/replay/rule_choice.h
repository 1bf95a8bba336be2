/*
 * Several of a daemon's rules may record one process at once, and a sum over them would count it
 * for each. So of rules that have done that, only one counts for each kind of figure.
 */
#pragma once

#include "trace/tracks.h"

#define MOST_CHOSEN_RULES 64 /* any more all count */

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

struct rule_choice {
	struct recorded_rule {
		char *name;
		struct rule_amounts amounts;
		/* A bit for each rule that had one of its processes at the same time. */
		u64 overlaps;
		/* One more than a rule's index, or 0 if this one counts. */
		size_t replaced_by[FIGURES];
	} rules[MOST_CHOSEN_RULES];
	size_t count;
};

/* Adds it if it is new. NULL if the name is empty, or there is no room. */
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

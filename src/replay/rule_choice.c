#include "replay/rule_choice.h"

#include <string.h>

#include "base/cleanup.h"
#include "base/error.h"
#include "base/memory.h"
#include "requests/record.h"

static struct recorded_rule *known_rule(const struct rule_choice *choice, const char *name)
{
	struct recorded_rule *rule;

	HASH_FIND_STR(choice->rules, name, rule);
	return rule;
}

struct recorded_rule *rule_choice_find(struct rule_choice *choice, const char *name)
{
	struct recorded_rule *rule = known_rule(choice, name);

	if (rule || !*name)
		return rule;
	rule = must_allocate(sizeof(*rule));
	rule->name = must_copy(name);
	HASH_ADD_KEYPTR(hh, choice->rules, rule->name, strlen(name), rule);
	choice->count++;
	return rule;
}

static void add_overlap(struct recorded_rule *rule, struct recorded_rule *other)
{
	GROW(rule->overlaps, rule->overlap_capacity, rule->overlap_count + 1);
	rule->overlaps[rule->overlap_count++] = other;
}

void rule_choice_add_overlap(struct rule_choice *choice, const char *name, const char *other)
{
	struct recorded_rule *a = rule_choice_find(choice, name),
			     *b = rule_choice_find(choice, other);
	bool is_new = a && b && a != b;

	for (size_t i = 0; is_new && i < a->overlap_count; i++)
		is_new = a->overlaps[i] != b;
	if (!is_new)
		return;
	add_overlap(a, b);
	add_overlap(b, a);
}

/* 0 if it has nothing that could count twice. */
static double weight_of(const struct rule_amounts *has, enum figure_kind figure,
			enum preference preference)
{
	double samples = (double)has->samples, calls = (double)has->calls;

	if (figure == FIGURE_MEMORY)
		return (double)has->allocations;
	if (figure == FIGURE_REQUESTS || preference == PREFER_REQUESTS)
		return (double)has->requests;
	return preference == PREFER_CALLS ? calls + samples / 0x1p64 : samples + calls / 0x1p64;
}

/* Those within a tenth of the most go by name, or chance would choose between equal rules. */
static struct recorded_rule *find_best(const struct rule_choice *choice)
{
	struct recorded_rule *best = NULL;
	double most = 0;

	FOR_EACH_RULE(rule, choice)
		most = MAX(most, rule->weight);
	FOR_EACH_RULE(rule, choice) {
		if (most > 0 && rule->weight >= most * 0.9 &&
		    (!best || strcmp(rule->name, best->name) < 0))
			best = rule;
	}
	return best;
}

/* Returns how many rules count. */
static size_t decide(struct rule_choice *choice, enum figure_kind figure,
		     enum preference preference)
{
	size_t counted = 0;

	FOR_EACH_RULE(rule, choice) {
		rule->weight = weight_of(&rule->amounts, figure, preference);
		rule->replaced_by[figure] = NULL;
	}
	for (struct recorded_rule *best; (best = find_best(choice)); counted++) {
		best->weight = 0;
		for (size_t i = 0; i < best->overlap_count; i++) {
			if (TAKE(best->overlaps[i]->weight, 0) > 0)
				best->overlaps[i]->replaced_by[figure] = best;
		}
	}
	return counted;
}

bool rule_choice_decide(struct rule_choice *choice, struct summed summed)
{
	bool is_open = false;

	for (enum figure_kind figure = 0; figure < FIGURES; figure++)
		is_open |= summed.figures >> figure & 1 &&
			   decide(choice, figure, summed.preference) > 1;
	return is_open;
}

void rule_choice_announce(const struct rule_choice *choice)
{
	static const char *const names[] = { "calls and samples", "requests", "allocations" };

	FOR_EACH_RULE(rule, choice) {
		for (enum figure_kind figure = 0; figure < FIGURES; figure++) {
			if (rule->replaced_by[figure])
				say("left out the %s of the rule %s, since %s has the same processes. For those, give --label rule=%s",
				    names[figure], rule->name, rule->replaced_by[figure]->name,
				    rule->name);
		}
	}
}

bool rule_choice_leaves_out(const struct rule_choice *choice, const char *name,
			    enum figure_kind figure)
{
	const struct recorded_rule *rule = known_rule(choice, name);

	return rule && rule->replaced_by[figure];
}

void rule_choice_clear(struct rule_choice *choice)
{
	struct recorded_rule *next = choice->rules;

	HASH_CLEAR(hh, choice->rules);
	choice->count = 0;
	while (next) {
		AUTO_FREE struct recorded_rule *rule = TAKE(next, next->hh.next);

		free(rule->name);
		free(rule->overlaps);
	}
}

enum figure_kind figure_of_track(const struct track_info *track)
{
	const char *name = track->tid || track->kind == TRACK_OF_TASK ? "" : track->name;

	if (!strcmp(name, ALLOCATIONS_TRACK) || !strcmp(name, RESIDENT_MEMORY))
		return FIGURE_MEMORY;
	return !strcmp(name, REQUESTS_TRACK) || !strcmp(name, OPERATIONS_TRACK) ||
			       !strcmp(name, ROUTES_TRACK) ?
		       FIGURE_REQUESTS :
		       FIGURE_TIME;
}

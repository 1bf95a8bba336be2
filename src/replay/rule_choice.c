#include "replay/rule_choice.h"

#include <string.h>

#include "base/error.h"
#include "base/memory.h"
#include "requests/record.h"

static size_t index_of(const struct rule_choice *choice, const char *name)
{
	size_t i = 0;

	while (i < choice->count && strcmp(choice->rules[i].name, name) != 0)
		i++;
	return i;
}

struct recorded_rule *rule_choice_find(struct rule_choice *choice, const char *name)
{
	size_t index = index_of(choice, name);

	if (!*name || index == ARRAY_SIZE(choice->rules))
		return NULL;
	if (index == choice->count)
		choice->rules[choice->count++].name = must_copy(name);
	return &choice->rules[index];
}

void rule_choice_add_overlap(struct rule_choice *choice, const char *name, const char *other)
{
	struct recorded_rule *a = rule_choice_find(choice, name),
			     *b = rule_choice_find(choice, other);

	if (a && b && a != b) {
		a->overlaps |= 1ULL << (b - choice->rules);
		b->overlaps |= 1ULL << (a - choice->rules);
	}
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
static size_t find_best(const struct rule_choice *choice, const double *weights)
{
	size_t best = choice->count;
	double most = 0;

	for (size_t i = 0; i < choice->count; i++)
		most = MAX(most, weights[i]);
	for (size_t i = 0; i < choice->count && most > 0; i++) {
		if (weights[i] >= most * 0.9 &&
		    (best == choice->count ||
		     strcmp(choice->rules[i].name, choice->rules[best].name) < 0))
			best = i;
	}
	return best;
}

/* Returns how many rules count. */
static size_t decide(struct rule_choice *choice, enum figure_kind figure,
		     enum preference preference)
{
	double weights[ARRAY_SIZE(choice->rules)];
	size_t counted = 0;

	for (size_t i = 0; i < choice->count; i++) {
		weights[i] = weight_of(&choice->rules[i].amounts, figure, preference);
		choice->rules[i].replaced_by[figure] = 0;
	}
	for (size_t best; (best = find_best(choice, weights)) < choice->count; counted++) {
		weights[best] = 0;
		for (size_t i = 0; i < choice->count; i++) {
			if (weights[i] > 0 && choice->rules[best].overlaps >> i & 1) {
				weights[i] = 0;
				choice->rules[i].replaced_by[figure] = best + 1;
			}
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

	for (const struct recorded_rule *rule = choice->rules; rule < choice->rules + choice->count;
	     rule++) {
		for (enum figure_kind figure = 0; figure < FIGURES; figure++) {
			if (rule->replaced_by[figure])
				say("left out the %s of the rule %s, since %s has the same processes. For those, give --label rule=%s",
				    names[figure], rule->name,
				    choice->rules[rule->replaced_by[figure] - 1].name, rule->name);
		}
	}
}

bool rule_choice_leaves_out(const struct rule_choice *choice, const char *name,
			    enum figure_kind figure)
{
	size_t index = index_of(choice, name);

	return index < choice->count && choice->rules[index].replaced_by[figure];
}

void rule_choice_clear(struct rule_choice *choice)
{
	while (choice->count)
		free(choice->rules[--choice->count].name);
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

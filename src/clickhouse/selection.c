#include "clickhouse/selection.h"

#include <ctype.h>
#include <string.h>

#include "base/cleanup.h"
#include "base/memory.h"
#include "clickhouse/rollup.h"
#include "clickhouse/schema.h"

#define NEARBY_SECONDS 600

struct selector {
	struct clickhouse *server;
	const struct fleet_filter *filter;
	struct rule_choice rules;
};

static char *regex_of(const char *glob)
{
	char *regex = must_allocate(2 * strlen(glob) + 3), *out = stpcpy(regex, "^");

	for (const char *at = glob, *close; *at; at++) {
		if (*at == '*' || *at == '?') {
			out = stpcpy(out, *at == '*' ? ".*" : ".");
		} else if (*at == '[' && at[1] && (close = strchr(at + 2, ']'))) {
			out = stpcpy(out, at[1] == '!' ? "[^" : "[");
			at += 1 + (at[1] == '!');
			out = mempcpy(out, at, close + 1 - at);
			at = close;
		} else {
			out += sprintf(out, "%s%c", ispunct((u8)*at) ? "\\" : "", *at);
		}
	}
	*out = '$';
	return regex;
}

static char *range_from(u64 since, u64 until)
{
	return must_format("started >= toDateTime(%llu) AND started < toDateTime(%llu)", since,
			   until ?: LATEST_SECOND);
}

static void print_hosts(FILE *out, const struct fleet_filter *filter)
{
	for (size_t i = 0; i < filter->hosts.count; i++) {
		AUTO_FREE char *regex = regex_of(filter->hosts.entries[i]);

		fputs(i ? " OR match(host, " : " AND (match(host, ", out);
		clickhouse_print_text(out, regex);
		fputs(i + 1 < filter->hosts.count ? ")" : "))", out);
	}
}

/* For a table of chunks. */
static char *chunks_in(const struct selector *selector, const char *range, enum figure_kind figure)
{
	const struct fleet_filter *filter = selector->filter;
	char *text = NULL;
	size_t size;
	FILE *out = must_have(open_memstream(&text, &size));

	fprintf(out, "(%s)", range);
	print_hosts(out, filter);
	for (size_t i = 0; i < filter->labels.count; i++) {
		fputs(" AND has(labels, ", out);
		clickhouse_print_text(out, filter->labels.entries[i]);
		fputc(')', out);
	}
	FOR_EACH_RULE(rule, &selector->rules) {
		if (figure < FIGURES && rule->replaced_by[figure]) {
			fputs(" AND rule != ", out);
			clickhouse_print_text(out, rule->name);
		}
	}
	fclose(out);
	return must_have(text);
}

/* For any table of figures. store.c explains the attempts. */
static char *rows_in(const struct selector *selector, const char *range, bool is_rollup,
		     enum figure_kind figure)
{
	AUTO_FREE char *chunks = chunks_in(selector, range, figure);
	char *text = NULL;
	size_t size;
	FILE *out = must_have(open_memstream(&text, &size));

	fprintf(out, "(%s) AND attempt GLOBAL IN (SELECT %s FROM %s.chunks%s WHERE %s GROUP BY %s)",
		range, is_rollup ? "argMax(attempt, (covers, attempt))" : "min(attempt)",
		selector->server->database, is_rollup ? "_5m" : "", chunks,
		is_rollup ? "started, labels" : "chunk");
	print_hosts(out, selector->filter); /* again, for the index */
	fclose(out);
	return must_have(text);
}

static void select_rows(struct selection *selection, const struct selector *selector,
			const char *rolled)
{
	const struct fleet_filter *filter = selector->filter;
	AUTO_FREE char *range = range_from(filter->since, filter->until);
	AUTO_FREE char *rest = rolled ? must_format("%s AND NOT (%s)", range, rolled) : NULL;

	selection_clear(selection);
	*selection = (struct selection){
		rows_in(selector, range, false, FIGURE_REQUESTS),
		range_from(filter->since - filter->since % DAY_SECONDS, filter->until),
		{ { "", rows_in(selector, rest ?: range, false, FIGURE_TIME) },
		  { "_5m", rolled ? rows_in(selector, rolled, true, FIGURE_TIME) : NULL } },
		rolled ? 2 : 1
	};
}

static void take_rule(void *context, json_object *row)
{
	struct selector *selector = context;
	AUTO_FREE char *name = clickhouse_text_at(row, "rule");
	struct recorded_rule *rule = rule_choice_find(&selector->rules, name);

	if (!rule)
		return;
	rule->amounts.samples += clickhouse_number_at(row, "_samples");
	rule->amounts.calls += clickhouse_number_at(row, "_calls");
	rule->amounts.requests += clickhouse_number_at(row, "_requests");
	rule->latest = MAX(rule->latest, MIN(clickhouse_number_at(row, "_latest"), LATEST_SECOND));
}

static void take_overlap(void *context, json_object *row)
{
	AUTO_FREE char *name = clickhouse_text_at(row, "_rule");
	AUTO_FREE char *other = clickhouse_text_at(row, "_other");

	rule_choice_add_overlap(&((struct selector *)context)->rules, name, other);
}

/* Pids are used again, so two rules must have had one at the same moment. */
static int find_overlaps(struct selector *selector, u64 since, u64 until, struct error *error)
{
	AUTO_FREE char *range = range_from(since, until);
	AUTO_FREE char *chunks = chunks_in(selector, range, FIGURES);

	return clickhouse_run(
		selector->server, take_overlap, selector, error,
		"SELECT DISTINCT tupleElement(a, 1) AS _rule, tupleElement(b, 1) AS _other FROM (SELECT a, spans FROM ("
		"SELECT groupArray((rule, from_ns, to_ns)) AS spans FROM %1$s.chunks ARRAY JOIN processes AS process"
		" WHERE %2$s AND process GLOBAL IN (SELECT one FROM %1$s.chunks ARRAY JOIN processes AS one WHERE %2$s GROUP BY one HAVING min(rule) != max(rule))"
		" GROUP BY process, minute) ARRAY JOIN spans AS a) ARRAY JOIN spans AS b"
		" WHERE _rule < _other AND tupleElement(a, 2) <= tupleElement(b, 3) AND tupleElement(b, 2) <= tupleElement(a, 3)",
		selector->server->database, chunks);
}

/* Rules that overlap nearly always do so throughout, so a few minutes mostly settle it. */
static int choose_rules(struct selector *selector, const struct selection *all,
			struct summed summed, struct error *error)
{
	const struct fleet_filter *filter = selector->filter;
	u64 until = filter->until ?: LATEST_SECOND, near = until;
	int result = 0;

	for (size_t i = 0; i < all->tier_count && result >= 0; i++)
		result = clickhouse_run(
			selector->server, take_rule, selector, error,
			"SELECT rule, sum(samples) AS _samples, sum(calls) AS _calls, sum(requests) AS _requests, toUInt32(max(started)) AS _latest"
			" FROM %s.chunks%s WHERE %s GROUP BY rule",
			selector->server->database, all->tiers[i].suffix, all->tiers[i].rows);
	FOR_EACH_RULE(rule, &selector->rules)
		near = MIN(near, rule->latest);
	if (result >= 0 && rule_choice_decide(&selector->rules, summed))
		result = find_overlaps(selector,
				       MAX(filter->since + NEARBY_SECONDS, near) - NEARBY_SECONDS,
				       MIN(until, near + NEARBY_SECONDS), error);
	if (result >= 0 && rule_choice_decide(&selector->rules, summed))
		result = find_overlaps(selector, filter->since, until, error);
	rule_choice_decide(&selector->rules, summed);
	if (result >= 0)
		rule_choice_announce(&selector->rules);
	return result;
}

int selection_make(struct selection *selection, struct clickhouse *server,
		   const struct fleet_filter *filter, struct summed summed, struct error *error)
{
	struct selector selector = { server, filter };
	AUTO_FREE char *rolled = NULL;
	int result = rollup_find(server, filter, &rolled, error);

	select_rows(selection, &selector, rolled);
	if (result >= 0 && summed.figures)
		result = choose_rules(&selector, selection, summed, error);
	select_rows(selection, &selector, rolled);
	rule_choice_clear(&selector.rules);
	return result;
}

void selection_clear(struct selection *selection)
{
	free(selection->requests);
	free(selection->names);
	while (selection->tier_count)
		free(selection->tiers[--selection->tier_count].rows);
}

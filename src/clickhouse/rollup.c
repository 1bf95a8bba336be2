/*
 * A rollup has attempts as a chunk does, and records how many rows of `chunks` its period had
 * before it was begun. It is used only while that is still so, so a late trace is never left out.
 */
#include "clickhouse/rollup.h"

#include <string.h>

#include "base/cleanup.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/system.h"
#include "clickhouse/schema.h"

#define PERIOD_SECONDS 300
#define ARRIVAL_SECONDS 120 /* for a period's last traces to be finished and sent */
#define ELECTION_SECONDS 900
#define FOLLOWED_SECONDS (7ULL * DAY_SECONDS)
#define MOST_FOLLOWED_PERIODS 12 /* at a time, so that traces don't wait long */
#define MOST_RANGES 200

/* These labels differ from one host or container to the next, so a rollup lacks them. */
#define OWN_LABELS "|host=|pod=|container=|unit=|"
#define SHARED_LABELS                                \
	"arrayFilter(label -> position('" OWN_LABELS \
	"', concat('|', substring(label, 1, position(label, '=')), '|')) = 0, any(labels))"

/* Each query is given the database, the period's start and end, and a number for the attempt. */
#define IN_PERIOD " WHERE started >= toDateTime(%2$llu) AND started < toDateTime(%3$llu)"
#define FROM(table)                                                                                                                  \
	" FROM %1$s." table                                                                                                          \
	" GLOBAL ALL INNER JOIN (SELECT first AS attempt, shared, cityHash64(%4$llu, arrayStringConcat(shared, '\\n')) AS rollup_id" \
	" FROM (SELECT min(attempt) AS first, " SHARED_LABELS                                                                        \
	" AS shared FROM %1$s.chunks" IN_PERIOD                                                                                      \
	" GROUP BY chunk)) AS groups USING (attempt)" IN_PERIOD

#define ROLL_UP_FUNCTIONS                                                                                                                                                                                 \
	"INSERT INTO %1$s.functions_5m (started, attempt, symbol, calls, samples, total_ns, await_ns, self_ns, cpu_ns, self_cpu_ns, gil_ns, cpu_unknown, max_ns, bucket_ns, bucket_counts, exact_ns)"     \
	" SELECT toDateTime(%2$llu), rollup_id, symbol, sum(calls), sum(samples), sum(total_ns), sum(await_ns), sum(self_ns), sum(cpu_ns), sum(self_cpu_ns), sum(gil_ns), max(cpu_unknown), max(max_ns)," \
	" tupleElement(sumMap(bucket_ns, bucket_counts), 1), tupleElement(sumMap(bucket_ns, bucket_counts), 2), groupArrayArray(6)(exact_ns)" FROM(                                                       \
		"functions") " GROUP BY rollup_id, symbol, samples > 0"
#define ROLL_UP_STACKS                                                                                                                                                              \
	"INSERT INTO %1$s.stacks_5m (started, attempt, path, calls, samples, self_ns, cpu_ns, await_ns, moved_ns, moved_cpu_ns, cpu_unknown)"                                       \
	" SELECT toDateTime(%2$llu), rollup_id, path, sum(calls), sum(samples), sum(self_ns), sum(cpu_ns), sum(await_ns), sum(moved_ns), sum(moved_cpu_ns), max(cpu_unknown)" FROM( \
		"stacks") " GROUP BY rollup_id, path"
#define ROLL_UP_CHUNKS                                                                                                                                                                                                                                                         \
	"INSERT INTO %1$s.chunks_5m (started, attempt, labels, covers, rule, first_ns, last_ns, calls, samples, requests, lost_calls, lost_returns, too_deep, suspends, tree_full, incomplete)"                                                                                \
	" SELECT toDateTime(%2$llu), rollup_id, any(shared), %5$llu, any(rule), minIf(first_ns, first_ns > 0), max(last_ns), sum(calls), sum(samples), sum(requests), sum(lost_calls), sum(lost_returns), sum(too_deep), max(suspends), max(tree_full), max(incomplete)" FROM( \
		"chunks") " GROUP BY rollup_id"

struct period {
	u64 start, chunks, covered;
};

struct periods {
	struct period *entries; /* those that have any rows, in order */
	size_t count, capacity;
};

static void periods_clear(struct periods *periods)
{
	free(periods->entries);
}

static void take_period(void *context, json_object *row)
{
	struct periods *periods = context;

	GROW(periods->entries, periods->capacity, periods->count + 1);
	periods->entries[periods->count++] =
		(struct period){ clickhouse_number_at(row, "period"),
				 clickhouse_number_at(row, "found"),
				 clickhouse_number_at(row, "covered") };
}

static int list_periods(struct clickhouse *server, u64 since, u64 until, struct periods *periods,
			struct error *error)
{
	return clickhouse_run(
		server, take_period, periods, error,
		"SELECT period, max(n) AS found, max(m) AS covered FROM ("
		"SELECT toUInt64(intDiv(toUInt32(started), %4$d) * %4$d) AS period, count() AS n, toUInt64(0) AS m FROM %1$s.chunks" IN_PERIOD
		" GROUP BY period UNION ALL SELECT toUInt64(toUInt32(started)) AS period, toUInt64(0) AS n, max(covers) AS m FROM %1$s.chunks_5m" IN_PERIOD
		" GROUP BY period) GROUP BY period ORDER BY period",
		server->database, since, until, PERIOD_SECONDS);
}

static int roll_up(struct clickhouse *server, const struct period *period, struct error *error)
{
	u64 start = period->start, end = start + PERIOD_SECONDS;
	u64 attempt = hash_mix(getpid(), clock_ns(CLOCK_REALTIME));
	int result = clickhouse_run(server, NULL, NULL, error, ROLL_UP_FUNCTIONS, server->database,
				    start, end, attempt);

	if (result >= 0)
		result = clickhouse_run(server, NULL, NULL, error, ROLL_UP_STACKS, server->database,
					start, end, attempt);
	return result < 0 ? result :
			    clickhouse_run(server, NULL, NULL, error, ROLL_UP_CHUNKS,
					   server->database, start, end, attempt, period->chunks);
}

static void take_host(void *host, json_object *row)
{
	free(TAKE(*(char **)host, clickhouse_text_at(row, "first")));
}

int rollup_update(struct clickhouse *server, const char *host, struct error *error)
{
	CLEANUP(periods_clear) struct periods periods = { 0 };
	AUTO_FREE char *first = NULL;
	u64 now = clock_ns(CLOCK_REALTIME) / NS_PER_S, until = now - ARRIVAL_SECONDS;
	int result =
		!host ? 0 :
			clickhouse_run(
				server, take_host, &first, error,
				"SELECT min(host) AS first FROM %s.chunks WHERE started > toDateTime(%llu) AND host != ''",
				server->database, now - ELECTION_SECONDS);

	if (result < 0 || (first && *first && strcmp(first, host) < 0))
		return result;
	result = list_periods(server, host ? now - now % DAY_SECONDS - FOLLOWED_SECONDS : 0,
			      until - until % PERIOD_SECONDS, &periods, error);
	for (size_t i = periods.count, left = host ? MOST_FOLLOWED_PERIODS : i;
	     i-- && left && result >= 0;) {
		if (periods.entries[i].covered < periods.entries[i].chunks) {
			result = roll_up(server, &periods.entries[i], error);
			left--;
		}
	}
	return result;
}

static bool picks_hosts(const struct fleet_filter *filter)
{
	bool picks = filter->hosts.count;

	for (size_t i = 0; i < filter->labels.count; i++) {
		const char *label = filter->labels.entries[i];
		AUTO_FREE char *key = must_format("|%.*s=|", (int)strcspn(label, "="), label);

		picks |= !!strstr(OWN_LABELS, key);
	}
	return picks;
}

int rollup_find(struct clickhouse *server, const struct fleet_filter *filter, char **condition,
		struct error *error)
{
	CLEANUP(periods_clear) struct periods periods = { 0 };
	u64 since = filter->since + PERIOD_SECONDS - 1, until = filter->until ?: LATEST_SECOND;
	int result = picks_hosts(filter) ?
			     0 :
			     list_periods(server, since - since % PERIOD_SECONDS,
					  until - until % PERIOD_SECONDS, &periods, error);
	const struct period *all = periods.entries;

	for (size_t i = 0, ranges = 0; i < periods.count && ranges < MOST_RANGES; i++) {
		size_t first = i;

		while (i < periods.count && all[i].covered == all[i].chunks)
			i++;
		if (i == first)
			continue;
		free(TAKE(*condition,
			  must_format(
				  "%s%sstarted >= toDateTime(%llu) AND started < toDateTime(%llu)",
				  ranges ? *condition : "", ranges ? " OR " : "", all[first].start,
				  all[i - 1].start + PERIOD_SECONDS)));
		ranges++;
	}
	return result;
}

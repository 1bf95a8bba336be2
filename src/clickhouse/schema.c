/*
 * Only SQL that both ClickHouse 18.16 and current versions take. The former has no TTL, so there
 * the exporter drops old partitions itself.
 */
#include "clickhouse/schema.h"

#include <string.h>

#include "base/cleanup.h"
#include "base/memory.h"
#include "base/system.h"
#include "requests/record.h"

#define DEFAULT_DAYS 30
#define FIRST_VERSION_WITH_TTL 20
/* A name's `started` is the midnight before its traces. */
#define MORE_DAYS_FOR_NAMES 2

#define SOURCE \
	"started DateTime, attempt UInt64, minute DateTime,\n  host String, pod String, service String, labels Array(String),\n  "
#define DURATIONS \
	"max_ns UInt64, bucket_ns Array(UInt64), bucket_counts Array(UInt64), exact_ns Array(UInt64)"
#define PART_COLUMN(part, name, title) name "_ns UInt64, "
#define SPAN \
	"span_id String, trace_id String, parent_id String, link String,\n  start_ns UInt64, total_ns UInt64, unfinished UInt8,\n  "
#define ROLLUP "started DateTime, attempt UInt64,\n  "
#define FUNCTIONS \
	"symbol UInt64, calls UInt64, samples UInt64, total_ns UInt64, await_ns UInt64, self_ns UInt64,\n  cpu_ns UInt64, self_cpu_ns UInt64, gil_ns UInt64, cpu_unknown UInt8,\n  " DURATIONS
#define STACKS \
	"path UInt64, calls UInt64, samples Int64, self_ns Int64, cpu_ns Int64, await_ns Int64,\n  moved_ns Int64, moved_cpu_ns Int64, cpu_unknown UInt8"
#define CHUNKS \
	"rule String, first_ns UInt64, last_ns UInt64,\n  calls UInt64, samples UInt64, requests UInt64, lost_calls UInt64, lost_returns UInt64, too_deep UInt64,\n  suspends UInt8, tree_full UInt8, incomplete UInt8"

static const struct definition {
	const char *name, *columns;
	bool has_names; /* each id once, where the others have figures */
	bool is_rollup;
} tables[TABLES] = {
	[TABLE_SYMBOLS] = { "symbols",
			    "started DateTime, id UInt64, name String, module String, file String, line UInt32,\n  category String, origin String, caller_only UInt8",
			    true },
	[TABLE_PATHS] = { "paths", "started DateTime, id UInt64, symbols Array(UInt64)", true },
	[TABLE_FUNCTIONS] = { "functions", SOURCE FUNCTIONS },
	[TABLE_STACKS] = { "stacks", SOURCE STACKS },
	[TABLE_ROUTES] = { "routes", SOURCE
			   "route String, route_id UInt64, kept UInt8, requests UInt64, errors UInt64, total_ns UInt64,\n  " EACH_PART(
				   PART_COLUMN) "\n  sql_count UInt64, http_count UInt64, cache_count UInt64, task_count UInt64,\n  " DURATIONS },
	[TABLE_REQUESTS] = { "requests", SOURCE SPAN
			     "request String, route String, target String, status UInt16, failed UInt8, cpu_ns UInt64,\n  sql UInt64, http UInt64, cache UInt64, task UInt64, causes String, pid UInt32, trace_file String" },
	[TABLE_OPERATIONS] = { "operations", SOURCE SPAN
			       "`index` UInt32, kind String, text String, peer String, `function` String, file String, line UInt32" },
	[TABLE_CHUNKS] = { "chunks", SOURCE
			   "chunk UInt64, trace UInt64, trace_file String,\n  processes Array(UInt64), from_ns UInt64, to_ns UInt64, " CHUNKS },
	[TABLE_FUNCTIONS_5M] = { "functions_5m", ROLLUP FUNCTIONS, .is_rollup = true },
	[TABLE_STACKS_5M] = { "stacks_5m", ROLLUP STACKS, .is_rollup = true },
	[TABLE_CHUNKS_5M] = { "chunks_5m", ROLLUP "labels Array(String), covers UInt64, " CHUNKS,
			      .is_rollup = true },
};

#define VERSION_TABLE "schema_version"
#define VERSION_COLUMNS "version UInt32, retention_days UInt32, changed_ns UInt64"
#define SET_VERSION "INSERT INTO %s." VERSION_TABLE " VALUES (%d, %llu, %llu)"
#define SET_TTL " MODIFY TTL started + INTERVAL %llu DAY"

struct found {
	u64 server, tables; /* its major version; whether it has VERSION_TABLE */
	u64 version, days;
};

const char *schema_table_name(enum table_id table)
{
	return tables[table].name;
}

static const char *keys_of(const struct definition *table)
{
	return table->has_names ? "PARTITION BY toDate(started) ORDER BY id" :
	       table->is_rollup ? "PARTITION BY toDate(started) ORDER BY (started, attempt)" :
				  "PARTITION BY toDate(started) ORDER BY (started, host)";
}

static const char *engine_of(const struct definition *table)
{
	return table->has_names ? "ReplacingMergeTree" : "MergeTree";
}

static u64 days_of(const struct definition *table, u64 days)
{
	return days + (table->has_names ? MORE_DAYS_FOR_NAMES : 0);
}

static u64 whole_days(u64 retention)
{
	return (retention / NS_PER_S + DAY_SECONDS - 1) / DAY_SECONDS;
}

static void take_server(void *context, json_object *row)
{
	*(struct found *)context = (struct found){ clickhouse_number_at(row, "server"),
						   clickhouse_number_at(row, "found") };
}

static void take_version(void *context, json_object *row)
{
	((struct found *)context)->version = clickhouse_number_at(row, "version");
	((struct found *)context)->days = clickhouse_number_at(row, "retention_days");
}

static int look(struct clickhouse *server, struct found *found, struct error *error)
{
	int result = clickhouse_run(
		server, take_server, found, error,
		"SELECT version() AS server, countIf(database = '%s' AND name = '" VERSION_TABLE
		"') AS found FROM system.tables",
		server->database);

	server->version = found->server;
	if (result >= 0 && !found->server)
		return error_set(
			error, SEND_AGAIN,
			"%s answered, but not as ClickHouse does. Check the address; its HTTP port is usually 8123",
			server->url);
	if (result >= 0 && found->tables)
		result = clickhouse_run(server, take_version, found, error,
					"SELECT version, retention_days FROM %s." VERSION_TABLE
					" ORDER BY version DESC, changed_ns DESC LIMIT 1",
					server->database);
	if (result >= 0 && found->version > SCHEMA_VERSION)
		return error_set(
			error, SEND_REFUSED,
			"the database %s is from a newer bpftrace-py, with a later schema than %d. Upgrade this one",
			server->database, SCHEMA_VERSION);
	return result;
}

int schema_check(struct clickhouse *server, struct error *error)
{
	struct found found = { 0 };
	int result = look(server, &found, error);

	if (result >= 0 && !found.version)
		return error_set(
			error, -ENOENT,
			"nothing has been exported to the database %s of %s. Run bpftrace-py export, or end the address with ?database=NAME",
			server->database, server->url);
	return result;
}

static int create(struct clickhouse *server, struct error *error)
{
	const char *database = server->database;
	int result = clickhouse_run(server, NULL, NULL, error, "CREATE DATABASE IF NOT EXISTS %s",
				    database);

	for (const struct definition *table = tables; table < tables + TABLES && result >= 0;
	     table++)
		result = clickhouse_run(
			server, NULL, NULL, error,
			"CREATE TABLE IF NOT EXISTS %s.%s (\n  %s\n) ENGINE = %s() %s", database,
			table->name, table->columns, engine_of(table), keys_of(table));
	return result < 0 ? result :
			    clickhouse_run(server, NULL, NULL, error,
					   "CREATE TABLE IF NOT EXISTS %s." VERSION_TABLE
					   " (" VERSION_COLUMNS
					   ") ENGINE = MergeTree() ORDER BY version",
					   database);
}

/* The version's row goes last, so that a schema which was left half made is made again. */
static int set_retention(struct clickhouse *server, const struct found *found, struct error *error)
{
	int result = 0;

	for (const struct definition *table = tables;
	     table < tables + TABLES && result >= 0 && found->server >= FIRST_VERSION_WITH_TTL;
	     table++)
		result = clickhouse_run(server, NULL, NULL, error, "ALTER TABLE %s.%s" SET_TTL,
					server->database, table->name, days_of(table, found->days));
	return result < 0 ? result :
			    clickhouse_run(server, NULL, NULL, error, SET_VERSION, server->database,
					   SCHEMA_VERSION, found->days, clock_ns(CLOCK_REALTIME));
}

struct partitions {
	u64 ids[256];
	size_t count;
};

static void take_partition(void *context, json_object *row)
{
	struct partitions *old = context;

	if (old->count < ARRAY_SIZE(old->ids))
		old->ids[old->count++] = clickhouse_number_at(row, "partition_id");
}

static int drop_old(struct clickhouse *server, const struct definition *table, u64 days,
		    struct error *error)
{
	struct partitions old = { 0 };
	int result = clickhouse_run(
		server, take_partition, &old, error,
		"SELECT DISTINCT partition_id FROM system.parts WHERE database = '%s' AND table = '%s' AND active AND partition_id < toString(toYYYYMMDD(today() - %llu))",
		server->database, table->name, days_of(table, days));

	for (size_t i = 0; i < old.count && result >= 0; i++)
		result = clickhouse_run(server, NULL, NULL, error,
					"ALTER TABLE %s.%s DROP PARTITION ID '%llu'",
					server->database, table->name, old.ids[i]);
	return result;
}

int schema_prepare(struct clickhouse *server, u64 retention, struct error *error)
{
	struct found found = { 0 };
	int result = look(server, &found, error);
	u64 days = whole_days(retention) ?: found.days ?: DEFAULT_DAYS;

	if (result >= 0 && !found.version)
		result = create(server, error);
	if (result >= 0 && TAKE(found.days, days) != days)
		result = set_retention(server, &found, error);
	for (size_t i = TABLES; i-- && result >= 0 && found.server < FIRST_VERSION_WITH_TTL;)
		result = drop_old(server, &tables[i], days, error);
	return result;
}

struct cluster {
	FILE *out;
	const char *database, *name;
};

static void print_table(const struct cluster *on, const struct definition *table, const char *keys,
			const char *sharding)
{
	fprintf(on->out,
		"CREATE TABLE IF NOT EXISTS %1$s.%2$s_local ON CLUSTER %3$s (\n  %4$s\n"
		") ENGINE = Replicated%5$s('/clickhouse/%1$s/{shard}/%2$s', '{replica}')\n%6$s;\n"
		"CREATE TABLE IF NOT EXISTS %1$s.%2$s ON CLUSTER %3$s AS %1$s.%2$s_local\n"
		"ENGINE = Distributed(%3$s, %1$s, %2$s_local, %7$s);\n\n",
		on->database, table->name, on->name, table->columns, engine_of(table), keys,
		sharding);
}

void schema_print_for_cluster(FILE *out, const char *database, const char *cluster, u64 retention)
{
	const struct cluster on = { out, database, cluster };
	u64 days = whole_days(retention) ?: DEFAULT_DAYS;

	fprintf(out,
		"-- Each server needs the macros {shard} and {replica}, and the cluster internal_replication.\n"
		"CREATE DATABASE IF NOT EXISTS %s ON CLUSTER %s;\n\n",
		database, cluster);
	for (const struct definition *table = tables; table < tables + TABLES; table++)
		print_table(&on, table, keys_of(table),
			    table->has_names ? "id" :
			    table->is_rollup ? "cityHash64(started)" :
					       "cityHash64(host)");
	print_table(&on, &(struct definition){ VERSION_TABLE, VERSION_COLUMNS }, "ORDER BY version",
		    "version");
	fprintf(out, SET_VERSION ";\n\n-- The retention, which needs ClickHouse %d or later.\n",
		database, SCHEMA_VERSION, days, clock_ns(CLOCK_REALTIME), FIRST_VERSION_WITH_TTL);
	for (const struct definition *table = tables; table < tables + TABLES; table++)
		fprintf(out, "ALTER TABLE %s.%s_local ON CLUSTER %s" SET_TTL ";\n", database,
			table->name, cluster, days_of(table, days));
}

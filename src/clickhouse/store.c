/*
 * ClickHouse has no transactions, and an INSERT whose reply is lost may have taken effect. So each
 * attempt to send a chunk has a random id in all its rows, and its row in `chunks` goes last. A
 * query counts one attempt of each chunk there, so rows that were sent in part, or twice, are never
 * seen.
 */
#include "clickhouse/store.h"

#include "base/cleanup.h"
#include "base/memory.h"
#include "base/system.h"
#include "clickhouse/chunks.h"
#include "clickhouse/rollup.h"

#define PREPARE_AGAIN_NS (3600 * NS_PER_S) /* for a server that has no TTL */

struct clickhouse_store {
	struct store store;
	struct clickhouse server;
	u64 retention;
	u64 prepared_until;
	bool has_warned;
	struct trace_header latest;
	struct sent_names sent;
};

static void take_count(void *count, json_object *row)
{
	*(u64 *)count = clickhouse_number_at(row, "found");
}

static int insert_trace(struct clickhouse_store *store, const struct exported_trace *trace,
			struct error *error)
{
	CLEANUP(row_writer_close) struct row_writer writer = { .sent = &store->sent };
	int result = 0;

	row_writer_open(&writer);
	chunks_write(&writer, trace);
	for (enum table_id table = 0; table < TABLES && result >= 0; table++) {
		if (fflush(writer.tables[table].out))
			return error_set(error, SEND_REJECTED,
					 "there is no memory for its rows. Give the sender more");
		if (writer.tables[table].size)
			result = clickhouse_insert(&store->server, schema_table_name(table),
						   writer.tables[table].text,
						   writer.tables[table].size, error);
	}
	store->store.items += result < 0 ? 0 : writer.count;
	return result;
}

static int send_trace(struct store *base, const struct exported_trace *trace, struct error *error)
{
	struct clickhouse_store *store = (struct clickhouse_store *)base;
	struct clickhouse *server = &store->server;
	int result = 0;
	u64 found = 0;

	if (now_ns() >= store->prepared_until) {
		result = schema_prepare(server, store->retention, error);
		store->prepared_until = now_ns() + PREPARE_AGAIN_NS;
	}
	if (result >= 0)
		result = clickhouse_run(
			server, take_count, &found, error,
			"SELECT count() AS found FROM %s.chunks WHERE started = toDateTime(%llu) AND trace = %llu",
			server->database, trace->trace->header.realtime / NS_PER_S,
			exported_trace_id(trace));
	if (result >= 0 && !found)
		result = insert_trace(store, trace, error);
	/* The names may not have got there, or the tables may have been dropped. */
	if (result < 0) {
		sent_names_clear(&store->sent);
		store->prepared_until = 0;
	}
	store->latest = trace->trace->header;
	base->retry_after = server->retry_after;
	return result;
}

static void roll_up(struct store *base)
{
	struct clickhouse_store *store = (struct clickhouse_store *)base;
	struct error error;
	bool failed = store->prepared_until &&
		      rollup_update(&store->server,
				    store->server.batches ? store->latest.host : NULL, &error) < 0;

	if (!TAKE(store->has_warned, failed) && failed)
		say("warning: reports will be slower, since rows can't be rolled up: %s",
		    error.text);
}

static void close_store(struct store *base)
{
	struct clickhouse_store *store = (struct clickhouse_store *)base;

	clickhouse_close(&store->server);
	sent_names_clear(&store->sent);
	free(store);
}

int clickhouse_store_open(struct store **opened, const struct export_options *options,
			  struct error *error)
{
	struct clickhouse_store *store = must_allocate(sizeof(*store));

	*store = (struct clickhouse_store){ { send_trace, close_store, "clickhouse",
					      options->clickhouse, roll_up },
					    .retention = options->retention };
	*opened = &store->store;

	int result = clickhouse_open(&store->server, options->clickhouse, error);

	/* A fleet's senders would make parts faster than the server can merge them. */
	store->server.batches = options->follow;
	return result;
}

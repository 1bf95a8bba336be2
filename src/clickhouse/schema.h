/* The tables, which docs/clickhouse.md describes, and how long they keep their rows. */
#pragma once

#include "clickhouse/connection.h"

#define LATEST_SECOND (UINT32_MAX - DAY_SECONDS) /* that a DateTime can hold */
#define SCHEMA_VERSION 1
#define DAY_SECONDS 86400

/* In the order that a trace's rows are inserted. Only its `chunks` make the others count. */
enum table_id {
	TABLE_SYMBOLS,
	TABLE_PATHS,
	TABLE_FUNCTIONS,
	TABLE_STACKS,
	TABLE_ROUTES,
	TABLE_REQUESTS,
	TABLE_OPERATIONS,
	TABLE_CHUNKS,
	TABLE_FUNCTIONS_5M, /* see rollup.h */
	TABLE_STACKS_5M,
	TABLE_CHUNKS_5M,
	TABLES,
};

const char *schema_table_name(enum table_id table);

/* Fails unless the database has tables of our version. */
int schema_check(struct clickhouse *server, struct error *error);
/* Creates what is missing, and has old rows deleted. `retention` may be 0, to keep what is set. */
int schema_prepare(struct clickhouse *server, u64 retention, struct error *error);
/* The statements for a replicated, sharded cluster. */
void schema_print_for_cluster(FILE *out, const char *database, const char *cluster, u64 retention);

/* Runs SQL on ClickHouse, over its HTTP interface. */
#pragma once

#include <json-c/json.h>
#include <stdio.h>

#include "export/http.h"

#define DEFAULT_DATABASE "bpftrace_py"

struct clickhouse {
	struct http *http;
	char *url, *database; /* the second is a plain identifier */
	u64 retry_after;
	u64 version;  /* its major one, once the schema has been looked at */
	bool batches; /* our inserts are to wait for other senders' */
};

/* Whether it can stand in SQL as it is. */
bool clickhouse_is_identifier(const char *name);
/* From an address that may end with ?database=NAME. The caller frees it. NULL if malformed. */
char *clickhouse_database_of(const char *url);

int clickhouse_open(struct clickhouse *server, const char *url, struct error *error);
void clickhouse_close(struct clickhouse *server);

typedef void clickhouse_row_fn(void *context, json_object *row);

/* These fail as in export/http.h. `take` is NULL for a statement that gives no rows. */
int clickhouse_run(struct clickhouse *server, clickhouse_row_fn *take, void *context,
		   struct error *error, const char *format, ...)
	__attribute__((format(printf, 5, 6)));
/* `rows` has an object of JSON on each line. */
int clickhouse_insert(struct clickhouse *server, const char *table, const char *rows, size_t size,
		      struct error *error);

/* Returns false unless each line is an object of JSON. It changes the text. */
bool clickhouse_parse_rows(char *text, size_t size, clickhouse_row_fn *take, void *context);

/* A value of any type, or none, may come. 64-bit numbers may be quoted, and a negative one wraps
 * round. */
u64 clickhouse_number(json_object *value);
u64 clickhouse_number_at(json_object *row, const char *key);
/* A copy that is valid UTF-8, and no longer than any in a trace. */
char *clickhouse_text_at(json_object *row, const char *key);

/* Prints an expression for any text, which has nothing that SQL could take for syntax. */
void clickhouse_print_text(FILE *out, const char *text);

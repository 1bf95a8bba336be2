/* Prints the figures of a profile as rows of the tables. */
#pragma once

#include "clickhouse/schema.h"
#include "profile/profile.h"

/* The symbols and paths that the store has, by id and day. */
struct sent_names {
	u64 *slots;
	size_t count, capacity;
};

struct row_writer {
	struct {
		FILE *out;
		char *text;
		size_t size;
	} tables[TABLES];
	u64 count;
	struct sent_names *sent;
	u64 started;	 /* of the trace, in seconds since 1970 */
	u64 to_realtime; /* added to its times */
	const char *file;
	const char *source; /* the start of each row of the current chunk */
};

void row_writer_open(struct row_writer *writer);
void row_writer_close(struct row_writer *writer);
void sent_names_clear(struct sent_names *sent);

/* Begins a row that has `source`, for the caller to go on with, and end with "}\n". */
FILE *row_writer_begin(struct row_writer *writer, enum table_id table);
/* The functions, stacks and routes. */
void row_writer_add_profile(struct row_writer *writer, struct profile *profile);
/* A kept request with its operations, and its part in its route's figures. */
void row_writer_add_request(struct row_writer *writer, const struct listed_request *request);

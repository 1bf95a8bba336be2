/* Puts the rows of a query's answer into a profile. They are checked input, as a trace is. */
#pragma once

#include "clickhouse/connection.h"
#include "profile/profile.h"

struct loaded_profile {
	struct profile *profile;
	struct symbols symbols;
	struct symbol_by_id *by_id;
	u64 chunks;
	bool incomplete;
};

/* The context of each is a loaded_profile. query.c has the columns that they read. */
clickhouse_row_fn read_totals, read_symbol, read_function, read_stack, read_route, read_usual,
	read_request_count, read_request, read_operation;

void loaded_profile_clear(struct loaded_profile *loaded);

/* The rows that a report reads, as conditions in SQL. */
#pragma once

#include "clickhouse/connection.h"
#include "replay/fleet_filter.h"
#include "replay/rule_choice.h"

struct selection {
	char *requests; /* for the tables of routes, requests and operations */
	char *names;	/* for those of symbols and paths */
	/* Where the functions' and stacks' figures are. */
	struct tier {
		const char *suffix; /* of the tables' names */
		char *rows;
	} tiers[2];
	size_t tier_count;
};

int selection_make(struct selection *selection, struct clickhouse *server,
		   const struct fleet_filter *filter, struct summed summed, struct error *error);
void selection_clear(struct selection *selection);

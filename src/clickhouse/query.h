/* Fills in a profile from ClickHouse, which does the adding up. */
#pragma once

#include "clickhouse/readers.h"
#include "replay/fleet_filter.h"
#include "replay/rule_choice.h"

#define MOST_LOADED_REQUESTS 10000

struct fleet_query {
	const char *url;
	const struct fleet_filter *filter;
	bool functions;	     /* the profile's options say what else */
	size_t requests;     /* how many of the slowest; 0 for the most */
	const char *request; /* a trace id or a span id; or NULL */
	struct summed summed;
};

/* `loaded` comes with its profile, which is empty and by function. */
int query_load(struct loaded_profile *loaded, const struct fleet_query *query, struct error *error);

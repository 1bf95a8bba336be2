/* The sums of all hosts for each five minutes, which spare a report most of a fleet's rows. */
#pragma once

#include "clickhouse/connection.h"
#include "replay/fleet_filter.h"

/*
 * Rolls up the periods that have ended, or have had more rows since. Of the senders that follow
 * spools, each of which names its `host`, only one does.
 */
int rollup_update(struct clickhouse *server, const char *host, struct error *error);
/* A condition on `started`, for the periods whose rollups can stand for their rows; or NULL. */
int rollup_find(struct clickhouse *server, const struct fleet_filter *filter, char **condition,
		struct error *error);

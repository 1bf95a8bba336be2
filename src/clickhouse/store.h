/* Exports traces to ClickHouse. */
#pragma once

#include "export/store.h"

/* Sets *store even if it fails. Nothing is sent yet. */
int clickhouse_store_open(struct store **store, const struct export_options *options,
			  struct error *error);

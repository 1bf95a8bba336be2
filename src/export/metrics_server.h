/* Serves the daemon's metrics file to Prometheus, since the daemon itself has no network. */
#pragma once

#include "base/error.h"

#define DEFAULT_METRICS_ADDRESS "127.0.0.1:9464"

/* `address` is HOST:PORT, with a numeric host, or with none for every one. Serves until SIGINT or
 * SIGTERM. */
int metrics_serve(const char *path, const char *address, struct error *error);

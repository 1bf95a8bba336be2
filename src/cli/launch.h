/* bpftrace-py -- COMMAND */
#pragma once

#include "cli/options.h"

/* Returns the status to exit with. */
int launch_main(const struct options *options);

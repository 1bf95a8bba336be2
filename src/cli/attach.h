/* bpftrace-py --pid, --cgroup, --unit and --all */
#pragma once

#include "cli/options.h"

int attach_main(const struct options *options);

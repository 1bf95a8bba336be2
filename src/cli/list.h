/* bpftrace-py list */
#pragma once

#include <stdbool.h>

int list_main(bool json);

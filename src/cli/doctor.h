/* bpftrace-py doctor */
#pragma once

#include <stdbool.h>

/* Returns the status to exit with: success if some probe source can be used. */
int doctor_main(bool json);

/* What it means to wait in each system call. */
#pragma once

#include "records.h"

#define WAIT_NAME_SIZE 48

/* The table with which BPF finds the cause of a wait. */
struct syscalls syscalls_describe(void);
/* "CAUSE (SYSTEM CALL)" */
void syscalls_name_wait(const struct wait *wait, char name[WAIT_NAME_SIZE]);
/* The wait's own cause, or else its system call's usual one. */
enum wait_for syscalls_cause(const struct wait *wait);
bool syscalls_is_epoll(const struct wait *wait);

/* Small wrappers around system calls. */
#pragma once

#include <stdio.h>
#include <sys/types.h>
#include <time.h>

#include "portable.h"

#define NS_PER_MS 1000000ULL
#define NS_PER_S 1000000000ULL

u64 clock_ns(clockid_t clock);

static inline u64 ns_of(struct timespec time)
{
	return time.tv_sec * NS_PER_S + time.tv_nsec;
}

/* CLOCK_BOOTTIME, which is the trace's clock. */
u64 now_ns(void);

int write_all(int fd, const void *bytes, size_t size);
/* Before a file's content is replaced by `size` bytes. A reader, or a kill, never finds it empty.
 */
int prepare_overwrite(int fd, size_t size);
/* Returns fewer than `size` bytes only at the end of the file. */
ssize_t read_all(int fd, void *bytes, size_t size);

/* Opens /proc/PID/NAME, close-on-exec. */
int proc_open(pid_t pid, const char *name, int flags);

/* Opens /proc/PID/NAME for reading. NULL on failure. */
FILE *proc_stream(pid_t pid, const char *name);

/* Reads the start of /proc/PID/NAME and adds a NUL. Returns the length. */
ssize_t proc_read(pid_t pid, const char *name, char *buffer, size_t size);

/* The number after `label` in /proc/PID/status, or 0. */
u64 proc_status(pid_t pid, const char *label, int base);

/* What reading a trace may use: 4 GiB, or half of the host's memory or of RLIMIT_AS if less. */
size_t memory_budget(void);
/* Makes a few system calls, so call it once for many allocations. */
bool memory_is_over_budget(void);

#define MESSAGE_FDS 8

/* One message on a Unix socket, with descriptors. Receiving returns the size, and 0 at the end. */
int send_with_fds(int socket, const void *bytes, size_t size, const int *fds, size_t count);
ssize_t receive_with_fds(int socket, void *bytes, size_t size, int *fds, size_t count);

/* Closes every descriptor from `first` up, but those listed. */
void close_others(int first, const int *keep, size_t count);

/* Changes the name that ps shows and pkill matches. This overwrites argv. */
void rename_process(const char *name);

/* Whether `fd` is a terminal that takes escape sequences. */
bool is_capable_terminal(int fd);

/* Points a descriptor at /dev/null. */
void silence_fd(int fd);

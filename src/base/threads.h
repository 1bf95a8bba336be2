/*
 * Threads for a process that holds uprobes. Linux 6.1 and 6.12 leave a uprobe's breakpoints in for
 * good if the thread that releases it has SIGKILL pending. A killed thread takes that signal before
 * it exits, but not one that was exiting already, and that may be the last to drop the descriptors.
 */
#pragma once

#include <pthread.h>

/*
 * From now on, a thread gives up the process's descriptors before it exits. Call it before opening
 * any file of a user's, and keep open what is open.
 */
void threads_drop_descriptors_early(void);

/* As pthread_create(). */
int thread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *),
		  void *context);

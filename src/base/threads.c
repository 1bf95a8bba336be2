#include "base/threads.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/cleanup.h"
#include "base/memory.h"

/* A thread that unshares its table gets a copy of so many, whatever it asks for. */
#define COPIED_DESCRIPTORS 64

struct start {
	void *(*run)(void *);
	void *context;
};

static bool drops_descriptors;

void threads_drop_descriptors_early(void)
{
	int fd;

	/* Closing a copy can block if the file is on a FUSE mount, so none may come that low. */
	do
		fd = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0);
	while (fd >= 0 && fd < COPIED_DESCRIPTORS - 1);
	drops_descriptors = true;
}

static void *run_and_drop(void *context)
{
	AUTO_FREE struct start *start = context;
	void *result = start->run(start->context);

	close_range(0, ~0U, CLOSE_RANGE_UNSHARE);
	return result;
}

int thread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *),
		  void *context)
{
	if (!drops_descriptors)
		return pthread_create(thread, attributes, run, context);

	struct start *start = must_allocate(sizeof(*start));

	*start = (struct start){ run, context };

	int failure = pthread_create(thread, attributes, run_and_drop, start);

	if (failure)
		free(start);
	return failure;
}

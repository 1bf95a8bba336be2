#include "base/parallel.h"

#include <pthread.h>
#include <sched.h>

#include "base/threads.h"
#include "portable.h"

struct jobs {
	void (*run)(void *context, size_t index);
	void *context;
	size_t count, next;
};

static void *work(void *context)
{
	struct jobs *jobs = context;

	for (size_t i; (i = __atomic_fetch_add(&jobs->next, 1, __ATOMIC_RELAXED)) < jobs->count;)
		jobs->run(jobs->context, i);
	return NULL;
}

size_t parallel_threads(void)
{
	cpu_set_t allowed;

	/* That fails with more CPUs than a set holds. */
	if (sched_getaffinity(0, sizeof(allowed), &allowed) < 0)
		return MOST_PARALLEL_THREADS;
	return MIN(CPU_COUNT(&allowed), MOST_PARALLEL_THREADS);
}

void parallel_run(size_t count, void (*job)(void *context, size_t index), void *context)
{
	struct jobs jobs = { job, context, count };
	pthread_t threads[MOST_PARALLEL_THREADS - 1];
	size_t wanted = MIN(count, parallel_threads()), started = 0;

	while (started + 1 < wanted && !thread_create(&threads[started], NULL, work, &jobs))
		started++;
	work(&jobs);
	while (started)
		pthread_join(threads[--started], NULL);
}

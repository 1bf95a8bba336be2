/*
 * A process under ptrace runs only when its tracer lets it, or dies. No other process of ours can
 * be relied on to run, so while any thread has a tracee, two kernel timers are aimed at this
 * process, and a thread keeps postponing them. The first sends SIGCONT, which undoes a stop at no
 * loss. The second sends SIGKILL, which also ends a frozen process.
 */
#include "inject/watchdog.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#include "base/system.h"
#include "base/threads.h"

#define RENEW_US 25000
#define CONTINUE_NS (100 * NS_PER_MS)
#define KILL_NS NS_PER_S

/* The timers signal the whole process, so there is one of these. */
static struct {
	bool started;
	pthread_mutex_t lock;
	pthread_cond_t needed;
	pthread_key_t has_tracee;
	timer_t to_continue, to_kill;
	u32 tracers; /* threads */
	u64 renewed;
} watchdog = { .needed = PTHREAD_COND_INITIALIZER };

/* A wait of 0 cancels the timer. */
static void set_timer(timer_t timer, u64 wait)
{
	struct itimerspec when = { .it_value = { (time_t)(wait / NS_PER_S),
						 (long)(wait % NS_PER_S) } };

	timer_settime(timer, 0, &when, NULL);
}

/* A late renewal doesn't postpone SIGKILL, or repeated stops could hold a tracee for good. */
static void renew(bool first)
{
	u64 now = clock_ns(CLOCK_MONOTONIC);

	if (first || now - watchdog.renewed < CONTINUE_NS)
		set_timer(watchdog.to_kill, KILL_NS);
	set_timer(watchdog.to_continue, CONTINUE_NS);
	watchdog.renewed = now;
}

static void *keep_renewing(void *unused)
{
	/* A busy host mustn't look like a frozen helper. */
	sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){ .sched_priority = 1 });
	for (;; usleep(RENEW_US)) {
		pthread_mutex_lock(&watchdog.lock);
		while (!watchdog.tracers)
			pthread_cond_wait(&watchdog.needed, &watchdog.lock);
		renew(false);
		pthread_mutex_unlock(&watchdog.lock);
	}
	return NULL;
}

static void remove_tracer(void *unused)
{
	pthread_mutex_lock(&watchdog.lock);
	if (!--watchdog.tracers) {
		set_timer(watchdog.to_kill, 0);
		set_timer(watchdog.to_continue, 0);
	}
	pthread_mutex_unlock(&watchdog.lock);
}

static int create_timer(int signal, timer_t *timer)
{
	struct sigevent event = { .sigev_notify = SIGEV_SIGNAL, .sigev_signo = signal };

	return timer_create(CLOCK_MONOTONIC, &event, timer);
}

int watchdog_start(void)
{
	pthread_mutexattr_t attributes;
	pthread_t thread;

	/* Real-time threads take this lock while a process spins for them. */
	pthread_mutexattr_init(&attributes);
	pthread_mutexattr_setprotocol(&attributes, PTHREAD_PRIO_INHERIT);
	watchdog.started = !pthread_mutex_init(&watchdog.lock, &attributes) &&
			   !pthread_key_create(&watchdog.has_tracee, remove_tracer) &&
			   !create_timer(SIGCONT, &watchdog.to_continue) &&
			   !create_timer(SIGKILL, &watchdog.to_kill) &&
			   !thread_create(&thread, NULL, keep_renewing, NULL);
	pthread_mutexattr_destroy(&attributes);
	return watchdog.started ? 0 : -ENOMEM;
}

void watchdog_begin(void)
{
	if (!watchdog.started || pthread_getspecific(watchdog.has_tracee))
		return;
	pthread_setspecific(watchdog.has_tracee, &watchdog);
	pthread_mutex_lock(&watchdog.lock);
	if (!watchdog.tracers++) {
		renew(true);
		pthread_cond_signal(&watchdog.needed);
	}
	pthread_mutex_unlock(&watchdog.lock);
}

void watchdog_end(void)
{
	if (!watchdog.started || !pthread_getspecific(watchdog.has_tracee))
		return;
	pthread_setspecific(watchdog.has_tracee, NULL);
	remove_tracer(NULL);
}

/*
 * The time of an event is the cycle counter's. But a thread can forbid itself that with
 * prctl(PR_SET_TSC), and then dies of reading it, in the vDSO too. From then on the whole process
 * asks the kernel. sandbox.c sees it coming.
 */
#include "bridge/record/sessions.h"

#include <linux/time.h>

static bool forbidden;

void clock_start(struct session *session)
{
	const struct offer *offer = session->offer;
	bool changed = forbidden && offer->cycle_counter;

	session->clock_offset = (changed ? TICKS_IN_NS : 0) - offer->clock_shift;
	session->min_duration = changed ? offer->filter.min_duration : offer->min_duration;
	session->cycle_counter = offer->cycle_counter && !forbidden;
	if (changed)
		session->since = read_ticks(session);
}

void clock_fall_back(void)
{
	struct session *session;

	if (__atomic_exchange_n(&forbidden, true, __ATOMIC_SEQ_CST))
		return;
	FOR_EACH_SESSION(session, active_ports) {
		clock_start(session);
		if (session->filters_calls) { /* its held entries have the other kind of time */
			session->midway = true;
			session->epoch++;
		}
	}
	sessions_end_fast_paths();
}

void clock_check(void)
{
	if (!forbidden && cycle_counter_is_forbidden())
		clock_fall_back();
}

u64 clock_read(void)
{
	u64 time[2];

	if (forbidden)
		return read_kernel_clock();
	api.clock_gettime(CLOCK_BOOTTIME, time);
	return time[0] * 1000000000 + time[1];
}

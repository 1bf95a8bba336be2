/* The slowest calls, each with its stack, in order. */
#include "base/memory.h"
#include "profile/track.h"

void slowest_copy_stack(const struct track *track, size_t depth, struct slow_call *call)
{
	call->stack = must_allocate(depth * sizeof(void *));
	for (size_t i = depth; i; i--) {
		if (track->frames[i].kind == FRAME_CALL || track->frames[i].kind == FRAME_CALLER)
			call->stack[call->depth++] = track->frames[i].symbol;
	}
}

void slowest_keep(struct profile *profile, const struct track *track, struct slow_call call)
{
	size_t most = profile->options.slowest, at = MIN(profile->slow_count, most - 1);

	if (is_cpu_unknown(track, call.stack[0]))
		call.cpu = UNKNOWN_TIME;
	free(profile->slowest[at].stack);
	profile->slow_count = at + 1;
	for (; at && profile->slowest[at - 1].duration < call.duration; at--)
		profile->slowest[at] = profile->slowest[at - 1];
	profile->slowest[at] = call;
	profile->slow_threshold = profile->slowest[most - 1].duration;
}

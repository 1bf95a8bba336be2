#include "trace/sample.h"

#include "base/system.h"

#define LATEST_TIME (1ULL << 62)

bool sample_is_sound(u64 time, u64 period, u64 count)
{
	return period && period <= NS_PER_S && count && count <= ~0U && time < LATEST_TIME &&
	       (count - 1) * period < time;
}

bool sample_clip(struct sample *sample, u64 from, u64 to)
{
	u64 first = sample_first_tick(sample), period = sample->period;
	u64 early = from > first ? (from - first + period - 1) / period : 0;
	u64 late = sample->time >= to ? (sample->time - to) / period + 1 : 0;

	if (early + late >= sample->count)
		return false;
	sample->count -= early + late;
	sample->time -= late * period;
	return true;
}

bool sample_filter(struct sample *sample, const struct filter *filter, bool keeps_rejected)
{
	bool within = !filter->kinds[RULE_WITHIN];
	u32 calls = 0, rejected = 0;
	size_t depth = 0;

	for (size_t i = 0; i < sample->depth; i++) {
		struct sample_frame frame = sample->frames[i];

		if (!symbol_is_python(frame.symbol)) {
			if (frame.symbol->category != CATEGORY_NATIVE ||
			    filter->events & KIND_NATIVE)
				sample->frames[depth++] = frame;
			continue;
		}
		within |= !!(frame.roles & ROLE_WITHIN);
		if (keeps_rejected || (frame.roles & ROLE_SHOWN && calls < filter->max_depth)) {
			sample->frames[depth++] = frame;
			calls++;
			continue;
		}
		rejected++;
		if (frame.roles & ROLE_HIDE)
			break;
	}
	sample->depth = depth;
	return depth && within && (calls || !rejected);
}

/* Nothing is done to the process: BPF samples whichever have been reported. */
#include "attach/source_sample.h"

#include "attach/source_native.h"

int sample_source_check(struct target *target, struct error *error)
{
	return interpreter_check_layout(target->process.python, error);
}

int sample_source_connect(struct target *target, struct error *error)
{
	int result = sample_source_check(target, error);

	if (result >= 0)
		target_post(target, target->source, NULL);
	return result;
}

int sample_source_take_over(struct target *target, struct error *error)
{
	if (target_post(target, target->source, NULL) == POST_TAKEN)
		native_source_disarm(target);
	return 0;
}

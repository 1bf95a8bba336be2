#include "capture/outcome.h"

#include <stdlib.h>

size_t outcome_traced(const struct outcome *outcome)
{
	size_t traced = 0;

	for (size_t i = 0; i < outcome->python_count; i++)
		traced += outcome->pythons[i].source != SOURCE_NONE;
	return traced;
}

void outcome_clear(struct outcome *outcome)
{
	for (size_t i = 0; i < outcome->python_count; i++) {
		free(outcome->pythons[i].version);
		free(outcome->pythons[i].executable);
		free(outcome->pythons[i].reason);
	}
	for (size_t i = 0; i < outcome->running_count; i++)
		free(outcome->running[i].name);
	free(outcome->pythons);
	free(outcome->running);
	*outcome = (struct outcome){ 0 };
}

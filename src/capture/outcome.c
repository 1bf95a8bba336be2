#include "capture/outcome.h"

#include <stdlib.h>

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

#include "decode/outcome.h"

#include <stdlib.h>
#include <string.h>

static bool same_text(const char *a, const char *b)
{
	return a && b ? !strcmp(a, b) : a == b;
}

bool outcome_alike(const struct python_process *a, const struct python_process *b)
{
	return a->source == b->source && a->missing == b->missing &&
	       same_text(a->executable, b->executable) && same_text(a->reason, b->reason) &&
	       a->handed_over == b->handed_over && same_text(a->stayed, b->stayed);
}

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
		free(outcome->pythons[i].stayed);
	}
	for (size_t i = 0; i < outcome->running_count; i++)
		free(outcome->running[i].name);
	free(outcome->pythons);
	free(outcome->running);
	free(outcome->muted);
	free(outcome->ignored_request);
	*outcome = (struct outcome){ 0 };
}

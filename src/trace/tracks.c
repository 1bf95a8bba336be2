#include "trace/tracks.h"

#include <string.h>

#include "base/cleanup.h"
#include "base/memory.h"
#include "base/utf8.h"

struct process_info *process_info_new(u64 serial, u32 pid)
{
	struct process_info *process = must_allocate(sizeof(*process));

	*process = (struct process_info){ serial, pid, NULL, 1 };
	return process;
}

void process_info_set_labels(struct process_info *process, const char *labels)
{
	char *copy = labels && *labels ? utf8_clean_within(labels, strlen(labels), LONGEST_LABELS) :
					 NULL;

	free(process->labels);
	process->labels = copy;
}

void process_info_add_labels(struct process_info *process, const char *labels)
{
	for (const char *label = labels, *end; label && *label; label = end + !!*end) {
		end = strchrnul(label, '\n');

		AUTO_FREE char *line = must_format("\n%.*s\n", (int)(end - label), label);
		AUTO_FREE char *known = must_format("\n%s", process->labels ? process->labels : "");
		AUTO_FREE char *all = must_format("%s%s", known + 1, line + 1);

		if (end > label && !strstr(known, line))
			process_info_set_labels(process, all);
	}
}

/* The last, since a merged trace may have both an earlier and a later one. */
static char *find_role(const struct process_info *process)
{
	char *found = NULL;

	for (char *label = process->labels, *end; label && *label; label = end + !!*end) {
		end = strchrnul(label, '\n');
		found = strncmp(label, ROLE_KEY, strlen(ROLE_KEY)) != 0 ? found : label;
	}
	return found;
}

void process_info_set_role(struct process_info *process, const char *role)
{
	char *old = find_role(process), *rest = old ? strchrnul(old, '\n') : NULL;
	AUTO_FREE char *label = role ? must_format(ROLE_KEY "%s\n", role) : NULL;

	if (old)
		memmove(old, rest + !!*rest, strlen(rest + !!*rest) + 1);
	process_info_add_labels(process, label);
}

char *process_info_role(const struct process_info *process)
{
	const char *label = find_role(process), *role = label ? label + strlen(ROLE_KEY) : NULL;

	return role ? must_format("%.*s", (int)strcspn(role, "\n"), role) : NULL;
}

void process_info_release(struct process_info *process)
{
	if (!process || --process->references)
		return;
	free((char *)process->name);
	free(process->labels);
	free(process);
}

void track_info_copy(struct track_info *to, const struct track_info *from)
{
	from->process->references++;
	track_info_clear(to);
	*to = *from;
	to->name = must_copy(from->name);
}

void track_info_clear(struct track_info *info)
{
	process_info_release(info->process);
	free((char *)info->name);
	*info = (struct track_info){ 0 };
}

#include "trace/labels.h"

#include <string.h>

#include "base/cleanup.h"
#include "base/memory.h"
#include "function.h"

char *labels_value(const char *labels, const char *key)
{
	size_t size, length = strlen(key);
	const char *found = "";

	FOR_EACH_LABEL(label, size, labels) {
		if (!strncmp(label, key, length) && label[length] == '=')
			found = label + length + 1;
	}
	return must_format("%.*s", (int)strcspn(found, "\n"), found);
}

u64 labels_process_id(const char *labels, u32 pid)
{
	AUTO_FREE char *host = labels_value(labels, "host");

	return hash_mix(hash_string(host), pid);
}

bool labels_have(const char *labels, const char *wanted)
{
	size_t size;

	FOR_EACH_LABEL(label, size, labels) {
		if (size == strlen(wanted) && !strncmp(label, wanted, size))
			return true;
	}
	return false;
}

/* A container's name, or else a systemd service's. A scope's is different each time. */
static char *guess_service(const char *labels)
{
	char *name = labels_value(labels, "container_name");

	if (*name)
		return name;
	free(TAKE(name, labels_value(labels, "unit")));

	char *suffix = strrchr(name, '.');

	*(suffix && !strcmp(suffix, ".service") ? suffix : name) = '\0';
	return name;
}

static void add_unless_set(FILE *out, const char *labels, const char *key, const char *value)
{
	AUTO_FREE char *own = labels_value(labels, key);

	if (!*own && *value)
		fprintf(out, "%s=%s\n", key, value);
}

char *labels_for_fleet(const struct process_info *process, const char *host)
{
	AUTO_FREE char *service = guess_service(process->labels);
	char *labels = NULL;
	size_t size, total;
	FILE *out = must_have(open_memstream(&labels, &total));

	FOR_EACH_LABEL(label, size, process->labels) {
		if (memchr(label, '=', size) && strncmp(label, ROLE_KEY, strlen(ROLE_KEY)) != 0)
			fprintf(out, "%.*s\n", (int)size, label);
	}
	add_unless_set(out, process->labels, "host", host);
	add_unless_set(out, process->labels, "service", service);
	fclose(out);
	return must_have(labels);
}

#include "proc/labels.h"

#include <string.h>

#include "base/cleanup.h"
#include "base/memory.h"
#include "proc/cgroup.h"
#include "proc/pod.h"
#include "proc/procfs.h"

#define LONGEST_OWN_VALUE 128

static void add(FILE *out, const char *key, const char *value)
{
	if (value && *value)
		fprintf(out, "%s=%s\n", key, value);
}

/* From OTEL_RESOURCE_ATTRIBUTES, which is a list of KEY=VALUE between commas. */
static void add_attribute(FILE *out, const char *key, const char *list, const char *name)
{
	for (const char *at = list; at; at = strchr(at, ',')) {
		at += strspn(at, ", ");
		if (strncmp(at, name, strlen(name)) != 0)
			continue;
		at += strlen(name);
		fprintf(out, "%s=%.*s\n", key, (int)MIN(strcspn(at, ",\n"), LONGEST_OWN_VALUE), at);
		return;
	}
}

/* A program that is set up for OpenTelemetry has said what it is. */
static void add_service(FILE *out, pid_t pid)
{
	AUTO_FREE char *name = procfs_variable(pid, "OTEL_SERVICE_NAME");
	AUTO_FREE char *attributes = procfs_variable(pid, "OTEL_RESOURCE_ATTRIBUTES");

	add_attribute(out, "service", name && *name ? name : attributes,
		      name && *name ? "" : "service.name=");
	add_attribute(out, "version", attributes, "service.version=");
}

char *labels_of_pid(pid_t pid)
{
	AUTO_FREE char *unit = cgroup_unit_of(pid);
	AUTO_FREE char *container = cgroup_container_of(pid);
	struct pod_names names = pod_names_of(pid);
	char *labels = NULL;
	size_t size;
	FILE *out = must_have(open_memstream(&labels, &size));

	add(out, "unit", unit);
	add(out, "container", container);
	add(out, "namespace", names.namespace);
	add(out, "pod", names.pod);
	add(out, "container_name", names.container);
	add_service(out, pid);
	fclose(out);
	return must_have(labels);
}

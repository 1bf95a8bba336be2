#include "otlp/resource.h"

#include <ctype.h>
#include <string.h>

#include "base/cleanup.h"
#include "base/error.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/utf8.h"
#include "trace/labels.h"

static const char *const standard_names[][2] = {
	{ "service", "service.name" },	 { "version", "service.version" },
	{ "host", "host.name" },	 { "namespace", "k8s.namespace.name" },
	{ "pod", "k8s.pod.name" },	 { "container_name", "k8s.container.name" },
	{ "container", "container.id" },
};

/* Without the blanks around it. NULL if an escape is malformed. */
static char *decode(const char *start, const char *end)
{
	AUTO_FREE char *bytes = must_allocate(end - start + 1);
	size_t size = 0;

	while (start < end && isblank((u8)*start))
		start++;
	while (start < end && isblank((u8)end[-1]))
		end--;
	for (; start < end; start++) {
		if (*start != '%') {
			bytes[size++] = *start;
			continue;
		}
		if (end - start < 3 || !isxdigit((u8)start[1]) || !isxdigit((u8)start[2]))
			return NULL;
		bytes[size++] = (char)strtoul((char[]){ start[1], start[2], '\0' }, NULL, 16);
		start += 2;
	}
	return utf8_clean(bytes, size);
}

static void add_all(json_object *to, json_object *from)
{
	json_object_object_foreach(from, key, value)
		json_object_object_add(to, key, json_object_get(value));
}

bool otlp_parse_pairs(const char *text, json_object *pairs)
{
	AUTO_JSON json_object *found = json_object_new_object();

	for (const char *at = text ?: "", *end; at[strspn(at, ", ")]; at = end) {
		at += strspn(at, ", ");
		end = strchrnul(at, ',');

		const char *equals = memchr(at, '=', end - at);
		AUTO_FREE char *key = equals ? decode(at, equals) : NULL;
		AUTO_FREE char *value = equals ? decode(equals + 1, end) : NULL;

		if (!key || !*key || !value)
			return false;
		json_add_string(found, key, value);
	}
	add_all(pairs, found);
	return true;
}

json_object *resource_from_environment(void)
{
	json_object *attributes = json_object_new_object();
	const char *service = getenv("OTEL_SERVICE_NAME");
	AUTO_FREE char *name = service && *service ? utf8_clean(service, strlen(service)) : NULL;

	if (!otlp_parse_pairs(getenv("OTEL_RESOURCE_ATTRIBUTES"), attributes))
		say("warning: OTEL_RESOURCE_ATTRIBUTES is ignored, as its specification asks. Write it as key=value,key=value, with %%2C for a comma and %%25 for a percent sign");
	json_add_string(attributes, "service.name", name);
	return attributes;
}

static void add_label(json_object *attributes, const char *label, size_t size)
{
	size_t length = strcspn(label, "=");
	AUTO_FREE char *key = must_format("bpftrace_py.label.%.*s", (int)length, label);
	AUTO_FREE char *value = must_format("%.*s", (int)(size - length - 1), label + length + 1);
	const char *name = key;

	for (size_t i = 0; i < ARRAY_SIZE(standard_names); i++) {
		if (!strcmp(key + strlen("bpftrace_py.label."), standard_names[i][0]))
			name = standard_names[i][1];
	}
	json_add_string(attributes, name, value);
}

void resource_write(struct message *message, const char *labels, u32 pid, json_object *environment)
{
	AUTO_JSON json_object *attributes = json_object_new_object();
	size_t start = message_open(message, RESOURCE_SPANS_RESOURCE), size;

	json_add_string(attributes, "service.name", "unknown_service:python");
	json_add_string(attributes, "telemetry.sdk.name", "bpftrace-py");
	json_add_string(attributes, "telemetry.sdk.language", "python");
	json_add_string(attributes, "telemetry.sdk.version", PROGRAM_VERSION);
	FOR_EACH_LABEL(label, size, labels)
		add_label(attributes, label, size);
	add_all(attributes, environment);
	json_object_object_foreach(attributes, key, value)
		message_text_attribute(message, RESOURCE_ATTRIBUTES, key,
				       json_object_get_string(value));
	if (!json_string_at(attributes, "process.pid"))
		message_number_attribute(message, RESOURCE_ATTRIBUTES, "process.pid", pid);
	message_close(message, start);
}

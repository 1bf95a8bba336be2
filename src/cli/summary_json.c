/* The fields are a promise to users: add, but never rename or remove. */
#include "cli/summary.h"

#include <json-c/json.h>
#include <string.h>

#include "base/memory.h"
#include "base/system.h"
#include "base/utf8.h"

static void add_number(json_object *object, const char *key, u64 number)
{
	json_object_object_add(object, key, json_object_new_uint64(number));
}

static void add_string(json_object *object, const char *key, const char *string)
{
	if (string)
		json_object_object_add(object, key, json_object_new_string(string));
}

static json_object *add_array(json_object *object, const char *key)
{
	json_object *array = json_object_new_array();

	json_object_object_add(object, key, array);
	return array;
}

static json_object *add_process(json_object *array, u32 pid)
{
	json_object *process = json_object_new_object();

	add_number(process, "pid", pid);
	json_object_array_add(array, process);
	return process;
}

static void add_processes(json_object *root, const struct outcome *outcome)
{
	json_object *traced = add_array(root, "processes"), *skipped = add_array(root, "skipped");
	json_object *running = add_array(root, "still_running");

	for (size_t i = 0; i < outcome->python_count; i++) {
		const struct python_process *python = &outcome->pythons[i];
		json_object *process = add_process(python->source ? traced : skipped, python->pid);

		add_string(process, "python", python->version);
		add_string(process, "probes", python->source ? source_name(python->source) : NULL);
		add_string(process, "executable", python->executable);
		add_string(process, "reason", python->reason);
	}
	for (size_t i = 0; i < outcome->running_count; i++)
		add_string(add_process(running, outcome->running[i].pid), "name",
			   outcome->running[i].name);
}

void summary_write_json(int fd, const char *path, const char *trace, const struct outcome *outcome)
{
	AUTO_FREE char *trace_name = utf8_clean(trace, strlen(trace));
	json_object *root = json_object_new_object();

	add_number(root, "calls", outcome->calls);
	add_number(root, "lost_events", outcome->kernel.lost_calls);
	add_number(root, "lost_returns", outcome->kernel.lost_returns);
	add_number(root, "lost_records", outcome->kernel.lost_records);
	add_number(root, "too_deep", outcome->too_deep);
	add_number(root, "ring_events", outcome->ring_events);
	add_number(root, "kernel_filtered_calls", outcome->kernel.filtered_calls);
	add_number(root, "bytes", outcome->bytes);
	add_number(root, "duration_ns", outcome->duration);
	add_string(root, "write_error",
		   outcome->write_error ? strerror(-outcome->write_error) : NULL);
	json_object_array_add(add_array(root, "files"), json_object_new_string(trace_name));
	add_processes(root, outcome);

	AUTO_FREE char *text = must_format(
		"%s\n", json_object_to_json_string_ext(
				root, JSON_C_TO_STRING_PRETTY | JSON_C_TO_STRING_SPACED |
					      JSON_C_TO_STRING_NOSLASHESCAPE));

	json_object_put(root);
	(void)!ftruncate(fd, 0); /* a pipe or a terminal has nothing to truncate */

	int result = write_all(fd, text, strlen(text));

	if (result < 0)
		say("can't write %s: %s. Make room, or choose another file with --summary", path,
		    strerror(-result));
}

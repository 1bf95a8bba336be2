#include "cli/summary.h"

#include <string.h>

#include "base/utf8.h"
#include "cli/json.h"

static json_object *add_process(json_object *array, u32 pid)
{
	json_object *process = json_append_object(array);

	json_add_number(process, "pid", pid);
	return process;
}

static void add_processes(json_object *root, const struct outcome *outcome)
{
	json_object *traced = json_add_array(root, "processes"),
		    *skipped = json_add_array(root, "skipped");
	json_object *running = json_add_array(root, "still_running");

	for (size_t i = 0; i < outcome->python_count; i++) {
		const struct python_process *python = &outcome->pythons[i];
		json_object *process = add_process(python->source ? traced : skipped, python->pid);

		json_add_string(process, "python", python->version);
		json_add_string(process, "probes",
				python->source ? source_name(python->source) : NULL);
		json_add_string(process, "executable", python->executable);
		json_add_string(process, "reason", python->reason);
	}
	for (size_t i = 0; i < outcome->running_count; i++)
		json_add_string(add_process(running, outcome->running[i].pid), "name",
				outcome->running[i].name);
}

void summary_write_json(int fd, const char *path, const char *trace, const struct outcome *outcome)
{
	AUTO_FREE char *trace_name = utf8_clean(trace, strlen(trace));
	json_object *root = json_object_new_object();

	json_add_number(root, "calls", outcome->calls);
	json_add_number(root, "lost_events", outcome->kernel.lost_calls);
	json_add_number(root, "lost_returns", outcome->kernel.lost_returns);
	json_add_number(root, "lost_records", outcome->kernel.lost_records);
	json_add_number(root, "too_deep", outcome->too_deep);
	json_add_number(root, "ring_events", outcome->ring_events);
	json_add_number(root, "kernel_filtered_calls", outcome->kernel.filtered_calls);
	json_add_number(root, "bytes", outcome->bytes);
	json_add_number(root, "duration_ns", outcome->duration);
	json_add_string(root, "write_error",
			outcome->write_error ? strerror(-outcome->write_error) : NULL);
	json_object_array_add(json_add_array(root, "files"), json_object_new_string(trace_name));
	add_processes(root, outcome);

	(void)!ftruncate(fd, 0); /* a pipe or a terminal has nothing to truncate */

	int result = json_write(fd, root);

	if (result < 0)
		say("can't write %s: %s. Make room, or choose another file with --summary", path,
		    strerror(-result));
}

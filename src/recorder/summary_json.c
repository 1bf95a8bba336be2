#include "recorder/summary.h"

#include <string.h>

#include "base/cleanup.h"
#include "base/json.h"
#include "capture/warnings.h"
#include "filter/kinds.h"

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
		json_add_string(process, "probes", source_traits_of(python->source)->name);
		json_add_string(process, "executable", python->executable);
		json_add_string(process, "reason", python->reason);
		json_add_string(process, "first_probes",
				python->handed_over ? source_traits_of(SOURCE_NATIVE)->name : NULL);
		json_add_string(process, "stayed_because", python->stayed);

		json_object *missing = python->source && python->missing ?
					       json_add_array(process, "missing_events") :
					       NULL;

		for (u32 left = missing ? python->missing : 0; left; left &= left - 1)
			json_append_text(missing, kinds_name(left));
	}
	for (size_t i = 0; i < outcome->running_count; i++)
		json_add_string(add_process(running, outcome->running[i].pid), "name",
				outcome->running[i].name);
}

static json_object *add_function(json_object *array, const struct symbol *symbol)
{
	json_object *function = json_append_object(array);

	json_add_string(function, "name", symbol->name);
	json_add_string(function, "module", symbol->module);
	return function;
}

static void add_omissions(json_object *root, const struct summary *summary)
{
	const struct filter_builder *filter = &summary->options->filter;
	const struct outcome *outcome = summary->outcome;
	json_object *unmatched = json_add_array(root, "unmatched"),
		    *muted = json_add_array(root, "muted");

	for (u32 i = 0; i < filter->filter.rule_count; i++) {
		if ((~outcome->matched_rules | summary->unmatched_triggers) >> i & 1)
			json_append_text(unmatched, filter->rules[i].text);
	}
	for (size_t i = 0; i < outcome->muted_count; i++)
		add_function(muted, outcome->muted[i]);
	json_add_number(root, "pauses", outcome->pauses);
	json_add_number(root, "missed_ns", outcome->missed_time);
	json_add_string(root, "limit", outcome->limit ? summary_limit_name(outcome) : NULL);
	json_add_number(root, "triggers", summary->flight.triggers);
	json_add_number(root, "running_triggers", summary->flight.running);
	json_add_number(root, "cut_triggers", summary->flight.cut);
	json_add_number(root, "short_files", summary->flight.short_files);
}

static void add_hottest(json_object *root, const struct hottest *hottest)
{
	json_object *list = json_add_array(root, "hottest");

	for (size_t i = 0; i < hottest->count; i++)
		json_add_number(add_function(list, hottest->functions[i].symbol), "calls",
				hottest->functions[i].calls);
	json_add_string(root, "suggested_filter", hottest->filter);
	json_add_number(root, "suggested_filter_drops", hottest->dropped);
}

static void add_warnings(json_object *root, const struct outcome *outcome)
{
	json_object *warnings = json_add_object(root, "warnings");

	for (u32 i = 0; warning_name(i); i++) {
		AUTO_FREE char *text = warning_text(i, outcome);

		json_add_string(warnings, warning_name(i), text);
	}
}

void summary_write_json(int fd, const struct summary *summary)
{
	const struct outcome *outcome = summary->outcome;
	json_object *root = json_object_new_object();

	json_add_number(root, "calls", outcome->calls);
	json_add_number(root, "samples", outcome->samples);
	json_add_number(root, "allocations", outcome->allocations);
	json_add_number(root, "requests", outcome->requests);
	json_add_number(root, "kept_requests", outcome->kept_requests);
	json_add_number(root, "lost_samples", outcome->kernel.lost_samples);
	json_add_number(root, "unreadable_samples", outcome->unreadable_samples);
	json_add_number(root, "skipped_samples", outcome->skipped_samples);
	json_add_number(root, "lost_events", outcome->kernel.lost_calls);
	json_add_number(root, "lost_returns", outcome->kernel.lost_returns);
	json_add_number(root, "lost_records", outcome->kernel.lost_records);
	json_add_number(root, "lost_details", outcome->kernel.lost_details);
	json_add_number(root, "too_deep", outcome->too_deep);
	json_add_number(root, "unnamed_calls", outcome->unnamed_calls);
	json_add_number(root, "ring_events", outcome->ring_events);
	json_add_number(root, "kernel_filtered_calls", outcome->kernel.filtered_calls);
	json_add_number(root, "bytes", outcome->bytes);
	json_add_number(root, "duration_ns", outcome->duration);
	json_add_string(root, "write_error",
			outcome->write_error ? strerror(-outcome->write_error) : NULL);

	json_object *paths = json_add_array(root, "files");

	for (size_t i = 0; i < MAX(summary->files->made, 1); i++)
		json_append_text(paths, summary->files->paths[i]);
	add_warnings(root, outcome);
	add_omissions(root, summary);
	add_hottest(root, &summary->hottest);
	add_processes(root, outcome);

	(void)!ftruncate(fd, 0); /* a pipe or a terminal has nothing to truncate */

	int result = json_write(fd, root);

	if (result < 0)
		say("can't write %s: %s. Make room, or choose another file with --summary",
		    summary->options->summary, strerror(-result));
}

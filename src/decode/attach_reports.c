/* Which Python a process runs, and what keeps it from being traced in whole. */
#include "decode/internal.h"

static void label_process(const struct decoder *decoder, struct process *process)
{
	AUTO_FREE char *own = decoder->host->labels((pid_t)process->pid);
	AUTO_FREE char *labels = must_format("%s%s", own, decoder->options.settings.labels ?: "");

	process_info_set_labels(process->info, labels);
}

/* The summary gives a process's first reason only. */
static void add_reason(struct decoder *decoder, struct process *process, const char *reason)
{
	if (decoder->outcome->by_kind) { /* it is no longer like those that share its entry */
		process->python.reason = (char *)reason;
		process->listed = 0;
	}
	if (!process->listed)
		process_list_in_outcome(decoder, process);

	struct python_process *python = &decoder->outcome->pythons[process->listed - 1];

	if (!python->reason)
		python->reason = must_copy(reason);
}

/* Call after add_reason(). If it has `recorded`, the summary says that it was traced in part. */
static void end_tracing(struct decoder *decoder, struct process *process, bool recorded)
{
	struct python_process *python = &decoder->outcome->pythons[process->listed - 1];

	if (!recorded)
		python->source = SOURCE_NONE;
	process_set_source(decoder, process, SOURCE_NONE);
	process->python.reason = python->reason;
}

/* The bridge is reported before it is in, so the helper may have to take that back. */
static void take_late_refusal(struct decoder *decoder, struct process *process,
			      const struct attach_report_record *report)
{
	process_tracks_begin(decoder, process, CATEGORY_GAP, GAP_KEY_TROUBLE + TROUBLE_HOOKS,
			     "couldn't be entered", report->record.time);
	add_reason(decoder, process, report->reason);
	/* Of an awaited process, the trace has the calls that were running. */
	end_tracing(decoder, process, process->hooked || process->awaited || !process->midway);
	process->awaited = 0;
}

void attach_reports_take(struct decoder *decoder, struct process *process,
			 const struct record *record)
{
	const struct attach_report_record *report = (const void *)record;
	struct outcome *outcome = decoder->outcome;
	AUTO_FREE char *executable = utf8_clean(report->executable, strlen(report->executable));

	if (!report->source && process->python.source) {
		take_late_refusal(decoder, process, report);
		return;
	}
	if (report->reloaded && report->source == process->python.source) {
		process->runtime = report->image.runtime;
		process->layout = report->image.layout;
		return;
	}
	process->python = (struct python_process){
		.version = (char *)report->version,
		.executable = executable,
		.reason = report->source ? NULL : (char *)report->reason,
		.plain_names = report->image.layout.minor < 11,
		.missing = report->missing,
	};
	process_set_source(decoder, process, report->source);
	process_list_in_outcome(decoder, process);
	label_process(decoder, process);
	process_set_name(decoder, process, report->command);
	CALL_KINDS(decoder, find_python, decoder, process);
	outcome->files_held = report->files_held;
	process->awaited = 0;
	process->runtime = report->image.runtime;
	process->layout = report->image.layout;
	if (report->source && (report->midway || decoder->aux_rules.anywhere ||
			       decoder->filter->events & KIND_SAMPLES))
		decoder->host->register_threads(decoder->host, process->pid);
	if (report->midway && report->source) {
		process->started = process->since = record->time;
		initial_stacks_read(decoder, process);
		CALL_KINDS(decoder, attach, decoder, process);
	}
	if (report->ended) {
		outcome->started = false;
		outcome->refused = true;
	}
}

static void mark_not_entered(struct decoder *decoder, struct process *process, u64 start, u64 end)
{
	process_tracks_begin(decoder, process, CATEGORY_GAP, GAP_KEY_TROUBLE + TROUBLE_LATE,
			     "not yet entered", start);
	process_tracks_end(process, CATEGORY_GAP, GAP_KEY_TROUBLE + TROUBLE_LATE, end);
}

/* The gap lasts as long as the process, since nothing reports the end of these troubles. */
static void mark_trouble(struct decoder *decoder, struct process *process, u32 trouble, u64 time)
{
	static const char *const names[TROUBLE_COUNT] = {
		[TROUBLE_PROFILED] = "a thread that another tool has hooked",
		[TROUBLE_SUBINTERPRETER] = "calls in subinterpreters",
		[TROUBLE_MEMORY] = "a thread that had no memory for a buffer",
	};

	if (names[trouble] &&
	    !(TAKE(process->troubles, process->troubles | 1U << trouble) >> trouble & 1))
		process_tracks_begin(decoder, process, CATEGORY_GAP, GAP_KEY_TROUBLE + trouble,
				     names[trouble], time);
}

static void add_trouble(struct decoder *decoder, struct process *process, u32 trouble, u64 time)
{
	static const char *const reasons[TROUBLE_COUNT] = {
		[TROUBLE_HOOKS] =
			"the interpreter, or one of its audit hooks, refused the bridge's hooks. Try a build with native probes",
		[TROUBLE_TOOL_IDS] =
			"other tools have both of the sys.monitoring ids that are for anyone, 3 and 4. Turn one of them off",
		[TROUBLE_DISPLACED] =
			"other tools took both of the sys.monitoring ids that are for anyone, 3 and 4, so the trace has a gap. Turn one of them off",
		[TROUBLE_PROFILED] =
			"another tool has a thread's profile function, so its C calls or its deepest calls may be missing. Turn that tool off, or leave c out of --events",
		[TROUBLE_BYPASSED] =
			"another tool replaced the bridge's frame evaluation hook, so calls just after that may be missing. Attach once that tool has started",
		[TROUBLE_DETAILS] =
			"the interpreter refused the hook for gc or for audit, so those may be missing. Leave them out with --events",
		[TROUBLE_SUBINTERPRETER] =
			"the bridge couldn't hook one of its subinterpreters, so the calls there are missing. Turn off other profilers and debuggers in it",
		[TROUBLE_UNHOOKED] =
			"it made calls before the bridge could start, and they are missing. Launch it under bpftrace-py",
		[TROUBLE_ASLEEP] =
			"it couldn't be woken after a stop or a pause, so the trace has a gap. Detach any debugger, or start it from the script",
		[TROUBLE_AWAITED] =
			"it was never entered: to the end, or until just before it exited, it was in a system call that can't be interrupted safely. The trace has only the calls that were running. Record until that call returns",
		[TROUBLE_LATE] =
			"it came back from a system call that can't be interrupted safely, and ran on before it could be entered, so calls may be missing. Attach again",
		[TROUBLE_SANDBOXED] =
			"it added a seccomp filter that forbids a system call of the bridge's, so its recording ended there. Use --probes sample, or a Python with native probes",
		[TROUBLE_MEMORY] =
			"it had no memory for a thread's buffer, so calls are missing. Raise its limit on address space",
	};

	if (!process->python.version || trouble >= TROUBLE_COUNT)
		return;
	if (trouble == TROUBLE_UNHOOKED)
		mark_not_entered(decoder, process, process->since, time);
	mark_trouble(decoder, process, trouble, time);
	add_reason(decoder, process, reasons[trouble]);
	if (trouble == TROUBLE_HOOKS || trouble == TROUBLE_TOOL_IDS)
		end_tracing(decoder, process, false);
}

void attach_reports_trouble(struct decoder *decoder, struct process *process,
			    const struct record *record)
{
	add_trouble(decoder, process, record->value, record->time);
}

void attach_reports_entry(struct decoder *decoder, struct process *process,
			  const struct record *record)
{
	/* The process may have run unrecorded since the helper began to wait for it. */
	if (record->value == AWAITED_LATE && process->awaited) {
		mark_not_entered(decoder, process, process->awaited, record->time);
		add_trouble(decoder, process, TROUBLE_LATE, record->time);
	}
	process->awaited = record->value == AWAITED_BEGAN ? record->time : 0;
}

void attach_reports_close(struct decoder *decoder, struct process *process, u64 time)
{
	if (!process->source->starts_late || process->hooked)
		return;
	if (process->awaited)
		add_trouble(decoder, process, TROUBLE_AWAITED, time);
	else if (process->stack_grew)
		add_trouble(decoder, process, TROUBLE_UNHOOKED, time);
}

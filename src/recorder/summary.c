#include "recorder/summary.h"

#include <string.h>

#include "base/bounded_io.h"
#include "base/memory.h"
#include "base/units.h"
#include "base/utf8.h"
#include "capture/warnings.h"
#include "filter/kinds.h"

#define MOST_PIDS 32
#define MOST_LINES 5 /* of one kind, without -v */
/* A lower bound on the cost of a native probe's hit, so that the advice is never wrong. */
#define NATIVE_HIT_NS 500

/* A name from a traced program must not be able to add a line. */
static char *one_line(const char *text)
{
	char *copy = must_copy(text);

	utf8_replace_controls(copy, false);
	return copy;
}

static char *describe(const struct python_process *python)
{
	AUTO_FREE char *executable = one_line(python->executable);
	bool numbered = python->version[0] >= '0' && python->version[0] <= '9';

	if (!python->version[0])
		return TAKE_POINTER(executable);
	return must_format("%s%s (%s)", numbered ? "Python " : "", python->version, executable);
}

void summary_print_refusal(const struct options *options, const struct outcome *outcome)
{
	if (!outcome->python_count)
		say("nothing to trace: it exited, or replaced its program, as we attached");
	for (size_t i = 0; i < outcome->python_count; i++) {
		const struct python_process *python = &outcome->pythons[i];
		AUTO_FREE char *what = describe(python);

		if (options->command)
			say("can't trace %s: %s", what, python->reason);
		else if (pids_have(&options->selection.pids, (pid_t)python->pid))
			say("can't trace pid %u, %s: %s", python->pid, what, python->reason);
	}
}

void summary_print_ready(const struct options *options, const struct outcome *outcome)
{
	size_t traced = outcome_traced(outcome), skipped = outcome->python_count - traced;
	AUTO_FREE char *others = must_format(", skipping %zu", skipped);
	AUTO_FREE char *end = must_format(" for %s", units_duration(options->duration).text);

	if (!options->quiet)
		say("%s %s%s%s%s; %sCtrl-C ends it",
		    options->decoding.start_stopped ? "ready to record" : "recording",
		    units_count(traced, "Python", "Pythons").text,
		    options->selection.scope == SCOPE_WIDE ? " and any that start" : "",
		    options->duration ? end : "", skipped ? others : "",
		    options->decoding.start_stopped ? "SIGUSR1 starts, " :
		    options->flight.last	    ? "SIGQUIT writes a file, " :
						      "");
}

/* Processes that weren't fully traced are listed by pid, so that the user can inspect them. */
static char *name_group(const struct python_process *python, const struct pids *pids)
{
	char list[MOST_PIDS * 12] = "", *end = list;

	if (pids->count == 1)
		return must_format("pid %u", python->pid);
	for (size_t i = 0; i < MIN(pids->count, MOST_PIDS); i++)
		end += sprintf(end, " %d", pids->entries[i]);

	struct amount all = units_count(pids->count, "process", "processes");

	return python->reason ? must_format("%s (pids%s%s)", all.text, list,
					    pids->count > MOST_PIDS ? "; -v lists all" : "") :
				must_copy(all.text);
}

static void warn_of_missing(const char *who, const char *what, const struct python_process *python)
{
	u32 missing = python->missing;
	char names[sizeof(KINDS_LISTED)] = "", *end = names;

	for (u32 left = missing & ~KIND_GIL; left; left &= left - 1)
		end += sprintf(end, "%s%s", end == names ? "" : ", ", kinds_name(left));
	if (names[0])
		say("warning: %s, %s, has no %s events, which %s can't give. Use --probes bridge",
		    who, what, names,
		    python->source == SOURCE_SAMPLE ? "samples" : "its native probes");
	if (missing & KIND_GIL)
		say("warning: %s, %s, has no gil events, since with musl the GIL looks like any lock. Use a Python built with glibc",
		    who, what);
}

static void print_group(const struct python_process *python, const struct pids *pids, bool quiet)
{
	AUTO_FREE char *what = describe(python);
	AUTO_FREE char *who = name_group(python, pids);

	if (python->reason)
		say("warning: %s, %s, %s: %s", who, what,
		    python->source ? "traced in part" : "not traced", python->reason);
	else if (!quiet)
		say("%s: %s, on %s%s", who, what,
		    python->handed_over ? "native probes and then " : "",
		    source_traits_of(python->source)->phrase);
	if (python->stayed)
		say("warning: %s, %s, stayed on native probes, though they slowed it: %s", who,
		    what, python->stayed);
	if (python->source)
		warn_of_missing(who, what, python);
}

static void print_pythons(const struct options *options, const struct outcome *outcome)
{
	AUTO_FREE bool *counted = must_allocate(outcome->python_count + 1);

	for (size_t i = 0; i < outcome->python_count; i++) {
		CLEANUP(pids_clear) struct pids pids = { 0 };

		if (counted[i])
			continue;
		pids_add(&pids, (pid_t)outcome->pythons[i].pid);
		for (size_t j = i + 1; j < outcome->python_count && !options->verbose; j++) {
			if (outcome_alike(&outcome->pythons[i], &outcome->pythons[j])) {
				counted[j] = true;
				pids_add(&pids, (pid_t)outcome->pythons[j].pid);
			}
		}
		print_group(&outcome->pythons[i], &pids, options->quiet);
	}
}

static void print_warnings(const struct outcome *outcome)
{
	for (u32 i = 0; warning_name(i); i++) {
		AUTO_FREE char *text = warning_text(i, outcome);

		if (text)
			say("warning: %s", text);
	}
}

static void explain_empty(const struct options *options, const struct outcome *outcome)
{
	bool traced = outcome_traced(outcome);

	if (!options->command && !outcome->python_count)
		say("warning: the trace is empty: no Python was there. bpftrace-py list shows where they are");
	else if (options->command && outcome->timed_out)
		say("warning: the trace is empty: --duration ended before a call was recorded. Give it longer");
	else if (!outcome->python_count)
		say("warning: the trace is empty: the command started no Python. One that another service runs for it isn't seen; attach to that with --pid");
	else if (!traced)
		say("warning: the trace is empty: no Python could be traced, for the reason above");
	else if (!outcome->ever_recorded)
		say("warning: the trace is empty: recording never started. Start it with SIGUSR1, --start-on, or sys.audit('bpftrace_py.start')");
	else if (options->probes == PROBES_SAMPLE && !options->filtered)
		say("warning: the trace is empty: it ended before the first sample. Record for longer, or raise --rate");
	else if (options->flight.last || options->decoding.start_stopped || outcome->pauses)
		say("warning: the trace has no calls: none %s while it was recording. Record for longer",
		    options->filtered ? "passed the filter" : "was made");
	else if (options->filtered)
		say("warning: the trace is empty: no call passed the filter. Run without it to see the names that calls have");
	else
		say("warning: the trace is empty: %s",
		    options->command ? "Python exited before it ran any code" :
				       "no Python code ran");
}

static void warn_of_no_requests(const struct outcome *outcome)
{
	if (!outcome->requests && !outcome->kept_requests)
		say("warning: no request began. If one did, its server isn't one that is recognised: declare them with bpftrace_py.span(name, request=True)");
}

static void warn_of_plain_names(const struct outcome *outcome)
{
	for (size_t i = 0; i < outcome->python_count; i++) {
		if (outcome->pythons[i].source && outcome->pythons[i].plain_names) {
			say("warning: Python %s doesn't know a function's class. Where none was found, func==Class.method matched by method alone. Add a module or file to narrow it",
			    outcome->pythons[i].version);
			return;
		}
	}
}

static void print_running(const struct options *options, const struct outcome *outcome)
{
	size_t shown =
		options->verbose ? outcome->running_count : MIN(outcome->running_count, MOST_LINES);

	for (size_t i = 0; i < shown; i++) {
		AUTO_FREE char *name = one_line(outcome->running[i].name);

		say("still running, and no longer traced: pid %u (%s)", outcome->running[i].pid,
		    name);
	}
	if (shown < outcome->running_count)
		say("and %zu more, which -v lists", outcome->running_count - shown);
}

static char *name_files(const struct trace_files *files)
{
	if (files->made <= 1)
		return must_copy(files->paths[0]);
	return must_format("%zu files, %s to %s", files->made, files->paths[0],
			   files->paths[files->made - 1]);
}

static void print_totals(const struct summary *summary)
{
	const struct options *options = summary->options;
	const struct outcome *outcome = summary->outcome;
	bool has_file = !options->top && !options_prints(options);
	AUTO_FREE char *names = name_files(summary->files);
	AUTO_FREE char *wrote =
		must_format("; wrote %s to %s", units_bytes(outcome->bytes).text, names);

	say("%s in %s, %s%s", units_events(outcome->calls, outcome->samples).text,
	    units_duration(outcome->duration).text,
	    units_count(outcome->kernel.lost_calls + outcome->kernel.lost_samples, "lost", "lost")
		    .text,
	    has_file ? wrote : "");
	if (has_file && (outcome->requests || outcome->kept_requests))
		say("%s, %s kept%s", units_count(outcome->requests, "request", "requests").text,
		    units_number(outcome->kept_requests).text,
		    options->format->is_trace ? "; bpftrace-py report --requests explains them" :
						"");
	else if (has_file && outcome->allocations && options->format->is_trace)
		say("%s sampled; bpftrace-py report --memory shows who holds the memory",
		    units_count(outcome->allocations, "allocation", "allocations").text);
	else if (has_file && options->format->is_trace &&
		 (outcome->calls || outcome->samples ||
		  !(options->filter.filter.events & KIND_PYTHON)))
		say("to view it, open %s at https://ui.perfetto.dev, or use bpftrace-py report or view",
		    summary->files->made > 1 ? "any of those" : "that file");
}

void summary_print(const struct summary *summary)
{
	const struct options *options = summary->options;
	const struct outcome *outcome = summary->outcome;
	const struct trace_files *files = summary->files;
	u64 native_cost = outcome->kernel.native_hits * NATIVE_HIT_NS;

	print_pythons(options, outcome);
	print_warnings(outcome);
	summary_warn_of_omissions(summary);
	if (options->filter.names_a_class)
		warn_of_plain_names(outcome);
	if (outcome->write_error == -EPIPE)
		say("recording ended, because whatever was reading it closed the pipe; the program goes on");
	else if (outcome->write_error == -ETIME && summary->unread)
		say("the last %s of the trace were lost, because nothing read them for %d s. Keep its reader going, or write to a file with --output",
		    units_bytes(summary->unread).text, READER_GRACE_S);
	else if (outcome->write_error)
		say("can't write %s: %s. It holds what came before that; make room, or choose another file with --output",
		    files->paths[files->count - 1], strerror(-outcome->write_error));
	else if (options->filter.filter.events & KIND_REQUESTS && outcome_traced(outcome) &&
		 outcome->ever_recorded)
		warn_of_no_requests(outcome);
	else if (!outcome->calls && !outcome->samples && !outcome->limit &&
		 (options->filter.filter.events & KIND_PYTHON || !outcome_traced(outcome)))
		explain_empty(options, outcome);
	if (options->filter.filter.events & KIND_MEMORY && !outcome->allocations &&
	    outcome_traced(outcome) && outcome->ever_recorded && !outcome->write_error)
		say("warning: no allocation was sampled. Record for longer, or lower --memory-rate");
	if (options->quiet)
		return;

	print_running(options, outcome);
	if (native_cost > outcome->duration / 10 && options->probes == PROBES_NATIVE)
		say("native probes took at least %s of the run; --probes bridge costs far less",
		    units_duration(native_cost).text);
	summary_print_hottest(summary);
	if (options_have_trigger(options) && !summary->flight.triggers)
		say("no trigger fired");
	print_totals(summary);
}

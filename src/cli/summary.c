#include "cli/summary.h"

#include <string.h>

#include "base/memory.h"
#include "base/utf8.h"
#include "cli/units.h"
#include "trace/balance.h"

#define MOST_LINES 5 /* of one kind, without -v */
/* The least that we have seen a hit cost, so that the advice is never given in vain. */
#define NATIVE_HIT_NS 500

static bool same_text(const char *a, const char *b)
{
	return a && b ? !strcmp(a, b) : a == b;
}

static bool alike(const struct python_process *a, const struct python_process *b)
{
	return a->source == b->source && same_text(a->executable, b->executable) &&
	       same_text(a->reason, b->reason);
}

/* A name from a traced program must not be able to add a line. */
static char *one_line(const char *text)
{
	char *copy = must_copy(text);

	utf8_disarm(copy, false);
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

void summary_print_refusal(const struct python_process *python)
{
	AUTO_FREE char *what = describe(python);

	say("can't trace %s: %s", what, python->reason);
}

static void print_group(const struct python_process *python, size_t count, bool quiet)
{
	AUTO_FREE char *what = describe(python);
	AUTO_FREE char *who = count == 1 ?
				      must_format("pid %u", python->pid) :
				      must_copy(units_count(count, "process", "processes").text);

	if (python->reason)
		say("warning: %s, %s, %s: %s", who, what,
		    python->source ? "traced in part" : "not traced", python->reason);
	else if (!quiet)
		say("%s: %s, on %s", who, what,
		    python->source == SOURCE_NATIVE ? "native probes" : "the bridge");
}

static void print_pythons(const struct options *options, const struct outcome *outcome)
{
	AUTO_FREE bool *counted = must_allocate(outcome->python_count + 1);

	for (size_t i = 0; i < outcome->python_count; i++) {
		size_t count = 1;

		if (counted[i])
			continue;
		for (size_t j = i + 1; j < outcome->python_count && !options->verbose; j++) {
			if (alike(&outcome->pythons[i], &outcome->pythons[j])) {
				counted[j] = true;
				count++;
			}
		}
		print_group(&outcome->pythons[i], count, options->quiet);
	}
}

static void print_losses(const struct outcome *outcome)
{
	const struct counters *kernel = &outcome->kernel;

	if (kernel->lost_calls || kernel->lost_returns)
		say("warning: %s and %s were lost because the recorder fell behind; the trace marks each gap. Record less with --filter, or write to a faster disk",
		    units_count(kernel->lost_calls, "call", "calls").text,
		    units_count(kernel->lost_returns, "return", "returns").text);
	if (kernel->lost_records)
		say("warning: %s found no room, so names, threads or processes may be missing. Record less with --filter, or fewer processes at once",
		    units_count(kernel->lost_records, "other record", "other records").text);
	if (kernel->unreadable_names)
		say("warning: the names of %s couldn't be read. Use --probes bridge",
		    units_count(kernel->unreadable_names, "call", "calls").text);
	if (outcome->too_deep)
		say("warning: left out %s nested deeper than the %d levels that Perfetto can show. A --filter that hides some callers makes room",
		    units_count(outcome->too_deep, "call", "calls").text, BALANCE_MAX_DEPTH);
	if (outcome->keeper_died)
		say("warning: the helper process that arms probes was killed, so recording stopped early. Check the kernel's log for the cause");
}

static void explain_empty(const struct options *options, const struct outcome *outcome)
{
	bool traced = false;

	for (size_t i = 0; i < outcome->python_count; i++)
		traced |= outcome->pythons[i].source != SOURCE_NONE;
	if (outcome->timed_out)
		say("warning: the trace is empty: --duration ended before a call was recorded. Give it longer");
	else if (!outcome->python_count)
		say("warning: the trace is empty: the command started no Python. One that loads libpython later, or that another service runs for it, isn't seen; launch that Python directly");
	else if (!traced)
		say("warning: the trace is empty: no Python could be traced, for the reason above");
	else if (options->filtered)
		say("warning: the trace is empty: no call passed the filter. Run without it to see the names that calls have");
	else
		say("warning: the trace is empty: Python exited before it ran any code");
}

static void warn_of_plain_names(const struct outcome *outcome)
{
	for (size_t i = 0; i < outcome->python_count; i++) {
		if (outcome->pythons[i].source && outcome->pythons[i].plain_names) {
			say("warning: Python %s doesn't know a function's class, so func==Class.method matched by method alone. Add a module or file to narrow it",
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

void summary_print(const struct options *options, const char *trace, const struct outcome *outcome)
{
	u64 native_cost = outcome->kernel.native_hits * NATIVE_HIT_NS;

	print_pythons(options, outcome);
	print_losses(outcome);
	if (options->filter.names_a_class)
		warn_of_plain_names(outcome);
	if (outcome->write_error)
		say("can't write %s: %s. It holds what came before that; make room, or choose another file with --output",
		    trace, strerror(-outcome->write_error));
	else if (!outcome->calls)
		explain_empty(options, outcome);
	if (options->quiet)
		return;

	print_running(options, outcome);
	if (native_cost > outcome->duration / 10)
		say("native probes took at least %s of the run; --probes bridge costs far less",
		    units_duration(native_cost).text);
	say("%s in %s, %s; wrote %s to %s", units_count(outcome->calls, "call", "calls").text,
	    units_duration(outcome->duration).text,
	    units_count(outcome->kernel.lost_calls, "lost", "lost").text,
	    units_bytes(outcome->bytes).text, trace);
	if (outcome->calls)
		say("to view it, open that file at https://ui.perfetto.dev");
}

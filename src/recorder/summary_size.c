/* The part of the summary that says what was left out on purpose, and what else could be. */
#include <string.h>

#include "base/memory.h"
#include "base/units.h"
#include "base/utf8.h"
#include "recorder/flight_messages.h"
#include "recorder/summary.h"

/* About 2 GB in the Perfetto UI; see docs/trace-format.md. */
#define UI_SLICES 10000000
/* A smaller trace needs no advice, and nor does one that it would hardly shrink. */
#define ADVICE_CALLS 1000
#define MOST_MUTED_LINES 32

static void warn_of_rules(const struct summary *summary)
{
	const struct filter_builder *filter = &summary->options->filter;
	const struct outcome *outcome = summary->outcome;

	for (u32 i = 0; i < filter->filter.rule_count && outcome_traced(outcome); i++) {
		const struct rule *rule = &filter->rules[i];

		if (!(outcome->matched_rules >> i & 1))
			say("warning: --%s '%s' matched no function that ran. Check it against the names in a trace",
			    option_for_rule(rule->kind), rule->text);
		else if (outcome->rule_calls[i] < rule->only_call)
			say("warning: --%s '%s' never acted: there were only %s. Skip fewer",
			    option_for_rule(rule->kind), rule->text,
			    units_count(outcome->rule_calls[i], "such call", "such calls").text);
	}
}

static void warn_of_overhead(const struct outcome *outcome)
{
	for (size_t i = 0; i < MIN(outcome->muted_count, MOST_MUTED_LINES); i++) {
		AUTO_FREE char *name = symbol_line(outcome->muted[i]);

		say("warning: to keep within --max-overhead, %s was left out from the point that the trace marks",
		    name);
	}
	if (outcome->muted_count > MOST_MUTED_LINES)
		say("warning: so were %zu more, which --summary lists",
		    outcome->muted_count - MOST_MUTED_LINES);
	if (outcome->pauses)
		say("warning: keeping within --max-overhead took %s, which the trace marks. A --filter%s may leave room for more",
		    units_count(outcome->pauses, "pause", "pauses").text,
		    outcome->kernel.native_hits ? ", or --probes bridge," : "");
}

const char *summary_limit_name(const struct outcome *outcome)
{
	return outcome->limit == LIMIT_SLICES ? "max-events" : "max-size";
}

void summary_warn_of_omissions(const struct summary *summary)
{
	const struct outcome *outcome = summary->outcome;
	const struct file_rotation_limits *limits = &summary->options->limits;
	u64 fullest = file_rotation_tally(summary->files->rotation)->fullest;

	warn_of_rules(summary);
	flight_messages_warn(summary->options, summary->flight, summary->unmatched_triggers,
			     outcome->matched_rules);
	warn_of_overhead(outcome);
	if (outcome->limit)
		say("warning: recording ended at the --%s of %s; the program goes on. Raise that, or record less",
		    summary_limit_name(outcome),
		    outcome->limit == LIMIT_SLICES ?
			    units_count(limits->max_slices, "slice", "slices").text :
			    units_bytes(limits->max_bytes).text);
	if (fullest > UI_SLICES && summary->options->format->is_trace && !summary->options->top)
		say("warning: a file has %s, and past 10 million the Perfetto UI needs over 2 GB of memory. Record less, or use --split 5M",
		    units_count(fullest, "slice", "slices").text);
}

/* Never rounded up to 100. */
static unsigned int percent(u64 part, u64 whole)
{
	return (unsigned int)MIN((double)part * 100 / (double)whole + 0.5, part < whole ? 99 : 100);
}

void summary_print_hottest(const struct summary *summary)
{
	const struct hottest *hottest = &summary->hottest;
	u64 calls = summary->outcome->calls;

	if (!hottest->filter || calls < ADVICE_CALLS || hottest->dropped < calls / 10 ||
	    summary->outcome->write_error)
		return;
	for (size_t i = 0; i < hottest->count; i++) {
		AUTO_FREE char *name = symbol_line(hottest->functions[i].symbol);

		say("%s %2u%% %s, %s",
		    i ? "           " : "most calls:", percent(hottest->functions[i].calls, calls),
		    name, units_count(hottest->functions[i].calls, "call", "calls").text);
	}
	say("to drop %u%% of the calls, add: --filter '%s'", percent(hottest->dropped, calls),
	    hottest->filter);
}

#include "recorder/flight_messages.h"

#include "base/cleanup.h"
#include "base/units.h"

static char *describe_slowest(const struct flight_dump *dump)
{
	static const char *const unseen[] = { "", "start", "end", "start and end" };

	if (!dump->slowest)
		return must_format("a process's resident memory reached %s",
				   units_bytes(dump->resident).text);

	AUTO_FREE char *name = symbol_line(dump->slowest);
	struct amount time = units_duration(dump->duration);

	if (dump->slowest_is_running)
		return must_format("%s is still running after %s%s", name,
				   dump->slowest_cut ? "at least " : "", time.text);
	if (dump->slowest_cut)
		return must_format("%s took at least %s; the recording cut its %s", name, time.text,
				   unseen[dump->slowest_cut]);
	return must_format("%s took %s", name, time.text);
}

static void announce_triggers(const char *path, const struct flight_dump *dump)
{
	AUTO_FREE char *slowest = describe_slowest(dump);
	AUTO_FREE char *running = must_format(", %llu still running", dump->running);

	say("wrote %s for %s%s: %s", path, units_count(dump->triggers, "trigger", "triggers").text,
	    dump->running && dump->triggers > 1 ? running : "", slowest);
}

void flight_messages_file(const struct options *options, const char *path,
			  const struct flight_dump *dump)
{
	if (dump->triggers && !options->quiet)
		announce_triggers(path, dump);
	else if (!dump->last && !options->quiet)
		say("wrote %s, with the last %s", path, units_duration(dump->held).text);
	if (dump->held < dump->wanted)
		say("warning: %s has only the last %s of the %s asked for, because the buffer was full. Raise --buffer, or record less with --filter",
		    path, units_duration(dump->held).text, units_duration(dump->wanted).text);
}

void flight_messages_waiting(const struct options *options, u64 unmatched)
{
	for (; unmatched; unmatched &= unmatched - 1)
		say("warning: --trigger '%s' has matched no recorded call or span so far. If its function has run, check the name, and that the filter keeps it",
		    options->filter.rules[__builtin_ctzll(unmatched)].text);
}

void flight_messages_warn(const struct options *options, struct flight_tally tally, u64 unmatched,
			  u64 ran)
{
	for (u64 left = unmatched & ran; left; left &= left - 1)
		say("warning: --trigger '%s' couldn't fire: its function ran, but was filtered out, outside a window, or too deep. Have the capture record it",
		    options->filter.rules[__builtin_ctzll(left)].text);
	if (tally.cut)
		say("warning: the recording cut %s that fired a trigger, so the true duration is longer. The files mark each cut",
		    units_count(tally.cut, "call", "calls").text);
}

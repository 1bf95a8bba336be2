#include "capture/warnings.h"

#include <string.h>

#include "base/memory.h"
#include "base/units.h"
#include "requests/routes.h"
#include "samples.h"
#include "trace/excerpt.h"
#include "trace/slice_builder.h"

#define CALLS(number) units_count(number, "call", "calls").text
#define FEW_SAMPLES 20 /* as one burst of short waits gives, in a program that is nearly idle */
#define REQUESTS(number) units_count(number, "request", "requests").text
#define SAMPLES(number) units_count(number, "sample", "samples").text

/* X(name, when, format, ...). The names are a promise to users. */
/* clang-format off */
#define WARNINGS(X) \
	X(lost_events, outcome->kernel.lost_calls || outcome->kernel.lost_returns, \
	  "%s and %s were lost because the recorder fell behind; the trace marks each gap. Record less with --filter, raise --ring-size, or write to a faster disk", \
	  CALLS(outcome->kernel.lost_calls), units_count(outcome->kernel.lost_returns, "return", "returns").text) \
	X(lost_records, outcome->kernel.lost_records, \
	  "%s found no room, so names, threads or processes may be missing. Record less with --filter, raise --ring-size, or keep to %d threads at once", \
	  units_count(outcome->kernel.lost_records, "other record", "other records").text, MAX_THREADS) \
	X(lost_details, outcome->kernel.lost_details, \
	  "%s of other kinds were lost because the recorder fell behind. Record less with --filter or --events", \
	  units_count(outcome->kernel.lost_details, "event", "events").text) \
	X(lost_samples, outcome->kernel.lost_samples, \
	  "%s were lost because the recorder fell behind. Lower --rate, or raise --ring-size", \
	  SAMPLES(outcome->kernel.lost_samples)) \
	X(unreadable_samples, outcome->unreadable_samples > outcome->samples / 100, \
	  "%s had frames that couldn't be read, which are shown as <unreadable>. Check for swapping, and for native code without unwinding tables", \
	  SAMPLES(outcome->unreadable_samples)) \
	X(deep_samples, outcome->deep_samples, \
	  "%s had over %d Python frames, and have the innermost under <outer frames>. Record calls, with --probes bridge, to see the rest", \
	  SAMPLES(outcome->deep_samples), SAMPLE_FRAMES) \
	X(skipped_samples, outcome->skipped_samples > MAX(outcome->samples / 100, FEW_SAMPLES), \
	  "short waits are shown as <not sampled> in %s, since copying every wait's stack would have slowed the process. --events -idle leaves them out", \
	  SAMPLES(outcome->skipped_samples)) \
	X(unsampled_tasks, outcome->unsampled_tasks, \
	  "samples don't show how long a call is suspended under %s on a free-threaded build, so a trigger can miss it. Use --probes auto", \
	  outcome->unsampled_tasks) \
	X(too_many_awaits, outcome->too_many_awaits, \
	  "tasks or greenlets were too many to sample, or the tracer was held up, so a trigger can have missed a slow call. Use --probes auto") \
	X(lost_requests, outcome->lost_requests, \
	  "%s aren't counted, since events were lost or a process had over %d open. Record less with --filter, or raise --ring-size", \
	  REQUESTS(outcome->lost_requests), MAX_OPEN_REQUESTS) \
	X(crowded_requests, outcome->crowded_requests, \
	  "%s had more calls than could wait in memory, and were kept whether slow or not. Record less with --filter, or raise --buffer", \
	  REQUESTS(outcome->crowded_requests)) \
	X(too_many_routes, outcome->too_many_routes, \
	  "past %s routes, the rest count as " OTHER_ROUTES ". A slow request still has its own name", \
	  units_number(MAX_ROUTES).text) \
	X(lost_allocations, outcome->kernel.lost_allocations, \
	  "%s were lost because the recorder fell behind, so memory may be missing or look leaked. Raise --memory-rate or --ring-size", \
	  units_count(outcome->kernel.lost_allocations, "sampled block", "sampled blocks").text) \
	X(unfollowed_blocks, outcome->unfollowed_blocks, \
	  "%s found no room, so live memory is more than shown. Raise --memory-rate", \
	  units_count(outcome->unfollowed_blocks, "sampled block", "sampled blocks").text) \
	X(too_many_sites, outcome->too_many_sites, \
	  "there were too many stacks that allocate, so the later ones count as <other stacks>. Raise --memory-rate") \
	X(unhooked_allocators, outcome->unhooked_allocators, \
	  "some libraries' calls of malloc aren't seen, since they have their own, another tool such as memray has hooked them, or a fork left the loader locked. Their memory is left unexplained") \
	X(displaced_allocators, outcome->displaced_allocators, \
	  "another tool, such as memray, took the allocators over, and no live memory is shown from then on. Record when it isn't running") \
	X(no_timers, outcome->no_timers, \
	  "time on some CPUs has no samples, because the kernel refused a timer (%s). Check the limit on files, and that perf_event_open is allowed", \
	  strerror(outcome->no_timers)) \
	X(skipped_events, outcome->skipped_events, \
	  "the kernel didn't tell us of %s on this host, so a process may be missing. Boot with preempt=none, or start fewer processes at once", \
	  units_count(outcome->skipped_events, "fork, exec, exit or mapping", "forks, execs, exits or mappings").text) \
	X(late_execs, outcome->late_execs, \
	  "%s started before the helper process could see to them, so a Python may be missing or lack its first calls. Check that the tracer isn't stopped, frozen or short of CPU", \
	  units_count(outcome->late_execs, "program", "programs").text) \
	X(unnamed_calls, outcome->unnamed_calls, \
	  "%s are named <name lost>, since their functions found no room in the ring or among those already seen. Leave out generated code with --filter, or raise --ring-size", \
	  CALLS(outcome->unnamed_calls)) \
	X(unreadable_names, outcome->kernel.unreadable_names, \
	  "the names of %s couldn't be read. Use --probes bridge", \
	  CALLS(outcome->kernel.unreadable_names)) \
	X(too_many_labels, outcome->too_many_labels, \
	  "past %d names, imports, audit events, tasks and GIL holders are named by their kind. Record fewer kinds with --events", \
	  MAX_LABELS) \
	X(too_many_tasks, outcome->too_many_tasks, \
	  "a process had more than %d tasks at once, and the rest have no tracks. Leave async out of --events", \
	  MAX_ASYNC_TASKS) \
	X(too_many_processes, outcome->list_is_full, \
	  "the summary lists the first %d Pythons, and after them only those of another kind. The trace has them all", \
	  MAX_LISTED_PYTHONS) \
	X(too_deep, outcome->too_deep, \
	  "left out %s nested deeper than the %d levels that Perfetto can show. A --filter that hides some callers makes room", \
	  CALLS(outcome->too_deep), SLICE_BUILDER_MAX_DEPTH) \
	X(no_scheduler, outcome->no_scheduler, \
	  "there are no idle or gil events, because the kernel refused the programs on its scheduler. Boot Linux 6.1 or later, or run with -v for the reason") \
	X(slow_sources, outcome->sources_timed_out, \
	  "a source file took over a second to read, so no more were embedded. Check its file system") \
	X(missing_sources, outcome->missing_sources && !outcome->sources_timed_out, \
	  "the source of %s isn't embedded: its file has changed or gone, or the traced user can't read it", \
	  units_count(outcome->missing_sources, "function", "functions").text) \
	X(too_many_sources, outcome->sources_over_limit, \
	  "the source of %s isn't embedded, since sources may take %d MiB in all. Record less with --filter", \
	  units_count(outcome->sources_over_limit, "function", "functions").text, EXCERPTS_MOST_BYTES >> 20) \
	X(over_budget, outcome->over_budget, \
	  "a process went over --max-overhead, but couldn't have been woken from a pause. Run the tracer outside any seccomp sandbox") \
	X(over_budget_for_triggers, outcome->over_budget_for_triggers, \
	  "a process went over --max-overhead, and wasn't paused since it might have missed a trigger or a request. Narrow the trigger or the filter") \
	X(ignored_requests, outcome->ignored_requests, \
	  "ignored %s from the program. The first, '%s', %s", \
	  units_count(outcome->ignored_requests, "request", "requests").text, outcome->ignored_request, outcome->ignored_because) \
	X(kept_privileges, outcome->kept_privileges, \
	  "the recorder couldn't give up the capabilities that it doesn't need. Allow it capset and prctl in the security policy") \
	X(keeper_died, outcome->helper_died, \
	  "the helper process that arms probes was killed, or was frozen for a second while it held a process, so recording stopped early. Check the kernel's log, and what froze it")
/* clang-format on */

const char *warning_name(u32 index)
{
#define X(name, ...) #name,
	static const char *const names[] = { WARNINGS(X) };
#undef X

	return index < ARRAY_SIZE(names) ? names[index] : NULL;
}

char *warning_text(u32 index, const struct outcome *outcome)
{
#define X(name, when, ...)      \
	if (!index-- && (when)) \
		return must_format(__VA_ARGS__);
	WARNINGS(X)
#undef X
	return NULL;
}

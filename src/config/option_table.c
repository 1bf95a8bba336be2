#include "config/option_table.h"

#include <string.h>

#include "base/system.h"
#include "config/options.h"
#include "config/values.h"
#include "export/metrics_server.h"
#include "flight/event_history.h"

/* clang-format off */
/* Fails to compile if the field has another type than its parser stores. */
/* NOLINTNEXTLINE(bugprone-macro-parentheses): `type` is a type */
#define FIELD(type, f) _Generic(((struct options *)0)->f, type: offsetof(struct options, f))

#define SWITCH(f) { value_switch, FIELD(bool, f), "yes or no" }
#define TEXT(f) { value_text, FIELD(const char *, f) }
#define PATH(f) { value_path, FIELD(const char *, f), "an absolute path" }
#define TIME(f, least, expected) { value_time, FIELD(u64, f), expected, least }
#define SIZE(f, least, expected) { value_size, FIELD(u64, f), expected, least }
#define COUNT(f, least, expected) { value_count, FIELD(u64, f), expected, least }
#define DURATION(f) TIME(f, 1, "a time such as 500ms, 10s or 2m, above 0 and up to a year")
#define PERIOD(f) TIME(f, NS_PER_S, "a time from 1s to 365d, such as 5m")
#define OFFSET(f, least) TIME(f, least, "a time since the trace's start, such as 1.5s or 200ms")
#define SLICES(f) COUNT(f, 1, "a number of slices above 0, such as 50000 or 2M")
#define RULE(kind) { value_rule, .parameter = (kind) }
#define CONDITION(kind, expected) { value_condition, 0, expected, kind }
#define POD_CONDITION(kind) { value_pod, .parameter = (kind) }
#define MOMENT(f) { value_moment, FIELD(u64, f), "a time ago such as 90m, or a date such as 2026-03-14T09:15, in UTC" }
#define CUSTOM(parse, expected) { parse, 0, expected }
#define NO_FIELD { NULL } /* the code looks it up with settings_find() */
#define HEADING(places, text) { .flags = (places), .help = (text) }
/* clang-format on */

#define CALL_FILTER (IN_CAPTURE | IN_ANY_FILE | IN_REPLAYS | IN_RULE | IN_CTL_START | REPEATS)
#define RULE_TARGET (IN_RULE | IN_CTL_START | REPEATS | WIDENS)

/* In the order of --help. The names are a promise to users, as flags and as config keys. */
const struct option_info option_table[] = {
	HEADING(IN_CAPTURE, "Options:"),
	{ "pid", 'p', "PID[,...]", IN_CAPTURE | IN_CTL_START | REPEATS, CUSTOM(value_pids, NULL) },
	{ "cgroup", 0, "PATH", IN_CAPTURE | REPEATS, CUSTOM(value_cgroup, NULL) },
	{ "unit", 0, "NAME", IN_CAPTURE | REPEATS, CUSTOM(value_unit, NULL) },
	{ "all", 0, NULL, IN_CAPTURE, CUSTOM(value_all, NULL) },
	{ "namespace", 0, "GLOB", IN_CAPTURE | REPEATS, POD_CONDITION(CONDITION_NAMESPACE) },
	{ "pod", 0, "GLOB", IN_CAPTURE | REPEATS, POD_CONDITION(CONDITION_POD) },
	{ "container", 0, "GLOB", IN_CAPTURE | REPEATS, POD_CONDITION(CONDITION_CONTAINER) },
	{ "output", 'o', "FILE", IN_CAPTURE | IN_OWN_FILE, CUSTOM(value_output, NULL),
	  "the trace (default: NAME-TIME.pftrace); any format of convert's" },
	{ "embed-source", 0, NULL, IN_CAPTURE | IN_OWN_FILE | IN_RULE,
	  SWITCH(decoding.embed_source), "store the text of the functions seen" },
	{ "duration", 'd', "TIME", IN_CAPTURE | IN_ANY_FILE, DURATION(duration),
	  "stop recording after 500ms, 10s, 2m; the program goes on" },
	{ "no-children", 0, NULL, IN_CAPTURE | IN_ANY_FILE, SWITCH(selection.no_children),
	  "leave descendants alone" },
	{ "probes", 0, "KIND", IN_CAPTURE | IN_OWN_FILE | IN_RULE,
	  CUSTOM(value_probes, "auto, passive, native, bridge or sample"),
	  "native: CPython's own, and nothing enters the process\n"
	  "bridge: a small library of ours; works everywhere, faster\n"
	  "sample: stacks with lines, on a timer; nothing enters\n"
	  "auto: native while it costs under 10%, else the bridge\n"
	  "passive: native while it costs under 5%, else sample\n"
	  "(default: auto; passive for a cgroup, a unit, pods or all)" },
	{ "rate", 0, "N", IN_CAPTURE | IN_ANY_FILE | IN_RULE,
	  CUSTOM(value_rate, "a number of samples a second, from 1 to 1000"),
	  "samples a second (default: 99)" },
	{ "summary", 0, "FILE", IN_CAPTURE | IN_OWN_FILE, TEXT(summary),
	  "also write the closing summary as JSON" },
	{ "config", 0, "FILE", IN_CAPTURE, NO_FIELD,
	  "in place of .bpftrace-py.ini here, at home and in ~/.config" },
	{ "profile", 0, "NAME", IN_CAPTURE | IN_OWN_FILE, NO_FIELD, "also use that section of it" },
	{ "no-config", 0, NULL, IN_CAPTURE, NO_FIELD, "" },
	{ "quiet", 'q', NULL, IN_CAPTURE | IN_ANY_FILE | IN_REPLAYS | IN_EXPORT, SWITCH(quiet),
	  "no progress line or summary; warnings remain" },
	{ "verbose", 'v', NULL, IN_CAPTURE | IN_ANY_FILE, SWITCH(verbose),
	  "show each setting's source, every process, libbpf's messages" },
	{ "help", 'h', NULL,
	  IN_CAPTURE | IN_READERS | IN_INSPECT | IN_DAEMON | IN_CTL | IN_DUMP | IN_EXPORT |
		  IN_METRICS,
	  NO_FIELD, "" },
	{ "version", 'V', NULL, IN_CAPTURE, NO_FIELD, "" },
	/* These two tell the copy of this program that sudo runs what it is. */
	{ "internal-top", 0, NULL, IN_CAPTURE, SWITCH(top) },
	{ "internal-recorder", 0, "SOCKET", IN_CAPTURE, TEXT(recorder_socket) },

	HEADING(IN_CAPTURE, "What besides calls:"),
	{ "events", 0, "LIST", IN_CAPTURE | IN_OWN_FILE | IN_REPLAYS | IN_RULE | REPEATS,
	  CUSTOM(value_events, NULL),
	  "python,idle,gc,import,counters by default; +c or -idle changes\n"
	  "that. The other kinds are gil, c, audit, async, values,\n"
	  "requests, memory, samples (beside calls), native (frames in those)" },
	{ "memory-rate", 0, "SIZE", IN_CAPTURE | IN_ANY_FILE | IN_RULE,
	  CUSTOM(value_memory_rate, "a size from 1KiB to 1GiB"),
	  "bytes allocated for each sample (default: 512KiB)" },
	{ "min-wait", 0, "TIME", IN_CAPTURE | IN_ANY_FILE | IN_RULE,
	  TIME(decoding.min_wait, 0, "a time such as 0, 100us or 5ms"),
	  "shorter waits are summed, not drawn (default: 100us)" },
	{ "audit", 0, "GLOB", IN_CAPTURE | IN_OWN_FILE | IN_RULE | REPEATS,
	  CUSTOM(value_audit, "an event's name, such as open or socket.*"),
	  "audit events of these names, such as open or socket.*" },
	{ "values", 0, "FUNC", IN_CAPTURE | IN_OWN_FILE | IN_RULE | REPEATS, RULE(RULE_VALUES),
	  "arguments and results of these calls; they can hold secrets" },
	{ "sql-literals", 0, NULL, IN_CAPTURE | IN_OWN_FILE | IN_RULE, SWITCH(sql_literals),
	  "keep those of requests' queries; they can hold secrets" },

	HEADING(IN_CAPTURE, "Which calls (each may be repeated):"),
	{ "filter", 'f', "EXPR", CALL_FILTER, CUSTOM(value_filter, NULL), "only calls that pass" },
	{ "include", 0, "PAT", CALL_FILTER, RULE(RULE_INCLUDE),
	  "only calls that match some such pattern" },
	{ "exclude", 0, "PAT", CALL_FILTER, RULE(RULE_EXCLUDE),
	  "not these calls; what they call stays" },
	{ "hide", 0, "PAT", CALL_FILTER, RULE(RULE_HIDE), "not these calls, nor any beneath them" },
	{ "within", 0, "FUNC", CALL_FILTER | WIDENS, RULE(RULE_WITHIN),
	  "only these calls and those beneath, under their callers" },

	HEADING(IN_CAPTURE, "When:"),
	{ "slow", 0, "TIME", IN_CAPTURE | IN_OWN_FILE | IN_RULE, DURATION(decoding.slow),
	  "keep only the requests that take so long, each explained" },
	{ "start-stopped", 0, NULL, IN_CAPTURE | IN_ANY_FILE | IN_RULE,
	  SWITCH(decoding.start_stopped),
	  "wait for SIGUSR1, and stop again at SIGUSR2; or for\n"
	  "sys.audit('bpftrace_py.start') and 'bpftrace_py.stop'" },
	{ "start-on", 0, "FUNC", IN_CAPTURE | IN_ANY_FILE | REPEATS, RULE(RULE_START),
	  "start as it is called; FUNC:skip=10 at its 11th call only,\nand FUNC:skip-each=10 at each process's" },
	{ "stop-on", 0, "FUNC", IN_CAPTURE | IN_ANY_FILE | REPEATS, RULE(RULE_STOP),
	  "stop as it is called; likewise" },
	{ "last", 0, "TIME", IN_CAPTURE | IN_ANY_FILE | IN_RULE | IN_CTL_START,
	  DURATION(flight.last), "keep only so much; write it at the end and on SIGQUIT" },
	{ "trigger",
	  0,
	  "EXPR",
	  IN_CAPTURE | IN_OWN_FILE | IN_RULE | IN_CTL_START | REPEATS,
	  { value_trigger, .parameter = RULE_TRIGGER },
	  "and for each such call or span, or for 'rss>2GB'\n(default then: --last 1s)" },
	{ "cooldown", 0, "TIME", IN_CAPTURE | IN_OWN_FILE | IN_RULE, DURATION(flight.cooldown),
	  "between the files that triggers cause (default: 1s)" },
	{ "buffer", 0, "SIZE", IN_CAPTURE | IN_OWN_FILE | IN_RULE,
	  SIZE(flight.bytes, EVENT_HISTORY_LEAST_BYTES, "a size of 1MB or more, such as 256MB"),
	  "memory for --last or --slow (default: 32MiB)" },

	HEADING(IN_CAPTURE, "Limits:"),
	{ "max-events", 0, "N", IN_CAPTURE | IN_ANY_FILE, SLICES(limits.max_slices),
	  "end the recording at N slices; the program goes on" },
	{ "max-size", 0, "SIZE", IN_CAPTURE | IN_OWN_FILE,
	  CUSTOM(value_max_size, "a size of 10kB or more, such as 500MB or 2GiB, or none"),
	  "or at this size (default: 1GiB), or none" },
	{ "split", 0, "N", IN_CAPTURE | IN_OWN_FILE | IN_RULE, SLICES(limits.split),
	  "start another file after N slices" },
	{ "max-overhead", 0, "PERCENT", IN_CAPTURE | IN_ANY_FILE | IN_RULE,
	  CUSTOM(value_max_overhead, "a percentage above 0 and up to 100, such as 5"),
	  "back off from a process that would pay more" },
	{ "ring-size", 0, "SIZE", IN_CAPTURE | IN_OWN_FILE | IN_RULE,
	  CUSTOM(value_ring_size, "a size from 256KiB to 1GiB"),
	  "room for events while the recorder is behind (default: 16MiB)" },

	HEADING(IN_REPORT, "report:"),
	{ "by", 0, "WHAT", IN_REPORT | IN_TOP, CUSTOM(value_grouping, NULL),
	  "function (default), module, thread, process or route;\nor line, of samples" },
	{ "sort", 0, "COLUMN", IN_REPORT | IN_TOP, CUSTOM(value_column, NULL),
	  "self (default), total, await, calls, cpu, self-cpu, p50, p99,\nmax, samples or gil; with --memory, live, peak or allocated" },
	{ "idle", 0, NULL, IN_REPORT | IN_TOP, SWITCH(style.ranking.idle),
	  "rank self and total with their time off the CPU" },
	{ "limit", 'n', "N", IN_REPORT, COUNT(line_limit, 0, "a number of lines, or 0 for all"),
	  "lines to show, or 0 for all" },
	{ "tree", 0, NULL, IN_REPORT, SWITCH(style.tree), "the call tree" },
	{ "slowest", 0, NULL, IN_REPORT, SWITCH(style.slowest),
	  "the longest single calls, with their callers" },
	{ "slowest-of", 0, "FUNC", IN_REPORT | REPEATS, CUSTOM(value_slowest_of, NULL), "" },
	{ "requests", 0, NULL, IN_REPORT, SWITCH(style.requests),
	  "each route's figures, and where slow requests' time went" },
	{ "steps", 0, "FUNC", IN_REPORT | REPEATS, CUSTOM(value_steps, NULL),
	  "each call of a training step, its waits, and the outliers" },
	{ "imports", 0, NULL, IN_REPORT, SWITCH(style.imports),
	  "the tree of imports, with their times" },
	{ "diff", 0, NULL, IN_REPORT, SWITCH(diff) },
	{ "json", 0, NULL, IN_REPORT | IN_INSPECT, SWITCH(json), "" },
	{ "clickhouse", 0, "URL", IN_REPORT, TEXT(export.clickhouse),
	  "of what has been exported there, in place of files" },

	HEADING(IN_WRITERS, "convert and merge:"),
	{ "output", 'o', "OUT", IN_WRITERS | IN_REPORT, CUSTOM(value_output, NULL),
	  ".pftrace, .json, .json.gz, .txt, .folded, .svg, .html,\n"
	  ".pstats, .pprof, .csv or .otlp; - prints the indented flow.\nreport --clickhouse takes it too, for a graph" },
	{ "embed-source", 0, NULL, IN_WRITERS, SWITCH(replay.find_sources),
	  "add the text of functions, from this host's files" },

	HEADING(IN_REPLAYS, "All three:"),
	{ "memory", 0, NULL, IN_REPLAYS, SWITCH(style.memory),
	  "who holds the memory, in place of calls" },
	{ "from", 0, "TIME", IN_REPLAYS, OFFSET(replay.from, 0),
	  "since the trace's start, such as 1.5s" },
	{ "to", 0, "TIME", IN_REPLAYS, OFFSET(replay.to, 1), "" },
	{ "pid", 'p', "PID[,...]", IN_REPLAYS | REPEATS,
	  CUSTOM(value_replay_pids, "process ids, as in --pid 1234,1235"), "only these processes" },
	{ "request", 0, "ID", IN_REPLAYS, TEXT(replay.request),
	  "only what was done for this trace id or span id" },
	{ "split", 0, "N", IN_REPLAYS,
	  COUNT(limits.split, 1, "a number of slices above 0, such as 5M"),
	  "another file, or report, after N slices" },
	{ "align", 0, "WHERE", IN_REPLAYS, CUSTOM(value_align, "start or a mark's name"),
	  "line the inputs up by start, or by a mark's name" },
	{ "since", 0, "WHEN", IN_REPLAYS, MOMENT(fleet.since),
	  "only traces that began since 1h ago, or 2026-03-14T09:15" },
	{ "until", 0, "WHEN", IN_REPLAYS, MOMENT(fleet.until), "" },
	{ "host", 0, "GLOB", IN_REPLAYS | REPEATS, CUSTOM(value_wanted_host, NULL),
	  "only such hosts" },
	{ "label", 0, "KEY=VALUE", IN_REPLAYS | REPEATS,
	  CUSTOM(value_wanted_label, "KEY=VALUE, such as service=shop"),
	  "only processes with this label" },

	HEADING(IN_EXPORT, "export:"),
	{ "otlp", 0, "URL", IN_EXPORT, TEXT(export.otlp),
	  "a receiver of OTLP over HTTP (default: $OTEL_EXPORTER_OTLP_ENDPOINT)" },
	{ "clickhouse", 0, "URL", IN_EXPORT, TEXT(export.clickhouse),
	  "its HTTP port, and any ?database=NAME (default: $CLICKHOUSE_URL)" },
	{ "follow", 0, NULL, IN_EXPORT, SWITCH(export.follow),
	  "send each trace of a spool once, and wait for more" },
	{ "retention", 0, "TIME", IN_EXPORT,
	  TIME(export.retention, 24 * 3600 * NS_PER_S, "a time from 1d to 365d"),
	  "how long ClickHouse keeps rows (at first: 30d)" },
	{ "print-ddl", 0, "CLUSTER", IN_EXPORT, TEXT(export.cluster),
	  "only print the tables for a replicated, sharded cluster" },

	HEADING(IN_METRICS, "metrics:"),
	{ "listen", 0, "ADDRESS", IN_METRICS, TEXT(export.listen),
	  "such as :9464 for every address (default: " DEFAULT_METRICS_ADDRESS ")" },

	HEADING(IN_VIEW, "view:"),
	{ "ui", 0, "URL|FOLDER", IN_VIEW,
	  CUSTOM(value_ui,
		 "an address that starts with https:// or http://, or a folder with an index.html"),
	  "a Perfetto UI of your own (default: " VIEW_DEFAULT_UI
	  ");\nif it can't be reached, our own page is shown" },
	{ "port", 0, "N", IN_VIEW, CUSTOM(value_port, "a port, or 0 for any"),
	  "on 127.0.0.1 (default: 9001, or any if that is taken)" },
	{ "no-open", 0, NULL, IN_VIEW, SWITCH(view.no_open), "only print the address" },

	HEADING(IN_DUMP, "Options:"),
	{ "pid", 'p', "PID[,...]", IN_DUMP | REPEATS, CUSTOM(value_pids, NULL), "" },
	{ "no-children", 0, NULL, IN_DUMP, SWITCH(selection.no_children), "leave out descendants" },
	{ "native", 0, NULL, IN_DUMP, SWITCH(dump.native), "add C, C++, Cython and Rust frames" },
	{ "values", 0, NULL, IN_DUMP, SWITCH(dump.values),
	  "add arguments and locals; they can hold secrets" },
	{ "json", 0, NULL, IN_DUMP, SWITCH(json), "" },

	HEADING(IN_DAEMON, "daemon:"),
	{ "config", 0, "PATH", IN_DAEMON, TEXT(daemon_config),
	  "a file, or a folder with *.ini and conf.d/*.ini\n(default: " DEFAULT_CONFIG ")" },
	{ "check", 0, NULL, IN_DAEMON, SWITCH(check_only), "only look for faults in that" },

	HEADING(IN_CTL, "ctl:"),
	{ "socket", 0, "PATH", IN_CTL, TEXT(daemon.socket), "(default: " DEFAULT_SOCKET ")" },
	{ "json", 0, NULL, IN_CTL, SWITCH(json), "" },

	HEADING(IN_DAEMON_SECTION, "Keys of [daemon]:"),
	{ "spool", 0, "PATH", IN_DAEMON_SECTION, PATH(daemon.spool),
	  "folder (default: " DEFAULT_SPOOL ")" },
	{ "spool-size", 0, "SIZE", IN_DAEMON_SECTION,
	  SIZE(daemon.spool_bytes, FILE_ROTATION_LEAST_BYTES,
	       "a size of 10kB or more, such as 2GB"),
	  "default 1GiB" },
	{ "spool-age", 0, "TIME", IN_DAEMON_SECTION,
	  TIME(daemon.spool_age, 1, "a time such as 12h or 7d"), "default 7d" },
	{ "spool-group", 0, "GID", IN_DAEMON_SECTION,
	  COUNT(daemon.spool_group, 0, "a group's number"),
	  "that may read it and send it; the packages set this up themselves" },
	{ "socket", 0, "PATH", IN_DAEMON_SECTION, CUSTOM(value_socket, NULL), "" },
	{ "group", 0, "NAME", IN_DAEMON_SECTION, TEXT(daemon.group),
	  "that may use ctl, besides root (default: bpftrace-py)" },
	{ "metrics", 0, "PATH", IN_DAEMON_SECTION, PATH(daemon.metrics),
	  "a file for node_exporter (default: beside the socket)" },
	{ "host", 0, "NAME", IN_DAEMON_SECTION,
	  CUSTOM(value_host, "a name of letters, digits, dashes and dots"),
	  "in place of the host's name" },
	{ "label", 0, "KEY=VALUE", IN_DAEMON_SECTION | REPEATS, CUSTOM(value_label, NULL),
	  "KEY=VALUE, for every trace" },

	HEADING(IN_RULE, "Keys of [rule NAME]:"),
	{ "unit", 0, "GLOB", RULE_TARGET,
	  CONDITION(CONDITION_UNIT, "one unit a line, such as web.service or worker@*"), "a glob" },
	{ "cgroup", 0, "GLOB", RULE_TARGET,
	  CONDITION(CONDITION_CGROUP,
		    "a name such as /system.slice/web.service, with no slash at its end"),
	  "a glob" },
	{ "user", 0, "NAME", RULE_TARGET,
	  CONDITION(CONDITION_USER, "a user of this host, or a uid"), "a name or a uid" },
	{ "command", 0, "GLOB", RULE_TARGET, CONDITION(CONDITION_COMMAND, NULL), "a glob" },
	{ "namespace", 0, "GLOB", RULE_TARGET, CONDITION(CONDITION_NAMESPACE, NULL),
	  "a glob on a name in Kubernetes" },
	{ "pod", 0, "GLOB", RULE_TARGET, CONDITION(CONDITION_POD, NULL), "likewise" },
	{ "container", 0, "GLOB", RULE_TARGET, CONDITION(CONDITION_CONTAINER, NULL), "likewise" },
	{ "all", 0, NULL, IN_RULE | IN_CTL_START, SWITCH(rule.all), "yes: in place of those" },
	{ "enabled", 0, NULL, IN_RULE, SWITCH(rule.enabled), "no: wait for ctl start" },
	{ "rotate", 0, "TIME", IN_RULE, PERIOD(rule.rotate), "a new file after this time (1m)" },
	{ "every", 0, "TIME", IN_RULE, PERIOD(rule.every), "a schedule, by the wall clock" },
	{ "duration", 'd', "TIME", IN_RULE | IN_CTL_START,
	  TIME(rule.duration, 1, "a time such as 500ms or 10s"), "how long to record each time" },
	{ "label", 0, "KEY=VALUE", IN_RULE | IN_CTL_START | REPEATS, CUSTOM(value_label, NULL),
	  "KEY=VALUE" },
};

const struct option_info *const option_table_end = option_table + ARRAY_SIZE(option_table);

const struct option_info *option_find(const char *name, u32 places)
{
	for (const struct option_info *option = option_table; option < option_table_end; option++) {
		if (option->name && option->flags & places && !strcmp(option->name, name))
			return option;
	}
	return NULL;
}

const char *option_for_rule(enum rule_kind kind)
{
	const struct option_info *option = option_table;

	while ((option->parser.parse != value_rule && option->parser.parse != value_trigger) ||
	       option->parser.parameter != kind)
		option++;
	return option->name;
}

/* The values of all options, whether from a command line, config files or a daemon's rule. */
#pragma once

#include <string.h>

#include "attach/selection.h"
#include "capture/capture.h"
#include "config/settings.h"
#include "export/marks.h"
#include "export/store.h"
#include "filter/filter.h"
#include "flight/flight.h"
#include "formats/formats.h"
#include "replay/replay.h"
#include "report/report.h"
#include "report/view.h"
#include "trace/file_rotation.h"

#define EXIT_USAGE 2
#define DEFAULT_METRICS "/run/bpftrace-py/bpftrace-py.prom"
#define DEFAULT_CONFIG "/etc/bpftrace-py"
#define DEFAULT_SOCKET "/run/bpftrace-py/control"
#define DEFAULT_SPOOL "/var/spool/bpftrace-py"

/* The [daemon] section. */
struct daemon_settings {
	const char *spool, *socket, *group, *metrics;
	char *labels; /* that every trace gets */
	char host[65];
	u64 spool_bytes, spool_age;
	u64 spool_group; /* or NO_GROUP */
};

/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): grouped by subject */
struct options {
	struct settings settings; /* owns the text that the fields point to */

	/* The command line. */
	u32 places;	  /* the subcommand, as option_flags */
	char **arguments; /* as given, without the program's name */
	char **command;	  /* a capture's; set if there is a `--`, even when parsing fails */
	char **operands;  /* of any other subcommand */
	int operand_count;
	bool help, version, quiet, verbose, json;

	/* What to keep, and where to write it. */
	struct filter_builder filter;
	bool filtered; /* some option leaves out calls */
	const char *output;
	const struct format *format;
	struct file_rotation_limits limits;

	/* A capture. */
	struct selection selection;
	const char *selector; /* the option that made the selection */
	enum probes probes;
	const char *summary;
	struct decoder_settings decoding;
	size_t audit_count, audit_capacity;
	u32 removed_events; /* by --events, so that no other option brings them back */
	bool sql_literals;
	u32 ring_bytes, memory_rate;
	u64 duration; /* 0 for no limit */
	struct flight_limits flight;
	const char *recorder_socket; /* set in the copy of this program that sudo runs */
	bool top;
	int top_pipe; /* takes the place of the output */

	/* report, convert, merge and view. top shares `by` and the ranking. */
	struct replay_options replay;
	enum grouping by;
	struct report_style style;
	u64 line_limit;
	struct filter_builder slowest_of, steps_of;
	bool diff;
	struct view_options view;
	struct fleet_filter fleet;
	struct export_options export; /* report shares its `clickhouse` */

	struct {
		bool native, values;
	} dump;

	/* The daemon, its rules, and ctl. */
	const char *daemon_config;
	bool check_only;
	struct daemon_settings daemon;
	struct {
		bool all, enabled;
		u64 rotate;
		u64 every, duration; /* 0 if not set */
	} rule;
};

/* Sets the defaults. */
void options_init(struct options *options);
/* Parses those of `settings` that are allowed in `places` and not overruled. They aren't copied. */
int options_apply(struct options *options, const struct settings *settings, u32 places,
		  struct error *error);
/* For a capture or a rule: sets what other options imply, and checks that they fit together. */
int options_complete(struct options *options, struct error *error);
void options_clear(struct options *options);

/* `triggers` has room for FILTER_RULES. Returns how many there are. */
size_t options_triggers(const struct options *options, struct trigger *triggers);
/* The caller adds the target, the sink and the callbacks. */
struct capture_options options_for_capture(const struct options *options);

/* Whether the trace goes to standard output. */
static inline bool options_prints(const struct options *options)
{
	return options->output && !strcmp(options->output, "-");
}

static inline bool options_have_trigger(const struct options *options)
{
	return options->filter.filter.kinds[RULE_TRIGGER] || options->flight.resident;
}

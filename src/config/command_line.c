#include "config/command_line.h"

#include <getopt.h>

#include "base/cleanup.h"
#include "base/memory.h"
#include "config/config.h"
#include "profile/profile.h"

#define OPERAND 1 /* from getopt, with "-" in its list of letters */
#define FIRST_LONG_OPTION 256

static void describe_to_getopt(u32 places, struct option *longs, char *letters)
{
	letters = stpcpy(letters, "-:");
	for (const struct option_info *option = option_table; option < option_table_end; option++) {
		/* A switch that a config file can turn on may be given as --name=no. */
		bool negatable = places & IN_CAPTURE && option->flags & IN_FILE;
		int argument = option->value_name ? required_argument :
			       negatable	  ? optional_argument :
						    no_argument;

		if (!option->name || !(option->flags & places))
			continue;
		*longs++ = (struct option){ option->name, argument, NULL,
					    FIRST_LONG_OPTION + (int)(option - option_table) };
		if (option->letter)
			letters += sprintf(letters, "%c%s", option->letter,
					   option->value_name ? ":" : "");
	}
}

/* NULL if getopt's result is an operand or a mistake. */
static const struct option_info *option_of(int code, u32 places)
{
	for (const struct option_info *option = option_table; option < option_table_end; option++) {
		if (option->flags & places &&
		    (code == option->letter || code == FIRST_LONG_OPTION + option - option_table))
			return option;
	}
	return NULL;
}

static int refuse_word(u32 places, const char *subcommand, int code, const char *word,
		       struct error *error)
{
	AUTO_FREE char *see = places & IN_CAPTURE ?
				      must_copy("See bpftrace-py --help") :
				      must_format("See bpftrace-py %s --help", subcommand);

	if (places & IN_INSPECT)
		return error_set(error, -EINVAL, "%s takes only --json, not '%s'", subcommand,
				 word);
	if (code == OPERAND && places & IN_CAPTURE)
		return error_set(
			error, -EINVAL,
			"unexpected '%s'. The command goes after --, as in: bpftrace-py -- python x.py",
			word);
	if (code == ':' && places & (IN_CAPTURE | IN_READERS))
		return error_set(error, -EINVAL, "%s needs a value. %s", word, see);
	return error_set(error, -EINVAL, "%s '%s'. %s",
			 code == OPERAND ? "unexpected" :
			 code == ':'	 ? "a value must follow" :
					   "unknown option in",
			 word, see);
}

/* `argv` starts with the subcommand. Operands are moved up to follow it. */
static int read_words(struct options *options, int argc, char **argv, struct error *error)
{
	u32 places = options->places | (options->places & IN_CAPTURE ? IN_TOP : 0);
	/* The readers know each other's options, so as to say which one lacks it. */
	u32 known = places & IN_READERS ? IN_READERS : places;
	size_t rows = option_table_end - option_table;
	AUTO_FREE struct option *longs = must_allocate((rows + 1) * sizeof(*longs));
	AUTO_FREE char *letters = must_allocate(2 * rows + sizeof("-:"));

	describe_to_getopt(known, longs, letters);
	options->operands = argv + 1;
	for (bool past_dashes = false; optind < argc && !options->help && !options->version;) {
		char *word = argv[optind];
		int code = past_dashes ? OPERAND : getopt_long(argc, argv, letters, longs, NULL);
		const struct option_info *option = option_of(code, known);

		optind += past_dashes;
		if (code < 0) {
			past_dashes = true;
		} else if (code == OPERAND &&
			   places & (IN_READERS | IN_CTL | IN_EXPORT | IN_METRICS)) {
			options->operands[options->operand_count++] = word;
		} else if (!option) {
			return refuse_word(places, argv[0], code, word, error);
		} else if (!(option->flags & places)) {
			return error_set(error, -EINVAL,
					 "%s has no --%s. See bpftrace-py %s --help", argv[0],
					 option->name, argv[0]);
		} else {
			settings_add(&options->settings, option, optarg ? optarg : "yes", NULL,
				     RANK_COMMAND_LINE);
			options->help = option->letter == 'h';
			options->version = option->letter == 'V';
		}
	}
	return 0;
}

/* What must be given too for the option to have an effect, or NULL if nothing is missing. */
static const char *missing_for(const struct options *options, const struct option_info *option)
{
	const struct filter *filter = &options->filter.filter;

	if (option->flags & IN_TOP && !options->top)
		return "top before it";
	if (!strcmp(option->name, "min-wait") && !(filter->events & KINDS_OF_SCHEDULER))
		return "idle or gil in --events";
	if (!strcmp(option->name, "rate") && !options->decoding.rate)
		return "--probes sample, or samples in --events";
	if (!strcmp(option->name, "by") && options->by == BY_LINE && !options->decoding.rate)
		return "--probes sample, or samples in --events, since only samples have lines";
	if (!strcmp(option->name, "buffer") && !options->flight.last && !options->decoding.slow)
		return "--last, --trigger or --slow";
	if (!strcmp(option->name, "sql-literals") && !(filter->events & KIND_REQUESTS))
		return "--slow, or requests in --events";
	if (!strcmp(option->name, "cooldown") && !options_have_trigger(options))
		return "--trigger";
	if (!strcmp(option->name, "memory-rate") && !(filter->events & KIND_MEMORY))
		return "memory in --events";
	return NULL;
}

/* Only flags are refused. A config file may set an option for the captures that can use it. */
static int refuse_useless_flags(const struct options *options, struct error *error)
{
	for (size_t i = 0; i < options->settings.count; i++) {
		const struct setting *setting = &options->settings.entries[i];
		const char *missing = missing_for(options, setting->option);

		if (missing && !setting->origin)
			return error_set(error, -EINVAL,
					 "--%s does nothing without %s. Add that, or leave it out",
					 setting->option->name, missing);
	}
	return 0;
}

static bool asks_for_bridge(const struct options *options, const struct setting *setting)
{
	const char *name = setting->option->name;

	if (!setting_is_on(setting))
		return false;
	if (!strcmp(name, "events"))
		return options->filter.filter.events & (KIND_MEMORY | KIND_REQUESTS);
	return !strcmp(name, "slow") ||
	       (options->filter.names_a_request && strstr(setting->value, "request"));
}

/* Only the command line may have the bridge loaded into processes that nobody named. */
static int refuse_bridge_by_file(const struct options *options, struct error *error)
{
	const struct setting *by_file = NULL;

	for (size_t i = 0; i < options->settings.count; i++) {
		const struct setting *setting = &options->settings.entries[i];

		if (!asks_for_bridge(options, setting))
			continue;
		if (!setting->origin)
			return 0;
		by_file = setting;
	}
	if (!by_file || (options->top && options->style.requests))
		return 0;
	error_write(
		error,
		"%s would load the bridge into every Python that is selected. Add --probes auto to allow that, or --no-config",
		by_file->option->name);
	return setting_locate_error(by_file, error);
}

static int finish_capture(struct options *options, struct error *error)
{
	struct settings *settings = &options->settings;

	if (config_read(settings, error) < 0 || settings_resolve(settings, error) < 0 ||
	    options_apply(options, settings, IN_CAPTURE | IN_TOP, error) < 0)
		return -EINVAL;
	if (options->verbose && !options->recorder_socket)
		settings_print(settings);
	if (!options->selector && (!options->command || !options->command[0]))
		return error_set(
			error, -EINVAL,
			"no command to trace. Give one after --, as in: bpftrace-py -- python x.py%s",
			options->command ? "" : ", or attach with --pid");
	/* By default nothing is loaded into a process that nobody named. */
	if (options->selection.scope == SCOPE_WIDE &&
	    !setting_is_on(settings_find(settings, "probes"))) {
		options->probes = PROBES_PASSIVE;
		if (refuse_bridge_by_file(options, error) < 0)
			return -EINVAL;
	}
	if (options->top)
		options->limits.max_bytes = 0;
	if (options_complete(options, error) < 0)
		return -EINVAL;
	/* The copy that sudo runs gets the files' settings as flags too. */
	return options->recorder_socket ? 0 : refuse_useless_flags(options, error);
}

/* The store has sums, and not the events that these would need. */
static const char *find_store_fault(const struct options *options)
{
	const struct replay_options *replay = &options->replay;
	const struct format *format = options->format;

	if (options->operand_count != 2 * options->diff)
		return options->diff ?
			       "--diff compares two labels or times, as in: --diff version=1 version=2, or --diff 2h..1h 1h..now" :
			       "--clickhouse takes the place of files. Leave out one or the other";
	if (replay->filtered || replay->from || replay->to || replay->pid_count || replay->align ||
	    options->limits.split || options->by != BY_FUNCTION || options->style.slowest ||
	    options->steps_of.filter.rule_count || (replay->request && !options->style.requests))
		return "--clickhouse gives only the table of functions, --tree, --requests, --by route and --diff. For other views and filters, report on the files";
	if (options->output &&
	    (!format->profile || format->profile->by != BY_FUNCTION || options->diff))
		return "--clickhouse can write only .svg, .html, .folded, .pprof or .csv, and not of a --diff. Give -o one of those";
	return NULL;
}

static const char *find_input_fault(const struct options *options)
{
	if (options->export.clickhouse)
		return find_store_fault(options);
	if (!options->operand_count)
		return "no trace to read. Name its file";
	if (options->places == IN_REPORT && options->output)
		return "report has -o only with --clickhouse. For files, use convert or merge";
	if (options->diff && options->operand_count != 2 && options->operand_count != 3)
		return "--diff compares two traces, as in: bpftrace-py report --diff A B";
	return NULL;
}

static const char *find_reader_fault(const struct options *options)
{
	bool writes = options->places & IN_WRITERS, splits = options->limits.split;

	if (find_input_fault(options))
		return find_input_fault(options);
	if (options->fleet.until && options->fleet.until <= options->fleet.since)
		return "--until isn't after --since, so nothing would be left. A time such as 1h counts back from now";
	if (options->operand_count > 1 && options->places & (IN_CONVERT | IN_VIEW))
		return "that takes one trace. Use merge to make one of several";
	if (writes && !options->output)
		return "nowhere to write. Give -o FILE, or -o - for the terminal";
	if (splits && options_prints(options))
		return "--split writes several files. Give -o the name of the first";
	if (options->diff && (splits || options->style.tree || options->style.slowest))
		return "--diff compares tables, so it can't be given with --split, --tree or --slowest. Leave one out";
	if (options->style.requests &&
	    (options->diff || options->style.tree || options->style.slowest))
		return "--requests is a report of its own. For another view of one request, give --request its id";
	if (options->style.memory && (options->style.slowest || options->by == BY_THREAD ||
				      settings_find(&options->settings, "requests")))
		return "--memory can't be given with --slowest, --requests or --by thread. For requests, give it --by route";
	if ((options->style.imports || options->steps_of.filter.rule_count) &&
	    options->style.imports + !!options->steps_of.filter.rule_count + options->diff +
			    options->style.memory + options->style.requests +
			    options->style.slowest + options->style.tree >
		    1)
		return "--steps and --imports are each a report of their own. Leave out the other view";
	if (options->replay.to && options->replay.to <= options->replay.from)
		return "--to isn't after --from, so nothing would be left. Both count from the trace's start";
	return NULL;
}

static bool gives_timeline(const struct options *options)
{
	return !(options->places & IN_REPLAYS) ||
	       (options->output && !(options->format && options->format->profile));
}

/* A timeline shows each rule's recording, and one request is in only one of them. */
static struct summed summed_by(const struct options *options)
{
	const struct profile_options *profile =
		options->output && options->format ? options->format->profile : NULL;
	const struct report_style *style = &options->style;
	u32 time = 1 << FIGURE_TIME, requests = 1 << FIGURE_REQUESTS, memory = 1 << FIGURE_MEMORY;

	if (gives_timeline(options) || options->replay.request)
		return (struct summed){ 0 };
	if (style->memory)
		return (struct summed){ memory };
	if (options->filter.names_a_request)
		return (struct summed){ time | requests | memory, PREFER_REQUESTS };
	if (style->requests && !profile)
		return (struct summed){ requests };
	if (style->slowest || style->imports || options->steps_of.filter.rule_count ||
	    (profile && profile->by == BY_LOCATION))
		return (struct summed){ time, PREFER_CALLS };
	return (struct summed){ time | memory | (profile && profile->requests ? requests : 0) };
}

static int finish_reader(struct options *options, struct error *error)
{
	options->filter.filter.events = KIND_MARK - 1; /* every kind that --events can name */
	if (options_apply(options, &options->settings, options->places, error) < 0)
		return -EINVAL;
	if (options->style.memory) {
		options->replay.only_memory = true;
		options->style.requests = false; /* which --by route sets */
		options->by = options->style.only_routes ? BY_ROUTE : options->by;
	}
	if (options->style.imports)
		options->filter.filter.events = KIND_IMPORT;
	options->replay.filter = options->filter;
	options->replay.summed = summed_by(options);
	options->replay.keeps_pids = !gives_timeline(options);
	options->replay.filtered = options->filtered || options->style.memory ||
				   options->style.imports ||
				   settings_find(&options->settings, "events");

	const char *fault = find_reader_fault(options);

	return fault ? error_set(error, -EINVAL, "%s", fault) : 0;
}

int command_line_parse(struct options *options, u32 places, int argc, char **argv,
		       struct error *error)
{
	int first = places != IN_CAPTURE, end = 1;

	while (end < argc && !(places & IN_CAPTURE && !strcmp(argv[end], "--")))
		end++;
	options_init(options);
	options->places = places;
	options->arguments = argv + 1;
	options->command = end < argc ? argv + end + 1 : NULL;
	if (places & IN_TOP)
		settings_add(&options->settings, option_find("internal-top", IN_CAPTURE), "yes",
			     NULL, RANK_COMMAND_LINE);

	int result = read_words(options, end - first, argv + first, error);

	if (result < 0 || options->help || options->version)
		return result;
	if (places & IN_CAPTURE)
		return finish_capture(options, error);
	if (places & IN_READERS)
		return finish_reader(options, error);
	if (places & IN_DUMP && !settings_find(&options->settings, "pid"))
		return error_set(
			error, -EINVAL,
			"no process to dump. Name one, as in: bpftrace-py dump --pid 1234");
	/* The options of ctl start are for the daemon to parse. */
	return options_apply(options, &options->settings, places & ~IN_CTL_START, error);
}

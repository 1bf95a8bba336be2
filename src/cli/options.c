#include "cli/options.h"

#include <getopt.h>
#include <limits.h>
#include <string.h>

#include "base/parse.h"

enum {
	OPTION_PROBES = 256,
	OPTION_SUMMARY,
	OPTION_CGROUP,
	OPTION_UNIT,
	OPTION_ALL,
	OPTION_NO_CHILDREN,
	OPTION_RECORDER
};

static const struct option long_options[] = {
	{ "pid", required_argument, NULL, 'p' },
	{ "cgroup", required_argument, NULL, OPTION_CGROUP },
	{ "unit", required_argument, NULL, OPTION_UNIT },
	{ "all", no_argument, NULL, OPTION_ALL },
	{ "no-children", no_argument, NULL, OPTION_NO_CHILDREN },
	{ "duration", required_argument, NULL, 'd' },
	{ "filter", required_argument, NULL, 'f' },
	{ "output", required_argument, NULL, 'o' },
	{ "probes", required_argument, NULL, OPTION_PROBES },
	{ "summary", required_argument, NULL, OPTION_SUMMARY },
	{ "quiet", no_argument, NULL, 'q' },
	{ "verbose", no_argument, NULL, 'v' },
	{ "help", no_argument, NULL, 'h' },
	{ "version", no_argument, NULL, 'V' },
	{ "internal-recorder", required_argument, NULL, OPTION_RECORDER },
	{ 0 },
};

void options_print_help(void)
{
	fputs("Usage: bpftrace-py [OPTIONS] -- COMMAND [ARG...]   launch it, and record to its end\n"
	      "       bpftrace-py [OPTIONS] --pid PID[,PID...]    attach, until Ctrl-C\n"
	      "       bpftrace-py [OPTIONS] --cgroup PATH | --unit NAME | --all\n"
	      "       bpftrace-py list [--json]        each Python, and how it would be traced\n"
	      "       bpftrace-py doctor [--json]      what this host allows, with remedies\n"
	      "\n"
	      "Records every Python call in those processes and their descendants, as a trace\n"
	      "for https://ui.perfetto.dev. It asks sudo for the privileges that it needs; a\n"
	      "command keeps your user and environment.\n"
	      "\n"
	      "Options:\n"
	      "  -o, --output FILE    the trace (default: NAME-TIME.pftrace)\n"
	      "  -d, --duration TIME  stop recording after 500ms, 10s, 2m; the program goes on\n"
	      "      --no-children    leave descendants alone\n"
	      "  -f, --filter EXPR    record only calls that pass; may be repeated\n"
	      "      --probes KIND    native: CPython's own, and nothing enters the process\n"
	      "                       bridge: a small library of ours; works everywhere, faster\n"
	      "                       auto: native where they work, else the bridge\n"
	      "                       (default: auto; native for --cgroup, --unit and --all)\n"
	      "      --summary FILE   also write the closing summary as JSON\n"
	      "  -q, --quiet          no progress line or summary; warnings remain\n"
	      "  -v, --verbose        list every process, and show libbpf's messages\n"
	      "  -h, --help\n"
	      "  -V, --version\n"
	      "\n"
	      "Filters join these with and, or, not, commas and parentheses:\n"
	      "  origin==user         or library, stdlib, core (the import machinery)\n"
	      "  module==myapp.*      with submodules; module!=stdlib drops stdlib and core\n"
	      "  file==*/views.py     * and ? are wildcards\n"
	      "  func==Cart.total     plain or qualified\n"
	      "  depth<=8             nesting among the calls that pass the rest\n"
	      "\n"
	      "Examples:\n"
	      "  bpftrace-py --filter 'module!=stdlib' -- python x.py\n"
	      "  bpftrace-py --pid 1234 --duration 10s\n"
	      "  bpftrace-py -f 'origin==user, depth<=6' -o tests.pftrace -- pytest -x\n"
	      "  bpftrace-py --probes bridge -f 'not func==poll' -- python -m myapp\n"
	      "\n"
	      "A launch exits as the command does, or with 125, 126 or 127 if that didn't start.\n",
	      stdout);
}

static int parse_probes(struct options *options, const char *value, struct error *error)
{
	static const char *const names[] = {
		[PROBES_AUTO] = "auto", [PROBES_NATIVE] = "native", [PROBES_BRIDGE] = "bridge"
	};

	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		if (!strcmp(value, names[i])) {
			options->probes = i;
			options->probes_given = true;
			return 0;
		}
	}
	return error_set(error, -EINVAL, "--probes takes auto, native or bridge, not '%s'", value);
}

/* The extension chooses the format, so one that we don't write is refused. */
static int parse_output(struct options *options, const char *path, struct error *error)
{
	const char *name = basename(path);
	const char *extension = strrchr(name, '.');

	options->output = path;
	if (*path && strcmp(path, "-") != 0 &&
	    (!extension || extension == name || !strcmp(extension, ".pftrace") ||
	     !strcmp(extension, ".perfetto-trace")))
		return 0;
	return error_set(
		error, -EINVAL,
		"'%s' doesn't name a Perfetto trace. Give --output a file ending in .pftrace",
		path);
}

static int add_pids(struct pids *pids, const char *list, struct error *error)
{
	/* Spaces too, for what pidof and pgrep print. */
	for (const char *at = list;; at++) {
		char *end = NULL;
		long pid = *at >= '0' && *at <= '9' ? strtol(at, &end, 10) : 0;

		if (pid <= 0 || pid > INT_MAX || !strchr(", \n", *end))
			return error_set(error, -EINVAL,
					 "--pid takes process ids, as in --pid 1234,1235, not '%s'",
					 list);
		if (!pids_have(pids, (pid_t)pid))
			pids_add(pids, (pid_t)pid);
		if (pids->count > MAX_NAMED_PIDS)
			return error_set(
				error, -E2BIG,
				"--pid takes up to %d processes. Name their parent, or use --cgroup",
				MAX_NAMED_PIDS);
		at = end;
		if (!*at)
			return 0;
	}
}

static int select_by(struct options *options, int option, const char *name, struct error *error)
{
	struct selection *selection = &options->selection;

	if (options->command ||
	    (options->selector && (option != 'p' || selection->scope != SCOPE_PIDS)))
		return error_set(
			error, -EINVAL,
			"%s can't be given with %s. A capture is of one command, cgroup or unit, of pids, or of all",
			name, options->command ? "a command" : options->selector);
	options->selector = name;
	selection->scope = option == 'p' ? SCOPE_PIDS : SCOPE_WIDE;
	if (option == 'p')
		return add_pids(&selection->pids, optarg, error);
	if (option != OPTION_ALL && !*optarg)
		return error_set(error, -EINVAL, "%s needs a value. See bpftrace-py --help", name);
	selection->cgroup_path = option == OPTION_CGROUP ? optarg : NULL;
	selection->unit = option == OPTION_UNIT ? optarg : NULL;
	return 0;
}

static int apply(struct options *options, int option, const char *typed, struct error *error)
{
	switch (option) {
	case 'p':
		return select_by(options, option, "--pid", error);
	case OPTION_CGROUP:
		return select_by(options, option, "--cgroup", error);
	case OPTION_UNIT:
		return select_by(options, option, "--unit", error);
	case OPTION_ALL:
		return select_by(options, option, "--all", error);
	case OPTION_NO_CHILDREN:
		options->selection.no_children = true;
		return 0;
	case 'd':
		if (parse_duration(optarg, &options->duration) < 0)
			return error_set(
				error, -EINVAL,
				"--duration takes a time such as 500ms, 10s or 2m, above 0 and up to a year, not '%s'",
				optarg);
		return 0;
	case 'f':
		options->filtered = true;
		return filter_add(&options->filter, optarg, error);
	case 'o':
		return parse_output(options, optarg, error);
	case OPTION_PROBES:
		return parse_probes(options, optarg, error);
	case OPTION_SUMMARY:
		options->summary = optarg;
		return 0;
	case OPTION_RECORDER:
		options->recorder_socket = optarg;
		return 0;
	case 'q':
		options->quiet = true;
		return 0;
	case 'v':
		options->verbose = true;
		return 0;
	case 'h':
		options->action = ACTION_HELP;
		return 0;
	case 'V':
		options->action = ACTION_VERSION;
		return 0;
	case ':':
		return error_set(error, -EINVAL, "%s needs a value. See bpftrace-py --help", typed);
	default:
		return error_set(error, -EINVAL, "unknown option in '%s'. See bpftrace-py --help",
				 typed);
	}
}

static int parse_subcommand(struct options *options, enum action action, char **words,
			    struct error *error)
{
	const char *name = *words++;

	*options = (struct options){ .action = action };
	for (; *words; words++) {
		if (!strcmp(*words, "--json"))
			options->json = true;
		else if (!strcmp(*words, "--help") || !strcmp(*words, "-h"))
			options->action = ACTION_HELP;
		else
			return error_set(error, -EINVAL, "%s takes only --json, not '%s'", name,
					 *words);
	}
	return 0;
}

static int complete(struct options *options, struct error *error)
{
	if (!options->selector && (!options->command || !options->command[0]))
		return error_set(
			error, -EINVAL,
			"no command to trace. Give one after --, as in: bpftrace-py -- python x.py%s",
			options->command ? "" : ", or attach with --pid");
	if (options->selection.scope != SCOPE_WIDE)
		return 0;
	if (options->selection.no_children)
		return error_set(error, -EINVAL,
				 "%s takes every process there, so leave out --no-children",
				 options->selector);
	/* Nothing is loaded into a process that nobody named. */
	if (!options->probes_given)
		options->probes = PROBES_NATIVE;
	return 0;
}

int options_parse(struct options *options, int argc, char **argv, struct error *error)
{
	int own = 1;

	if (argc > 1 && !strcmp(argv[1], "doctor"))
		return parse_subcommand(options, ACTION_DOCTOR, argv + 1, error);
	if (argc > 1 && !strcmp(argv[1], "list"))
		return parse_subcommand(options, ACTION_LIST, argv + 1, error);
	while (own < argc && strcmp(argv[own], "--") != 0)
		own++;
	*options = (struct options){ .arguments = argv + 1,
				     .own_arguments = MIN(own + 1, argc - 1),
				     .command = own < argc ? argv + own + 1 : NULL };
	filter_init(&options->filter);

	for (;;) {
		const char *typed = argv[optind];
		int option = getopt_long(own, argv, "+:d:f:o:p:qvhV", long_options, NULL);
		int result = option < 0 ? 0 : apply(options, option, typed, error);

		if (result < 0 || options->action != ACTION_CAPTURE)
			return result;
		if (option < 0)
			break;
	}
	if (optind < own)
		return error_set(
			error, -EINVAL,
			"unexpected '%s'. The command goes after --, as in: bpftrace-py -- python x.py",
			argv[optind]);
	return complete(options, error);
}

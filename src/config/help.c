#include "config/help.h"

#include <stdio.h>
#include <string.h>

#include "config/option_table.h"

#define HELP_COLUMN 23
#define LINE_WIDTH 84

static void print_option(const struct option_info *option, bool as_key)
{
	int width = as_key	   ? printf("  %s", option->name) :
		    option->letter ? printf("  -%c, --%s", option->letter, option->name) :
				     printf("      --%s", option->name);

	if (option->value_name && !as_key)
		width += printf(" %s", option->value_name);
	for (const char *line = option->help; *line; width = HELP_COLUMN) {
		int size = (int)strcspn(line, "\n");

		if (width >= HELP_COLUMN) {
			putchar('\n');
			width = 0;
		}
		printf("%*s%.*s", HELP_COLUMN - width, "", size, line);
		line += size + !!line[size];
	}
	putchar('\n');
}

/* Prints the table's headings for `places`, each with the options under it. */
static void print_groups(u32 places)
{
	u32 group = 0;

	for (const struct option_info *option = option_table; option < option_table_end; option++) {
		group = option->name ? group : option->flags & places;
		if (group && !option->name)
			printf("\n%s\n", option->help);
		else if (group && option->help)
			print_option(option, group & (IN_RULE | IN_DAEMON_SECTION));
	}
}

/* Lists the options that `places` take, but that are described under another heading. */
static void print_shared(u32 places, const char *heading)
{
	int width = LINE_WIDTH;
	u32 group = 0;

	printf("\n%s", heading);
	for (const struct option_info *option = option_table; option < option_table_end; option++) {
		char letter[] = { '-', option->letter, '/', '\0' }, item[64];

		group = option->name ? group : option->flags & places;
		if (group || !(option->flags & places))
			continue;
		if (places == IN_RULE)
			snprintf(item, sizeof(item), "%s", option->name);
		else
			snprintf(item, sizeof(item), "%s--%s%s%s", option->letter ? letter : "",
				 option->name, option->value_name ? " " : "",
				 option->value_name ? option->value_name : "");
		if (width + strlen(item) + strlen(", ,") > LINE_WIDTH)
			width = printf("%s\n  %s", width < LINE_WIDTH ? "," : "", item);
		else
			width += printf(", %s", item);
	}
	putchar('\n');
}

static void print_capture_page(void)
{
	fputs("Usage: bpftrace-py [OPTIONS] -- COMMAND [ARG...]   launch it, and record to its end\n"
	      "       bpftrace-py [OPTIONS] --pid PID[,PID...]    attach, until Ctrl-C\n"
	      "       bpftrace-py [OPTIONS] --cgroup PATH | --unit NAME | --all\n"
	      "       bpftrace-py [OPTIONS] --namespace GLOB --pod GLOB --container GLOB   or some\n"
	      "       bpftrace-py top [OPTIONS] TARGET            a live table, for any of those\n"
	      "       bpftrace-py dump --pid PID       where it is now; see dump --help\n"
	      "       bpftrace-py report|convert|merge|view ...   read traces; see report --help\n"
	      "       bpftrace-py daemon|ctl ...                  the service; see daemon --help\n"
	      "       bpftrace-py export|metrics ...              to other systems; see export --help\n"
	      "       bpftrace-py list [--json]        each Python, and how it would be traced\n"
	      "       bpftrace-py doctor [--json]      what this host allows, with remedies\n"
	      "\n"
	      "Records every Python call in those processes and their descendants, as a trace\n"
	      "for https://ui.perfetto.dev. It asks sudo for the privileges that it needs; a\n"
	      "command keeps your user and environment.\n",
	      stdout);
	print_groups(IN_CAPTURE);
	print_shared(IN_TOP, "For top, as in report:");
	fputs("\n"
	      "Filters join these with and, or, not, commas and parentheses:\n"
	      "  origin==user         or library, stdlib, core (the import machinery)\n"
	      "  module==myapp.*      with submodules; module!=stdlib drops stdlib and core\n"
	      "  file==*/views.py     * and ? are wildcards\n"
	      "  func==Cart.total     plain or qualified\n"
	      "  depth<=8             nesting among the calls that pass the rest\n"
	      "  duration>=50us       the call's wall time\n"
	      "Patterns are such as mypkg/*, poll() and zmq/*/poll(). FUNC needs no ().\n"
	      "\n"
	      "Examples:\n"
	      "  bpftrace-py --filter 'module!=stdlib' -- python x.py\n"
	      "  bpftrace-py --pid 1234 --duration 10s\n"
	      "  bpftrace-py -f 'origin==user, depth<=6' -o tests.pftrace -- pytest -x\n"
	      "  bpftrace-py --probes bridge --exclude 'poll()' -- python -m myapp\n"
	      "  bpftrace-py --pid 1234 --trigger 'func==handle && duration>200ms'\n"
	      "\n"
	      "A launch exits as the command does, or with 125, 126 or 127 if that didn't start.\n",
	      stdout);
}

static void print_readers_page(void)
{
	fputs("Usage: bpftrace-py report [OPTIONS] TRACE...      where the time went\n"
	      "       bpftrace-py report --diff A B              what changed\n"
	      "       bpftrace-py report --diff SIDE SIDE FOLDER  each is KEY=VALUE or FROM..TO\n"
	      "       bpftrace-py report --clickhouse URL [--diff SIDE SIDE] [OPTIONS]\n"
	      "       bpftrace-py convert [OPTIONS] TRACE -o OUT\n"
	      "       bpftrace-py merge [OPTIONS] TRACE... -o OUT\n"
	      "       bpftrace-py view [OPTIONS] TRACE           open it in the Perfetto UI\n"
	      "\n"
	      "A TRACE is one of ours, Chrome JSON, or a folder of them. None of these needs root.\n",
	      stdout);
	print_groups(IN_REPLAYS);
	print_shared(IN_REPLAYS, "All three, as for a capture; see bpftrace-py --help:");
	print_groups(IN_VIEW);
}

static void print_service_page(void)
{
	fputs("Usage: bpftrace-py daemon [--config PATH] [--check]\n"
	      "       bpftrace-py ctl [OPTIONS] status | reload | stop [RULE] | dump [RULE]\n"
	      "       bpftrace-py ctl [OPTIONS] start [RULE] [TARGET]\n"
	      "\n"
	      "The daemon records by rules, into a spool. With no rule it traces nothing.\n",
	      stdout);
	print_groups(IN_DAEMON | IN_CTL);
	print_shared(
		IN_CTL_START,
		"These make start begin another capture, like RULE but narrower, and print its name:");
	print_groups(IN_DAEMON_SECTION | IN_RULE);
	print_shared(IN_RULE, "More keys of [rule NAME], as for a capture:");
	puts("\nlast or trigger makes a rule a flight recorder. By default split is 5M, max-overhead\n"
	     "is 5 and probes is passive; auto allows the bridge.");
}

static void print_export_page(void)
{
	fputs("Usage: bpftrace-py export [--otlp URL | --clickhouse URL] TRACE...\n"
	      "       bpftrace-py export [--otlp URL | --clickhouse URL] --follow SPOOL\n"
	      "       bpftrace-py metrics [--listen ADDRESS] [FILE]   the daemon's, for Prometheus\n"
	      "\n"
	      "None of these needs root. Credentials come from OTEL_EXPORTER_OTLP_HEADERS; or from\n"
	      "CLICKHOUSE_USER, with CLICKHOUSE_PASSWORD or CLICKHOUSE_PASSWORD_FILE.\n",
	      stdout);
	print_groups(IN_EXPORT | IN_METRICS);
	print_shared(IN_EXPORT, "As for report:");
}

static void print_dump_page(void)
{
	fputs("Usage: bpftrace-py dump [OPTIONS] --pid PID[,PID...]\n"
	      "\n"
	      "Prints the threads, asyncio tasks and greenlets of a process and its descendants.\n"
	      "Nothing enters or stops them. It needs only the right to read their memory.\n",
	      stdout);
	print_groups(IN_DUMP);
}

void help_print(u32 places)
{
	if (places & IN_READERS)
		print_readers_page();
	else if (places & (IN_DAEMON | IN_CTL))
		print_service_page();
	else if (places & (IN_EXPORT | IN_METRICS))
		print_export_page();
	else if (places & IN_DUMP)
		print_dump_page();
	else
		print_capture_page();
}

/* The command line. */
#pragma once

#include "filter/filter.h"
#include "target/selection.h"

#define PROGRAM_VERSION "0.1.0"
#define EXIT_USAGE 2

enum action {
	ACTION_CAPTURE,
	ACTION_LIST,
	ACTION_DOCTOR,
	ACTION_HELP,
	ACTION_VERSION,
};

struct options {
	enum action action;
	char **arguments;     /* as given, without the program's name */
	size_t own_arguments; /* how many of those, up to and with the command's name */
	char **command;	      /* set if there is a `--`, even when parsing fails */
	const char *output, *summary;
	struct filter_builder filter;
	bool filtered;
	struct selection selection;
	const char *selector; /* the option that made it */
	enum probes probes;
	bool probes_given;
	u64 duration; /* 0 for no limit */
	bool quiet, verbose, json;
	const char *recorder_socket; /* we are the elevated half of another bpftrace-py */
};

int options_parse(struct options *options, int argc, char **argv, struct error *error);

void options_print_help(void);

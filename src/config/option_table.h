/*
 * Every option of every subcommand, config file and daemon rule is one row of option_table.c. To
 * add one, write its row and the field of struct options that it fills; see docs/architecture.md.
 * Parsing, --help, the man pages and the shell completions follow from the row.
 */
#pragma once

#include "base/error.h"
#include "matcher.h"

enum option_flags {
	/* Command lines that take the option. */
	IN_CAPTURE = 1 << 0, /* top's too */
	IN_TOP = 1 << 1,
	IN_REPORT = 1 << 2,
	IN_CONVERT = 1 << 3,
	IN_MERGE = 1 << 4,
	IN_VIEW = 1 << 5,
	IN_INSPECT = 1 << 6, /* list and doctor */
	IN_DAEMON = 1 << 7,
	IN_CTL = 1 << 8,
	/* The caller may not be root, so it must not load the bridge or add a kind of event. */
	IN_CTL_START = 1 << 9,
	IN_DUMP = 1 << 10,
	IN_EXPORT = 1 << 11,
	IN_METRICS = 1 << 12,

	/* Files that take it. */
	IN_ANY_FILE = 1 << 13,
	IN_OWN_FILE = 1 << 14, /* it decides what is written or loaded, so see config.c */
	IN_RULE = 1 << 15,
	IN_DAEMON_SECTION = 1 << 16,

	REPEATS = 1 << 17, /* every value counts, not only the last */
	WIDENS = 1 << 18,  /* values are joined by "or", so ctl start can't add to a rule's */

	IN_WRITERS = IN_CONVERT | IN_MERGE,
	IN_REPLAYS = IN_REPORT | IN_WRITERS,
	IN_READERS = IN_REPLAYS | IN_VIEW,
	IN_FILE = IN_ANY_FILE | IN_OWN_FILE,
};

/* What a parser is given. */
struct option_value {
	struct options *options;
	const struct option_info *option;
	void *field; /* in *options */
	const char *text;
};

/* A name has several rows where it has several meanings. A row with no name is a help heading. */
/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): in the order that rows read best */
struct option_info {
	const char *name;
	char letter;
	const char *value_name; /* NULL for a switch */
	u32 flags;
	struct option_parser {
		int (*parse)(const struct option_value *value, struct error *error); /* or NULL */
		size_t offset;	      /* of the field */
		const char *expected; /* for the error message; NULL if parse() writes its own */
		u64 parameter;	      /* the least number allowed, or a kind of rule or condition */
	} parser;
	const char *help; /* NULL if it is internal, or shown in a usage line */
};

extern const struct option_info option_table[], *const option_table_end;

/* The option that is allowed in any of `places`, or NULL. */
const struct option_info *option_find(const char *name, u32 places);
/* The name of the option that adds such a rule to the filter. */
const char *option_for_rule(enum rule_kind kind);

/* The functions of one trace, each stored once however many processes ran it. */
#pragma once

#include "matcher.h"

/* X(category, its name in a trace, the kind of event that it shows). Add new ones at the end. */
/* clang-format off */
#define EACH_CATEGORY(X) \
	X(CATEGORY_GAP, "gap", 0) /* time that was deliberately not recorded */ \
	X(CATEGORY_C, "c", KIND_C) X(CATEGORY_IDLE, "idle", KIND_IDLE) \
	X(CATEGORY_GIL, "gil", KIND_GIL) X(CATEGORY_GC, "gc", KIND_GC) \
	X(CATEGORY_IMPORT, "import", KIND_IMPORT) X(CATEGORY_AUDIT, "audit", KIND_AUDIT) \
	X(CATEGORY_TASK, "task", KIND_ASYNC) \
	X(CATEGORY_SAMPLE, "sample", 0) /* what is known only from samples */ \
	X(CATEGORY_NATIVE, "native", KIND_NATIVE) /* `module` and `file` are its library's */ \
	X(CATEGORY_REQUEST, "request", KIND_REQUESTS) \
	X(CATEGORY_OPERATION, "operation", KIND_REQUESTS) \
	X(CATEGORY_SERVING, "serving", KIND_REQUESTS) /* marks about requests */
#define CATEGORY_ID(category, name, kind) category,

/* The category of a Python call is its enum origin. These are the others. */
enum category {
	CATEGORY_MARK = ORIGIN_COUNT, /* a span that the program named */
	EACH_CATEGORY(CATEGORY_ID)
	CATEGORY_FOREIGN, /* another tool's slice; `module` holds that tool's category */
	CATEGORY_COUNT,
};
/* clang-format on */

struct symbol {
	u32 index; /* from 0, in order of appearance */
	u32 line;
	u32 category;
	const char *file, *name, *module; /* valid UTF-8 */
	u64 matches;			  /* a bit for each rule of the filter that it matches */
	bool qualified;			  /* the name has its class, where it has one */
	/* It is shown only because --within matched beneath it, so what else it did is unknown. */
	bool caller_only;
	/* In CATEGORY_SAMPLE: whether it is a Python function, and then its enum origin. */
	bool is_function;
	u8 origin;
	const char *source; /* the function's text, or NULL */
};

/* After utf8_clean(), which can turn a byte into three. */
#define LONGEST_TEXT (3UL * (TEXT_SIZE - 1))
#define LONGEST_SOURCE (32 << 10)

static inline bool symbol_is_call(const struct symbol *symbol)
{
	return symbol->category < ORIGIN_COUNT;
}

/* Recorded or sampled. */
static inline bool symbol_is_python(const struct symbol *symbol)
{
	return symbol_is_call(symbol) || symbol->is_function;
}

static inline bool symbol_has_file(const struct symbol *symbol)
{
	return symbol_is_python(symbol) || symbol->category == CATEGORY_NATIVE;
}

/* Whether its figures are estimates. */
static inline bool symbol_is_sampled(const struct symbol *symbol)
{
	return symbol->category == CATEGORY_SAMPLE || symbol->category == CATEGORY_NATIVE;
}

static inline bool symbol_is_wait(const struct symbol *symbol)
{
	return symbol->category == CATEGORY_IDLE || symbol->category == CATEGORY_GIL;
}

const char *category_name(u32 category);
/* The name that a trace gives a Python function: a lambda or a comprehension gets its line. */
char *symbol_name_with_line(const char *name, u32 line);
/* The length of the symbol's name as Python has it, without that line. */
size_t symbol_name_length(const struct symbol *symbol);
/* By name and place, so that the order is the same in every run. */
int symbol_compare(const struct symbol *a, const struct symbol *b);
const char *symbol_category(const struct symbol *symbol);
/* "NAME (MODULE)" for a function, else the name. The caller frees it. */
char *symbol_title(const struct symbol *symbol);
/* The title without control characters. The caller frees it. */
char *symbol_line(const struct symbol *symbol);

/* Runs the filter on a Python or C function, as a capture would have. Returns its roles. */
u32 symbol_judge(const struct symbol *symbol, const struct filter *filter, u64 *matches);

/* Takes over `source`, and keeps it if the symbol has none. */
void symbol_set_source(const struct symbol *symbol, char *source);

struct symbols {
	struct symbol_entry *entries;
	u32 count;
	size_t bytes; /* of memory, without sources */
};

/* Copies `wanted`, without its index and source, if it is new. The table owns the result. */
const struct symbol *symbols_intern(struct symbols *symbols, const struct symbol *wanted);

/* Interns the same function, as `caller_only`. */
const struct symbol *symbols_caller(struct symbols *symbols, const struct symbol *symbol);
/* Interns a slice that has only a name. */
const struct symbol *symbols_label(struct symbols *symbols, enum category category,
				   const char *name);
/* Interns a slice from another tool, which has a category of its own. */
const struct symbol *symbols_foreign(struct symbols *symbols, const char *category,
				     const char *name);
/* These two return NULL if the table has no such symbol. */
const struct symbol *symbols_find_label(const struct symbols *symbols, enum category category,
					const char *name);
const struct symbol *symbols_find(const struct symbols *symbols, const struct symbol *wanted);
/* In the order of their indexes, starting from NULL. Returns NULL after the last. */
const struct symbol *symbols_next(const struct symbols *symbols, const struct symbol *symbol);
void symbols_clear(struct symbols *symbols);

/* Not code that `exec` made, as for a dataclass. */
static inline bool symbol_is_users(const struct symbol *symbol)
{
	return symbol_is_python(symbol) && *symbol->file != '<' &&
	       (symbol->is_function ? symbol->origin : symbol->category) == ORIGIN_USER;
}

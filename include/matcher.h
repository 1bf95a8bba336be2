/*
 * A compiled filter, and the one matcher that BPF, the bridge and the tests all run.
 *
 * Like a classic BPF program, a filter is a list of tests that each name the next test for either
 * outcome. Jumps lead to lower indexes only, so evaluation ends. The matcher knows just flags and
 * globs: src/filter/ reduces submodules, relative paths and plain names to those.
 */
#pragma once

#include "function.h"
#include "kinds.h"

#define FILTER_TESTS 512
#define FILTER_RULES 64
#define FILTER_PATTERN_BYTES 8192
#define FILTER_NO_DEPTH 0x7fffffffU

/* Jump targets that end the evaluation. Real tests follow them. */
enum {
	FILTER_REJECT,
	FILTER_ACCEPT,
	FILTER_FIRST_TEST
};

enum filter_subject {
	SUBJECT_FILE = TEXT_FILE,
	SUBJECT_NAME = TEXT_NAME,
	SUBJECT_MODULE = TEXT_MODULE,
	SUBJECT_PLAIN_NAME,
	SUBJECT_FLAGS,
	SUBJECT_LINE, /* the function's first */
};

/* For SUBJECT_FLAGS: the name lacks its class. The other flags are 1 << origin. */
#define FLAG_UNQUALIFIED (1U << ORIGIN_COUNT)

struct filter_test {
	u32 subject : 8;
	u32 operand : 24; /* a mask of flags, a line, or the offset of a pattern */
	u16 if_true, if_false;
};

/* A rule is a pattern or a trigger: an entry point into the tests, whose result sets a bit. */
enum rule_kind {
	RULE_INCLUDE,
	RULE_EXCLUDE,
	RULE_HIDE,
	RULE_WITHIN,
	RULE_START,
	RULE_STOP,
	RULE_TRIGGER,
	RULE_VALUES,
	RULE_KINDS,
};

/* An event is the number of the function entered, or ID_RETURN. */
#define EVENT_ID_BITS 24
#define EVENT_ID_MASK ((1U << EVENT_ID_BITS) - 1)
#define EVENT_RUNNING (1U << EVENT_ID_BITS) /* the call had started already */
#define EVENT_CALLER                                                                \
	(2U << EVENT_ID_BITS) /* it is shown only as the caller of a --within match \
			       */
#define EVENT_MASK (EVENT_ID_MASK | EVENT_RUNNING | EVENT_CALLER)
#define ID_RETURN 0
#define ID_UNNAMED EVENT_ID_MASK /* a function seen after the ids ran out */

/* A function's verdict has these roles in the bits above its id. */
enum {
	REJECTED = 0,
	ROLE_SHOWN = 1 << EVENT_ID_BITS,
	ROLE_HIDE = ROLE_SHOWN << 1,
	ROLE_WITHIN = ROLE_SHOWN << 2,
	ROLE_SWITCH = ROLE_SHOWN << 3, /* may start or stop the recording */
	ROLE_PASSES = ROLE_SHOWN << 4, /* would be shown, if calls were recorded */
	ROLES_NESTED = ROLE_SHOWN | ROLE_HIDE | ROLE_WITHIN,
};

struct filter {
	u32 start; /* the first test of the --filter expressions */
	u32 max_depth;
	u64 min_duration;
	u64 kinds[RULE_KINDS]; /* for each kind, a bit for each of its rules */
	u32 events;	       /* the KIND_* bits to record */
	u32 rule_count;
	u32 sql_literals;		    /* whether queries keep them */
	u32 memory_rate;		    /* bytes for each sample */
	u16 names_a_function, names_a_line; /* whether any test does */
	u16 rules[FILTER_RULES];	    /* each rule's first test */
	struct filter_test tests[FILTER_TESTS];
	u8 patterns[FILTER_PATTERN_BYTES]; /* each ends with a NUL */
};

struct matching {
	const struct filter *filter;
	struct function *function;
	const struct text *text;
};

/* One step of a glob. On a mismatch it backtracks to the latest star only, which is enough. */
static inline long glob_step(u32 index, void *context)
{
	struct matching *m = context;
	__auto_type s = &m->function->loop.match;
	u8 wanted = m->filter->patterns[wrap(s->pattern, FILTER_PATTERN_BYTES)];
	u8 found = text_byte(m->text, s->at);

	if (wanted == '*') {
		s->star = ++s->pattern;
		s->star_at = s->at;
	} else if (s->at >= m->text->length) {
		s->matched = !wanted;
		return STEP_DONE;
	} else if (wanted && wanted == found) {
		s->pattern++;
		s->at++;
	} else if (wanted == '?' && (found & 0xc0) != 0x80) { /* a character, not a byte */
		s->pattern++;
		s->at += 1 + (found >= 0xc0) + (found >= 0xe0) + (found >= 0xf0);
	} else if (s->star) {
		s->pattern = s->star;
		s->at = ++s->star_at;
	} else {
		return STEP_DONE;
	}
	return STEP_AGAIN;
}

static inline long plain_name_step(u32 at, void *context)
{
	struct matching *m = context;

	if (text_byte(m->text, at) == '.')
		m->function->loop.match.at = at + 1;
	return STEP_AGAIN;
}

static inline long filter_step(u32 index, void *context)
{
	struct matching m = *(struct matching *)context;
	__auto_type s = &m.function->loop.match;

	if (s->test < FILTER_FIRST_TEST) {
		if (!s->rule) /* the expressions come last */
			return STEP_DONE;
		m.function->matches |= (u64)s->test << wrap(--s->rule, FILTER_RULES);
		s->test = s->rule ? m.filter->rules[wrap(s->rule - 1, FILTER_RULES)] :
				    m.filter->start;
		return STEP_AGAIN;
	}

	const struct filter_test *test = &m.filter->tests[wrap(s->test, FILTER_TESTS)];
	u32 subject = test->subject;

	if (subject == SUBJECT_FLAGS) {
		s->matched = test->operand & (1U << m.function->origin % ORIGIN_COUNT |
					      (m.function->qualified ? 0 : FLAG_UNQUALIFIED));
	} else if (subject == SUBJECT_LINE) {
		s->matched = m.function->line == test->operand;
	} else {
		m.text = &m.function->texts[subject == SUBJECT_FILE   ? TEXT_FILE :
					    subject == SUBJECT_MODULE ? TEXT_MODULE :
									TEXT_NAME];
		s->pattern = test->operand;
		s->at = s->star = s->matched = 0;
		if (subject == SUBJECT_PLAIN_NAME)
			repeat(m.text->length, plain_name_step, &m);
		repeat(TEXT_SIZE * TEXT_SIZE + FILTER_PATTERN_BYTES, glob_step, &m);
	}
	s->test = s->matched ? test->if_true : test->if_false;
	return STEP_AGAIN;
}

/* If false, only calls of the bpftrace_py package are rejected, which the recorder can do. */
INLINE bool filter_is_selective(const struct filter *filter)
{
	return filter->start != FILTER_ACCEPT || filter->rule_count ||
	       filter->max_depth != FILTER_NO_DEPTH || !(filter->events & KIND_PYTHON);
}

INLINE bool filter_needs_call_filter(const struct filter *filter)
{
	return filter->min_duration || filter->kinds[RULE_HIDE] || filter->kinds[RULE_WITHIN];
}

/* Sets the matches and roles of a function, after function_place(). Returns the roles. */
INLINE u32 filter_judge(const struct filter *filter, struct function *function)
{
	struct matching m = { filter, function, NULL };
	const struct text *module = &function->texts[TEXT_MODULE];
	const u64 *kinds = filter->kinds;
	u32 rules = filter->rule_count;

	function->matches = function->roles = 0;
	/* The bpftrace_py package controls the recording, and never appears in it. */
	if (text_is(module, "bpftrace_py"))
		return REJECTED;
	function->loop.match.rule = rules;
	function->loop.match.test =
		rules ? filter->rules[wrap(rules - 1, FILTER_RULES)] : filter->start;
	repeat(FILTER_TESTS + FILTER_RULES, filter_step, &m);

	if (function->matches & kinds[RULE_HIDE])
		function->roles = ROLE_HIDE;
	else if (function->loop.match.test == FILTER_ACCEPT &&
		 (!kinds[RULE_INCLUDE] || function->matches & kinds[RULE_INCLUDE]) &&
		 !(function->matches & kinds[RULE_EXCLUDE]))
		function->roles = filter->events & KIND_PYTHON ? ROLE_SHOWN :
				  filter->events & KIND_C      ? ROLE_PASSES :
								 REJECTED;
	if (function->matches & kinds[RULE_WITHIN])
		function->roles |= ROLE_WITHIN;
	if (function->matches & (kinds[RULE_START] | kinds[RULE_STOP]))
		function->roles |= ROLE_SWITCH;
	return function->roles;
}

/*
 * Decides depth, for the entries and returns of accepted functions. *depth counts those now open on
 * the thread. A return from a call that was never seen to start is dropped.
 */
INLINE bool filter_accepts_depth(u32 max_depth, u32 *depth, bool entry)
{
	if (entry)
		return ++*depth <= max_depth;
	return *depth && (*depth)-- <= max_depth;
}

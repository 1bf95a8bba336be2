/*
 * Compiles a tree into tests. Each node is given the tests to jump to on either result, and returns
 * its own first test; operands are compiled last first. So and, or and not need no tests.
 */
#include "filter/filter.h"

#include <string.h>

#include "base/memory.h"
#include "filter/expression.h"
#include "filter/file_pattern.h"
#include "filter/pattern.h"

#define LINE_DIGITS 7 /* what a test's operand holds */

struct compiler {
	struct filter_builder *builder;
	const struct node *fault;
	const char *problem;
	struct limits limits;
	bool takes_requests, in_requests; /* it is a filter's, and is in a part of it about them */
};

struct exits {
	u32 if_true, if_false;
};

void filter_init(struct filter_builder *builder)
{
	*builder = (struct filter_builder){
		.filter = { .start = FILTER_ACCEPT,
			    .max_depth = FILTER_NO_DEPTH,
			    .events = KINDS_DEFAULT },
		.tests = FILTER_FIRST_TEST,
		.request_start = FILTER_ACCEPT,
	};
}

static u32 refuse(struct compiler *c, const struct node *node, const char *problem)
{
	if (!c->fault) {
		c->fault = node;
		c->problem = problem;
	}
	return FILTER_REJECT;
}

static u32 add_test(struct compiler *c, const struct node *node, enum filter_subject subject,
		    u32 operand, struct exits to)
{
	struct filter_builder *b = c->builder;

	if (b->tests == FILTER_TESTS)
		return refuse(c, node, "too many comparisons; join some with a wildcard");
	b->filter.tests[b->tests] =
		(struct filter_test){ subject, operand, to.if_true, to.if_false };
	return b->tests++;
}

static u32 add_glob(struct compiler *c, const struct node *node, enum filter_subject subject,
		    const char *pattern, struct exits to)
{
	struct filter_builder *b = c->builder;
	size_t size = strlen(pattern) + 1, offset = b->pattern_bytes;

	if (size > FILTER_PATTERN_BYTES - offset)
		return refuse(c, node,
			      "the patterns are too long together; shorten some with a wildcard");
	memcpy(b->filter.patterns + offset, pattern, size);
	b->pattern_bytes += size;
	return add_test(c, node, subject, offset, to);
}

static u32 compile_module(struct compiler *c, const struct node *node, struct exits to)
{
	int size = (int)strlen(node->pattern);

	if (size > 2 && !strcmp(node->pattern + size - 2, ".*"))
		size -= 2;

	AUTO_FREE char *itself = must_format("%.*s", size, node->pattern);
	AUTO_FREE char *below = must_format("%s.*", itself);

	to.if_false = add_glob(c, node, SUBJECT_MODULE, below, to);
	return add_glob(c, node, SUBJECT_MODULE, itself, to);
}

static u32 add_file(struct compiler *c, const struct node *node, const char *pattern,
		    struct exits to)
{
	if (*pattern != '/' && *pattern != '*') {
		AUTO_FREE char *anywhere = must_format("*/%s", pattern);

		to.if_false = add_glob(c, node, SUBJECT_FILE, anywhere, to);
	}
	return add_glob(c, node, SUBJECT_FILE, pattern, to);
}

/* A working directory is known without its links, and so is each file that is found from one. */
static u32 compile_file(struct compiler *c, const struct node *node, struct exits to)
{
	AUTO_FREE char *pattern = file_pattern_normalise(node->pattern);
	AUTO_FREE char *real = file_pattern_without_links(pattern);

	if (real)
		to.if_false = add_file(c, node, real, to);
	return add_file(c, node, pattern, to);
}

/*
 * Cuts off the line in <lambda>:15, and returns it, or else 0. No name that the matcher sees has a
 * line, so that patterns without one match as well.
 */
static u32 take_line(char *pattern)
{
	char *end = strrchr(pattern, '>');
	size_t digits = end && (end[1] == ':' || end[1] == '?') ? strlen(end + 2) : 0;

	if (!digits || digits > LINE_DIGITS || strspn(end + 2, "0123456789") != digits)
		return 0;
	end[1] = '\0';
	return strtoul(end + 2, NULL, 10);
}

/* For a function whose class isn't known. A wildcard doesn't take <module> for a method. */
static u32 add_method_alone(struct compiler *c, const struct node *node, const char *method,
			    struct exits to)
{
	u32 test = add_glob(c, node, SUBJECT_NAME, method, to);

	c->builder->names_a_class = true;
	if (*method == '*' || *method == '?')
		test = add_glob(c, node, SUBJECT_NAME, "<*", (struct exits){ to.if_false, test });
	return add_test(c, node, SUBJECT_FLAGS, FLAG_UNQUALIFIED,
			(struct exits){ test, to.if_false });
}

static u32 compile_func(struct compiler *c, const struct node *node, struct exits to)
{
	AUTO_FREE char *pattern = must_copy(node->pattern);
	u32 line = take_line(pattern);
	const char *dot = strrchr(pattern, '.');

	c->builder->filter.names_a_function = true;
	if (line) {
		c->builder->filter.names_a_line = true;
		to.if_true = add_test(c, node, SUBJECT_LINE, line, to);
	}
	to.if_false = dot ? add_method_alone(c, node, dot + 1, to) :
			    add_glob(c, node, SUBJECT_PLAIN_NAME, pattern, to);
	return add_glob(c, node, SUBJECT_NAME, pattern, to);
}

static bool is_about_requests(const struct node *node)
{
	return node->left ? is_about_requests(node->left) &&
				    (!node->right || is_about_requests(node->right)) :
			    node->kind == NODE_REQUEST;
}

/* `top` holds while only `and` lies between the node and the root. */
static u32 compile(struct compiler *c, const struct node *node, struct exits to, bool top)
{
	struct filter_builder *builder = c->builder;

	/* Those have tests of their own, which the recorder runs. */
	if (top && c->takes_requests && is_about_requests(node)) {
		c->in_requests = builder->names_a_request = true;
		builder->request_start = compile(
			c, node, (struct exits){ builder->request_start, FILTER_REJECT }, false);
		c->in_requests = false;
		return to.if_true;
	}
	switch (node->kind) {
	case NODE_AND:
		to.if_true = compile(c, node->right, to, top);
		return compile(c, node->left, to, top);
	case NODE_OR:
		to.if_false = compile(c, node->right, to, false);
		return compile(c, node->left, to, false);
	case NODE_NOT:
		return compile(c, node->left, (struct exits){ to.if_false, to.if_true }, false);
	case NODE_ORIGIN:
		return add_test(c, node, SUBJECT_FLAGS, node->number, to);
	case NODE_MODULE:
		return compile_module(c, node, to);
	case NODE_FILE:
		return compile_file(c, node, to);
	case NODE_FUNC:
		return compile_func(c, node, to);
	case NODE_REQUEST:
		if (!c->in_requests)
			return refuse(
				c, node,
				c->takes_requests ?
					"request can only be joined to other fields with `and` or a comma" :
					"a trigger can't name a request; put that in --filter, or use --slow");
		to.if_false = add_glob(c, node, SUBJECT_MODULE, node->pattern, to);
		return add_glob(c, node, SUBJECT_NAME, node->pattern, to);
	case NODE_DEPTH:
	case NODE_DURATION:
		break;
	}
	if (!top)
		return refuse(
			c, node,
			node->kind == NODE_DEPTH ?
				"depth can only be joined to the rest with `and` or a comma" :
				"duration can only be joined to the rest with `and` or a comma");
	if (node->kind == NODE_DEPTH)
		c->limits.max_depth = MIN(c->limits.max_depth, node->number);
	else
		c->limits.min_duration = MAX(c->limits.min_duration, node->number);
	return to.if_true;
}

/* Returns the expression's first test, or an error. */
static int compile_expression(struct compiler *c, const char *expression, u32 if_true,
			      struct error *error)
{
	CLEANUP(expression_free_p) struct node *tree = NULL;
	int result = expression_parse(expression, &tree, error);

	if (result < 0)
		return result;

	u32 start = compile(c, tree, (struct exits){ if_true, FILTER_REJECT }, true);

	if (c->fault)
		return expression_fault(error, expression, c->fault->start, c->fault->end,
					c->problem);
	return (int)start;
}

int filter_add(struct filter_builder *builder, const char *expression, struct error *error)
{
	struct filter *filter = &builder->filter;
	struct compiler c = { builder, .limits = { filter->max_depth, filter->min_duration },
			      true };
	int start = compile_expression(&c, expression, filter->start, error);

	if (start < 0)
		return start;
	filter->start = start;
	filter->max_depth = c.limits.max_depth;
	filter->min_duration = c.limits.min_duration;
	return 0;
}

static int compile_pattern(struct compiler *c, struct rule *rule, struct exits to,
			   struct error *error)
{
	CLEANUP(expression_free_p) struct node *tree = NULL;
	int result = pattern_parse(rule, &tree, error);

	if (result < 0)
		return result;

	u32 start = compile(c, tree, to, true);

	return c->fault ? error_set(error, -E2BIG, "%s", c->problem) : (int)start;
}

int filter_add_any(struct filter_builder *builder, const char *const *patterns, size_t count,
		   struct error *error)
{
	struct compiler c = { builder };
	struct exits to = { builder->filter.start, FILTER_REJECT };

	while (count--) {
		int start = compile_pattern(&c, &(struct rule){ RULE_INCLUDE, patterns[count] }, to,
					    error);

		if (start < 0)
			return start;
		to.if_false = start;
	}
	builder->filter.start = to.if_false;
	return 0;
}

int filter_add_rule(struct filter_builder *builder, enum rule_kind kind, const char *text,
		    struct error *error)
{
	struct filter *filter = &builder->filter;
	struct compiler c = { builder, .limits = { FILTER_NO_DEPTH } };
	struct rule rule = { kind, text };

	if (filter->rule_count == FILTER_RULES)
		return error_set(
			error, -E2BIG,
			"a capture can have %d patterns and triggers. Join some with a wildcard",
			FILTER_RULES);

	int start = kind == RULE_TRIGGER ?
			    compile_expression(&c, text, FILTER_ACCEPT, error) :
			    compile_pattern(&c, &rule,
					    (struct exits){ FILTER_ACCEPT, FILTER_REJECT }, error);

	if (start < 0)
		return start;
	rule.limits = c.limits;
	builder->rules[filter->rule_count] = rule;
	filter->kinds[kind] |= 1ULL << filter->rule_count;
	filter->rules[filter->rule_count++] = start;
	return 0;
}

bool filter_passes_request(const struct filter_builder *builder, const char *name,
			   const char *route)
{
	struct function request = { 0 };
	struct matching m = { &builder->filter, &request };
	const char *texts[] = { [TEXT_NAME] = name, [TEXT_MODULE] = route };

	if (!builder->names_a_request)
		return true;
	for (u32 i = TEXT_NAME; i <= TEXT_MODULE; i++) {
		request.texts[i].length = strnlen(texts[i], TEXT_SIZE - 1);
		*(u8 *)mempcpy(request.texts[i].bytes, texts[i], request.texts[i].length) = '\0';
	}
	request.loop.match.rule = 0;
	request.loop.match.test = builder->request_start;
	repeat(FILTER_TESTS, filter_step, &m);
	return request.loop.match.test == FILTER_ACCEPT;
}

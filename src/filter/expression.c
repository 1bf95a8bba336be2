/*
 * Recursive descent over:
 *
 *   list        = alternative { "," alternative }
 *   alternative = conjunction { ("or" | "||") conjunction }
 *   conjunction = factor { ("and" | "&&") factor }
 *   factor      = ("not" | "!") factor | "(" list ")" | field operator value
 */
#include "filter/expression.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

#include "base/memory.h"
#include "base/parse.h"
#include "base/utf8.h"
#include "matcher.h"

#define MAX_NESTING 64
#define SHOWN_BYTES 60 /* on each side of a fault */

struct parser {
	const char *text, *at;
	unsigned int nesting, comparisons;
	struct error *error;
};

struct value {
	const char *start, *end;
	bool quoted;
	char *text;
};

/* Backs up to the first byte of a character. The text may not be valid UTF-8. */
static const char *character_start(const char *text, const char *at)
{
	for (int back = 0; back < 3 && at > text && (*at & 0xc0) == 0x80; back++)
		at--;
	return at;
}

int expression_fault(struct error *error, const char *text, const char *start, const char *end,
		     const char *problem)
{
	const char *from = character_start(text, start - MIN(start - text, SHOWN_BYTES));
	const char *to = character_start(start, start + strnlen(start, SHOWN_BYTES));
	char line[2 * SHOWN_BYTES + 8], marks[2 * SHOWN_BYTES + 1] = "^";

	snprintf(line, sizeof(line), "%.*s", (int)(to - from), from);
	for (char *c = line; *c; c++)
		*c = isspace((u8)*c) ? ' ' : *c;
	for (size_t i = 1, width = utf8_width(start, MIN(end, to) - start); i < width; i++)
		marks[i] = '~';
	return error_set(error, -EINVAL, "bad filter: %s\n  %s%s%s\n  %*s%s", problem,
			 from > text ? "..." : "", line, *to ? "..." : "",
			 (int)utf8_width(from, start - from) + (from > text ? 3 : 0), "", marks);
}

static struct node *syntax_error(struct parser *p, const char *start, const char *end,
				 const char *problem)
{
	expression_fault(p->error, p->text, start, end, problem);
	return NULL;
}

void expression_free(struct node *tree)
{
	if (!tree)
		return;
	expression_free(tree->left);
	expression_free(tree->right);
	free(tree->pattern);
	free(tree);
}

struct node *expression_node(struct node node)
{
	return memcpy(must_allocate(sizeof(node)), &node, sizeof(node));
}

static void skip_space(struct parser *p)
{
	while (isspace((u8)*p->at))
		p->at++;
}

static const char *word_end(const char *at)
{
	while (isalnum((u8)*at) || *at == '_' || (u8)*at >= 0x80)
		at++;
	return at;
}

/* Consumes a keyword or a symbol if it comes next. */
static bool accept(struct parser *p, const char *token)
{
	size_t size = strlen(token);

	skip_space(p);
	if (strncasecmp(p->at, token, size) != 0 ||
	    (isalpha((u8)token[0]) && word_end(p->at) != p->at + size))
		return false;
	p->at += size;
	return true;
}

static bool read_value(struct parser *p, struct value *value)
{
	skip_space(p);
	value->start = p->at;
	value->quoted = *p->at == '"' || *p->at == '\'';
	if (value->quoted) {
		const char *close = strchr(p->at + 1, *p->at);

		if (!close)
			return syntax_error(p, p->at, p->at, "this quote is never closed");
		p->at = close + 1;
	} else {
		p->at += strcspn(p->at, " \t\r\n\f\v(),&|'\"=");
	}
	value->end = p->at;

	int size = (int)(value->end - value->start) - 2 * value->quoted;

	if (!size)
		return syntax_error(p, value->start, value->end, "expected a value here");
	value->text = must_format("%.*s", size, value->start + value->quoted);
	return true;
}

static const char *finish_depth(struct node *node, const struct value *value, bool inclusive)
{
	size_t digits = strspn(value->text, "0123456789");

	if (value->text[digits] || digits > 9)
		return "depth takes a whole number of at most 9 digits, as in depth<=8";
	node->number = strtoul(value->text, NULL, 10);
	if (node->number < (inclusive ? 1U : 2U))
		return "no call could pass; the outermost call has depth 1";
	node->number -= !inclusive;
	return NULL;
}

static const char *finish_duration(struct node *node, const struct value *value, bool inclusive)
{
	if (parse_time(value->text, &node->number) < 0)
		return "duration takes a time of up to a year, as in duration>=50us";
	node->number += !inclusive;
	return NULL;
}

/* The unit of "50 us" is part of the value. */
static void add_unit(struct parser *p, struct value *value)
{
	const char *end = word_end(p->at + strspn(p->at, " "));
	char *both = must_format("%.*s", (int)(end - value->start), value->start);

	if (!value->quoted && end > p->at && parse_time(both, &(u64){ 0 }) >= 0) {
		both = TAKE(value->text, both);
		value->end = p->at = end;
	}
	free(both);
}

/* Returns what is wrong with the value, or NULL. */
static const char *finish_match(struct node *node, struct value *value)
{
	if (node->kind == NODE_ORIGIN) {
		for (int origin = 0; origin < ORIGIN_COUNT; origin++) {
			if (!strcasecmp(value->text, origin_name(origin)))
				node->number = 1U << origin;
		}
		return node->number ? NULL : "the origins are user, library, stdlib and core";
	}
	if (node->kind == NODE_MODULE && !strcmp(value->text, "stdlib")) {
		node->kind = NODE_ORIGIN;
		node->number = 1U << ORIGIN_STDLIB | 1U << ORIGIN_CORE;
		return NULL;
	}
	if (!value->quoted && strchr(value->text, '['))
		return "the wildcards are * and ?; quote the value if the [ is part of the name";
	node->pattern = TAKE_POINTER(value->text);
	return NULL;
}

/* Returns what is wrong, or NULL. `other` is set for <=, >= and !=. */
static const char *read_operator(struct parser *p, enum node_kind kind, bool *other)
{
	*other = accept(p, kind == NODE_DEPTH ? "<=" : kind == NODE_DURATION ? ">=" : "!=");
	if (*other)
		return NULL;
	if (kind == NODE_DEPTH)
		return accept(p, "<") ? NULL : "depth takes < or <=, as in depth<=8";
	if (kind == NODE_DURATION)
		return accept(p, ">") ? NULL : "duration takes > or >=, as in duration>=50us";
	return accept(p, "==") || accept(p, "=") ? NULL : "expected == or !=";
}

static struct node *parse_comparison(struct parser *p)
{
	static const struct {
		const char *name;
		enum node_kind kind;
	} fields[] = {
		{ "origin", NODE_ORIGIN },   { "module", NODE_MODULE },
		{ "file", NODE_FILE },	     { "func", NODE_FUNC },
		{ "depth", NODE_DEPTH },     { "duration", NODE_DURATION },
		{ "request", NODE_REQUEST },
	};
	struct node node = { .start = p->at };
	size_t field = 0;

	while (field < ARRAY_SIZE(fields) && !accept(p, fields[field].name))
		field++;
	if (field == ARRAY_SIZE(fields))
		return syntax_error(
			p, p->at, word_end(p->at),
			"expected a field: origin, module, file, func, request, depth or duration");
	if (++p->comparisons > FILTER_TESTS)
		return syntax_error(p, node.start, p->at,
				    "too many comparisons; join some with a wildcard");
	node.kind = fields[field].kind;

	bool other;
	const char *problem = read_operator(p, node.kind, &other);
	struct value value = { 0 };

	if (problem)
		return syntax_error(p, p->at, p->at + strspn(p->at, "<>=!~"), problem);
	if (!read_value(p, &value))
		return NULL;
	if (node.kind == NODE_DURATION)
		add_unit(p, &value);
	problem = node.kind == NODE_DEPTH    ? finish_depth(&node, &value, other) :
		  node.kind == NODE_DURATION ? finish_duration(&node, &value, other) :
					       finish_match(&node, &value);

	bool negated = other && node.kind < NODE_DEPTH;

	free(value.text);
	if (problem)
		return syntax_error(p, value.start, value.end, problem);
	node.end = p->at;
	return negated ? expression_node(
				 (struct node){ .kind = NODE_NOT, .left = expression_node(node) }) :
			 expression_node(node);
}

static struct node *parse_level(struct parser *p, size_t level);

static struct node *unexpected(struct parser *p)
{
	return syntax_error(
		p, p->at, word_end(p->at),
		*p->at == ')' ? "this parenthesis closes nothing" :
		*p->at == '(' ? "write a function's name without parentheses, or quote the value" :
				"expected `and`, `or` or a comma; quote a value that has spaces");
}

static struct node *parse_factor(struct parser *p)
{
	skip_space(p);

	const char *start = p->at;
	bool negated = accept(p, "not") || accept(p, "!");

	if (!negated && !accept(p, "("))
		return parse_comparison(p);
	if (++p->nesting > MAX_NESTING)
		return syntax_error(p, start, p->at, "nested more than 64 deep");

	CLEANUP(expression_free_p)
	struct node *inner = negated ? parse_factor(p) : parse_level(p, 0);

	p->nesting--;
	if (!inner)
		return NULL;
	if (negated)
		return expression_node(
			(struct node){ .kind = NODE_NOT, .left = TAKE_POINTER(inner) });
	if (accept(p, ")"))
		return TAKE_POINTER(inner);
	return *p->at ? unexpected(p) :
			syntax_error(p, start, start, "this parenthesis is never closed");
}

static struct node *parse_level(struct parser *p, size_t level)
{
	static const struct {
		const char *word, *symbol;
		enum node_kind kind;
	} levels[] = { { ",", ",", NODE_AND }, { "or", "||", NODE_OR }, { "and", "&&", NODE_AND } };

	if (level == ARRAY_SIZE(levels))
		return parse_factor(p);

	CLEANUP(expression_free_p) struct node *left = parse_level(p, level + 1);

	while (left && (accept(p, levels[level].word) || accept(p, levels[level].symbol))) {
		struct node *right = parse_level(p, level + 1);

		if (!right)
			return NULL;
		left = expression_node(
			(struct node){ .kind = levels[level].kind, .left = left, .right = right });
	}
	return TAKE_POINTER(left);
}

int expression_parse(const char *text, struct node **tree, struct error *error)
{
	struct parser p = { .text = text, .at = text, .error = error };
	CLEANUP(expression_free_p) struct node *root = parse_level(&p, 0);

	if (!root)
		return -EINVAL;
	skip_space(&p);
	if (*p.at) {
		unexpected(&p);
		return -EINVAL;
	}
	*tree = TAKE_POINTER(root);
	return 0;
}

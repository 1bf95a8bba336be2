/* A pattern is PLACE, FUNCTION() or PLACE/FUNCTION(), and stands for an expression. */
#include "filter/pattern.h"

#include <ctype.h>
#include <string.h>

#include "base/memory.h"
#include "base/parse.h"

#define SKIP ":skip="
#define SKIP_EACH ":skip-each="

static struct node *join(enum node_kind kind, struct node *left, struct node *right)
{
	return expression_node((struct node){ kind, .left = left, .right = right });
}

/* `left`, which may be NULL, or a new comparison that takes over `pattern`. */
static struct node *either(struct node *left, enum node_kind kind, char *pattern)
{
	struct node *right = expression_node((struct node){ kind, .pattern = pattern });

	return left ? join(NODE_OR, left, right) : right;
}

static bool ends_with(const char *text, const char *end)
{
	return strlen(text) >= strlen(end) && !strcmp(text + strlen(text) - strlen(end), end);
}

/* Makes places such as `.` and `../x` absolute, from the working directory. */
static char *resolve_dots(const char *place)
{
	size_t dots = strspn(place, "./");

	while (dots && place[dots] && place[dots - 1] != '/')
		dots--;

	bool anchored = *place == '.' && dots &&
			(strchr("*?", place[dots]) || memmem(place, dots, "..", 2));
	AUTO_FREE char *start = must_format("%.*s", (int)dots, place);
	AUTO_FREE char *folder = anchored ? realpath(start, NULL) : NULL;

	if (!folder)
		return must_copy(place);
	return must_format("%s/%s", folder[1] ? folder : "", place + dots);
}

/* Adds tests that match `path` as a file, with or without .py, or as a folder. */
static struct node *add_path(struct node *tree, const char *path)
{
	if (!*path || ends_with(path, "/"))
		return either(tree, NODE_FILE, must_format("%s*", path));
	tree = either(tree, NODE_FILE, must_copy(path));
	if (ends_with(path, "*") || ends_with(path, ".py"))
		return tree;
	return either(either(tree, NODE_FILE, must_format("%s.py", path)), NODE_FILE,
		      must_format("%s/*", path));
}

static struct node *parse_place(const char *text)
{
	AUTO_FREE char *place = resolve_dots(text);
	struct node *tree = add_path(NULL, place);

	return strchr(place, '/') || ends_with(place, ".py") ?
		       tree :
		       either(tree, NODE_MODULE, must_copy(place));
}

static int take_count(struct rule *rule, char *text, struct error *error)
{
	char *colon = strrchr(text, ':');

	/* The colon in <lambda>:15 is part of the name. */
	if (!colon || strchr(colon, '/') ||
	    (colon > text && colon[-1] == '>' && isdigit((u8)colon[1])))
		return 0;
	if (rule->kind != RULE_START && rule->kind != RULE_STOP)
		return error_set(
			error, -EINVAL,
			"'%s' isn't a pattern. Write a function in a file as file.py/name()",
			rule->text);
	rule->in_each_process = !strncmp(colon, SKIP_EACH, strlen(SKIP_EACH));
	if ((!rule->in_each_process && strncmp(colon, SKIP, strlen(SKIP)) != 0) ||
	    parse_count(strchr(colon, '=') + 1, &rule->only_call) < 0)
		return error_set(
			error, -EINVAL,
			"'%s' has no count after its colon. Write the calls to let pass first as in step" SKIP
			"10",
			rule->text);
	rule->only_call++;
	*colon = '\0';
	return 0;
}

int pattern_parse(struct rule *rule, struct node **tree, struct error *error)
{
	AUTO_FREE char *text = must_copy(rule->text);
	int result = take_count(rule, text, error);

	if (result < 0)
		return result;

	bool called = ends_with(text, "()");
	/* Options from --within on take functions, so the parentheses may be left out. */
	bool named = rule->kind >= RULE_WITHIN && !ends_with(text, ".py") &&
		     !ends_with(text, "/") && !ends_with(text, "/*");

	if (called)
		text[strlen(text) - 2] = '\0';

	char *slash = strrchr(text, '/');
	char *function = !called && !named ? NULL : slash ? slash + 1 : text;

	if (!*text || (function && (!*function || strpbrk(function, "()[ ,"))) ||
	    strstr(text, "==") || strstr(text, "!="))
		return error_set(
			error, -EINVAL,
			"'%s' isn't a pattern such as mypkg/*, poll() or zmq/*/poll(). Give each its own option; an expression goes with --filter",
			rule->text);
	*tree = function ? either(NULL, NODE_FUNC, must_copy(function)) : parse_place(text);
	if (function && slash && slash != text) {
		*slash = '\0';
		*tree = join(NODE_AND, parse_place(text), *tree);
	}
	return 0;
}

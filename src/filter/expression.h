/* A filter expression as a tree. Private to this room. */
#pragma once

#include "base/cleanup.h"
#include "base/error.h"
#include "portable.h"

enum node_kind {
	NODE_AND,
	NODE_OR,
	NODE_NOT,
	NODE_ORIGIN,
	NODE_MODULE,
	NODE_FILE,
	NODE_FUNC,
	NODE_REQUEST,
	NODE_DEPTH,
	NODE_DURATION,
};

struct node {
	enum node_kind kind;
	const char *start, *end; /* in the expression, for messages */
	struct node *left, *right;
	char *pattern;
	u64 number; /* a mask of origins, the greatest depth, or the least duration */
};

int expression_parse(const char *text, struct node **tree, struct error *error);
/* Returns an allocated copy of `node`. */
struct node *expression_node(struct node node);
void expression_free(struct node *tree);
DEFINE_CLEANUP(struct node, expression_free)

/* Describes a fault, with a caret under the part of `text` from `start` to `end`. */
int expression_fault(struct error *error, const char *text, const char *start, const char *end,
		     const char *problem);

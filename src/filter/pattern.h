/* The short forms of --include, --exclude and the like. Private to this room. */
#pragma once

#include "filter/expression.h"
#include "filter/filter.h"

/* From the rule's kind and text. Sets its count, if it has one. */
int pattern_parse(struct rule *rule, struct node **tree, struct error *error);

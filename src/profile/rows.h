/* Which row of a profile the slices of each symbol count for. */
#pragma once

#include "profile/profile.h"

enum frame_kind {
	FRAME_UNKNOWN,
	FRAME_CALL,
	FRAME_WAIT,
	FRAME_CALLER, /* a label that has a place in the tree */
	FRAME_LABEL,
};

struct symbol_info {
	struct row *row;
	enum frame_kind kind;
	bool may_be_slowest;
};

/* Adds the row if it is new. Takes over `key`. */
struct row *rows_find(struct row **rows, char *key);
/* Classifies the symbol if it is new. */
const struct symbol_info *rows_info(struct profile *profile, const struct symbol *symbol);
void rows_free(struct row *rows);

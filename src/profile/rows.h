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

/* An open slice. */
struct frame {
	struct row *row;
	const struct symbol *symbol;
	u64 start;
	u64 callees;		    /* their wall time */
	u64 own_waits, waits_below; /* off the CPU */
	u32 node;
	enum frame_kind kind;
	struct whole_call *whole; /* if it is a later step */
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
/* A wait's samples have a row apart from that of its slices. */
struct row *rows_of_sampled_wait(struct profile *profile, const struct symbol *wait);
/* For the row of a thread or a process. */
void rows_name_after(struct row *row, const struct track_info *track);
void rows_zero(struct row *rows);
void rows_free(struct row *rows);

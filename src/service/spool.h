/*
 * The folder of finished traces. A worker writes in .partial/, holding a lock. The daemon moves a
 * file from there once it is unlocked, which saves a killed worker's too. Senders can write nothing
 * but their marks, which export/marks.h describes.
 */
#pragma once

#include <json-c/json.h>

#include "base/error.h"
#include "export/marks.h"
#include "portable.h"

#define MOST_DESTINATIONS 16
#define SPOOL_PARTIAL ".partial"

struct spool_totals {
	u64 files, bytes;
	struct backlog {
		char destination[LONGEST_DESTINATION + 1];
		u64 files, bytes, set_aside;
	} backlogs[MOST_DESTINATIONS]; /* the first is the uploader's */
	size_t destinations;
	u64 dropped_files, dropped_bytes; /* unsent, since the daemon started */
};

struct spool {
	int folder, partial;
	const char *path;
	mode_t mode;
	bool stuck; /* a file couldn't be moved, and that has been logged */
	struct spool_totals totals;
};

#define NO_SPOOL ((struct spool){ -1, -1 })

/* `group` may read it and leave marks; or is NO_GROUP. */
int spool_open(struct spool *spool, const char *path, u64 group, struct error *error);
void spool_close(struct spool *spool);

/* For a worker. Returns a descriptor that is locked until it is closed, and sets *name. */
int spool_begin(const struct spool *spool, const char *rule, char **name);
/* Fields for its index entry. It frees them. */
void spool_annotate(const struct spool *spool, const char *name, json_object *fields);

/* Moves in the files that are finished, and calls `on_file` with the rule and path of each. */
void spool_collect(struct spool *spool,
		   void (*on_file)(void *context, const char *rule, const char *path),
		   void *context);

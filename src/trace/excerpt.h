/* Extracts a function's source text from its file, with a small cache of files. */
#pragma once

#include <string.h>

#include "trace/symbols.h"

#define EXCERPTS_MOST_BYTES (64 << 20)

/* Starts zeroed. */
struct excerpts {
	/* A few files suffice, since the functions of one file tend to arrive together. */
	struct excerpt_file {
		char *key, *text; /* the text is NULL if it couldn't be read */
		size_t size;
	} files[32];
	size_t attached; /* bytes given to symbols */
};

/* A notebook's cell has this, its number and a bracket for both its file and its module. */
#define CELL_PREFIX "In["

static inline bool file_is_cell(const char *file)
{
	return !strncmp(file, CELL_PREFIX, strlen(CELL_PREFIX));
}

/* The whole of a regular file of up to 16 MiB, or NULL. It closes `fd`, which may be an error. */
char *excerpt_read(int fd);

/* Reads a path from a trace, which is untrusted: NULL unless the file is Python source. */
char *excerpt_read_python(const char *path);

/* Where a line starts, the first being 1; or the text's end. */
const char *excerpt_line(const char *text, u32 line);

/* NULL if no file is cached under `key`. */
const struct excerpt_file *excerpts_find(struct excerpts *excerpts, const char *key);
/* Caches and takes over `text`, evicting other files if need be. */
const struct excerpt_file *excerpts_keep(struct excerpts *excerpts, const char *key, char *text);
void excerpts_clear(struct excerpts *excerpts);

/* Whether one more source could take the attached total past EXCERPTS_MOST_BYTES. */
static inline bool excerpts_are_full(const struct excerpts *excerpts)
{
	return excerpts->attached + LONGEST_SOURCE > EXCERPTS_MOST_BYTES;
}

/*
 * Gives the symbol its source, if `text` has that function at its line. The check keeps out a file
 * that has changed, and one that was never Python.
 */
void excerpts_attach(struct excerpts *excerpts, const struct symbol *symbol, const char *text);

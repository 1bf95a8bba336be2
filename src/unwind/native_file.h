/* A program or library that is mapped, and the functions in it. */
#pragma once

#include <uthash.h>

#include "elf/elf_file.h"
#include "proc/mappings.h"

#define EVAL_LOOP "_PyEval_EvalFrameDefault"

struct native_function {
	u64 start, size;    /* in the file's own addresses */
	const char *symbol; /* NULL for all the code that has none */
	char *name;	    /* demangled; set once native_file_function() has returned it */
	const struct native_file *file;
	const void *user; /* for the caller to keep what it has made of it */
};

struct native_file {
	char *key;
	char *path; /* valid UTF-8 */
	u32 references;
	bool opened, has_functions, has_slow_names;
	bool is_interpreter; /* or the bridge, which is as much a part of it */
	int fd, debug_fd;
	struct elf_file *elf, *debug; /* either may be NULL */
	struct native_function *functions, unnamed;
	size_t count, capacity;
	UT_hash_handle hh;
};

/* Files are shared between processes. Each of these calls needs a native_file_release(). */
struct native_file *native_file_find(struct native_file **files, const struct mapping *code);
void native_file_release(struct native_file **files, struct native_file *file);

/* Does nothing the second time. */
void native_file_open(struct native_file *file, pid_t pid, const struct mapping *code);
/* Looks for a separate debug file, the first time, with the rights of that process. */
struct native_function *native_file_function(struct native_file *file, pid_t pid, u64 address);

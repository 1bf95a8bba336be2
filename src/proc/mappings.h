/* A process's memory map. */
#pragma once

#include <sys/types.h>

#include "portable.h"

struct mapping {
	u64 start, end, offset;
	u64 device, inode; /* the inode is 0 for anonymous memory */
	bool executable;
	bool writes_through; /* writable and shared */
	char *path;
};

struct mappings {
	pid_t pid;
	struct mapping *entries;
	size_t count, capacity;
};

int mappings_read(pid_t pid, struct mappings *mappings);
void mappings_clear(struct mappings *mappings);

const struct mapping *mappings_find(const struct mappings *mappings, u64 address);

/* For a mapping of an ELF file's code: the mapping of that file's first page. */
const struct mapping *mappings_object(const struct mappings *mappings, const struct mapping *code);

/* Opens the very file that is mapped, wherever the process's root is and even if it is deleted. */
int mapping_open(pid_t pid, u64 start, u64 end, int flags);
/* For reading. That needs a capability, and without it this goes by the file's name. */
int mapping_open_file(pid_t pid, const struct mapping *mapping);

/* A file that a loader has begun to map. The loader closes it once all its parts are mapped. */
struct pending_mapping {
	pid_t tid; /* 0 if there is none */
	int fd;
	u64 size; /* tells it from the descriptor's next file; an overlay changes inode numbers */
};

/* Opens the file for reading. -ENOENT if the loader has closed it. */
int mapping_open_pending(const struct pending_mapping *pending);

#include "proc/mappings.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "base/error.h"
#include "base/memory.h"
#include "base/system.h"

/* start-end rwxp offset major:minor inode path */
static struct mapping parse_line(char *at)
{
	struct mapping mapping = { .start = strtoull(at, &at, 16) };

	mapping.end = strtoull(at + 1, &at, 16);
	mapping.executable = at[3] == 'x';
	mapping.writes_through = at[2] == 'w' && at[4] == 's';
	mapping.offset = strtoull(at + 5, &at, 16);
	mapping.device = strtoull(at, &at, 16) << 32;
	mapping.device |= strtoull(at + 1, &at, 16);
	mapping.inode = strtoull(at, &at, 10);
	at[strcspn(at, "\n")] = '\0';
	mapping.path = must_copy(at + strspn(at, " "));
	return mapping;
}

int mappings_read(pid_t pid, struct mappings *mappings)
{
	AUTO_FCLOSE FILE *file = proc_stream(pid, "maps");
	int failure = error_errno();
	AUTO_FREE char *line = NULL;
	size_t capacity = 0;

	mappings_clear(mappings);
	mappings->pid = pid;
	if (!file)
		return failure;
	while (getline(&line, &capacity, file) > 0) {
		GROW(mappings->entries, mappings->capacity, mappings->count + 1);
		mappings->entries[mappings->count++] = parse_line(line);
	}
	return mappings->count ? 0 : -ESRCH;
}

void mappings_clear(struct mappings *mappings)
{
	for (size_t i = 0; i < mappings->count; i++)
		free(mappings->entries[i].path);
	free(mappings->entries);
	*mappings = (struct mappings){ 0 };
}

const struct mapping *mappings_find(const struct mappings *mappings, u64 address)
{
	for (size_t i = 0; i < mappings->count; i++) {
		if (address >= mappings->entries[i].start && address < mappings->entries[i].end)
			return &mappings->entries[i];
	}
	return NULL;
}

const struct mapping *mappings_object(const struct mappings *mappings, const struct mapping *code)
{
	if (!code || !code->executable || !code->inode)
		return NULL;
	for (size_t i = code - mappings->entries + 1; i--;) {
		const struct mapping *first = &mappings->entries[i];

		if (first->inode == code->inode && first->device == code->device && !first->offset)
			return first;
	}
	return NULL;
}

static int open_regular(pid_t pid, const char *link, int flags)
{
	char name[32];
	struct stat file;

	/* With O_PATH first, since merely opening a device can act on it. */
	AUTO_CLOSE int path = proc_open(pid, link, O_PATH);

	if (path < 0)
		return path;
	if (fstat(path, &file) < 0 || !S_ISREG(file.st_mode))
		return -EINVAL;
	snprintf(name, sizeof(name), "fd/%d", path);
	/* Without O_NONBLOCK, a lease on the file would keep us waiting. */
	return proc_open(getpid(), name, flags | O_NONBLOCK);
}

int mapping_open(pid_t pid, u64 start, u64 end, int flags)
{
	char link[64];

	snprintf(link, sizeof(link), "map_files/%llx-%llx", start, end);
	return open_regular(pid, link, flags);
}

int mapping_open_file(pid_t pid, const struct mapping *mapping)
{
	int fd = mapping_open(pid, mapping->start, mapping->end, O_RDONLY);

	if (fd != -EPERM)
		return fd;

	AUTO_FREE char *path = must_format("root%s", mapping->path);
	const char *links[] = { path, "exe" };

	for (size_t i = 0; i < ARRAY_SIZE(links); i++) {
		AUTO_CLOSE int found = open_regular(pid, links[i], O_RDONLY);
		struct stat file;

		if (found >= 0 && !fstat(found, &file) && file.st_ino == mapping->inode)
			return TAKE_FD(found);
	}
	return -ENOENT;
}

int mapping_open_pending(const struct pending_mapping *pending)
{
	char link[32];
	struct stat file;

	snprintf(link, sizeof(link), "fd/%d", pending->fd);

	AUTO_CLOSE int fd = pending->tid ? open_regular(pending->tid, link, O_RDONLY) : -ENOENT;

	return fd >= 0 && !fstat(fd, &file) && (u64)file.st_size == pending->size ? TAKE_FD(fd) :
										    -ENOENT;
}

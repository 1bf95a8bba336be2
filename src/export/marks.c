#include "export/marks.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "base/error.h"

#define UNFINISHED ".new"

enum mark marks_read(int folder, const char *trace)
{
	struct stat file;

	if (fstatat(folder, trace, &file, AT_SYMLINK_NOFOLLOW) < 0)
		return MARK_NONE;
	return file.st_size ? MARK_SET_ASIDE : MARK_SENT;
}

/* A reason that didn't reach the disk would read as sent. */
int marks_write(int folder, const char *trace, const char *reason)
{
	AUTO_CLOSE int fd = openat(folder, reason ? UNFINISHED : trace,
				   O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NOFOLLOW, 0660);

	if (fd < 0 || (reason && (dprintf(fd, "%s\n", reason) < 0 || fdatasync(fd) < 0 ||
				  renameat(folder, UNFINISHED, folder, trace) < 0)))
		return error_errno();
	return fsync(folder) < 0 ? error_errno() : 0;
}

static int is_trace(const struct dirent *entry)
{
	return !fnmatch("*_*.pftrace", entry->d_name, FNM_PERIOD);
}

struct listing listing_of_traces(int folder, const char *name)
{
	struct listing listing = { 0 };

	listing.count = scandirat(folder, name, &listing.entries, is_trace, versionsort);
	return listing;
}

void listing_clear(struct listing *listing)
{
	while (listing->count > 0)
		free(listing->entries[--listing->count]);
	free(listing->entries);
}

#include "service/pruning.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "base/memory.h"
#include "base/system.h"
#include "config/values.h"
#include "perfetto/perfetto.h"

/* Senders own these folders, so no link in them is followed. */
#define OPEN_FOLDER (O_RDONLY | O_DIRECTORY | O_CLOEXEC | O_NOFOLLOW)

struct destinations {
	int folders[MOST_DESTINATIONS]; /* the first is the uploader's, and holds the others */
	size_t count;
};

struct stored {
	const char *name;
	u64 bytes, time;
	u32 lacking, set_aside; /* a bit for each destination */
	bool sent;
};

static int is_destination(const struct dirent *entry)
{
	return entry->d_type != DT_REG && is_plain_name(entry->d_name, LONGEST_DESTINATION);
}

/* `backlogs` gets their names, unless it is NULL. */
static struct destinations destinations_open(const struct spool *spool, struct backlog *backlogs)
{
	struct destinations all = { { openat(spool->folder, MARKS_FOLDER, OPEN_FOLDER) }, 1 };
	CLEANUP(listing_clear) struct listing names = { 0 };

	names.count = scandirat(all.folders[0], ".", &names.entries, is_destination, alphasort);
	for (int i = 0; i < names.count && all.count < MOST_DESTINATIONS; i++) {
		const char *name = names.entries[i]->d_name;

		if (backlogs)
			snprintf(backlogs[all.count].destination, LONGEST_DESTINATION + 1, "%.*s",
				 LONGEST_DESTINATION, name);
		all.folders[all.count] = openat(all.folders[0], name, OPEN_FOLDER);
		all.count += all.folders[all.count] >= 0;
	}
	return all;
}

static void destinations_close(struct destinations *all)
{
	while (all->count)
		close_fd(&all->folders[--all->count]);
}

static int compare_drop_order(const void *first, const void *second)
{
	const struct stored *a = first, *b = second;

	return a->sent != b->sent ? COMPARE(b->sent, a->sent) : COMPARE(a->time, b->time);
}

static struct stored stat_trace(int folder, const char *name)
{
	AUTO_FREE char *index = must_format("%s" TRACE_INDEX_SUFFIX, name);
	struct stat trace = { 0 }, entry = { 0 };

	fstatat(folder, name, &trace, 0);
	fstatat(folder, index, &entry, 0);
	return (struct stored){ name, trace.st_size + entry.st_size, ns_of(trace.st_mtim) };
}

/* Beside senders, the uploader counts only if it has ever run. */
static void read_marks(const struct destinations *all, struct stored *file, bool uploads)
{
	for (size_t i = 0; i < all->count; i++) {
		enum mark mark = marks_read(all->folders[i], file->name);

		file->lacking |= (mark == MARK_NONE && (i || uploads)) << i;
		file->set_aside |= (mark == MARK_SET_ASIDE) << i;
	}
	file->sent = !file->lacking && !file->set_aside;
}

static u64 partial_bytes(const struct spool *spool)
{
	CLEANUP(listing_clear) struct listing partials = listing_of_traces(spool->partial, ".");
	u64 bytes = 0;

	for (int i = 0; i < partials.count; i++)
		bytes += stat_trace(spool->partial, partials.entries[i]->d_name).bytes;
	return bytes;
}

/* A sender may mark a trace just as we delete it. */
static void remove_stale_marks(const struct spool *spool, int folder)
{
	CLEANUP(listing_clear) struct listing marks = listing_of_traces(folder, ".");

	for (int i = 0; i < marks.count; i++) {
		if (faccessat(spool->folder, marks.entries[i]->d_name, F_OK, 0) < 0)
			unlinkat(folder, marks.entries[i]->d_name, 0);
	}
}

static void drop(struct spool *spool, const struct stored *file, const char *limit)
{
	AUTO_FREE char *index = must_format("%s" TRACE_INDEX_SUFFIX, file->name);

	unlinkat(spool->folder, file->name, 0);
	unlinkat(spool->folder, index, 0);
	spool->totals.bytes -= file->bytes;
	if (file->sent)
		return;
	spool->totals.dropped_files++;
	spool->totals.dropped_bytes += file->bytes;
	say("warning: dropped %s unsent, to keep within %s. Check the upload, or raise that",
	    file->name, limit);
}

static void count_kept(struct spool_totals *totals, const struct stored *file)
{
	totals->files++;
	for (size_t i = 0; i < totals->destinations; i++) {
		totals->backlogs[i].files += file->lacking >> i & 1;
		totals->backlogs[i].bytes += file->lacking >> i & 1 ? file->bytes : 0;
		totals->backlogs[i].set_aside += file->set_aside >> i & 1;
	}
}

void spool_prune(struct spool *spool, u64 most_bytes, u64 most_age)
{
	CLEANUP(listing_clear) struct listing traces = listing_of_traces(spool->folder, ".");
	size_t count = MAX(traces.count, 0);
	AUTO_FREE struct stored *files = must_allocate((count + 1) * sizeof(*files));
	struct spool_totals *totals = &spool->totals;
	u64 now = clock_ns(CLOCK_REALTIME);

	*totals = (struct spool_totals){ .bytes = partial_bytes(spool),
					 .dropped_files = totals->dropped_files,
					 totals->dropped_bytes };

	CLEANUP(destinations_close)
	struct destinations all = destinations_open(spool, totals->backlogs);
	bool uploads = all.count == 1 || marks_read(all.folders[0], UPLOADER_MARK);

	totals->destinations = all.count;
	for (size_t i = 0; i < count; i++) {
		files[i] = stat_trace(spool->folder, traces.entries[i]->d_name);
		read_marks(&all, &files[i], uploads);
		totals->bytes += files[i].bytes;
	}
	SORT(files, count, compare_drop_order);
	for (const struct stored *file = files; file < files + count; file++) {
		if (file->time + most_age < now || totals->bytes > most_bytes ||
		    (spool->stuck && file->sent))
			drop(spool, file, file->time + most_age < now ? "spool-age" : "spool-size");
		else
			count_kept(totals, file);
	}
	for (size_t i = 0; i < all.count; i++)
		remove_stale_marks(spool, all.folders[i]);
}

u64 spool_sent_stamp(const struct spool *spool)
{
	CLEANUP(destinations_close) struct destinations all = destinations_open(spool, NULL);
	u64 stamp = 0;

	for (size_t i = 0; i < all.count; i++) {
		struct stat file;

		stamp += fstat(all.folders[i], &file) < 0 ? 0 : ns_of(file.st_mtim);
	}
	return stamp;
}

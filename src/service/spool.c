#include "service/spool.h"

#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/system.h"
#include "base/units.h"
#include "perfetto/bundle_reader.h"

#define SPOOL_FORMAT 1
#define NOTES ".notes"
/* A worker locks a file just after making it, so a new empty one may not be locked yet. */
#define UNLOCKED_NS (60 * NS_PER_S)

static int share(const struct spool *spool, gid_t group)
{
	AUTO_CLOSE int sent = openat(spool->folder, MARKS_FOLDER,
				     O_RDONLY | O_DIRECTORY | O_CLOEXEC | O_NOFOLLOW);
	const int folders[] = { spool->folder, spool->partial, sent };
	const mode_t modes[] = { 02750, 02700, 02770 };

	for (size_t i = 0; i < ARRAY_SIZE(folders); i++) {
		if (fchown(folders[i], -1, group) < 0 || fchmod(folders[i], modes[i]) < 0)
			return error_errno();
	}
	return 0;
}

int spool_open(struct spool *spool, const char *path, u64 group, struct error *error)
{
	struct stat file = { 0 };

	*spool = (struct spool){ -1, -1, path };
	mkdir(path, 0700);
	spool->folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (spool->folder >= 0 && flock(spool->folder, LOCK_EX | LOCK_NB) < 0)
		return error_set(
			error, -EBUSY,
			"another daemon is using the spool %s. Stop it, or set another spool",
			path);
	mkdirat(spool->folder, MARKS_FOLDER, 0700);
	mkdirat(spool->folder, SPOOL_PARTIAL, 0700);
	if (spool->folder >= 0 && !fstat(spool->folder, &file))
		spool->partial = openat(spool->folder, SPOOL_PARTIAL,
					O_RDONLY | O_DIRECTORY | O_CLOEXEC | O_NOFOLLOW);
	if (spool->partial < 0)
		return error_set(
			error, error_errno(),
			"can't use the spool %s: %s. Make that folder, or set another spool", path,
			strerror(errno));
	if (group != NO_GROUP && share(spool, group) < 0)
		return error_set(
			error, error_errno(),
			"can't give the spool %s to the group %llu: %s. Run the daemon in that group, or leave out spool-group",
			path, group, strerror(errno));
	/* The package makes the folder setgid, so that the uploader's group can read traces. */
	spool->mode = file.st_mode & S_ISGID || group != NO_GROUP ? 0640 : 0600;
	return 0;
}

void spool_close(struct spool *spool)
{
	close_fd(&spool->folder);
	close_fd(&spool->partial);
}

static int create(const struct spool *spool, const char *name)
{
	int fd = openat(spool->partial, name, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NOFOLLOW,
			spool->mode);

	if (fd < 0)
		return error_errno();
	fchmod(fd, spool->mode);
	return fd;
}

int spool_begin(const struct spool *spool, const char *rule, char **name)
{
	*name = must_format("%s_%llu-%d.pftrace", rule, clock_ns(CLOCK_REALTIME), getpid());

	int fd = create(spool, *name);

	if (fd >= 0)
		flock(fd, LOCK_EX);
	return fd;
}

void spool_annotate(const struct spool *spool, const char *name, json_object *fields)
{
	AUTO_FREE char *notes = must_format("%s" NOTES, name);
	AUTO_CLOSE int fd = create(spool, notes);

	json_write(fd, fields);
}

static struct amount format_time(u64 ns, const char *format)
{
	struct amount text;
	struct tm parts;
	size_t size = strftime(text.text, sizeof(text.text), format,
			       gmtime_r(&(time_t){ (time_t)(ns / NS_PER_S) }, &parts));

	snprintf(text.text + size, sizeof(text.text) - size, ".%03lluZ", ns % NS_PER_S / NS_PER_MS);
	return text;
}

static char *choose_name(const struct spool *spool, const char *rule,
			 const struct trace_header *header)
{
	for (u64 time = header->realtime;; time += NS_PER_MS) {
		char *name = must_format("%s_%s_%s.pftrace", header->host, rule,
					 format_time(time, "%Y%m%dT%H%M%S").text);

		for (char *c = name; (c = strpbrk(c, "/ \t\n"));)
			*c = '-';
		if (faccessat(spool->folder, name, F_OK, AT_SYMLINK_NOFOLLOW) < 0)
			return name;
		free(name);
	}
}

struct finished {
	const char *partial, *rule, *name;
	struct trace_header header;
	struct stat file;
};

static json_object *make_entry(const struct spool *spool, const struct finished *trace)
{
	AUTO_FREE char *notes = must_format("%s" NOTES, trace->partial);
	AUTO_CLOSE int fd = openat(spool->partial, notes, O_RDONLY | O_CLOEXEC);
	json_object *entry = fd < 0 ? NULL : json_object_from_fd(fd);

	if (!json_object_is_type(entry, json_type_object)) {
		json_object_put(TAKE(entry, json_object_new_object()));
		json_add_bool(entry, "complete", false);
	}
	json_add_number(entry, "format", SPOOL_FORMAT);
	json_add_string(entry, "file", trace->name);
	json_add_string(entry, "host", trace->header.host);
	json_add_string(entry, "rule", trace->rule);
	json_add_string(entry, "start", format_time(trace->header.realtime, "%FT%T").text);
	json_add_string(
		entry, "end",
		format_time(MAX(ns_of(trace->file.st_mtim), trace->header.realtime), "%FT%T").text);
	json_add_number(entry, "bytes", trace->file.st_size);
	return entry;
}

/* The index entry goes first, so that every trace in the spool has one. */
static int publish(const struct spool *spool, int fd, const struct finished *trace)
{
	AUTO_FREE char *index = must_format("%s" TRACE_INDEX_SUFFIX, trace->name);
	AUTO_CLOSE int entry = create(spool, "entry");
	int result = entry < 0 ? entry : json_write(entry, make_entry(spool, trace));

	if (result >= 0 &&
	    (fdatasync(fd) < 0 || fdatasync(entry) < 0 ||
	     renameat(spool->partial, "entry", spool->folder, index) < 0 ||
	     renameat(spool->partial, trace->partial, spool->folder, trace->name) < 0))
		result = error_errno();
	return result;
}

/* Returns the trace's new name, or NULL if it stays in .partial or had no events. */
static char *collect(struct spool *spool, const char *partial, const char *rule)
{
	AUTO_CLOSE int fd = openat(spool->partial, partial, O_RDONLY | O_CLOEXEC);
	AUTO_FREE char *notes = must_format("%s" NOTES, partial);
	struct finished trace = { partial, rule };

	if (fd < 0 || flock(fd, LOCK_EX | LOCK_NB) < 0 || fstat(fd, &trace.file) < 0)
		return NULL;

	bool has_events = bundle_read_header(fd, &trace.header) >= 0 &&
			  lseek(fd, 0, SEEK_CUR) < trace.file.st_size;
	AUTO_FREE char *name = has_events ? choose_name(spool, rule, &trace.header) : NULL;

	if (!trace.file.st_size &&
	    ns_of(trace.file.st_mtim) + UNLOCKED_NS > clock_ns(CLOCK_REALTIME))
		return NULL;
	trace.name = name;

	int result = has_events ? publish(spool, fd, &trace) : unlinkat(spool->partial, partial, 0);

	if (result < 0 && !spool->stuck)
		say("warning: can't add a trace to %s: %s. It waits in " SPOOL_PARTIAL
		    " until there is room",
		    spool->path, strerror(-result));
	if ((spool->stuck = result < 0))
		return NULL;
	unlinkat(spool->partial, notes, 0);
	return TAKE_POINTER(name);
}

void spool_collect(struct spool *spool,
		   void (*on_file)(void *context, const char *rule, const char *path),
		   void *context)
{
	CLEANUP(listing_clear) struct listing partials = listing_of_traces(spool->partial, ".");

	for (int i = 0; i < partials.count; i++) {
		const char *partial = partials.entries[i]->d_name;
		AUTO_FREE char *rule = must_format("%.*s", (int)strcspn(partial, "_"), partial);
		AUTO_FREE char *name = collect(spool, partial, rule);
		AUTO_FREE char *path = name ? must_format("%s/%s", spool->path, name) : NULL;

		if (path)
			on_file(context, rule, path);
	}
}

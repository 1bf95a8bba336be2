#include "replay/input.h"

#include <dirent.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <string.h>

#include "base/cleanup.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/system.h"
#include "base/units.h"
#include "formats/formats.h"
#include "formats/json_stream.h"
#include "perfetto/bundle_reader.h"
#include "perfetto/reader.h"

#define TIME_REMEDY "Make each ts and dur a number of microseconds, or record it again"

static int copy_pipe(int fd)
{
	AUTO_FCLOSE FILE *copy = tmpfile();
	char bytes[1 << 16];
	ssize_t got = copy ? 1 : error_errno();

	while (got > 0 && (got = read_all(fd, bytes, sizeof(bytes))) > 0) {
		int result = write_all(fileno(copy), bytes, got);

		got = result < 0 ? result : got;
	}
	return got < 0 ? (int)got : fcntl(fileno(copy), F_DUPFD_CLOEXEC, 0);
}

int input_open(const struct input *input)
{
	AUTO_CLOSE int fd = input->copy < 0 ? open(input->path, O_RDONLY | O_CLOEXEC) :
					      fcntl(input->copy, F_DUPFD_CLOEXEC, 0);

	return fd < 0 || lseek(fd, 0, SEEK_SET) < 0 ? error_errno() : TAKE_FD(fd);
}

bool input_is_copy(const struct input *input, const struct input *other)
{
	AUTO_CLOSE int first = input_open(input);
	AUTO_CLOSE int second = input_open(other);
	char bytes[2][1 << 14];
	ssize_t size;

	do {
		size = read_all(first, bytes[0], sizeof(bytes[0]));
		if (size < 0 || read_all(second, bytes[1], sizeof(bytes[1])) != size ||
		    memcmp(bytes[0], bytes[1], size) != 0)
			return false;
	} while (size);
	return true;
}

static int read_header(struct inputs *inputs, struct input *input)
{
	AUTO_CLOSE int fd = !strcmp(input->path, "-") ?
				    dup(STDIN_FILENO) :
				    open(input->path, O_RDONLY | O_CLOEXEC | O_NOCTTY);

	if (fd < 0 || fstat(fd, &input->file) < 0)
		return error_errno();
	if (S_ISCHR(input->file.st_mode)) /* it might never end */
		return read_all(fd, &(char){ 0 }, 1) ? -ENOEXEC : -ENODATA;
	if (!S_ISREG(input->file.st_mode) || !strcmp(input->path, "-")) {
		if ((input->copy = copy_pipe(fd)) < 0)
			return input->copy;
		close(TAKE(fd, input_open(input)));
	}

	int result = bundle_read_header(fd, &input->header);

	if (result != -ENOEXEC)
		return result;
	meter_begin(&inputs->meter, lseek(fd, 0, SEEK_END));
	lseek(fd, 0, SEEK_SET);
	result = chrome_load(fd, &inputs->symbols, &inputs->meter, &input->chrome);
	meter_hide(&inputs->meter);

	const struct chrome *chrome = input->chrome;
	struct trace_header *header = &input->header;

	*header = chrome->header;
	header->producer = "";
	if (!header->boottime)
		header->boottime = header->monotonic = chrome->first;
	header->realtime = chrome->has_base ? header->boottime + chrome->base : 0;
	return result;
}

static int describe_error(const struct input *input, int code, struct error *error)
{
	const char *path = input->path;

	if (code == -ENODATA)
		return error_set(error, code, "%s is empty. Record it again", path);
	if (code == -EDOM && input->chrome)
		return error_set(
			error, code,
			"%s has no event with a good time; the first fault is in %s. " TIME_REMEDY,
			path, input->chrome->bad_time);
	if (code == -ENOEXEC)
		return error_set(
			error, code,
			"%s is neither a trace from bpftrace-py nor Chrome JSON. Give one of those",
			path);
	if (code == -EPROTONOSUPPORT)
		return error_set(
			error, code,
			"%s is from a newer bpftrace-py, in a later format than %d. Upgrade to read it",
			path, TRACE_FORMAT_VERSION);
	if (code == -EBADMSG)
		return error_set(
			error, code,
			"%s is cut or damaged in its header, so nothing of it can be read. Copy it again",
			path);
	if (code == -ENOMEM)
		return error_set(
			error, code,
			"%s takes more than the %s of memory that reading may use. Record less, or read it on a larger host",
			path, units_bytes(memory_budget()).text);
	if (code == -E2BIG)
		return error_set(
			error, code,
			"%s has over %s events, or a value of over %d MiB or %d levels, which is more JSON than we read. Record less",
			path, units_number(CHROME_MOST_EVENTS).text, JSON_LARGEST_VALUE >> 20,
			JSON_DEPTH);
	return error_set(error, code, "can't read %s: %s. Check the name and its permissions", path,
			 strerror(-code));
}

static void warn_of_fault(struct inputs *inputs, struct input *input, int code)
{
	meter_hide(&inputs->meter);
	if (code && !TAKE(input->incomplete, true))
		say("warning: %s is %s, so only what comes before that was read", input->path,
		    code == -EPIPE   ? "cut short" :
		    code == -EBADMSG ? "damaged" :
		    code == -ENOMEM  ? "too large for the memory that reading may use" :
				       "unreadable in part");
}

static void warn_of_chrome(struct inputs *inputs, struct input *input)
{
	const struct chrome *chrome = input->chrome;

	warn_of_fault(inputs, input, chrome->fault);
	input->incomplete |= chrome->bad_times != 0;
	if (chrome->bad_times)
		say("warning: left out %s of %s with a bad time, such as %s. " TIME_REMEDY,
		    units_count(chrome->bad_times, "event", "events").text, input->path,
		    chrome->bad_time);
	if (chrome->skipped)
		say("warning: left out %s of %s that had no value, no beginning, or a kind that a timeline can't show",
		    units_count(chrome->skipped, "event", "events").text, input->path);
	if (chrome->lost_arguments)
		say("warning: left out %s in %s, since an event has room for %d bytes of them",
		    units_count(chrome->lost_arguments, "argument", "arguments").text, input->path,
		    MAX_ARGUMENT_BYTES);
}

static void input_clear(struct input *input)
{
	chrome_free(input->chrome);
	close_fd(&input->copy);
	free(input->path);
}

static int add_file(struct inputs *inputs, const char *path, bool skip, struct error *error)
{
	if (inputs->filter && !fleet_filter_passes_index(inputs->filter, path)) {
		inputs->filtered_out++;
		return 0;
	}

	struct input input = { must_copy(path), .copy = -1 };
	int result = read_header(inputs, &input);

	if (result >= 0 && inputs->filter &&
	    !fleet_filter_passes_header(inputs->filter, &input.header)) {
		inputs->filtered_out++;
		input_clear(&input);
		return 0;
	}
	if (result >= 0) {
		if (input.chrome)
			warn_of_chrome(inputs, &input);
		GROW(inputs->entries, inputs->capacity, inputs->count + 1);
		inputs->entries[inputs->count++] = input;
		return 0;
	}
	describe_error(&input, result, error);
	if (skip) {
		say("warning: skipped an input: %s", error->text);
		GROW(inputs->skipped, inputs->skipped_capacity, inputs->skipped_count + 1);
		inputs->skipped[inputs->skipped_count++] = input.file;
	}
	input_clear(&input);
	return skip ? 0 : result;
}

/* Links to folders aren't followed, since they may form a loop. */
static int add_folder(struct inputs *inputs, const char *folder, struct error *error)
{
	AUTO_FREE struct dirent **entries = NULL;
	int count = scandir(folder, &entries, NULL, versionsort);

	if (count < 0) {
		say("warning: skipped the folder %s: %s", folder, strerror(errno));
		return 0;
	}
	for (int i = 0; i < count; i++) {
		AUTO_FREE struct dirent *entry = entries[i];
		AUTO_FREE char *path = must_format("%s/%s", folder, entry->d_name);
		const struct format *format = format_of(path);
		struct stat file;

		if (entry->d_name[0] == '.' || !fnmatch("*" TRACE_INDEX_SUFFIX, entry->d_name, 0))
			continue;
		if (!lstat(path, &file) && S_ISDIR(file.st_mode))
			add_folder(inputs, path, error);
		else if (format && format->is_trace && strchr(entry->d_name, '.') &&
			 (stat(path, &file) < 0 || S_ISREG(file.st_mode)))
			add_file(inputs, path, true, error);
	}
	return 0;
}

int inputs_add(struct inputs *inputs, const char *path, bool skip, struct error *error)
{
	struct stat file;

	return !stat(path, &file) && S_ISDIR(file.st_mode) ? add_folder(inputs, path, error) :
							     add_file(inputs, path, skip, error);
}

void inputs_play(struct inputs *inputs, struct input *input, struct sink *sink)
{
	if (input->chrome) {
		chrome_play(input->chrome, sink);
		meter_add(&inputs->meter, input->file.st_size);
		return;
	}

	AUTO_CLOSE int fd = input_open(input);
	int result = fd < 0 ? fd : bundle_read_header(fd, &(struct trace_header){ 0 });
	struct bundle_reader *bundles = bundle_reader_new(fd, result >= 0);
	struct trace_reader *reader = reader_new(sink, &inputs->symbols);
	struct bundle bundle;

	while (result >= 0 && !sink->totals.limit &&
	       (result = bundle_reader_next(bundles, &bundle)) > 0) {
		meter_add(&inputs->meter, result);
		result = memory_is_over_budget() ? -ENOMEM : reader_take(reader, bundle);
	}
	bundle_reader_free(bundles);
	if (reader_finish(reader) && !result && !sink->totals.limit)
		result = -EPIPE;
	if (result)
		warn_of_fault(inputs, input, result);
}

static bool is_same(const struct stat *a, const struct stat *b)
{
	return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

static int compare_in_capture(const void *first, const void *second)
{
	const struct input *a = first, *b = second;
	int order = COMPARE(a->header.capture, b->header.capture);

	order = order ? order : COMPARE(a->header.boottime, b->header.boottime);
	return order ? order : strverscmp(a->path, b->path);
}

void inputs_sort_by_capture(struct inputs *inputs)
{
	SORT(inputs->entries, inputs->count, compare_in_capture);
	for (size_t i = 0; i < inputs->count; i++) {
		struct input *input = &inputs->entries[i];
		const struct trace_header *own = &input->header;

		input->start =
			i && own->capture && input[-1].header.capture == own->capture ?
				input[-1].start + (own->boottime - input[-1].header.boottime) :
				own->realtime;
	}
}

bool inputs_include(const struct inputs *inputs, const char *path)
{
	struct stat file;
	bool found = false;

	if (stat(path, &file) < 0)
		return false;
	for (size_t i = 0; i < inputs->count; i++)
		found |= is_same(&file, &inputs->entries[i].file);
	for (size_t i = 0; i < inputs->skipped_count; i++)
		found |= is_same(&file, &inputs->skipped[i]);
	return found;
}

bool inputs_are_incomplete(const struct inputs *inputs)
{
	bool any = inputs->skipped_count;

	for (size_t i = 0; i < inputs->count; i++)
		any |= inputs->entries[i].incomplete;
	return any;
}

void inputs_clear(struct inputs *inputs)
{
	while (inputs->count)
		input_clear(&inputs->entries[--inputs->count]);
	free(inputs->entries);
	free(inputs->skipped);
	symbols_clear(&inputs->symbols);
}

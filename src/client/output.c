#include "client/output.h"

#include <ctype.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>

#include "base/bounded_io.h"
#include "base/cleanup.h"
#include "base/memory.h"
#include "base/system.h"
#include "config/options.h"

#define OPEN_FLAGS (O_WRONLY | O_CLOEXEC | O_NOCTTY)

static int create(struct output *output)
{
	output->fd = open(output->path, OPEN_FLAGS | O_CREAT | O_EXCL, 0666);
	output->created = output->fd >= 0;
	return output->created ? 0 : error_errno();
}

static int explain(const char *path, int code, const char *option, struct error *error)
{
	error_write(error, "can't write %s: %s. Choose another file with %s", path, strerror(-code),
		    option);
	error->denied = code == -EACCES;
	return code;
}

static bool ending_signal_is_pending(void)
{
	sigset_t pending;

	sigpending(&pending);
	return sigismember(&pending, SIGINT) || sigismember(&pending, SIGTERM) ||
	       sigismember(&pending, SIGHUP);
}

int output_open(struct output *output, const char *path, const char *option, u64 deadline,
		struct error *error)
{
	bool fits = (size_t)snprintf(output->path, sizeof(output->path), "%s", path) <
		    sizeof(output->path);
	int result = fits ? create(output) : -ENAMETOOLONG;

	if (result == -EEXIST) {
		do
			result = bounded_open(path, OPEN_FLAGS | O_CREAT, 0666);
		while (result == -EINTR && now_ns() < deadline && !ending_signal_is_pending());
		output->fd = MAX(result, -1);
	}
	if (result == -EINTR)
		return error_set(
			error, result,
			"nothing was recorded, because nothing opened %s to read it. Start its reader, or choose another file with %s",
			path, option);
	return result < 0 ? explain(path, result, option, error) : 0;
}

void output_prepare(struct output *output, const struct format *format)
{
	if (!output->created || !format->is_trace)
		return;

	struct destination to = { output->fd, .header = trace_header_new() };
	CLEANUP(sink_destroy) struct sink *empty = format_open(format, to);

	empty->finish(empty);
	lseek(output->fd, 0, SEEK_SET);
	/* Dated back, since a write in the same tick of the clock wouldn't change its time. */
	futimens(output->fd, (struct timespec[]){ { .tv_nsec = UTIME_OMIT }, { time(NULL) - 2 } });
	fstat(output->fd, &output->unused);
}

int output_adopt(struct output *output, int fd, struct error *error)
{
	snprintf(output->path, sizeof(output->path), OUTPUT_STREAM);
	output->fd = fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
	return output->fd < 0 ? explain(output->path, error_errno(), "--output", error) : 0;
}

/* The script or module says more than "python" does. */
static const char *subject_of(char *const *command)
{
	const char *program = basename(command[0]);

	if (strncmp(program, "python", strlen("python")) != 0)
		return program;
	for (char *const *word = command + 1; *word && strcmp(*word, "-c") != 0; word++) {
		if (**word != '-')
			return basename(*word);
		if (word[1] && (!strcmp(*word, "-X") || !strcmp(*word, "-W")))
			word++;
	}
	return "python";
}

int output_create_default(struct output *output, char *const *command, struct error *error)
{
	char name[64], when[32], again[16] = "";
	size_t length = snprintf(name, sizeof(name), "%s", subject_of(command));
	time_t now = time(NULL);
	int result = -EEXIST;

	if (length > 3 && length < sizeof(name) && !strcmp(name + length - 3, ".py"))
		name[length - 3] = '\0';
	for (char *c = name; *c; c++) {
		if (!isalnum((u8)*c) && (c == name || !strchr("-.", *c)))
			*c = '_';
	}
	strftime(when, sizeof(when), "%Y%m%d-%H%M%S", localtime(&now));
	for (int next = 2; result == -EEXIST; next++) {
		snprintf(output->path, sizeof(output->path), "%s-%s%s.pftrace",
			 name[0] ? name : "python", when, again);
		snprintf(again, sizeof(again), "-%d", next);
		result = create(output);
	}
	return result < 0 ? explain(output->path, result, "--output", error) : 0;
}

int output_open_folder(struct output *output, struct error *error)
{
	AUTO_FREE char *folder =
		must_format("%.*s.", (int)(basename(output->path) - output->path), output->path);
	struct stat file;

	if (!strcmp(output->path, OUTPUT_STREAM) || fstat(output->fd, &file) < 0 ||
	    !S_ISREG(file.st_mode))
		return error_set(
			error, -EINVAL,
			"--split and --last write more files beside %s, which isn't a regular file. Choose one with --output",
			output->path);
	output->folder = open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
	if (output->folder < 0 || faccessat(output->folder, ".", W_OK, AT_EACCESS) < 0)
		return explain(folder, error_errno(), "--output", error);
	return 0;
}

bool output_same_file(const struct output *a, const struct output *b)
{
	struct stat first, second;

	return !fstat(a->fd, &first) && !fstat(b->fd, &second) && S_ISREG(first.st_mode) &&
	       first.st_dev == second.st_dev && first.st_ino == second.st_ino;
}

void output_close(struct output *output)
{
	struct stat file;

	if (output->created && !fstat(output->fd, &file) && file.st_nlink &&
	    (!file.st_size || file.st_mtime == output->unused.st_mtime))
		unlink(output->path);
	close_fd(&output->fd);
	close_fd(&output->folder);
}

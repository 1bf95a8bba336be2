#include "recorder/trace_files.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "base/memory.h"
#include "base/system.h"
#include "perfetto/perfetto.h"
#include "proc/user.h"

/* With the user's rights. They never typed this name, so a link there is replaced, not followed. */
static int create_beside(const struct trace_files *files, const char *name)
{
	CLEANUP(user_clear) struct user user = { 0 };
	struct error ignored;
	int result = user_find(&user, &ignored);

	if (result >= 0)
		result = user_assume(&user);
	if (result >= 0) {
		unlinkat(files->folder, name, 0);
		result = openat(files->folder, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
		result = result < 0 ? error_errno() : result;
	}
	user_resume_root(&user);
	return result;
}

/* An earlier, longer run's would be taken for parts of this one. */
static void remove_later_parts(const struct trace_files *files)
{
	CLEANUP(user_clear) struct user user = { 0 };
	struct error ignored;
	bool removed = user_find(&user, &ignored) >= 0 && user_assume(&user) >= 0;

	for (size_t number = 2; removed; number++) {
		AUTO_FREE char *path = format_number_path(files->request->output, number);

		removed = !unlinkat(files->folder, basename(path), 0);
	}
	user_resume_root(&user);
}

static int open_next(void *context, struct sink **file)
{
	struct trace_files *files = context;

	if (files->made) {
		GROW(files->paths, files->capacity, files->count + 1);
		files->paths[files->count++] =
			format_number_path(files->request->output, files->made + 1);
		close_fd(&files->fd);
		files->fd = create_beside(files, basename(files->paths[files->made]));
	} else if (files->options->limits.split || files->options->flight.last) {
		remove_later_parts(files);
	}
	if (files->fd < 0)
		return files->fd;
	files->made++;
	trace_header_read_clocks(&files->header);
	*file = format_open(files->options->format,
			    (struct destination){ files->fd, options_prints(files->options),
						  .live = true, .header = files->header });
	return 0;
}

void trace_files_open(struct trace_files *files, const struct options *options,
		      const struct recorder_request *request, int fd, int folder)
{
	*files = (struct trace_files){ options, request, fd, folder };
	GROW(files->paths, files->capacity, 1);
	files->paths[files->count++] = format_number_path(request->output, 1);
	umask(request->umask);
	files->header = trace_header_new();
	files->rotation = file_rotation_new(
		&(struct file_rotation_options){ options->limits, open_next, files });

	struct flight_options flight = { options->flight, files->triggers,
					 options_triggers(options, files->triggers),
					 files->rotation };

	files->sink = options->flight.last ? flight_new(&flight) : files->rotation;
}

void trace_files_close(struct trace_files *files)
{
	if (files->sink != files->rotation)
		files->sink->destroy(files->sink);
	files->rotation->destroy(files->rotation);
	close_fd(&files->fd);
	while (files->count)
		free(files->paths[--files->count]);
	free(files->paths);
}

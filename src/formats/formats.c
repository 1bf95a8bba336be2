#include "formats/formats.h"

#include <errno.h>
#include <string.h>
#include <strings.h>

#include "base/cleanup.h"
#include "base/memory.h"
#include "otlp/otlp.h"
#include "profile/profile.h"

static struct sink *perfetto_new(const struct destination *to)
{
	return perfetto_writer_new(to->fd, &to->header);
}

const struct format perfetto_format = { ".pftrace", ".perfetto-trace", perfetto_new,
					.is_trace = true };

const struct format otlp_format = { ".otlp", .open = otlp_new };

/* To add a format, define its struct format in a file of its own and name it here. */
#define EACH_FORMAT(f)                                                               \
	f(perfetto_format), f(chrome_format), f(chrome_gzip_format), f(flow_format), \
		f(folded_format), f(flame_format), f(html_format), f(pstats_format), \
		f(pprof_format), f(csv_format), f(otlp_format)
#define NAME(format) format
#define ADDRESS(format) &(format)

extern const struct format EACH_FORMAT(NAME);
static const struct format *const formats[] = { EACH_FORMAT(ADDRESS) };

/* The length of `extension` if `name` ends with it, else 0. */
static size_t match(const char *name, const char *extension)
{
	size_t size = extension ? strlen(extension) : 0, length = strlen(name);

	return size && length >= size && !strcasecmp(name + length - size, extension) ? size : 0;
}

static const struct format *by_extension(const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(formats); i++) {
		if (match(name, formats[i]->extension) || match(name, formats[i]->alias))
			return formats[i];
	}
	return NULL;
}

const struct format *format_of(const char *path)
{
	const char *name = basename(path), *dot = strrchr(name, '.');
	const struct format *format = by_extension(strcmp(path, "-") != 0 ? name : ".txt");

	return !format && *path && (!dot || dot == name) ? &perfetto_format : format;
}

int format_refuse(const char *path, struct error *error)
{
	AUTO_FREE char *list = must_copy(formats[0]->extension);

	for (size_t i = 1; i < ARRAY_SIZE(formats); i++)
		free(TAKE(list,
			  must_format("%s%s %s", list, i + 1 < ARRAY_SIZE(formats) ? "," : " or",
				      formats[i]->extension)));
	return error_set(
		error, -EINVAL,
		"'%s' names no format. Give --output a file ending in %s, or - for the terminal",
		path, list);
}

struct sink *format_open(const struct format *format, struct destination to)
{
	to.gzip = format->gzip;
	return format->open ? format->open(&to) : &profile_new(&to, format->profile)->printer.sink;
}

char *format_number_path(const char *first, size_t number)
{
	const struct format *format = by_extension(first);
	size_t stem = strlen(first);

	if (format)
		stem -= MAX(match(first, format->extension), match(first, format->alias));
	return number == 1 ? must_copy(first) :
			     must_format("%.*s_%04zu%s", (int)stem, first, number, first + stem);
}

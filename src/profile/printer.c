#include "profile/printer.h"

#include <string.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "base/error.h"
#include "base/memory.h"
#include "base/system.h"
#include "base/utf8.h"

#define GZIP_WINDOW (MAX_WBITS + 16)
#define GZIP_LEVEL 3
#define MOST_BYTES_BETWEEN_FLUSHES (64 << 10)

static void put(struct printer *printer, const void *bytes, size_t size)
{
	const struct destination *to = &printer->to;
	struct stat file;

	if (!TAKE(printer->begun, true) && !to->shared && !fstat(to->fd, &file) &&
	    S_ISREG(file.st_mode))
		printer->error = prepare_overwrite(to->fd, size);
	if (!printer->error)
		printer->error = write_all(to->fd, bytes, size);
	if (!printer->error)
		printer->sink.totals.bytes += size;
}

static void put_deflated(struct printer *printer, const char *bytes, size_t size, int mode)
{
	z_stream *deflater = &printer->deflater;
	u8 deflated[16 << 10];

	deflater->next_in = (u8 *)bytes;
	deflater->avail_in = size;
	do {
		deflater->next_out = deflated;
		deflater->avail_out = sizeof(deflated);
		deflate(deflater, mode);
		put(printer, deflated, sizeof(deflated) - deflater->avail_out);
	} while (!deflater->avail_out);
	deflater->next_out = NULL;
}

static ssize_t on_write(void *context, const char *bytes, size_t size)
{
	struct printer *printer = context;

	if (printer->to.gzip)
		put_deflated(printer, bytes, size, Z_NO_FLUSH);
	else
		put(printer, bytes, size);
	return (ssize_t)size;
}

static int write_out(struct printer *printer, int mode)
{
	fflush(printer->out);
	if (printer->to.gzip)
		put_deflated(printer, "", 0, mode);
	else
		put(printer, "", 0);
	if (!printer->error && printer->streams)
		printer->whole = printer->sink.totals;
	if (!printer->error)
		return 0;
	/* So that the totals are of just what the file has. On a pipe this fails, harmlessly. */
	printer->sink.totals = printer->whole;
	if (!printer->to.shared)
		(void)!ftruncate(printer->to.fd, (off_t)printer->whole.bytes);
	return printer->error;
}

void printer_between_events(struct printer *printer)
{
	if (printer->sink.totals.bytes >= printer->whole.bytes + MOST_BYTES_BETWEEN_FLUSHES &&
	    !printer->error)
		write_out(printer, Z_SYNC_FLUSH);
}

static int flush(struct sink *sink)
{
	return write_out((struct printer *)sink, Z_SYNC_FLUSH);
}

static int finish(struct sink *sink)
{
	struct printer *printer = (struct printer *)sink;

	if (printer->on_finish)
		printer->on_finish(printer);
	return write_out(printer, Z_FINISH);
}

static void destroy(struct sink *sink)
{
	struct printer *printer = (struct printer *)sink;

	if (printer->on_destroy)
		printer->on_destroy(printer);
	printer->begun = true;
	printer->error = -ECANCELED; /* so that fclose() discards unflushed output */
	fclose(printer->out);
	deflateEnd(&printer->deflater);
	free(printer);
}

struct sink *printer_start(struct printer *printer, const struct destination *to)
{
	printer->to = *to;
	printer->out =
		must_have(fopencookie(printer, "w", (cookie_io_functions_t){ .write = on_write }));
	if (to->gzip && deflateInit2(&printer->deflater, GZIP_LEVEL, Z_DEFLATED, GZIP_WINDOW,
				     MAX_MEM_LEVEL, Z_DEFAULT_STRATEGY) != Z_OK)
		printer->error = -ENOMEM;
	printer->sink.flush = flush;
	printer->sink.finish = finish;
	printer->sink.destroy = destroy;
	return sink_complete(&printer->sink);
}

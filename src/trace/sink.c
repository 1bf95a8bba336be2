#include "trace/sink.h"

#include <stdlib.h>
#include <sys/random.h>
#include <unistd.h>

#include "base/system.h"

void trace_header_read_clocks(struct trace_header *header)
{
	header->boottime = now_ns();
	header->monotonic = clock_ns(CLOCK_MONOTONIC);
	header->realtime = clock_ns(CLOCK_REALTIME);
}

struct trace_header trace_header_new(void)
{
	struct trace_header header = { PROGRAM_VERSION };

	gethostname(header.host, sizeof(header.host) - 1);
	(void)!getrandom(&header.capture, sizeof(header.capture), GRND_NONBLOCK);
	header.capture |= 1ULL << 63;
	trace_header_read_clocks(&header);
	return header;
}

struct arguments loss_arguments(const struct loss *loss)
{
	struct arguments counts = NO_ARGUMENTS;

	arguments_add_number(&counts, "calls", loss->calls);
	arguments_add_number(&counts, "returns", loss->returns);
	return counts;
}

static struct track *open_track(struct sink *sink, const struct track_info *info)
{
	return NULL;
}

static void describe_track(struct sink *sink, struct track *track, const struct track_info *info)
{
}

static void close_track(struct sink *sink, struct track *track)
{
}

static void begin(struct sink *sink, struct track *track, u64 time, const struct symbol *symbol,
		  enum cut cut)
{
}

static void end(struct sink *sink, struct track *track, u64 time, enum cut cut,
		struct arguments arguments)
{
}

static void lost(struct sink *sink, struct track *track, const struct loss *loss)
{
}

static void mark(struct sink *sink, struct track *track, const struct instant *instant)
{
}

static void count(struct sink *sink, struct track *track, u64 time, double value)
{
}

static void settle(struct sink *sink, struct track *track, u64 time)
{
}

static void step(struct sink *sink, struct track *track, struct step step)
{
}

static void sample(struct sink *sink, struct track *track, const struct sample *sample)
{
}

static int flush(struct sink *sink)
{
	return 0;
}

static void destroy(struct sink *sink)
{
	free(sink);
}

void sink_run_singly(struct sink *sink, struct track *track, const struct call_run *run)
{
	for (const struct call_edge *edge = run->edges; edge < run->edges + run->count; edge++) {
		if (edge->symbol)
			sink->begin(sink, track, edge->time, edge->symbol, CUT_NONE);
		else
			sink->end(sink, track, edge->time, CUT_NONE, NO_ARGUMENTS);
	}
}

#define OR_DEFAULT(operation) sink->operation = sink->operation ? sink->operation : (operation)

struct sink *sink_complete(struct sink *sink)
{
	OR_DEFAULT(open_track);
	OR_DEFAULT(describe_track);
	OR_DEFAULT(close_track);
	OR_DEFAULT(begin);
	OR_DEFAULT(end);
	OR_DEFAULT(lost);
	OR_DEFAULT(mark);
	OR_DEFAULT(count);
	OR_DEFAULT(settle);
	OR_DEFAULT(flush);
	OR_DEFAULT(destroy);
	OR_DEFAULT(step);
	OR_DEFAULT(sample);
	sink->run = sink->run ? sink->run : sink_run_singly;
	sink->finish = sink->finish ? sink->finish : sink->flush;
	return sink;
}

void sink_destroy(struct sink **sink)
{
	if (*sink)
		(*sink)->destroy(*sink);
}

#include <fcntl.h>
#include <sys/mman.h>

#include "base/system.h"
#include "base/utf8.h"
#include "formats/formats.h"
#include "fuzz.h"
#include "trace/slice_builder.h"

void bytes_take(struct bytes *rest, void *to, size_t size)
{
	size_t there = MIN(size, rest->size);

	memset(mempcpy(to, rest->at, there), 0, size - there);
	*rest = (struct bytes){ rest->at + there, rest->size - there };
}

u64 bytes_number(struct bytes *rest, size_t size)
{
	u64 number = 0;

	bytes_take(rest, &number, size);
	return number;
}

char *bytes_text(struct bytes *rest)
{
	size_t size = strnlen((const char *)rest->at, rest->size) + 1;
	char *text = must_allocate(size);

	bytes_take(rest, text, size);
	return text;
}

int file_of(const void *bytes, size_t size)
{
	int fd = memfd_create("input", MFD_CLOEXEC);

	REQUIRE(write_all(fd, bytes, size) >= 0);
	return fd;
}

struct checker {
	struct sink sink, *next;
	int fd;
};

struct track {
	struct track *next;
	u64 time;
	u32 depth;
	bool of_thread;
	bool has_steps[SLICE_BUILDER_MAX_DEPTH]; /* whether the slice at each depth may */
	enum step_act step;			 /* that the next event must complete */
	bool *taken;				 /* by slot */
	size_t capacity, suspended;
};

#define NEXT(sink) (((struct checker *)(sink))->next)

static void check_text(const char *text)
{
	AUTO_FREE char *clean = utf8_clean(text, strlen(text));

	REQUIRE(!strcmp(clean, text));
}

static struct track *open_track(struct sink *sink, const struct track_info *info)
{
	struct track *track = must_allocate(sizeof(*track));

	check_text(info->name);
	check_text(info->process->name);
	track->of_thread = info->tid;
	track->next = NEXT(sink)->open_track(NEXT(sink), info);
	return track;
}

static void describe_track(struct sink *sink, struct track *track, const struct track_info *info)
{
	check_text(info->name);
	NEXT(sink)->describe_track(NEXT(sink), track->next, info);
}

static void close_track(struct sink *sink, struct track *track)
{
	REQUIRE(!track->depth && !track->step && !track->suspended);
	free(track->taken);
	NEXT(sink)->close_track(NEXT(sink), track->next);
	free(track);
}

static void begin(struct sink *sink, struct track *track, u64 time, const struct symbol *symbol,
		  enum cut cut)
{
	REQUIRE(time > TAKE(track->time, time) && ++track->depth <= SLICE_BUILDER_MAX_DEPTH);
	track->has_steps[track->depth - 1] = symbol_is_call(symbol) && !symbol->caller_only;
	REQUIRE(!track->step ||
		(track->step != STEP_SUSPENDS && track->has_steps[track->depth - 1]));
	track->step = STEP_NONE;
	check_text(symbol->name);
	NEXT(sink)->begin(NEXT(sink), track->next, time, symbol, cut);
}

static void end(struct sink *sink, struct track *track, u64 time, enum cut cut,
		struct arguments arguments)
{
	REQUIRE(time > TAKE(track->time, time) && track->depth--);
	REQUIRE(!track->step || (track->step == STEP_SUSPENDS && track->has_steps[track->depth]));
	track->step = STEP_NONE;
	NEXT(sink)->end(NEXT(sink), track->next, time, cut, arguments);
}

static void step(struct sink *sink, struct track *track, struct step step)
{
	REQUIRE(step.act && !track->step && track->of_thread && step.slot < MAX_SUSPENDED_CALLS);
	if (step.act != STEP_JOINS) {
		bool suspends = step.act == STEP_SUSPENDS;

		GROW(track->taken, track->capacity, step.slot + 1);
		REQUIRE(TAKE(track->taken[step.slot], suspends) != suspends);
		track->suspended += suspends ? 1 : -1;
	}
	track->step = step.act == STEP_CUT ? STEP_NONE : step.act;
	NEXT(sink)->step(NEXT(sink), track->next, step);
}

static void lost(struct sink *sink, struct track *track, const struct loss *loss)
{
	REQUIRE(loss->start > TAKE(track->time, loss->end) && loss->end > loss->start &&
		!track->step);
	NEXT(sink)->lost(NEXT(sink), track->next, loss);
}

static void mark(struct sink *sink, struct track *track, const struct instant *instant)
{
	REQUIRE(!track->step);
	check_text(instant->name);
	NEXT(sink)->mark(NEXT(sink), track->next, instant);
}

static void count(struct sink *sink, struct track *track, u64 time, double value)
{
	NEXT(sink)->count(NEXT(sink), track->next, time, value);
}

static void sample(struct sink *sink, struct track *track, const struct sample *taken)
{
	REQUIRE(taken->depth && taken->depth <= SAMPLE_DEEPEST && taken->count);
	NEXT(sink)->sample(NEXT(sink), track->next, taken);
}

static void settle(struct sink *sink, struct track *track, u64 time)
{
	NEXT(sink)->settle(NEXT(sink), track->next, time);
}

static int finish(struct sink *sink)
{
	return NEXT(sink)->finish(NEXT(sink));
}

static void destroy(struct sink *sink)
{
	sink_destroy(&NEXT(sink));
	close(((struct checker *)sink)->fd);
	free(sink);
}

struct sink *checker_new(u8 format)
{
	static const char *const names[] = { "t.pftrace", "t.json", "t.txt",	"t.folded",
					     "t.svg",	  "t.html", "t.pstats", "t.pprof",
					     "t.csv",	  "t.otlp" };
	struct checker *checker = must_allocate(sizeof(*checker));

	checker->sink = (struct sink){ open_track,
				       describe_track,
				       close_track,
				       begin,
				       end,
				       lost,
				       mark,
				       count,
				       settle,
				       .finish = finish,
				       .destroy = destroy,
				       .step = step,
				       .sample = sample };
	checker->fd = open("/dev/null", O_WRONLY | O_CLOEXEC);
	checker->next = format_open(
		format_of(names[format % ARRAY_SIZE(names)]),
		(struct destination){ checker->fd, true, .header = { "fuzz", "", 1, 1, 1 } });
	return sink_complete(&checker->sink);
}

/* Writing and then reading is the identity, and no damage makes the reader break a sink's rules. */
#include <sys/mman.h>

#include "base/cleanup.h"
#include "base/memory.h"
#include "base/system.h"
#include "perfetto/bundle_reader.h"
#include "perfetto/reader.h"
#include "trace/slice_builder.h"
#include "unit.h"

#define TRACKS 7
#define SYMBOLS 300

/* A sink that writes all that it is told as text, and checks the rules. */
struct diary {
	struct sink sink;
	FILE *out;
	char *text;
	size_t size;
	u32 opened, closed;
};

struct track {
	u32 number, depth;
	u64 time;
};

static FILE *entry(struct sink *sink, struct track *track, const char *what, u64 time)
{
	FILE *out = ((struct diary *)sink)->out;

	fprintf(out, "\n%u %s %llu", track->number, what, time);
	return out;
}

static u64 later(struct track *track, u64 time)
{
	assert_true(time > track->time);
	return track->time = time;
}

static void note_arguments(FILE *out, struct arguments rest)
{
	for (struct argument next; arguments_next(&rest, &next);)
		fprintf(out, " %u %s=%s/%llu", next.type, next.name, next.text ? next.text : "",
			next.number);
}

static void describe_track(struct sink *sink, struct track *track, const struct track_info *info)
{
	fprintf(entry(sink, track, "is", 0), " %u %u %s of %llu %u %s", info->kind, info->tid,
		info->name, info->process->serial, info->process->pid, info->process->name);
}

static struct track *open_track(struct sink *sink, const struct track_info *info)
{
	struct track *track = must_allocate(sizeof(*track));

	track->number = ((struct diary *)sink)->opened++;
	describe_track(sink, track, info);
	return track;
}

static void close_track(struct sink *sink, struct track *track)
{
	assert_int_equal(track->depth, 0);
	((struct diary *)sink)->closed++;
	free(track);
}

static void begin(struct sink *sink, struct track *track, u64 time, const struct symbol *symbol,
		  enum cut cut)
{
	assert_true(++track->depth <= SLICE_BUILDER_MAX_DEPTH);
	fprintf(entry(sink, track, "begin", later(track, time)), " %u %s|%s|%s:%u %d %s",
		symbol->category, symbol->name, symbol->module, symbol->file, symbol->line,
		symbol->qualified, symbol->source ? symbol->source : "");
}

static void end(struct sink *sink, struct track *track, u64 time, enum cut cut,
		struct arguments arguments)
{
	assert_true(track->depth--);
	note_arguments(entry(sink, track, cut_name(cut), later(track, time)), arguments);
}

static void lost(struct sink *sink, struct track *track, const struct loss *loss)
{
	FILE *out = entry(sink, track, "lost", later(track, loss->start));

	fprintf(out, " %llu %llu %llu", later(track, loss->end), loss->calls, loss->returns);
}

static void mark(struct sink *sink, struct track *track, const struct instant *instant)
{
	FILE *out = entry(sink, track, "mark", instant->time);

	fprintf(out, " %s %s %u %llu", instant_category(instant), instant->name, instant->step,
		instant->flow);
	note_arguments(out, instant->arguments);
}

static void count(struct sink *sink, struct track *track, u64 time, double value)
{
	fprintf(entry(sink, track, "count", time), " %a", value);
}

static void sample(struct sink *sink, struct track *track, const struct sample *taken)
{
	FILE *out = entry(sink, track, "sample", taken->time);

	assert_in_range(taken->depth, 1, SAMPLE_DEEPEST);
	fprintf(out, " %u*%u %d %d %s", taken->count, taken->period, taken->holds_gil,
		taken->beside_calls, taken->wait ? taken->wait->name : "on the CPU");
	for (size_t i = 0; i < taken->depth; i++) {
		const struct symbol *symbol = taken->frames[i].symbol;

		fprintf(out, " %u %s|%s|%s:%u at %u", symbol->category, symbol->name,
			symbol->module, symbol->file, symbol->line, taken->frames[i].line);
	}
}

static void step(struct sink *sink, struct track *track, struct step taken)
{
	fprintf(entry(sink, track, "step", 0), " %u", taken.act);
}

static void diary_open(struct diary *diary)
{
	*diary = (struct diary){ { open_track, describe_track, close_track, begin, end, lost, mark,
				   count, .step = step, .sample = sample } };
	diary->out = open_memstream(&diary->text, &diary->size);
	sink_complete(&diary->sink);
}

static void diary_close(struct diary *diary)
{
	assert_int_equal(diary->opened, diary->closed);
	fclose(diary->out);
	free(diary->text);
}

struct author {
	u64 random;
	struct sink *sink;
	struct symbols symbols;
	const struct symbol *known[SYMBOLS];
	struct track_info infos[TRACKS];
	struct track *tracks[TRACKS];
	u64 times[TRACKS];
	u32 depths[TRACKS];
};

static u64 pick(struct author *author, u64 below)
{
	author->random = hash_mix(author->random, 0x1234567);
	return (author->random >> 8) % below;
}

/* Of any size, so that every length of varint comes up. */
static u64 pick_number(struct author *author, u32 bits)
{
	return pick(author, 1ULL << pick(author, bits));
}

static const char *pick_text(struct author *author)
{
	static const char *const texts[] = { "f",	"a.b (c)", ") (",   "\033[2J\n",
					     "naïve ☃", "=1+1",	   "x.y.z", "" };

	return texts[pick(author, ARRAY_SIZE(texts))];
}

static struct arguments pick_arguments(struct author *author)
{
	struct arguments arguments = NO_ARGUMENTS;

	for (u64 left = pick(author, 8) ? 0 : 1 + pick(author, 3); left--;) {
		struct argument argument = { pick(author, ARGUMENT_JSON + 1) };

		argument.name = argument.type == ARGUMENT_FLOW ? "" : pick_text(author);
		argument.text = pick_text(author);
		argument.number = -pick_number(author, 56);
		arguments_add(&arguments, &argument);
	}
	return arguments;
}

static void invent_symbols(struct author *author)
{
	for (u32 i = 0; i < SYMBOLS; i++) {
		struct symbol wanted = { .category = i % CATEGORY_COUNT, .file = "", .module = "" };

		wanted.name = pick_text(author);
		if (wanted.category == CATEGORY_FOREIGN)
			wanted.module = "cpu_op";
		wanted.is_function = wanted.category == CATEGORY_SAMPLE && pick(author, 2);
		if (wanted.category == CATEGORY_NATIVE) {
			wanted.module = pick_text(author);
			wanted.file = pick_text(author);
		} else if (symbol_is_python(&wanted)) {
			wanted.module = pick_text(author);
			wanted.file = pick_text(author);
			wanted.line = pick_number(author, 32);
			wanted.qualified = pick(author, 2);
		}
		author->known[i] = symbols_intern(&author->symbols, &wanted);
		if (symbol_is_call(&wanted) && i % 3 &&
		    author->known[i]->index + 1 == author->symbols.count)
			symbol_set_source(author->known[i], must_format("def f%u():\n\tpass", i));
	}
}

static void write_mark(struct author *author, u32 n, struct arguments arguments)
{
	struct instant instant = { pick_number(author, 50) + 1,
				   CATEGORY_MARK + pick(author, CATEGORY_COUNT - CATEGORY_MARK),
				   .arguments = arguments };

	instant.name = pick_text(author);
	instant.own_category = "ac2g";
	instant.step = instant.category == CATEGORY_FOREIGN ? pick(author, FLOW_STEPS) : FLOW_NONE;
	instant.flow = instant.step ? pick_number(author, 56) : 0;
	author->sink->mark(author->sink, author->tracks[n], &instant);
}

static const struct symbol *pick_symbol(struct author *author, u32 category)
{
	return author->known[pick(author, SYMBOLS / CATEGORY_COUNT) * CATEGORY_COUNT + category];
}

static void write_sample(struct author *author, u32 n)
{
	static const u32 categories[] = { ORIGIN_USER, CATEGORY_SAMPLE, CATEGORY_NATIVE };
	struct sample_frame frames[6];
	struct sample taken = { author->times[n] + NS_PER_S, 1 + pick_number(author, 20),
				.frames = frames };

	taken.count = 1 + pick(author, 100);
	taken.wait = pick(author, 2) ? pick_symbol(author, CATEGORY_IDLE) : NULL;
	taken.holds_gil = pick(author, 2);
	taken.beside_calls = pick(author, 2);
	taken.depth = 1 + pick(author, ARRAY_SIZE(frames));
	for (size_t i = 0; i < taken.depth; i++) {
		frames[i].symbol = pick_symbol(author, categories[pick(author, 3)]);
		frames[i].line = pick_number(author, 32);
	}
	author->sink->sample(author->sink, author->tracks[n], &taken);
}

static void write_event(struct author *author, u32 n)
{
	CLEANUP(arguments_clear) struct arguments arguments = pick_arguments(author);
	const struct symbol *symbol = author->known[pick(author, SYMBOLS)];
	enum track_kind kind = author->infos[n].kind;
	struct sink *sink = author->sink;
	u64 time = author->times[n] += 1 + pick_number(author, 44), choice = pick(author, 100);

	if (kind == TRACK_OF_COUNTER) {
		sink->count(sink, author->tracks[n], time, (double)choice / -7);
	} else if (choice < 3) {
		write_mark(author, n, arguments);
	} else if (choice < 4) {
		author->infos[n].name = pick_text(author);
		sink->describe_track(sink, author->tracks[n], &author->infos[n]);
	} else if (choice < 5 && kind == TRACK_OF_THREAD) {
		sink->lost(sink, author->tracks[n],
			   &(struct loss){ time, author->times[n] += 9, time % 1000, time % 7 });
	} else if (choice < 9 && kind == TRACK_OF_THREAD) {
		write_sample(author, n);
	} else if (choice < 57 && author->depths[n] < SLICE_BUILDER_MAX_DEPTH &&
		   symbol->category != CATEGORY_NATIVE &&
		   (kind != TRACK_OF_TASK || !symbol_is_python(symbol))) {
		sink->begin(sink, author->tracks[n], time, symbol, CUT_NONE);
		author->depths[n]++;
	} else if (author->depths[n]) {
		sink->end(sink, author->tracks[n], time, choice % 16 < 4 ? choice % 4 : CUT_NONE,
			  arguments);
		author->depths[n]--;
	}
}

/* The same stream for the same seed. */
static void write_stream(struct sink *sink, u64 seed, u32 events)
{
	static struct process_info first = { 1, 10, "python" }, second = { 900, 10, "same pid" };
	struct author author = { seed, sink,
				 .infos = { { &first, 10, "main" },
					    { &first, 11, "other" },
					    { &second, 10, "main" },
					    { &first, 11, "torch", TRACK_BESIDE_THREAD },
					    { &first, 0, "spans", TRACK_OF_SLICES },
					    { &second, 0, "task", TRACK_OF_TASK },
					    { &second, 0, "depth", TRACK_OF_COUNTER } } };

	invent_symbols(&author);
	for (u32 n = 0; n < TRACKS; n++)
		author.tracks[n] = sink->open_track(sink, &author.infos[n]);
	for (u32 i = 0, n = 0; i < events; i++) {
		n = pick(&author, 10) ? n : pick(&author, TRACKS);
		write_event(&author, n);
	}
	for (u32 n = 0; n < TRACKS; n++) {
		while (author.depths[n]--)
			sink->end(sink, author.tracks[n], ++author.times[n], CUT_END, NO_ARGUMENTS);
	}
	for (u32 n = 0; n < TRACKS; n++)
		sink->close_track(sink, author.tracks[n]);
	symbols_clear(&author.symbols);
}

static int write_file(u64 seed, u32 events)
{
	int fd = memfd_create("trace", MFD_CLOEXEC);
	CLEANUP(sink_destroy)
	struct sink *writer = perfetto_writer_new(
		fd, &(struct trace_header){ "0", "host", 5000, 4000, 9000, seed });

	write_stream(writer, seed, events);
	assert_int_equal(writer->finish(writer), 0);
	lseek(fd, 0, SEEK_SET);
	return fd;
}

/* With `damage`, changes a few bytes of each bundle by that seed. */
static int read_file(int fd, struct diary *diary, u64 damage)
{
	CLEANUP(symbols_clear) struct symbols symbols = { 0 };
	struct bundle_reader *bundles = bundle_reader_new(fd, !damage);
	struct trace_reader *reader = reader_new(&diary->sink, &symbols);
	struct author dice = { damage };
	struct bundle bundle;
	int result;

	while ((result = bundle_reader_next(bundles, &bundle)) > 0) {
		for (int i = 0; damage && i < 2; i++)
			((u8 *)bundle.packets.at)[pick(&dice, pb_size(bundle.packets))] =
				pick(&dice, 256);
		if ((result = reader_take(reader, bundle)) < 0)
			break;
	}
	bundle_reader_free(bundles);
	return reader_finish(reader) && !result ? -EPIPE : result;
}

static void test_writing_then_reading_is_the_identity(void **state)
{
	for (u64 seed = 1; seed <= 12; seed++) {
		CLEANUP(diary_close) struct diary written, read;
		AUTO_CLOSE int fd = write_file(seed, 40000);
		struct trace_header header;

		diary_open(&written);
		diary_open(&read);
		write_stream(&written.sink, seed, 40000);
		assert_int_equal(bundle_read_header(fd, &header), 0);
		assert_string_equal(header.host, "host");
		assert_int_equal(header.capture, seed);
		assert_int_equal(header.realtime - header.boottime, 4000);
		assert_int_equal(header.boottime - header.monotonic, 1000);
		assert_int_equal(read_file(fd, &read, 0), 0);
		fflush(written.out);
		fflush(read.out);
		assert_true(written.size > 1000000);
		for (size_t i = 0; i <= written.size; i++) {
			if (written.text[i] != read.text[i])
				fail_msg("seed %llu: %.200s\nbecame %.200s", seed,
					 written.text + i - MIN(i, 80), read.text + i - MIN(i, 80));
		}
	}
}

static void test_damage_breaks_no_rule(void **state)
{
	AUTO_CLOSE int fd = write_file(1, 300);
	u32 refused = 0;

	for (u64 damage = 1; damage <= 1500; damage++) {
		CLEANUP(diary_close) struct diary diary;

		diary_open(&diary);
		lseek(fd, 0, SEEK_SET);
		assert_int_equal(bundle_read_header(fd, &(struct trace_header){ 0 }), 0);
		refused += read_file(fd, &diary, damage) < 0;
	}
	assert_in_range(refused, 100, 1499);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_writing_then_reading_is_the_identity),
		cmocka_unit_test(test_damage_breaks_no_rule),
	};

	return cmocka_run_group_tests_name("reader", tests, NULL, NULL);
}

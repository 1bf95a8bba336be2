/* The flight recorder's buffer and the splitting of files, on more events than the buffer holds. */
#include <semaphore.h>
#include <stdlib.h>

#include "flight/flight.h"
#include "flight/history_snapshot.h"
#include "trace/file_rotation.h"
#include "unit.h"

/* A sink that checks the stream's promises, and counts. */
struct checker {
	struct sink sink;
	u64 files, tracks, begins, cut_starts, cut_ends, marks, earliest;
};

struct track {
	u64 time, depth;
};

static struct checker *at_time(struct sink *sink, struct track *track, u64 time)
{
	struct checker *checker = (struct checker *)sink;

	assert_true(time > track->time);
	track->time = time;
	checker->earliest = MIN(checker->earliest, time);
	return checker;
}

static struct track *on_open(struct sink *sink, const struct track_info *info)
{
	assert_string_equal(info->name, "thread");
	((struct checker *)sink)->tracks++;
	return must_allocate(sizeof(struct track));
}

static void on_close(struct sink *sink, struct track *track)
{
	assert_int_equal(track->depth, 0);
	free(track);
}

static void on_begin(struct sink *sink, struct track *track, u64 time, const struct symbol *symbol,
		     enum cut cut)
{
	assert_int_equal(symbol->index, track->depth++);
	at_time(sink, track, time)->begins++;
}

static void on_end(struct sink *sink, struct track *track, u64 time, enum cut cut,
		   struct arguments arguments)
{
	struct checker *checker = at_time(sink, track, time);

	track->depth--;
	checker->cut_starts += !!(cut & CUT_START);
	checker->cut_ends += !!(cut & CUT_END);
}

static void on_mark(struct sink *sink, struct track *track, const struct instant *instant)
{
	assert_string_equal(instant->name, "mark");
	((struct checker *)sink)->marks++;
}

static void on_destroy(struct sink *sink)
{
}

static int open_file(void *context, struct sink **file)
{
	struct checker *checker = context;

	checker->sink = (struct sink){ .open_track = on_open,
				       .close_track = on_close,
				       .begin = on_begin,
				       .end = on_end,
				       .mark = on_mark,

				       .destroy = on_destroy };
	checker->files++;
	*file = sink_complete(&checker->sink);
	return 0;
}

enum {
	REQUESTS = 20000,
	STEP = 1000,
};

/* One thread that waits throughout, and a new one for each request. */
static struct event_history *record(void)
{
	static const struct symbol symbols[] = { { 0, .file = "", .name = "", .module = "" },
						 { 1, .file = "", .name = "", .module = "" } };
	struct track_info info = { process_info_new(1, 1), 1, "thread" };
	struct event_history *history = event_history_new(EVENT_HISTORY_LEAST_BYTES, NULL, NULL);
	struct event_history_track *idle = event_history_open(history, &info);

	event_history_begin(history, idle, 1, &symbols[0], CUT_NONE);
	for (u64 time = STEP; time <= (u64)REQUESTS * STEP; time += STEP) {
		struct event_history_track *track = event_history_open(history, &info);

		event_history_begin(history, track, time, &symbols[0], CUT_NONE);
		event_history_begin(history, track, time + 100, &symbols[1], CUT_NONE);
		event_history_mark(history, track,
				   &(struct instant){ time + 200, CATEGORY_MARK, "mark" });
		event_history_end(history, track, time + 300, CUT_NONE, NO_ARGUMENTS);
		event_history_end(history, track, time + 400, CUT_NONE, NO_ARGUMENTS);
		event_history_close(history, track);
	}
	idle->settled = ~0ULL;
	process_info_release(info.process);
	return history;
}

static struct checker play(struct event_history *history, u64 from, u64 to,
			   struct file_rotation_limits limits)
{
	struct checker checker = { .earliest = ~0ULL };
	struct sink *files =
		file_rotation_new(&(struct file_rotation_options){ limits, open_file, &checker });

	struct history_snapshot *snapshot = history_snapshot_new(history);

	history_snapshot_play(snapshot, from, to, files);
	history_snapshot_free(snapshot);
	assert_int_equal(file_rotation_finish_file(files), 0);
	files->destroy(files);
	return checker;
}

static void test_a_time_range_is_cut_at_both_edges(void **state)
{
	struct event_history *history = record();
	u64 from = (REQUESTS - 100) * STEP + 250, to = (REQUESTS - 10) * STEP + 50;

	assert_in_range(event_history_horizon(history), (REQUESTS - 1000) * STEP,
			(REQUESTS - 500) * STEP);
	for (int again = 0; again < 2; again++) {
		struct checker got = play(history, from, to, (struct file_rotation_limits){ 0 });

		assert_int_equal(got.tracks, 1 + 91);
		assert_int_equal(got.begins, 1 + 2 * 90 + 1);
		assert_int_equal(got.marks, 89);
		assert_int_equal(got.cut_starts, 1 + 2);
		assert_int_equal(got.cut_ends, 1 + 1);
		assert_int_equal(got.earliest, from);
	}
	event_history_free(history);
}

static void test_limits_leave_every_file_balanced(void **state)
{
	struct event_history *history = record();

	for (u64 limit = 1; limit < 40; limit++) {
		struct checker got = play(history, event_history_horizon(history), ~0ULL >> 1,
					  (struct file_rotation_limits){ 100 + limit, 0, limit });

		assert_int_equal(got.begins + got.marks, 100 + limit);
		assert_true(got.files >= (100 + limit) / MAX(limit, 3));
	}
	event_history_free(history);
}

/* A disk that takes no file until it is let go. */
struct stalled {
	struct checker checker;
	sem_t gate;
	u64 files, short_files;
};

static int open_stalled(void *context, struct sink **file)
{
	struct stalled *stalled = context;

	sem_wait(&stalled->gate);
	sem_post(&stalled->gate);
	return open_file(&stalled->checker, file);
}

static void count_file(void *context, const struct flight_dump *dump)
{
	struct stalled *stalled = context;

	stalled->files += !dump->last;
	stalled->short_files += dump->held < dump->wanted;
}

/* Two files keep their events however long they wait. A third says that it has lost its own. */
static void test_events_go_on_while_a_file_is_stuck(void **state)
{
	static const struct symbol slow = { 0, .file = "", .name = "", .module = "", .matches = 1 },
				   other = { 1, .file = "", .name = "", .module = "" };
	struct stalled stalled = { 0 };
	struct track_info info = { process_info_new(1, 1), 1, "thread" };
	struct sink *files = file_rotation_new(&(struct file_rotation_options){
		.open = open_stalled, .context = &stalled, .no_empty_file = true });
	struct sink *flight = flight_new(&(struct flight_options){ { 1, EVENT_HISTORY_LEAST_BYTES },
								   &(struct trigger){ 1, 0, ~0U },
								   1,
								   files,
								   count_file,
								   &stalled });
	u64 time = 0;

	sem_init(&stalled.gate, 0, 0);
	for (int round = 0; round < 3; round++) {
		struct track *track = flight->open_track(flight, &info);

		flight->begin(flight, track, time += STEP, &slow, CUT_NONE);
		flight->end(flight, track, time += STEP, CUT_NONE, NO_ARGUMENTS);
		assert_int_equal(flight->flush(flight), 0);
		for (int i = 0; i < EVENT_HISTORY_LEAST_BYTES / 2; i++) {
			flight->begin(flight, track, time += STEP, &other, CUT_NONE);
			flight->end(flight, track, time += STEP, CUT_NONE, NO_ARGUMENTS);
		}
		flight->close_track(flight, track);
	}
	assert_true(flight_is_writing(flight));
	sem_post(&stalled.gate);
	flight_dump(flight, time + STEP, true);
	assert_int_equal(stalled.files, 3);
	assert_int_equal(stalled.short_files, 1);
	assert_int_equal(stalled.checker.begins, 2);
	assert_int_equal(stalled.checker.cut_starts + stalled.checker.cut_ends, 0);
	flight->destroy(flight);
	files->destroy(files);
	process_info_release(info.process);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_a_time_range_is_cut_at_both_edges),
		cmocka_unit_test(test_events_go_on_while_a_file_is_stuck),
		cmocka_unit_test(test_limits_leave_every_file_balanced),
	};

	return cmocka_run_group_tests_name("event_history", tests, NULL, NULL);
}

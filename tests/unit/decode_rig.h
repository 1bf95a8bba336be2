/*
 * Replays records through the real decoder and stages, with a scripted host.
 *
 * Process 10 has the threads 10 to 19, process 20 has 20 to 29, and so on. Each event takes a
 * microsecond. Events are written as the trees that they make:
 *
 *     a( )     an entry and a return       ^a(     a call that was running already
 *     len[ ]   the same for a C function   +5      5 ms pass
 *
 * expect() compares the whole trace: a line for each track, in order of first event, as "PID/NAME:
 * EVENTS", and "--" between files. There, ^ and $ mark slices that are cut at the start and at the
 * end, {} has arguments, !name is an instant, =5 is a counter's value, and <lost 2/1> counts lost
 * calls and returns.
 */
#pragma once

#include <string.h>

#include "decode/decoder.h"
#include "flight/flight.h"
#include "trace/file_rotation.h"
#include "unit.h"

#define MS 1000000ULL
#define RIG_IDS 100

struct rig_options {
	const char *filter, *start_on, *stop_on, *within, *trigger, *audit;
	u64 only_call; /* of start_on */
	u32 kinds;     /* 0 for all */
	u32 minor;     /* of every Python; 0 for 13 */
	bool stopped;
	bool times; /* adds @MS to each edge of a slice */
	double max_overhead;
	u64 min_wait;
	struct flight_limits flight;
	struct file_rotation_limits limits;
};

/* What the host answers, and what it was asked. */
extern struct rig {
	struct decoder *decoder;
	struct decoder_host host;
	struct outcome outcome;
	struct counters counters;
	u64 now;
	char fired[256]; /* for each trigger's file, as "1: handle 40 ms running; " */
	char asked[256]; /* of the helper, as "pause 10; wake 10; " */
	struct rig_task {
		struct thread_state state; /* in BPF's map if it has a tid */
		const char *stack;	   /* as "a b", outermost first; or NULL */
		struct call_filter call_filter;
		u64 cpu_time, resident;
	} tasks[RIG_IDS];
} rig;

#define START(...) rig_start(&(struct rig_options){ __VA_ARGS__ })
void rig_start(const struct rig_options *options);
/* Ends the capture. Afterwards `rig.outcome` is complete, until the next START(). */
#define expect(trace) assert_string_equal(rig_finish(), trace)
const char *rig_finish(void);
int rig_teardown(void **state);
#define RIG_TEST(function) cmocka_unit_test_teardown(function, rig_teardown)

void pass_ms(u64 ms);
/* What a capture does four times a second. */
void tick(void);
/* Has the flight recorder write a file. */
void dump(void);

/* `post` is for a record of nothing but a header. */
void post(enum record_type type, u32 tid, u32 value);
void post_as(enum record_type type, u32 pid, u32 tid, u32 value);
void launch(u32 pid, enum source source);
void attach(u32 pid, enum source source);
/* What is sent afterwards stands for a native probe that was running already. */
void hand_over_to_samples(u32 pid);
void fork_from(u32 tid, u32 child);
void script(u32 tid, const char *request);
/* The thread is about to call a function that start_on or stop_on names. */
void switch_at(u32 tid, const char *function);
/* The thread is off the CPU for `ms`. */
void wait_for(u32 tid, enum wait_for what, int syscall, u64 ms);
void gil_holder(u32 tid, u32 holder, const char *function);

/* Sends events as the process's source does. */
void calls(u32 tid, const char *events);
/* These two leave events in the bridge's shared buffer, until send_batch() or lose_batch(). */
void buffer(u32 tid, const char *events);
void note(u32 tid, enum note type, u64 number, const char *text); /* | stands for a NUL */
void send_batch(u32 tid);
/* The ring was full. `gap` needs the counts, floor and depth. */
void lose_batch(u32 tid, struct gap gap);
/* The thread's next batch begins a new stream, and ends its list of running calls. */
void restart_stream(u32 tid);
struct shared_buffers *buffers_of(u32 pid);
u32 function_id(u32 pid, const char *name);

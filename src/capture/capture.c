#include "capture/capture.h"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "base/privileges.h"
#include "base/system.h"
#include "capture/live_host.h"
#include "decode/decoder.h"
#include "decode/kinds/table.h"
#include "flight/flight.h"
#include "kernel/ring.h"

#define TICK_MS 250
#define IDLE_TICK_MS 1000
/* Producers may keep up for good, and we have other things to do. */
#define DRAIN_BYTES (4 << 20)
/* A recorder that waits for a CPU loses events. */
#define RECORDER_NICENESS (-10)

enum wake {
	WAKE_RING,
	WAKE_CONTROL,
	WAKE_HELPER
};

struct capture {
	const struct capture_options *options;
	struct outcome *outcome;
	struct kernel kernel;
	struct helper helper;
	struct ticks ticks;
	struct decoder *decoder;
	bool launched;
	struct ring ring;
	int poller;
	size_t drained;
	bool reached_mark;
	u64 started, next_sample;
	u64 acknowledged; /* the time of the last start or stop that on_switch() has reported */
};

static void on_record(void *context, const void *record, size_t size)
{
	struct capture *capture = context;

	if (((const struct record *)record)->type == RECORD_MARK)
		capture->reached_mark = true;
	else
		decoder_take(capture->decoder, record, size);
}

/* Returns whether the ring has more. */
static bool drain(struct capture *capture)
{
	u64 time = now_ns();
	struct ring_progress progress = ring_read(&capture->ring, DRAIN_BYTES, on_record, capture);

	capture->drained = progress.bytes;
	if (progress.is_empty)
		decoder_drained(capture->decoder, time);
	return progress.bytes >= DRAIN_BYTES;
}

/* Takes at least what is in the ring now. */
static void drain_all(struct capture *capture)
{
	for (u32 bytes = 0; bytes <= capture->options->ring_bytes && drain(capture);
	     bytes += DRAIN_BYTES)
		;
}

static u64 deadline_of(const struct capture *capture)
{
	u64 duration = capture->options->duration;

	return duration ? capture->started + duration : ~0ULL;
}

static void flush(struct capture *capture, bool last)
{
	struct sink *sink = capture->options->sink;
	struct outcome *outcome = capture->outcome;

	outcome->write_error = last ? sink->finish(sink) : sink->flush(sink);
	if (!last && !outcome->write_error && capture->options->deliver)
		outcome->write_error =
			capture->options->deliver(capture->options->context, deadline_of(capture));
	outcome->calls = sink->totals.calls;
	outcome->samples = sink->totals.samples;
	outcome->no_timers = (int)capture->kernel.handles.shared->timers_refused;
	outcome->bytes = sink->totals.bytes;
	outcome->limit = sink->totals.limit;
	outcome->duration = now_ns() - capture->started;
	outcome->no_scheduler |= capture->kernel.handles.shared->switches_refused;
	outcome->skipped_events = kernel_skipped_events(&capture->kernel);
}

static void tick(struct capture *capture, bool caught_up)
{
	struct outcome *outcome = capture->outcome;

	helper_check(&capture->helper);
	ticks_calibrate(&capture->ticks);
	if (caught_up)
		decoder_check_stacks(capture->decoder);
	decoder_settle(capture->decoder);
	/* A command that is refused must leave an earlier trace as it was. */
	if (!outcome->started || (capture->launched && !outcome_traced(outcome)))
		return;
	flush(capture, false);

	struct outcome so_far = *outcome;

	so_far.kernel = kernel_counters(&capture->kernel);
	so_far.followed = decoder_count_traced(capture->decoder);
	capture->options->on_progress(capture->options->context, &so_far);
}

static bool has_just_attached(const struct capture *capture)
{
	return decoder_status(capture->decoder).ready && !capture->outcome->started;
}

static void dump_now(struct capture *capture)
{
	drain_all(capture);
	decoder_prepare_dump(capture->decoder);
	tick(capture, true);
	if (capture->options->flight && capture->outcome->started)
		flight_dump(capture->options->sink, decoder_status(capture->decoder).settled,
			    false);
	if (capture->options->on_dump)
		capture->options->on_dump(capture->options->context, capture->outcome);
}

/* Returns false once the socket is shut. */
static bool take_commands(struct capture *capture)
{
	ssize_t got;
	u8 command;

	while ((got = recv(capture->options->control, &command, sizeof(command), MSG_DONTWAIT)) >
	       0) {
		/* Through the ring, to be in order with what scripts ask for. */
		if (command == COMMAND_DUMP)
			dump_now(capture);
		else
			uprobe_post(&capture->kernel.handles,
				    &(struct record){ .type = RECORD_SIGNAL,
						      .value = command == COMMAND_START });
	}
	return got < 0 && errno == EAGAIN;
}

/* Whether a start or stop has taken effect. The summary reports a process that won't wake. */
static bool has_switched(const struct capture *capture)
{
	u64 signalled = decoder_status(capture->decoder).signalled;

	return signalled != capture->acknowledged &&
	       (now_ns() >= signalled + NS_PER_S || !decoder_is_waking(capture->decoder));
}

/* Returns false when it is time to stop. */
static bool wait_for_work(struct capture *capture, int timeout)
{
	struct epoll_event events[3];

	__atomic_store_n(&capture->kernel.handles.shared->recorder_asleep, timeout != 0,
			 __ATOMIC_SEQ_CST);
	/* BPF sends no wake-up for a record that came just before the flag was set. */
	if (timeout && (drain(capture) || capture->drained > DRAIN_BYTES / 16 ||
			has_just_attached(capture) || has_switched(capture)))
		timeout = 0;

	int count = epoll_wait(capture->poller, events, ARRAY_SIZE(events), timeout);

	for (int i = 0; i < count; i++) {
		if (events[i].data.u32 == WAKE_CONTROL && !take_commands(capture))
			return false;
		if (events[i].data.u32 == WAKE_HELPER) {
			capture->outcome->helper_died = true;
			helper_stop(&capture->helper);
		}
	}
	return true;
}

/* However short the duration, the command gets as far as exec, so that there is a trace. */
static bool time_is_up(struct capture *capture)
{
	u64 duration = capture->options->duration;

	capture->outcome->timed_out =
		duration && capture->outcome->started && now_ns() - capture->started >= duration;
	return capture->outcome->timed_out;
}

/* An idle capture can sleep longer, since a new target wakes the loop. */
static bool is_idle(const struct capture *capture)
{
	return capture->options->selection->scope == SCOPE_WIDE &&
	       !decoder_status(capture->decoder).has_processes;
}

static int longest_wait_ms(const struct capture *capture)
{
	u64 now = now_ns(), until = MIN(capture->next_sample, deadline_of(capture));

	return (int)MIN((until - MIN(now, until)) / NS_PER_MS + 1,
			is_idle(capture) ? IDLE_TICK_MS : TICK_MS);
}

static bool has_nothing_to_trace(const struct capture *capture)
{
	return selection_names_pids(capture->options->selection) &&
	       !outcome_traced(capture->outcome);
}

/* After an attach, --duration counts from when every target is being recorded. */
static void begin_attached(struct capture *capture)
{
	capture->started = now_ns();
	capture->outcome->started = true;
	capture->options->on_ready(capture->options->context, capture->outcome);
}

/* Returns false when there is nothing more to record. */
static bool run_due_work(struct capture *capture, bool caught_up, u64 *next_tick)
{
	struct decoder_status status = decoder_status(capture->decoder);

	if (has_just_attached(capture)) {
		if (has_nothing_to_trace(capture))
			return false;
		begin_attached(capture);
	}
	if (has_switched(capture)) {
		capture->acknowledged = status.signalled;
		capture->options->on_switch(capture->options->context, status.recording);
	}
	if (capture->options->sink->totals.limit)
		return false;
	if (is_idle(capture))
		capture->next_sample = ~0ULL;
	else if (now_ns() >= capture->next_sample || capture->next_sample == ~0ULL)
		capture->next_sample = decoder_sample(capture->decoder);
	if (now_ns() < *next_tick)
		return true;
	tick(capture, caught_up);
	*next_tick = now_ns() + TICK_MS * NS_PER_MS * 9 / 10;
	if (capture->launched || !caught_up)
		return true;
	return !capture->outcome->write_error && !capture->outcome->helper_died &&
	       (!status.ready || !selection_names_pids(capture->options->selection) ||
		decoder_has_targets(capture->decoder));
}

/* As drain_all(), but waits for a record whose writer was preempted, and for those after it. */
static void drain_to_mark(struct capture *capture)
{
	drain_all(capture); /* makes room for the mark */

	u64 deadline = now_ns() + NS_PER_S;

	capture->reached_mark = false;
	uprobe_post(&capture->kernel.handles, &(struct record){ .type = RECORD_MARK });
	for (drain_all(capture); !capture->reached_mark && now_ns() < deadline; drain_all(capture))
		sched_yield();
}

/*
 * Once the recording has ended, a thread that fills its buffer overwrites it, so buffers are read
 * first. In the second round a thread is either up to date, or has sent what it had in the first.
 */
static void collect_buffers(struct capture *capture)
{
	for (int round = 0; round < 2; round++) {
		drain_to_mark(capture);
		decoder_settle(capture->decoder);
	}
}

/* A program that was preempted as it wrote a record holds back all those after it. */
static void drain_to_the_end(struct capture *capture)
{
	u64 deadline = now_ns() + NS_PER_S;

	while (drain(capture) ||
	       (poll(&(struct pollfd){ capture->kernel.ring, POLLIN }, 1, 0) > 0 &&
		now_ns() < deadline))
		sched_yield();
}

static void record(struct capture *capture)
{
	struct outcome *outcome = capture->outcome;
	u64 next_tick = capture->started + TICK_MS * NS_PER_MS;

	for (bool more = false;
	     !time_is_up(capture) && wait_for_work(capture, more ? 0 : longest_wait_ms(capture));) {
		more = drain(capture);
		if (!run_due_work(capture, !more, &next_tick))
			break;
	}

	collect_buffers(capture);
	kernel_end_recording(&capture->kernel);
	close_fd(&capture->helper.socket); /* it disarms the probes while we finish the file */
	drain_to_the_end(capture);
	decoder_finish(capture->decoder, kernel_counters(&capture->kernel));
	outcome->matched_rules |= kernel_matched_rules(&capture->kernel);
	if (!capture->launched) {
		outcome->refused =
			decoder_status(capture->decoder).ready && has_nothing_to_trace(capture);
		outcome->started = !outcome->refused;
	}
	if (outcome->started && capture->options->flight)
		flight_dump(capture->options->sink, decoder_status(capture->decoder).settled, true);
	if (outcome->started)
		flush(capture, true);
}

static int watch(struct capture *capture, int fd, enum wake wake)
{
	/* Edges only: otherwise we would wake for every record. */
	struct epoll_event event = { EPOLLIN | EPOLLET, { .u32 = wake } };

	return epoll_ctl(capture->poller, EPOLL_CTL_ADD, fd, &event);
}

/* Where the scheduler groups tasks by session, a task's own niceness counts only within that. */
static void raise_priority(void)
{
	AUTO_CLOSE int group =
		getsid(0) == getpid() ? proc_open(getpid(), "autogroup", O_WRONLY) : -1;

	setpriority(PRIO_PROCESS, 0, RECORDER_NICENESS);
	if (group >= 0)
		dprintf(group, "%d", RECORDER_NICENESS);
}

/* CAP_SYS_ADMIN arms probes, and opens mapped files where CAP_CHECKPOINT_RESTORE is lacking. */
static void drop_privileges(struct capture *capture, bool has_helper)
{
	const struct capture_options *options = capture->options;
	u64 needed = PRIVILEGE(CAP_SYS_PTRACE) | PRIVILEGE(CAP_DAC_OVERRIDE) | PRIVILEGE(CAP_KILL) |
		     PRIVILEGE(CAP_BPF) | PRIVILEGE(CAP_CHECKPOINT_RESTORE);

	if (!has_helper)
		needed |= PRIVILEGE(CAP_SYS_ADMIN) | PRIVILEGE(CAP_SYS_NICE);
	if (!privileges_held(PRIVILEGE(CAP_CHECKPOINT_RESTORE)))
		needed |= PRIVILEGE(CAP_SYS_ADMIN);
	if (options->decoding.embed_source || options->acts_as_others ||
	    options->filter->filter.events & KIND_NATIVE)
		needed |= PRIVILEGE(CAP_SETUID) | PRIVILEGE(CAP_SETGID);
	capture->outcome->kept_privileges |= !privileges_keep(needed);
}

static int prepare(struct capture *capture, struct error *error)
{
	const struct capture_options *options = capture->options;
	u64 rate = options->decoding.rate;
	struct kernel_options kernel = { &options->filter->filter,
					 sources_allow(options->probes, SOURCE_NATIVE),
					 sources_allow(options->probes, SOURCE_BRIDGE),
					 options->verbose,
					 options->selection->scope,
					 options->selection->no_children,
					 options->decoding.max_overhead > 0,
					 options->ring_bytes,
					 rate ? NS_PER_S / rate : 0 };
	struct rlimit files;

	/* Each traced process costs a few descriptors. */
	if (!getrlimit(RLIMIT_NOFILE, &files))
		setrlimit(RLIMIT_NOFILE, &(struct rlimit){ files.rlim_max, files.rlim_max });
	raise_priority();
	ticks_init(&capture->ticks);

	int result = selection_resolve(options->selection, options->probes, options->asked, error);

	if (result >= 0)
		result = kernel_load(&capture->kernel, &kernel, error);
	if (result < 0)
		return result;
	ticks_calibrate(&capture->ticks);
	capture->outcome->no_scheduler =
		kernel.filter->events & KINDS_OF_SCHEDULER && capture->kernel.handles.on_switch < 0;

	struct helper_options helper = { options->selection,
					 options->probes,
					 kernel.filter,
					 capture->ticks.cycle_counter,
					 ticks_in(&capture->ticks, kernel.filter->min_duration),
					 kernel.sample_period };

	selection_begin(options->selection, &capture->kernel.handles);
	drop_privileges(capture, false);
	result = helper_start(&capture->helper, &capture->kernel.handles, &helper, error);
	if (result < 0)
		return result;

	drop_privileges(capture, true);
	capture->poller = epoll_create1(EPOLL_CLOEXEC);
	if (ring_open(&capture->ring, capture->kernel.ring, options->ring_bytes) < 0 ||
	    watch(capture, capture->kernel.ring, WAKE_RING) < 0 ||
	    watch(capture, options->control, WAKE_CONTROL) < 0 ||
	    watch(capture, capture->helper.socket, WAKE_HELPER) < 0)
		return error_set(
			error, error_errno(),
			"can't set up the ring buffer: %s. Check the limits on memory and files",
			strerror(errno));
	ticks_calibrate(&capture->ticks);
	return 0;
}

static void run(struct capture *capture)
{
	const struct capture_options *options = capture->options;
	CLEANUP(live_host_clear)
	struct live_host host = live_host(&capture->kernel, &capture->helper);

	capture->launched = options->selection->scope == SCOPE_LAUNCH;
	capture->decoder = decoder_new(&(struct decoder_options){
		&host.operations, event_decoders, source_traits_of, &capture->ticks,
		options->filter, options->symbols, options->sink, capture->outcome,
		options->selection->pids, .launched = capture->launched,
		.settings = options->decoding, sources_hand_over(options->probes),
		options->on_request, options->context });
	capture->started = now_ns();
	if (capture->launched)
		write_all(options->gate, "", 1); /* if the command has died, `control` says so */
	record(capture);
	decoder_free(capture->decoder);
}

int capture_run(const struct capture_options *options, struct outcome *outcome, struct error *error)
{
	struct capture capture = { options, outcome, .helper.socket = -1, .poller = -1 };
	int result = prepare(&capture, error);

	if (result >= 0)
		run(&capture);
	/* With no process left, the probes slow nothing, so we needn't wait for their removal. */
	if (capture.launched && !outcome->running_count)
		outcome->helper_died |= helper_stop_nowait(&capture.helper);
	else
		outcome->helper_died |= helper_stop(&capture.helper);
	if (result >= 0)
		outcome->late_execs = capture.kernel.handles.shared->late_execs;
	close_fd(&capture.poller);
	ring_close(&capture.ring);
	kernel_unload(&capture.kernel);
	return result;
}

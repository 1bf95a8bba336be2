/*
 * Perfetto identifies a process by its pid, so a process whose pid is taken gets another. It keeps
 * the pid if it is the same process: in the files of one capture, whose tracks continue each other;
 * and in another tool's trace of a process that we recorded, whose threads go beside ours.
 *
 * A flight recorder's files overlap, so events that a thread's output track has had are skipped.
 */
#include "replay/merge.h"

#include <string.h>

#include "base/cleanup.h"
#include "base/memory.h"
#include "trace/step_relay.h"
#include "trace/track_state.h"

/* Added to a pid that is taken. It is above any real pid, and leaves the digits readable. */
#define PID_STEP 10000000
#define PID_STEPS 200

struct process {
	struct process_key {
		u64 run, serial;
	} key;
	struct process_info *info;
	u32 own_pid, offset;
	bool ours;
	u64 first, last;
	struct process
		*same; /* the process that we recorded, if this is another tool's view of it */
	struct process *older; /* with the same own_pid */
	UT_hash_handle hh, by_pid;
};

/* Outlives its input track, so that the next input can continue it. */
struct output_track {
	char *key;
	struct track *track;
	u64 time, last_sample;
	bool in_use;
	struct output_track *older; /* with the same key */
	UT_hash_handle hh;
};

struct track {
	struct process *process;
	struct track_info info;	  /* as the output has it */
	struct output_track *out; /* from its first event on */
	u64 seen_until;
	struct track_state seen; /* open slices that began by then, and so were skipped */
	size_t reopened;	 /* skipped slices that were reopened and are still open */
	size_t depth;
	u64 sampled_until; /* by earlier inputs */
	u64 overlap_end;   /* `seen_until`, as it was at first */
	struct step step;
	struct step_relay relay;
};

struct merge {
	struct sink sink, *next;
	struct merge_options options;
	const struct input *input;
	struct process *processes, *by_pid;
	struct output_track *outputs;
	u32 spare_pids;
};

static struct merge *merge_of(struct sink *sink)
{
	return (struct merge *)sink;
}

static struct process *find_recorded(const struct merge *merge, struct process *candidate)
{
	const struct input *input = merge->input;
	struct process *found = NULL;

	for (; candidate && input_is_foreign(input); candidate = candidate->older) {
		if (!candidate->ours ||
		    !(merge->options.aligned ||
		      (candidate->first <= (u64)(input->chrome->last + input->shift) &&
		       candidate->last >= (u64)(input->chrome->first + input->shift))))
			continue;
		if (found)
			return NULL;
		found = candidate;
	}
	return found;
}

static struct process *newest_with(const struct merge *merge, u32 pid)
{
	struct process *process;

	HASH_FIND(by_pid, merge->by_pid, &pid, sizeof(pid), process);
	return process;
}

static void add_process(struct merge *merge, struct process *process)
{
	u32 pid = process->own_pid;
	struct process *older = newest_with(merge, pid);

	HASH_ADD(hh, merge->processes, key, sizeof(process->key), process);
	if ((process->same = find_recorded(merge, older)))
		return;
	if (older && merge->options.keeps_pids) {
		process->info = process_info_new(HASH_COUNT(merge->processes), pid);
		process->older = TAKE(older->older, process);
		return;
	}
	/* An input that was merged before may have any of these numbers. */
	while (newest_with(merge, pid) && pid < PID_STEP * (PID_STEPS - 1))
		pid += PID_STEP;
	process->offset = pid - process->own_pid;
	while (newest_with(merge, pid))
		pid = PID_STEP * PID_STEPS + merge->spare_pids++;
	process->info = process_info_new(HASH_COUNT(merge->processes), pid);
	HASH_ADD(by_pid, merge->by_pid, info->pid, sizeof(pid), process);
	if (older)
		process->older = TAKE(older->older, process);
}

static struct process *process_of(struct merge *merge, const struct process_info *info)
{
	const struct input *input = merge->input;
	struct process_key key;
	struct process *process;

	memset(&key, 0, sizeof(key)); /* it is hashed as bytes */
	key.run = input->run;
	key.serial = info->serial;

	HASH_FIND(hh, merge->processes, &key, sizeof(key), process);
	if (!process) {
		process = must_allocate(sizeof(*process));
		*process = (struct process){ key, .own_pid = info->pid,
					     .ours = !input_is_foreign(input), .first = ~0ULL };
		add_process(merge, process);
	}
	if (process->same) {
		process_info_add_labels(process->same->info, info->labels);
		return process->same;
	}

	const char *host = merge->options.names_hosts ? input->header.host : "";

	free((char *)TAKE(process->info->name,
			  must_format("%s%s%s", host, *host ? ": " : "", info->name)));
	process_info_set_labels(process->info, info->labels);
	return process;
}

static void describe_track(struct sink *sink, struct track *track, const struct track_info *info)
{
	struct merge *merge = merge_of(sink);
	struct process *process = track->process = process_of(merge, info->process);
	u32 tid = info->tid == process->own_pid ? process->info->pid :
		  info->tid < PID_STEP		? info->tid + process->offset :
						  info->tid;

	track_info_copy(&track->info,
			&(struct track_info){ process->info, info->tid ? tid : 0, info->name,
					      track->out ? track->info.kind : info->kind,
					      info->lacks_waits });
	if (track->out)
		merge->next->describe_track(merge->next, track->out->track, &track->info);
}

static struct track *open_track(struct sink *sink, const struct track_info *info)
{
	struct track *track = must_allocate(sizeof(*track));

	describe_track(sink, track, info);
	return track;
}

static void open_output(struct merge *merge, struct track *track, u64 time)
{
	struct track_info *info = &track->info;
	AUTO_FREE char *key = must_format("%llu %u %u %s", info->process->serial, info->kind,
					  info->tid, info->tid ? "" : info->name);
	bool is_foreign_view = input_is_foreign(merge->input) && track->process->ours;
	struct output_track *first;

	HASH_FIND_STR(merge->outputs, key, first);

	bool is_own_thread = !input_is_foreign(merge->input) && info->kind == TRACK_OF_THREAD;

	if (first && !first->in_use && !is_foreign_view &&
	    (first->time < time || info->kind == TRACK_OF_COUNTER || is_own_thread)) {
		track->seen_until = is_own_thread && first->time >= time ? first->time : 0;
		track->overlap_end = track->seen_until;
		track->sampled_until = first->last_sample;
		track->out = first;
		first->in_use = true;
		merge->next->describe_track(merge->next, first->track, info);
		return;
	}
	if (first && info->kind == TRACK_OF_THREAD) {
		info->kind = TRACK_BESIDE_THREAD;
		free((char *)TAKE(info->name, must_copy(basename(merge->input->path))));
	}
	track->out = must_allocate(sizeof(*track->out));
	*track->out =
		(struct output_track){ TAKE_POINTER(key),
				       merge->next->open_track(merge->next, info), .in_use = true };
	if (first)
		track->out->older = TAKE(first->older, track->out);
	else
		HASH_ADD_KEYPTR(hh, merge->outputs, track->out->key, strlen(track->out->key),
				track->out);
}

/* Returns the time on the common clock. Opens the output track at the first event. */
INLINE u64 shift_time(struct sink *sink, struct track *track, u64 time)
{
	time = MAX((s64)time + merge_of(sink)->input->shift, 1);
	if (!track->out)
		open_output(merge_of(sink), track, time);
	track->process->first = MIN(track->process->first, time);
	track->process->last = MAX(track->process->last, time);
	return time;
}

/* Whether an event is past the overlap. The first one reopens the slices that enclose it. */
INLINE bool is_new(struct sink *next, struct track *track, u64 time)
{
	if (time <= track->seen_until)
		return false;
	for (size_t i = 0; i < track->seen.depth; i++, track->reopened++)
		next->begin(next, track->out->track, sink_advance(&track->out->time, 0),
			    track->seen.slices[i].symbol, CUT_START);
	track->seen.depth = track->seen_until = 0;
	return true;
}

static u64 flow_of(struct sink *sink, u64 flow)
{
	return hash_mix(merge_of(sink)->input->run, flow);
}

static struct arguments renumber_flows(struct sink *sink, struct arguments rest)
{
	struct arguments copy = NO_ARGUMENTS;

	for (struct argument next; arguments_next(&rest, &next);) {
		if (next.type == ARGUMENT_FLOW)
			next.number = flow_of(sink, next.number);
		arguments_add(&copy, &next);
	}
	return copy;
}

static void step(struct sink *sink, struct track *track, struct step step)
{
	if (step.act == STEP_JOINS || step.act == STEP_CUT)
		step.time = shift_time(sink, track, step.time);
	if (step.act == STEP_CUT)
		step_relay_send(&track->relay, merge_of(sink)->next, track->out->track, step);
	else
		track->step = step;
}

INLINE void send_step(struct sink *next, struct track *track, struct step step)
{
	step.time = MAX(step.time, track->overlap_end);
	if (step.act)
		step_relay_send(&track->relay, next, track->out->track, step);
}

static void begin(struct sink *sink, struct track *track, u64 time, const struct symbol *symbol,
		  enum cut cut)
{
	struct sink *next = merge_of(sink)->next;
	struct step resumed = TAKE(track->step, NO_STEP);

	time = shift_time(sink, track, time);
	track->depth++;
	if (!is_new(next, track, time)) {
		track_state_push(&track->seen, symbol, cut);
		return;
	}
	send_step(next, track, resumed);
	next->begin(next, track->out->track, sink_advance(&track->out->time, time), symbol, cut);
}

static void end(struct sink *sink, struct track *track, u64 time, enum cut cut,
		struct arguments arguments)
{
	CLEANUP(arguments_clear) struct arguments copy = renumber_flows(sink, arguments);
	struct sink *next = merge_of(sink)->next;
	struct step suspended = TAKE(track->step, NO_STEP);

	time = shift_time(sink, track, time);
	track->depth--;
	if (!is_new(next, track, time)) {
		track_state_pop(&track->seen);
		return;
	}
	if (track->reopened > track->depth) {
		track->reopened--;
		cut |= CUT_START;
	}
	send_step(next, track, suspended);
	next->end(next, track->out->track, sink_advance(&track->out->time, time), cut, copy);
}

static void lost(struct sink *sink, struct track *track, const struct loss *loss)
{
	struct sink *next = merge_of(sink)->next;
	struct loss moved = *loss;

	moved.start = shift_time(sink, track, loss->start);
	moved.end = shift_time(sink, track, loss->end);
	if (!is_new(next, track, moved.end))
		return;
	moved.start = sink_advance(&track->out->time, moved.start);
	moved.end = sink_advance(&track->out->time, moved.end);
	next->lost(next, track->out->track, &moved);
}

static void mark(struct sink *sink, struct track *track, const struct instant *instant)
{
	struct sink *next = merge_of(sink)->next;
	struct instant moved = *instant;

	moved.time = shift_time(sink, track, instant->time);
	if (!is_new(next, track, moved.time))
		return;
	moved.arguments = renumber_flows(sink, instant->arguments);
	moved.flow = flow_of(sink, instant->flow);
	next->mark(next, track->out->track, &moved);
	arguments_clear(&moved.arguments);
}

static void count(struct sink *sink, struct track *track, u64 time, double value)
{
	struct sink *next = merge_of(sink)->next;

	time = shift_time(sink, track, time);
	next->count(next, track->out->track, time, value);
}

static void sample(struct sink *sink, struct track *track, const struct sample *sample)
{
	struct sink *next = merge_of(sink)->next;
	struct sample moved = *sample;

	if (!track->out) /* slices that are still to come may be earlier */
		open_output(merge_of(sink), track, 1);
	moved.time = shift_time(sink, track, sample->time);
	moved.count = MIN(moved.count, (moved.time - 1) / moved.period + 1);
	if (!sample_clip(&moved, track->sampled_until + 1, ~0ULL))
		return;
	track->out->last_sample = MAX(track->out->last_sample, moved.time);
	next->sample(next, track->out->track, &moved);
}

static void close_track(struct sink *sink, struct track *track)
{
	if (track->out)
		track->out->in_use = false;
	track_info_clear(&track->info);
	free(track->seen.slices);
	free(track->relay.taken);
	free(track);
}

static void destroy(struct sink *sink)
{
	struct merge *merge = merge_of(sink);
	struct process *process = merge->processes;
	struct output_track *first = merge->outputs;

	HASH_CLEAR(hh, merge->outputs);
	HASH_CLEAR(by_pid, merge->by_pid);
	HASH_CLEAR(hh, merge->processes);
	while (first) {
		for (struct output_track *out = TAKE(first, first->hh.next); out;
		     free(TAKE(out, out->older))) {
			merge->next->close_track(merge->next, out->track);
			free(out->key);
		}
	}
	while (process) {
		process_info_release(process->info);
		free(TAKE(process, process->hh.next));
	}
	free(merge);
}

struct sink *merge_new(struct sink *next, struct merge_options options)
{
	struct merge *merge = must_allocate(sizeof(*merge));

	*merge = (struct merge){ { open_track, describe_track, close_track, begin, end, lost, mark,
				   count, .destroy = destroy, .step = step, .sample = sample },
				 next,
				 options };
	return sink_complete(&merge->sink);
}

void merge_switch(struct sink *merge, const struct input *input)
{
	merge_of(merge)->input = input;
}

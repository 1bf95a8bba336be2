/*
 * Python calls, C calls, collections, imports and other tools' slices each count for a row. A wait
 * is time off the CPU for the call that encloses it. Tasks' steps only label part of their caller,
 * so all the time inside them passes on to it.
 */
#include "profile/profile.h"

#include <string.h>
#include <utlist.h>

#include "base/cleanup.h"
#include "base/memory.h"
#include "profile/rows.h"
#include "profile/samples.h"
#include "profile/track.h"

struct row *profile_row(const struct profile *profile, const struct symbol *symbol)
{
	return profile->infos[symbol->index].row;
}

const struct tree *profile_finish_tree(struct profile *profile)
{
	if (!profile_is_of_memory(profile)) {
		tree_finish(&profile->tree, TREE_BY_NAME);
		return &profile->tree;
	}
	memory_finish(&profile->memory, TREE_BY_NAME, MEMORY_LIVE);
	return &profile->memory.tree;
}

static void count_active(const struct track *track, int change)
{
	for (size_t i = 1; track && i <= track->depth; i++) {
		if (track->frames[i].kind == FRAME_CALL)
			track->frames[i].row->active += change;
	}
}

/* Recounts each row's open calls for a new track, which is rare: events come in runs. */
INLINE void switch_to(struct profile *profile, struct track *track)
{
	if (__builtin_expect(profile->current == track, 1))
		return;
	count_active(profile->current, -1);
	count_active(profile->current = track, 1);
}

INLINE void make_room(struct track *track, size_t frames)
{
	if (__builtin_expect(track->depth + frames + 1 > track->capacity, 0))
		GROW(track->frames, track->capacity, track->depth + frames + 1);
}

INLINE const struct symbol_info *info_of(struct profile *profile, const struct symbol *symbol)
{
	bool is_known =
		symbol->index < profile->info_capacity && profile->infos[symbol->index].kind;

	return __builtin_expect(is_known, 1) ? &profile->infos[symbol->index] :
					       rows_info(profile, symbol);
}

static void begin(struct sink *sink, struct track *track, u64 time, const struct symbol *symbol,
		  enum cut cut)
{
	struct profile *profile = (struct profile *)sink;

	make_room(track, 1);
	switch_to(profile, track);

	const struct symbol_info *info = info_of(profile, symbol);
	struct frame *frame = &track->frames[++track->depth];
	/* Another tool's asynchronous slices aren't on a thread. */
	enum frame_kind kind = track->tid ? info->kind : FRAME_LABEL;
	struct row *row = kind == FRAME_CALL && track->row ? track->row : info->row;

	*frame = (struct frame){ row, symbol, time, .node = frame[-1].node, .kind = kind };
	if (kind == FRAME_CALL)
		row->active++;
	if (profile->options.tree && kind != FRAME_LABEL && track->step.act != STEP_RESUMES)
		frame->node = tree_child(&profile->tree, frame->node, symbol);
	track->time = time;
	profile->first = MIN(profile->first, time);
	sink->totals.calls += symbol_is_call(symbol);
	if (__builtin_expect(track->step.act, 0))
		whole_calls_resume(profile, track, frame);
	if (__builtin_expect(is_cpu_unknown(track, symbol), 0) && kind == FRAME_CALL) {
		struct tree_node *node = node_at(profile, frame->node);

		profile->cpu_unknown = row->cpu_unknown = true;
		if (node)
			node->cpu_unknown = true;
	}
}

/* Adds the frame's time to its caller. Returns what a call or a wait adds to its row. */
INLINE struct times charge_caller(const struct frame *frame, struct frame *caller, u64 time)
{
	u64 total = time - frame->start, self = total - frame->callees;
	u64 own_waits = frame->kind == FRAME_WAIT ? self : MIN(frame->own_waits, self);

	if (frame->kind == FRAME_CALL) {
		caller->callees += total;
		caller->waits_below += own_waits + frame->waits_below;
	} else {
		caller->callees += frame->callees;
		caller->waits_below += frame->waits_below;
		caller->own_waits += own_waits;
	}
	return (struct times){ 1,     1,
			       total, total - own_waits - frame->waits_below,
			       self,  self - own_waits };
}

INLINE void add_to_node(struct tree_node *node, const struct times *times)
{
	if (!node)
		return;
	node->calls++;
	node->total += times->total;
	node->cpu += times->cpu;
}

/* For a call that has ended, and had one step. */
INLINE void add_call(struct profile *profile, const struct track *track, const struct frame *frame,
		     struct times times, enum cut cut)
{
	struct row *row = frame->row;

	histogram_add(&row->durations, times.total);
	if (__builtin_expect(times.total > profile->slow_threshold, 0) &&
	    profile->infos[frame->symbol->index].may_be_slowest) {
		struct slow_call call = { frame->start, times.total, times.cpu, 0,
					  track->pid,	track->tid,  cut };

		slowest_copy_stack(track, frame - track->frames, &call);
		slowest_keep(profile, track, call);
	}
	discount_recursion(&times, row);
	times_add(&row->times, &times);
}

static void end(struct sink *sink, struct track *track, u64 time, enum cut cut,
		struct arguments arguments)
{
	struct profile *profile = (struct profile *)sink;

	switch_to(profile, track);

	struct frame *frame = &track->frames[track->depth--];

	if (__builtin_expect(!!profile->options.on_slice, 0) && track->tid)
		profile->options.on_slice(profile->options.slice_context, &track->info,
					  track->frames, track->depth + 1, time, cut);
	if (__builtin_expect(arguments.size, 0)) {
		frame->own_waits += MIN(arguments_number(arguments, SHORT_WAITS), time);
		profile->too_deep += arguments_number(arguments, TOO_DEEP);
		if (profile->options.requests && !track->tid)
			request_table_take_slice(&profile->requests, track->pid, frame->symbol,
						 frame->start, time, cut, arguments);
	}

	struct times times = charge_caller(frame, frame - 1, time);
	struct tree_node *node = frame->kind != FRAME_LABEL ? node_at(profile, frame->node) : NULL;

	track->time = time;
	profile->last = MAX(profile->last, time);
	if (__builtin_expect(track->step.act || frame->whole, 0)) {
		whole_calls_end_step(profile, track, frame, times, cut);
		return;
	}
	add_to_node(node, &times);
	if (frame->kind == FRAME_CALL)
		add_call(profile, track, frame, times, cut);
	else if (frame->kind == FRAME_WAIT || frame->symbol->category == CATEGORY_GAP)
		times_add(&frame->row->times, &times);
}

/* What begin() and end() do, less all that a run can't have. */
static void run(struct sink *sink, struct track *track, const struct call_run *run)
{
	struct profile *profile = (struct profile *)sink;
	const bool has_tree = profile->options.tree;

	if (profile->options.by == BY_LINE || profile->options.on_slice || track->row ||
	    track->lacks_waits || !track->tid) {
		sink_run_singly(sink, track, run);
		return;
	}
	make_room(track, call_run_calls(run));
	switch_to(profile, track);

	struct frame *frame = &track->frames[track->depth];

	for (const struct call_edge *edge = run->edges; edge < run->edges + run->count; edge++) {
		const struct symbol *symbol = edge->symbol;

		if (symbol) {
			struct row *row = info_of(profile, symbol)->row;
			u32 node = has_tree ? tree_child(&profile->tree, frame->node, symbol) : 0;

			*++frame =
				(struct frame){ row, symbol, edge->time, .node = node, FRAME_CALL };
			row->active++;
			continue;
		}

		u64 total = edge->time - frame->start, self = total - frame->callees;
		struct times times = { 1, 1, total, total, self, self };

		if (has_tree)
			add_to_node(node_at(profile, frame->node), &times);
		add_call(profile, track, frame, times, CUT_NONE);
		(--frame)->callees += total;
		profile->last = MAX(profile->last, edge->time);
	}
	track->depth = frame - track->frames;
	track->time = run->edges[run->count - 1].time;
	profile->first = MIN(profile->first, run->edges->time);
	sink->totals.calls += call_run_calls(run);
}

static void visit_stack(const struct track *track, u64 now, profile_visit_fn *add, void *context)
{
	struct frame frame = track->frames[track->depth];

	count_active(track, 1);
	for (size_t depth = track->depth; depth--;) {
		struct frame caller = track->frames[depth];
		struct times times = charge_caller(&frame, &caller, now);
		u64 running = times.total;

		if (frame.kind == FRAME_CALL)
			discount_recursion(&times, frame.row);
		if (frame.whole)
			times = whole_calls_so_far(track, frame.whole, times, running, now);
		if (frame.kind == FRAME_CALL)
			add(context, frame.row, &times);
		frame = caller;
	}
}

void profile_visit_open(struct profile *profile, u64 now, profile_visit_fn *add, void *context)
{
	switch_to(profile, NULL);
	for (const struct track *track = profile->tracks; track; track = track->next) {
		visit_stack(track, MAX(now, track->time), add, context);
		whole_calls_visit_suspended(track, MAX(now, track->time), add, context);
	}
}

static void lost(struct sink *sink, struct track *track, const struct loss *loss)
{
	((struct profile *)sink)->lost_calls += loss->calls;
	((struct profile *)sink)->lost_returns += loss->returns;
}

static void mark(struct sink *sink, struct track *track, const struct instant *instant)
{
	struct profile *profile = (struct profile *)sink;

	if (profile->options.requests && !track->tid)
		request_table_take_mark(&profile->requests, track->pid, instant);
}

static void sample(struct sink *sink, struct track *track, const struct sample *sample)
{
	struct profile *profile = (struct profile *)sink;

	if (sample->memory.site) {
		if (track->memory)
			memory_take_sample(&profile->memory, track->memory, sample);
		return;
	}
	profile->sample_awaits = !track->tid;
	profile->has_steps |= !track->tid;
	profile_add_sample(profile, track->row, sample);
}

static void count(struct sink *sink, struct track *track, u64 time, double value)
{
	if (track->is_resident_size)
		memory_take_resident(track->memory, time, value);
}

/* For a track that proves to lack waits after its calls have been added to the others. */
static void forget_cpu(struct profile *profile)
{
	profile->cpu_unknown = true;
	for (struct row *row = profile->rows; row; row = row->hh.next)
		row->cpu_unknown = !row->samples;
	for (size_t i = 1; i < profile->tree.count; i++)
		profile->tree.nodes[i].cpu_unknown = !symbol_is_wait(profile->tree.nodes[i].symbol);
	for (size_t i = 0; i < profile->slow_count; i++)
		profile->slowest[i].cpu = UNKNOWN_TIME;
}

static void describe_track(struct sink *sink, struct track *track, const struct track_info *info)
{
	if (info->lacks_waits && !TAKE(track->lacks_waits, true) && track->time)
		forget_cpu((struct profile *)sink);
	if (!info->tid && info->kind != TRACK_OF_TASK) {
		track->memory =
			memory_find_process(&((struct profile *)sink)->memory, info->process);
		track->is_resident_size = !strcmp(info->name, RESIDENT_MEMORY);
	}
	track_info_copy(&track->info, info);
	if (track->row)
		rows_name_after(track->row, info);
}

static struct track *open_track(struct sink *sink, const struct track_info *info)
{
	struct profile *profile = (struct profile *)sink;
	struct track *track = must_allocate(sizeof(*track));
	enum grouping by = profile->options.by;

	track->pid = info->process->pid;
	track->tid = info->tid;
	GROW(track->frames, track->capacity, 1);
	if (track->tid && (by == BY_THREAD || by == BY_PROCESS)) {
		track->row =
			rows_find(&profile->rows,
				  must_format("%llu", by == BY_THREAD ? profile->track_count++ :
									info->process->serial));
		track->row->has_pid = true;
		track->row->pid = track->pid;
		track->row->tid = by == BY_THREAD ? track->tid : 0;
	}
	describe_track(sink, track, info);
	DL_APPEND(profile->tracks, track);
	return track;
}

static void close_track(struct sink *sink, struct track *track)
{
	struct profile *profile = (struct profile *)sink;

	switch_to(profile, NULL);
	DL_DELETE(profile->tracks, track);
	track_info_clear(&track->info);
	free(track->frames);
	free(track->suspended);
	free(track);
}

void profile_restart(struct profile *profile)
{
	rows_zero(profile->rows);
	rows_zero(profile->waits);
	rows_zero(profile->gaps);
	tree_zero(&profile->tree);
	routes_clear(&profile->requests.routes);
	profile->printer.sink.totals = (struct sink_totals){ 0 };
	profile->first = ~0ULL;
	profile->last = profile->lost_calls = profile->lost_returns = profile->too_deep = 0;
}

static void print_result(struct printer *printer)
{
	struct profile *profile = (struct profile *)printer;

	if (profile->options.print)
		profile->options.print(printer->out, profile);
}

static void clear(struct printer *printer)
{
	struct profile *profile = (struct profile *)printer;

	rows_free(profile->rows);
	rows_free(profile->waits);
	rows_free(profile->gaps);
	profile_clear_samples(profile);
	tree_clear(&profile->tree);
	request_table_clear(&profile->requests);
	memory_clear(&profile->memory);
	while (profile->slow_count)
		free(profile->slowest[--profile->slow_count].stack);
	free(profile->slowest);
	free(profile->infos);
}

struct profile *profile_new(const struct destination *to, const struct profile_options *options)
{
	struct profile *profile = must_allocate(sizeof(*profile));

	*profile = (struct profile){
		.printer = { { open_track, describe_track, close_track, begin, end, lost, mark,
			       count, .step = whole_calls_take_step, .sample = sample, .run = run },
			     .on_finish = print_result,
			     .on_destroy = clear },
		.options = *options,
		.slowest = must_allocate((options->slowest + 1) * sizeof(struct slow_call)),
		.first = ~0ULL,
		.slow_threshold = options->slowest ? 0 : ~0ULL,
	};
	if (options->tree)
		tree_init(&profile->tree);
	printer_start(&profile->printer, to);
	return profile;
}

/*
 * Estimates never go into a row or a node that has exact figures. So beside recorded calls, a
 * sample counts for lines, and for the frames that have no calls: rejected code and native code.
 */
#include "profile/samples.h"

#include "base/cleanup.h"
#include "base/memory.h"
#include "profile/rows.h"

/* Saves making a row's key for each frame. */
struct sampled_line {
	u64 key; /* a symbol's index and a line */
	struct row *row;
	UT_hash_handle hh;
};

static u64 weight_of(const struct sample *sample)
{
	return (u64)sample->count * sample->period;
}

static void add_to_row(const struct profile *profile, struct row *row, const struct sample *sample,
		       bool is_self)
{
	u64 time = weight_of(sample), cpu = sample->wait ? 0 : time;

	/* A function that recurses is in the stack more than once. */
	if (TAKE(row->last_sample, profile->sample_count) != profile->sample_count) {
		row->samples += sample->count;
		row->gil += sample->holds_gil ? time : 0;
		row->times.total += time;
		row->times.cpu += cpu;
		row->times.await += profile->sample_awaits ? time : 0;
	}
	if (profile->sample_awaits)
		return;
	row->times.self += is_self ? time : 0;
	row->times.self_cpu += is_self ? cpu : 0;
}

static char *line_key(const char *file, u32 line)
{
	return must_format("%u %s", line, file);
}

const struct row *profile_line(const struct profile *profile, const char *file, u32 line)
{
	AUTO_FREE char *key = line_key(file, line);
	struct row *row;

	HASH_FIND_STR(profile->lines, key, row);
	return row;
}

static struct row *line_row(struct profile *profile, const struct sample_frame *frame)
{
	const struct symbol *symbol = frame->symbol;
	u64 key = (u64)symbol->index << 32 | frame->line;
	struct sampled_line *known;

	HASH_FIND(hh, profile->sampled_lines, &key, sizeof(key), known);
	if (known)
		return known->row;

	struct row *row = rows_find(
		profile->options.lines ? &profile->lines : &profile->rows,
		line_key(symbol_is_python(symbol) ? symbol->file : symbol->name, frame->line));

	/* Of a function and a lambda or a comprehension in it, the function comes first. */
	if (!row->name) {
		AUTO_FREE char *title = symbol_title(symbol);

		row->symbol = symbol;
		row->line = frame->line;
		row->name = symbol_is_python(symbol) ?
				    must_format("%s:%u  %s", symbol->file, frame->line, title) :
				    TAKE_POINTER(title);
	}
	known = must_allocate(sizeof(*known));
	*known = (struct sampled_line){ key, row };
	HASH_ADD(hh, profile->sampled_lines, key, sizeof(key), known);
	return row;
}

/* Native code counts for the line that called it. */
static void add_to_lines(struct profile *profile, const struct sample *sample)
{
	size_t depth = sample->depth;

	while (depth > 1 && !symbol_is_python(sample->frames[depth - 1].symbol))
		depth--;
	for (size_t i = 0; i < depth; i++) {
		if (sample->frames[i].symbol->category != CATEGORY_NATIVE)
			add_to_row(profile, line_row(profile, &sample->frames[i]), sample,
				   i + 1 == depth);
	}
}

static void add_to_track(struct profile *profile, const struct row *exact,
			 const struct sample *sample)
{
	struct row *row = rows_find(&profile->rows, must_format("sampled %s", exact->key));

	if (!row->name || strcmp(row->name, exact->name) != 0)
		free(TAKE(row->name, must_copy(exact->name)));
	if (exact->role && !row->role)
		row->role = must_copy(exact->role);
	row->has_pid = true;
	row->pid = exact->pid;
	row->tid = exact->tid;
	add_to_row(profile, row, sample, true);
}

static void add_to_functions(struct profile *profile, const struct sample *sample)
{
	for (size_t i = 0; i < sample->depth; i++) {
		const struct symbol *symbol = sample->frames[i].symbol;

		if (symbol_is_sampled(symbol))
			add_to_row(profile, rows_info(profile, symbol)->row, sample,
				   i + 1 == sample->depth);
	}
}

static u32 add_node(struct profile *profile, u32 parent, const struct symbol *symbol,
		    const struct sample *sample)
{
	u32 index = tree_child(&profile->tree, parent, symbol);

	rows_info(profile, symbol);
	if (index == TREE_NO_NODE || symbol_is_call(symbol))
		return index;

	struct tree_node *node = &profile->tree.nodes[index];

	node->samples += sample->count;
	node->total += weight_of(sample);
	node->cpu += sample->wait ? 0 : weight_of(sample);
	return index;
}

/* A recorded call hangs from its nearest recorded caller, whatever lies between them. */
static void add_to_tree(struct profile *profile, const struct sample *sample)
{
	size_t recorded = sample->depth;
	u32 node = TREE_ROOT;

	while (recorded && !symbol_is_call(sample->frames[recorded - 1].symbol))
		recorded--;
	for (size_t i = 0; i < sample->depth && recorded < sample->depth; i++) {
		if (i >= recorded || symbol_is_call(sample->frames[i].symbol))
			node = add_node(profile, node, sample->frames[i].symbol, sample);
	}
	if (profile->sample_awaits && node != TREE_NO_NODE)
		profile->tree.nodes[node].await += weight_of(sample);
	else if (sample->wait)
		add_node(profile, node, sample->wait, sample);
}

void profile_add_sample(struct profile *profile, const struct row *track_row,
			const struct sample *sample)
{
	enum grouping by = profile->options.by;

	profile->sample_count++;
	profile->printer.sink.totals.samples += sample->count;
	profile->first = MIN(profile->first, sample_first_tick(sample));
	profile->last = MAX(profile->last, sample->time);
	if (by == BY_LINE || profile->options.lines)
		add_to_lines(profile, sample);
	if (track_row && !sample->beside_calls)
		add_to_track(profile, track_row, sample);
	if (by == BY_FUNCTION || by == BY_MODULE)
		add_to_functions(profile, sample);
	if (sample->wait && !sample->beside_calls && !profile->sample_awaits)
		add_to_row(profile, rows_of_sampled_wait(profile, sample->wait), sample, true);
	/* A recorded wait has its own node. pstats, which is by location, needs counts of calls. */
	if (profile->options.tree && by != BY_LOCATION && !(sample->wait && sample->beside_calls))
		add_to_tree(profile, sample);
}

void profile_clear_samples(struct profile *profile)
{
	struct sampled_line *known = profile->sampled_lines;

	HASH_CLEAR(hh, profile->sampled_lines);
	while (known)
		free(TAKE(known, known->hh.next));
	rows_free(profile->lines);
}

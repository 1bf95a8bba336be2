#include "profile/rows.h"

#include <string.h>

#include "base/cleanup.h"
#include "base/memory.h"

struct row *rows_find(struct row **rows, char *key)
{
	struct row *row;

	HASH_FIND_STR(*rows, key, row);
	if (row) {
		free(key);
		return row;
	}
	row = must_allocate(sizeof(*row));
	row->key = key;
	row->index = HASH_COUNT(*rows);
	HASH_ADD_KEYPTR(hh, *rows, key, strlen(key), row);
	return row;
}

static struct row *symbol_row(struct row **rows, const struct symbol *symbol, enum grouping by)
{
	struct row *row =
		rows_find(rows, by == BY_LOCATION ? must_format("%u %zu %s%s", symbol->line,
								strlen(symbol->file), symbol->file,
								symbol->name) :
						    must_format("%u", symbol->index));

	if (!row->name) {
		row->symbol = symbol;
		row->name = symbol_title(symbol);
	}
	return row;
}

static char *module_of(const struct symbol *symbol)
{
	const char *dot = strrchr(symbol->name, '.');

	if (symbol_is_sampled(symbol) && !symbol_has_file(symbol))
		return must_copy(symbol->name);
	if (symbol->category == CATEGORY_C && dot)
		return must_format("%.*s", (int)(dot - symbol->name), symbol->name);
	return *symbol->module ? must_copy(symbol->module) :
				 must_format("<%s>", category_name(symbol->category));
}

static struct symbol_info classify(struct profile *profile, const struct symbol *symbol)
{
	const struct profile_options *options = &profile->options;
	u32 category = symbol->category;
	bool is_function = symbol_is_call(symbol) || category == CATEGORY_FOREIGN;
	struct symbol_info info = { NULL, FRAME_CALL, is_function };

	if (symbol_is_wait(symbol))
		return (struct symbol_info){ symbol_row(&profile->waits, symbol, BY_FUNCTION),
					     FRAME_WAIT };
	if (category == CATEGORY_GAP)
		return (struct symbol_info){ symbol_row(&profile->gaps, symbol, BY_FUNCTION),
					     FRAME_LABEL };
	/* The slices of samples only picture them; profile_add_sample() fills in these rows. */
	if (symbol_is_sampled(symbol))
		info = (struct symbol_info){ NULL, FRAME_LABEL };
	else if (options->by == BY_LINE || (!is_function && category != CATEGORY_C &&
					    category != CATEGORY_GC && category != CATEGORY_IMPORT))
		return (struct symbol_info){ NULL, FRAME_LABEL };
	else if (symbol->caller_only)
		info.kind = FRAME_CALLER;
	if (options->slowest_of)
		info.may_be_slowest =
			(is_function || category == CATEGORY_C) &&
			symbol_judge(symbol, options->slowest_of, &(u64){ 0 }) & ROLE_WITHIN;
	if (options->by == BY_MODULE) {
		char *module = module_of(symbol);

		info.row = rows_find(&profile->rows,
				     must_format("%d %s", symbol_is_sampled(symbol), module));
		free(TAKE(info.row->name, module));
	} else if (options->by == BY_FUNCTION ||
		   (options->by == BY_LOCATION && !symbol_is_sampled(symbol))) {
		info.row = symbol_row(&profile->rows, symbol, options->by);
	}
	return info;
}

const struct symbol_info *rows_info(struct profile *profile, const struct symbol *symbol)
{
	GROW(profile->infos, profile->info_capacity, symbol->index + 1);
	if (!profile->infos[symbol->index].kind)
		profile->infos[symbol->index] = classify(profile, symbol);
	return &profile->infos[symbol->index];
}

struct row *rows_of_sampled_wait(struct profile *profile, const struct symbol *wait)
{
	struct row *row = rows_find(&profile->waits, must_format("sampled %u", wait->index));

	if (!row->name) {
		row->symbol = wait;
		row->name = symbol_title(wait);
	}
	return row;
}

void rows_zero(struct row *rows)
{
	for (struct row *row = rows; row; row = row->hh.next) {
		row->times = (struct times){ 0 };
		row->samples = row->gil = 0;
		histogram_clear(&row->durations);
	}
}

void rows_name_after(struct row *row, const struct track_info *track)
{
	free(TAKE(row->role, process_info_role(track->process)));
	free(TAKE(row->name,
		  row->tid ? must_format("%s (thread %u of %u)", track->name, row->tid, row->pid) :
			     must_format("%s (%u)", track->process->name, row->pid)));
}

void rows_free(struct row *rows)
{
	struct row *row = rows;

	HASH_CLEAR(hh, rows);
	while (row) {
		histogram_clear(&row->durations);
		free(row->name);
		free(row->role);
		free(row->key);
		free(TAKE(row, row->hh.next));
	}
}

#include "report/memory_rows.h"

#include "base/cleanup.h"
#include "base/memory.h"
#include "base/system.h"

#define QUARTER ((TREND_POINTS - 1) / 4)
#define LEAST_TREND_BYTES 2000000 /* less is only a few samples */

/* The innermost line of the user's own code, or else of any Python, is what they can change. */
static struct sample_frame charged_frame(const struct memory_site *site)
{
	struct sample_frame found = site->frames[site->depth - 1];

	for (size_t i = site->depth; i--;) {
		if (symbol_is_users(site->frames[i].symbol))
			return site->frames[i];
		if (!symbol_is_python(found.symbol) && symbol_is_python(site->frames[i].symbol))
			found = site->frames[i];
	}
	return found;
}

static char *name_of(const struct memory_site *site, struct sample_frame frame, enum grouping by)
{
	const struct symbol *outermost = site->frames->symbol, *symbol = frame.symbol;
	AUTO_FREE char *title = symbol_title(symbol);

	if (by == BY_PROCESS)
		return must_copy(site->key.process->name);
	if (by == BY_ROUTE)
		return must_copy(!symbol_has_file(outermost) &&
						 !strncmp(outermost->name, ROUTE_FRAME,
							  strlen(ROUTE_FRAME)) ?
					 outermost->name + strlen(ROUTE_FRAME) :
					 "(outside requests)");
	if (by == BY_MODULE && *symbol->module)
		return must_copy(symbol->module);
	if (by == BY_LINE && symbol_is_python(symbol))
		return must_format("%s:%u  %s", symbol->file, frame.line, title);
	return TAKE_POINTER(title);
}

static void add_site(struct memory_row *row, const struct memory_site *site,
		     enum memory_column column)
{
	const struct memory_process *process = site->key.process;
	const struct symbol *innermost = site->frames[site->depth - 1].symbol;
	double span = (double)(process->last - process->first);
	u64 middle = memory_site_live_at(site, process->first + (u64)(span / 2));

	for (u32 each = 0; each < MEMORY_COLUMNS; each++)
		row->bytes[each] += site->bytes[each];
	for (u32 i = 0; i < TREND_POINTS - 1; i++)
		row->live[i] += memory_site_live_at(
			site, process->first + (u64)(span * i / (TREND_POINTS - 1)));
	row->live[TREND_POINTS - 1] = row->bytes[MEMORY_LIVE];
	row->growth +=
		((double)site->bytes[MEMORY_LIVE] - (double)middle) * 2 * NS_PER_S / MAX(span, 1);
	if (site->bytes[column] > row->via_bytes) {
		row->via_bytes = site->bytes[column];
		row->via = innermost == row->frame.symbol ? NULL : innermost;
	}
}

static u64 least_of(const u64 *values)
{
	u64 least = *values;

	for (u32 i = 0; i <= QUARTER; i++)
		least = MIN(least, values[i]);
	return least;
}

/* The floor of each quarter is compared, since garbage comes and goes above it. */
static enum trend trend_of(const struct memory_row *row)
{
	u64 end = row->bytes[MEMORY_LIVE], most = row->bytes[MEMORY_PEAK], step = end / 10;
	u64 third = least_of(row->live + 2 * QUARTER), fourth = least_of(row->live + 3 * QUARTER);

	for (u32 i = 0; i < TREND_POINTS; i++)
		most = MAX(most, row->live[i]);
	if (most < LEAST_TREND_BYTES)
		return TREND_NONE;
	if (end < most / 4)
		return TREND_PEAK;
	if (end <= fourth + step)
		return TREND_LEVEL;
	if (fourth > third + step)
		return TREND_LEAK;
	return fourth > end / 2 ? TREND_LEVEL : TREND_RECENT;
}

static int compare_rows(const struct memory_row *a, const struct memory_row *b)
{
	int order = COMPARE(b->rank, a->rank);

	for (u32 column = 0; column < MEMORY_COLUMNS && !order; column++)
		order = COMPARE(b->bytes[column], a->bytes[column]);
	return order ? order : strcmp(a->name, b->name);
}

void memory_rows_sort(struct memory_row **rows)
{
	HASH_SORT(*rows, compare_rows);
}

struct memory_row *memory_rows(const struct memory_profile *memory, enum grouping by,
			       enum memory_column column)
{
	struct memory_row *rows = NULL, *row;

	for (const struct memory_site *site = memory->sites; site; site = site->hh.next) {
		struct sample_frame frame = charged_frame(site);
		AUTO_FREE char *name = name_of(site, frame, by);

		HASH_FIND_STR(rows, name, row);
		if (!row) {
			row = must_allocate(sizeof(*row));
			row->name = TAKE_POINTER(name);
			row->process = by == BY_PROCESS ? site->key.process : NULL;
			if (by == BY_FUNCTION || by == BY_LINE)
				row->frame =
					(struct sample_frame){ frame.symbol,
							       by == BY_LINE ? frame.line :
									       frame.symbol->line };
			HASH_ADD_KEYPTR(hh, rows, row->name, strlen(row->name), row);
		}
		add_site(row, site, column);
	}
	for (row = rows; row; row = row->hh.next) {
		row->trend = trend_of(row);
		row->rank = row->bytes[column];
	}
	memory_rows_sort(&rows);
	return rows;
}

void memory_rows_free(struct memory_row **rows)
{
	struct memory_row *row = *rows;

	HASH_CLEAR(hh, *rows);
	while (row) {
		free(row->name);
		free(TAKE(row, row->hh.next));
	}
}

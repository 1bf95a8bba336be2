#include "recorder/hottest.h"

#include <ctype.h>
#include <string.h>

#include "base/cleanup.h"
#include "base/memory.h"
#include "filter/filter.h"

#define LEAST_SHARE 0.02
#define LONGEST_PATTERN 200

static u64 calls_of(const struct file_rotation_tally *tally, const struct symbol *symbol)
{
	return symbol->index < tally->capacity ? tally->calls[symbol->index] : 0;
}

static void rank(struct hottest *hottest, struct hot_function function)
{
	for (size_t i = 0; i < hottest->count; i++) {
		if (function.calls > hottest->functions[i].calls)
			function = TAKE(hottest->functions[i], function);
	}
	if (hottest->count < MOST_HOTTEST)
		hottest->functions[hottest->count++] = function;
}

/* The pattern will be pasted into a shell, so any doubtful character becomes a wildcard. */
static void put_pattern(FILE *out, const char *text)
{
	bool is_keyword = !strcmp(text, "stdlib");

	for (size_t i = 0; text[i] && i < LONGEST_PATTERN; i++) {
		if ((text[i] & 0xc0) != 0x80)
			fputc((isalnum((u8)text[i]) || strchr("_.-<>", text[i])) &&
					      !(is_keyword && !i) ?
				      text[i] :
				      '?',
			      out);
	}
	if (!*text || strlen(text) > LONGEST_PATTERN)
		fputc('*', out);
}

static char *write_filter(const struct hottest *hottest)
{
	char *filter = NULL;
	size_t size;
	FILE *out = open_memstream(&filter, &size);

	for (size_t i = 0; out && i < hottest->count; i++) {
		fprintf(out, "%snot (module==", i ? ", " : "");
		put_pattern(out, hottest->functions[i].symbol->module);
		fputs(" and func==", out);
		put_pattern(out, hottest->functions[i].symbol->name);
		fputc(')', out);
	}
	close_file(&out);
	return filter;
}

void hottest_find(struct hottest *hottest, const struct symbols *symbols,
		  const struct file_rotation_tally *tally)
{
	struct filter_builder builder;
	struct error ignored;
	u64 total = 0, own = 0;

	*hottest = (struct hottest){ 0 };
	for (const struct symbol *symbol = NULL; (symbol = symbols_next(symbols, symbol));) {
		total += calls_of(tally, symbol);
		own += symbol->category == ORIGIN_USER ? calls_of(tally, symbol) : 0;
		if (calls_of(tally, symbol))
			rank(hottest, (struct hot_function){ symbol, calls_of(tally, symbol) });
	}
	while (hottest->count &&
	       (double)hottest->functions[hottest->count - 1].calls < LEAST_SHARE * (double)total)
		hottest->count--;
	/* The user's own functions are offered up only when there is little else to drop. */
	if (own && total - own >= MAX(total / 10, 1))
		hottest->filter = must_copy("origin==user");
	else if (hottest->count)
		hottest->filter = write_filter(hottest);
	filter_init(&builder);
	if (!hottest->filter || filter_add(&builder, hottest->filter, &ignored) < 0)
		return;
	for (const struct symbol *symbol = NULL; (symbol = symbols_next(symbols, symbol));) {
		if (calls_of(tally, symbol) && !symbol_judge(symbol, &builder.filter, &(u64){ 0 }))
			hottest->dropped += calls_of(tally, symbol);
	}
}

void hottest_clear(struct hottest *hottest)
{
	free(hottest->filter);
}

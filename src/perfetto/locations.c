#include "perfetto/locations.h"

#include "base/cleanup.h"
#include "base/memory.h"
#include "base/utf8.h"
#include "perfetto/perfetto_fields.h"

u8 *location_put(u8 *out, const struct symbol *symbol, struct written_sources *sources)
{
	out = pb_string(out, LOCATION_FILE, symbol->file);
	out = pb_string(out, LOCATION_FUNCTION, symbol->name);
	out = pb_number(out, LOCATION_LINE, symbol->line);
	if (!symbol->qualified)
		out = pb_number(out, LOCATION_IS_PLAIN, true);
	if (symbol->caller_only)
		out = pb_number(out, LOCATION_IS_CALLER_ONLY, true);
	if (symbol->is_function)
		out = pb_number(out, LOCATION_ORIGIN, symbol->origin);
	if (!symbol->source)
		return out;
	GROW(sources->by_symbol, sources->capacity, symbol->index + 1);
	return TAKE(sources->by_symbol[symbol->index], true) ?
		       out :
		       pb_string(out, LOCATION_SOURCE, symbol->source);
}

char *field_text(struct pb_span message, u32 id)
{
	struct pb_span text = pb_find(message, id).span;

	return utf8_clean_within(text.at, pb_size(text), LONGEST_TEXT);
}

const struct symbol *location_take(struct symbols *symbols, u32 category, struct pb_span title,
				   struct pb_span location)
{
	AUTO_FREE char *file = field_text(location, LOCATION_FILE);
	AUTO_FREE char *name = field_text(location, LOCATION_FUNCTION);
	size_t skip = MIN(pb_size(pb_find(location, LOCATION_FUNCTION).span) + 2, pb_size(title));
	AUTO_FREE char *module =
		utf8_clean_within(title.at + skip, MAX(pb_size(title) - skip, 1) - 1, LONGEST_TEXT);
	struct pb_field source = pb_find(location, LOCATION_SOURCE);
	bool sampled = category == CATEGORY_SAMPLE;
	const struct symbol *symbol = symbols_intern(
		symbols,
		&(struct symbol){ 0, pb_find(location, LOCATION_LINE).number, category, file, name,
				  module, 0, !pb_find(location, LOCATION_IS_PLAIN).number,
				  .caller_only = pb_find(location, LOCATION_IS_CALLER_ONLY).number,
				  .is_function = sampled,
				  .origin = sampled ? pb_find(location, LOCATION_ORIGIN).number %
							      ORIGIN_COUNT :
						      0 });

	if (source.id)
		symbol_set_source(symbol, utf8_clean_within(source.span.at, pb_size(source.span),
							    LONGEST_SOURCE));
	return symbol;
}

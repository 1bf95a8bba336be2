#include "decode/internal.h"

#define MAX_SYMBOL_BYTES (512 << 20)
/* The bridge numbers functions in order. An id far ahead is false, and would cost us memory. */
#define MAX_SKIPPED_IDS 65536

const struct symbol *functions_intern(struct decoder *decoder, struct symbol symbol,
				      const u8 *const *texts, const u32 *lengths)
{
	AUTO_FREE char *file = utf8_clean(texts[TEXT_FILE], lengths[TEXT_FILE]);
	AUTO_FREE char *name = utf8_clean(texts[TEXT_NAME], lengths[TEXT_NAME]);
	AUTO_FREE char *module = utf8_clean(texts[TEXT_MODULE], lengths[TEXT_MODULE]);
	AUTO_FREE char *with_line = symbol_name_with_line(name, symbol.line);
	AUTO_FREE char *c_name = NULL;

	symbol.file = file;
	symbol.name = with_line;
	symbol.module = module;
	if (symbol.category == ORIGIN_C) {
		c_name = must_format("%s%s%s", module, *module ? "." : "", name);
		symbol = (struct symbol){ 0, 0, CATEGORY_C, "", c_name, "" };
	}
	return decoder->symbols->bytes < MAX_SYMBOL_BYTES ?
		       symbols_intern(decoder->symbols, &symbol) :
		       symbols_find(decoder->symbols, &symbol);
}

static char *source_key(const struct process *process, u32 uid, const char *file)
{
	return must_format("%llu %u %s", process->info->serial, uid, file);
}

static struct cell read_cell(struct decoder *decoder, const struct process *process,
			     const char *file)
{
	struct decoder_host *host = decoder->host;
	struct reader reader = { &process->layout, host->open_memory((pid_t)process->pid, false) };
	struct cell cell = { 0 };

	if (process_is_current(decoder, process))
		cell = host->read_cell(host, reader, process->runtime, file,
				       decoder->options.settings.embed_source);
	host->close(&reader.memory);
	return cell;
}

const struct symbol *functions_intern_python(struct decoder *decoder, const struct process *process,
					     struct symbol symbol, const u8 *const *texts,
					     const u32 *lengths)
{
	AUTO_FREE char *file = utf8_clean(texts[TEXT_FILE], lengths[TEXT_FILE]);
	bool may_be_cell = decoder->host->read_cell &&
			   (strstr(file, "/ipykernel_") || strstr(file, "<ipython-input-"));
	struct cell cell = may_be_cell ? read_cell(decoder, process, file) : (struct cell){ 0 };

	if (!cell.number)
		return functions_intern(decoder, symbol, texts, lengths);

	AUTO_FREE char *name = must_format(CELL_PREFIX "%llu]", cell.number);
	AUTO_FREE char *key = source_key(process, 0, name);

	excerpts_keep(&decoder->excerpts, key, cell.source);
	return functions_intern(decoder, symbol,
				(const u8 *[]){ (u8 *)name, texts[TEXT_NAME], (u8 *)name },
				(u32[]){ strlen(name), lengths[TEXT_NAME], strlen(name) });
}

const struct symbol *functions_label(struct decoder *decoder, enum category category,
				     const char *name, const char *generic)
{
	const struct symbol *known = symbols_find_label(decoder->symbols, category, name);

	if (known)
		return known;
	if (decoder->event_names == MAX_LABELS) {
		decoder->outcome->too_many_labels = true;
		return symbols_label(decoder->symbols, category, generic);
	}
	decoder->event_names++;
	return symbols_label(decoder->symbols, category, name);
}

const struct symbol *functions_symbol(const struct process *process, u32 id)
{
	return id < process->functions->capacity ? process->functions->entries[id].symbol : NULL;
}

void functions_embed_source(struct decoder *decoder, const struct process *process,
			    const struct symbol *symbol, const struct owner *owner)
{
	struct outcome *outcome = decoder->outcome;

	if (!decoder->options.settings.embed_source || outcome->sources_timed_out ||
	    symbol->source || !symbol_is_python(symbol) || *symbol->file == '<')
		return;
	if (excerpts_are_full(&decoder->excerpts)) {
		outcome->sources_over_limit++;
		return;
	}

	bool is_cell = file_is_cell(symbol->file);
	AUTO_FREE char *key = source_key(process,
					 is_cell ? 0 :
					 owner	 ? owner->uid :
						   ~0U,
					 symbol->file);
	const struct excerpt_file *file = excerpts_find(&decoder->excerpts, key);

	if (!file && !is_cell) {
		char *text = NULL;
		int result = decoder->host->read_source(decoder->host, process->pid,
							MAX(process->execed, process->started),
							owner, symbol->file, &text);

		outcome->sources_timed_out = result == -ETIMEDOUT;
		file = excerpts_keep(&decoder->excerpts, key, text);
	}
	excerpts_attach(&decoder->excerpts, symbol, file ? file->text : NULL);
	outcome->missing_sources += !symbol->source;
}

/* Makes room for `id`. False if all tables together are at their limit. */
static bool grow_table(struct decoder *decoder, struct function_table *table, u32 id)
{
	size_t others = decoder->function_entries - table->capacity;

	if (id >= table->capacity && others + id < MAX_FUNCTION_ENTRIES)
		GROW(table->entries, table->capacity, id + 1);
	decoder->function_entries = others + table->capacity;
	return id < table->capacity;
}

void functions_take(struct decoder *decoder, struct process *process, const struct record *record)
{
	const struct function_record *function = (const void *)record;
	bool shared = decoder->options.source_traits(function->source)->shared_function_ids;
	struct function_table *table =
		shared ? &decoder->shared_functions : &process->own_functions;
	const u32 *lengths = function->lengths, id = record->value;
	size_t size =
		offsetof(struct function_record, bytes) + lengths[0] + lengths[1] + lengths[2];

	if ((!shared && id > table->received + MAX_SKIPPED_IDS) || id >= ID_UNNAMED ||
	    function->origin > ORIGIN_C || size > decoder->record_size)
		return;

	const u8 *bytes = function->bytes;
	const u8 *texts[] = { bytes, bytes + lengths[0], bytes + lengths[0] + lengths[1] };
	struct symbol wanted = { 0, function->line, function->origin, .matches = function->matches,
				 .qualified = function->qualified };

	/* A traced process could claim to match rules that don't exist. */
	if (decoder->filter->rule_count < FILTER_RULES)
		wanted.matches &= (1ULL << decoder->filter->rule_count) - 1;
	table->received++;
	if (!grow_table(decoder, table, id))
		return;

	const struct symbol *symbol =
		functions_intern_python(decoder, process, wanted, texts, lengths);

	table->entries[id] = (struct function_entry){ symbol, .hidden = !function->shown };
	if (function->shown && symbol)
		functions_embed_source(decoder, process, symbol, &function->owner);
}

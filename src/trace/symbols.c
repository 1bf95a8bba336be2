#include "trace/symbols.h"

#include <string.h>
#include <uthash.h>

#include "base/cleanup.h"
#include "base/memory.h"
#include "base/utf8.h"
#include "paths.h"

struct symbol_entry {
	struct symbol symbol;
	UT_hash_handle hh;
	size_t size;
	char key[]; /* the numbers, and the three strings */
};

const char *category_name(u32 category)
{
#define NAME(category, name, kind) name,
	static const char *const names[] = { [CATEGORY_MARK] = "mark",
					     EACH_CATEGORY(NAME) "foreign" };

	return category < ORIGIN_COUNT ? origin_name(category) : names[category];
}

static bool is_anonymous(const char *name, size_t length)
{
	static const char *const kinds[] = { "<lambda>", "<genexpr>", "<listcomp>", "<setcomp>",
					     "<dictcomp>" };
	const char *plain = memrchr(name, '<', length);

	for (size_t i = 0; plain && i < ARRAY_SIZE(kinds); i++) {
		if (plain + strlen(kinds[i]) == name + length &&
		    !strncmp(plain, kinds[i], strlen(kinds[i])))
			return true;
	}
	return false;
}

char *symbol_name_with_line(const char *name, u32 line)
{
	size_t length = strlen(name);

	return is_anonymous(name, length) && length + sizeof(":4294967295") <= LONGEST_TEXT ?
		       must_format("%s:%u", name, line) :
		       must_copy(name);
}

size_t symbol_name_length(const struct symbol *symbol)
{
	const char *name = symbol->name, *colon = strrchr(name, ':');

	return colon && is_anonymous(name, colon - name) ? (size_t)(colon - name) : strlen(name);
}

int symbol_compare(const struct symbol *a, const struct symbol *b)
{
	int order = strcmp(a->name, b->name);

	order = order ? order : strcmp(a->module, b->module);
	order = order ? order : strcmp(a->file, b->file);
	order = order ? order : COMPARE(a->line, b->line);
	order = order ? order : COMPARE(a->caller_only, b->caller_only);
	return order ? order : COMPARE(a->is_function, b->is_function);
}

const char *symbol_category(const struct symbol *symbol)
{
	return symbol->category == CATEGORY_FOREIGN ? symbol->module :
						      category_name(symbol->category);
}

void symbol_set_source(const struct symbol *symbol, char *source)
{
	if (symbol->source)
		free(source);
	else /* the flight recorder's thread may be reading it */
		__atomic_store_n(&((struct symbol *)symbol)->source, source, __ATOMIC_RELEASE);
}

char *symbol_title(const struct symbol *symbol)
{
	return symbol_has_file(symbol) ? must_format("%s (%s)", symbol->name, symbol->module) :
					 must_copy(symbol->name);
}

char *symbol_line(const struct symbol *symbol)
{
	char *name = symbol_title(symbol);

	utf8_replace_controls(name, false);
	return name;
}

static void set_text(struct text *text, const char *start, size_t size)
{
	for (size_t i = 0; i < size; i++)
		text_add_byte(text, start[i]);
}

/* Earlier releases stored a path as it was typed, and most likely in this directory. */
static void resolve_file(struct function *function)
{
	const struct text *file = &function->texts[TEXT_FILE];
	bool relative = path_may_be_relative(file) && text_ends(file, file->length, ".py") &&
			function->origin == ORIGIN_USER;
	AUTO_FREE char *here = relative ? getcwd(NULL, 0) : NULL;
	struct text folder = { 0 };

	if (here)
		set_text(&folder, here, strlen(here));
	path_resolve(function, &folder);
}

u32 symbol_judge(const struct symbol *symbol, const struct filter *filter, u64 *matches)
{
	const char *dot = symbol->category == CATEGORY_C ? strrchr(symbol->name, '.') : NULL;
	const char *name = dot ? dot + 1 : symbol->name;
	struct function function = {
		.line = symbol->line,
		.origin = symbol_is_call(symbol) ? symbol->category :
			  symbol->is_function	 ? symbol->origin :
						   ORIGIN_LIBRARY,
		.qualified = symbol->qualified || !symbol_is_python(symbol),
	};

	set_text(&function.texts[TEXT_FILE], symbol->file, strlen(symbol->file));
	set_text(&function.texts[TEXT_NAME], name,
		 symbol->name + symbol_name_length(symbol) - name);
	resolve_file(&function);
	set_text(&function.texts[TEXT_MODULE], dot ? symbol->name : symbol->module,
		 dot ? (size_t)(dot - symbol->name) : strlen(symbol->module));
	filter_judge(filter, &function);
	*matches = function.matches;
	return function.roles;
}

static struct symbol_entry *entry_new(const struct symbol *wanted)
{
	size_t file = strlen(wanted->file) + 1, name = strlen(wanted->name) + 1;
	size_t module = strlen(wanted->module) + 1;
	u64 numbers[] = { wanted->line,
			  wanted->origin << 16 | wanted->category << 2 | wanted->is_function << 1 |
				  wanted->caller_only,
			  wanted->matches };
	size_t size = sizeof(numbers) + file + name + module;
	struct symbol_entry *entry = must_allocate(sizeof(*entry) + size);
	char *strings = mempcpy(entry->key, numbers, sizeof(numbers));

	entry->symbol = *wanted;
	entry->symbol.source = NULL;
	entry->symbol.file = memcpy(strings, wanted->file, file);
	entry->symbol.name = memcpy(strings + file, wanted->name, name);
	entry->symbol.module = memcpy(strings + file + name, wanted->module, module);
	entry->size = size;
	return entry;
}

static const struct symbol *find(const struct symbols *symbols, const struct symbol_entry *entry)
{
	struct symbol_entry *known;

	HASH_FIND(hh, symbols->entries, entry->key, entry->size, known);
	return known ? &known->symbol : NULL;
}

const struct symbol *symbols_find(const struct symbols *symbols, const struct symbol *wanted)
{
	AUTO_FREE struct symbol_entry *entry = entry_new(wanted);

	return find(symbols, entry);
}

const struct symbol *symbols_intern(struct symbols *symbols, const struct symbol *wanted)
{
	struct symbol_entry *entry = entry_new(wanted);
	const struct symbol *known = find(symbols, entry);

	if (known) {
		free(entry);
		return known;
	}
	entry->symbol.index = symbols->count++;
	symbols->bytes += sizeof(*entry) + entry->size;
	HASH_ADD(hh, symbols->entries, key, entry->size, entry);
	return &entry->symbol;
}

const struct symbol *symbols_caller(struct symbols *symbols, const struct symbol *symbol)
{
	struct symbol wanted = *symbol;

	wanted.caller_only = true;
	return symbols_intern(symbols, &wanted);
}

#define LABEL(kind, text, own) \
	(&(struct symbol){ .category = (kind), .file = "", .name = (text), .module = (own) })

const struct symbol *symbols_label(struct symbols *symbols, enum category category,
				   const char *name)
{
	return symbols_intern(symbols, LABEL(category, name, ""));
}

const struct symbol *symbols_foreign(struct symbols *symbols, const char *category,
				     const char *name)
{
	return symbols_intern(symbols, LABEL(CATEGORY_FOREIGN, name, category));
}

const struct symbol *symbols_find_label(const struct symbols *symbols, enum category category,
					const char *name)
{
	return symbols_find(symbols, LABEL(category, name, ""));
}

const struct symbol *symbols_next(const struct symbols *symbols, const struct symbol *symbol)
{
	return symbol ? ((const struct symbol_entry *)symbol)->hh.next :
			(const void *)symbols->entries;
}

void symbols_clear(struct symbols *symbols)
{
	struct symbol_entry *entry = symbols->entries, *next;

	HASH_CLEAR(hh, symbols->entries);
	for (; entry; entry = next) {
		next = entry->hh.next;
		free((char *)entry->symbol.source);
		free(entry);
	}
	*symbols = (struct symbols){ 0 };
}

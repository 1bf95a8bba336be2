#include "trace/symbols.h"

#include <string.h>
#include <uthash.h>

#include "base/memory.h"

struct symbol_entry {
	struct symbol symbol;
	UT_hash_handle hh;
	char key[]; /* line, origin, and the three strings */
};

const struct symbol *symbols_intern(struct symbols *symbols, const struct symbol *wanted)
{
	size_t file = strlen(wanted->file) + 1, name = strlen(wanted->name) + 1;
	size_t module = strlen(wanted->module) + 1;
	u32 numbers[] = { wanted->line, wanted->origin };
	size_t size = sizeof(numbers) + file + name + module;
	struct symbol_entry *entry = must_allocate(sizeof(*entry) + size), *known;
	char *strings = mempcpy(entry->key, numbers, sizeof(numbers));

	entry->symbol = *wanted;
	entry->symbol.file = memcpy(strings, wanted->file, file);
	entry->symbol.name = memcpy(strings + file, wanted->name, name);
	entry->symbol.module = memcpy(strings + file + name, wanted->module, module);

	HASH_FIND(hh, symbols->entries, entry->key, size, known);
	if (known) {
		free(entry);
		return &known->symbol;
	}
	entry->symbol.index = symbols->count++;
	HASH_ADD(hh, symbols->entries, key, size, entry);
	return &entry->symbol;
}

void symbols_clear(struct symbols *symbols)
{
	struct symbol_entry *entry = symbols->entries, *next;

	HASH_CLEAR(hh, symbols->entries);
	for (; entry; entry = next) {
		next = entry->hh.next;
		free(entry);
	}
	symbols->count = 0;
}

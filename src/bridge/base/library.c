#include "bridge/base/library.h"

#include <linux/auxvec.h>

#define GNU_HASH 0x6ffffef5
#define GNU_RELRO 0x6474e552

static void read_dynamic(struct library *library, const Elf64_Dyn *entry)
{
	u64 relative = 0;

	for (; entry->d_tag; entry++) {
		u64 value = entry->d_un.d_val;
		/* glibc has relocated these, unless the section is read-only. musl never does. */
		void *address = (void *)(value < library->start ? library->base + value : value);

		if (entry->d_tag == DT_SYMTAB)
			library->symbols = address;
		else if (entry->d_tag == DT_STRTAB)
			library->strings = address;
		else if (entry->d_tag == GNU_HASH)
			library->gnu_hash = address;
		else if (entry->d_tag == DT_HASH)
			library->hash = address;
		else if (entry->d_tag == DT_RELA || entry->d_tag == DT_JMPREL)
			library->relocations[entry->d_tag == DT_JMPREL].entries = address;
		else if (entry->d_tag == DT_RELASZ || entry->d_tag == DT_PLTRELSZ)
			library->relocations[entry->d_tag == DT_PLTRELSZ].count =
				value / sizeof(Elf64_Rela);
		else if (entry->d_tag == DT_RELACOUNT)
			relative = value;
	}
	relative = MIN(relative, library->relocations[0].count); /* they name no symbol */
	library->relocations[0].entries += relative;
	library->relocations[0].count -= relative;
}

struct library library_read(const struct listed_library *listed)
{
	struct library library = { listed->base, ~0ULL, .segments = listed->segments,
				   listed->segment_count };
	const Elf64_Dyn *dynamic = NULL;
	u64 page_size = api.getauxval(AT_PAGESZ);

	for (u32 i = 0; i < listed->segment_count; i++) {
		const Elf64_Phdr *segment = &listed->segments[i];
		u64 start = listed->base + segment->p_vaddr, end = start + segment->p_memsz;

		if (segment->p_type == PT_LOAD) {
			library.start = MIN(library.start, start);
			library.end = MAX(library.end, end);
		} else if (segment->p_type == PT_DYNAMIC) {
			dynamic = (const void *)start;
		} else if (segment->p_type == GNU_RELRO) {
			library.read_only_start = start & -page_size;
			library.read_only_end = end & -page_size;
		}
	}
	if (dynamic)
		read_dynamic(&library, dynamic);
	return library;
}

static const Elf64_Sym *symbol_if(const struct library *library, u32 index, const char *name,
				  u32 type)
{
	const Elf64_Sym *symbol = &library->symbols[index];

	return symbol->st_shndx && ELF64_ST_TYPE(symbol->st_info) == type &&
			       equal(library->strings + symbol->st_name, name) ?
		       symbol :
		       NULL;
}

const Elf64_Sym *library_symbol(const struct library *library, const char *name, u32 type)
{
	const u32 *table = library->gnu_hash;
	const Elf64_Sym *found = NULL;
	u32 hash = 5381;

	for (u32 i = 0; !table && library->hash && i < library->hash[1] && !found; i++)
		found = symbol_if(library, i, name, type);
	if (!table || !table[0])
		return found;
	for (const char *at = name; *at; at++)
		hash = hash * 33 + (u8)*at;

	const u32 *buckets = table + 4 + 2 * (u64)table[2], *chains = buckets + table[0];

	for (u32 i = buckets[hash % table[0]]; i >= MAX(table[1], 1) && !found;
	     i = chains[i - table[1]] & 1 ? 0 : i + 1)
		found = symbol_if(library, i, name, type);
	return found;
}

/* Undefined symbols come before the hashed ones. */
bool library_imports(const struct library *library, const char *name)
{
	const u32 *table = library->gnu_hash ?: library->hash;

	for (u32 i = 0; table && i < table[1]; i++) {
		if (!library->symbols[i].st_shndx &&
		    equal(library->strings + library->symbols[i].st_name, name))
			return true;
	}
	return false;
}

/*
 * The loader's lock is held during dl_iterate_phdr(), so no library is unmapped. But a library is
 * listed before it is relocated, so only those are changed that were listed before a call of
 * dladdr(), which waits for any dlopen() to end.
 *
 * Another thread may hold that lock while it waits for the GIL, as threadpoolctl's does, so the GIL
 * is given up first. A fork would then leave the child with the lock taken, so forks wait.
 */
#include "bridge/base/got.h"

#include <linux/auxvec.h>
#include <linux/elf.h>

#if defined(__x86_64__)
#define POINTER 1
#define GLOBAL_DATA 6
#define JUMP_SLOT 7
#else
#define POINTER 257
#define GLOBAL_DATA 1025
#define JUMP_SLOT 1026
#endif

#define GNU_HASH 0x6ffffef5
#define GNU_RELRO 0x6474e552
#define LONGEST_FORK_WAIT_NS 1000000000

/* struct dl_phdr_info */
struct listed_object {
	u64 base;
	const char *name;
	const Elf64_Phdr *segments;
	u16 segment_count;
	u64 loads, unloads;
};

struct object {
	u64 base, start, end, read_only_start, read_only_end;
	const Elf64_Phdr *segments;
	u16 segment_count;
	const Elf64_Sym *symbols;
	const char *strings;
	const u32 *gnu_hash, *hash;
	struct {
		const Elf64_Rela *entries;
		u64 count;
	} relocations[2];
};

struct pass {
	struct got_progress *progress;
	struct import *imports;
	u32 count;
	bool restores;
	u32 index, listed;
	u64 unloads;
	struct object program;
	int (*dladdr)(const void *, void *);
	struct imports_result result;
};

static u64 page_size;
static u32 scans; /* that are under way */
static bool holds_forks;

static void read_dynamic(struct object *object, const Elf64_Dyn *entry)
{
	u64 relative = 0;

	for (; entry->d_tag; entry++) {
		u64 value = entry->d_un.d_val;
		/* glibc has relocated these, unless the section is read-only. musl never does. */
		void *address = (void *)(value < object->start ? object->base + value : value);

		if (entry->d_tag == DT_SYMTAB)
			object->symbols = address;
		else if (entry->d_tag == DT_STRTAB)
			object->strings = address;
		else if (entry->d_tag == GNU_HASH)
			object->gnu_hash = address;
		else if (entry->d_tag == DT_HASH)
			object->hash = address;
		else if (entry->d_tag == DT_RELA || entry->d_tag == DT_JMPREL)
			object->relocations[entry->d_tag == DT_JMPREL].entries = address;
		else if (entry->d_tag == DT_RELASZ || entry->d_tag == DT_PLTRELSZ)
			object->relocations[entry->d_tag == DT_PLTRELSZ].count =
				value / sizeof(Elf64_Rela);
		else if (entry->d_tag == DT_RELACOUNT)
			relative = value;
	}
	relative = MIN(relative, object->relocations[0].count); /* they name no symbol */
	object->relocations[0].entries += relative;
	object->relocations[0].count -= relative;
}

static struct object read_object(const struct listed_object *listed)
{
	struct object object = { listed->base, ~0ULL, .segments = listed->segments,
				 listed->segment_count };
	const Elf64_Dyn *dynamic = NULL;

	for (u32 i = 0; i < listed->segment_count; i++) {
		const Elf64_Phdr *segment = &listed->segments[i];
		u64 start = listed->base + segment->p_vaddr, end = start + segment->p_memsz;

		if (segment->p_type == PT_LOAD) {
			object.start = MIN(object.start, start);
			object.end = MAX(object.end, end);
		} else if (segment->p_type == PT_DYNAMIC) {
			dynamic = (const void *)start;
		} else if (segment->p_type == GNU_RELRO) {
			object.read_only_start = start & -page_size;
			object.read_only_end = end & -page_size;
		}
	}
	if (dynamic)
		read_dynamic(&object, dynamic);
	return object;
}

static bool holds(const struct object *object, const void *address)
{
	return (u64)address >= object->start && (u64)address < object->end;
}

static void *address_if_named(const struct object *object, u32 index, const char *name)
{
	const Elf64_Sym *symbol = &object->symbols[index];

	return symbol->st_shndx && ELF64_ST_TYPE(symbol->st_info) == STT_FUNC &&
			       equal(object->strings + symbol->st_name, name) ?
		       (void *)(object->base + symbol->st_value) :
		       NULL;
}

/* dlsym() may give the program's own stub for an import, which would lead back to us. */
static void *find_definition(const struct object *object, const char *name)
{
	const u32 *table = object->gnu_hash;
	void *found = NULL;
	u32 hash = 5381;

	for (u32 i = 0; !table && object->hash && i < object->hash[1] && !found; i++)
		found = address_if_named(object, i, name);
	if (!table || !table[0])
		return found;
	for (const char *at = name; *at; at++)
		hash = hash * 33 + (u8)*at;

	const u32 *buckets = table + 4 + 2 * (u64)table[2], *chains = buckets + table[0];

	for (u32 i = buckets[hash % table[0]]; i >= MAX(table[1], 1) && !found;
	     i = chains[i - table[1]] & 1 ? 0 : i + 1)
		found = address_if_named(object, i, name);
	return found;
}

static int list_object(const struct listed_object *listed, size_t size, struct pass *pass)
{
	struct object object = read_object(listed);

	if (!pass->listed++)
		pass->program = object;
	pass->unloads = listed->unloads;
	if (!object.symbols || !object.strings)
		return 0;
	for (struct import *import = pass->imports; import < pass->imports + pass->count; import++)
		import->real = import->real ?: find_definition(&object, import->name);
	if (!pass->dladdr)
		pass->dladdr = find_definition(&object, "dladdr");
	return 0;
}

/* A variable that starts as the function's address, as in a library's table of allocators. */
static bool is_variable(const struct object *object, const Elf64_Rela *relocation)
{
	if (ELF64_R_TYPE(relocation->r_info) != POINTER || relocation->r_addend ||
	    relocation->r_offset % sizeof(void *))
		return false;
	for (u32 i = 0; i < object->segment_count; i++) {
		const Elf64_Phdr *segment = &object->segments[i];

		if (segment->p_type == PT_LOAD &&
		    relocation->r_offset - segment->p_vaddr < segment->p_memsz)
			return segment->p_flags & PF_W;
	}
	return false;
}

static const struct import *import_of(const struct pass *pass, const struct object *object,
				      const Elf64_Rela *relocation)
{
	u32 type = ELF64_R_TYPE(relocation->r_info);
	bool is_slot = type == GLOBAL_DATA || type == JUMP_SLOT || is_variable(object, relocation);

	for (u32 i = 0; is_slot && i < pass->count; i++) {
		if (equal(object->strings +
				  object->symbols[ELF64_R_SYM(relocation->r_info)].st_name,
			  pass->imports[i].name))
			return pass->imports[i].real ? &pass->imports[i] : NULL;
	}
	return NULL;
}

/* One that hasn't been called yet leads to the library's own stub. */
static bool leads_to_real(const struct pass *pass, const struct object *object,
			  const Elf64_Rela *relocation, const struct import *import)
{
	void *value = *(void **)(object->base + relocation->r_offset);
	const Elf64_Sym *symbol = &object->symbols[ELF64_R_SYM(relocation->r_info)];

	return value == import->real ||
	       (import->role != IMPORT_BOUND && ELF64_R_TYPE(relocation->r_info) == JUMP_SLOT &&
		holds(object, value) && (!symbol->st_shndx || holds(object, import->real)));
}

static bool write_slot(const struct object *object, void **slot, void *old, void *value)
{
	bool is_read_only =
		(u64)slot >= object->read_only_start && (u64)slot < object->read_only_end;
	void *page = (void *)((u64)slot & -page_size);
	static bool is_writing; /* musl holds no lock for us, and two tables may share a page */

	while (__atomic_exchange_n(&is_writing, true, __ATOMIC_ACQUIRE))
		yield_cpu();

	bool can_write = !is_read_only || set_writable(page, page_size, true);

	/* The program may set a variable meanwhile. A slot that the loader has just bound is ours.
	 */
	if (can_write && old)
		__atomic_compare_exchange_n(slot, &old, value, false, __ATOMIC_RELEASE,
					    __ATOMIC_RELAXED);
	else if (can_write)
		__atomic_store_n(slot, value, __ATOMIC_RELEASE);
	if (can_write && is_read_only)
		set_writable(page, page_size, false);
	__atomic_store_n(&is_writing, false, __ATOMIC_RELEASE);
	return can_write;
}

#define FOR_EACH_RELOCATION(relocation, object)                                                 \
	for (u32 table = 0; table < 2; table++)                                                 \
		for (const Elf64_Rela *(relocation) = (object)->relocations[table].entries;     \
		     (relocation) <                                                             \
		     (object)->relocations[table].entries + (object)->relocations[table].count; \
		     (relocation)++)

/* Its own, or another tool's. The program's stub for an import leads to a slot that we do change.
 */
static bool has_other_allocator(const struct pass *pass, const struct object *object)
{
	FOR_EACH_RELOCATION(relocation, object) {
		const struct import *import = import_of(pass, object, relocation);
		void *value = import ? *(void **)(object->base + relocation->r_offset) : NULL;

		if (import && import->role == IMPORT_ALLOCATES &&
		    !is_variable(object, relocation) && value != import->ours &&
		    !holds(&pass->program, value) &&
		    !leads_to_real(pass, object, relocation, import))
			return true;
	}
	return false;
}

static void change_slot(struct pass *pass, const struct object *object,
			const Elf64_Rela *relocation)
{
	const struct import *import = import_of(pass, object, relocation);
	void **slot = (void **)(object->base + relocation->r_offset);

	if (!import || (import->role == IMPORT_MAPS &&
			(holds(object, pass->imports->real) || holds(object, api.PyMem_Malloc))))
		return;
	if (pass->restores && *slot == import->ours)
		write_slot(object, slot, import->ours, import->real);
	else if (!pass->restores && leads_to_real(pass, object, relocation, import))
		pass->result.is_incomplete |= !write_slot(
			object, slot, is_variable(object, relocation) ? import->real : NULL,
			import->ours);
	if (import == pass->imports && !is_variable(object, relocation) && *slot == import->ours &&
	    !pass->result.first_slot &&
	    (holds(object, api.PyMem_Malloc) || object->start == pass->program.start))
		pass->result.first_slot = slot;
}

/* Far quicker than going through its relocations. Undefined symbols come before the hashed ones. */
static bool imports_name(const struct object *object, const char *name)
{
	const u32 *table = object->gnu_hash ?: object->hash;

	for (u32 i = 0; table && i < table[1]; i++) {
		if (!object->symbols[i].st_shndx &&
		    equal(object->strings + object->symbols[i].st_name, name))
			return true;
	}
	return false;
}

static int change_object(const struct listed_object *listed, size_t size, struct pass *pass)
{
	pass->result.is_stale = listed->unloads != pass->unloads || pass->index == pass->listed;
	if (pass->result.is_stale)
		return 1;
	if (pass->index++ < pass->progress->redirected)
		return 0;

	struct object object = read_object(listed);

	if (!object.symbols || !object.strings)
		return 0;
	if (pass->imports->role == IMPORT_REQUIRED &&
	    (holds(&object, api.PyMem_Malloc) || !imports_name(&object, pass->imports->name)))
		return 0;
	if (!pass->restores && pass->imports->role == IMPORT_ALLOCATES &&
	    has_other_allocator(pass, &object)) {
		pass->result.is_incomplete = true;
		return 0;
	}
	FOR_EACH_RELOCATION(relocation, &object)
		change_slot(pass, &object, relocation);
	return 0;
}

static void wait_for_scan(void)
{
	for (u64 deadline = 0; __atomic_load_n(&scans, __ATOMIC_ACQUIRE); yield_cpu()) {
		u64 now = read_kernel_clock();

		deadline = deadline ? deadline : now + LONGEST_FORK_WAIT_NS;
		if (now >= deadline)
			return;
	}
}

static struct imports_result run_pass(struct got_progress *progress, struct import *imports,
				      u32 count, bool restores)
{
	struct pass pass = { progress, imports, count, restores };
	const void *found[4];

	page_size = api.getauxval(AT_PAGESZ);
	if (!holds_forks && api.register_atfork)
		holds_forks = !api.register_atfork(wait_for_scan, NULL, NULL, NULL);
	__atomic_add_fetch(&scans, 1, __ATOMIC_SEQ_CST);

	void *state = api.PyEval_SaveThread();

	api.dl_iterate_phdr(list_object, &pass);
	if (restores || pass.unloads != progress->unloads)
		progress->redirected = 0;
	if (pass.dladdr && pass.listed > progress->redirected)
		pass.dladdr(pass.dladdr, found);
	if (pass.dladdr)
		api.dl_iterate_phdr(change_object, &pass);
	*progress = (struct got_progress){ restores ? 0 : pass.index, pass.unloads };
	__atomic_sub_fetch(&scans, 1, __ATOMIC_RELEASE);
	api.PyEval_RestoreThread(state);
	return pass.result;
}

struct imports_result got_redirect(struct got_progress *progress, struct import *imports, u32 count)
{
	return run_pass(progress, imports, count, false);
}

void got_restore(struct got_progress *progress, struct import *imports, u32 count)
{
	run_pass(progress, imports, count, true);
}

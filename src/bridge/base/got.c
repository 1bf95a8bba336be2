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

#include "bridge/base/library.h"
#include "bridge/base/loader_locks.h"

#if defined(__x86_64__)
#define POINTER 1
#define GLOBAL_DATA 6
#define JUMP_SLOT 7
#else
#define POINTER 257
#define GLOBAL_DATA 1025
#define JUMP_SLOT 1026
#endif

#define LONGEST_FORK_WAIT_NS 1000000000

struct pass {
	struct got_progress *progress;
	struct import *imports;
	u32 count;
	bool restores;
	u32 index, listed;
	u64 unloads;
	struct library program;
	int (*dladdr)(const void *, void *);
	struct imports_result result;
};

static u32 scans; /* that are under way */
static bool holds_forks;

static void *find_function(const struct library *library, const char *name)
{
	const Elf64_Sym *symbol = library_symbol(library, name, STT_FUNC);

	return symbol ? (void *)(library->base + symbol->st_value) : NULL;
}

static int list_library(const struct listed_library *listed, size_t size, struct pass *pass)
{
	struct library library = library_read(listed);

	if (!pass->listed++)
		pass->program = library;
	pass->unloads = listed->unloads;
	if (!library.symbols || !library.strings)
		return 0;
	for (struct import *import = pass->imports; import < pass->imports + pass->count; import++)
		import->real = import->real ?: find_function(&library, import->name);
	if (!pass->dladdr)
		pass->dladdr = find_function(&library, "dladdr");
	return 0;
}

/* A variable that starts as the function's address, as in a library's table of allocators. */
static bool is_variable(const struct library *library, const Elf64_Rela *relocation)
{
	if (ELF64_R_TYPE(relocation->r_info) != POINTER || relocation->r_addend ||
	    relocation->r_offset % sizeof(void *))
		return false;
	for (u32 i = 0; i < library->segment_count; i++) {
		const Elf64_Phdr *segment = &library->segments[i];

		if (segment->p_type == PT_LOAD &&
		    relocation->r_offset - segment->p_vaddr < segment->p_memsz)
			return segment->p_flags & PF_W;
	}
	return false;
}

static const struct import *import_of(const struct pass *pass, const struct library *library,
				      const Elf64_Rela *relocation)
{
	u32 type = ELF64_R_TYPE(relocation->r_info);
	bool is_slot = type == GLOBAL_DATA || type == JUMP_SLOT || is_variable(library, relocation);

	for (u32 i = 0; is_slot && i < pass->count; i++) {
		if (equal(library->strings +
				  library->symbols[ELF64_R_SYM(relocation->r_info)].st_name,
			  pass->imports[i].name))
			return pass->imports[i].real ? &pass->imports[i] : NULL;
	}
	return NULL;
}

/* One that hasn't been called yet leads to the library's own stub. */
static bool leads_to_real(const struct pass *pass, const struct library *library,
			  const Elf64_Rela *relocation, const struct import *import)
{
	void *value = *(void **)(library->base + relocation->r_offset);
	const Elf64_Sym *symbol = &library->symbols[ELF64_R_SYM(relocation->r_info)];

	return value == import->real ||
	       (import->role != IMPORT_BOUND && ELF64_R_TYPE(relocation->r_info) == JUMP_SLOT &&
		holds(library, value) && (!symbol->st_shndx || holds(library, import->real)));
}

static bool write_slot(const struct library *library, void **slot, void *old, void *value)
{
	bool is_read_only =
		(u64)slot >= library->read_only_start && (u64)slot < library->read_only_end;
	u64 page_size = api.getauxval(AT_PAGESZ);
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

#define FOR_EACH_RELOCATION(relocation, library)                                                  \
	for (u32 table = 0; table < 2; table++)                                                   \
		for (const Elf64_Rela *(relocation) = (library)->relocations[table].entries;      \
		     (relocation) <                                                               \
		     (library)->relocations[table].entries + (library)->relocations[table].count; \
		     (relocation)++)

/* Its own, or another tool's. The program's stub for an import leads to a slot that we do change.
 */
static bool has_other_allocator(const struct pass *pass, const struct library *library)
{
	FOR_EACH_RELOCATION(relocation, library) {
		const struct import *import = import_of(pass, library, relocation);
		void *value = import ? *(void **)(library->base + relocation->r_offset) : NULL;

		if (import && import->role == IMPORT_ALLOCATES &&
		    !is_variable(library, relocation) && value != import->ours &&
		    !holds(&pass->program, value) &&
		    !leads_to_real(pass, library, relocation, import))
			return true;
	}
	return false;
}

static void change_slot(struct pass *pass, const struct library *library,
			const Elf64_Rela *relocation)
{
	const struct import *import = import_of(pass, library, relocation);
	void **slot = (void **)(library->base + relocation->r_offset);

	if (!import || (import->role == IMPORT_MAPS &&
			(holds(library, pass->imports->real) || holds(library, api.PyMem_Malloc))))
		return;
	if (pass->restores && *slot == import->ours)
		write_slot(library, slot, import->ours, import->real);
	else if (!pass->restores && leads_to_real(pass, library, relocation, import))
		pass->result.is_incomplete |= !write_slot(
			library, slot, is_variable(library, relocation) ? import->real : NULL,
			import->ours);
	if (import == pass->imports && !is_variable(library, relocation) && *slot == import->ours &&
	    !pass->result.first_slot &&
	    (holds(library, api.PyMem_Malloc) || library->start == pass->program.start))
		pass->result.first_slot = slot;
}

static int change_library(const struct listed_library *listed, size_t size, struct pass *pass)
{
	pass->result.is_stale = listed->unloads != pass->unloads || pass->index == pass->listed;
	if (pass->result.is_stale)
		return 1;
	if (pass->index++ < pass->progress->redirected)
		return 0;

	struct library library = library_read(listed);

	if (!library.symbols || !library.strings)
		return 0;
	if (pass->imports->role == IMPORT_REQUIRED &&
	    (holds(&library, api.PyMem_Malloc) || !library_imports(&library, pass->imports->name)))
		return 0;
	if (!pass->restores && pass->imports->role == IMPORT_ALLOCATES &&
	    has_other_allocator(pass, &library)) {
		pass->result.is_incomplete = true;
		return 0;
	}
	FOR_EACH_RELOCATION(relocation, &library)
		change_slot(pass, &library, relocation);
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

	if (loader_is_locked_for_good())
		return (struct imports_result){ .is_incomplete = true };
	if (!holds_forks && api.register_atfork)
		holds_forks = !api.register_atfork(wait_for_scan, NULL, NULL, NULL);
	__atomic_add_fetch(&scans, 1, __ATOMIC_SEQ_CST);

	void *state = api.PyEval_SaveThread();

	api.dl_iterate_phdr(list_library, &pass);
	if (restores || pass.unloads != progress->unloads)
		progress->redirected = 0;
	if (pass.dladdr && pass.listed > progress->redirected)
		pass.dladdr(pass.dladdr, found);
	if (pass.dladdr)
		api.dl_iterate_phdr(change_library, &pass);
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

/* malloc(), mmap() and their relatives, as libraries import them. */
#include <linux/mman.h>

#include "bridge/base/got.h"
#include "bridge/memory/memory.h"

/* clang-format off */
#define EACH_IMPORT(X) \
	X(malloc, ALLOCATES) X(calloc, ALLOCATES) X(realloc, ALLOCATES) X(free, ALLOCATES) \
	X(posix_memalign, ALLOCATES) X(aligned_alloc, ALLOCATES) X(memalign, ALLOCATES) \
	X(mmap, MAPS) X(mmap64, MAPS) X(munmap, MAPS) X(mremap, MAPS) X(dlopen, PLAIN) X(ffi_call, BOUND)
#define IMPORT_INDEX(name, role) IMPORT_##name,
#define IMPORT_ROW(name, role) { #name, NULL, NULL, IMPORT_##role },

enum { EACH_IMPORT(IMPORT_INDEX) IMPORTS };
static struct import imports[] = { EACH_IMPORT(IMPORT_ROW) };
/* clang-format on */

#define REAL(name) ((__typeof__(on_##name) *)imports[IMPORT_##name].real)

struct probe probe;
static struct got_progress progress;
static bool has_loaded, is_hooked;

static void *on_malloc(size_t size)
{
	return ALLOCATE(REAL(malloc)(size), size, false);
}

static void *on_calloc(size_t count, size_t size)
{
	if (unlikely(probe.thread == thread_pointer()))
		probe.reached_calloc = true;
	return ALLOCATE(REAL(calloc)(count, size), count * size, false);
}

static void *on_realloc(void *old, size_t size)
{
	before_free(old);
	return ALLOCATE(REAL(realloc)(old, size), size, false);
}

static void on_free(void *block)
{
	before_free(block);
	REAL(free)(block);
}

static void *on_aligned_alloc(size_t alignment, size_t size)
{
	return ALLOCATE(REAL(aligned_alloc)(alignment, size), size, false);
}

static void *on_memalign(size_t alignment, size_t size)
{
	return ALLOCATE(REAL(memalign)(alignment, size), size, false);
}

static int on_posix_memalign(void **result, size_t alignment, size_t size);

static void *align(int *error, void **result, size_t alignment, size_t size)
{
	return ALLOCATE((*error = REAL(posix_memalign)(result, alignment, size)) ? NULL : *result,
			size, false);
}

static int on_posix_memalign(void **result, size_t alignment, size_t size)
{
	int error;

	KEEP_FRAME_POINTER;
	align(&error, result, alignment, size);
	return error;
}

static void before_unmap(void *address, size_t size)
{
	struct blocks *own = blocks;

	if (own)
		blocks_release_range(own, (u64)address, size);
}

/* Files aren't counted, nor stacks, nor address space that is only reserved. */
static void *on_mmap(void *address, size_t size, int access, int flags, int fd, long offset)
{
	if (flags & MAP_FIXED)
		before_unmap(address, size);
	if (!(access & PROT_WRITE) ||
	    (flags & (MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK)) != MAP_ANONYMOUS)
		return REAL(mmap)(address, size, access, flags, fd, offset);
	return ALLOCATE(REAL(mmap)(address, size, access, flags, fd, offset), size, true);
}

#define on_mmap64 on_mmap

static int on_munmap(void *address, size_t size)
{
	before_unmap(address, size);
	return REAL(munmap)(address, size);
}

/* Nothing says what it maps, so only one that was sampled is counted again. */
static void *on_mremap(void *old, size_t old_size, size_t size, int flags, void *wanted)
{
	struct blocks *sampled = blocks;

	if (!sampled || !blocks_release_range(sampled, (u64)old, old_size))
		return REAL(mremap)(old, old_size, size, flags, wanted);
	return ALLOCATE(REAL(mremap)(old, old_size, size, flags, wanted), size, true);
}

/* This must end in a jump, since the loader searches the paths of whichever library called it. */
static void *on_dlopen(const char *path, int flags)
{
	has_loaded = true;
	return REAL(dlopen)(path, flags);
}

/* ctypes finds malloc() and free() with dlsym(), and so goes round the imports. */
static void on_ffi_call(void *description, void *function, void *result, void *arguments)
{
	for (u32 i = 0; i < IMPORT_dlopen; i++)
		function = function == imports[i].real ? imports[i].ours : function;
	REAL(ffi_call)(description, function, result, arguments);
}

void c_allocators_hook(void)
{
	/* Not an initialiser, which could need relocations. */
#define SET_HOOK(name, role) *(void *volatile *)&imports[IMPORT_##name].ours = (void *)on_##name;
	EACH_IMPORT(SET_HOOK)
	if (is_hooked && !has_loaded)
		return;
	is_hooked = true;
	has_loaded = false;

	struct imports_result result = got_redirect(&progress, imports, IMPORTS);

	has_loaded |= result.is_stale;
	if (result.first_slot) {
		canary.value = (void *)on_malloc;
		__atomic_store_n(&canary.slot, result.first_slot, __ATOMIC_RELEASE);
	}
	if (result.is_incomplete || !imports->real)
		blocks_report(BLOCKS_INCOMPLETE);
}

bool c_allocators_are_behind(void)
{
	return is_hooked && has_loaded;
}

void c_allocators_unhook(void)
{
	is_hooked = false;
	canary.slot = NULL;
	canary.has_failed = false;
	got_restore(&progress, imports, IMPORTS);
}

/*
 * glibc has no call to try these locks, and their offsets change with each release. But they are
 * the first two recursive mutexes that lie side by side in _rtld_global.
 */
#include "bridge/base/loader_locks.h"

#include <linux/auxvec.h>

#include "bridge/base/library.h"

#define RECURSIVE 1
/* A thread names itself as the owner just after it takes the lock. */
#define OWNER_READS 100

/* pthread_mutex_t */
struct mutex {
	volatile u32 is_held, count, owner, users, kind, spins;
	void *list[2];
#if defined(__aarch64__)
	u64 padding;
#endif
};

struct loader_locks {
	struct mutex loading, list; /* _dl_load_lock and _dl_load_write_lock */
};

static const struct loader_locks *find_locks(void)
{
	const Elf64_Ehdr *header = (const void *)api.getauxval(AT_BASE);

	if (!header)
		return NULL;

	struct library loader = library_read(&(struct listed_library){
		(u64)header, NULL, (const void *)((u64)header + header->e_phoff),
		header->e_phnum });
	const Elf64_Sym *state = library_symbol(&loader, "_rtld_global", STT_OBJECT);

	for (u64 at = 0; state && at + sizeof(struct loader_locks) <= state->st_size;
	     at += sizeof(u64)) {
		const struct loader_locks *locks =
			(const void *)(loader.base + state->st_value + at);

		if (locks->loading.kind == RECURSIVE && locks->list.kind == RECURSIVE)
			return locks;
	}
	return NULL;
}

bool loader_is_busy(void)
{
	const struct loader_locks *locks = find_locks();

	return locks && (locks->loading.is_held || locks->list.is_held);
}

bool loader_is_locked_for_good(void)
{
	const struct loader_locks *locks = find_locks();

	for (u32 i = 0; i < OWNER_READS; i++) {
		if (!locks || !locks->list.is_held || is_own_thread(locks->list.owner))
			return false;
		yield_cpu();
	}
	return true;
}

/*
 * Another process's memory, through /proc. The descriptor stays with the program that it was opened
 * on, so after an exec or a reuse of the pid it reaches nothing.
 */
#pragma once

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/cleanup.h"
#include "base/system.h"
#include "frames.h"

static inline int memory_open(pid_t pid, bool writable)
{
	return proc_open(pid, "mem", writable ? O_RDWR : O_RDONLY);
}

static inline int memory_read(int memory, u64 address, void *bytes, size_t size)
{
	return pread(memory, bytes, size, (off_t)address) == (ssize_t)size ? 0 : -EFAULT;
}

static inline int memory_write(int memory, u64 address, const void *bytes, size_t size)
{
	return pwrite(memory, bytes, size, (off_t)address) == (ssize_t)size ? 0 : -EFAULT;
}

#define CACHE_BLOCK 512
#define CACHE_BLOCKS 1021 /* a prime, since allocators align their pools alike */

/* For reading many fields of the same objects. It must start zeroed. */
struct memory_cache {
	u64 starts[CACHE_BLOCKS];
	u8 blocks[CACHE_BLOCKS][CACHE_BLOCK];
};

static inline void memory_cache_empty(struct memory_cache *cache)
{
	memset(cache->starts, 0, sizeof(cache->starts));
}

static inline bool memory_cache_read(struct memory_cache *cache, int memory, u64 address, void *to,
				     size_t size)
{
	u64 start = address - address % CACHE_BLOCK, slot = start / CACHE_BLOCK % CACHE_BLOCKS;

	if (!start)
		return false;
	if (TAKE(cache->starts[slot], 0) != start &&
	    memory_read(memory, start, cache->blocks[slot], CACHE_BLOCK) < 0)
		return false;
	cache->starts[slot] = start;
	memcpy(to, cache->blocks[slot] + (address - start), size);
	return true;
}

INLINE bool read_memory(struct reader reader, void *to, u32 size, u64 from)
{
	if (reader.cache && from % CACHE_BLOCK + size <= CACHE_BLOCK)
		return memory_cache_read(reader.cache, reader.memory, from, to, size);
	return memory_read(reader.memory, from, to, size) >= 0;
}

/* Each way that C code has of getting memory. */
#define _GNU_SOURCE
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

void *with_malloc(size_t size);
void *with_realloc(size_t size);
void *with_memalign(size_t size);
void *with_mmap(size_t size);
void release(void *block);
void *with_table(size_t size);
void release_with_table(void *block);

/* As libxml2 has. */
struct {
	void *(*allocate)(size_t);
	void (*release)(void *);
} table = { malloc, free };

void *with_malloc(size_t size)
{
	return memset(malloc(size), 1, size);
}

void *with_realloc(size_t size)
{
	void *block = calloc(1, size / 8);

	return memset(realloc(realloc(block, size * 2), size), 1, size);
}

void *with_memalign(size_t size)
{
	void *block;

	return posix_memalign(&block, 64, size) ? NULL : memset(block, 1, size);
}

/* As an allocator does to align it, this gives back both ends. */
void *with_mmap(size_t size)
{
	char *block =
		mmap(NULL, 3 * size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	munmap(block, size);
	munmap(block + 2 * size, size);
	return memset(block + size, 1, size);
}

void release(void *block)
{
	free(block);
}

void *with_table(size_t size)
{
	return memset(table.allocate(size), 1, size);
}

void release_with_table(void *block)
{
	table.release(block);
}

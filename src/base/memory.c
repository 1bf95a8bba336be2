#include "base/memory.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Before glibc 2.41, calloc() goes round the thread's cache of small blocks, at twice the cost. */
#define LARGEST_CACHED_BYTES 1024

void *must_have(void *pointer)
{
	if (!pointer) {
		fputs("bpftrace-py: out of memory\n", stderr);
		_exit(EXIT_FAILURE);
	}
	return pointer;
}

void *must_allocate(size_t size)
{
	if (size > LARGEST_CACHED_BYTES)
		return must_have(calloc(1, size));

	void *block = must_have(malloc(size));

	explicit_bzero(block, size); /* the compiler would turn a memset() back into calloc() */
	return block;
}

char *must_copy(const char *string)
{
	return must_have(strdup(string));
}

char *must_format(const char *format, ...)
{
	va_list arguments;
	char *text;

	va_start(arguments, format);
	if (vasprintf(&text, format, arguments) < 0)
		text = NULL;
	va_end(arguments);
	return must_have(text);
}

void *must_grow(void *array, size_t *capacity, size_t needed, size_t element)
{
	size_t old = *capacity;

	if (array && needed <= old)
		return array;
	*capacity = needed + needed / 2 + 8;
	array = must_have(reallocarray(array, *capacity, element));
	memset((char *)array + old * element, 0, (*capacity - old) * element);
	return array;
}

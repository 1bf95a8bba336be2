/* Allocation that exits on failure, which is safe because no traced process depends on us. */
#pragma once

#include <stdbool.h>
#include <stdlib.h>

/* Returns `pointer`, which a library allocated, or exits if it is NULL. */
void *must_have(void *pointer) __attribute__((returns_nonnull));
void *must_allocate(size_t size) __attribute__((returns_nonnull, malloc));
char *must_copy(const char *string) __attribute__((returns_nonnull, malloc));
char *must_format(const char *format, ...) __attribute__((format(printf, 1, 2), returns_nonnull));

/* Makes room for `needed` elements. New ones are zero. */
void *must_grow(void *array, size_t *capacity, size_t needed, size_t element)
	__attribute__((returns_nonnull));

/* qsort() mustn't be given NULL. */
#define SORT(array, count, compare) \
	((count) ? qsort(array, count, sizeof(__typeof__(*(array))), compare) : (void)0)
#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

#define GROW(array, capacity, needed) \
	((array) = must_grow(array, &(capacity), needed, sizeof(__typeof__(*(array)))))

/* How many of the first entries have `field` at most `value`, in an array that is sorted by it. */
#define COUNT_AT_MOST(array, count, field, value)             \
	({                                                    \
		size_t low = 0, high = (count);               \
		while (low < high) {                          \
			size_t middle = (low + high) / 2;     \
			if ((array)[middle].field <= (value)) \
				low = middle + 1;             \
			else                                  \
				high = middle;                \
		}                                             \
		low;                                          \
	})

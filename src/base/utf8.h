/* Makes bytes from a traced program safe to store and to show. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

/*
 * A new string of valid UTF-8. Each stray byte or NUL becomes U+FFFD, and a character that the end
 * cuts short is dropped.
 */
char *utf8_clean(const void *bytes, size_t size);

/* As utf8_clean(), but the result has at most `most` bytes. */
char *utf8_clean_within(const void *bytes, size_t size, size_t most);

bool utf8_is_valid(const char *text);

/*
 * A new string from UTF-16 that begins with a byte-order mark, or NULL if it isn't valid or has a
 * NUL. iconv() needs a module for this, which the static program can't load.
 */
char *utf8_from_utf16(const void *bytes, size_t size);

/* Replaces control characters and invalid bytes with question marks, in place. */
void utf8_replace_controls(char *text, bool keep_newlines);

/* The columns that the first `size` bytes take on a terminal. */
size_t utf8_width(const char *text, size_t size);

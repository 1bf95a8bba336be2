/* Names from C++, Rust and Cython, as their authors wrote them. */
#pragma once

#include <stdbool.h>

/*
 * The caller frees the result, which is valid UTF-8. A name that takes too long sets the flag, and
 * is left as it is. So are all names of C++ and Rust while the flag is set.
 */
char *demangle(const char *symbol, bool *has_timed_out);

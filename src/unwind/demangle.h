/* Names from C++, Rust and Cython, as their authors wrote them. */
#pragma once

/* The caller frees the result, which is valid UTF-8. */
char *demangle(const char *symbol);

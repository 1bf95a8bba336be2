/* The offsets that we need in each version of CPython. */
#pragma once

#include "elf/elf_file.h"
#include "layout.h"

#define OLDEST_MINOR 8
#define NEWEST_MINOR 15

/* `runtime` is _PyRuntime's address, or 0. The offsets that a launch needs are always found. */
void offsets_find(struct elf_file *file, u32 minor, u64 runtime, struct layout *layout);
/* From 3.13: PY_VERSION_HEX, as _PyRuntime has it. Else 0, with `free_threaded` left alone. */
u32 offsets_published_version(struct elf_file *file, u64 runtime, bool *free_threaded);

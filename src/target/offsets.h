/* The offsets that we need in each version of CPython. */
#pragma once

#include "layout.h"
#include "target/elf_file.h"

#define OLDEST_MINOR 8
#define NEWEST_MINOR 15

/* What is fixed for a version: all that the bridge needs, and up to 3.10 all that BPF needs. */
void offsets_for_version(u32 minor, bool free_threaded, struct layout *layout);

/* Adds what BPF needs on 3.15, from the interpreter's own _Py_DebugOffsets. */
int offsets_read_published(struct elf_file *file, u64 runtime, struct layout *layout);

/* A 64-bit ELF file that may be hostile: symbols, bytes, and the file offsets of addresses. */
#pragma once

#include <libelf.h>

#include "base/cleanup.h"
#include "portable.h"

struct elf_file;

/* Reads through the descriptor, which must stay open. -ENOEXEC if it isn't ELF for this CPU. */
int elf_file_open(int fd, struct elf_file **file);
void elf_file_close(struct elf_file *file);
DEFINE_CLEANUP(struct elf_file, elf_file_close)

Elf *elf_file_handle(const struct elf_file *file);

/* The address of a symbol that the file defines, or 0. */
u64 elf_file_symbol(struct elf_file *file, const char *name);
u64 elf_file_symbol_size(struct elf_file *file, const char *name);

/* The address at which the file's first byte would lie if the file weren't moved on loading. */
u64 elf_file_base(const struct elf_file *file);

/* An upper bound on the memory used for the sections read so far. */
u64 elf_file_bytes(const struct elf_file *file);

int elf_file_offset(const struct elf_file *file, u64 address, u64 *offset);
int elf_file_read(const struct elf_file *file, u64 address, void *bytes, size_t size);

/* A section's contents, and its address if `address` isn't NULL. NULL if there is none. */
Elf_Data *elf_file_section(struct elf_file *file, const char *name, u64 *address);

/* libdw would search a symbol table from its start for each address, and map the debug file. */
#include "unwind/native_file.h"

#include <elfutils/libdwelf.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>

#include "base/memory.h"
#include "base/system.h"
#include "base/utf8.h"
#include "elf/cold_part.h"
#include "function.h"
#include "proc/impersonate.h"
#include "unwind/demangle.h"

#define DEBUG_FOLDER "/usr/lib/debug"
#define LONGEST_BUILD_ID 64

struct native_file *native_file_find(struct native_file **files, const struct mapping *code)
{
	AUTO_FREE char *key = must_format("%llx %llx %s", code->device, code->inode, code->path);
	const char *path = *code->path ? code->path : "[anonymous]";
	struct native_file *file;

	HASH_FIND_STR(*files, key, file);
	if (!file) {
		file = must_allocate(sizeof(*file));
		*file = (struct native_file){ TAKE_POINTER(key),
					      utf8_clean_within(path, strlen(path), TEXT_SIZE),
					      .fd = -1, .debug_fd = -1, .unnamed.file = file };
		HASH_ADD_KEYPTR(hh, *files, file->key, strlen(file->key), file);
	}
	file->references++;
	return file;
}

void native_file_release(struct native_file **files, struct native_file *file)
{
	if (--file->references)
		return;
	HASH_DEL(*files, file);
	while (file->count)
		free(file->functions[--file->count].name);
	free(file->functions);
	free(file->unnamed.name);
	elf_file_close(file->elf);
	elf_file_close(file->debug);
	close_fd(&file->fd);
	close_fd(&file->debug_fd);
	free(file->path);
	free(file->key);
	free(file);
}

/* Every process has the same one, so our own will do. */
static int open_vdso(void)
{
	const Elf64_Ehdr *own = (void *)getauxval(AT_SYSINFO_EHDR);
	AUTO_CLOSE int fd = memfd_create("vdso", MFD_CLOEXEC);

	return own && write_all(fd, own, own->e_shoff + (size_t)own->e_shnum * own->e_shentsize) >=
				       0 ?
		       TAKE_FD(fd) :
		       -ENOENT;
}

void native_file_open(struct native_file *file, pid_t pid, const struct mapping *code)
{
	if (TAKE(file->opened, true))
		return;
	file->is_interpreter = strstr(code->path, "/memfd:bpftrace-py") == code->path;
	file->fd = code->inode			 ? mapping_open_file(pid, code) :
		   !strcmp(code->path, "[vdso]") ? open_vdso() :
						   -ENOENT;
	/* That process may have gone, and another may still have the file. */
	file->opened = file->fd >= 0 || !code->inode;
	if (file->fd >= 0 && elf_file_open(file->fd, &file->elf) >= 0)
		file->is_interpreter |= elf_file_symbol(file->elf, EVAL_LOOP) ||
					elf_file_section(file->elf, ".PyRuntime", NULL);
}

/* It must have the same build id, or its names would be wrong. */
static bool try_debug_file(struct native_file *file, pid_t pid, const char *path, const void *id,
			   ssize_t size)
{
	AUTO_CLOSE int fd = impersonate_open(pid, path);
	CLEANUP(elf_file_close_p) struct elf_file *debug = NULL;
	const void *other;

	if (fd < 0 || elf_file_open(fd, &debug) < 0 ||
	    dwelf_elf_gnu_build_id(elf_file_handle(debug), &other) != size ||
	    memcmp(id, other, size) != 0 || !elf_file_section(debug, ".symtab", NULL))
		return false;
	file->debug = TAKE_POINTER(debug);
	file->debug_fd = TAKE_FD(fd);
	return true;
}

/* In the places where gdb looks. */
static void find_debug_file(struct native_file *file, pid_t pid)
{
	const void *id;
	ssize_t size = dwelf_elf_gnu_build_id(elf_file_handle(file->elf), &id);
	char hex[2 * LONGEST_BUILD_ID + 1];

	if (size < 2 || size > LONGEST_BUILD_ID || *file->path != '/')
		return;
	for (ssize_t i = 0; i < size; i++)
		sprintf(hex + 2 * i, "%02x", ((const u8 *)id)[i]);

	static const char *const places[][2] = { { "", "" },
						 { "", ".debug/" },
						 { DEBUG_FOLDER, "" } };
	AUTO_FREE char *by_id = must_format(DEBUG_FOLDER "/.build-id/%.2s/%s.debug", hex, hex + 2);
	const char *link = dwelf_elf_gnu_debuglink(elf_file_handle(file->elf), &(GElf_Word){ 0 });
	bool found = try_debug_file(file, pid, by_id, id, size);

	for (size_t i = 0; link && !found && i < ARRAY_SIZE(places); i++) {
		AUTO_FREE char *path = must_format("%s%.*s%s%s", places[i][0],
						   (int)(basename(file->path) - file->path),
						   file->path, places[i][1], link);

		found = try_debug_file(file, pid, path, id, size);
	}
}

static bool add_functions(struct native_file *file, struct elf_file *from, const char *table,
			  const char *strings)
{
	Elf_Data *symbols = from ? elf_file_section(from, table, NULL) : NULL;
	Elf_Data *names = symbols ? elf_file_section(from, strings, NULL) : NULL;

	if (!names || symbols->d_type != ELF_T_SYM || !names->d_size ||
	    ((const char *)names->d_buf)[names->d_size - 1])
		return false;
	for (size_t i = 0; i < symbols->d_size / sizeof(Elf64_Sym); i++) {
		const Elf64_Sym *symbol = (const Elf64_Sym *)symbols->d_buf + i;

		if (ELF64_ST_TYPE(symbol->st_info) != STT_FUNC || symbol->st_shndx == SHN_UNDEF ||
		    !symbol->st_size || symbol->st_name >= names->d_size)
			continue;
		GROW(file->functions, file->capacity, file->count + 1);
		file->functions[file->count++] =
			(struct native_function){ symbol->st_value, symbol->st_size,
						  (const char *)names->d_buf + symbol->st_name,
						  NULL, file };
	}
	return file->count;
}

/* Of several names for one function, the last is used: the public one has the fewest underscores.
 */
static int compare_functions(const void *first, const void *second)
{
	const struct native_function *a = first, *b = second;
	int order = COMPARE(a->start, b->start);

	order = order ? order : COMPARE(strspn(b->symbol, "_"), strspn(a->symbol, "_"));
	return order ? order : strncmp(b->symbol, a->symbol, TEXT_SIZE);
}

/* Without it, native frames would be put among the wrong Python frames. */
static void add_cold_eval_loop(struct native_file *file)
{
	struct code_range cold = cold_part_find(
		file->elf, (struct code_range){ elf_file_symbol(file->elf, EVAL_LOOP),
						elf_file_symbol_size(file->elf, EVAL_LOOP) });

	if (cold.size) {
		GROW(file->functions, file->capacity, file->count + 1);
		file->functions[file->count++] =
			(struct native_function){ cold.start, cold.size, EVAL_LOOP, NULL, file };
	}
}

static void read_functions(struct native_file *file, pid_t pid)
{
	if (!add_functions(file, file->elf, ".symtab", ".strtab")) {
		find_debug_file(file, pid);
		if (!add_functions(file, file->debug, ".symtab", ".strtab") &&
		    add_functions(file, file->elf, ".dynsym", ".dynstr") && file->is_interpreter)
			add_cold_eval_loop(file);
	}
	SORT(file->functions, file->count, compare_functions);
}

struct native_function *native_file_function(struct native_file *file, pid_t pid, u64 address)
{
	size_t low = 0;

	if (file->elf && !TAKE(file->has_functions, true))
		read_functions(file, pid);
	for (size_t high = file->count; low < high;) {
		size_t middle = (low + high) / 2;

		if (file->functions[middle].start <= address)
			low = middle + 1;
		else
			high = middle;
	}

	struct native_function *function = low ? &file->functions[low - 1] : NULL;

	if (!function || address - function->start >= function->size)
		function = &file->unnamed;
	if (!function->name)
		function->name = function->symbol ?
					 demangle(function->symbol, &file->has_slow_names) :
					 must_copy("<no symbol>");
	return function;
}

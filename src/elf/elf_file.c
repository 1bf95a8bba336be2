#include "elf/elf_file.h"

#include <gelf.h>
#include <string.h>

#include "base/memory.h"

#define MAX_SEGMENTS 16
#define MAX_HEADERS 4096 /* of sections, or of segments */
#define MAX_SECTION_BYTES (256 << 20)

#ifdef __x86_64__
#define OUR_MACHINE EM_X86_64
#else
#define OUR_MACHINE EM_AARCH64
#endif

struct elf_file {
	int fd;
	Elf *elf;
	GElf_Phdr segments[MAX_SEGMENTS];
	size_t segment_count;
	Elf_Data *section_names;
	u64 bytes;
	struct symbol_table {
		const Elf64_Sym *symbols;
		size_t count;
		const char *names;
		size_t names_size;
	} table;
};

static Elf_Data *section_data(struct elf_file *file, Elf_Scn *section)
{
	GElf_Shdr header;

	if (!gelf_getshdr(section, &header) || header.sh_size > MAX_SECTION_BYTES)
		return NULL;
	file->bytes += header.sh_size;

	Elf_Data *data = elf_getdata(section, NULL);

	return data && data->d_buf ? data : NULL;
}

Elf_Data *elf_file_section(struct elf_file *file, const char *name, u64 *address)
{
	const Elf_Data *names = file->section_names;
	size_t size = strlen(name) + 1;

	for (Elf_Scn *section = NULL; names && (section = elf_nextscn(file->elf, section));) {
		GElf_Shdr header;

		/* elf_strptr() would search the whole table for a NUL, each time. */
		if (!gelf_getshdr(section, &header) || header.sh_name + size > names->d_size ||
		    memcmp((const char *)names->d_buf + header.sh_name, name, size) != 0)
			continue;
		if (address)
			*address = header.sh_addr;
		return section_data(file, section);
	}
	return NULL;
}

static bool load_symbols(struct elf_file *file, const char *symbols_name, const char *names_name)
{
	Elf_Data *symbols = elf_file_section(file, symbols_name, NULL);
	Elf_Data *names = elf_file_section(file, names_name, NULL);

	if (!symbols || symbols->d_type != ELF_T_SYM || symbols->d_size <= sizeof(Elf64_Sym) ||
	    !names)
		return false;
	file->table = (struct symbol_table){ symbols->d_buf, symbols->d_size / sizeof(Elf64_Sym),
					     names->d_buf, names->d_size };
	return true;
}

/* libelf makes room for as many headers as the file claims, before we can ask how many that is. */
static bool has_few_headers(int fd)
{
	Elf64_Ehdr header;

	return pread(fd, &header, sizeof(header), 0) == sizeof(header) &&
	       header.e_ident[EI_CLASS] == ELFCLASS64 && header.e_ident[EI_DATA] == ELFDATA2LSB &&
	       header.e_phnum <= MAX_HEADERS && header.e_shnum <= MAX_HEADERS &&
	       (header.e_shnum || !header.e_shoff);
}

int elf_file_open(int fd, struct elf_file **result)
{
	CLEANUP(elf_file_close_p) struct elf_file *file = must_allocate(sizeof(*file));
	GElf_Ehdr header;
	size_t count;

	elf_version(EV_CURRENT);
	file->fd = fd;
	/* Read, not mapped: its owner could truncate the file under us. */
	file->elf = has_few_headers(fd) ? elf_begin(fd, ELF_C_READ, NULL) : NULL;
	if (!file->elf || gelf_getclass(file->elf) != ELFCLASS64 ||
	    !gelf_getehdr(file->elf, &header) || header.e_machine != OUR_MACHINE ||
	    elf_getphdrnum(file->elf, &count))
		return -ENOEXEC;

	for (size_t i = 0; i < count && file->segment_count < MAX_SEGMENTS; i++) {
		GElf_Phdr *segment = &file->segments[file->segment_count];

		if (!gelf_getphdr(file->elf, (int)i, segment))
			return -ENOEXEC;
		file->segment_count += segment->p_type == PT_LOAD;
	}
	if (!file->segment_count)
		return -ENOEXEC;
	file->section_names = section_data(file, elf_getscn(file->elf, header.e_shstrndx));
	if (!load_symbols(file, ".dynsym", ".dynstr"))
		load_symbols(file, ".symtab", ".strtab");
	*result = TAKE_POINTER(file);
	return 0;
}

void elf_file_close(struct elf_file *file)
{
	if (file)
		elf_end(file->elf);
	free(file);
}

static const Elf64_Sym *find_symbol(const struct elf_file *file, const char *name)
{
	const struct symbol_table *table = &file->table;
	size_t size = strlen(name) + 1;

	for (size_t i = 0; i < table->count; i++) {
		const Elf64_Sym *symbol = &table->symbols[i];

		/* An indirect function's symbol is the address of its resolver. */
		if (symbol->st_shndx != SHN_UNDEF &&
		    ELF64_ST_TYPE(symbol->st_info) != STT_GNU_IFUNC &&
		    symbol->st_name + size <= table->names_size &&
		    table->names[symbol->st_name] == name[0] &&
		    !memcmp(table->names + symbol->st_name, name, size))
			return symbol;
	}
	return NULL;
}

u64 elf_file_symbol(struct elf_file *file, const char *name)
{
	const Elf64_Sym *symbol = find_symbol(file, name);

	return symbol ? symbol->st_value : 0;
}

u64 elf_file_symbol_size(struct elf_file *file, const char *name)
{
	const Elf64_Sym *symbol = find_symbol(file, name);

	return symbol ? symbol->st_size : 0;
}

Elf *elf_file_handle(const struct elf_file *file)
{
	return file->elf;
}

u64 elf_file_bytes(const struct elf_file *file)
{
	return file->bytes;
}

u64 elf_file_base(const struct elf_file *file)
{
	return file->segments[0].p_vaddr - file->segments[0].p_offset;
}

int elf_file_offset(const struct elf_file *file, u64 address, u64 *offset)
{
	for (size_t i = 0; i < file->segment_count; i++) {
		const GElf_Phdr *segment = &file->segments[i];

		if (address - segment->p_vaddr < segment->p_filesz) {
			*offset = address - segment->p_vaddr + segment->p_offset;
			return 0;
		}
	}
	return -EFAULT;
}

int elf_file_read(const struct elf_file *file, u64 address, void *bytes, size_t size)
{
	u64 offset;

	if (elf_file_offset(file, address, &offset) < 0)
		return -EFAULT;
	return pread(file->fd, bytes, size, (off_t)offset) == (ssize_t)size ? 0 : -EFAULT;
}

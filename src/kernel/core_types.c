/*
 * libbpf searches all of the kernel's 100,000 and more types for each one that we read, which takes
 * 30 ms. So it is given only those that share a name with one of ours, and what they embed.
 */
#include "kernel/core_types.h"

#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "base/error.h"
#include "base/memory.h"
#include "base/system.h"

struct subset {
	const struct btf *kernel;
	struct btf *types;
	u32 *ids; /* in `types`, by the kernel's id */
	int error;
};

/* sysfs gives a page for each read, so mapping, which Linux 6.16 added, saves 6 ms. */
struct btf *core_types_read(int vmlinux)
{
	struct stat file = { 0 };

	fstat(vmlinux, &file);

	void *bytes = mmap(NULL, file.st_size, PROT_READ, MAP_PRIVATE, vmlinux, 0);

	if (bytes == MAP_FAILED)
		return btf__load_vmlinux_btf();

	struct btf *types = btf__new(bytes, file.st_size);

	munmap(bytes, file.st_size);
	return types;
}

static struct btf_type *type_of(const struct subset *subset, u32 id)
{
	return (struct btf_type *)btf__type_by_id(subset->types, id);
}

/* NOLINTNEXTLINE(misc-no-recursion): as deep as the kernel's structs are nested */
static u32 copy(struct subset *subset, u32 id)
{
	if (!id || subset->ids[id])
		return subset->ids[id];

	const struct btf_type *type = btf__type_by_id(subset->kernel, id);
	int own = btf__add_type(subset->types, subset->kernel, type);

	if (own < 0) {
		subset->error = own;
		return 0;
	}
	subset->ids[id] = own;
	/* Copying moves the types, so ours is looked up again afterwards. */
	for (int i = 0; btf_is_composite(type) && i < btf_vlen(type); i++) {
		u32 member = copy(subset, btf_members(type)[i].type);

		btf_members(type_of(subset, own))[i].type = member;
	}
	if (btf_is_array(type)) {
		struct btf_array array = { copy(subset, btf_array(type)->type),
					   copy(subset, btf_array(type)->index_type),
					   btf_array(type)->nelems };

		*btf_array(type_of(subset, own)) = array;
	} else if (btf_is_ptr(type) || btf_is_mod(type) || btf_is_typedef(type)) {
		/* To CO-RE all pointers are alike. */
		u32 target = btf_is_ptr(type) ? 0 : copy(subset, type->type);

		type_of(subset, own)->type = target;
	}
	return own;
}

/* NULL unless a relocation can start from this type. */
static const char *root_name(const struct btf *types, u32 id)
{
	const struct btf_type *type = btf__type_by_id(types, id);

	if (!type->name_off ||
	    !(btf_is_composite(type) || btf_is_typedef(type) || btf_is_any_enum(type)))
		return NULL;
	return btf__name_by_offset(types, type->name_off);
}

static int compare_names(const void *a, const void *b)
{
	return strcmp(*(char *const *)a, *(char *const *)b);
}

/* Sorted, and without the ___flavor that CO-RE ignores. */
static size_t list_names(const struct btf *ours, char **names)
{
	size_t count = 0;

	for (u32 id = 1; id < btf__type_cnt(ours); id++) {
		const char *name = root_name(ours, id), *flavor = name ? strstr(name, "___") : NULL;

		if (name)
			names[count++] =
				must_have(flavor ? strndup(name, flavor - name) : strdup(name));
	}
	SORT(names, count, compare_names);
	return count;
}

int core_types_write(const struct btf *kernel, const struct btf *ours, int fd)
{
	AUTO_FREE char **names = must_allocate(btf__type_cnt(ours) * sizeof(*names));
	AUTO_FREE u32 *ids = must_allocate(btf__type_cnt(kernel) * sizeof(*ids));
	struct subset subset = { kernel, must_have(btf__new_empty()), ids };
	size_t count = list_names(ours, names);

	for (u32 id = 1; id < btf__type_cnt(kernel); id++) {
		const char *name = root_name(kernel, id);

		if (name && bsearch(&name, names, count, sizeof(*names), compare_names))
			copy(&subset, id);
	}

	u32 size;
	const void *bytes = must_have((void *)btf__raw_data(subset.types, &size));
	int result = subset.error ?: write_all(fd, bytes, size);

	btf__free(subset.types);
	while (count)
		free(names[--count]);
	return result;
}

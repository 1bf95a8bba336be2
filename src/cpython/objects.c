#include "cpython/objects.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <uthash.h>

#include "base/memory.h"

#define MAX_HELD_BYTES (2ULL << 30)

struct object_entry {
	struct object_key {
		u64 device, inode, size, seconds, nanoseconds;
	} key;
	struct object object;
	UT_hash_handle hh;
};

static bool names_libpython(struct elf_file *file)
{
	Elf_Data *names = elf_file_section(file, ".dynstr", NULL);

	return names && memmem(names->d_buf, names->d_size, "\0libpython", sizeof("libpython"));
}

static void inspect(struct objects *objects, struct object *object, int *fd)
{
	CLEANUP(elf_file_close_p) struct elf_file *file = NULL;
	AUTO_FREE struct interpreter *python = must_allocate(sizeof(*python));

	if (elf_file_open(*fd, &file) < 0)
		return;
	if (interpreter_inspect(file, python))
		object->python = TAKE_POINTER(python);
	object->libc = (elf_file_symbol(file, "pthread_key_create") ? LIBC_THREADS : 0) |
		       (elf_file_symbol(file, "__libc_start_main") ? LIBC_REST : 0);
	object->needs_python = !object->python && names_libpython(file);
	object->no_room = objects->bytes >= MAX_HELD_BYTES && (object->python || object->libc);
	if (!object->no_room && (object->python || object->libc)) {
		objects->held++;
		objects->bytes += elf_file_bytes(file);
		object->file = TAKE_POINTER(file);
		object->fd = TAKE_FD(*fd);
	}
}

int objects_find(struct objects *objects, int taken_fd, struct object **object)
{
	AUTO_CLOSE int fd = taken_fd;
	struct object_entry *entry;
	struct stat file;

	if (fd < 0)
		return fd;
	if (fstat(fd, &file) < 0)
		return error_errno();

	struct object_key key = { file.st_dev, file.st_ino, file.st_size, file.st_ctim.tv_sec,
				  file.st_ctim.tv_nsec };

	pthread_mutex_lock(&objects->lock);
	/* NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): all bytes are set */
	HASH_FIND(hh, objects->entries, &key, sizeof(key), entry);
	if (!entry) {
		entry = must_allocate(sizeof(*entry));
		entry->key = key;
		inspect(objects, &entry->object, &fd);
		HASH_ADD(hh, objects->entries, key, sizeof(key), entry);
	}
	pthread_mutex_unlock(&objects->lock);
	*object = &entry->object;
	return 0;
}

/* Returns the parts of libc that it has. */
static int add_object(struct objects *objects, const struct mappings *mappings,
		      const struct mapping *code, struct program *program)
{
	const struct mapping *first = mappings_object(mappings, code);
	struct loaded_object loaded = { .code = code };

	if (!first)
		return 0;

	int fd = mapping_open_file(mappings->pid, code);
	int result = objects_find(objects, fd, &loaded.object);

	if (result < 0) /* a running process may have unmapped it since; or it is a device */
		return result == -ENOENT || result == -EINVAL ? 0 : result;
	program->needs_python |= loaded.object->needs_python;
	if (loaded.object->no_room && loaded.object->python)
		return OBJECTS_FULL;
	program->no_room_for_libc |= loaded.object->no_room;
	if (!loaded.object->file)
		return 0;
	loaded.bias = first->start - elf_file_base(loaded.object->file);
	if (loaded.object->python && !program->python.object)
		program->python = loaded;
	if (loaded.object->libc && program->libc_count < LOADED_LIBCS)
		program->libcs[program->libc_count++] = loaded;
	return loaded.object->libc;
}

/*
 * The executable is read first: one with Python built in may link to libpython too, and uses its
 * own. Libraries are read from the highest address, where the earliest loaded are, which spares us
 * hundreds of extensions.
 */
int objects_scan(struct objects *objects, const struct mappings *mappings, struct program *program)
{
	size_t lowest = 0;

	*program = (struct program){ 0 };
	for (size_t i = 0; i < mappings->count; i++) {
		const char *name = basename(mappings->entries[i].path);

		program->has_greenlet |= strstr(name, "greenlet.") != NULL;
		program->has_musl |= strstr(name, "ld-musl-") || !strcmp(name, "libc.so");
	}
	while (!(program->executable = mappings_object(mappings, &mappings->entries[lowest])) &&
	       lowest + 1 < mappings->count)
		lowest++;

	int libc = add_object(objects, mappings, &mappings->entries[lowest], program);

	for (size_t i = mappings->count - 1; i > lowest && libc >= 0; i--) {
		if (program->python.object && libc == (LIBC_THREADS | LIBC_REST))
			break;

		int result = add_object(objects, mappings, &mappings->entries[i], program);

		libc = result < 0 ? result : libc | result;
	}
	return program->python.object && program->no_room_for_libc ? OBJECTS_FULL : MIN(libc, 0);
}

void objects_explain(int result, struct error *error)
{
	if (result == OBJECTS_FULL)
		error_write(
			error,
			"the files of other interpreters fill the %llu GiB kept for them. Trace it by itself, with --pid",
			MAX_HELD_BYTES >> 30);
	else
		error_write(error,
			    "its files can't be read through /proc: %s. Check the security policy",
			    strerror(-result));
}

void objects_clear(struct objects *objects)
{
	struct object_entry *entry = objects->entries;

	HASH_CLEAR(hh, objects->entries);
	objects->held = 0;
	objects->bytes = 0;
	while (entry) {
		AUTO_FREE struct object_entry *done = TAKE(entry, entry->hh.next);

		if (done->object.file)
			close(done->object.fd);
		elf_file_close(done->object.file);
		free(done->object.python);
	}
}

static u64 loaded_symbol(const struct loaded_object *loaded, const char *name)
{
	u64 address = elf_file_symbol(loaded->object->file, name);

	return address ? address + loaded->bias : 0;
}

u64 program_runtime(const struct program *program)
{
	u64 runtime = program->python.object->python->runtime;

	return runtime ? runtime + program->python.bias : 0;
}

u64 program_symbol(const struct program *program, const char *name)
{
	u64 address = loaded_symbol(&program->python, name);

	for (size_t i = 0; !address && i < program->libc_count; i++)
		address = loaded_symbol(&program->libcs[i], name);
	return address;
}

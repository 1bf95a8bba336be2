/*
 * libbpf reads the kernel's types, makes the maps and has the programs verified, one after another,
 * while a command waits to start. So the first two are done beforehand, side by side. And libbpf's
 * handler for a program keeps the relocated code, and gives it a placeholder to load, whose
 * descriptor the real program takes over.
 */
#include "kernel/programs.h"

#include <bpf/bpf.h>
#include <fcntl.h>
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>

#include "base/cleanup.h"
#include "base/memory.h"
#include "base/parallel.h"
#include "kernel/core_types.h"
#include "portable.h"

#define MOST_PROGRAMS 32
#define VERIFIER_LOG_BYTES (16 << 20)

static const struct section {
	const char *name;
	enum bpf_prog_type type;
	u32 flags;
	enum bpf_attach_type attach_type;
	/* The kernel type that a program attaches to is named by this and its section's end. */
	u32 target_kind;
	const char *target_prefix;
} sections[] = {
	{ "raw_tp+", BPF_PROG_TYPE_RAW_TRACEPOINT },
	{ "perf_event+", BPF_PROG_TYPE_PERF_EVENT },
	{ "uprobe.s+", BPF_PROG_TYPE_KPROBE, BPF_F_SLEEPABLE },
	{ "tp_btf+", BPF_PROG_TYPE_TRACING, 0, BPF_TRACE_RAW_TP, BTF_KIND_TYPEDEF, "btf_trace_" },
	{ "iter+", BPF_PROG_TYPE_TRACING, 0, BPF_TRACE_ITER, BTF_KIND_FUNC, "bpf_iter_" },
};

struct program {
	struct bpf_program *placeholder;
	const struct section *section;
	enum program_group group;
	struct bpf_map *own_map;
	u32 own_map_entries;
	int target, result;
	struct bpf_prog_load_opts options;
	struct bpf_insn *code; /* NULL once it has been tried */
	size_t length;
};

struct programs {
	bool verbose;
	int handlers[ARRAY_SIZE(sections)];
	int types, types_result; /* the file that CO-RE reads */
	char types_path[32];
	struct bpf_object_open_opts open_options;
	struct bpf_object *object;
	struct new_map {
		struct bpf_map *map;
		int fd;
	} maps[MOST_OBJECT_FDS - 1];
	struct program entries[MOST_PROGRAMS];
	size_t map_count, count;
	pthread_mutex_t lock;
	enum program_group loading;
};

static int keep_code(struct bpf_program *placeholder, struct bpf_prog_load_opts *options,
		     long cookie)
{
	struct bpf_insn nothing[] = { { BPF_ALU64 | BPF_MOV | BPF_K }, { BPF_JMP | BPF_EXIT } };
	struct program *program = ((struct programs *)cookie)->entries;

	while (program->placeholder != placeholder)
		program++;
	program->length = bpf_program__insn_cnt(placeholder);
	program->code = must_allocate(program->length * sizeof(*program->code));
	memcpy(program->code, bpf_program__insns(placeholder),
	       program->length * sizeof(*program->code));
	/* The library may be older or newer than its headers were. */
	memcpy(&program->options, options, MIN(options->sz, sizeof(*options)));
	program->options.sz = sizeof(program->options);
	options->func_info_cnt = options->line_info_cnt = 0;
	return bpf_program__set_insns(placeholder, nothing, ARRAY_SIZE(nothing));
}

struct programs *programs_new(bool verbose)
{
	struct programs *programs = must_allocate(sizeof(*programs));
	LIBBPF_OPTS(libbpf_prog_handler_opts, handler, .cookie = (long)programs,
		    .prog_prepare_load_fn = keep_code);

	programs->verbose = verbose;
	pthread_mutex_init(&programs->lock, NULL);
	/* Before 1.3, libbpf frees its list with the last handler, and goes on using it. */
	libbpf_register_prog_handler("unused", BPF_PROG_TYPE_KPROBE, 0, NULL);
	for (size_t i = 0; i < ARRAY_SIZE(sections); i++)
		programs->handlers[i] = libbpf_register_prog_handler(
			sections[i].name, BPF_PROG_TYPE_KPROBE, 0, &handler);
	programs->types = open("/sys/kernel/btf/vmlinux", O_RDONLY | O_CLOEXEC);
	programs->types_result = programs->types < 0 ? error_errno() : 0;
	snprintf(programs->types_path, sizeof(programs->types_path), "/proc/self/fd/%d",
		 programs->types);
	programs->open_options.sz = sizeof(programs->open_options);
	programs->open_options.btf_custom_path = programs->types_path;
	return programs;
}

const struct bpf_object_open_opts *programs_open_options(const struct programs *programs)
{
	return &programs->open_options;
}

void programs_free(struct programs *programs)
{
	if (!programs)
		return;
	for (size_t i = ARRAY_SIZE(sections); i--;)
		libbpf_unregister_prog_handler(programs->handlers[i]);
	for (size_t i = 0; i < programs->count; i++)
		free(programs->entries[i].code);
	close_fd(&programs->types);
	free(programs);
}

static const struct section *section_of(const struct bpf_program *program)
{
	const char *name = bpf_program__section_name(program);

	for (size_t i = 0; i < ARRAY_SIZE(sections); i++) {
		if (!strncmp(name, sections[i].name, strlen(sections[i].name) - 1))
			return &sections[i];
	}
	return NULL;
}

static void defer(struct program *program, const struct later_program *later)
{
	program->group = later->group;
	program->own_map = later->own_map;
	if (!later->own_map)
		return;
	program->own_map_entries = bpf_map__max_entries(later->own_map);
	bpf_map__set_max_entries(later->own_map, 1);
}

static int list_programs(struct programs *programs, const struct later_program *later, size_t count)
{
	struct bpf_program *each;

	bpf_object__for_each_program(each, programs->object) {
		struct program program = { each, section_of(each) };

		if (!program.section || programs->count == MOST_PROGRAMS)
			return -ENOEXEC;
		for (size_t i = 0; i < count; i++) {
			if (later[i].program == each)
				defer(&program, &later[i]);
		}
		if (bpf_program__autoload(each))
			programs->entries[programs->count++] = program;
	}
	return 0;
}

static int larger_map_first(const void *a, const void *b)
{
	return COMPARE(bpf_map__max_entries(((const struct new_map *)b)->map),
		       bpf_map__max_entries(((const struct new_map *)a)->map));
}

static int list_maps(struct programs *programs)
{
	struct bpf_map *each;

	bpf_object__for_each_map(each, programs->object) {
		if (programs->map_count == ARRAY_SIZE(programs->maps))
			return -ENOEXEC;
		programs->maps[programs->map_count++] = (struct new_map){ each, -1 };
	}
	SORT(programs->maps, programs->map_count, larger_map_first);
	return 0;
}

static int find_target(const struct btf *kernel, struct program *program)
{
	const struct section *section = program->section;

	if (!section->target_prefix)
		return 0;

	AUTO_FREE char *name = must_format("%s%s", section->target_prefix,
					   bpf_program__section_name(program->placeholder) +
						   strlen(section->name));

	return program->target = btf__find_by_name_kind(kernel, name, section->target_kind);
}

static int read_kernel_types(struct programs *programs)
{
	struct btf *kernel = core_types_read(programs->types);

	if (!kernel)
		return error_errno();

	AUTO_CLOSE int subset = memfd_create("core_types", MFD_CLOEXEC);
	int result = 0;

	/* Where memfds are forbidden or limited in size, the whole will do. */
	if (core_types_write(kernel, bpf_object__btf(programs->object), subset) >= 0)
		dup3(subset, programs->types, O_CLOEXEC);
	for (size_t i = 0; i < programs->count && result >= 0; i++)
		result = find_target(kernel, &programs->entries[i]);
	btf__free(kernel);
	return result;
}

static int create_map(const struct bpf_map *map, u32 entries)
{
	LIBBPF_OPTS(bpf_map_create_opts, options, .map_flags = bpf_map__map_flags(map));

	return bpf_map_create(bpf_map__type(map), bpf_map__name(map), bpf_map__key_size(map),
			      bpf_map__value_size(map), entries, &options);
}

/* libbpf makes the maps that hold variables, and reports any other that can't be made here. */
static void prepare(void *context, size_t index)
{
	struct programs *programs = context;

	if (!index) {
		if (programs->types >= 0)
			programs->types_result = read_kernel_types(programs);
		return;
	}

	struct new_map *new = &programs->maps[index - 1];

	if (!bpf_map__is_internal(new->map))
		new->fd = create_map(new->map, bpf_map__max_entries(new->map));
}

/* Moves a new descriptor, or passes on the failure to get one. */
static int take_place_of(int placeholder, int fd)
{
	AUTO_CLOSE int real = fd;

	return real < 0 ? real : dup3(real, placeholder, O_CLOEXEC) < 0 ? error_errno() : 0;
}

static int longer_program_first(const void *a, const void *b)
{
	return COMPARE(((const struct program *)b)->length, ((const struct program *)a)->length);
}

static void verify(void *context, size_t index)
{
	struct programs *programs = context;
	struct program *program = &programs->entries[index];

	if (program->group != programs->loading || !program->code)
		return;

	const char *name = bpf_program__name(program->placeholder);
	struct bpf_prog_load_opts *options = &program->options;
	AUTO_FREE struct bpf_insn *code = TAKE_POINTER(program->code);
	AUTO_FREE char *log = programs->verbose ? must_allocate(VERIFIER_LOG_BYTES) : NULL;

	options->prog_flags |= program->section->flags;
	options->expected_attach_type = program->section->attach_type;
	options->attach_btf_id = program->target;
	options->log_buf = log;
	options->log_size = log ? VERIFIER_LOG_BYTES : 0;
	if (program->own_map)
		program->result =
			take_place_of(bpf_map__fd(program->own_map),
				      create_map(program->own_map, program->own_map_entries));
	if (!program->result)
		program->result =
			take_place_of(bpf_program__fd(program->placeholder),
				      bpf_prog_load(program->section->type, name, "Dual MIT/GPL",
						    code, program->length, options));
	if (program->result && log)
		fprintf(stderr, "the verifier refused %s:\n%s", name, log);
}

static int load_group(struct programs *programs, enum program_group group)
{
	bool due = false;
	int result = 0;

	pthread_mutex_lock(&programs->lock);
	programs->loading = group;
	for (size_t i = 0; i < programs->count; i++)
		due |= programs->entries[i].group == group && programs->entries[i].code;
	if (due)
		parallel_run(programs->count, verify, programs);
	for (size_t i = 0; i < programs->count && !result; i++)
		result = programs->entries[i].group == group ? programs->entries[i].result : 0;
	pthread_mutex_unlock(&programs->lock);
	return result;
}

int programs_load(struct programs *programs, struct bpf_object_skeleton *skeleton,
		  const struct later_program *later, size_t count)
{
	programs->object = *skeleton->obj;

	int result = list_programs(programs, later, count) ?: list_maps(programs);

	if (result < 0)
		return result;
	parallel_run(1 + programs->map_count, prepare, programs);
	result = programs->types_result;
	for (size_t i = 0; i < programs->map_count; i++) {
		AUTO_CLOSE int fd = programs->maps[i].fd;

		if (fd >= 0 && result >= 0)
			result = bpf_map__reuse_fd(programs->maps[i].map, fd);
	}
	if (result >= 0)
		result = bpf_object__load_skeleton(skeleton);
	close_fd(&programs->types);
	SORT(programs->entries, programs->count, longer_program_first);
	return result < 0 ? result : load_group(programs, PROGRAMS_COMMON);
}

int programs_require(struct programs *programs, enum program_group group, struct error *error)
{
	int result = load_group(programs, group);

	if (result >= 0)
		return 0;
	return error_set(
		error, result,
		"the kernel refused the BPF programs for it: %s. Run with -v for the verifier's reason",
		strerror(-result));
}

void programs_list_fds(const struct programs *programs, int fds[MOST_OBJECT_FDS])
{
	for (size_t i = 0; i < programs->map_count; i++)
		fds[i] = bpf_map__fd(programs->maps[i].map);
	fds[programs->map_count] = bpf_object__btf_fd(programs->object);
}

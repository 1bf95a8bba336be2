/* Loads the BPF object, on several threads, and some of its programs only once they are needed. */
#pragma once

#include <bpf/libbpf.h>

#include "base/error.h"

enum program_group {
	PROGRAMS_COMMON,
	PROGRAMS_NATIVE,
	PROGRAMS_INTERRUPT, /* for entering a running process */
};

/* Call this before the object is opened, with programs_open_options(). */
struct programs *programs_new(bool verbose);
void programs_free(struct programs *programs);
const struct bpf_object_open_opts *programs_open_options(const struct programs *programs);

/* It has its descriptor from the start, but mustn't be used before programs_require(). */
struct later_program {
	struct bpf_program *program;
	enum program_group group;
	struct bpf_map *own_map; /* a large one that no other program uses, or NULL */
};

/* In place of the skeleton's own function. */
int programs_load(struct programs *programs, struct bpf_object_skeleton *skeleton,
		  const struct later_program *later, size_t count);
int programs_require(struct programs *programs, enum program_group group, struct error *error);

#define MOST_OBJECT_FDS 64
/* Those that a forked process must keep open for programs_require(). */
void programs_list_fds(const struct programs *programs, int fds[MOST_OBJECT_FDS]);

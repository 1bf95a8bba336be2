/* What an ELF file says of the Python in it. */
#pragma once

#include "base/error.h"
#include "elf/usdt.h"

#define PROBE_SITES 7 /* of one name */
#define INTERPRETER_PROBES (SITE_BRIDGE * PROBE_SITES)

struct interpreter {
	char version[24]; /* "3.13.1"; or the name of another Python */
	bool supported;
	struct layout layout;
	u64 runtime, runtime_size;
	u64 data, data_size; /* the section of that name */

	const char *no_native; /* why its own probes won't do; NULL if they will */
	u32 native_kinds;      /* of event, that they can give */
	size_t probe_count;
	struct interpreter_probe {
		enum site_kind kind;
		struct probe probe;
	} probes[INTERPRETER_PROBES];
};

/* Returns false if the file has no Python in it. */
bool interpreter_inspect(struct elf_file *file, struct interpreter *interpreter);
/* Whether it is supported; and whether its threads and frames can be read from outside too. */
int interpreter_check(const struct interpreter *python, struct error *error);
int interpreter_check_layout(const struct interpreter *python, struct error *error);

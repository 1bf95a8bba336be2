/* One capture's copy of the bridge: a sealed memfd, with BPF on its probe. */
#pragma once

#include "base/error.h"
#include "matcher.h"
#include "target/objects.h"
#include "target/tracee.h"
#include "target/uprobe.h"

#define BRIDGE_SITE 0

struct bridge_image {
	int fd, event, link;
	u64 start, setup, data, end; /* offsets */
	struct probe probe;
	const struct filter *filter;
	bool cycle_counter;
};

/* Leaves `filter` and `cycle_counter` to the caller. */
int bridge_image_create(struct bridge_image *image, struct error *error);

/* Puts BPF on its probe. */
int bridge_image_arm(struct bridge_image *image, const struct bpf_handles *bpf,
		     struct error *error);

/*
 * Maps the bridge into a process whose libraries are loaded and whose interpreter hasn't started.
 */
int bridge_load(const struct bridge_image *image, struct tracee *tracee,
		const struct mappings *mappings, const struct program *program,
		struct error *error);

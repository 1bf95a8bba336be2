/* One capture's copy of the bridge: a sealed memfd, with BPF on its probe. */
#pragma once

#include "base/error.h"
#include "bridge.h"
#include "elf/usdt.h"
#include "kernel/uprobe.h"

#define BRIDGE_SITE 0

struct bridge_image {
	int fd, event, link;
	char name[48]; /* the memfd's, which differs for each build of the bridge */
	u64 start, trigger, set_trigger, map_port, setup, data, ports; /* offsets of symbols */
	struct probe probe;
	u64 capture; /* a random id */

	/* The caller sets these. */
	const struct filter *filter;
	u64 min_duration; /* in ticks */
	bool cycle_counter, follow_forks;
};

int bridge_image_create(struct bridge_image *image, struct error *error);

/* Attaches the BPF program to the bridge's USDT probe. */
int bridge_image_arm(struct bridge_image *image, const struct bpf_handles *bpf,
		     struct error *error);

/*
 * If SIGKILL comes while the event is being closed, Linux 6.1 and 6.12 leave the probe armed. The
 * release of a second event, which arms no process, takes it out then.
 */
void bridge_image_disarm_again_at_exit(const struct bridge_image *image);

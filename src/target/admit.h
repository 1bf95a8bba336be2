/*
 * Decides what to do with a process that has just called exec, and does it. Safe from any thread.
 */
#pragma once

#include "target/bridge_image.h"
#include "target/native.h"

enum probes {
	PROBES_AUTO,
	PROBES_NATIVE,
	PROBES_BRIDGE,
};

struct admitter {
	const struct bpf_handles *bpf;
	enum probes probes;
	struct objects objects;
	struct native *native;
	struct bridge_image bridge; /* unused with PROBES_NATIVE */
};

/* The tracee has been started. The caller releases it. */
void admit(struct admitter *admitter, const struct summons *summons, struct tracee *tracee);

/* For a process that we couldn't hold: tells the loader, if it is a Python. */
void admit_missed(struct admitter *admitter, const struct summons *summons);

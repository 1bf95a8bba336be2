/* System calls made by a tracee on our behalf. */
#pragma once

#include "target/arch.h"
#include "target/objects.h"
#include "target/tracee.h"

#define REMOTE_SCRATCH_BYTES 512

struct remote {
	struct tracee *tracee;
	struct user_regs_struct regs;
	u64 scratch; /* memory in the tracee for the calls' arguments */
};

/*
 * There is no matching end: a tracee that is released, or whose tracer dies, puts itself back as it
 * was.
 */
int remote_begin(struct remote *remote, struct tracee *tracee, const struct mappings *mappings,
		 const struct program *program);

/* Returns the call's result, or a negative errno. */
long remote_call_with(struct remote *remote, long number, const u64 arguments[6]);

#define remote_call(remote, number, ...) \
	remote_call_with(remote, number, (const u64[6]){ __VA_ARGS__ })

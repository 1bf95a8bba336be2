/* The decoder's operations on the real BPF maps, /proc and helper process. */
#pragma once

#include "attach/helper.h"
#include "decode/host.h"
#include "kernel/kernel.h"
#include "unwind/unwinder.h"

struct live_host {
	struct decoder_host operations;
	const struct kernel *kernel;
	const struct helper *helper;
	struct unwinder unwinder;
	struct memory_cache *cache;
};

/* The kernel's programs must be loaded. */
struct live_host live_host(const struct kernel *kernel, const struct helper *helper);
void live_host_clear(struct live_host *host);

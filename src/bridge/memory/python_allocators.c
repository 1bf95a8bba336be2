/*
 * Python's three allocators. Other tools hook them too, above ours or beneath, and on leaving put
 * back what they found. So ours stay unless they are on top, and are never put in twice.
 *
 * Optimised builds inline pymalloc unless it is hooked, so any hook is dear. Its free() needs none:
 * a small block that is sampled is made too large for it, and so is freed through the raw
 * allocator.
 */
#include "bridge/memory/memory.h"

#define LARGEST_SMALL_BLOCK 512
#define NEVER (1LL << 62)
/* Asking for so many items of no size shows whether a call still reaches us. */
#define PROBE_COUNT 0x62707970

enum {
	RAW,
	MEM,
	OBJECT,
	DOMAINS
};

/* PyMemAllocatorEx */
static struct allocator {
	void *context;
	void *(*allocate)(void *context, size_t size);
	void *(*allocate_zeroed)(void *context, size_t count, size_t size);
	void *(*resize)(void *context, void *block, size_t size);
	void (*release)(void *context, void *block);
} real[DOMAINS], installed[DOMAINS];

static bool reached[DOMAINS];

INLINE bool is_chosen(size_t size)
{
	return size <= LARGEST_SMALL_BLOCK &&
	       unlikely((shared_stripe.left[size_class(size)] -= (s64)size) < 0);
}

/* With `old`, or else cleared. The raw allocator's hook mustn't count it too. */
static NOINLINE void *allocate_small(const struct allocator *pymalloc, void *old, size_t size,
				     bool chosen)
{
	struct blocks *own = blocks;
	struct stripe *stripe = own ? blocks_stripe(own) : &shared_stripe;
	size_t asked = chosen && own ? LARGEST_SMALL_BLOCK + 1 : size;

	KEEP_FRAME_POINTER;
	stripe->inside = thread_pointer();

	void *block = old ? pymalloc->resize(pymalloc->context, old, asked) :
			    pymalloc->allocate_zeroed(pymalloc->context, 1, asked);

	stripe->inside = 0;
	if (chosen && own && block) {
		blocks_sample(own, &shared_stripe, block, size, false);
	} else if (chosen && !own) { /* as when the tracer has died */
		shared_stripe.left[size_class(size)] = NEVER;
		python_allocators_unhook();
	}
	return block;
}

#define HOOKS(domain)                                                                             \
	static void *allocate_##domain(void *context, size_t size)                                \
	{                                                                                         \
		return ALLOCATE(real[domain].allocate(context, size), size, false);               \
	}                                                                                         \
	static void *allocate_zeroed_##domain(void *context, size_t count, size_t size)           \
	{                                                                                         \
		if (unlikely(count == PROBE_COUNT))                                               \
			reached[domain] = true;                                                   \
		if ((domain) == RAW && unlikely(probe.thread == thread_pointer()))                \
			probe.raw_size = size;                                                    \
		return ALLOCATE(real[domain].allocate_zeroed(context, count, size), count * size, \
				false);                                                           \
	}                                                                                         \
	static void *resize_##domain(void *context, void *old, size_t size)                       \
	{                                                                                         \
		before_free(old);                                                                 \
		return ALLOCATE(real[domain].resize(context, old, size), size, false);            \
	}                                                                                         \
	static void release_##domain(void *context, void *block)                                  \
	{                                                                                         \
		before_free(block);                                                               \
		real[domain].release(context, block);                                             \
	}

/* Large blocks are left to the raw allocator's hook. A resize may go there whatever its size. */
#define PYMALLOC_HOOKS(domain)                                                                   \
	static void *pymalloc_allocate_##domain(void *context, size_t size)                      \
	{                                                                                        \
		return is_chosen(size) ? allocate_small(&real[domain], NULL, size, true) :       \
					 real[domain].allocate(context, size);                   \
	}                                                                                        \
	static void *pymalloc_allocate_zeroed_##domain(void *context, size_t count, size_t size) \
	{                                                                                        \
		if (unlikely(count == PROBE_COUNT))                                              \
			reached[domain] = true;                                                  \
		return is_chosen(count * size) ?                                                 \
			       allocate_small(&real[domain], NULL, count * size, true) :         \
			       real[domain].allocate_zeroed(context, count, size);               \
	}                                                                                        \
	static void *pymalloc_resize_##domain(void *context, void *old, size_t size)             \
	{                                                                                        \
		return size > LARGEST_SMALL_BLOCK ? real[domain].resize(context, old, size) :    \
		       !old			  ? pymalloc_allocate_##domain(context, size) :  \
			      allocate_small(&real[domain], old, size, is_chosen(size));         \
	}

HOOKS(RAW)
HOOKS(MEM)
HOOKS(OBJECT)
PYMALLOC_HOOKS(MEM)
PYMALLOC_HOOKS(OBJECT)

#define FILL(ours, prefix, domain)                                   \
	((ours)->allocate = prefix##allocate_##domain,               \
	 (ours)->allocate_zeroed = prefix##allocate_zeroed_##domain, \
	 (ours)->resize = prefix##resize_##domain)

/* Not initialisers, which could need relocations. */
static void fill(volatile struct allocator *ours, int domain, bool is_pymalloc)
{
	if (is_pymalloc && domain == MEM)
		FILL(ours, pymalloc_, MEM);
	else if (is_pymalloc)
		FILL(ours, pymalloc_, OBJECT);
	else if (domain == RAW)
		FILL(ours, , RAW), ours->release = release_RAW;
	else if (domain == MEM)
		FILL(ours, , MEM), ours->release = release_MEM;
	else
		FILL(ours, , OBJECT), ours->release = release_OBJECT;
}

static bool is_hooked(int domain, const struct allocator *top)
{
	if (top->allocate_zeroed == installed[domain].allocate_zeroed)
		return true;
	reached[domain] = false;
	top->release(top->context, top->allocate_zeroed(top->context, PROBE_COUNT, 0));
	return reached[domain];
}

/*
 * By what it does: only a large block reaches the raw allocator, and with no header added, as the
 * debugging allocators would. Another tool's hook has a context.
 */
static bool is_pymalloc(const struct allocator *allocator)
{
	bool passes_on[2];

	for (u32 large = 0; large < 2; large++) {
		size_t size = LARGEST_SMALL_BLOCK + large;

		probe = (struct probe){ thread_pointer() };
		allocator->release(allocator->context,
				   allocator->allocate_zeroed(allocator->context, 1, size));
		passes_on[large] = probe.raw_size == size;
	}
	probe.thread = 0;
	return !allocator->context && !python.free_threaded && !passes_on[0] && passes_on[1];
}

/* Then malloc()'s hook counts its blocks. Ours on allocate_zeroed() stays, for the probes. */
static bool is_hooked_beneath(const struct allocator *raw)
{
	probe = (struct probe){ thread_pointer() };
	raw->release(raw->context, raw->allocate_zeroed(raw->context, 1, 1));
	probe.thread = 0;
	return !raw->context && probe.reached_calloc;
}

void python_allocators_hook(void)
{
	for (int domain = 0; domain < DOMAINS; domain++) {
		struct allocator top;

		api.PyMem_GetAllocator(domain, &top);
		if (real[domain].allocate && is_hooked(domain, &top))
			continue;
		/* The context stays, so a thread that reads the allocator as it changes is safe. */
		real[domain] = installed[domain] = top;
		if (domain == RAW && is_hooked_beneath(&top))
			*(void *volatile *)&installed[RAW].allocate_zeroed =
				(void *)allocate_zeroed_RAW;
		else
			fill(&installed[domain], domain, domain != RAW && is_pymalloc(&top));
		api.PyMem_SetAllocator(domain, &installed[domain]);
	}
}

void python_allocators_unhook(void)
{
	for (int domain = DOMAINS; domain--;) {
		struct allocator top;

		api.PyMem_GetAllocator(domain, &top);
		if (top.allocate_zeroed == installed[domain].allocate_zeroed)
			api.PyMem_SetAllocator(domain, &real[domain]);
	}
}

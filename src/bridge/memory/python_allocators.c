/*
 * Python's three allocators. Other tools hook them too, above ours or beneath, and on leaving put
 * back what they found. So ours stay unless they are on top, and are never put in twice.
 */
#include "bridge/memory/memory.h"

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
} real[DOMAINS];

/* Asking for so many items of no size shows whether a call still reaches us. */
#define PROBE_COUNT 0x62707970
static bool reached[DOMAINS];

#define HOOKS(domain)                                                                             \
	static void *allocate_##domain(void *context, size_t size)                                \
	{                                                                                         \
		return ALLOCATE(real[domain].allocate(context, size), size, false);               \
	}                                                                                         \
	static void *allocate_zeroed_##domain(void *context, size_t count, size_t size)           \
	{                                                                                         \
		if (unlikely(count == PROBE_COUNT))                                               \
			reached[domain] = true;                                                   \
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

HOOKS(RAW)
HOOKS(MEM)
HOOKS(OBJECT)

/* Not an initialiser, which could need relocations. */
#define FILL(ours, domain)                                                                         \
	((ours)->allocate = allocate_##domain, (ours)->allocate_zeroed = allocate_zeroed_##domain, \
	 (ours)->resize = resize_##domain, (ours)->release = release_##domain)

/* The context stays as it is, so a thread that reads the allocator as it changes is safe. */
static struct allocator hooks_for(int domain, void *context)
{
	volatile struct allocator ours = { context };

	if (domain == RAW)
		FILL(&ours, RAW);
	else if (domain == MEM)
		FILL(&ours, MEM);
	else
		FILL(&ours, OBJECT);
	return ours;
}

static bool is_hooked(int domain, const struct allocator *top)
{
	if (top->allocate == hooks_for(domain, NULL).allocate)
		return true;
	reached[domain] = false;
	top->release(top->context, top->allocate_zeroed(top->context, PROBE_COUNT, 0));
	return reached[domain];
}

void python_allocators_hook(void)
{
	for (int domain = 0; domain < DOMAINS; domain++) {
		struct allocator top;

		api.PyMem_GetAllocator(domain, &top);
		if (real[domain].allocate && is_hooked(domain, &top))
			continue;
		real[domain] = top;
		top = hooks_for(domain, top.context);
		api.PyMem_SetAllocator(domain, &top);
	}
}

void python_allocators_unhook(void)
{
	for (int domain = 0; domain < DOMAINS; domain++) {
		struct allocator top;

		api.PyMem_GetAllocator(domain, &top);
		if (top.allocate == hooks_for(domain, NULL).allocate)
			api.PyMem_SetAllocator(domain, &real[domain]);
	}
}

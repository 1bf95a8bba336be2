/*
 * What the bridge hands to BPF, and the memory that it shares with the loader.
 * The traced process writes all of this, so none of it can be trusted.
 */
#pragma once

#include "portable.h"

/* An event is its time since the batch's base, above the number of the function entered. */
#define EVENT_ID_BITS 24
#define EVENT_ID_MASK ((1U << EVENT_ID_BITS) - 1)
#define EVENT_MAX_TICKS (~0ULL >> EVENT_ID_BITS)
#define ID_RETURN 0
#define ID_UNNAMED EVENT_ID_MASK /* the numbers ran out */

#define BATCH_EVENTS 1024
#define AREA_SLOTS 2047

enum {
	BATCH_RUNNING = 1,   /* these entries are of calls that had started already */
	BATCH_UNREACHED = 2, /* the loader hasn't opened the area yet */
};

struct batch_header {
	u64 stream; /* names one thread's use of a buffer; never 0 */
	u64 first;  /* the stream's events before this batch */
	u64 base;   /* in ticks */
	u64 area;   /* its address; 0 if this buffer isn't in it */
	u64 nonce;  /* the area's, since an address can come back after exec */
	u32 slot;
	u32 depth; /* calls open before the first event */
	u32 flags;
	u32 count;
};

struct batch {
	struct batch_header header;
	u64 events[BATCH_EVENTS];
};

/*
 * Buffers live in shared memory, where the loader can read what an idle or killed thread never
 * sent. Until it says that it can, the bridge sends each event alone.
 */
struct area {
	u64 nonce;
	u64 reached;
	struct batch slots[AREA_SLOTS];
};

/* The bridge's probe has two arguments: one of these, and a value. */
enum message {
	MESSAGE_BATCH,	  /* the address of a struct batch */
	MESSAGE_FUNCTION, /* the address of a struct numbered_function */
	MESSAGE_TROUBLE,  /* an enum trouble */
	MESSAGE_HOOKED,
};

enum trouble {
	TROUBLE_HOOKS,		/* the interpreter refused them */
	TROUBLE_MEMORY,		/* a thread got no buffer */
	TROUBLE_SUBINTERPRETER, /* one was made, and isn't hooked */
	TROUBLE_TOOL_IDS,	/* sys.monitoring has none free */
	TROUBLE_PROFILED,	/* a thread has both its hooks in use */
	TROUBLE_UNHOOKED,	/* the loader finds this one: calls went round the trigger */
	TROUBLE_COUNT,
};

/*
 * What the bridge hands to BPF, and the memory that it shares with the recorder.
 * The traced process writes all of this, so none of it can be trusted.
 */
#pragma once

#include "call_filter.h"

/*
 * A batch is a row of words. Above the event come its sort, and then its time: signed, since an
 * entry may have been held back.
 */
#define WORD_SORT_SHIFT (EVENT_ID_BITS + 2)
#define WORD_SORT(word) ((word) >> WORD_SORT_SHIFT & 7)
#define EVENT_TIME_SHIFT (WORD_SORT_SHIFT + 3)
#define EVENT_MAX_TICKS (~0ULL >> (EVENT_TIME_SHIFT + 1))

enum word_sort {
	WORD_CALL,
	WORD_C_CALL,	 /* the same, but it counts for no depth */
	WORD_SHORT_STEP, /* a coroutine's WORD_STEP and its WORD_CALL in one */
	WORD_NOTE,	 /* an enum note, with its text's length above it */
	/* These have 56 bits of payload, and no time. */
	WORD_PAYLOAD, /* before a note: its number, and then its text */
	WORD_STEP,    /* just before a WORD_CALL, in the same batch: a key of include/steps.h */
};

#define NOTE_LENGTH_SHIFT 8
#define PAYLOAD_BYTES 7
#define PAYLOAD_WORDS(length) (1 + ((length) + PAYLOAD_BYTES - 1) / PAYLOAD_BYTES)

INLINE u64 payload_word(enum word_sort sort, u64 bytes)
{
	return (bytes & EVENT_ID_MASK) | sort << WORD_SORT_SHIFT | bytes >> EVENT_ID_BITS << 32;
}

INLINE u64 payload_bytes(u64 word)
{
	return (word & EVENT_ID_MASK) | word >> 32 << EVENT_ID_BITS;
}

/*
 * A short step has the low bits of its key in place of the high bits of its number and of its time.
 * The rest of the key is in the batch's header. A word more would cost as much as all else of a
 * step.
 */
#define SHORT_ID_BITS 14
#define SHORT_TIME_BITS 27
#define SHORT_KEY_BITS 20
#define SHORT_KEY_SPLIT (WORD_SORT_SHIFT - SHORT_ID_BITS)
#define SHORT_KEY_SHIFT (EVENT_TIME_SHIFT + SHORT_TIME_BITS)
#define LOW_BITS(value, count) ((value) & ((1ULL << (count)) - 1))

/* These bits make a short step of a WORD_CALL whose number and time leave room for them. */
INLINE u64 short_step_bits(u64 key)
{
	return LOW_BITS(key, SHORT_KEY_SPLIT) << SHORT_ID_BITS |
	       WORD_SHORT_STEP << WORD_SORT_SHIFT | key >> SHORT_KEY_SPLIT << SHORT_KEY_SHIFT;
}

INLINE u64 short_step_key(u64 word, u64 high_bits)
{
	return high_bits << SHORT_KEY_BITS | word >> SHORT_KEY_SHIFT << SHORT_KEY_SPLIT |
	       LOW_BITS(word >> SHORT_ID_BITS, SHORT_KEY_SPLIT);
}

/* A short step as a WORD_CALL, and any other word as it is. */
INLINE u64 without_key(u64 word)
{
	u64 ticks = LOW_BITS(word >> EVENT_TIME_SHIFT, SHORT_TIME_BITS);

	return WORD_SORT(word) == WORD_SHORT_STEP ?
		       LOW_BITS(word, SHORT_ID_BITS) | ticks << EVENT_TIME_SHIFT :
		       word;
}

/* As it is sent outside a batch. */
struct whole_note {
	u64 number;
	u32 note, length;
	u8 text[TEXT_SIZE];
};

#define BATCH_EVENTS 1024
#define SHARED_SLOTS 2047

enum {
	BATCH_SETTLES = 1,   /* it ends the list of calls that had started already */
	BATCH_UNREACHED = 2, /* the recorder hasn't opened the shared buffers yet */
};

struct batch_header {
	u64 stream;  /* never 0; a thread that starts afresh takes a new one */
	u64 first;   /* the stream's events before this batch */
	u64 base;    /* in ticks */
	u64 buffers; /* its address; 0 if this buffer isn't in it */
	u64 nonce;   /* that of the shared buffers, since an address can come back after exec */
	u32 slot;
	u32 depth; /* calls open before the first event */
	u32 flags;
	u32 count;
	u64 key_high_bits; /* of its short steps; 0 until the first */
};

struct batch {
	struct batch_header header;
	u64 events[BATCH_EVENTS];
};

/*
 * Before 3.12, a frame that didn't come through the bridge's hook gives no event when it ends. A
 * thread finds that out at its next call, and the recorder looks in case there is none.
 */
struct unhooked_frames {
	u64 thread_state; /* 0 if it has none open */
	u64 innermost;
};

struct slot {
	struct batch batch;
	struct call_filter call_filter;
	struct unhooked_frames unhooked;
};

#define MAX_MUTED 1024
#define MUTABLE_IDS (1U << 17) /* a function with a higher number is never muted */

/* From the recorder. The bridge reads them at each heartbeat. */
struct orders {
	u32 sleep; /* the ticket of a heartbeat, so that it lapses if the process is wanted
		      meanwhile */
	u32 pause;
	u32 muted_count;
	u32 muted[MAX_MUTED]; /* the numbers of functions to reject */
};

/* Before 3.12: the frame evaluation hook, and its values that still lead to the bridge. */
struct expected_hook {
	u64 address; /* 0 while the bridge doesn't depend on it */
	u64 values[2];
};

/*
 * Buffers live in shared memory, where the recorder can read what an idle or killed thread never
 * sent. Until it says that it can, the bridge sends each event alone.
 */
struct shared_buffers {
	u64 nonce;
	u64 reached;
	struct orders orders;
	struct expected_hook hook;
	struct slot slots[SHARED_SLOTS];
};

/*
 * A process maps only as much of them as its threads need. Each view begins at their start, and has
 * four times the slots of the one before.
 */
#define BUFFER_VIEWS 5

INLINE u32 view_slots(u32 view)
{
	return MIN(8U << 2 * view, SHARED_SLOTS);
}

INLINE u64 view_bytes(u32 view)
{
	return offsetof(struct shared_buffers, slots) + view_slots(view) * sizeof(struct slot);
}

/* The bridge's probe has two arguments: one of these, and a value. */
enum message {
	MESSAGE_BATCH,	  /* the address of a struct batch */
	MESSAGE_FUNCTION, /* the address of a struct numbered_function */
	MESSAGE_TROUBLE,  /* an enum trouble */
	MESSAGE_HOOKED,
	MESSAGE_ASLEEP,	   /* an enum sleep */
	MESSAGE_HEARTBEAT, /* the events seen, recorded or not, below a ticket */
	MESSAGE_MUTED,	   /* how many functions are */
	MESSAGE_SWITCH,	 /* the entry of a function with ROLE_SWITCH; EVENT_RUNNING if it resumes */
	MESSAGE_MATCHED, /* the filter's rules that have matched something */
	MESSAGE_SCRIPT,	 /* the address of an audit event's name */
	MESSAGE_NOTE,	 /* the address of a struct whole_note */
	MESSAGE_ALLOCATION, /* the address of a struct allocation */
};

#define HEARTBEAT_TICKET_SHIFT 16
#define HEARTBEAT_EVENTS(value) ((value) & ((1U << HEARTBEAT_TICKET_SHIFT) - 1))

/* A process that is asleep reports no calls, and runs at close to full speed. */
enum sleep {
	SLEEP_NONE,
	SLEEP_STOPPED,	 /* outside a window. It wakes by itself for what might open one */
	SLEEP_PAUSED,	 /* for --max-overhead */
	SLEEP_DISPLACED, /* other tools have its hooks. It wakes by itself when they let go */
	SLEEP_SANDBOXED, /* for good: a new seccomp filter forbids one of its system calls */
};

/* Audit events with names that begin so are for us. The rest of the name is the message. */
#define SCRIPT_PREFIX "bpftrace_py."

enum trouble {
	TROUBLE_HOOKS,		/* the interpreter refused them */
	TROUBLE_MEMORY,		/* a thread got no buffer */
	TROUBLE_SUBINTERPRETER, /* another tool has the hooks in one */
	TROUBLE_TOOL_IDS,	/* sys.monitoring has none free */
	TROUBLE_PROFILED,	/* a thread has a profile function that ours can't replace */
	TROUBLE_DETAILS,	/* it refused those for collections or audit events */
	TROUBLE_UNHOOKED,	/* calls were made before the hooks were in */
	TROUBLE_ASLEEP,		/* the helper couldn't wake it */
	TROUBLE_DISPLACED,	/* the program took the last of those ids */
	TROUBLE_AWAITED, /* the recorder finds this one: no thread came back from its system call */
	TROUBLE_LATE,	 /* and this: one did, and went on before it was stopped */
	TROUBLE_BYPASSED,  /* another tool replaced its frame evaluation hook */
	TROUBLE_SANDBOXED, /* see SLEEP_SANDBOXED */
	TROUBLE_COUNT,
};

/* A host for the decoder, with two processes that are whatever a fuzzer's input says. */
#pragma once

#include "decode/decoder.h"

#define FIRST_PID 10
#define THREADS_EACH 4 /* their ids are the pid plus 0, 2, 4 and 6 */

/* Bytes, so that any input is one of these. Both processes look alike from outside. */
struct scripted_processes {
	u8 word;		 /* at every address; 0 if the interpreter can't be read */
	u8 depths[THREADS_EACH]; /* the greatest stands for more than a sample holds */
	u8 codes[8];		 /* of each stack's frames, in turn */
	u8 task_depths[4];	 /* 0 if there is no such task, and 1 if it runs */
	u8 waits[THREADS_EACH];	 /* how long ago each began, as a power of two; or 0 */
	u8 cpu, resident, cause;
	u8 is_gone : 1, helper_is_busy : 1, is_restless : 1, has_gap : 1, has_role : 1;
};

extern struct world {
	u64 now;
	struct scripted_processes processes;
	/* Up to the end of their first slot. A handle is an index. */
	u8 buffers[2][offsetof(struct shared_buffers, slots[1])];
} world;

extern struct decoder_host scripted_host;

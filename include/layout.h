/* Where one build of CPython keeps the fields that we read. From src/cpython/offsets.c. */
#pragma once

#include "portable.h"

struct layout {
	u32 minor; /* 13 for 3.13 */
	u32 free_threaded;

	u32 runtime_interpreters; /* the list's head, and then the main one. 0 if unknown */
	u32 runtime_initialized, runtime_finalizing;
	u32 interp_next, interp_threads;
	u32 interp_eval_frame; /* before 3.11 it is found by its value */
	u32 thread_next, thread_interp, thread_id, thread_native_id;
	u32 thread_cframe; /* 3.11 and 3.12: thread_frame is an offset in that */
	u32 thread_frame;
	u32 interp_pending, thread_eval_breaker; /* from 3.13 */
	u32 thread_exception;			 /* the one being raised; from 3.15 */
	/* The rest of a thread's are before 3.12. */
	u32 thread_recursion;  /* its depth, or on 3.11 what is left */
	u32 thread_in_tracer;  /* `tracing` */
	u32 thread_profile;    /* c_profilefunc; c_tracefunc follows it */
	u32 thread_overflowed; /* before 3.10 */
	u32 thread_tracing;    /* use_tracing, or from 3.10 the cframe that begins with it */
	u32 frame_data;	       /* from 3.11: from the frame object to the frame proper */
	u32 frame_previous, frame_code, frame_globals, frame_owner;
	u32 frame_instruction; /* a pointer, or before 3.11 an index into `code_bytes` */
	/* The link to the outer exception state. From 3.11 it is this far before the frame. */
	u32 frame_generator, generator_link;
	u32 code_file, code_name, code_qualname, code_line, code_flags, code_extra, code_bytes;
	u32 dict_keys, keys_header;
	u32 str_length, str_state, str_kind_shift, str_ascii_size, str_compact_size;
	u32 cfunction_vectorcall;
	u32 object_header; /* its type comes last */
	u32 type_repr, type_call, type_flags, type_methods, type_base, type_init;
	u32 frame_locals;
	u32 frame_state;     /* from 3.11 it is the generator's, this far before the frame */
	u32 frame_stack;     /* its top: a pointer, or from 3.10 to 3.13 a count */
	u32 frame_entry;     /* 3.11: whether C called it */
	u32 generator_frame; /* a pointer, or from 3.11 the frame itself */
	u32 code_lines, code_local_names;
	u32 code_instructions; /* from 3.11 */
	/* Without the GIL, from 3.14: threads' own copies of those, and which one a frame runs. */
	u32 code_copies, frame_copy;
	u32 tuple_items, type_cached_keys;
	u32 runtime_current_thread;	 /* before 3.12: the one that has the GIL */
	u32 thread_gil, thread_gil_mask; /* from 3.12: whether it has it */
	u32 frame_function;		 /* from 3.11 */
	u32 function_qualname;
	u32 function_code, function_closure, type_qualname; /* before 3.11 */

	u32 pthread_tids[2]; /* from a pthread_t to its kernel id, in musl and in glibc */
};

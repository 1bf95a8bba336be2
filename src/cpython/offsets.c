/* The tests compare every number here with the headers of real interpreters. */
#include "cpython/offsets.h"

#include <pthread.h>
#include <string.h>

#include "elf/machine_code.h"

#define MUSL_MUTEX_SIZE 40

#ifdef __x86_64__
static const u32 pthread_tids[2] = { 48, 720 };
#else
static const u32 pthread_tids[2] = { 32, 208 };
#endif

/* The same in 3.8, 3.9 and 3.10. */
static const struct layout before_3_11 = {
	.runtime_interpreters = 32,
	.runtime_initialized = 12,
	.runtime_finalizing = 16,
	.interp_threads = 8,
	.thread_next = 8,
	.thread_id = 176,
	.thread_frame = 24,
	.thread_profile = 56,
	.thread_tracing = 48,
	.thread_recursion = 32,
	.thread_in_tracer = 44,
	.frame_previous = 24,
	.frame_code = 32,
	.frame_globals = 48,
	.code_file = 104,
	.code_name = 112,
	.code_line = 40,
	.code_flags = 36,
	.code_bytes = 48,
	.code_lines = 120,
	.code_local_names = 72,
	.generator_frame = 16,
	.str_ascii_size = 48,
	.str_compact_size = 72,
};

static const struct layout in_3_11 = {
	.runtime_interpreters = 40,
	.runtime_initialized = 16,
	.runtime_finalizing = 24,
	.interp_threads = 16,
	.thread_next = 8,
	.thread_id = 152,
	.thread_native_id = 160,
	.thread_cframe = 56,
	.thread_frame = 8,
	.thread_profile = 64,
	.thread_recursion = 32,
	.thread_in_tracer = 44,
	.frame_previous = 48,
	.frame_code = 32,
	.frame_globals = 8,
	.frame_owner = 69,
	.frame_instruction = 56,
	.frame_entry = 68,
	.code_file = 112,
	.code_name = 120,
	.code_qualname = 128,
	.code_line = 72,
	.code_flags = 48,
	.str_ascii_size = 48,
	.str_compact_size = 72,
};

static const struct layout in_3_12 = {
	.runtime_interpreters = 40,
	.runtime_initialized = 16,
	.runtime_finalizing = 24,
	.interp_threads = 72,
	.thread_next = 8,
	.thread_id = 136,
	.thread_native_id = 144,
	.thread_cframe = 56,
	.frame_previous = 8,
	.frame_function = 16,
	.frame_globals = 24,
	.frame_owner = 70,
	.thread_gil = 24,
	.thread_gil_mask = 0x10, /* `active` */
	.frame_instruction = 56,
	.code_file = 112,
	.code_name = 120,
	.code_qualname = 128,
	.code_line = 68,
	.code_flags = 48,
	.str_ascii_size = 40,
	.str_compact_size = 56,
};

static const struct layout from_3_13 = {
	.interp_pending = 32,
	.thread_eval_breaker = 24,
	.thread_frame = 72,
	.frame_function = 16,
	.frame_globals = 24,
};

/*
 * From 3.13 the interpreter publishes its offsets in _Py_DebugOffsets, a row of 64-bit words that
 * each version arranges anew. These are the indexes of a few; the rest lie beside them.
 */
static const struct words {
	u8 thread_frame, thread_id, frame_previous, code_file, dict_keys, str_state;
} published[NEWEST_MINOR - 13 + 1] = {
	{ 23, 24, 29, 35, 57, 68 },
	{ 26, 27, 32, 40, 67, 78 },
	{ 26, 30, 40, 48, 79, 90 },
};

enum {
	WORD_FINALIZING = 4,
	WORD_INTERPRETERS_HEAD = 5,
	WORD_INTERP_NEXT = 8,
	WORD_INTERP_THREADS = 9,
	WORD_COUNT = 96,
};

static void read_published(struct elf_file *file, u64 runtime, struct layout *layout)
{
	const struct words *at = &published[layout->minor - 13];
	u64 words[WORD_COUNT];
	const u64 *thread = &words[at->thread_frame], *id = &words[at->thread_id];
	const u64 *frame = &words[at->frame_previous], *code = &words[at->code_file];
	const u64 *str = &words[at->str_state];

	if (elf_file_read(file, runtime, words, sizeof(words)) < 0 ||
	    memcmp(words, "xdebugpy", 8) != 0)
		return;
	/* If fields that should be adjacent aren't, this build has rearranged the table. */
	if (id[1] != id[0] + 8 || code[1] != code[0] + 8 || code[2] != code[1] + 8 ||
	    str[0] != str[1] + 16)
		return;

	layout->runtime_interpreters = words[WORD_INTERPRETERS_HEAD];
	layout->runtime_finalizing = words[WORD_FINALIZING];
	layout->runtime_initialized = words[WORD_FINALIZING] - 8;
	layout->interp_next = words[WORD_INTERP_NEXT];
	layout->interp_threads = words[WORD_INTERP_THREADS];
	layout->thread_next = thread[-2];
	layout->thread_frame = thread[0];
	layout->thread_id = id[0];
	layout->thread_native_id = id[1];
	layout->thread_exception = layout->minor >= 15 ? id[6] : 0;
	layout->frame_previous = frame[0];
	layout->frame_code = frame[1];
	layout->frame_instruction = frame[2];
	layout->frame_owner = frame[4];
	layout->code_file = code[0];
	layout->code_name = code[1];
	layout->code_qualname = code[2];
	layout->code_line = code[4];
	layout->code_flags = code[5] - sizeof(int); /* before co_argcount */
	layout->dict_keys = words[at->dict_keys];
	layout->str_state = str[0];
	layout->str_length = str[1];
	layout->str_ascii_size = str[2];
	layout->str_compact_size = str[2] + 16;
}

/* The eval hook's offset is unpublished and moves between releases, but its getter shows it. */
static u32 find_eval_frame(struct elf_file *file)
{
	u64 getter = elf_file_symbol(file, "_PyInterpreterState_GetEvalFrameFunc");
	u8 code[GETTER_BYTES];

	return getter && !elf_file_read(file, getter, code, sizeof(code)) ? getter_offset(code) : 0;
}

static void set_object_offsets(struct layout *layout, u32 wider_header)
{
	layout->object_header = 16 + wider_header;
	layout->cfunction_vectorcall = 48 + wider_header;
	layout->type_repr = 88 + wider_header;
	layout->type_call = 128 + wider_header;
	layout->type_flags = 168 + wider_header;
	layout->type_methods = 232 + wider_header;
	layout->type_base = 256 + wider_header;
	layout->type_init = 296 + wider_header;
	layout->type_cached_keys = (layout->minor == 9 ? 864 :
				    layout->minor < 12 ? 872 :
				    layout->minor < 15 ? 880 :
							 888) +
				   wider_header;
	layout->tuple_items = (layout->minor < 14 ? 24 : 32) + wider_header;
	layout->function_qualname = layout->minor < 10 ? 104 : 40 + wider_header;
	if (layout->minor < 11) {
		layout->function_code = layout->minor < 10 ? 16 : 48;
		layout->function_closure = layout->minor < 10 ? 48 : 72;
		layout->type_qualname = layout->minor == 9 ? 856 : 864;
	}
}

static void set_offsets_from_3_11(struct layout *layout, u32 wider_header)
{
	static const u32 code_instructions[NEWEST_MINOR - 11 + 1] = { 184, 192, 200, 208, 208 };
	u32 minor = layout->minor;

	layout->keys_header = 32;
	layout->generator_link = 24;
	layout->generator_frame = (minor == 11 ? 80 : 72) + wider_header;
	layout->frame_data = 24 + wider_header;
	layout->frame_locals = minor < 14 ? 72 : 80;
	layout->frame_state = 5;
	layout->frame_stack = 64;
	layout->code_lines = 136 + wider_header;
	layout->code_local_names = 96 + wider_header;
	layout->code_instructions = code_instructions[minor - 11] + wider_header;
	if (minor >= 13) {
		layout->thread_gil = minor == 13 ? 32 : 36;
		layout->thread_gil_mask = minor == 13 ? 0x20 : 1;
	}
	if (minor >= 14 && layout->free_threaded) {
		layout->code_copies = layout->code_instructions;
		layout->code_instructions += sizeof(u64);
		layout->frame_copy = 72;
	}
}

/* The GIL's two mutexes lie before it. */
static u32 find_current_thread(struct elf_file *file, u32 minor)
{
	bool glibc = elf_file_section(file, ".gnu.version_r", NULL);

	return (minor == 8  ? 1288 :
		minor == 11 ? 496 :
			      488) +
	       2 * (glibc ? sizeof(pthread_mutex_t) : MUSL_MUTEX_SIZE);
}

u32 offsets_published_version(struct elf_file *file, u64 runtime, bool *free_threaded)
{
	u64 words[3];

	if (!runtime || elf_file_read(file, runtime, words, sizeof(words)) < 0 ||
	    memcmp(words, "xdebugpy", 8) != 0)
		return 0;
	*free_threaded = words[2];
	return words[1];
}

void offsets_find(struct elf_file *file, u32 minor, u64 runtime, struct layout *layout)
{
	static const u32 code_extra[NEWEST_MINOR - OLDEST_MINOR + 1] = { 144, 144, 144, 176,
									 184, 192, 200, 200 };
	bool free_threaded = elf_file_symbol(file, "_Py_DecRefShared");

	offsets_published_version(file, runtime, &free_threaded);

	u32 wider_header = free_threaded ? 16 : 0;

	*layout = minor < 11  ? before_3_11 :
		  minor == 11 ? in_3_11 :
		  minor == 12 ? in_3_12 :
				from_3_13;
	layout->minor = minor;
	layout->free_threaded = free_threaded;
	layout->thread_interp = 16;
	layout->code_extra = code_extra[minor - OLDEST_MINOR] + wider_header;
	layout->dict_keys = 32;
	layout->str_length = 16;
	layout->str_state = 32;
	layout->str_kind_shift = free_threaded && minor >= 14 ? 8 : 2;
	memcpy(layout->pthread_tids, pthread_tids, sizeof(layout->pthread_tids));
	if (minor >= 11) {
		set_offsets_from_3_11(layout, wider_header);
		layout->interp_eval_frame = find_eval_frame(file);
	} else {
		layout->frame_locals = minor == 10 ? 352 : 360;
		layout->frame_instruction = minor == 10 ? 96 : 104;
		layout->frame_state = minor == 10 ? 108 : 72;
		layout->frame_stack = minor == 10 ? 80 : 72;
		layout->frame_generator = minor == 10 ? 88 : 96;
		layout->generator_link = minor == 10 ? 80 : 88;
		layout->thread_overflowed = minor == 10 ? 0 : 36;
	}
	if (minor < 12)
		layout->runtime_current_thread = find_current_thread(file, minor);
	set_object_offsets(layout, wider_header);
	if (!runtime)
		layout->runtime_interpreters = 0;
	else if (minor >= 13)
		read_published(file, runtime, layout);
}

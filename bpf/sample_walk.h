/*
 * Copies the current thread's Python stack, from a timer or as it leaves its CPU. The thread isn't
 * running, so nothing changes meanwhile; but it may have been halfway through linking a frame in,
 * and a chain that doesn't hold together is given up whole.
 *
 * This follows frame_is_running(), but reads each frame and code object in one go, since it may run
 * at every context switch. Interrupts are off, so a buffer for each CPU will do.
 */
#pragma once

#include "frame_search.h"
#include "tasks.h"

#define CODE_HEADER_WORDS 32
#define MOST_SEARCHED_STATES 4096
#define HASHED_VARIABLES 16
#define KNOWN_CODES 32768

struct sampler {
	struct layout layout;
	u64 runtime, seed;
	u32 own_tid;
	/* Loop variables; see repeat(). */
	u64 interp, next_state, state, frame, visited, code, stack_size;
	u32 ends_in_entry, common;
	u64 frame_words[FRAME_WORDS], code_words[CODE_HEADER_WORDS], contents[8];
	u64 variables[HASHED_VARIABLES];
	struct sample_record sample; /* with the next, a native_sample_record */
	struct native_stack_copy native_stack;
	struct function function;
	struct workspace work;
	struct code_record code_record;
};

/* By CPU. An entry of a map for each CPU couldn't be so large. */
MAP(samplers, ARRAY, u32, struct sampler, 1);
/* The ids that the recorder has been sent. It deletes those that it forgets. */
MAP(known_codes, LRU_HASH, u64, u8, KNOWN_CODES);

#define READER(sampler) ((struct reader){ &(sampler)->layout, NO_PAGE_FAULTS })

INLINE u64 frame_field(const struct sampler *sampler, u32 offset)
{
	return sampler->frame_words[wrap(offset / 8, FRAME_WORDS)] >> offset % 8 * 8;
}

INLINE u64 code_field(const struct sampler *sampler, u32 offset)
{
	return sampler->code_words[wrap(offset / 8, CODE_HEADER_WORDS)] >> offset % 8 * 8;
}

/* From 3.15 a thread state that runs nothing still has a frame, a marker. */
INLINE bool has_frames(const struct sampler *sampler, u64 state)
{
	u64 frame = top_frame(READER(sampler), state);

	return frame && (sampler->layout.minor < 15 || calling_frame(READER(sampler), frame));
}

/* The newest interpreter comes first, and a thread that is in several entered that one last. */
static long state_search_step(u32 index, void *context)
{
	struct sampler *sampler = *(struct sampler **)context;
	struct reader reader = READER(sampler);
	u64 state = next_state(reader, &sampler->interp, &sampler->next_state);

	if (!state)
		return sampler->next_state || sampler->interp ? STEP_AGAIN : STEP_DONE;
	if (!state_has_tid(reader, state, sampler->own_tid) || !has_frames(sampler, state))
		return STEP_AGAIN;
	sampler->state = state;
	return STEP_DONE;
}

/* Keeps the sampler's `state` if that is still the thread's, and else finds it or makes it 0. */
__noinline int find_state(struct sampler *sampler)
{
	if (!sampler)
		return 0;

	struct reader reader = READER(sampler);
	u64 state = sampler->state;

	sampler->interp = read_word(reader, sampler->runtime + reader.layout->runtime_interpreters);
	if (state && read_word(reader, state + reader.layout->thread_interp) == sampler->interp &&
	    state_has_tid(reader, state, sampler->own_tid) && has_frames(sampler, state))
		return 0;
	sampler->state = sampler->next_state = 0;
	repeat(MOST_SEARCHED_STATES, state_search_step, &sampler);
	return 0;
}

/* Addresses are reused, so an id also goes by some of the name, the file and the line table. */
__noinline u64 identify_code(struct sampler *sampler)
{
	if (!sampler)
		return 0;

	const struct layout *layout = &sampler->layout;
	struct reader reader = READER(sampler);
	u64 file = code_field(sampler, layout->code_file), *contents = sampler->contents;
	u64 name = code_field(sampler, layout->code_name);
	u64 table = code_field(sampler, layout->code_lines);
	u64 hash =
		hash_mix(hash_mix(sampler->seed, sampler->code), file ^ name << 16 ^ table << 32);

	/* A length and a hash; a size, a hash that may not be set, and contents; the path's end. */
	read_memory(reader, contents, 16, name + layout->str_length);
	read_memory(reader, contents + 2, 24, table + layout->object_header);
	contents[3] = read_word(reader, file + layout->str_length);
	read_memory(reader, contents + 5, 16, file + layout->str_ascii_size + contents[3] - 16);
	if (contents[2] < 8)
		contents[4] &= (1ULL << contents[2] * 8) - 1;
	contents[7] = (u32)code_field(sampler, layout->code_line);
	for (u32 i = 0; i < ARRAY_SIZE(sampler->contents); i++)
		hash = hash_mix(hash, contents[i]);
	return FRAME_CODE_ID(hash);
}

__noinline int hash_variables(struct sampler *sampler)
{
	if (!sampler)
		return 0;

	const struct layout *layout = &sampler->layout;
	u64 names = code_field(sampler, layout->code_local_names), hash = 0;
	u64 size =
		MIN(read_word(READER(sampler), names + layout->object_header), HASHED_VARIABLES) *
		8;

	__builtin_memset(sampler->variables, 0, sizeof(sampler->variables));
	asm volatile("" : "+r"(size));
	if (size <= sizeof(sampler->variables))
		read_memory(READER(sampler), sampler->variables, size,
			    sampler->frame + layout->frame_locals);
	for (u32 i = 0; i < HASHED_VARIABLES; i++)
		hash = hash * 31 + sampler->variables[i];
	return hash_mix(0, hash) >> 56;
}

__noinline int read_code_names(struct sampler *sampler)
{
	return sampler && read_names(READER(sampler), &sampler->work, &sampler->function,
				     sampler->frame, sampler->code);
}

/* Now, because the code object or its process may be gone by the time that the recorder looks. */
INLINE void send_code(struct sampler *sampler, u64 id)
{
	struct code_record *out = &sampler->code_record;
	const struct layout *layout = &sampler->layout;
	u64 table = code_field(sampler, layout->code_lines) + layout->object_header;

	out->has_names = read_code_names(sampler);
	out->record = sampler->sample.record;
	out->record.type = RECORD_CODE;
	out->id = id;
	out->code = sampler->code;
	out->frame = sampler->frame;
	out->globals = frame_field(sampler, layout->frame_globals);
	out->thread = sampler->state;
	out->line = sampler->function.line;
	read_owner(&out->owner);
	bpf_probe_read_kernel(&out->file, 2 * sizeof(struct text), sampler->function.texts);

	u64 whole = read_word(READER(sampler), table);
	u32 size = wrap(whole, LINE_TABLE_BYTES);

	out->record.value = size;
	out->has_table = size && size == whole &&
			 read_memory(READER(sampler), out->table, size, table + BYTES_CONTENTS);
	if (ring_send(out,
		      __builtin_offsetof(struct code_record, table) + wrap(size, LINE_TABLE_BYTES),
		      SEND_NOW) &&
	    out->has_names)
		bpf_map_update_elem(&known_codes, &id, &(u8){ true }, BPF_ANY);
}

INLINE u64 *sampled_frame(struct sample_record *sample, u64 index)
{
	asm volatile("" : "+r"(index));
	return &sample->frames[index < SAMPLE_FRAMES ? index : 0];
}

/* With the frame's words and its code's read. */
INLINE bool is_running_call(const struct sampler *sampler, u8 owner)
{
	const struct layout *layout = &sampler->layout;
	struct reader reader = READER(sampler);

	if (layout->minor < 11)
		return !frame_field(sampler, layout->frame_generator) ||
		       frame_is_running(reader, sampler->frame);
	if (owner == FRAME_OWNED_BY_GENERATOR)
		return read_word(reader, sampler->frame - layout->generator_link);
	if (owner == FRAME_OWNED_BY_THREAD && code_field(sampler, layout->code_flags) & CO_SUSPENDS)
		return false;
	return (u32)code_field(sampler, layout->code_line) || frame_is_call(reader, sampler->frame);
}

/* Returns the frame's word but for its code's id, 0 if it is no call, or less if it is torn. */
__noinline s64 read_call_frame(struct sampler *sampler)
{
	if (!sampler)
		return -1;

	const struct layout *layout = &sampler->layout;
	struct reader reader = READER(sampler);
	u8 owner = layout->minor < 11 ? 0 : frame_field(sampler, layout->frame_owner);

	sampler->ends_in_entry =
		layout->minor < 11  ? true :
		layout->minor == 11 ? (u8)frame_field(sampler, layout->frame_entry) :
				      owner > FRAME_OWNED_BY_FRAME_OBJECT;
	if (owner > FRAME_OWNED_BY_FRAME_OBJECT)
		return 0;
	sampler->code = code_in_field(frame_field(sampler, layout->frame_code));
	if (!read_memory(reader, sampler->code_words,
			 wrap(layout->code_lines + 8, sizeof(sampler->code_words)), sampler->code))
		return -1;
	if (!is_running_call(sampler, owner))
		return 0;

	s64 position = frame_position(reader, sampler->frame, sampler->code,
				      frame_field(sampler, layout->frame_instruction));

	if (position < -1 ||
	    (layout->minor >= 11 && position >= (s64)code_field(sampler, layout->object_header)))
		return -1;
	return 1ULL << FRAME_CODE_SHIFT | MIN(position + 1, FRAME_POSITION_UNKNOWN) << 1;
}

static long sample_walk_step(u32 index, void *context)
{
	struct sampler *sampler = *(struct sampler **)context;
	struct sample_record *sample = &sampler->sample;
	const struct layout *layout = &sampler->layout;

	if (!sampler->frame || sample->record.value >= SAMPLE_FRAMES)
		return STEP_DONE;

	s64 word = read_memory(READER(sampler), sampler->frame_words,
			       wrap(MIN(layout->frame_locals, 112), sizeof(sampler->frame_words)),
			       sampler->frame) ?
			   read_call_frame(sampler) :
			   -1;

	/* Brent's test for a cycle, which a link that isn't set yet can make. */
	if (word < 0 || sampler->frame == sampler->visited) {
		sample->state = STACK_UNREADABLE;
		return STEP_DONE;
	}
	if (!(index & (index - 1)))
		sampler->visited = sampler->frame;
	if (word) {
		u64 id = identify_code(sampler);

		if (sample->record.value < HASHED_FRAMES && sample->record.type == RECORD_SAMPLE)
			sample->variables[wrap(sample->record.value, HASHED_FRAMES)] =
				hash_variables(sampler);
		*sampled_frame(sample, sample->record.value++) =
			id << FRAME_CODE_SHIFT | FRAME_POSITION(word) << 1;
		if (!bpf_map_lookup_elem(&known_codes, &id))
			send_code(sampler, id);
	}
	if (sampler->ends_in_entry && sample->record.value)
		*sampled_frame(sample, sample->record.value - 1) |= FRAME_IS_ENTRY;
	sampler->frame = frame_field(sampler, layout->frame_previous);
	return STEP_AGAIN;
}

/* Fills in the sampler's record. Returns NULL if the thread's interpreter isn't known. */
INLINE struct sampler *sample_prepare(struct sampler *sampler, struct thread_state *thread)
{
	const struct image *image = image_of(thread);

	if (!sampler || !image)
		return NULL;
	bpf_probe_read_kernel(&sampler->layout, sizeof(sampler->layout), &image->layout);
	sampler->runtime = image->runtime;
	sampler->seed = hash_mix(hash_seed, thread->exec_time);
	sampler->own_tid = thread->own_tid;
	sampler->state = thread->python_thread;
	sampler->sample.record = record_of(thread, RECORD_SAMPLE, 0);
	return sampler;
}

INLINE struct sampler *sample_begin(struct thread_state *thread)
{
	return sample_prepare(entry_of(&samplers, bpf_get_smp_processor_id()), thread);
}

INLINE void sample_walk(struct sampler *sampler, struct thread_state *thread)
{
	struct sample_record *sample = &sampler->sample;

	find_state(sampler);
	if (sampler->state)
		thread->python_thread = sampler->state;
	sample->holds_gil = sampler->state &&
			    thread_holds_gil(READER(sampler), sampler->runtime, sampler->state);
	sample->state = STACK_WHOLE;
	sampler->frame = sampler->state ? top_frame(READER(sampler), sampler->state) : 0;
	sampler->ends_in_entry = true;
	sampler->visited = 0;
	repeat(3 * SAMPLE_FRAMES, sample_walk_step, &sampler);
	if (sample->state == STACK_WHOLE && sampler->frame)
		sample->state = STACK_TOO_DEEP;
	if (sample->state == STACK_WHOLE && !sampler->ends_in_entry)
		sample->state = STACK_UNREADABLE;
	if (sample->state == STACK_UNREADABLE)
		sample->record.value = 0;
}

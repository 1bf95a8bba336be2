#include "decode/kinds/sampled_stacks.h"

#define SWEEP_NS (60 * NS_PER_S)
#define FORGET_NS (300 * NS_PER_S)
#define MOST_CODE_BYTES (64 << 20)

struct sampled_code {
	u64 id;
	const struct symbol *sampled; /* NULL if it couldn't be read */
	const struct symbol *recorded;
	u32 roles;
	bool has_lines;
	struct line_table lines;
	u64 used;
	UT_hash_handle hh;
};

struct sampler *sampled_stacks_open(struct decoder *decoder)
{
	if (!decoder->sampler)
		decoder->sampler = must_allocate(sizeof(*decoder->sampler));
	return decoder->sampler;
}

static size_t bytes_of(const struct sampled_code *code)
{
	return sizeof(*code) + code->lines.capacity * sizeof(*code->lines.ranges);
}

static void remove_code(struct sampled_code **codes, struct sampled_code *code)
{
	HASH_DEL(*codes, code);
	line_table_clear(&code->lines);
	free(code);
}

void sampled_stacks_end_scan(struct sampled_code **scan)
{
	while (*scan)
		remove_code(scan, *scan);
}

void sampled_stacks_close(struct decoder *decoder)
{
	if (decoder->sampler)
		sampled_stacks_end_scan(&decoder->sampler->codes);
	free(decoder->sampler);
}

static void forget_unused(struct decoder *decoder, u64 since)
{
	struct sampler *sampler = decoder->sampler;

	for (struct sampled_code *code = sampler->codes, *next; code; code = next) {
		next = code->hh.next;
		if (code->used >= since)
			continue;
		decoder->host->forget_code(decoder->host, code->id);
		sampler->bytes -= bytes_of(code);
		remove_code(&sampler->codes, code);
	}
}

void sampled_stacks_sweep(struct decoder *decoder)
{
	u64 now = decoder->settled;

	if (!decoder->sampler || now < decoder->sampler->next_sweep)
		return;
	decoder->sampler->next_sweep = now + SWEEP_NS;
	forget_unused(decoder, now - MIN(now, FORGET_NS));
}

static void name_code(struct decoder *decoder, const struct process *process,
		      struct sampled_code *code, struct function *function,
		      const struct owner *owner)
{
	const struct text *texts = function->texts;
	const u8 *bytes[] = { texts[0].bytes, texts[1].bytes, texts[2].bytes };
	u32 lengths[] = { texts[0].length, texts[1].length, texts[2].length };

	code->roles = filter_judge(decoder->filter, function);
	decoder->outcome->matched_rules |= function->matches;
	code->sampled = functions_intern_python(
		decoder, process,
		(struct symbol){ 0, function->line, CATEGORY_SAMPLE, .matches = function->matches,
				 .qualified = function->qualified, .is_function = true,
				 .origin = function->origin },
		bytes, lengths);
	if (code->sampled && (code->roles & ROLE_SHOWN ? process->source->gives_samples :
							 !process->source->gives_samples))
		functions_embed_source(decoder, process, code->sampled, owner);
}

/* Reading a page also makes it resident, so BPF can read it the next time. */
static void read_code(struct decoder *decoder, const struct process *process,
		      struct sampled_code *code, const struct code_record *sent)
{
	struct decoder_host *host = decoder->host;
	struct reader reader = { &process->layout,
				 process_is_current(decoder, process) ?
					 host->open_memory((pid_t)process->pid, false) :
					 -1 };
	struct stack_frame frame = { sent->frame, sent->code, sent->thread, sent->globals };
	struct function function = { { sent->file, sent->name },
				     sent->line,
				     .qualified = process->layout.minor >= 11 };

	if (sent->has_names)
		host->place(reader, &frame, &function);
	if (sent->has_names || host->describe(reader, &frame, &function))
		name_code(decoder, process, code, &function, &sent->owner);
	if (sent->has_table)
		line_table_decode(&code->lines, process->layout.minor, sent->line, sent->table,
				  sent->record.value);
	/* Unless it is still running, the address may be another code object's by now. */
	code->has_lines = sent->has_table || (host->read_lines(reader, sent->code, &code->lines) &&
					      code->lines.first_line == sent->line);
	host->close(&reader.memory);
}

static struct sampled_code *find_code(struct sampled_code *codes, u64 id)
{
	struct sampled_code *code;

	HASH_FIND(hh, codes, &id, sizeof(id), code);
	return code;
}

static struct sampled_code *add_code(struct sampled_code **codes, u64 id)
{
	struct sampled_code *code = must_allocate(sizeof(*code));

	code->id = id;
	HASH_ADD(hh, *codes, id, sizeof(code->id), code);
	return code;
}

void sampled_stacks_take_code(struct decoder *decoder, struct process *process,
			      const struct record *record)
{
	const struct code_record *sent = (const void *)record;
	struct sampler *sampler = sampled_stacks_open(decoder);
	struct sampled_code *code = find_code(sampler->codes, sent->id);

	if (code && code->sampled)
		return;
	if (code) {
		sampler->bytes -= bytes_of(code);
		remove_code(&sampler->codes, code);
	}
	for (u64 age = NS_PER_S; sampler->bytes > MOST_CODE_BYTES; age = 0)
		forget_unused(decoder, age ? record->time - age : ~0ULL);
	code = add_code(&sampler->codes, sent->id);
	code->used = record->time;
	read_code(decoder, process, code, sent);
	sampler->bytes += bytes_of(code);
}

static void push_label(struct decoder *decoder, const char *name)
{
	struct sampler *sampler = decoder->sampler;

	sampler->frames[sampler->depth++] =
		(struct sample_frame){ symbols_label(decoder->symbols, CATEGORY_SAMPLE, name), 0,
				       FRAME_CONTINUES };
}

static void push_unreadable(struct decoder *decoder)
{
	decoder->sampler->unreadable = true;
	push_label(decoder, "<unreadable>");
}

static const struct symbol *recorded_symbol(struct decoder *decoder, const struct process *process,
					    struct sampled_code *code)
{
	struct symbol wanted = *code->sampled;

	if (code->recorded)
		return code->recorded;
	wanted.category = TAKE(wanted.origin, 0);
	wanted.is_function = false;
	code->recorded = symbols_intern(decoder->symbols, &wanted);
	functions_embed_source(decoder, process, code->recorded, NULL);
	return code->recorded;
}

static void push_code(struct decoder *decoder, const struct process *process,
		      struct sampled_code *code, s64 position, bool continues)
{
	struct sampler *sampler = decoder->sampler;

	if (!code || !code->sampled) {
		push_unreadable(decoder);
		return;
	}

	bool recorded = code->roles & ROLE_SHOWN && !process->source->gives_samples;

	code->used = decoder->settled;
	sampler->frames[sampler->depth++] =
		(struct sample_frame){ recorded ? recorded_symbol(decoder, process, code) :
						  code->sampled,
				       code->has_lines && position != FRAME_POSITION_UNKNOWN - 1 ?
					       line_table_find(&code->lines, position) :
					       0,
				       code->roles | (continues ? FRAME_CONTINUES : 0) };
}

static void push_native(struct decoder *decoder, struct native_function *function)
{
	struct sampler *sampler = decoder->sampler;

	if (function && !function->user) {
		const char *path = function->file->path;
		const u8 *texts[] = { (const u8 *)path, (const u8 *)function->name,
				      (const u8 *)basename(path) };
		u32 lengths[] = { strlen(path), strlen(function->name), strlen(basename(path)) };

		function->user = functions_intern(
			decoder, (struct symbol){ .category = CATEGORY_NATIVE, .qualified = true },
			texts, lengths);
	}
	if (function && function->user)
		sampler->frames[sampler->depth++] = (struct sample_frame){ function->user };
	else
		push_unreadable(decoder);
}

static size_t place_native(struct decoder *decoder, const struct sample_record *record,
			   const struct native_stack_copy *copy, struct placed_frame *placed)
{
	bool is_entry[SAMPLE_FRAMES];
	struct native_stack native;

	if (!copy || record->state > STACK_TOO_DEEP)
		return 0;
	decoder->host->unwind(decoder->host, record->record.pid, copy, &native);
	for (u32 i = 0; i < record->record.value; i++)
		is_entry[i] = record->frames[i] & FRAME_IS_ENTRY;
	return native_stack_place(&native, is_entry, record->record.value, placed);
}

static void begin_stack(struct decoder *decoder, enum stack_state state, size_t frames)
{
	struct sampler *sampler = sampled_stacks_open(decoder);

	sampler->depth = sampler->unreadable = 0;
	if (state == STACK_UNREADABLE)
		push_unreadable(decoder);
	else if (state != STACK_WHOLE || !frames)
		push_label(decoder, state == STACK_TOO_DEEP ? "<outer frames>" :
				    state == STACK_SKIPPED  ? "<not sampled>" :
							      "<no Python frame>");
}

void sampled_stacks_decode(struct decoder *decoder, const struct process *process,
			   const struct sample_record *record, const struct native_stack_copy *copy)
{
	struct placed_frame placed[NATIVE_FRAMES + 1];
	size_t count = record->record.value;

	begin_stack(decoder, record->state, count);

	size_t natives = place_native(decoder, record, copy, placed);

	for (size_t left = count; left || natives;) {
		if (natives && placed[natives - 1].inner >= left) {
			push_native(decoder, placed[--natives].function);
			continue;
		}

		u64 frame = record->frames[--left];
		struct sampled_code *code =
			find_code(decoder->sampler->codes, FRAME_CODE_ID(frame));

		if (!code)
			decoder->host->forget_code(decoder->host, FRAME_CODE_ID(frame));
		push_code(decoder, process, code, (s64)FRAME_POSITION(frame) - 1,
			  count - left <= record->kept);
	}
}

void sampled_stacks_read(struct decoder *decoder, const struct process *process,
			 struct reader reader, const struct stack *stack,
			 struct sampled_code **scan)
{
	struct decoder_host *host = decoder->host;

	begin_stack(decoder, stack->count > SAMPLE_FRAMES ? STACK_TOO_DEEP : STACK_WHOLE,
		    stack->count);
	for (size_t i = MIN(stack->count, SAMPLE_FRAMES); i--;) {
		const struct stack_frame *frame = &stack->frames[i];
		struct sampled_code *code = find_code(*scan, frame->code);

		if (!code) {
			struct function function = { 0 };

			code = add_code(scan, frame->code);
			if (host->describe(reader, frame, &function))
				name_code(decoder, process, code, &function, NULL);
			code->has_lines = host->read_lines(reader, frame->code, &code->lines);
		}
		push_code(decoder, process, code, frame->position, true);
	}
}

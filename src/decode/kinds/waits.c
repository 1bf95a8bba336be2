/* Stretches that a thread spends off the CPU, as `idle` and `gil` slices. */
#include "decode/kinds/waits.h"

#include "decode/requests/thread_time.h"
#include "kernel/syscalls.h"

const struct symbol *waits_symbol(struct decoder *decoder, const struct wait *wait)
{
	const struct symbol **known = &decoder->wait_symbols[wait->what][wait->syscall + 1];
	char name[WAIT_NAME_SIZE];

	if (!*known) {
		syscalls_name_wait(wait, name);
		*known = symbols_label(decoder->symbols, CATEGORY_IDLE, name);
	}
	return *known;
}

/* `end` is 0 for a wait that is still going on. */
static void add_wait(struct decoder *decoder, struct thread *thread, const struct wait *wait,
		     u64 end, u32 waker)
{
	bool gil = wait->what == FOR_GIL && process_wants(thread->process, KIND_GIL);
	struct aux_event aux = { AUX_WAIT, gil ? CATEGORY_GIL : CATEGORY_IDLE, wait->start,
				 .end = end, .cut = wait->cut };

	if (thread->process->source->gives_samples)
		return;
	if (decoder->request_filter)
		thread_time_take_wait(thread, wait, waits_symbol(decoder, wait), end, waker);
	if (gil) {
		aux.episode = wait->episode;
		aux.symbol = thread->holder.symbol ?
				     thread->holder.symbol :
				     symbols_label(decoder->symbols, CATEGORY_GIL, "GIL");
		arguments_add_all(&aux.arguments, thread->holder.arguments);
	} else if (decoder->filter->events & KIND_IDLE &&
		   process_wants(thread->process, KIND_IDLE)) {
		aux.symbol = waits_symbol(decoder, wait);
	} else {
		return;
	}
	slice_builder_add(&thread->slices, aux);
}

static void take_wait(struct decoder *decoder, const struct record *record)
{
	struct thread *thread = lifecycle_aux_thread(decoder, record);

	if (thread)
		add_wait(decoder, thread, &((const struct wait_record *)record)->wait, record->time,
			 record->value);
}

static void name_holder(struct arguments *arguments, const struct process *process, u32 own_tid)
{
	const struct thread *holder = thread_find_own(process, own_tid);

	arguments_add_number(arguments, "holder_tid", holder ? holder->info.tid : own_tid);
	if (holder)
		arguments_add_text(arguments, "holder_thread", holder->info.name);
}

static void take_holder(struct decoder *decoder, const struct record *record)
{
	const struct function_record *running = (const void *)record;
	struct thread *thread = lifecycle_aux_thread(decoder, record);
	const u32 *lengths = running->lengths;

	if (!thread)
		return;

	struct holder *holder = &thread->holder;

	arguments_clear(&holder->arguments);
	holder->symbol = NULL;
	if (!record->value)
		return;
	name_holder(&holder->arguments, thread->process, record->value);
	if (!lengths[TEXT_NAME])
		return;

	AUTO_FREE char *file = utf8_clean(running->bytes, lengths[TEXT_FILE]);
	AUTO_FREE char *plain = utf8_clean(running->bytes + lengths[TEXT_FILE], lengths[TEXT_NAME]);
	AUTO_FREE char *function = symbol_name_with_line(plain, running->line);
	AUTO_FREE char *name = must_format("GIL held by %s", function);

	holder->symbol = functions_label(decoder, CATEGORY_GIL, name, "GIL");
	arguments_add_text(&holder->arguments, "holder_function", function);
	arguments_add_text(&holder->arguments, "holder_file", file);
	arguments_add_number(&holder->arguments, "holder_line", running->line);
}

static void poll_thread(struct decoder *decoder, const struct thread_state *state)
{
	const struct wait *wait = &state->wait;
	struct record now = { decoder->settled, state->pid, state->tid };
	bool is_long = wait->start && wait->start + decoder->aux_rules.min_wait <= now.time;
	struct thread *thread =
		is_long ? lifecycle_aux_thread(decoder, &now) : thread_find(decoder, now.tid);

	if (thread)
		thread_set_own_tid(thread, state->own_tid);
	if (thread && is_long)
		add_wait(decoder, thread, wait, 0, 0);
}

static void poll_threads(struct decoder *decoder)
{
	if (decoder->filter->events & KINDS_OF_SCHEDULER)
		decoder->host->visit_threads(decoder->host, poll_thread, decoder);
}

const struct event_decoder waits_decoder = {
	.records = { [RECORD_WAIT].plain = take_wait, [RECORD_HOLDER].plain = take_holder },
	.poll = poll_threads,
};

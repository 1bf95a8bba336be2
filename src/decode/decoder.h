/* Turns the ring's records into the event stream. */
#pragma once

#include "decode/host.h"
#include "decode/outcome.h"
#include "decode/settings.h"
#include "filter/filter.h"
#include "kernel/ticks.h"

/* What these point to must outlive the decoder. */
struct decoder_options {
	struct decoder_host *host;
	const struct event_decoder *const *kinds; /* ends with NULL */
	const struct source_traits *(*source_traits)(enum source source);
	const struct ticks *ticks;
	const struct filter_builder *filter;
	struct symbols *symbols;
	struct sink *sink;
	struct outcome *outcome;
	struct pids named; /* by the user */
	bool launched;	   /* the first of those is a command that we started */
	struct decoder_settings settings;
	struct hand_over hand_over;
	finished_request_fn *on_request; /* or NULL */
	void *context;
};

struct decoder_status {
	u64 settled;	/* every record from before this time has been taken */
	u64 signalled;	/* when the user last started or stopped the recording */
	bool ready;	/* the helper has dealt with the processes that were there at the start */
	bool recording; /* by the last start or stop that applied to all processes */
	bool has_processes;
};

struct decoder *decoder_new(const struct decoder_options *options);
void decoder_free(struct decoder *decoder);

void decoder_take(struct decoder *decoder, const struct record *record, size_t size);
/* All that was in the ring at `time` has been taken. */
void decoder_drained(struct decoder *decoder, u64 time);
/* Follows the stacks of threads that have sent no event. Call it regularly, with the ring empty. */
void decoder_check_stacks(struct decoder *decoder);
/* Takes the events that threads haven't sent yet, and brings every track up to date. */
void decoder_settle(struct decoder *decoder);
/* Has the next decoder_settle() write even what could wait. */
void decoder_prepare_dump(struct decoder *decoder);
/* Samples counters and tasks. Returns when to call it next, or ~0 for never. */
u64 decoder_sample(struct decoder *decoder);
/* Ends every open call, and completes the outcome from BPF's final `counters`. */
void decoder_finish(struct decoder *decoder, struct counters counters);

struct decoder_status decoder_status(const struct decoder *decoder);
u32 decoder_count_traced(const struct decoder *decoder);
/* Whether any process that was named, or is traced, or may be about to be, is still there. */
bool decoder_has_targets(const struct decoder *decoder);
/* Whether any process that should be recorded has yet to wake. */
bool decoder_is_waking(const struct decoder *decoder);

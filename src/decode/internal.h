/* What the decoder's files offer each other and kinds/. Each uses only those listed before it. */
#pragma once

#include "base/cleanup.h"
#include "base/memory.h"
#include "base/utf8.h"
#include "decode/event_decoder.h"

/* Whether no script has disabled these kinds of event. */
static inline bool process_wants(const struct process *process, u32 kinds)
{
	return !(process->window.disabled & kinds);
}

static inline bool process_records(const struct process *process, u32 kinds)
{
	return process->window.open && process_wants(process, kinds);
}

static inline bool process_uses_frame_hook(const struct process *process)
{
	return process->layout.minor < process->source->frame_hook_before;
}

/* A native probe that was running at that moment still sends its event, which nothing will end. */
INLINE bool process_was_handed_to_samples(const struct process *process)
{
	return process->python.handed_over && process->source->gives_samples;
}

/* processes.c: the tables of processes and threads. Names given need not be valid UTF-8. */
struct process *process_find(struct decoder *decoder, u32 pid);
struct process *process_add(struct decoder *decoder, u32 pid, const char *name, u64 time);
void process_inherit(struct decoder *decoder, struct process *child, const struct process *parent);
void process_set_name(struct decoder *decoder, struct process *process, const char *name);
/* After its name or its labels have changed. */
void process_describe(struct decoder *decoder, struct process *process);
void process_set_source(struct decoder *decoder, struct process *process, enum source source);
void process_list_in_outcome(struct decoder *decoder, struct process *process);
/* Whether BPF still follows it, and it runs the program that we know of. */
bool process_is_current(const struct decoder *decoder, const struct process *process);
bool process_descends_from(struct decoder *decoder, const struct process *process,
			   const struct process *ancestor);
void process_forget_program(struct decoder *decoder, struct process *process);
void process_remove(struct decoder *decoder, struct process *process);
struct thread *thread_find(struct decoder *decoder, u32 tid);
struct thread *thread_find_own(const struct process *process, u32 own_tid);
/* With no `name`, it asks the host. */
struct thread *thread_add(struct decoder *decoder, struct process *process, u32 tid,
			  const char *name);
void thread_set_name(struct thread *thread, const char *name);
/*
 * After stacks have been read: one that is waiting has been so since its `waits_since`. It walks
 * all of BPF's threads, so call it once a pass.
 */
void threads_find_waits(struct decoder *decoder);
void thread_set_own_tid(struct thread *thread, u32 own_tid);
void thread_set_python_name(struct process *process, u32 own_tid, const char *name);
/* Marks its track if the kernel or a script has stopped its waits. */
void thread_check_waits(struct decoder *decoder, struct thread *thread);
void thread_remove(struct decoder *decoder, struct thread *thread, u64 time);

/* A field of the bridge's struct shared_buffers. The first returns whether it was read. */
#define BUFFERS_READ(decoder, process, field, to)                                              \
	(__atomic_thread_fence(__ATOMIC_ACQUIRE),                                              \
	 (decoder)->host->read((process)->buffers, offsetof(struct shared_buffers, field), to, \
			       sizeof(*(to))) >= 0)
#define BUFFERS_WRITE(decoder, process, field, from)                                             \
	(decoder)->host->write((process)->buffers, offsetof(struct shared_buffers, field), from, \
			       sizeof(*(from)))

/* functions.c: symbols. */
process_record_fn functions_take;
/* `symbol` needs no strings. NULL once symbols have used up their memory. */
const struct symbol *functions_intern(struct decoder *decoder, struct symbol symbol,
				      const u8 *const *texts, const u32 *lengths);
/* The same for a Python function, which may be in a notebook's cell. */
const struct symbol *functions_intern_python(struct decoder *decoder, const struct process *process,
					     struct symbol symbol, const u8 *const *texts,
					     const u32 *lengths);
/* For a name that a program chose. Past MAX_LABELS of those, it gives `generic` instead. */
const struct symbol *functions_label(struct decoder *decoder, enum category category,
				     const char *name, const char *generic);
/* NULL if we have no name for that id. */
const struct symbol *functions_symbol(const struct process *process, u32 id);
/* `owner` is the process's as it ran the function, or NULL for as it is now. */
void functions_embed_source(struct decoder *decoder, const struct process *process,
			    const struct symbol *symbol, const struct owner *owner);

/* process_tracks.c: spans, counters and gaps. False means past a limit. */
enum gap_key {
	GAP_KEY_WINDOW,
	GAP_KEY_TROUBLE,
	GAP_KEY_MUTED = GAP_KEY_TROUBLE + TROUBLE_COUNT,
};
bool process_tracks_begin(struct decoder *decoder, struct process *process, enum category category,
			  u64 key, const char *name, u64 time);
void process_tracks_end(struct process *process, enum category category, u64 key, u64 time);
bool process_tracks_count(struct decoder *decoder, struct process *process, const char *name,
			  double value, u64 time);
void process_tracks_show(struct process *process, bool shown, u64 time);
void process_tracks_settle(struct process *process, u64 time);
void process_tracks_close(struct process *process, u64 time);

/* notes.c */
void notes_dispatch(struct decoded_note note);
/* The field at this index, as valid UTF-8; or NULL if it is empty. */
char *note_field(const struct decoded_note *note, u32 index, size_t most);
/* Any word of a batch but a Python call's. */
void notes_take_word(struct decoder *decoder, struct thread *thread, u64 word, u64 time);
/* Queues an event on the note's thread, at the note's time. */
void notes_draw(const struct decoded_note *note, struct aux_event aux);

/* initial_stacks.c: the calls that were running already at attach, or when a process woke. */
void initial_stacks_read(struct decoder *decoder, struct process *process);
/* How many calls a thread has open that pass the filter. False if its stack can't be read. */
bool initial_stacks_count(struct decoder *decoder, struct process *process, u64 state,
			  size_t *count);
/* Draws the thread's snapshot, if its calls had lasted long enough for the filter by `time`. */
void initial_stacks_draw(struct decoder *decoder, struct thread *thread, u64 time);
/* Call this before drawing anything at `time` on a thread that may have sent no event. */
void initial_stacks_hand_over(struct decoder *decoder, struct thread *thread, u64 time);
/* Call this before the first batch of a new stream. */
void initial_stacks_restart(struct decoder *decoder, struct thread *thread);
/* For a thread whose next source will list its open calls again. */
void initial_stacks_expect_list(struct thread *thread);
/* Whether an entry is of the next unconfirmed call. If not, all unconfirmed calls end. */
bool initial_stacks_confirm(struct thread *thread, const struct symbol *symbol, u64 time);
void initial_stacks_end_unconfirmed(struct thread *thread, u64 time);
void initial_stacks_end_list(const struct decoder *decoder, struct thread *thread, u64 time);
/* False if calls from before `time` are yet to be drawn. */
bool initial_stacks_is_drawn(const struct decoder *decoder, const struct thread *thread, u64 time);
/* Cuts the thread's open calls, and forgets all that we knew of its stack. */
void initial_stacks_forget(struct thread *thread, u64 time);

/* steps.c */
void steps_resume(struct decoder *decoder, struct thread *thread, const struct symbol *symbol,
		  u64 time, u64 key);
void steps_suspend(struct thread *thread, u64 time, u64 key);
/* Call this once the thread has caught up. Then `process->joined` may be cleared. */
void steps_cut_moved(struct thread *thread);

/* batches.c */
thread_record_fn batches_take;
void batches_take_gap(struct decoder *decoder, struct thread *thread, const struct gap *gap);
/*
 * Takes what the thread had buffered by `time`. Unless this is the `last` time, the batch may still
 * come. Returns false if earlier batches are still in the ring.
 */
bool batches_take_unsent(struct decoder *decoder, struct thread *thread, u64 time, bool last);

/* pending_calls.c. All of the thread's events up to `time` must have been taken. */
void pending_calls_draw(struct decoder *decoder, struct thread *thread, u64 time);

/* unhooked.c. Call this regularly, before the waits that are under way are drawn. */
void unhooked_check(struct decoder *decoder);

/* attach_reports.c */
process_record_fn attach_reports_take, attach_reports_trouble, attach_reports_entry;
void attach_reports_close(struct decoder *decoder, struct process *process, u64 time);

/* overhead_limit.c */
process_record_fn overhead_limit_heartbeat, overhead_limit_muted;
void overhead_limit_restart_count(struct process *process, u64 time);
void overhead_limit_charge_request(struct decoder *decoder, struct process *process, u64 time);
/* Draws the muted functions that aren't drawn yet, such as those that a fork inherited. */
void overhead_limit_mark_muted(struct decoder *decoder, struct process *process, u64 time);
/* Wakes the process if that is due. Call this regularly, and when its window changes. */
void overhead_limit_review(struct decoder *decoder, struct process *process, u64 time);

/* windows.c. Call the first after any change to what `process->window` depends on. */
void windows_update(struct decoder *decoder, struct process *process, u64 time);
/* The thread has sent all its events from before `time`, and caused what happened then. */
void windows_catch_up(struct decoder *decoder, struct thread *thread, u64 time);
record_fn windows_take_signal;
thread_record_fn windows_take_switch;
/* A sample shows a call that the last one didn't. */
void windows_take_sampled_call(struct decoder *decoder, struct process *process,
			       const struct symbol *symbol, u64 time);
process_record_fn windows_take_asleep, windows_take_awake;

/* hand_over.c. The first takes each heartbeat. */
process_record_fn hand_over_charge, hand_over_take_report, hand_over_take_hooked;

/* lifecycle.c. These two add the record's process or thread if it is new. */
struct process *lifecycle_process(struct decoder *decoder, const struct record *record);
struct thread *lifecycle_thread(struct decoder *decoder, const struct record *record,
				const char *name);
/* NULL if the record's thread has had no call, and so has nothing to put an auxiliary event in. */
struct thread *lifecycle_aux_thread(struct decoder *decoder, const struct record *record);
record_fn lifecycle_take_thread, lifecycle_take_fork;
process_record_fn lifecycle_take_exec, lifecycle_take_exit;

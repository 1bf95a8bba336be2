/* The flight recorder: a sink that keeps the latest events, and writes a file only when asked. */
#pragma once

#include "base/system.h"
#include "flight/triggers.h"

/* A trigger that has matched nothing for this long is worth a warning. */
#define FLIGHT_PATIENCE_NS (10 * NS_PER_S)

struct flight_limits {
	u64 last; /* 0: no flight recorder */
	u64 bytes;
	u64 cooldown; /* between the files that triggers cause */
	u64 resident; /* the bytes at which a process fires a trigger; or 0 */
};

/* Describes one file that was written. */
struct flight_dump {
	u64 wanted, held; /* in nanoseconds; they differ if the buffer was too small */
	u64 triggers;	  /* the slow calls that it is for */
	u64 running, cut; /* of those: they have yet to end; they ended, but weren't seen whole */
	const struct symbol *slowest; /* NULL if all are for resident size */
	u64 resident;		      /* the most at which one of those fired, or 0 */
	u64 duration;
	enum cut slowest_cut;
	bool slowest_is_running;
	bool last;
};

typedef void (*flight_dump_fn)(void *context, const struct flight_dump *dump);

/* Of the files that are finished. A call that is in two of them counts once. */
struct flight_tally {
	u64 triggers, cut;
	u64 running; /* fired before they had ended */
	u64 short_files;
};

struct flight_options {
	struct flight_limits limits;
	const struct trigger *triggers;
	size_t trigger_count;
	/*
	 * From file_rotation_new(); the caller still owns it. Another thread uses it while
	 * flight_is_writing(), and with `no_empty_file` also opens its files.
	 */
	struct sink *files;
	flight_dump_fn on_dump;
	void *context;
	u64 (*clock)(void); /* for the cooldown, which passes even without events; or NULL */
};

/* flush() begins the file for pending triggers, so the tracks must be settled by then. */
struct sink *flight_new(const struct flight_options *options);
/* Replaces `on_dump`, which is called on the caller's thread once a file is finished. */
void flight_listen(struct sink *flight, flight_dump_fn on_dump, void *context);
/* Begins a file of the events before `time`. If it is the `last`, this waits for every file. */
void flight_dump(struct sink *flight, u64 time, bool last);
/* Waits for the files that have been begun. */
void flight_wait(struct sink *flight);
bool flight_is_writing(struct sink *flight);
/* Whether a file that flight_dump() asked for is still to be finished. */
bool flight_owes_dump(struct sink *flight);
struct flight_tally flight_tally(struct sink *flight);
/* The bits of the triggers that nothing recorded has matched, whatever its duration. */
u64 flight_unmatched_triggers(struct sink *flight, const struct filter *filter,
			      const struct symbols *symbols);

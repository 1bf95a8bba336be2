#include "export/sender.h"

#include <ctype.h>
#include <fcntl.h>
#include <malloc.h>
#include <signal.h>
#include <string.h>
#include <sys/file.h>

#include "base/cleanup.h"
#include "base/memory.h"
#include "base/system.h"
#include "base/units.h"
#include "export/marks.h"

#define ATTEMPTS 5
#define FIRST_WAIT_NS (NS_PER_S / 2)
#define LONGEST_WAIT_NS (60 * NS_PER_S)
#define LONGEST_ASKED_WAIT_NS (3600 * NS_PER_S)
#define POLL_NS NS_PER_S
#define RESCAN_NS (60 * NS_PER_S) /* for marks that have been deleted */
#define STOPPED (-EINTR)

struct follower {
	struct store *store;
	const char *path;
	int spool, marks;
	sigset_t signals; /* blocked, so that none comes between sending and marking */
};

/* Doubles each time. It is partly random, so that a fleet doesn't come back all at once. */
static u64 wait_after(const struct store *store, u32 failures)
{
	u64 wait = MIN(FIRST_WAIT_NS << MIN(failures - 1, 16), LONGEST_WAIT_NS);

	return MAX(wait / 2 + hash_mix(getpid(), now_ns()) % (wait / 2),
		   MIN(store->retry_after, LONGEST_ASKED_WAIT_NS));
}

/* Returns whether one of the signals came. */
static bool sleep_for(u64 wait, const sigset_t *signals)
{
	return TEMP_FAILURE_RETRY(sigtimedwait(signals, NULL,
					       &(struct timespec){ (time_t)(wait / NS_PER_S),
								   (long)(wait % NS_PER_S) })) > 0;
}

static int send_once(struct store *store, const struct exported_trace *trace, struct error *error)
{
	if (trace->trace->chrome)
		return error_set(error, SEND_REJECTED, "it is JSON. Convert it to .pftrace first");
	store->retry_after = 0;
	return store->send(store, trace, error);
}

static struct exported_trace trace_at(struct inputs *inputs, size_t index)
{
	struct exported_trace trace = { inputs, &inputs->entries[index] };
	const struct trace_header *own = &trace.trace->header;

	for (const struct input *input = trace.trace;
	     own->capture && trace.earlier < MIN(index, MOST_EARLIER_FILES); trace.earlier++) {
		input--;
		if (input->chrome || input->header.capture != own->capture ||
		    input->header.boottime > own->boottime)
			break;
	}
	return trace;
}

static int send_with_attempts(struct store *store, const struct exported_trace *trace,
			      struct error *error)
{
	int result;
	sigset_t none;

	sigemptyset(&none);
	for (u32 failures = 1; (result = send_once(store, trace, error)) == SEND_AGAIN &&
			       failures < ATTEMPTS && store->retry_after <= LONGEST_WAIT_NS;
	     failures++)
		sleep_for(wait_after(store, failures), &none);
	return result;
}

int sender_send_all(struct store *store, struct inputs *inputs, struct error *error)
{
	int set_aside = (int)inputs->skipped_count;

	inputs_sort_by_capture(inputs);
	for (size_t i = 0; i < inputs->count; i++) {
		struct exported_trace trace = trace_at(inputs, i);
		int result = send_with_attempts(store, &trace, error);
		AUTO_FREE char *why = result < 0 ? must_copy(error->text) : NULL;

		if (result == SEND_REJECTED)
			say("warning: set %s aside: %s", trace.trace->path, why);
		else if (result < 0)
			return error_set(error, result, "%.1500s. %s of %s went", why,
					 units_number(i + inputs->skipped_count - set_aside).text,
					 units_count(inputs->count, "trace", "traces").text);
		set_aside += result < 0;
	}
	if (store->on_idle)
		store->on_idle(store);
	return set_aside;
}

/* An outage is logged once as it begins, and once as it ends. */
static int send_until_taken(const struct follower *follower, const struct exported_trace *trace,
			    struct error *error)
{
	u32 failures = 0;
	int result;

	while ((result = send_once(follower->store, trace, error)) == SEND_AGAIN) {
		if (!failures++)
			say("warning: traces wait in the spool, because of this: %s", error->text);
		if (sleep_for(wait_after(follower->store, failures), &follower->signals))
			return STOPPED;
	}
	if (failures && result >= 0)
		say("sending again, after %s", units_count(failures, "failure", "failures").text);
	return result;
}

static int send_file(const struct follower *follower, const struct listing *traces, int index,
		     struct error *error)
{
	CLEANUP(inputs_clear) struct inputs inputs = { 0 };
	const char *name = traces->entries[index]->d_name;

	if (faccessat(follower->spool, name, R_OK, 0) < 0 && errno == EACCES)
		return error_set(error, SEND_REFUSED,
				 "can't read %s/%s. Run this in the spool's group", follower->path,
				 name);
	for (int i = MAX(index - MOST_EARLIER_FILES, 0); i <= index; i++) {
		AUTO_FREE char *path =
			must_format("%s/%s", follower->path, traces->entries[i]->d_name);
		size_t before = inputs.count;

		inputs_add(&inputs, path, false, error);
		if (i == index && inputs.count != before + 1)
			return SEND_REJECTED;
	}

	struct exported_trace trace = trace_at(&inputs, inputs.count - 1);

	return send_until_taken(follower, &trace, error);
}

static int send_unmarked(const struct follower *follower, struct error *error)
{
	CLEANUP(listing_clear) struct listing traces = listing_of_traces(follower->spool, ".");
	u64 items = follower->store->items;

	for (int i = 0; i < traces.count; i++) {
		const char *name = traces.entries[i]->d_name;

		if (marks_read(follower->marks, name))
			continue;

		int result = send_file(follower, &traces, i, error);

		if (result < 0 && result != SEND_REJECTED)
			return result;
		/* The daemon has dropped it, and said so. */
		if (faccessat(follower->spool, name, F_OK, 0) < 0)
			continue;
		if (result < 0)
			say("warning: set %s aside: %s", name, error->text);
		result = marks_write(follower->marks, name, result < 0 ? error->text : NULL);
		if (result < 0)
			return error_set(error, result,
					 "can't mark a trace as sent in %s/" MARKS_FOLDER
					 ": %s. Make room there",
					 follower->path, strerror(-result));
		if (sleep_for(0, &follower->signals))
			return STOPPED;
	}
	if (follower->store->on_idle && follower->store->items != items)
		follower->store->on_idle(follower->store);
	malloc_trim(0); /* or memory from one large trace would be kept for good */
	return 0;
}

/* Such as clickhouse-db.example.org-8123. */
static char *destination_of(const struct store *store)
{
	AUTO_FREE char *whole =
		must_format("%s-%s", store->kind, strstr(store->url, "://") + strlen("://"));
	size_t size = strlen(whole);

	for (char *c = whole; *c; c++)
		*c = isalnum((u8)*c) || *c == '.' ? *c : '-';
	while (whole[size - 1] == '-')
		whole[--size] = '\0';
	return size <= LONGEST_DESTINATION ? TAKE_POINTER(whole) :
					     must_format("%.*s-%016llx", LONGEST_DESTINATION - 17,
							 whole, hash_string(whole));
}

/* The daemon makes the spool, and may be starting beside us. */
static int open_marks(struct follower *follower, struct error *error)
{
	AUTO_FREE char *name = destination_of(follower->store);
	AUTO_FREE char *folder = must_format("%s/" MARKS_FOLDER "/%s", follower->path, name);

	for (u32 i = 0; mkdir(folder, 0770) < 0 && errno != EEXIST; i++) {
		if (i == ATTEMPTS)
			return error_set(
				error, error_errno(),
				"can't make %s: %s. Name a daemon's spool, and run this in its group",
				folder, strerror(errno));
		if (sleep_for(POLL_NS, &follower->signals))
			return STOPPED;
	}
	follower->spool = open(follower->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	follower->marks = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (follower->spool < 0 || follower->marks < 0)
		return error_set(error, error_errno(),
				 "can't open %s: %s. Run this in the spool's group", folder,
				 strerror(errno));
	if (flock(follower->marks, LOCK_EX | LOCK_NB) < 0)
		return error_set(error, -EBUSY,
				 "another sender has this spool and destination. Stop it first");
	say("sending %s to %s", follower->path, name);
	return 0;
}

static void follower_close(struct follower *follower)
{
	close_fd(&follower->spool);
	close_fd(&follower->marks);
}

int sender_follow(struct store *store, const char *spool, struct error *error)
{
	CLEANUP(follower_close) struct follower follower = { store, spool, -1, -1 };
	u64 scanned = 0;

	sigemptyset(&follower.signals);
	sigaddset(&follower.signals, SIGINT);
	sigaddset(&follower.signals, SIGTERM);
	sigprocmask(SIG_BLOCK, &follower.signals, NULL);

	int result = open_marks(&follower, error);

	while (result >= 0) {
		struct stat folder = { 0 };
		u64 now = clock_ns(CLOCK_REALTIME);

		/* A folder's time is coarse, so it is read again if it had only just changed. */
		fstat(follower.spool, &folder);
		if (ns_of(folder.st_mtim) + POLL_NS >= scanned || now - scanned > RESCAN_NS) {
			scanned = now;
			result = send_unmarked(&follower, error);
		}
		if (result >= 0 && sleep_for(POLL_NS, &follower.signals))
			result = STOPPED;
	}
	return result == STOPPED ? 0 : result;
}

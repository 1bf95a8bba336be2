/*
 * A uprobe for every process would slow each one that maps the interpreter, and one for a single
 * process leaves its forks paying for a probe that reports nothing. So each armed process gets perf
 * events that its threads and children inherit; the kernel copies them during fork, and nobody
 * waits for us. Only events named in tracefs can be inherited. The BPF program belongs to the named
 * event, so it is attached once, through an event on ourselves.
 *
 * Between a parent and a child with the same inherited events, the scheduler may swap the two sets,
 * and the first to exit then takes the other's along. Linux 6.12 lets us forbid that. For older
 * kernels each process also gets uninherited events, as soon as BPF reports its fork.
 *
 * Removing a named event takes the kernel a tenth of a second, so probes share as few as they can.
 */
#include "attach/native.h"

#include <string.h>
#include <uthash.h>

#include "base/memory.h"
#include "inject/bridge_image.h"
#include "kernel/tracefs.h"
#include "proc/memory.h"
#include "proc/procfs.h"

struct events {
	int *fds;
	size_t count, capacity;
};

/* An interpreter file whose probes have been defined in tracefs. */
struct binary {
	const struct object *object;
	struct named_event {
		int id;
		bool armed_in_pause;
	} named[INTERPRETER_PROBES];
	size_t named_count;
	struct events attachments;
	struct binary *next;
};

/* A process that we armed, and those forked from it. Closing its events ends their copies too. */
struct family {
	const struct binary *binary;
	bool paused; /* only the audit probe is armed */
	struct events inherited;
	size_t members;
};

struct member {
	pid_t pid;
	struct family *family;
	struct events own;
	UT_hash_handle hh;
};

struct native {
	pthread_mutex_t lock;
	const struct bpf_handles *bpf;
	const struct filter *filter;
	bool follow_forks;
	int tracefs;
	char group[64];
	u32 sites;
	struct binary *binaries;
	struct member *members;
};

struct native *native_new(const struct bpf_handles *bpf, const struct filter *filter,
			  bool follow_forks)
{
	struct native *native = must_allocate(sizeof(*native));

	*native = (struct native){ .lock = PTHREAD_MUTEX_INITIALIZER,
				   .bpf = bpf,
				   .filter = filter,
				   .follow_forks = follow_forks,
				   .tracefs = -1,
				   .sites = BRIDGE_SITE + 1 };
	return native;
}

static int events_add(struct events *events, int fd)
{
	if (fd < 0)
		return fd;
	GROW(events->fds, events->capacity, events->count + 1);
	return events->fds[events->count++] = fd;
}

static void events_close(struct events *events)
{
	while (events->count)
		close(events->fds[--events->count]);
	free(events->fds);
	*events = (struct events){ 0 };
}

enum inheritance {
	INHERIT_NONE,
	INHERIT_THREADS,
	INHERIT_ALL,
};

static int open_event(int id, pid_t pid, enum inheritance inheritance)
{
	struct perf_event_attr attr = { .type = PERF_TYPE_TRACEPOINT,
					.config = id,
					.inherit = inheritance != INHERIT_NONE,
					.inherit_thread = inheritance == INHERIT_THREADS };

	if (attr.inherit) { /* The scheduler never swaps events with PERF_SAMPLE_READ. */
		attr.sample_type = PERF_SAMPLE_READ | PERF_SAMPLE_TID;

		int fd = uprobe_open_event(&attr, pid);

		if (fd != -EINVAL)
			return fd;
		attr.sample_type = 0;
	}
	return uprobe_open_event(&attr, pid);
}

static int events_open(struct events *events, const struct family *family, pid_t pid,
		       enum inheritance inheritance)
{
	for (size_t i = 0; i < family->binary->named_count; i++) {
		const struct named_event *named = &family->binary->named[i];
		int fd = family->paused && !named->armed_in_pause ?
				 0 :
				 events_add(events, open_event(named->id, pid, inheritance));

		if (fd < 0)
			return fd;
	}
	return 0;
}

static bool is_needed(const struct filter *filter, const struct interpreter *python,
		      enum site_kind kind)
{
	u32 kinds = filter->events & python->native_kinds;

	if (kind >= SITE_GC)
		return kinds & (kind >= SITE_IMPORT ? KIND_IMPORT : KIND_GC);
	return kind == SITE_AUDIT || kinds & KIND_PYTHON || filter->kinds[RULE_START] ||
	       filter->kinds[RULE_STOP];
}

static struct site site_of(const struct interpreter *python, size_t index)
{
	const struct probe *probe = &python->probes[index].probe;
	struct site site = {
		.kind = python->probes[index].kind,
		.place = SITE_PLACE(probe->offset),
		.runtime = (s64)(python->runtime - probe->address),
		.layout = python->layout,
	};

	memcpy(site.arguments, probe->arguments, sizeof(site.arguments));
	return site;
}

static bool armed_in_pause(const struct site *site)
{
	return site->kind == SITE_AUDIT;
}

static bool may_share(const struct site *sites, u32 count)
{
	for (u32 i = 0; i < count; i++) {
		if (sites[i].place == sites[count].place ||
		    armed_in_pause(&sites[i]) != armed_in_pause(&sites[count]))
			return false;
	}
	return true;
}

/* Makes one event of as many of the probes that are `left` as can share it. */
static int name_event(struct native *native, struct binary *binary, u64 *left)
{
	const struct interpreter *python = binary->object->python;
	struct site sites[SITES_PER_EVENT] = { 0 };
	u32 first = native->sites, count = 0;
	int id = 0;

	for (size_t i = 0; i < python->probe_count && count < SITES_PER_EVENT && id >= 0; i++) {
		sites[count] = site_of(python, i);
		if (!(*left >> i & 1) || !may_share(sites, count))
			continue;
		if (++native->sites > MAX_SITES)
			return -E2BIG;
		id = tracefs_define(native->tracefs, native->group, first, binary->object->fd,
				    &python->probes[i].probe);
		*left &= ~(1ULL << i);
		count++;
	}

	int event =
		id < 0 ? id :
			 events_add(&binary->attachments, open_event(id, getpid(), INHERIT_NONE));

	if (event < 0)
		return event;
	binary->named[binary->named_count++] = (struct named_event){ id, armed_in_pause(sites) };
	return events_add(
		&binary->attachments,
		uprobe_link(native->bpf, native->bpf->on_native_probe, event, first, sites, count));
}

static int find_binary(struct native *native, const struct object *object, struct binary **found)
{
	for (*found = native->binaries; *found; *found = (*found)->next) {
		if ((*found)->object == object)
			return 0;
	}
	if (native->tracefs < 0) {
		native->tracefs = tracefs_open();
		tracefs_new_group(native->group, sizeof(native->group));
	}
	if (native->tracefs < 0)
		return native->tracefs;

	AUTO_FREE struct binary *binary = must_allocate(sizeof(*binary));
	u64 left = 0;

	binary->object = object;
	for (size_t i = 0; i < object->python->probe_count; i++)
		left |= (u64)is_needed(native->filter, object->python,
				       object->python->probes[i].kind)
			<< i;
	while (left) {
		int result = name_event(native, binary, &left);

		if (result < 0) {
			events_close(&binary->attachments);
			return result;
		}
	}
	binary->next = native->binaries;
	*found = native->binaries = TAKE_POINTER(binary);
	return 0;
}

static void remove_member(struct native *native, pid_t pid)
{
	struct member *member;

	HASH_FIND_INT(native->members, &pid, member);

	if (!member)
		return;
	HASH_DEL(native->members, member);
	events_close(&member->own);
	if (!--member->family->members) {
		events_close(&member->family->inherited);
		free(member->family);
	}
	free(member);
}

static int add_member(struct native *native, pid_t pid, struct family *family)
{
	struct member *member = must_allocate(sizeof(*member));

	*member = (struct member){ .pid = pid, .family = family };
	family->members++;

	/* Opened before the old events close, so the kernel leaves the breakpoints in place. */
	int result = events_open(&member->own, family, pid, INHERIT_NONE);

	remove_member(native, pid);
	HASH_ADD_INT(native->members, pid, member);
	return result;
}

/*
 * One thread's events arm the whole process, but a fork inherits only those of the thread that
 * makes it. A thread that starts meanwhile is found in the next round, or has inherited its own.
 */
static int open_for_threads(const struct native *native, struct family *family, pid_t pid)
{
	CLEANUP(pids_clear) struct pids done = { 0 };

	for (int round = 0; round < 2; round++) {
		CLEANUP(pids_clear) struct pids tids = { 0 };

		procfs_thread_ids(pid, &tids);
		for (size_t i = 0; i < tids.count; i++) {
			pid_t tid = tids.entries[i];
			int result = round && pids_have(&done, tid) ?
					     0 :
					     events_open(&family->inherited, family, tid,
							 native->follow_forks ? INHERIT_ALL :
										INHERIT_THREADS);

			if (result < 0 && result != -ESRCH)
				return result;
			if (!round)
				pids_add(&done, tid);
		}
	}
	return 0;
}

static int arm(struct native *native, pid_t pid, const struct object *object, bool paused)
{
	struct binary *binary;
	int result = find_binary(native, object, &binary);

	if (result < 0)
		return result;

	struct family *family = must_allocate(sizeof(*family));

	family->binary = binary;
	family->paused = paused;
	result = add_member(native, pid, family);
	if (result >= 0)
		result = open_for_threads(native, family, pid);
	if (result < 0)
		remove_member(native, pid);
	return result;
}

int native_arm(struct native *native, pid_t pid, const struct object *object, struct error *error)
{
	pthread_mutex_lock(&native->lock);

	int result = arm(native, pid, object, false);

	pthread_mutex_unlock(&native->lock);
	if (result < 0)
		return error_set(error, result,
				 "the kernel refused to arm its probes through tracefs (%s)",
				 strerror(-result));
	return 0;
}

void native_forked(struct native *native, pid_t parent, pid_t child)
{
	struct member *member;

	pthread_mutex_lock(&native->lock);
	HASH_FIND_INT(native->members, &parent, member);
	/* On failure the child has exited already, or keeps only its inherited events. */
	if (member)
		add_member(native, child, member->family);
	pthread_mutex_unlock(&native->lock);
}

void native_exited(struct native *native, pid_t pid)
{
	pthread_mutex_lock(&native->lock);
	remove_member(native, pid);
	pthread_mutex_unlock(&native->lock);
}

/* A member's inherited events end only with the family's, so the others need new ones. */
static void rearm_rest_of_family(struct native *native, const struct member *member)
{
	CLEANUP(pids_clear) struct pids others = { 0 };
	const struct family *family = member->family;

	for (struct member *other = native->members; other; other = other->hh.next) {
		if (other != member && other->family == family)
			pids_add(&others, other->pid);
	}
	for (size_t i = 0; i < others.count; i++)
		arm(native, others.entries[i], family->binary->object, family->paused);
}

void native_disarm(struct native *native, pid_t pid)
{
	struct member *member;

	pthread_mutex_lock(&native->lock);
	HASH_FIND_INT(native->members, &pid, member);
	if (member)
		rearm_rest_of_family(native, member);
	remove_member(native, pid);
	pthread_mutex_unlock(&native->lock);
}

static bool is_armed(const struct attach_report_record *report, const struct binary *binary)
{
	const struct interpreter *python = binary->object->python;

	if (strcmp(python->version, report->version) != 0 ||
	    python->runtime_size != report->image.runtime_size)
		return false;

	AUTO_CLOSE int memory = memory_open((pid_t)report->record.pid, false);
	u64 bias = report->image.runtime - python->runtime;
	u16 count = 0;

	for (size_t i = 0; i < python->probe_count && !count; i++) {
		if (python->probes[i].probe.semaphore)
			memory_read(memory, bias + python->probes[i].probe.semaphore, &count,
				    sizeof(count));
	}
	return count;
}

/*
 * remove_on_exec would have each exec wait while the kernel looks through every process that maps
 * the interpreter. A child of vfork is no member, so its family is found by renewing each in turn.
 */
void native_disarm_inherited(struct native *native, const struct attach_report_record *report)
{
	pid_t pid = (pid_t)report->record.pid;
	CLEANUP(pids_clear) struct pids others = { 0 };
	struct member *member;

	pthread_mutex_lock(&native->lock);
	for (const struct binary *binary = native->binaries; binary; binary = binary->next) {
		if (!is_armed(report, binary))
			continue;
		remove_member(native, pid);
		others.count = 0;
		for (member = native->members; member; member = member->hh.next) {
			if (member->family->binary == binary)
				pids_add(&others, member->pid);
		}
		for (size_t i = 0; i < others.count && is_armed(report, binary); i++) {
			HASH_FIND_INT(native->members, &others.entries[i], member);
			if (member)
				arm(native, member->pid, binary->object, member->family->paused);
		}
	}
	pthread_mutex_unlock(&native->lock);
}

int native_pause(struct native *native, pid_t pid, bool paused)
{
	struct member *member;
	int result = -ESRCH;

	pthread_mutex_lock(&native->lock);
	HASH_FIND_INT(native->members, &pid, member);
	if (member) {
		rearm_rest_of_family(native, member);
		result = arm(native, pid, member->family->binary->object, paused);
	}
	pthread_mutex_unlock(&native->lock);
	return result;
}

void native_stop(struct native *native)
{
	/* Stays locked, so that no thread arms anything afterwards. */
	pthread_mutex_lock(&native->lock);
	while (native->members)
		remove_member(native, native->members->pid);
	for (struct binary *binary = native->binaries; binary; binary = binary->next)
		events_close(&binary->attachments);
	if (native->tracefs >= 0)
		tracefs_sweep(native->tracefs, native->group);
}

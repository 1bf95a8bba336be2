/* The process maps the memfd without its dynamic loader. */
#include "inject/bridge_map.h"

#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "base/memory.h"
#include "proc/memory.h"

#define CODE (PROT_READ | PROT_EXEC)
#define DATA (PROT_READ | PROT_WRITE)
#define FROM_FILE (MAP_PRIVATE | MAP_FIXED)
#define ANONYMOUS (MAP_PRIVATE | MAP_ANONYMOUS)
#define MAP_TRIES 3

struct mapped_bridge bridge_find(const struct bridge_image *image, int memory,
				 const struct mappings *mappings)
{
	AUTO_FREE char *path = must_format("/memfd:%s (deleted)", image->name);
	struct mapped_bridge bridge = { image, memory };
	struct reader reader = { NULL, memory };

	for (size_t i = 0; i < mappings->count && !bridge.base; i++) {
		const struct mapping *code = &mappings->entries[i];
		u64 complete = code->start + image->setup + offsetof(struct bridge_setup, complete);

		if (code->executable && !code->offset && !strcmp(code->path, path) &&
		    read_word(reader, complete))
			bridge.base = code->start;
	}
	return bridge;
}

static u64 port_address(const struct mapped_bridge *bridge, u32 port)
{
	return bridge->base + bridge->image->ports + port * PORT_BYTES;
}

static u64 offer_address(const struct mapped_bridge *bridge, u32 port)
{
	return bridge->base + bridge->image->setup + offsetof(struct bridge_setup, offers) +
	       port * sizeof(struct offer);
}

/* The address of a field in this capture's offer. */
#define OFFER_FIELD(bridge, field) \
	(offer_address(bridge, (bridge)->port) + offsetof(struct offer, field))

/* Without its filter. All zero if it can't be read. */
static struct offer read_offer(const struct mapped_bridge *bridge, u32 port)
{
	struct offer offer = { 0 };

	memory_read(bridge->memory, offer_address(bridge, port), &offer,
		    offsetof(struct offer, filter));
	return offer;
}

int bridge_choose_port(struct mapped_bridge *bridge)
{
	int result = bridge->base ? -EBUSY : OFFER_NONE;

	bridge->port = 0;
	for (u32 port = PORTS; bridge->base && port--;) {
		struct offer offer = read_offer(bridge, port);
		u16 semaphore = 0;

		memory_read(bridge->memory, port_address(bridge, port) + BRIDGE_PAGE, &semaphore,
			    sizeof(semaphore));
		if (offer.capture == bridge->image->capture) {
			bridge->port = port;
			return offer.state;
		}
		if (!semaphore) {
			bridge->port = port;
			result = OFFER_NONE;
		}
	}
	return result;
}

bool bridge_find_own_port(struct mapped_bridge *bridge)
{
	return bridge->base && bridge_choose_port(bridge) >= 0 &&
	       read_offer(bridge, bridge->port).capture == bridge->image->capture;
}

static const char *resolve_imports(const struct program *program, struct bridge_imports *imports)
{
	static const struct {
		u32 first, last;
		const char *name;
		size_t offset;
	} wanted[] = {
#define X(first, last, result, name, parameters) \
	{ first, last, #name, offsetof(struct bridge_imports, name) },
		BRIDGE_IMPORTS(X)
#undef X
	};
	u32 minor = program->python.object->python->layout.minor;

	for (size_t i = 0; i < ARRAY_SIZE(wanted); i++) {
		if (minor < wanted[i].first || minor > wanted[i].last)
			continue;

		u64 address = program_symbol(program, wanted[i].name);

		if (!address)
			return wanted[i].name;
		memcpy((char *)imports + wanted[i].offset, &address, sizeof(address));
	}
	imports->register_atfork = (void *)(program_symbol(program, "__register_atfork") ?:
						    program_symbol(program, "pthread_atfork"));
	return NULL;
}

int bridge_prepare_setup(const struct program *program, struct bridge_setup *setup,
			 struct error *error)
{
	const struct interpreter *python = program->python.object->python;
	const struct mapping *code = program->python.code;

	*setup = (struct bridge_setup){
		.layout = python->layout,
		.runtime = program_runtime(program),
		.code = { code->start, code->end - code->start },
		.data = { python->data + program->python.bias, python->data_size },
		.complete = true,
	};

	const char *missing = resolve_imports(program, &setup->imports);

	if (missing)
		return error_set(
			error, -ENOEXEC,
			"the bridge needs %s, which this build doesn't export. Use a dynamically linked Python",
			missing);
	return 0;
}

int bridge_check_seccomp(const struct seccomp *seccomp, struct error *error)
{
	/* Addresses and descriptors aren't known yet. remote_call() checks again with those. */
	static const u64 at = SOME_ADDRESS, fd = SOME_FD, no_fd = -1;
	const struct {
		const char *name;
		long number;
		u64 arguments[6];
	} calls[] = {
		{ "rt_sigreturn", SYS_rt_sigreturn },
		{ "socketpair", SYS_socketpair, { SOCKET_FAMILY, SOCKET_TYPE, 0, at } },
		{ "recvmsg", SYS_recvmsg, { fd, at, RECEIVE_FLAGS } },
		{ "close", SYS_close, { fd } },
		{ "mmap", SYS_mmap, { 0, PORT_BYTES, PROT_NONE, ANONYMOUS, no_fd } },
		{ "mmap with PROT_EXEC", SYS_mmap, { at, BRIDGE_PAGE, CODE, FROM_FILE, fd } },
		{ "mmap", SYS_mmap, { at, BRIDGE_PAGE, DATA, FROM_FILE, fd } },
	};
	const char *forbidden = NULL;

	for (size_t i = 0; i < ARRAY_SIZE(calls) && !forbidden; i++) {
		if (!seccomp_allows(seccomp, calls[i].number, calls[i].arguments))
			forbidden = calls[i].name;
	}
	forbidden = forbidden ?: seccomp_find_forbidden(seccomp->filters, seccomp->count);
	if (!forbidden)
		return 0;
	return error_set(
		error, -EPERM,
		"its seccomp filter forbids %s, which the bridge needs. Allow that, or use a Python with native probes",
		forbidden);
}

int bridge_explain_unreadable_seccomp(struct error *error)
{
	return error_set(
		error, -EPERM,
		"its seccomp filter might kill it for loading the bridge, and can't be read while the tracer is under one too. Run the tracer outside any sandbox, or use a Python with native probes");
}

static long map_part(struct remote *remote, long fd, u64 address, u64 offset, u64 size, int access)
{
	return remote_call(remote, SYS_mmap, address, size, access, FROM_FILE, fd, offset);
}

static long map_library(struct mapped_bridge *bridge, struct remote *remote, long fd,
			const struct bridge_setup *setup)
{
	const struct bridge_image *image = bridge->image;
	u64 size = port_address(bridge, PORTS); /* `base` is still 0 */
	long base = remote_call(remote, SYS_mmap, 0, size, PROT_NONE, ANONYMOUS, -1);

	if (base < 0)
		return base;

	long result = map_part(remote, fd, base, 0, image->data, CODE);

	if (result >= 0)
		result = map_part(remote, fd, base + image->data, image->data,
				  image->ports - image->data, DATA);
	if (result >= 0)
		result = memory_write(remote->memory, base + image->setup, setup,
				      offsetof(struct bridge_setup, offers));
	if (result < 0)
		remote_call(remote, SYS_munmap, base, size);
	else
		bridge->base = base;
	return result;
}

static int claim_port(const struct mapped_bridge *bridge)
{
	struct offer claim = { .state = OFFER_NONE, .capture = bridge->image->capture };

	bridge_withdraw(bridge);
	return memory_write(bridge->memory, offer_address(bridge, bridge->port), &claim,
			    offsetof(struct offer, filter));
}

/* In the same order as bridge_map_port(), and for the same reason. */
static long map_first_port(const struct mapped_bridge *bridge, struct remote *remote, long fd)
{
	u64 port = port_address(bridge, bridge->port), offset = bridge->image->ports;
	long result = claim_port(bridge);

	if (result >= 0)
		result = map_part(remote, fd, port + BRIDGE_PAGE, offset + BRIDGE_PAGE, BRIDGE_PAGE,
				  DATA);
	return result < 0 ? result : map_part(remote, fd, port, offset, BRIDGE_PAGE, CODE);
}

static int map_library_and_port(struct mapped_bridge *bridge, struct remote *remote, pid_t pid,
				const struct bridge_setup *setup)
{
	long fd = descriptors_pass(remote, pid, bridge->image->fd, &bridge->lent);

	if (fd < 0)
		return (int)fd;

	long result = map_library(bridge, remote, fd, setup);

	if (result >= 0)
		result = map_first_port(bridge, remote, fd);
	remote_call(remote, SYS_close, fd);
	return (int)MIN(result, 0);
}

static int map_later_port(struct mapped_bridge *bridge, struct remote *remote, pid_t pid,
			  const struct bridge_setup *setup)
{
	const struct bridge_image *image = bridge->image;
	/* Before 3.11, a bridge that was loaded at exec may not know the hook's offset. */
	u64 hook_offset = bridge->base + image->setup +
			  offsetof(struct bridge_setup, layout.interp_eval_frame);
	int result = memory_write(remote->memory, hook_offset, &setup->layout.interp_eval_frame,
				  sizeof(u32));

	if (result >= 0)
		result = claim_port(bridge);
	if (result >= 0)
		result = remote_start(remote, bridge->base + image->map_port,
				      port_address(bridge, bridge->port), image->ports);
	return result < 0 ? result :
			    descriptors_pass_to_function(remote, pid, image->fd, &bridge->lent);
}

/*
 * The kernel leaves a descriptor out when a security module refuses it, and when there is no free
 * number. One has just been freed, but another thread may take it; socketpair() then fails next
 * time.
 */
int bridge_map(struct mapped_bridge *bridge, struct remote *remote, pid_t pid,
	       const struct bridge_setup *setup)
{
	int result = -EACCES;

	for (int i = 0; i < MAP_TRIES && result == -EACCES; i++)
		result = bridge->base ? map_later_port(bridge, remote, pid, setup) :
					map_library_and_port(bridge, remote, pid, setup);
	return result;
}

int bridge_unmap(struct mapped_bridge *bridge, struct remote *remote)
{
	u64 base = TAKE(bridge->base, 0);

	return (int)remote_call(remote, SYS_munmap, base, port_address(bridge, PORTS));
}

static int set_state(const struct mapped_bridge *bridge, u8 state)
{
	return memory_write(bridge->memory, OFFER_FIELD(bridge, state), &state, sizeof(state));
}

static u64 read_ticks(const struct bridge_image *image)
{
	return image->cycle_counter ? read_cycle_counter() : now_ns();
}

/* As exact as the filter's `duration` needs: any time before that has passed it just the same. */
static u64 ticks_at(const struct bridge_image *image, u64 time)
{
	u64 ticks = read_ticks(image), duration = image->filter->min_duration;
	double passed = duration ? (double)MIN(now_ns() - time, duration) / (double)duration : 0;

	return ticks - (u64)(passed * (double)image->min_duration);
}

int bridge_offer(const struct mapped_bridge *bridge, const struct thread_status *leader,
		 enum arrival arrival, u64 reported)
{
	const struct bridge_image *image = bridge->image;
	struct offer offer = {
		.state = OFFER_NONE,
		.cycle_counter = image->cycle_counter,
		.arrival = arrival,
		.only_pid = image->follow_forks ? 0 : leader->own_tid,
		.capture = image->capture,
		.since = ticks_at(image, reported),
		.clock_shift = procfs_clock_shift(leader->tid),
		.min_duration = image->min_duration,
		.filter = *image->filter,
	};
	int result = memory_write(bridge->memory, offer_address(bridge, bridge->port), &offer,
				  sizeof(offer));

	return result < 0 ? result : set_state(bridge, OFFER_MADE);
}

int bridge_request_wake(const struct mapped_bridge *bridge)
{
	u64 since = read_ticks(bridge->image);
	int result =
		memory_write(bridge->memory, OFFER_FIELD(bridge, since), &since, sizeof(since));

	return result < 0 ?
		       result :
		       memory_write(bridge->memory, OFFER_FIELD(bridge, wake_requested), "\1", 1);
}

bool bridge_wake_is_pending(const struct mapped_bridge *bridge)
{
	return read_offer(bridge, bridge->port).wake_requested;
}

bool bridge_is_dormant(const struct mapped_bridge *bridge)
{
	return read_offer(bridge, bridge->port).dormant;
}

void bridge_withdraw(const struct mapped_bridge *bridge)
{
	set_state(bridge, OFFER_NONE);
}

int bridge_explain_failure(int code, struct error *error)
{
	static const char *const causes[] = {
		[EMFILE] =
			"it has fewer than two free file descriptors. Have it close some, or raise its limit with prlimit --nofile",
		[EACCES] =
			"a security module such as SELinux or AppArmor refused it the memfd. Allow it to receive and map one, or use a Python with native probes",
		[ENOMEM] =
			"it has no memory or address space left. Raise its limit with prlimit --as",
		[ENOSPC] = "its stack is full. Try again when it has moved on",
	};
	const char *cause = (size_t)-code < ARRAY_SIZE(causes) ? causes[-code] : NULL;

	return error_set(error, code, "the bridge couldn't be mapped into it: %s%s",
			 cause ? cause : strerror(-code),
			 cause ? "" : ". Check its resource limits and security policy");
}

/*
 * The process gets the memfd over a socket pair of its own, so it needs no path to it, and maps it
 * without its dynamic loader. The last step is one aligned pointer, written into the interpreter's
 * table of built-in modules: until then nothing of ours can run, and after it all is in place.
 */
#include "target/bridge_image.h"

#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "base/system.h"
#include "bridge.h"
#include "target/remote.h"

/* The first module that the import system loads through the table, in every version. */
#define HOST_MODULE "_thread"
#define MAX_BUILTIN_MODULES 1024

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
	return NULL;
}

/* Returns the address of the host module's init function pointer, or 0. */
static u64 find_module_slot(const struct tracee *tracee, const struct program *program, u64 *init)
{
	u64 table, entry[2];
	char name[sizeof(HOST_MODULE)];

	if (tracee_read(tracee, program_symbol(program, "PyImport_Inittab"), &table,
			sizeof(table)) < 0)
		return 0;
	for (int i = 0; i < MAX_BUILTIN_MODULES; i++, table += sizeof(entry)) {
		if (tracee_read(tracee, table, entry, sizeof(entry)) < 0 ||
		    tracee_read(tracee, entry[0], name, sizeof(name)) < 0)
			break;
		if (!memcmp(name, HOST_MODULE, sizeof(name))) {
			*init = entry[1];
			return table + sizeof(u64);
		}
	}
	return 0;
}

static int send_to_socket(pid_t pid, int their_socket, int fd)
{
	AUTO_CLOSE int process = (int)syscall(SYS_pidfd_open, pid, 0);
	AUTO_CLOSE int socket =
		process < 0 ? -1 : (int)syscall(SYS_pidfd_getfd, process, their_socket, 0);

	return socket < 0 ? error_errno() : send_with_fds(socket, "", 1, &fd, 1);
}

/* Returns the tracee's new descriptor. */
static long receive_from_socket(struct remote *remote, int their_socket)
{
	struct request {
		struct msghdr message;
		_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
	} request = { .message = {
			      .msg_control =
				      (void *)(remote->scratch + offsetof(struct request, control)),
			      .msg_controllen = sizeof(request.control),
		      } };
	long result = tracee_write(remote->tracee, remote->scratch, &request, sizeof(request));
	int fd;

	if (result >= 0)
		result = remote_call(remote, SYS_recvmsg, their_socket, remote->scratch,
				     MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
	if (result >= 0)
		result = tracee_read(remote->tracee, remote->scratch, &request, sizeof(request));
	if (result < 0)
		return result;
	if (request.message.msg_flags & MSG_CTRUNC)
		return -EMFILE;
	memcpy(&fd, request.control + CMSG_LEN(0), sizeof(fd));
	return fd;
}

static long hand_over(struct remote *remote, int fd)
{
	int pair[2];
	long result = remote_call(remote, SYS_socketpair, AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0,
				  remote->scratch);

	if (result >= 0)
		result = tracee_read(remote->tracee, remote->scratch, pair, sizeof(pair));
	if (result < 0)
		return result;
	result = send_to_socket(remote->tracee->pid, pair[0], fd);
	remote_call(remote, SYS_close, pair[0]);
	if (result >= 0)
		result = receive_from_socket(remote, pair[1]);
	remote_call(remote, SYS_close, pair[1]);
	return result;
}

/* Returns the address of the bridge in the tracee. */
static long map_bridge(struct remote *remote, const struct bridge_image *image)
{
	long fd = hand_over(remote, image->fd);

	if (fd < 0)
		return fd;

	long base = remote_call(remote, SYS_mmap, 0, image->end, PROT_READ | PROT_EXEC, MAP_PRIVATE,
				fd, 0);
	long data = base < 0 ? base :
			       remote_call(remote, SYS_mmap, base + image->data,
					   image->end - image->data, PROT_READ | PROT_WRITE,
					   MAP_PRIVATE | MAP_FIXED, fd, image->data);

	remote_call(remote, SYS_close, fd);
	return data < 0 ? data : base;
}

/* The filters that we inherited ourselves are known to allow what we ask of it. */
static bool has_own_seccomp_filter(pid_t pid)
{
	return proc_status(pid, "Seccomp_filters", 10) >
	       proc_status(getpid(), "Seccomp_filters", 10);
}

int bridge_load(const struct bridge_image *image, struct tracee *tracee,
		const struct mappings *mappings, const struct program *program, struct error *error)
{
	struct bridge_setup setup = {
		.layout = program->python.object->python->layout,
		.cycle_counter = image->cycle_counter,
		.filter = *image->filter,
	};
	const char *missing = resolve_imports(program, &setup.imports);
	u64 init = 0, slot = find_module_slot(tracee, program, &init);
	struct remote remote;

	if (missing || !slot)
		return error_set(
			error, -ENOEXEC,
			"the bridge needs %s, which this build doesn't export. Use a dynamically linked Python",
			missing ? missing : "the table of built-in modules");
	if (has_own_seccomp_filter(tracee->pid))
		return error_set(
			error, -EPERM,
			"its seccomp filter might kill it for loading the bridge. Run it outside its sandbox, or on a Python with native probes");
	setup.module_init = (void *(*)(void))init;

	long base = remote_begin(&remote, tracee, mappings, program);

	if (base >= 0)
		base = map_bridge(&remote, image);

	u64 start = base + image->start;
	int result = base < 0 ? (int)base :
				tracee_write(tracee, base + image->setup, &setup, sizeof(setup));

	if (result >= 0)
		result = tracee_write(tracee, slot, &start, sizeof(start));
	if (result < 0)
		return error_set(
			error, result,
			"the bridge couldn't be mapped into it: %s. Check its resource limits and security policy",
			strerror(-result));
	return 0;
}

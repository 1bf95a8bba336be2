#include "inject/descriptors.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "base/memory.h"
#include "base/system.h"
#include "proc/memory.h"
#include "proc/procfs.h"

#define FUNCTION_CALLS 7 /* socketpair, recvmsg, two of mmap and three of close */

_Static_assert(SOCKET_FAMILY == AF_UNIX && SOCKET_TYPE == (SOCK_DGRAM | SOCK_CLOEXEC) &&
		       RECEIVE_FLAGS == (MSG_DONTWAIT | MSG_CMSG_CLOEXEC) &&
		       sizeof(struct descriptor_message) ==
			       sizeof(struct msghdr) + CMSG_SPACE(sizeof(int)),
	       "as in libc's headers");

/* The number may be another file's by now, and that file's server may be dead. */
static struct lent_descriptor describe(pid_t pid, int fd)
{
	AUTO_FREE char *path = must_format("/proc/%d/fd/%d", pid, fd);
	struct statx file;

	if (statx(AT_FDCWD, path, AT_STATX_DONT_SYNC, STATX_INO, &file) < 0)
		return (struct lent_descriptor){ 0 };
	return (struct lent_descriptor){ fd, (u64)file.stx_dev_major << 32 | file.stx_dev_minor,
					 file.stx_ino };
}

/* The tracee has just made the pair, and has its numbers at `address`. */
static int send_to_pair(const struct remote *remote, pid_t pid, u64 address, int fd,
			struct lent_descriptors *lent, int pair[2])
{
	int result = memory_read(remote->memory, address, pair, 2 * sizeof(int));

	if (result < 0)
		return result;
	lent->entries[0] = describe(pid, pair[0]);
	lent->entries[1] = describe(pid, pair[1]);

	AUTO_CLOSE int process = (int)syscall(SYS_pidfd_open, pid, 0);
	AUTO_CLOSE int socket =
		process < 0 ? -1 : (int)syscall(SYS_pidfd_getfd, process, pair[0], 0);

	return socket < 0 ? error_errno() : send_with_fds(socket, "", 1, &fd, 1);
}

/* The tracee has just received the message at `address`. */
static int read_received(const struct remote *remote, pid_t pid, u64 address,
			 struct lent_descriptors *lent)
{
	struct descriptor_message message;
	int result = memory_read(remote->memory, address, &message, sizeof(message));

	if (result < 0)
		return result;
	if (message.control.fd < 0)
		return -EACCES;
	lent->entries[2] = describe(pid, message.control.fd);
	return message.control.fd;
}

static long receive(struct remote *remote, pid_t pid, int socket, struct lent_descriptors *lent)
{
	struct descriptor_message message = {
		.control_address = remote->scratch + offsetof(struct descriptor_message, control),
		.control_size = sizeof(message.control),
		.control.fd = -1,
	};
	long result = memory_write(remote->memory, remote->scratch, &message, sizeof(message));

	if (result >= 0)
		result = remote_call(remote, SYS_recvmsg, socket, remote->scratch, RECEIVE_FLAGS);
	return result < 0 ? result : read_received(remote, pid, remote->scratch, lent);
}

long descriptors_pass(struct remote *remote, pid_t pid, int fd, struct lent_descriptors *lent)
{
	int pair[2] = { -1, -1 };
	long result =
		remote_call(remote, SYS_socketpair, SOCKET_FAMILY, SOCKET_TYPE, 0, remote->scratch);

	if (result < 0)
		return result;
	result = send_to_pair(remote, pid, remote->scratch, fd, lent, pair);
	remote_call(remote, SYS_close, pair[0]);
	if (result >= 0)
		result = receive(remote, pid, pair[1], lent);
	remote_call(remote, SYS_close, pair[1]);
	return result;
}

int descriptors_pass_to_function(struct remote *remote, pid_t pid, int fd,
				 struct lent_descriptors *lent)
{
	struct followed_call call;
	long first_failure = 0;
	int pair[2];

	for (int i = 0; i <= FUNCTION_CALLS; i++) {
		int more = remote_follow(remote, &call);

		if (more <= 0)
			return more ?: (int)first_failure;

		long result = call.result;

		if (result >= 0 && call.number == SYS_socketpair)
			result = send_to_pair(remote, pid, call.arguments[3], fd, lent, pair);
		else if (result >= 0 && call.number == SYS_recvmsg)
			result = read_received(remote, pid, call.arguments[1], lent);
		first_failure = first_failure ?: MIN(result, 0);
	}
	return -EPROTO;
}

void descriptors_reclaim(struct remote *remote, pid_t pid, const struct lent_descriptors *lent)
{
	/* Another thread could reuse a number between the check and the close. */
	if (proc_status(pid, "Threads", 10) != 1)
		return;
	for (size_t i = 0; i < ARRAY_SIZE(lent->entries); i++) {
		const struct lent_descriptor *then = &lent->entries[i];
		struct lent_descriptor now = describe(pid, then->fd);

		if (then->inode && now.inode == then->inode && now.device == then->device)
			remote_call(remote, SYS_close, then->fd);
	}
}

/*
 * Maps a later capture's port. The tracer could have the thread make these calls one by one, as it
 * does to map the bridge. But if it were killed midway, nothing would close the descriptors, and a
 * long-lived process would collect them.
 *
 * The tracer follows each call, checks it against the seccomp filters, and sends the memfd when
 * socketpair() returns. The thread may have been stopped anywhere, so this uses no vector register.
 */
#include <asm/unistd.h>
#include <linux/mman.h>

#include "bridge/base/system.h"
#include "bridge/base/trap.h"
#include "descriptor_passing.h"

EXPORTED void bridge_map_port(long port, long offset);

static void close_descriptor(int fd)
{
	trap_to_kernel(__NR_close, fd, 0, 0, 0, 0, 0);
}

static int receive_descriptor(void)
{
	/* Filled in field by field, since an initialiser would be vectorised. */
	volatile struct descriptor_message message;
	volatile int pair[2];

	pair[0] = -1;
	pair[1] = -1;
	if (trap_to_kernel(__NR_socketpair, SOCKET_FAMILY, SOCKET_TYPE, 0, (long)pair, 0, 0))
		return -1;
	close_descriptor(pair[0]);
	message.name = 0;
	message.name_size = 0;
	message.parts = 0;
	message.part_count = 0;
	message.control_address = (u64)&message.control;
	message.control_size = sizeof(message.control);
	message.flags = 0;
	message.control.fd = -1;
	trap_to_kernel(__NR_recvmsg, pair[1], (long)&message, RECEIVE_FLAGS, 0, 0, 0);
	close_descriptor(pair[1]);
	return message.control.fd;
}

static bool map_page(long address, long access, int fd, long offset)
{
	return trap_to_kernel(__NR_mmap, address, BRIDGE_PAGE, access, MAP_PRIVATE | MAP_FIXED, fd,
			      offset) == address;
}

/*
 * A thread may still be running this port's code for an earlier capture. The new code is identical,
 * and replaces it atomically. The semaphore is mapped first, so that the kernel finds it when it
 * sets the probe.
 */
void bridge_map_port(long port, long offset)
{
	int fd = receive_descriptor();

	if (fd < 0)
		return;
	if (map_page(port + BRIDGE_PAGE, PROT_READ | PROT_WRITE, fd, offset + BRIDGE_PAGE))
		map_page(port, PROT_READ | PROT_EXEC, fd, offset);
	close_descriptor(fd);
}

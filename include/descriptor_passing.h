/*
 * How a process receives a capture's memfd. The bridge has no libc's headers, and the kernel
 * exports none of this.
 */
#pragma once

#include "portable.h"

#define SOCKET_FAMILY 1		 /* AF_UNIX */
#define SOCKET_TYPE 0x80002	 /* SOCK_DGRAM | SOCK_CLOEXEC */
#define RECEIVE_FLAGS 0x40000040 /* MSG_DONTWAIT | MSG_CMSG_CLOEXEC */

/* A struct msghdr, with room for one descriptor. */
struct descriptor_message {
	u64 name, name_size, parts, part_count, control_address, control_size, flags;
	struct descriptor_control {
		u64 size;
		int level, type;
		int fd; /* unchanged if the kernel leaves it out */
	} control;
};

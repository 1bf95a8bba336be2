#include "kernel/syscalls.h"

#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>

#include "elf/arch.h"

#define CALL(name, ...) [SYS_##name] = { #name, __VA_ARGS__ }

/* The system calls that a thread commonly waits in. */
static const struct call {
	const char *name;
	enum wait_for what; /* used when BPF finds no cause of its own */
	enum syscall_trait trait;
} calls[MAX_SYSCALLS] = {
	CALL(nanosleep, FOR_TIME),
	CALL(clock_nanosleep, FOR_TIME),
	CALL(rt_sigsuspend, FOR_TIME),
	CALL(rt_sigtimedwait, FOR_TIME),
	CALL(restart_syscall, FOR_TIME, TRAIT_RESTART),
	CALL(ppoll, FOR_FILES, TRAIT_POLL),
	CALL(pselect6, FOR_FILES, TRAIT_SELECT),
	CALL(epoll_pwait, FOR_FILES),
	CALL(epoll_pwait2, FOR_FILES),
	CALL(io_uring_enter, FOR_FILES),
	CALL(futex, FOR_LOCK, TRAIT_FUTEX),
	CALL(futex_waitv, FOR_LOCK),
	CALL(flock, FOR_LOCK),
	CALL(fcntl, FOR_LOCK),
	CALL(semop, FOR_LOCK),
	CALL(semtimedop, FOR_LOCK),
	CALL(read, FOR_UNKNOWN, TRAIT_FILE),
	CALL(readv, FOR_UNKNOWN, TRAIT_FILE),
	CALL(write, FOR_UNKNOWN, TRAIT_FILE),
	CALL(writev, FOR_UNKNOWN, TRAIT_FILE),
	CALL(sendfile, FOR_UNKNOWN, TRAIT_FILE),
	CALL(splice, FOR_UNKNOWN, TRAIT_FILE),
	CALL(ioctl, FOR_UNKNOWN, TRAIT_FILE),
	CALL(close, FOR_UNKNOWN, TRAIT_FILE),
	CALL(accept, FOR_SOCKET, TRAIT_SOCKET),
	CALL(accept4, FOR_SOCKET, TRAIT_SOCKET),
	CALL(connect, FOR_SOCKET, TRAIT_SOCKET),
	CALL(recvfrom, FOR_SOCKET, TRAIT_SOCKET),
	CALL(recvmsg, FOR_SOCKET, TRAIT_SOCKET),
	CALL(recvmmsg, FOR_SOCKET, TRAIT_SOCKET),
	CALL(sendto, FOR_SOCKET, TRAIT_SOCKET),
	CALL(sendmsg, FOR_SOCKET, TRAIT_SOCKET),
	CALL(sendmmsg, FOR_SOCKET, TRAIT_SOCKET),
	CALL(pread64, FOR_DISK),
	CALL(preadv, FOR_DISK),
	CALL(preadv2, FOR_DISK),
	CALL(pwrite64, FOR_DISK),
	CALL(pwritev, FOR_DISK),
	CALL(pwritev2, FOR_DISK),
	CALL(fsync, FOR_DISK),
	CALL(fdatasync, FOR_DISK),
	CALL(sync, FOR_DISK),
	CALL(msync, FOR_DISK),
	CALL(io_getevents, FOR_DISK),
	CALL(openat, FOR_DISK),
	CALL(newfstatat, FOR_DISK),
	CALL(statx, FOR_DISK),
	CALL(getdents64, FOR_DISK),
	CALL(unlinkat, FOR_DISK),
	CALL(renameat, FOR_DISK),
	CALL(ftruncate, FOR_DISK),
	CALL(copy_file_range, FOR_DISK),
	CALL(wait4, FOR_CHILD),
	CALL(waitid, FOR_CHILD),
	CALL(clone, FOR_CHILD),
	CALL(clone3, FOR_CHILD),
	CALL(mmap, FOR_UNKNOWN),
	CALL(munmap, FOR_UNKNOWN),
	CALL(mprotect, FOR_UNKNOWN),
	CALL(madvise, FOR_UNKNOWN),
	CALL(brk, FOR_UNKNOWN),
	CALL(execve, FOR_UNKNOWN),
#ifdef SYS_poll
	CALL(pause, FOR_TIME),
	CALL(poll, FOR_FILES, TRAIT_POLL),
	CALL(select, FOR_FILES, TRAIT_SELECT),
	CALL(epoll_wait, FOR_FILES),
	CALL(open, FOR_DISK),
	CALL(stat, FOR_DISK),
	CALL(unlink, FOR_DISK),
	CALL(rename, FOR_DISK),
	CALL(mkdir, FOR_DISK),
	CALL(vfork, FOR_CHILD),
#endif
};

struct syscalls syscalls_describe(void)
{
	const u16 *registers = arch_syscall_registers;
	struct syscalls syscalls = { registers[0], { registers[1], registers[2], registers[3] } };

	for (size_t i = 0; i < MAX_SYSCALLS; i++)
		syscalls.traits[i] = calls[i].trait;
	return syscalls;
}

enum wait_for syscalls_cause(const struct wait *wait)
{
	return wait->what || wait->syscall < 0 ? wait->what : calls[wait->syscall].what;
}

bool syscalls_is_epoll(const struct wait *wait)
{
	const char *name = syscalls_cause(wait) == FOR_FILES && wait->syscall >= 0 ?
				   calls[wait->syscall].name :
				   NULL;

	return name && strstr(name, "epoll");
}

void syscalls_name_wait(const struct wait *wait, char name[WAIT_NAME_SIZE])
{
	static const char *const causes[FOR_COUNT] = {
		[FOR_UNKNOWN] = "other", [FOR_CPU] = "preempted",  [FOR_SIGCONT] = "stopped",
		[FOR_DISK] = "disk",	 [FOR_SOCKET] = "network", [FOR_PIPE] = "pipe",
		[FOR_DEVICE] = "device", [FOR_FILES] = "poll",	   [FOR_TIME] = "sleep",
		[FOR_LOCK] = "lock",	 [FOR_GIL] = "lock",	   [FOR_CHILD] = "child",
	};
	const struct call *call =
		wait->syscall < 0 ? &(struct call){ "page fault" } : &calls[wait->syscall];
	const char *cause = causes[syscalls_cause(wait)];

	if (wait->what == FOR_CPU || wait->what == FOR_SIGCONT)
		snprintf(name, WAIT_NAME_SIZE, "%s", cause);
	else if (call->name)
		snprintf(name, WAIT_NAME_SIZE, "%s (%s)", cause, call->name);
	else
		snprintf(name, WAIT_NAME_SIZE, "%s (system call %d)", cause, wait->syscall);
}

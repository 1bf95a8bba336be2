#include "base/system.h"

#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "base/cleanup.h"
#include "base/error.h"

#define LARGEST_BUDGET (4ULL << 30)

u64 clock_ns(clockid_t clock)
{
	struct timespec time = { 0 };

	clock_gettime(clock, &time);
	return time.tv_sec * NS_PER_S + time.tv_nsec;
}

u64 now_ns(void)
{
	return clock_ns(CLOCK_BOOTTIME);
}

ssize_t read_all(int fd, void *bytes, size_t size)
{
	size_t have = 0;

	for (ssize_t got = 1; got && have < size; have += got) {
		got = TEMP_FAILURE_RETRY(read(fd, (char *)bytes + have, size - have));
		if (got < 0)
			return error_errno();
	}
	return (ssize_t)have;
}

int prepare_overwrite(int fd, size_t size)
{
	off_t end = lseek(fd, 0, SEEK_END);

	if (end < 0 || ((size_t)end > size && ftruncate(fd, (off_t)size) < 0))
		return error_errno();
	return lseek(fd, 0, SEEK_SET) < 0 ? error_errno() : 0;
}

int write_all(int fd, const void *bytes, size_t size)
{
	for (size_t done = 0; done < size;) {
		ssize_t written =
			TEMP_FAILURE_RETRY(write(fd, (const char *)bytes + done, size - done));

		if (written <= 0)
			return error_errno();
		done += written;
	}
	return 0;
}

int proc_open(pid_t pid, const char *name, int flags)
{
	char path[128];

	snprintf(path, sizeof(path), "/proc/%d/%s", pid, name);

	int fd = open(path, flags | O_CLOEXEC);

	return fd < 0 ? error_errno() : fd;
}

FILE *proc_stream(pid_t pid, const char *name)
{
	int fd = proc_open(pid, name, O_RDONLY);

	errno = fd < 0 ? -fd : 0;
	return fd < 0 ? NULL : fdopen(fd, "r");
}

ssize_t proc_read(pid_t pid, const char *name, char *buffer, size_t size)
{
	AUTO_CLOSE int fd = proc_open(pid, name, O_RDONLY);
	ssize_t got = fd < 0 ? 0 : read_all(fd, buffer, size - 1);

	buffer[MAX(got, 0)] = '\0';
	return fd < 0 ? fd : MAX(got, 0);
}

u64 proc_status(pid_t pid, const char *label, int base)
{
	AUTO_FCLOSE FILE *file = proc_stream(pid, "status");
	AUTO_FREE char *line = NULL;
	size_t capacity = 0, size = strlen(label);

	while (file && getline(&line, &capacity, file) > 0) {
		if (!strncmp(line, label, size) && line[size] == ':')
			return strtoull(line + size + 1, NULL, base);
	}
	return 0;
}

size_t memory_budget(void)
{
	size_t most = MIN((size_t)sysconf(_SC_PHYS_PAGES) * getpagesize(), 2 * LARGEST_BUDGET);
	struct rlimit limit;

	return (getrlimit(RLIMIT_AS, &limit) ? most : MIN(most, limit.rlim_cur)) / 2;
}

/* Uses the resident size, which also counts what libraries allocate. */
bool memory_is_over_budget(void)
{
	char sizes[128];
	const char *resident =
		proc_read(getpid(), "statm", sizes, sizeof(sizes)) > 0 ? strchr(sizes, ' ') : NULL;

	return resident && strtoull(resident, NULL, 10) * getpagesize() > memory_budget();
}

union control {
	struct cmsghdr header;
	char room[CMSG_SPACE(MESSAGE_FDS * sizeof(int))];
};

int send_with_fds(int socket, const void *bytes, size_t size, const int *fds, size_t count)
{
	union control control = { .room = { 0 } };
	struct iovec data = { (void *)bytes, size };
	struct msghdr message = {
		.msg_iov = &data,
		.msg_iovlen = 1,
		.msg_control = &control,
		.msg_controllen = CMSG_SPACE(count * sizeof(int)),
	};

	control.header.cmsg_len = CMSG_LEN(count * sizeof(int));
	control.header.cmsg_level = SOL_SOCKET;
	control.header.cmsg_type = SCM_RIGHTS;
	memcpy(CMSG_DATA(&control.header), fds, count * sizeof(int));
	return sendmsg(socket, &message, MSG_NOSIGNAL) < 0 ? error_errno() : 0;
}

ssize_t receive_with_fds(int socket, void *bytes, size_t size, int *fds, size_t count)
{
	union control control = { .room = { 0 } };
	struct iovec data = { bytes, size };
	struct msghdr message = {
		.msg_iov = &data,
		.msg_iovlen = 1,
		.msg_control = &control,
		.msg_controllen = CMSG_LEN(count * sizeof(int)),
	};
	ssize_t got = TEMP_FAILURE_RETRY(recvmsg(socket, &message, MSG_CMSG_CLOEXEC));

	if (got < 0)
		return error_errno();
	for (size_t i = 0; i < count; i++)
		fds[i] = -1;
	if (message.msg_controllen >= CMSG_LEN(0))
		memcpy(fds, CMSG_DATA(&control.header), control.header.cmsg_len - CMSG_LEN(0));
	return got;
}

void close_others(int first, const int *keep, size_t count)
{
	for (;;) {
		int next = INT_MAX;

		for (size_t i = 0; i < count; i++) {
			if (keep[i] >= first && keep[i] < next)
				next = keep[i];
		}
		if (next > first)
			close_range(first, next - 1, 0);
		if (next == INT_MAX)
			return;
		first = next + 1;
	}
}

void rename_process(const char *name)
{
	char arguments[4096];
	ssize_t size = proc_read(getpid(), "cmdline", arguments, sizeof(arguments));

	prctl(PR_SET_NAME, name);
	if (size > 0) {
		memset(program_invocation_name, 0, size);
		snprintf(program_invocation_name, size, "%s", name);
	}
}

void silence_fd(int fd)
{
	int null = open("/dev/null", O_RDWR | O_CLOEXEC);

	if (null >= 0 && null != fd) {
		dup3(null, fd, O_CLOEXEC);
		close(null);
	}
}

bool is_capable_terminal(int fd)
{
	const char *kind = getenv("TERM");

	return isatty(fd) && kind && strcmp(kind, "dumb") != 0;
}

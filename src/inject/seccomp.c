#include "inject/seccomp.h"

#include <sys/ptrace.h>

#include "base/cleanup.h"
#include "base/error.h"
#include "base/memory.h"

int seccomp_read(struct seccomp *seccomp, pid_t tid, u32 filters)
{
	/* Reads past the count, in case the thread has just added a filter. */
	for (unsigned long index = 0;; index++) {
		long length = ptrace(PTRACE_SECCOMP_GET_FILTER, tid, index, NULL);

		if (length < 0)
			return index < filters ? error_errno() : 0;

		struct sock_filter *code = must_allocate(length * sizeof(*code));

		GROW(seccomp->filters, seccomp->capacity, seccomp->count + 1);
		seccomp->filters[seccomp->count++] = (struct sock_fprog){ length, code };
		if (ptrace(PTRACE_SECCOMP_GET_FILTER, tid, index, code) != length)
			return error_errno();
	}
}

void seccomp_clear(struct seccomp *seccomp)
{
	for (size_t i = 0; i < seccomp->count; i++)
		free(seccomp->filters[i].filter);
	free(seccomp->filters);
	*seccomp = (struct seccomp){ 0 };
}

bool seccomp_allows(const struct seccomp *seccomp, long number, const u64 arguments[6])
{
	return seccomp_filters_allow(seccomp->filters, seccomp->count, number, arguments);
}

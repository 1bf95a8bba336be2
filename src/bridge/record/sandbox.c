/*
 * A process can forbid itself the cycle counter, or the bridge's system calls, in mid-capture.
 * Their next use would kill it, and asking the kernel first is a system call too. So we redirect
 * prctl() and syscall() in the few libraries that import the former: as a session starts, and
 * as foreign_calls.c sees more being loaded.
 *
 * The hooks may run without the GIL, or between fork and exec, so they take no lock.
 */
#include "bridge/base/got.h"
#include "bridge/record/sessions.h"
#include "seccomp_filter.h"

typedef int (*prctl_fn)(int option, long a, long b, long c, long d);
typedef long (*syscall_fn)(long number, long a, long b, long c, long d, long e, long f);

/* clang-format off */
enum { IMPORT_prctl, IMPORT_syscall, IMPORTS };
static struct import imports[] = {
	{ "prctl", .role = IMPORT_REQUIRED },
	{ "syscall", .role = IMPORT_PLAIN },
};
/* clang-format on */

/* A preloaded library may stand in front of libc. */
#define REAL(name) ((name##_fn)(imports[IMPORT_##name].real ?: (void *)api.name))

void sandbox_end_session(struct session *session)
{
	__atomic_store_n(&session->offer->state, OFFER_REFUSED, __ATOMIC_SEQ_CST);
	session->send(MESSAGE_TROUBLE, TROUBLE_SANDBOXED);
	session->send(MESSAGE_ASLEEP, SLEEP_SANDBOXED);
}

/* It is safe to read only once the kernel has taken it. NULL is strict mode. */
static void check_filter(const struct sock_fprog *filter)
{
	struct session *session;

	if (filter && !seccomp_find_forbidden(filter, 1))
		return;
	__atomic_store_n(&system_calls_are_forbidden, true, __ATOMIC_SEQ_CST);
	FOR_EACH_SESSION(session, active_ports) {
		if (session_is_live(session))
			sandbox_end_session(session);
	}
}

static int on_prctl(int option, long a, long b, long c, long d)
{
	if (option == PR_SET_TSC && (u32)a == PR_TSC_SIGSEGV)
		clock_fall_back();

	int result = REAL(prctl)(option, a, b, c, d);

	if (option == PR_SET_SECCOMP && !result)
		check_filter(a == SECCOMP_MODE_FILTER ? (const void *)b : NULL);
	return result;
}

static long call_seccomp(long operation, long flags, long filter)
{
	long result = REAL(syscall)(__NR_seccomp, operation, flags, filter, 0, 0, 0);
	/* Otherwise a positive result is a thread that couldn't be given the filter. */
	bool is_added = flags & SECCOMP_FILTER_FLAG_NEW_LISTENER ? result >= 0 : !result;

	if (is_added && (u32)operation <= SECCOMP_SET_MODE_FILTER)
		check_filter((u32)operation == SECCOMP_SET_MODE_FILTER ? (const void *)filter :
									 NULL);
	return result;
}

static long on_syscall(long number, long a, long b, long c, long d, long e, long f)
{
	if ((int)number == __NR_prctl)
		return on_prctl((int)a, b, c, d, e);
	if ((int)number == __NR_seccomp)
		return call_seccomp(a, b, c);
	return REAL(syscall)(number, a, b, c, d, e, f);
}

/* Not an initialiser, which could need relocations. */
static void **set_hook(u32 import, void *hook)
{
	imports[import].ours = hook;
	return &imports[import].ours;
}

void **sandbox_hook_for(void *function)
{
	if (function == (void *)REAL(prctl))
		return set_hook(IMPORT_prctl, (void *)on_prctl);
	return function == (void *)REAL(syscall) ? set_hook(IMPORT_syscall, (void *)on_syscall) :
						   NULL;
}

void sandbox_hook_libraries(void)
{
	static struct got_progress progress;

	/* A thread that comes during a pass leaves its own to the thread that is making it. */
	if (!active_ports || system_calls_are_forbidden ||
	    __atomic_fetch_add(&process->sandbox_passes, 1, __ATOMIC_ACQUIRE))
		return;
	set_hook(IMPORT_prctl, (void *)on_prctl);
	set_hook(IMPORT_syscall, (void *)on_syscall);
	do
		got_redirect(&progress, imports, IMPORTS);
	while (__atomic_sub_fetch(&process->sandbox_passes, 1, __ATOMIC_RELEASE));
}

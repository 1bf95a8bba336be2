/*
 * A call is listed only if it has done nothing while it sleeps, and nothing but its arguments says
 * when it ends. Whatever isn't listed is waited for, so the list needn't be complete: it saves a
 * uprobe for the waits that idle programs are usually in.
 *
 * None has a signal mask of its own, since the thread's real one decides how it can be stopped.
 */
#include "inject/safe_waits.h"

#include <linux/futex.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <time.h>

int safe_wait_timeout(long number, const u64 arguments[6])
{
	int index = number == SYS_epoll_pwait ? 3 : -1;

#ifdef SYS_poll
	index = number == SYS_epoll_wait ? 3 : number == SYS_poll ? 2 : index;
#endif
	return index >= 0 && (int)arguments[index] > 0 ? index : -1;
}

static bool is_in_libc(const struct program *program, u64 address)
{
	for (size_t i = 0; i < program->libc_count; i++) {
		if (address >= program->libcs[i].code->start &&
		    address < program->libcs[i].code->end)
			return true;
	}
	return false;
}

u64 caller_python_state(const struct caller *caller, pid_t tid)
{
	for (size_t i = 0; i < caller->pythons.count; i++) {
		if (caller->pythons.entries[i].tid == tid)
			return caller->pythons.entries[i].state;
	}
	return 0;
}

static bool text_ends_with(const struct text *text, const char *end)
{
	size_t size = strlen(end);

	return text->length >= size && !memcmp(text->bytes + text->length - size, end, size);
}

/*
 * The kernel fails an interrupted epoll_wait() with EINTR. We undo that, but might be killed first.
 * So the caller must be one that would retry with the time left: the selectors module, as in
 * asyncio.
 */
static bool is_in_selector(const struct caller *caller, pid_t tid)
{
	u64 state = caller_python_state(caller, tid),
	    frame = state ? top_frame(caller->reader, state) : 0;
	struct stack_frame top = stacks_frame_at(caller->reader, frame, 0);
	struct function function = { 0 };

	return frame && stacks_describe(caller->reader, &top, &function) &&
	       function.origin == ORIGIN_STDLIB &&
	       text_ends_with(&function.texts[TEXT_FILE], "/selectors.py") &&
	       text_ends_with(&function.texts[TEXT_NAME], "select");
}

bool is_safe_wait(const struct thread_view *call, const struct caller *caller)
{
	const u64 *arguments = call->arguments;
	int operation = (int)arguments[1] & FUTEX_CMD_MASK;

	/* We change the timeout's register, and only libc's wrapper is sure not to reuse it. */
	if (safe_wait_timeout(call->number, arguments) >= 0 &&
	    !is_in_libc(caller->program, call->return_address))
		return false;

	switch (call->number) {
	/* These return with the first byte, so one that sleeps has none. */
	case SYS_read:
	case SYS_accept:
	case SYS_accept4:
		return call->plain_file;
	case SYS_recvfrom:
		return call->plain_file && !(arguments[3] & MSG_WAITALL);
	case SYS_recvmsg:
		return call->plain_file && !(arguments[2] & MSG_WAITALL);

	/* No timeout, or an absolute one. */
	case SYS_futex:
		return operation == FUTEX_WAIT_BITSET || (operation == FUTEX_WAIT && !arguments[3]);
	case SYS_clock_nanosleep:
		return arguments[1] & TIMER_ABSTIME;
	case SYS_wait4:
	case SYS_waitid:
		return true;

	/* The kernel writes back the time that is left, or safe_wait_timeout() applies. */
	case SYS_pselect6:
		return !arguments[5];
	case SYS_ppoll:
		return !arguments[3];
	case SYS_epoll_pwait:
		return !arguments[4] && is_in_selector(caller, (pid_t)call->tid);
#ifdef SYS_poll
	case SYS_epoll_wait:
		return is_in_selector(caller, (pid_t)call->tid);
	case SYS_select:
	case SYS_poll:
	case SYS_pause:
		return true;
#endif
	default:
		return false;
	}
}

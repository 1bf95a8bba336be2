/*
 * The thread only makes system calls for us, which is safe wherever it stands. What needs care is
 * the call that it was in:
 *
 * - Most calls the kernel would restart, and so do we.
 * - A few fail with EINTR even when no handler runs. We restart those too, if that keeps their
 * timing.
 * - A transfer that is under way would come back short, so such a thread is left alone. If
 *   we stop one all the same, because it never slept, the bridge writes the rest.
 */
#include "target/borrow.h"

#include <limits.h>
#include <linux/rseq.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "base/cleanup.h"
#include "base/error.h"

#ifndef SYS_epoll_wait
#define SYS_epoll_wait (-2)
#endif

#define NOT_IN_CALL (-1)
/* /proc shows no call for a thread that is on a CPU, so we wait a little for it to sleep. */
#define SETTLING_LOOKS 20
#define SETTLING_US 100

/* The best comes last. */
enum fitness {
	UNFIT,
	/* While it is stopped, the process's signals go to a thread that may not wake it. */
	MAIN_THREAD,
	RUNNING,
	WAITING,
};

static void look_at_call(pid_t tid, struct interrupted_call *call)
{
	char text[256], *at;

	proc_read(tid, "syscall", text, sizeof(text));
	*call = (struct interrupted_call){ .number = strtol(text, &at, 10) };
	if (at == text) /* "running" */
		call->number = NOT_IN_CALL;
	for (size_t i = 0; i < ARRAY_SIZE(call->arguments); i++)
		call->arguments[i] = strtoull(at, &at, 16);
	strtoull(at, &at, 16); /* the stack pointer */
	call->return_address = strtoull(at, &at, 16);
}

static bool may_come_back_short(const struct interrupted_call *call)
{
	switch (call->number) {
	case SYS_write:
	case SYS_sendto:
		return call->arguments[2] > PIPE_BUF;
	case SYS_recvfrom:
		return call->arguments[3] & MSG_WAITALL;
	case SYS_recvmsg:
		return call->arguments[2] & MSG_WAITALL;
	case SYS_writev:
	case SYS_pwritev2:
	case SYS_sendmsg:
	case SYS_sendmmsg:
	case SYS_recvmmsg:
	case SYS_sendfile:
	case SYS_splice:
		return true;
	default:
		return false;
	}
}

/* The kernel fails these with EINTR, and doesn't say how long they had left. */
static bool would_fail(const struct interrupted_call *call)
{
	switch (call->number) {
	case SYS_epoll_pwait2:
	case SYS_semtimedop:
		return call->arguments[3];
	case SYS_rt_sigtimedwait:
		return call->arguments[2];
	case SYS_io_uring_enter:
	case SYS_io_getevents:
		return true;
	default:
		return false;
	}
}

static bool must_be_left(const struct interrupted_call *call)
{
	return may_come_back_short(call) || would_fail(call);
}

static bool runs_python(const struct python_threads *pythons, pid_t tid)
{
	for (size_t i = 0; i < pythons->count; i++) {
		if (pythons->entries[i].tid == tid)
			return true;
	}
	return false;
}

static enum fitness judge(const struct thread_status *thread, const struct python_threads *pythons,
			  struct interrupted_call *call)
{
	look_at_call(thread->tid, call);
	if ((thread->state != 'R' && thread->state != 'S') || thread->shadow_stack ||
	    must_be_left(call))
		return UNFIT;
	if (thread->tid == thread->pid)
		return MAIN_THREAD;
	/* Another runtime's thread may be on a tiny stack, but doesn't wait for a futex there. */
	if (call->number != SYS_futex && !runs_python(pythons, thread->tid))
		return UNFIT;
	return call->number == NOT_IN_CALL ? RUNNING : WAITING;
}

int borrow_choose(struct borrowed *borrowed, const struct threads *threads,
		  const struct python_threads *pythons)
{
	enum fitness best = UNFIT;
	u32 filters = 0;

	/* The bridge will run on all threads, so we need to see the strictest one's filters. */
	for (size_t i = 0; i < threads->count; i++)
		filters = MAX(filters, threads->entries[i].seccomp_filters);
	for (size_t i = 0; i < threads->count && best != WAITING; i++) {
		const struct thread_status *thread = &threads->entries[i];
		struct interrupted_call call;
		enum fitness fitness =
			thread->seccomp_filters == filters ? judge(thread, pythons, &call) : UNFIT;

		if (fitness > best) {
			best = fitness;
			borrowed->status = *thread;
			borrowed->call = call;
		}
	}
	for (int i = 0; best != UNFIT && borrowed->call.number == NOT_IN_CALL && i < SETTLING_LOOKS;
	     i++) {
		usleep(SETTLING_US);
		look_at_call(borrowed->status.tid, &borrowed->call);
	}
	return best == UNFIT || must_be_left(&borrowed->call) ? -EAGAIN : 0;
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

/* For a call that failed with EINTR: whether making it again is as if it had never stopped. */
static bool can_repeat(struct borrowed *borrowed, const struct program *program, u64 deadline)
{
	const u64 *arguments = borrowed->call.arguments;

	switch (borrowed->call.number) {
	case SYS_epoll_wait:
	case SYS_epoll_pwait:
		if ((int)arguments[3] <= 0)
			return true;
		/*
		 * We change an argument's register, which only a wrapper is sure to have done with.
		 */
		borrowed->deadline =
			is_in_libc(program, borrowed->call.return_address) ? deadline : 0;
		return borrowed->deadline != 0;
	case SYS_epoll_pwait2:
	case SYS_semtimedop:
	case SYS_rt_sigtimedwait:
		return !would_fail(&borrowed->call);
	case SYS_semop:
	/* On a socket with a timeout. That starts again, but is only a bound on waiting. */
	case SYS_read:
	case SYS_readv:
	case SYS_write:
	case SYS_recvfrom:
	case SYS_recvmsg:
	case SYS_sendto:
	case SYS_accept:
	case SYS_accept4:
		return true;
	default:
		return false;
	}
}

static void shorten_timeout(struct borrowed *borrowed)
{
	u64 deadline = borrowed->deadline, now = now_ns();

	if (deadline)
		borrowed->call.arguments[3] =
			(deadline - MIN(now, deadline) + NS_PER_MS - 1) / NS_PER_MS;
}

int borrow_begin(struct borrowed *borrowed, const struct bpf_handles *bpf,
		 const struct program *program)
{
	pid_t tid = borrowed->status.tid;

	bpf->shared->borrowed_tid = tid;
	bpf->shared->borrowed_deadline = 0;

	int result = tracee_seize(&borrowed->tracee, tid);

	if (result >= 0)
		result = tracee_catch(&borrowed->tracee);
	if (result < 0)
		return result;
	result = tracee_get_registers(&borrowed->tracee, &borrowed->stopped);
	if (result < 0) {
		tracee_release(&borrowed->tracee);
		return result;
	}

	u64 deadline = bpf->shared->borrowed_tid == (u32)tid ? bpf->shared->borrowed_deadline : 0;

	arch_read_call(tid, &borrowed->stopped, &borrowed->call);
	if (borrowed->call.fate == CALL_FAILED && !can_repeat(borrowed, program, deadline))
		borrowed->call.fate = CALL_NONE;
	borrowed->remote.tracee = &borrowed->tracee;
	borrowed->seccomp_failure =
		seccomp_read(&borrowed->remote.seccomp, tid, borrowed->status.seccomp_filters);
	if (borrowed->call.code == ERESTART_RESTARTBLOCK &&
	    !seccomp_allows(&borrowed->remote.seccomp, SYS_restart_syscall,
			    borrowed->call.arguments)) {
		borrowed->call.fate = CALL_FAILED;
		borrowed->call.code = ERESTARTNOHAND;
	}
	return 0;
}

/* The kernel would send such a thread to the start of its sequence; we would hide the need. */
static bool is_in_restartable_sequence(const struct borrowed *borrowed)
{
	struct __ptrace_rseq_configuration where = { 0 };
	struct reader reader = { NULL, borrowed->remote.memory };
	struct rseq_cs sequence = { 0 };
	u64 ip = borrowed->call.return_address;

	ptrace(PTRACE_GET_RSEQ_CONFIGURATION, borrowed->status.tid, sizeof(where), &where);
	read_memory(reader, &sequence, sizeof(sequence),
		    read_word(reader, where.rseq_abi_pointer + offsetof(struct rseq, rseq_cs)));
	return ip - sequence.start_ip < sequence.post_commit_offset;
}

static bool is_to_be_repeated(const struct interrupted_call *call)
{
	return call->fate == CALL_RESTARTS || call->fate == CALL_FAILED;
}

static bool is_short_write(const struct interrupted_call *call)
{
	return call->fate == CALL_RETURNED &&
	       (call->number == SYS_write || call->number == SYS_sendto) && call->result > 0 &&
	       (u64)call->result < call->arguments[2];
}

int borrow_take_over(struct borrowed *borrowed)
{
	struct user_regs_struct resume = borrowed->stopped;

	shorten_timeout(borrowed);
	if (is_to_be_repeated(&borrowed->call))
		arch_rewind(&resume, &borrowed->call);
	return is_in_restartable_sequence(borrowed) ? -EAGAIN :
						      remote_begin(&borrowed->remote, &resume);
}

void borrow_end(struct borrowed *borrowed)
{
	struct tracee *tracee = &borrowed->tracee;
	bool ours = true;

	shorten_timeout(borrowed);
	if (!borrowed->remote.begun && borrowed->call.fate == CALL_FAILED) {
		arch_interrupt(&borrowed->stopped, &borrowed->call, true);
		tracee_set_registers(tracee, &borrowed->stopped);
	} else if (borrowed->finish_write && is_short_write(&borrowed->call)) {
		u64 *arguments = borrowed->call.arguments;

		arguments[4] = borrowed->call.number;
		arguments[5] = borrowed->remote.result;
		remote_leave_to_run(&borrowed->remote, borrowed->finish_write, arguments);
	} else if (borrowed->remote.begun && is_to_be_repeated(&borrowed->call) &&
		   remote_resume_call(&borrowed->remote, &borrowed->stopped, &borrowed->call) >=
			   0) {
		ptrace(PTRACE_CONT, tracee->pid, 0, 0);
		ours = tracee_catch(tracee) >= 0;
	}
	if (ours)
		tracee_release(tracee);
	seccomp_clear(&borrowed->remote.seccomp);
}

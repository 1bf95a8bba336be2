/*
 * No code is written into the tracee, and it never depends on us to be put right. We save its state
 * in a signal frame on its own stack, then point it at libc's call of rt_sigreturn. Each time it
 * enters that call we swap in one of ours, which returns to the same place. When we stop doing so,
 * for whatever reason, rt_sigreturn runs and it goes on from where it was. Its signals are blocked
 * until then.
 */
#include "inject/remote.h"

#include <string.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include "base/error.h"
#include "proc/memory.h"

static u64 search_code(int memory, const struct mapping *code)
{
	u8 chunk[16384];

	for (u64 at = code->start; at + arch_sigreturn_size <= code->end;
	     at += sizeof(chunk) - arch_sigreturn_size) {
		size_t size = MIN(sizeof(chunk), code->end - at);

		if (memory_read(memory, at, chunk, size) < 0)
			break;

		const u8 *found = memmem(chunk, size, arch_sigreturn_code, arch_sigreturn_size);

		if (found)
			return at + (found - chunk);
	}
	return 0;
}

u64 remote_find_sigreturn(int memory, const struct process_view *process)
{
	u64 found = 0;

	for (size_t i = 0; !found && i < process->mappings.count; i++) {
		if (!strcmp(process->mappings.entries[i].path, "[vdso]"))
			found = search_code(memory, &process->mappings.entries[i]);
	}
	for (size_t i = 0; !found && i < process->program.libc_count; i++)
		found = search_code(memory, process->program.libcs[i].code);
	return found;
}

static int set_signal_mask(const struct remote *remote, u64 mask)
{
	return ptrace(PTRACE_SETSIGMASK, remote->tracee->pid, sizeof(mask), &mask) < 0 ?
		       error_errno() :
		       0;
}

/* Reads through /proc to grow a main thread's stack, but a write there would ignore guards. */
static bool is_writable(const struct remote *remote, u64 address, size_t size)
{
	static const u8 zeros[ARCH_FRAME_BYTES + REMOTE_SCRATCH_BYTES];
	struct iovec here = { (void *)zeros, size }, there = { (void *)address, size };

	read_word((struct reader){ NULL, remote->memory }, address);
	return process_vm_writev(remote->tracee->pid, &here, 1, &there, 1, 0) == (ssize_t)size;
}

int remote_begin(struct remote *remote, const struct user_regs_struct *resume)
{
	pid_t tid = remote->tracee->pid;
	struct signal_frame frame;

	if (!remote->sigreturn)
		return -ENOEXEC;
	if (ptrace(PTRACE_GETSIGMASK, tid, sizeof(u64), &remote->signal_mask) < 0)
		return error_errno();

	int result = arch_build_frame(tid, resume, remote->signal_mask, remote->sigreturn, &frame);

	if (result < 0)
		return result;
	remote->scratch = frame.address - REMOTE_SCRATCH_BYTES;
	if (!is_writable(remote, remote->scratch, REMOTE_SCRATCH_BYTES + frame.size))
		return -ENOSPC;
	result = memory_write(remote->memory, frame.address, frame.bytes, frame.size);
	if (result < 0)
		return result;

	remote->regs = *resume;
	arch_set_place(&remote->regs, remote->sigreturn, frame.stack_pointer);
	result = tracee_set_registers(remote->tracee, &remote->regs);
	remote->begun = result >= 0;
	return result < 0 ? result : set_signal_mask(remote, ~0ULL);
}

static bool is_at_sigreturn(const struct tracee *tracee)
{
	return tracee->call.op == PTRACE_SYSCALL_INFO_ENTRY &&
	       tracee->call.entry.nr == SYS_rt_sigreturn;
}

/* At a call's entry. The other call returns to the place in `regs`. */
static long replace_call(struct tracee *tracee, struct user_regs_struct *regs, long number,
			 const u64 arguments[6])
{
	int result = arch_replace_call(tracee->pid, regs, number, arguments);

	if (result >= 0)
		result = tracee_step(tracee);
	return result < 0 ? result : tracee->call.exit.rval;
}

long remote_call_with(struct remote *remote, long number, const u64 arguments[6])
{
	if (!seccomp_allows(&remote->seccomp, number, arguments))
		return -EPERM;

	int result = tracee_step(remote->tracee);

	if (result < 0)
		return result;
	return is_at_sigreturn(remote->tracee) ?
		       replace_call(remote->tracee, &remote->regs, number, arguments) :
		       -EPROTO;
}

int remote_start(struct remote *remote, u64 function, u64 first, u64 second)
{
	struct user_regs_struct regs = remote->regs;

	arch_call_function(&regs, function, (const u64[6]){ first, second });
	return tracee_set_registers(remote->tracee, &regs);
}

/* At a call's entry. A filter would see an invalid call too, so a harmless one takes its place. */
static int fail_call(struct tracee *tracee, const struct followed_call *call)
{
	struct user_regs_struct regs;
	long result = tracee_get_registers(tracee, &regs);

	if (result >= 0)
		result = replace_call(tracee, &regs, SYS_getpid, call->arguments);
	if (result >= 0)
		result = tracee_get_registers(tracee, &regs);
	if (result < 0)
		return (int)result;
	arch_set_result(&regs, call->result);
	return tracee_set_registers(tracee, &regs);
}

int remote_follow(struct remote *remote, struct followed_call *call)
{
	struct tracee *tracee = remote->tracee;
	int result = tracee_step(tracee);

	if (result < 0)
		return result;
	if (is_at_sigreturn(tracee))
		return (int)MIN(
			replace_call(tracee, &remote->regs, SYS_getpid, (const u64[6]){ 0 }), 0);
	*call = (struct followed_call){ .number = (long)tracee->call.entry.nr, .result = -EPERM };
	memcpy(call->arguments, tracee->call.entry.args, sizeof(call->arguments));
	if (!seccomp_allows(&remote->seccomp, call->number, call->arguments))
		return fail_call(tracee, call) ?: 1;
	result = tracee_step(tracee);
	call->result = tracee->call.exit.rval;
	return result < 0 ? result : 1;
}

int remote_run(struct remote *remote, u64 function, u64 first, u64 second)
{
	int result = remote_start(remote, function, first, second);

	/* A harmless call makes the tracee run the function and stop again. */
	return result < 0 ? result : (int)MIN(remote_call(remote, SYS_getpid, 0), 0);
}

int remote_resume_call(struct remote *remote, const struct user_regs_struct *stopped,
		       const struct interrupted_call *call)
{
	struct user_regs_struct regs = *stopped;

	/*
	 * On arm64 a restart takes the first argument from the entry of the latest call: as the
	 * thread made it, or on some kernels as we changed it.
	 */
	arch_set_arguments(&remote->regs, call->arguments);
	arch_interrupt(&regs, call, false);

	long result = tracee_set_registers(remote->tracee, &remote->regs);

	if (result >= 0)
		result = remote_call_with(remote, SYS_getpid, call->arguments);
	if (result >= 0)
		result = set_signal_mask(remote, remote->signal_mask);
	/* The kernel acts on the restart code only when it checks for signals, as for this stop. */
	if (result >= 0 && ptrace(PTRACE_INTERRUPT, remote->tracee->pid, 0, 0) < 0)
		result = error_errno();
	return result < 0 ? (int)result : tracee_set_registers(remote->tracee, &regs);
}

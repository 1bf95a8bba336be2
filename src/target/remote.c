/*
 * No code is written into the tracee, and it never depends on us to be put right. We save its state
 * in a signal frame on its own stack, then point it at libc's call of rt_sigreturn. Each time it
 * enters that call we swap in one of ours, which returns to the same place. When we stop doing so,
 * for whatever reason, rt_sigreturn runs and it goes on from where it was.
 */
#include "target/remote.h"

#include <elf.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include "base/error.h"

static u64 search_code(const struct tracee *tracee, const struct mapping *code)
{
	u8 chunk[16384];

	for (u64 at = code->start; at + arch_sigreturn_size <= code->end;
	     at += sizeof(chunk) - arch_sigreturn_size) {
		size_t size = MIN(sizeof(chunk), code->end - at);

		if (tracee_read(tracee, at, chunk, size) < 0)
			break;

		const u8 *found = memmem(chunk, size, arch_sigreturn_code, arch_sigreturn_size);

		if (found)
			return at + (found - chunk);
	}
	return 0;
}

static u64 find_sigreturn(const struct tracee *tracee, const struct mappings *mappings,
			  const struct program *program)
{
	u64 found = 0;

	for (size_t i = 0; !found && i < mappings->count; i++) {
		if (!strcmp(mappings->entries[i].path, "[vdso]"))
			found = search_code(tracee, &mappings->entries[i]);
	}
	for (size_t i = 0; !found && i < program->libc_count; i++)
		found = search_code(tracee, program->libcs[i].code);
	return found;
}

int remote_begin(struct remote *remote, struct tracee *tracee, const struct mappings *mappings,
		 const struct program *program)
{
	struct iovec regs = { &remote->regs, sizeof(remote->regs) };
	u64 sigreturn = find_sigreturn(tracee, mappings, program), mask;
	struct signal_frame frame;
	int result = 0;

	if (!sigreturn)
		return -ENOEXEC;
	if (tracee->call.op == PTRACE_SYSCALL_INFO_ENTRY)
		result = tracee_step(tracee);
	if (result < 0)
		return result;
	/* An interrupted call would have to be restarted, which a signal frame doesn't do. */
	if (tracee->call.exit.is_error && tracee->call.exit.rval <= -512)
		return -EINTR;
	if (ptrace(PTRACE_GETREGSET, tracee->pid, NT_PRSTATUS, &regs) < 0 ||
	    ptrace(PTRACE_GETSIGMASK, tracee->pid, sizeof(mask), &mask) < 0)
		return error_errno();

	result = arch_build_frame(tracee->pid, &remote->regs, mask, &frame);
	if (result < 0)
		return result;
	result = tracee_write(tracee, frame.address, frame.bytes, frame.size);
	if (result < 0)
		return result;

	remote->tracee = tracee;
	remote->scratch = frame.address - REMOTE_SCRATCH_BYTES;
	arch_set_place(&remote->regs, sigreturn, frame.stack_pointer);
	return ptrace(PTRACE_SETREGSET, tracee->pid, NT_PRSTATUS, &regs) < 0 ? error_errno() : 0;
}

long remote_call_with(struct remote *remote, long number, const u64 arguments[6])
{
	struct tracee *tracee = remote->tracee;
	int result = tracee_step(tracee);

	if (result < 0)
		return result;
	if (tracee->call.op != PTRACE_SYSCALL_INFO_ENTRY ||
	    tracee->call.entry.nr != SYS_rt_sigreturn)
		return -EPROTO;
	result = arch_replace_call(tracee->pid, &remote->regs, number, arguments);
	if (result < 0)
		return result;
	result = tracee_step(tracee);
	return result < 0 ? result : tracee->call.exit.rval;
}

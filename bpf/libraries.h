/*
 * Notices a library that may be an interpreter, as a loader begins to map it.
 *
 * The tracepoint is the kernel's search for free addresses. Every loader causes one for each
 * library, and no page fault or other system call does. A uprobe on the loader would have to be set
 * in each process, and fentry isn't on every kernel.
 */
#pragma once

#include "hold.h"

#define PROT_NONE 0
#define MAP_TYPE 0xf
#define MAP_PRIVATE 0x2
#define MAP_ANONYMOUS 0x20
#define MAP_DENYWRITE 0x800
/* The smallest libpython is twice this. Most libraries are smaller still, and so never held. */
#define LEAST_INTERPRETER_BYTES (1 << 20)
#define MOST_HEADER_BYTES 1024

/* The file, if this mmap() is a loader's first for a library. Its name could be anything. */
INLINE struct file *library_of(struct task_struct *task, const struct thread_view *call, u32 *fd)
{
	u32 access = call->arguments[2], flags = call->arguments[3];
	/* To align a library to more than a page, glibc first reserves room for it. */
	bool reserves = flags & MAP_ANONYMOUS;

	if (call->number != mmap_call || (flags & MAP_TYPE) != MAP_PRIVATE || call->arguments[5] ||
	    (reserves &&
	     (access != PROT_NONE || flags & ~(MAP_PRIVATE | MAP_ANONYMOUS | MAP_DENYWRITE))))
		return NULL;
	*fd = reserves ? BPF_CORE_READ(task, files, next_fd) - 1 : call->arguments[4];

	struct file *file = open_file(task, *fd);
	u64 position = BPF_CORE_READ(file, f_pos);

	if (FILE_TYPE(BPF_CORE_READ(file, f_inode, i_mode)) != TYPE_REGULAR ||
	    BPF_CORE_READ(file, f_inode, i_size) < LEAST_INTERPRETER_BYTES)
		return NULL;
	/* glibc sets that flag. Any loader has just read the headers, and no more. */
	return flags & MAP_DENYWRITE || (position && position <= MOST_HEADER_BYTES) ? file : NULL;
}

INLINE bool is_held_by_helper(struct task_struct *task)
{
	struct shared *state = only_entry(&shared);

	return state && BPF_CORE_READ(task, ptrace) &&
	       visible_pid(BPF_CORE_READ(task, parent)) == state->helper_pid;
}

/* A process that has its Python is of interest only if it loads that again, as Apache does. */
INLINE bool may_be_new_interpreter(const struct process_state *process, const struct file_key *file)
{
	const u32 *verdict = bpf_map_lookup_elem(&known_files, file);

	if (process && process->reported)
		return process->source && verdict && *verdict == FILE_LIBPYTHON;
	return !verdict || *verdict == FILE_LIBPYTHON;
}

SEC("raw_tp/vm_unmapped_area")
int on_mapping(struct bpf_raw_tracepoint_args *ctx)
{
	struct vm_unmapped_area_info *search = (void *)ctx->args[1];

	if (BPF_CORE_READ(search, length) < LEAST_INTERPRETER_BYTES)
		return 0;

	struct task_struct *task = current_task();
	struct attach_request request = { .pid = visible_pid(task) };
	const struct process_state *process = entry_of(&processes, request.pid);

	if (!request.pid || (!process && scope != SCOPE_WIDE))
		return 0;

	u64 registers = pointer_to_number(bpf_task_pt_regs(bpf_get_current_task_btf()));
	struct thread_view call;

	read_call(&call, task, (void *)registers);

	struct file *file = library_of(task, &call, &request.fd);

	if (!file || is_held_by_helper(task))
		return 0;
	request.loader = call.tid;
	request.file = key_of(BPF_CORE_READ(file, f_inode));
	request.exec_time = process ? process->exec_time : 0;
	if (!may_be_new_interpreter(process, &request.file))
		return 0;
	if (!holds || BPF_CORE_READ(task, ptrace) || entry_of(&held_execs, request.pid))
		pass_unheld(&request);
	else
		hold(&request, registers, call.return_address);
	return 0;
}

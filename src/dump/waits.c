#include "dump/waits.h"

#include <linux/perf_event.h>
#include <poll.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/memory.h"
#include "elf/arch.h"
#include "heap/heap.h"
#include "kernel/uprobe.h"

#define SEARCHED_SLOTS 256
#define PERF_RING_BYTES (64 << 10)
#define PERF_WAIT_MS 100
#define PERF_PERIOD_NS 100000

static enum wait_for file_of(pid_t tid, u32 fd)
{
	AUTO_FREE char *link = must_format("/proc/%d/fd/%u", tid, fd);
	struct statx file;

	/* A dead file server may be just what it waits for. */
	if (statx(AT_FDCWD, link, AT_STATX_DONT_SYNC, STATX_TYPE, &file) < 0)
		return FOR_UNKNOWN;
	return wait_on_file(file.stx_mode);
}

/* As find_cause() in bpf/waits.h. */
static enum wait_for cause_of(const struct process_view *process, pid_t tid, long number,
			      const u64 *arguments)
{
	struct reader reader = { &process->python->layout, process->memory };
	enum syscall_trait trait = syscalls_describe().traits[number];

	if (trait == TRAIT_FILE)
		return file_of(tid, arguments[0]);
	if (trait == TRAIT_SELECT || (trait == TRAIT_POLL && !(u32)arguments[1]))
		return trait == TRAIT_SELECT && (u32)arguments[0] ? FOR_FILES : FOR_TIME;
	if (trait == TRAIT_POLL && (u32)arguments[1] == 1 &&
	    file_of(tid, read_int(reader, arguments[0])) == FOR_SOCKET)
		return FOR_SOCKET;
	if (trait == TRAIT_FUTEX &&
	    arguments[0] - program_runtime(&process->program) < process->python->runtime_size &&
	    !reader.layout->free_threaded)
		return FOR_GIL;
	return FOR_UNKNOWN;
}

void activity_read(const struct process_view *process, const struct thread_status *thread,
		   struct thread_activity *activity)
{
	char line[256] = "", *at;
	u64 words[8] = { 0 }; /* in a system call, six arguments come before the two pointers */
	size_t count = 0;

	*activity = (struct thread_activity){ "running" };
	proc_read(thread->tid, "syscall", line, sizeof(line));

	long number = strtol(line, &at, 10);

	if (at == line)
		return;
	while (count < ARRAY_SIZE(words) && *at == ' ')
		words[count++] = strtoull(at, &at, 16);
	if (count >= 2) {
		activity->stack_pointer = words[count - 2];
		activity->instruction_pointer = words[count - 1];
	}

	struct wait wait = { .syscall =
				     (short)(number >= 0 && number < MAX_SYSCALLS ? number : -1) };

	if (wait.syscall >= 0) {
		wait.what = cause_of(process, thread->tid, number, words);
		activity->futex = syscalls_describe().traits[number] == TRAIT_FUTEX ? words[0] : 0;
	}
	if (thread->state == 'T' || thread->state == 't')
		wait.what = FOR_SIGCONT;
	if (wait.what == FOR_GIL)
		strcpy(activity->cause, "gil");
	else
		syscalls_name_wait(&wait, activity->cause);
}

/*
 * An RLock begins with a semaphore's address, or from 3.14 with a mutex, whose waiter keeps that
 * address just before a semaphore of its own. The owner comes next.
 */
static u64 owner_if_awaited(struct reader reader, u64 lock, u64 futex)
{
	if (!heap_base(reader, lock, "_thread.RLock") ||
	    (heap_field(reader, lock, 0) != futex &&
	     read_word(reader, futex - 8) != lock + reader.layout->object_header))
		return 0;
	return heap_field(reader, lock, 1);
}

/* The lock, or a method of it, is among the frame's variables or on its stack. */
u64 activity_lock_owner(struct reader reader, const struct thread_activity *activity, u64 frame)
{
	u64 owner = 0;

	for (u64 slot = 0; activity->futex && slot < SEARCHED_SLOTS && !owner; slot++) {
		u64 object =
			read_word(reader, frame + reader.layout->frame_locals + 8 * slot) & ~3ULL;

		if (object)
			owner = owner_if_awaited(reader, object, activity->futex);
		if (object && !owner)
			owner = owner_if_awaited(reader, heap_field(reader, object, 1),
						 activity->futex);
	}
	return owner;
}

/* A sample has its header, the registers' ABI, the registers, and the stack between two sizes. */
static bool parse_sample(const struct perf_event_header *header, const u16 *offsets, size_t count,
			 struct native_stack_copy *copy)
{
	const u64 *words = (const void *)(header + 1), *stack = words + 1 + count;

	if (header->type != PERF_RECORD_SAMPLE || words[0] != PERF_SAMPLE_REGS_ABI_64 ||
	    *stack != NATIVE_STACK_BYTES)
		return false;
	for (size_t i = 0; i < count; i++)
		copy->registers[offsets[i] / sizeof(u64)] = words[1 + i];
	copy->size = MIN(stack[1 + NATIVE_STACK_BYTES / sizeof(u64)], NATIVE_STACK_BYTES);
	memcpy(copy->bytes, stack + 1, copy->size);
	return true;
}

/* /proc has no registers for a thread that runs, but one perf sample has. */
static bool sample_stack(pid_t tid, struct native_stack_copy *copy)
{
	const u16 *offsets;
	u64 mask = arch_perf_registers(&offsets);
	struct perf_event_attr attr = { PERF_TYPE_SOFTWARE,
					.config = PERF_COUNT_SW_TASK_CLOCK,
					.sample_period = PERF_PERIOD_NS,
					.sample_type =
						PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER,
					.exclude_kernel = geteuid() != 0,
					.wakeup_events = 1,
					.sample_regs_user = mask,
					.sample_stack_user = NATIVE_STACK_BYTES };
	AUTO_CLOSE int event = uprobe_open_event(&attr, tid);
	size_t size = getpagesize() + PERF_RING_BYTES;
	struct perf_event_mmap_page *ring =
		event < 0 ? MAP_FAILED :
			    mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, event, 0);

	if (ring == MAP_FAILED)
		return false;

	bool sampled = poll(&(struct pollfd){ event, POLLIN }, 1, PERF_WAIT_MS) > 0 &&
		       __atomic_load_n(&ring->data_head, __ATOMIC_ACQUIRE) &&
		       parse_sample((void *)ring + ring->data_offset, offsets,
				    __builtin_popcountll(mask), copy);

	munmap(ring, size);
	return sampled;
}

bool activity_copy_stack(const struct process_view *process, pid_t tid,
			 const struct thread_activity *activity, struct native_stack_copy *copy,
			 bool *all_registers)
{
	*all_registers = !activity->stack_pointer;
	if (*all_registers)
		return sample_stack(tid, copy);

	ssize_t size = pread(process->memory, copy->bytes, sizeof(copy->bytes),
			     (off_t)activity->stack_pointer);

	copy->size = MAX(size, 0);
	copy->registers[arch_sp_register() / sizeof(u64)] = activity->stack_pointer;
	copy->registers[arch_ip_register() / sizeof(u64)] = activity->instruction_pointer;
	return size > 0;
}

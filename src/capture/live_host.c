/*
 * The bridge's shared buffers are read and not mapped, so nothing that a process does to them can
 * make the recorder fault.
 */
#include "capture/live_host.h"

#include <bpf/bpf.h>
#include <ctype.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "base/cleanup.h"
#include "base/memory.h"
#include "heap/roots.h"
#include "heap/workers.h"
#include "proc/impersonate.h"
#include "proc/labels.h"
#include "trace/excerpt.h"

#define ANONYMOUS_PATH "/dev/zero (deleted)"
#define THREADS_AT_ONCE 256
#define KERNEL(host) (((struct live_host *)(host))->kernel)

/* Not a file, a memfd or a System V segment, whose inode numbers can match an anonymous one's. */
static bool is_anonymous_memory(int fd, const struct stat *file)
{
	AUTO_CLOSE int ours = memfd_create("", MFD_CLOEXEC);
	AUTO_FREE char *link = must_format("/proc/self/fd/%d", fd);
	char path[sizeof(ANONYMOUS_PATH) + 1] = "";
	struct stat known;

	return !fstat(ours, &known) && file->st_dev == known.st_dev &&
	       readlink(link, path, sizeof(path) - 1) > 0 && !strcmp(path, ANONYMOUS_PATH);
}

static u64 whole_pages(u64 size)
{
	return (size + getpagesize() - 1) & -(u64)getpagesize();
}

/*
 * A process could name any mapping of its own, even one that it may only read, and we are root. The
 * inode is compared, because it may have mapped something else there since we opened it.
 */
static bool may_write_itself(pid_t pid, u64 address, u64 size, const struct stat *file)
{
	CLEANUP(mappings_clear) struct mappings mappings = { 0 };
	const struct mapping *mapping =
		mappings_read(pid, &mappings) < 0 ? NULL : mappings_find(&mappings, address);

	return mapping && mapping->writes_through && !mapping->offset &&
	       mapping->end - mapping->start == size &&
	       (u64)file->st_size == whole_pages(sizeof(struct shared_buffers)) &&
	       mapping->inode == file->st_ino &&
	       mapping->device == ((u64)major(file->st_dev) << 32 | minor(file->st_dev)) &&
	       !strcmp(mapping->path, ANONYMOUS_PATH);
}

static int open_buffers(pid_t pid, const struct batch_header *header)
{
	u64 size = whole_pages(view_bytes(0));
	AUTO_CLOSE int fd = mapping_open(pid, header->buffers, header->buffers + size, O_RDWR);
	struct stat file;
	u64 nonce;

	if (fd < 0 || fstat(fd, &file) < 0 || !is_anonymous_memory(fd, &file) ||
	    !may_write_itself(pid, header->buffers, size, &file) ||
	    memory_read(fd, offsetof(struct shared_buffers, nonce), &nonce, sizeof(nonce)) < 0 ||
	    nonce != header->nonce)
		return -ESRCH;
	return TAKE_FD(fd);
}

static bool is_followed(struct decoder_host *host, u32 pid, u64 program)
{
	struct process_state state;

	return bpf_map_lookup_elem(KERNEL(host)->handles.processes, &pid, &state) >= 0 &&
	       state.exec_time <= program;
}

static void visit_threads(struct decoder_host *host, thread_visitor visit, struct decoder *decoder)
{
	struct thread_state states[THREADS_AT_ONCE];
	u32 keys[THREADS_AT_ONCE], position, *from = NULL;

	for (int result = 0; !result; from = &position) {
		u32 count = THREADS_AT_ONCE;

		result = bpf_map_lookup_batch(KERNEL(host)->handles.threads, from, &position, keys,
					      states, &count, NULL);
		for (u32 i = 0; (!result || result == -ENOENT) && i < count; i++)
			visit(decoder, &states[i]);
	}
}

static void register_threads(struct decoder_host *host, u32 pid)
{
	kernel_register_threads(KERNEL(host), pid);
}

static bool read_call_filter(struct decoder_host *host, u32 tid, struct call_filter *filter)
{
	return bpf_map_lookup_elem(KERNEL(host)->call_filters, &tid, filter) >= 0;
}

static int filter_unsent(struct decoder_host *host, bool last)
{
	u64 argument = last;
	LIBBPF_OPTS(bpf_test_run_opts, run, .ctx_in = &argument, .ctx_size_in = sizeof(argument));
	int result = bpf_prog_test_run_opts(KERNEL(host)->filter_tail, &run);

	return result < 0 ? result : (int)run.retval;
}

static bool ask_helper(struct decoder_host *host, enum helper_request what, u32 pid, u32 sleep)
{
	static const enum helper_command_kind kinds[] = { [ASK_TO_ATTACH] = HELPER_ATTACH,
							  [ASK_TO_PAUSE] = HELPER_PAUSE,
							  [ASK_TO_WAKE] = HELPER_WAKE,
							  [ASK_TO_HAND_OVER] = HELPER_HAND_OVER,
							  [ASK_TO_DISARM] = HELPER_DISARM };

	return helper_send(((struct live_host *)host)->helper,
			   (struct helper_command){ kinds[what], (pid_t)pid, sleep });
}

static void find_threads(struct reader reader, pid_t pid, u64 runtime, struct python_threads *found)
{
	CLEANUP(threads_clear) struct threads threads = { 0 };

	if (procfs_threads(pid, &threads) >= 0)
		stacks_find_threads(reader, runtime, &threads, found);
}

static char *thread_name(pid_t tid)
{
	char comm[COMM_SIZE + 1] = "";

	proc_read(tid, "comm", comm, sizeof(comm));
	return must_format("%.*s", (int)strcspn(comm, "\n"), comm);
}

static bool read_usage(pid_t pid, u64 *cpu_time, u64 *resident_bytes)
{
	char text[128], *rest = text;
	clockid_t clock;

	if (clock_getcpuclockid(pid, &clock) || !(*cpu_time = clock_ns(clock)))
		return false;
	if (!resident_bytes)
		return true;
	if (proc_read(pid, "statm", text, sizeof(text)) <= 0)
		return false;
	strtoull(text, &rest, 10);
	*resident_bytes = strtoull(rest, NULL, 10) * getpagesize();
	return *resident_bytes;
}

static u64 read_run_delay(pid_t tid)
{
	char text[128], *rest = text;

	proc_read(tid, "schedstat", text, sizeof(text));
	strtoull(text, &rest, 10);
	return strtoull(rest, NULL, 10);
}

static int read_source(struct decoder_host *host, u32 pid, u64 program, const struct owner *owner,
		       const char *path, char **text)
{
	CLEANUP(fs_credentials_clear) struct fs_credentials credentials;

	/* The process is checked last, so that the credentials can't be of another with its pid. */
	if (fs_credentials_of((pid_t)pid, &credentials) < 0 || !is_followed(host, pid, program)) {
		/* A short process is gone by now, but we see the same files if it had our root. */
		if (!owner || !owner->shares_root)
			return -ESRCH;
		fs_credentials_clear(&credentials);
		fs_credentials_of_tracer(&credentials);
	}
	if (owner)
		credentials.owner = *owner;
	return impersonate_read(&credentials, path, excerpt_read, text);
}

static bool read_last_stack(struct decoder_host *host, u32 tid, struct sample_record *sample)
{
	return bpf_map_lookup_elem(KERNEL(host)->last_stacks, &tid, sample) >= 0;
}

static void forget_code(struct decoder_host *host, u64 id)
{
	bpf_map_delete_elem(KERNEL(host)->known_codes, &id);
}

static void unwind(struct decoder_host *host, u32 pid, const struct native_stack_copy *copy,
		   struct native_stack *stack)
{
	unwinder_run(&((struct live_host *)host)->unwinder, (pid_t)pid, copy, true, stack);
}

static void forget_mappings(struct decoder_host *host, u32 pid)
{
	unwinder_forget(&((struct live_host *)host)->unwinder, (pid_t)pid);
}

static struct reader with_cache(struct decoder_host *host, struct reader reader)
{
	struct live_host *live = (struct live_host *)host;

	if (!live->cache)
		live->cache = must_allocate(sizeof(*live->cache));
	memory_cache_empty(reader.cache = live->cache);
	return reader;
}

static void find_task_lists(struct decoder_host *host, struct reader reader, u64 runtime,
			    u64 deadline, struct task_lists *lists)
{
	u64 interpreter = read_main_interpreter(reader, runtime);

	reader = with_cache(host, reader);
	if (!lists->modules)
		lists->modules = roots_find_modules(reader, interpreter);
	tasks_find_lists(reader, runtime, interpreter, deadline, lists);
}

static void read_tasks(struct decoder_host *host, struct reader reader, struct task_lists *lists,
		       u64 deadline, struct suspended_tasks *tasks)
{
	tasks_read(with_cache(host, reader), lists, deadline, tasks);
}

/* As torchrun, Open MPI, MPICH and Slurm set it. */
static long read_rank(pid_t pid, pid_t *parent)
{
	static const char *const names[][2] = { { "RANK", "WORLD_SIZE" },
						{ "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE" },
						{ "PMI_RANK", "PMI_SIZE" },
						{ "SLURM_PROCID", "SLURM_STEP_NUM_TASKS" } };
	struct process_stat stat;

	*parent = procfs_stat(pid, &stat) < 0 ? 0 : stat.parent;
	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		AUTO_FREE char *rank = procfs_variable(pid, names[i][0]);
		AUTO_FREE char *size = rank ? procfs_variable(pid, names[i][1]) : NULL;

		if (size && isdigit((u8)*rank) && strtol(size, NULL, 10) > 1)
			return strtol(rank, NULL, 10);
	}
	return -1;
}

static char *identify_worker(struct decoder_host *host, struct reader reader,
			     const struct stack *stack)
{
	return workers_identify(with_cache(host, reader), stack);
}

static struct cell read_cell(struct decoder_host *host, struct reader reader, u64 runtime,
			     const char *file, bool wants_source)
{
	return cells_read(with_cache(host, reader), read_main_interpreter(reader, runtime), file,
			  wants_source);
}

void live_host_clear(struct live_host *host)
{
	unwinder_clear(&host->unwinder);
	free(host->cache);
}

struct live_host live_host(const struct kernel *kernel, const struct helper *helper)
{
	struct decoder_host operations = {
		.now = now_ns,
		.is_followed = is_followed,
		.visit_threads = visit_threads,
		.register_threads = register_threads,
		.read_call_filter = read_call_filter,
		.filter_unsent = filter_unsent,
		.unsent = &kernel->handles.shared->tail,
		.ask_helper = ask_helper,
		/* A helper under seccomp can't read other filters, and enters no process. */
		.can_wake = prctl(PR_GET_SECCOMP) <= 0,
		.open_memory = memory_open,
		.open_buffers = open_buffers,
		.read = memory_read,
		.write = memory_write,
		.close = close_fd,
		.read_word = read_word,
		.top_frame = top_frame,
		.calling_frame = calling_frame,
		.find_threads = find_threads,
		.read_stack = stacks_read,
		.describe = stacks_describe,
		.thread_name = thread_name,
		.labels = labels_of_pid,
		.read_usage = read_usage,
		.read_run_delay = read_run_delay,
		.read_source = read_source,
		.place = stacks_place,
		.read_lines = stacks_read_lines,
		.holds_gil = thread_holds_gil,
		.read_last_stack = read_last_stack,
		.forget_code = forget_code,
		.unwind = unwind,
		.forget_mappings = forget_mappings,
		.find_task_lists = find_task_lists,
		.read_tasks = read_tasks,
		.read_rank = read_rank,
		.identify_worker = identify_worker,
		.read_cell = read_cell,
	};

	return (struct live_host){ operations, kernel, helper };
}

/*
 * Labels a process with what it is: a rank, by its environment, or a worker, by its stack. That is
 * read from outside, whatever the filter and the source, a few times while the process is young.
 */
#include "decode/internal.h"

#define LOOKS 8
#define FIRST_WAIT_NS (100 * NS_PER_MS) /* and twice as long after each look */
#define LONGEST_READ_NS (10 * NS_PER_MS)

static void set_role(struct decoder *decoder, struct process *process, const char *role)
{
	process_info_set_role(process->info, role);
	process_describe(decoder, process);
}

static bool is_python(const struct process *process)
{
	return process && process->python.version;
}

static void start(struct decoder *decoder, struct process *process)
{
	pid_t parent = 0;
	long rank = decoder->host->read_rank ?
			    decoder->host->read_rank((pid_t)process->pid, &parent) :
			    -1;

	process->role = (struct role){ rank + 1, process->role.parent ?: (u32)parent };

	const struct process *above = process_find(decoder, process->role.parent);
	AUTO_FREE char *role = must_format(RANK_ROLE "%ld", rank);

	/* A rank's children have its environment. */
	if (rank >= 0 && !(is_python(above) && above->role.rank == process->role.rank))
		set_role(decoder, process, role);
}

static char *read_worker(struct decoder *decoder, const struct process *process)
{
	struct decoder_host *host = decoder->host;
	struct reader reader = { &process->layout, host->open_memory((pid_t)process->pid, false) };
	struct python_threads found = { 0 };
	struct stack stack = { 0 };
	char *worker = NULL;

	if (process_is_current(decoder, process) &&
	    host->read_word(reader, process->runtime + process->layout.runtime_interpreters))
		host->find_threads(reader, (pid_t)process->pid, process->runtime, &found);

	u64 state = python_threads_state(&found, (pid_t)process->pid);

	if (state && host->read_stack(reader, state, host->now() + LONGEST_READ_NS, &stack))
		worker = host->identify_worker(host, reader, &stack);
	free(stack.frames);
	free(found.entries);
	host->close(&reader.memory);
	return worker;
}

static void review(struct decoder *decoder, struct process *process, u64 time)
{
	struct role *role = &process->role;

	if (!decoder->host->identify_worker || !process->python.source || role->looks == LOOKS ||
	    time < role->next_look)
		return;
	role->next_look = time + (FIRST_WAIT_NS << role->looks++);

	AUTO_FREE char *worker = read_worker(decoder, process);
	AUTO_FREE char *of_rank = worker && role->rank ?
					  must_format("%s" OF_RANK "%lu", worker, role->rank - 1) :
					  NULL;

	if (!worker)
		return;
	role->looks = LOOKS;
	set_role(decoder, process, of_rank ? of_rank : worker);
}

static void poll_processes(struct decoder *decoder)
{
	for (struct process *process = decoder->processes; process; process = process->hh.next)
		review(decoder, process, decoder->settled);
}

const struct event_decoder roles_decoder = { .find_python = start, .poll = poll_processes };

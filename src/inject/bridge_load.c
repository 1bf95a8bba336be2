/*
 * The last step is one aligned pointer, written into the interpreter's table of built-in modules:
 * until then nothing of ours can run, and after it all is in place.
 */
#include "inject/bridge_load.h"

#include <string.h>

#include "proc/memory.h"

/* The first module that the import system loads through the table, in every version. */
#define HOST_MODULE "_thread"
#define MAX_BUILTIN_MODULES 1024

/* Returns the address of the host module's init function pointer, or 0. */
static u64 find_module_slot(int memory, const struct program *program, u64 *init)
{
	u64 table, entry[2];
	char name[sizeof(HOST_MODULE)];

	if (memory_read(memory, program_symbol(program, "PyImport_Inittab"), &table,
			sizeof(table)) < 0)
		return 0;
	for (int i = 0; i < MAX_BUILTIN_MODULES; i++, table += sizeof(entry)) {
		if (memory_read(memory, table, entry, sizeof(entry)) < 0 ||
		    memory_read(memory, entry[0], name, sizeof(name)) < 0)
			break;
		if (!memcmp(name, HOST_MODULE, sizeof(name))) {
			*init = entry[1];
			return table + sizeof(u64);
		}
	}
	return 0;
}

int bridge_load_is_due(const struct process_view *process)
{
	const struct program *program = &process->program;
	u64 word, init = 0;

	if (memory_read(process->memory, program_symbol(program, "PyImport_Inittab"), &word,
			sizeof(word)) < 0)
		return -ENOENT;
	return find_module_slot(process->memory, program, &init) && init >= program->python.bias;
}

/* Under a seccomp filter we can't read any, but our own is known to allow these calls. */
static int check_filters(struct remote *remote, const struct thread_status *status,
			 struct error *error)
{
	struct thread_status own;

	if (seccomp_read(&remote->seccomp, status->tid, status->seccomp_filters) >= 0)
		return bridge_check_seccomp(&remote->seccomp, error);
	procfs_thread(getpid(), &own);
	return status->seccomp_filters > own.seccomp_filters ?
		       bridge_explain_unreadable_seccomp(error) :
		       0;
}

static int take_over(struct remote *remote)
{
	struct tracee *tracee = remote->tracee;
	struct user_regs_struct regs;
	int result = tracee->call.op == PTRACE_SYSCALL_INFO_ENTRY ? tracee_step(tracee) : 0;

	if (result < 0)
		return result;
	if (tracee->call.exit.is_error && tracee->call.exit.rval <= -512) /* to be restarted */
		return -EINTR;
	result = tracee_get_registers(tracee, &regs);
	return result < 0 ? result : remote_begin(remote, &regs);
}

static int load(struct mapped_bridge *bridge, struct remote *remote, const struct program *program,
		struct error *error)
{
	struct bridge_setup setup;
	struct thread_status status, leader;
	u64 init = 0, slot = find_module_slot(remote->memory, program, &init);

	procfs_thread(remote->tracee->pid, &status);
	procfs_thread(status.pid, &leader);
	if (status.shadow_stack)
		return error_set(
			error, -ENOTSUP,
			"it uses shadow stacks, so the bridge can't be loaded. Turn them off, or use a Python with native probes");
	if (bridge->base && bridge_choose_port(bridge) != OFFER_MADE)
		return error_set(
			error, -ENOTSUP,
			"it unloaded an interpreter that had run, and the bridge can't follow it to another. Use a Python with native probes");
	if (bridge_prepare_setup(program, &setup, error) < 0 ||
	    check_filters(remote, &status, error) < 0)
		return -EPERM;
	if (!slot)
		return error_set(
			error, -ENOEXEC,
			"the bridge needs the table of built-in modules, which this build doesn't export. Use a dynamically linked Python");
	setup.module_init = (void *(*)(void))init;

	int result = take_over(remote);

	/* That one has the addresses of an interpreter that was unloaded. */
	if (result >= 0 && bridge->base)
		result = bridge_unmap(bridge, remote);
	if (result >= 0)
		result = bridge_map(bridge, remote, status.pid, &setup);
	if (result >= 0)
		result = bridge_offer(bridge, &leader, ARRIVAL_AT_START, now_ns());
	if (result >= 0)
		result = memory_write(remote->memory, slot,
				      &(u64){ bridge->base + bridge->image->start }, sizeof(u64));
	return result < 0 ? bridge_explain_failure(result, error) : 0;
}

int bridge_load(const struct bridge_image *image, struct tracee *tracee,
		const struct process_view *process, struct error *error)
{
	AUTO_CLOSE int memory = memory_open(tracee->pid, true);
	struct mapped_bridge bridge = bridge_find(image, memory, &process->mappings);
	struct remote remote = { tracee, memory, remote_find_sigreturn(memory, process) };
	int result = memory < 0 ? bridge_explain_failure(memory, error) :
				  load(&bridge, &remote, &process->program, error);

	seccomp_clear(&remote.seccomp);
	return result;
}

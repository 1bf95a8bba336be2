#include "target/admit.h"

#include <bpf/bpf.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "base/system.h"

#define MAX_LOADER_CALLS 20000

static bool read_executable(pid_t pid, char *path, size_t size)
{
	char link[32];

	snprintf(link, sizeof(link), "/proc/%d/exe", pid);

	ssize_t length = readlink(link, path, size - 1);

	path[MAX(length, 0)] = '\0';
	return length > 0;
}

static bool is_program_call(u64 number)
{
	switch (number) {
#ifdef SYS_fork
	case SYS_fork:
	case SYS_vfork:
#endif
	case SYS_clone:
	case SYS_clone3:
	case SYS_execve:
	case SYS_execveat:
	case SYS_ptrace:
		return true;
	default:
		return false;
	}
}

/*
 * Steps until the libraries are loaded and relocated. glibc's loader has finished when a call comes
 * from outside it. musl's is libc itself, but its last act is to protect the executable's
 * relocations. A static executable has no loader.
 */
static int run_loader(struct tracee *tracee)
{
	CLEANUP(mappings_clear) struct mappings mappings = { 0 };
	char executable[PATH_MAX];
	int result = mappings_read(tracee->pid, &mappings);
	const struct mapping *loader = mappings_find(&mappings, tracee->call.instruction_pointer);

	if (result < 0 || !read_executable(tracee->pid, executable, sizeof(executable)))
		return -ESRCH;
	if (!loader || !strcmp(loader->path, executable))
		return 0;

	for (int i = 0; i < MAX_LOADER_CALLS && result >= 0; i++) {
		const struct mapping *changed =
			mappings_find(&mappings, tracee->call.entry.args[0]);

		if (mappings_find(&mappings, tracee->call.instruction_pointer) != loader ||
		    is_program_call(tracee->call.entry.nr) ||
		    (tracee->call.entry.nr == SYS_mprotect && changed &&
		     !strcmp(changed->path, executable)))
			break;
		result = tracee_step(tracee);
		if (result >= 0)
			result = tracee_step(tracee);
	}
	return result;
}

/* Code that the JIT compiles fires no probes. */
static bool asks_for_jit(pid_t pid)
{
	static const char name[] = "PYTHON_JIT=";
	int fd = proc_open(pid, "environ", O_RDONLY);
	AUTO_FCLOSE FILE *file = fd < 0 ? NULL : fdopen(fd, "r");
	AUTO_FREE char *entry = NULL;
	size_t capacity = 0;

	while (file && getdelim(&entry, &capacity, '\0', file) > 0) {
		if (!strncmp(entry, name, strlen(name)))
			return entry[strlen(name)] && entry[strlen(name)] != '0';
	}
	return false;
}

static int try_native(struct admitter *admitter, pid_t pid, const struct object *object,
		      struct error *error)
{
	if (object->python->no_native)
		return error_set(error, -ENOTSUP, "%s", object->python->no_native);
	if (object->python->layout.minor >= 13 && asks_for_jit(pid))
		return error_set(error, -ENOTSUP,
				 "PYTHON_JIT is set, and compiled code fires no probes");
	return native_arm(admitter->native, pid, object, error);
}

/* Returns the source that the process is now on; if none, `error` says why. */
static enum source connect_source(struct admitter *admitter, struct tracee *tracee,
				  const struct mappings *mappings, const struct program *program,
				  struct error *error)
{
	const struct object *object = program->python.object;
	struct error why;

	if (!object->python->supported)
		return error_set(
			error, SOURCE_NONE,
			"only CPython 3.8 to 3.15 can be traced. Run the program on one of those");
	if (!tracee->in_time)
		return error_set(
			error, SOURCE_NONE,
			"something sent it SIGCONT as it started, so it got away. Run it again");
	if (admitter->probes != PROBES_BRIDGE &&
	    try_native(admitter, tracee->pid, object, &why) >= 0)
		return SOURCE_NATIVE;
	if (admitter->probes == PROBES_NATIVE)
		return error_set(
			error, SOURCE_NONE,
			"--probes native can't work here: %.300s. Use --probes auto or --probes bridge",
			why.text);
	return bridge_load(&admitter->bridge, tracee, mappings, program, error) < 0 ? SOURCE_NONE :
										      SOURCE_BRIDGE;
}

/* Without folders: Perfetto shows only what follows a name's last slash. */
static void read_short_command(pid_t pid, char *out, size_t size)
{
	char words[4096];
	ssize_t length = proc_read(pid, "cmdline", words, sizeof(words));
	size_t used = 0;

	for (const char *word = words; word < words + length && used < size;
	     word += strlen(word) + 1)
		used += snprintf(out + used, size - used, "%s%s", used ? " " : "", basename(word));
}

static void post(const struct admitter *admitter, pid_t pid, struct admission_record *out)
{
	u64 address = (u64)out;
	LIBBPF_OPTS(bpf_test_run_opts, run, .ctx_in = &address, .ctx_size_in = sizeof(address));

	read_short_command(pid, out->command, sizeof(out->command));
	read_executable(pid, out->executable, sizeof(out->executable));
	out->record = (struct record){ now_ns(), pid, pid, RECORD_ADMISSION, 0 };
	bpf_prog_test_run_opts(admitter->bpf->post_admission, &run);
}

static void set_state(const struct admitter *admitter, u32 pid, enum source source, bool launched)
{
	struct process_state state;

	if (bpf_map_lookup_elem(admitter->bpf->processes, &pid, &state) < 0)
		return;
	state.source = source;
	state.launched = launched;
	state.was_native |= source == SOURCE_NATIVE;
	bpf_map_update_elem(admitter->bpf->processes, &pid, &state, BPF_EXIST);
}

static void pass_over(const struct admitter *admitter, const struct summons *summons)
{
	char path[PATH_MAX];

	bpf_map_update_elem(admitter->bpf->other_programs, &summons->file, &summons->pid, BPF_ANY);
	/* After #!/usr/bin/env python, the next exec is still the start of the command. */
	if (summons->launched && read_executable((pid_t)summons->pid, path, sizeof(path)) &&
	    !strcmp(basename(path), "env"))
		set_state(admitter, summons->pid, SOURCE_NONE, true);
}

void admit(struct admitter *admitter, const struct summons *summons, struct tracee *tracee)
{
	CLEANUP(mappings_clear) struct mappings mappings = { 0 };
	struct admission_record out = { 0 };
	struct error error = { "" };
	struct program program;
	int result = run_loader(tracee);

	if (result >= 0)
		result = mappings_read(tracee->pid, &mappings);
	if (result < 0) /* it has exited */
		return;

	result = objects_scan(&admitter->objects, &mappings, &program);
	if (result < 0) {
		error_write(&error,
			    "its files can't be read through /proc: %s. Check the security policy",
			    strerror(-result));
	} else if (program.python.object) {
		out.source = connect_source(admitter, tracee, &mappings, &program, &error);
		out.plain_names = program.python.object->python->layout.minor < 11;
		memcpy(out.version, program.python.object->python->version, sizeof(out.version));
	} else {
		pass_over(admitter, summons);
		return;
	}

	set_state(admitter, tracee->pid, out.source, false);
	snprintf(out.reason, sizeof(out.reason), "%.511s", error.text);
	/*
	 * To run the user's command untraced would only waste their time. None of it has run yet.
	 */
	out.ended = !out.source && summons->launched && tracee->in_time;
	post(admitter, tracee->pid, &out);
	if (out.ended)
		kill(tracee->pid, SIGKILL);
}

void admit_missed(struct admitter *admitter, const struct summons *summons)
{
	CLEANUP(mappings_clear) struct mappings mappings = { 0 };
	struct admission_record out = {
		.reason =
			"it couldn't be held at exec, because a debugger or strace has it or ptrace is forbidden. Run it without one, and with kernel.yama.ptrace_scope below 3",
	};
	struct program program;
	pid_t pid = (pid_t)summons->pid;

	if (mappings_read(pid, &mappings) < 0 ||
	    objects_scan(&admitter->objects, &mappings, &program) < 0 ||
	    !(program.python.object || program.needs_python))
		return;
	if (program.python.object)
		memcpy(out.version, program.python.object->python->version, sizeof(out.version));
	post(admitter, pid, &out);
}

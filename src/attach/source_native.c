#include "attach/source_native.h"

#include "kernel/host_links.h"
#include "kernel/programs.h"

int native_source_start(struct attacher *attacher, struct error *error)
{
	attacher->native = native_new(attacher->bpf, attacher->options->filter,
				      !attacher->selection->no_children);
	return 0;
}

void native_source_stop(struct attacher *attacher)
{
	native_stop(attacher->native);
}

int native_source_check(struct target *target, struct error *error)
{
	const struct interpreter *python = target->process.python;

	if (python->no_native)
		return error_set(error, -ENOTSUP, "%s", python->no_native);

	AUTO_FREE char *jit =
		python->layout.minor >= 13 ? procfs_variable(target->pid, "PYTHON_JIT") : NULL;

	if (jit && *jit && *jit != '0')
		return error_set(error, -ENOTSUP,
				 "PYTHON_JIT is set, and compiled code fires no probes");
	return 0;
}

static int arm(struct target *target, struct error *error)
{
	return programs_require(target->attacher->bpf->programs, PROGRAMS_NATIVE, error) ?:
		       native_arm(target->attacher->native, target->pid,
				  target->process.program.python.object, error);
}

int native_source_connect_at_exec(struct target *target, struct error *error)
{
	int result = native_source_check(target, error);

	return result < 0 ? result : arm(target, error);
}

int native_source_connect_running(struct target *target, struct error *error)
{
	int result = native_source_check(target, error);

	if (result < 0)
		return result;
	/* Slow, so it comes before the process begins to pay for probes that report nothing. */
	host_links_need(target->attacher->bpf->host_links, false);
	result = arm(target, error);
	if (result >= 0 && target_post(target, target->source, NULL) == POST_GONE)
		native_exited(target->attacher->native, target->pid);
	return result;
}

void native_source_disarm(struct target *target)
{
	attacher_catch_up(target->attacher);
	native_disarm(target->attacher->native, target->pid);
}

void native_source_pause(struct target *target, enum sleep why)
{
	attacher_send(target->attacher, RECORD_ASLEEP, target->pid, why);
	attacher_catch_up(target->attacher);
	native_pause(target->attacher->native, target->pid, true);
}

int native_source_wake(struct target *target, struct error *error)
{
	return native_pause(target->attacher->native, target->pid, false);
}

void native_source_forget(struct attacher *attacher, pid_t pid)
{
	native_disarm(attacher->native, pid);
}

void native_source_add_remedy(struct error *error)
{
	struct error why = *error;

	error_write(
		error,
		"--probes native can't work here: %.300s. Use --probes sample, or --probes auto, which loads the bridge into it",
		why.text);
}

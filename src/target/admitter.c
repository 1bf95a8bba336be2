#include "target/admitter.h"

#include <string.h>

void admission_describe(struct admission_record *out, pid_t pid, const struct program *program,
			u64 exec_time)
{
	*out = (struct admission_record){ { 0, pid, pid, RECORD_ADMISSION },
					  .exec_time = exec_time };
	/* Without folders: Perfetto shows only what follows a name's last slash. */
	procfs_command(pid, true, out->command, sizeof(out->command));
	procfs_executable(pid, out->executable, sizeof(out->executable));
	if (!program->python.object)
		return;

	const struct interpreter *python = program->python.object->python;

	out->layout = python->layout;
	out->runtime = program_runtime(program);
	memcpy(out->version, python->version, sizeof(out->version));
}

enum post_result admitter_post(const struct admitter *admitter, struct admission_record *admission,
			       enum source source, const struct error *why)
{
	admission->source = source;
	snprintf(admission->reason, sizeof(admission->reason), "%.511s", source ? "" : why->text);
	return uprobe_post(admitter->bpf, &admission->record);
}

void admitter_tell(const struct admitter *admitter, enum record_type type, pid_t pid, u32 value)
{
	uprobe_post(admitter->bpf, &(struct record){ 0, pid, pid, type, value });
}

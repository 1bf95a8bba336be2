/* bpftrace-py dump */
#include <string.h>

#include "base/memory.h"
#include "cli/subcommands.h"
#include "dump/print.h"

struct dump {
	const struct options *options;
	struct dumper dumper;
	struct objects objects;
	struct json_writer json;
	size_t printed;
	bool failed;
};

static int open_python(struct dump *dump, pid_t pid, struct process_view *process,
		       struct error *error)
{
	struct thread_status status;

	if (procfs_thread(pid, &status) >= 0 && status.pid != pid)
		return error_set(error, -EINVAL, "it is a thread of pid %d. Give that", status.pid);

	int result = process_view_open(process, &dump->objects, pid, false);

	if (result == -ESRCH)
		return error_set(
			error, result,
			"there is no such process, or it has exited. bpftrace-py list shows the Pythons");
	if (result == -EACCES || result == -EPERM)
		return error_set(error, result, "you may not read its memory. Use sudo");
	if (result < 0)
		objects_explain(result, error);
	return result < 0 || !process->python ? result :
						interpreter_check_layout(process->python, error);
}

static void print_snapshot(struct dump *dump, const struct snapshot *snapshot)
{
	if (dump->options->json && !dump->printed) {
		json_open(&dump->json, NULL, '{');
		json_open(&dump->json, "processes", '[');
	}
	if (dump->options->json) {
		snapshot_put_json(&dump->json, snapshot, dump->dumper.values);
	} else {
		fputs(dump->printed ? "\n" : "", stdout);
		snapshot_print(stdout, snapshot);
	}
	dump->printed++;
	if (snapshot->incomplete)
		say("warning: pid %d: some tasks, greenlets or frames may be missing. They changed as they were read, took over %d s, or are a free-threaded build's greenlets. Try again",
		    snapshot->pid, SNAPSHOT_SECONDS);
}

static void dump_process(struct dump *dump, pid_t pid, bool named)
{
	CLEANUP(process_view_close) struct process_view process = NO_PROCESS_VIEW;
	CLEANUP(snapshot_clear) struct snapshot snapshot = { 0 };
	struct error error;
	int result = open_python(dump, pid, &process, &error);

	if (result < 0 && (named || result != -ESRCH))
		say("%scan't dump pid %d: %s", named ? "" : "warning: ", pid, error.text);
	dump->failed |= result < 0 && named;
	if (result < 0 || !process.python)
		return;
	snapshot_take(&snapshot, &dump->dumper, &process);
	print_snapshot(dump, &snapshot);
}

int dump_main(struct options *options, struct error *error)
{
	const struct pids *named = &options->selection.pids;
	struct dump dump = { options,
			     { options->dump.native, options->dump.values },
			     .objects.lock = PTHREAD_MUTEX_INITIALIZER,
			     .json.out = stdout };
	CLEANUP(pids_clear) struct pids all = { 0 };

	for (size_t i = 0; i < named->count; i++)
		pids_add(&all, named->entries[i]);
	for (size_t i = 0; i < all.count; i++) {
		CLEANUP(pids_clear) struct pids children = { 0 };

		dump_process(&dump, all.entries[i], i < named->count);
		if (!options->selection.no_children)
			procfs_children(all.entries[i], &children);
		for (size_t j = 0; j < children.count; j++) {
			if (!pids_have(&all, children.entries[j]))
				pids_add(&all, children.entries[j]);
		}
	}
	dumper_clear(&dump.dumper);
	objects_clear(&dump.objects);
	if (options->json && dump.printed) {
		json_close(&dump.json, ']');
		json_close(&dump.json, '}');
	}
	if (fflush(stdout))
		return error_set(error, error_errno(),
				 "can't write the dump: %s. Make room, or send it elsewhere",
				 strerror(errno));
	if (!dump.printed && !dump.failed)
		return error_set(error, -ENOEXEC,
				 "pid %d runs no Python%s. bpftrace-py list shows those that do",
				 named->entries[0],
				 options->selection.no_children ? "" :
								  ", and nor does any descendant");
	return dump.failed ? EXIT_FAILURE : EXIT_SUCCESS;
}

#include "dump/print.h"

#include <string.h>

#include "base/escape.h"
#include "base/memory.h"

static void print_line(FILE *out, char *line)
{
	print_for_terminal(out, line);
	fputc('\n', out);
	free(line);
}

static void print_stack(FILE *out, const struct dumped_stack *stack)
{
	for (const struct dumped_frame *frame = stack->frames; frame < stack->frames + stack->count;
	     frame++) {
		const struct symbol *symbol = frame->symbol;
		AUTO_FREE char *title = symbol_title(symbol);

		print_line(out, symbol_is_python(symbol) ? must_format("  %s  %s:%u", title,
								       symbol->file, frame->line) :
							   must_format("  %s", title));
		if (frame->source)
			print_line(out, must_format("      %s", frame->source));
		for (size_t i = 0; i < frame->variables.count; i++) {
			const struct variable *variable = &frame->variables.entries[i];

			print_line(out, must_format("      %s %s = %s",
						    variable->is_argument ? "argument" : "local",
						    variable->name, variable->value));
		}
	}
}

static void print_thread(FILE *out, const struct dumped_thread *thread)
{
	AUTO_FREE char *owner =
		thread->waits_for ?
			must_format(", for an RLock that thread %d holds", thread->waits_for->tid) :
		thread->lock_owner ?
			must_copy(", for an RLock that a greenlet or an ended thread holds") :
			must_copy("");

	fputc('\n', out);
	print_line(out, must_format("thread %d \"%s\": %s%s%s", thread->tid, thread->name,
				    thread->activity.cause, owner,
				    thread->holds_gil ? ", holds the GIL" : ""));
	print_stack(out, &thread->stack);
}

static void print_cycle(FILE *out, const struct dumped_thread *first)
{
	fputs("deadlock:", out);
	for (const struct dumped_thread *thread = first;; thread = thread->waits_for) {
		fprintf(out, " thread %d \"", thread->tid);
		print_for_terminal(out, thread->name);
		fputs(thread == first ? "\" waits for" : "\", which waits for", out);
		if (thread->waits_for == first)
			break;
	}
	fprintf(out, " thread %d\n", first->tid);
}

void snapshot_print(FILE *out, const struct snapshot *snapshot)
{
	print_line(out, must_format("pid %d: Python %s, %s", snapshot->pid, snapshot->python,
				    snapshot->command));
	for (size_t i = 0; i < snapshot->thread_count; i++) {
		if (snapshot_starts_cycle(snapshot, &snapshot->threads[i]))
			print_cycle(out, &snapshot->threads[i]);
	}
	for (size_t i = 0; i < snapshot->thread_count; i++)
		print_thread(out, &snapshot->threads[i]);
	for (size_t i = 0; i < snapshot->task_count; i++) {
		fputc('\n', out);
		print_line(out, must_format("%s \"%s\": suspended", snapshot->tasks[i].kind,
					    snapshot->tasks[i].name));
		print_stack(out, &snapshot->tasks[i].stack);
	}
}

static void put_variables(struct json_writer *json, const struct variables *variables,
			  bool arguments)
{
	json_open(json, arguments ? "arguments" : "locals", '[');
	for (size_t i = 0; i < variables->count; i++) {
		if (variables->entries[i].is_argument != arguments)
			continue;
		json_open(json, NULL, '{');
		json_put_string(json, "name", variables->entries[i].name);
		json_put_string(json, "value", variables->entries[i].value);
		json_close(json, '}');
	}
	json_close(json, ']');
}

static void put_stack(struct json_writer *json, const struct dumped_stack *stack, bool values)
{
	json_open(json, "frames", '[');
	for (const struct dumped_frame *frame = stack->frames; frame < stack->frames + stack->count;
	     frame++) {
		const struct symbol *symbol = frame->symbol;

		json_open(json, NULL, '{');
		json_put_string(json, "name", symbol->name);
		json_put_string(json, "module", symbol->module);
		json_put_string(json, "file", symbol->file);
		json_put_number(json, "line", frame->line);
		json_put_string(json, "category",
				symbol_has_file(symbol) ? symbol_category(symbol) : "gap");
		if (frame->source)
			json_put_string(json, "source", frame->source);
		if (values && symbol_is_python(symbol)) {
			put_variables(json, &frame->variables, true);
			put_variables(json, &frame->variables, false);
		}
		json_close(json, '}');
	}
	json_close(json, ']');
}

static void put_thread(struct json_writer *json, const struct dumped_thread *thread, bool values)
{
	const char *cause = thread->activity.cause;
	size_t size = strcspn(cause, " ");
	AUTO_FREE char *state = must_format("%.*s", (int)size, cause);
	AUTO_FREE char *call =
		cause[size] ? must_format("%.*s", (int)strlen(cause + size) - 3, cause + size + 2) :
			      NULL;

	json_open(json, NULL, '{');
	json_put_number(json, "tid", thread->tid);
	json_put_string(json, "name", thread->name);
	json_put_string(json, "state", state);
	if (call)
		json_put_string(json, "system_call", call);
	if (thread->waits_for)
		json_put_number(json, "waits_for", thread->waits_for->tid);
	json_put(json, "holds_gil", thread->holds_gil ? "true" : "false");
	put_stack(json, &thread->stack, values);
	json_close(json, '}');
}

static void put_cycles(struct json_writer *json, const struct snapshot *snapshot)
{
	json_open(json, "deadlocks", '[');
	for (const struct dumped_thread *first = snapshot->threads;
	     first < snapshot->threads + snapshot->thread_count; first++) {
		if (!snapshot_starts_cycle(snapshot, first))
			continue;
		json_open(json, NULL, '[');
		json_put_number(json, NULL, first->tid);
		for (const struct dumped_thread *thread = first->waits_for; thread != first;
		     thread = thread->waits_for)
			json_put_number(json, NULL, thread->tid);
		json_close(json, ']');
	}
	json_close(json, ']');
}

void snapshot_put_json(struct json_writer *json, const struct snapshot *snapshot, bool values)
{
	json_open(json, NULL, '{');
	json_put_number(json, "pid", snapshot->pid);
	json_put_string(json, "python", snapshot->python);
	json_put_string(json, "command", snapshot->command);
	json_put(json, "incomplete", snapshot->incomplete ? "true" : "false");
	put_cycles(json, snapshot);
	json_open(json, "threads", '[');
	for (size_t i = 0; i < snapshot->thread_count; i++)
		put_thread(json, &snapshot->threads[i], values);
	json_close(json, ']');
	json_open(json, "tasks", '[');
	for (size_t i = 0; i < snapshot->task_count; i++) {
		json_open(json, NULL, '{');
		json_put_string(json, "name", snapshot->tasks[i].name);
		json_put_string(json, "kind", snapshot->tasks[i].kind);
		put_stack(json, &snapshot->tasks[i].stack, values);
		json_close(json, '}');
	}
	json_close(json, ']');
	json_close(json, '}');
}

/* bpftrace-py list */
#include <string.h>
#include <sys/ioctl.h>

#include "attach/python_list.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/utf8.h"
#include "capture/host_check.h"
#include "cli/subcommands.h"

static int write_json(const struct python_list *list)
{
	json_object *root = json_object_new_object();
	json_object *processes = json_add_array(root, "processes");

	for (size_t i = 0; i < list->count; i++) {
		const struct python_list_entry *entry = &list->entries[i];
		json_object *process = json_append_object(processes);

		json_add_number(process, "pid", entry->pid);
		json_add_string(process, "python", entry->version);
		json_add_string(process, "probes", source_traits_of(entry->source)->name);
		json_add_string(process, "reason", entry->reason);
		json_add_string(process, "executable", entry->executable);
		json_add_string(process, "command", entry->command);
		json_add_string(process, "unit", entry->unit);
		json_add_string(process, "container", entry->container);
	}
	return json_write(STDOUT_FILENO, root);
}

static const char *container_or_unit(const struct python_list_entry *entry)
{
	return entry->container ? entry->container : entry->unit ? entry->unit : "-";
}

/* Frees the line. `columns` is 0 for no limit, as when the output isn't a terminal. */
static void print_line(char *line, size_t columns)
{
	size_t size = strlen(line);

	utf8_replace_controls(line, false);
	while (columns && utf8_width(line, size) > columns)
		size--;
	while (size && (line[size] & 0xc0) == 0x80)
		size--;
	printf("%.*s\n", (int)size, line);
	free(line);
}

static int print_table(const struct python_list *list)
{
	static const char heading[] = "CONTAINER OR UNIT";
	struct winsize terminal = { 0 };
	int versions = strlen("PYTHON"), places = strlen(heading);

	if (!list->count) {
		say("no Python is running");
		return 0;
	}
	ioctl(STDOUT_FILENO, TIOCGWINSZ, &terminal);
	for (size_t i = 0; i < list->count; i++) {
		versions = MAX(versions, (int)strlen(list->entries[i].version));
		places = MAX(places, (int)strlen(container_or_unit(&list->entries[i])));
	}
	printf("%7s  %-*s  %-6s  %-*s  %s\n", "PID", versions, "PYTHON", "PROBES", places, heading,
	       "COMMAND");
	for (size_t i = 0; i < list->count; i++) {
		const struct python_list_entry *entry = &list->entries[i];

		print_line(
			must_format("%7d  %-*s  %-6s  %-*s  %s", entry->pid, versions,
				    entry->version,
				    entry->source ? source_traits_of(entry->source)->name : "none",
				    places, container_or_unit(entry), entry->command),
			terminal.ws_col);
		if (entry->reason)
			print_line(must_format("%9s%s", "", entry->reason), 0);
	}
	return fflush(stdout);
}

int list_main(struct options *options, struct error *error)
{
	CLEANUP(python_list_clear) struct python_list list = { 0 };

	if (host_check_system(error) < 0 || host_check_privileges(error) < 0)
		return -EPERM;
	python_list_read(&list);
	return (options->json ? write_json(&list) : print_table(&list)) ? EXIT_FAILURE :
									  EXIT_SUCCESS;
}

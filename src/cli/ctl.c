/* bpftrace-py ctl */
#include "base/cleanup.h"
#include "base/json.h"
#include "cli/subcommands.h"
#include "service/control.h"

static int refuse(const char *fault, const char *word)
{
	say("%s '%s'. See bpftrace-py ctl --help", fault, word);
	return EXIT_USAGE;
}

static const char *text_of(json_object *object, const char *key)
{
	const char *text = json_object_get_string(json_object_object_get(object, key));

	return text ? text : "";
}

static u64 number_of(json_object *object, const char *key)
{
	return json_object_get_uint64(json_object_object_get(object, key));
}

static size_t length_of(json_object *array)
{
	return json_object_is_type(array, json_type_array) ? json_object_array_length(array) : 0;
}

static void print_status(json_object *status)
{
	json_object *rules = json_object_object_get(status, "rules"), *destination;

	printf("%s: %s and %s in %s; %llu unsent, %llu dropped\n", text_of(status, "host"),
	       units_count(number_of(status, "spool_files"), "trace", "traces").text,
	       units_bytes(number_of(status, "spool_bytes")).text, text_of(status, "spool"),
	       number_of(status, "unsent_files"), number_of(status, "dropped_files"));
	for (size_t i = 0;
	     (destination = json_item(json_object_object_get(status, "destinations"), i)); i++)
		printf("%s: %llu unsent, %llu set aside\n", text_of(destination, "name"),
		       number_of(destination, "unsent_files"),
		       number_of(destination, "set_aside_files"));
	if (!length_of(rules))
		puts("There are no rules, so nothing is traced.");
	else
		printf("\n%-20s  %-10s  %-9s  %9s  %13s  %9s  %7s\n", "RULE", "MODE", "STATE",
		       "PROCESSES", "CALLS", "LOST", "FILES");
	for (size_t i = 0; i < length_of(rules); i++) {
		json_object *rule = json_object_array_get_idx(rules, i);

		printf("%-20s  %-10s  %-9s  %9llu  %13s  %9s  %7llu\n", text_of(rule, "name"),
		       text_of(rule, "mode"), text_of(rule, "state"), number_of(rule, "processes"),
		       units_number(number_of(rule, "calls")).text,
		       units_number(number_of(rule, "lost_events")).text, number_of(rule, "files"));
		if (number_of(rule, "missed_ns"))
			printf("    missed %.1f%% of the time, as in pauses for max-overhead\n",
			       100 * json_object_get_double(
					     json_object_object_get(rule, "missed_share")));
		if (number_of(rule, "cut_triggers"))
			printf("    %llu of %s had a cut duration\n",
			       number_of(rule, "cut_triggers"),
			       units_count(number_of(rule, "triggers"), "trigger", "triggers")
				       .text);
		if (*text_of(rule, "error")) {
			fputs("    ", stdout);
			print_for_terminal(stdout, text_of(rule, "error"));
			putchar('\n');
		}
	}
}

static void print_reply(const char *command, json_object *reply)
{
	json_object *files = json_object_object_get(reply, "files");

	if (!strcmp(command, "status"))
		print_status(reply);
	else if (!strcmp(command, "start"))
		puts(text_of(reply, "rule"));
	else if (!strcmp(command, "dump") && !length_of(files))
		say("there were no events to write");
	for (size_t i = 0; i < length_of(files) && strcmp(command, "start") != 0; i++)
		puts(json_object_get_string(json_object_array_get_idx(files, i)));
}

static int call(const struct options *options, const char *command, json_object *request,
		struct error *error)
{
	AUTO_JSON json_object *reply = NULL;
	int result = control_call(options->daemon.socket, request, &reply, error);

	if (result < 0)
		return result;

	const char *refusal = text_of(reply, "error");

	if (*refusal)
		say("%s", refusal);
	if (options->json)
		json_write(STDOUT_FILENO, json_object_get(reply));
	else if (!*refusal)
		print_reply(command, reply);
	return *refusal || fflush(stdout) ? EXIT_FAILURE : EXIT_SUCCESS;
}

static bool is_command(const char *word)
{
	static const char *const commands[] = { "status", "start", "stop", "dump", "reload" };
	bool found = false;

	for (size_t i = 0; i < ARRAY_SIZE(commands); i++)
		found |= !strcmp(word, commands[i]);
	return found;
}

static void add_settings(json_object *array, const struct settings *settings)
{
	for (size_t i = 0; i < settings->count; i++) {
		const struct setting *setting = &settings->entries[i];

		if (setting->option->flags & IN_CTL_START) {
			json_object *pair = json_object_new_array();

			json_append_text(pair, setting->option->name);
			json_append_text(pair, setting->value);
			json_object_array_add(array, pair);
		}
	}
}

int ctl_main(struct options *options, struct error *error)
{
	AUTO_JSON json_object *request = json_object_new_object();
	json_object *settings = json_add_array(request, "settings");
	const char *command = options->operand_count ? options->operands[0] : "status";
	int most_operands = !strcmp(command, "status") || !strcmp(command, "reload") ? 1 : 2;

	add_settings(settings, &options->settings);
	if (!is_command(command))
		return refuse("unknown command", command);
	if (options->operand_count > most_operands)
		return refuse("unexpected", options->operands[most_operands]);
	if (length_of(settings) && strcmp(command, "start") != 0)
		return refuse("only start takes a target or a filter, and this is", command);
	json_add_string(request, "command", command);
	json_add_string(request, "rule", options->operand_count > 1 ? options->operands[1] : NULL);
	return call(options, command, TAKE_POINTER(request), error);
}

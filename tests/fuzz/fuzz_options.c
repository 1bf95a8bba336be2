/* A subcommand, and then options, each as its row in the table and a value. No file is read. */
#include <unistd.h>

#include "config/command_line.h"
#include "fuzz.h"

#define MOST_WORDS 16

int LLVMFuzzerTestOneInput(const u8 *data, size_t size)
{
	static const u32 subcommands[] = { IN_CAPTURE,
					   IN_CAPTURE | IN_TOP,
					   IN_REPORT,
					   IN_CONVERT,
					   IN_MERGE,
					   IN_VIEW,
					   IN_DUMP,
					   IN_EXPORT,
					   IN_INSPECT,
					   IN_DAEMON,
					   IN_CTL | IN_CTL_START,
					   IN_METRICS };
	struct bytes rest = { data, size };
	u32 places = subcommands[bytes_number(&rest, 1) % ARRAY_SIZE(subcommands)];
	char *words[MOST_WORDS + 1] = { must_copy("bpftrace-py") };
	int count = 1;

	if (places != IN_CAPTURE)
		words[count++] = must_copy("subcommand");
	if (places & IN_CAPTURE)
		words[count++] = must_copy("--no-config");
	else if (places & IN_READERS)
		words[count++] = must_copy("x.pftrace");
	while (rest.size && count < MOST_WORDS) {
		const struct option_info *option =
			&option_table[bytes_number(&rest, 1) % (option_table_end - option_table)];
		AUTO_FREE char *value = bytes_text(&rest);

		if (!option->name) /* a heading, which stands for any other word */
			words[count++] = must_copy(strncmp(value, "--co", 4) ? value : "");
		else if (strcmp(option->name, "config") != 0)
			words[count++] =
				must_format("--%s%s%s", option->name, option->value_name ? "=" : "",
					    option->value_name ? value : "");
	}

	struct options options;
	struct error error = { "" };
	char *argv[ARRAY_SIZE(words)]; /* parsing overwrites it */

	/* getopt() may have stopped inside a word of the last input, which is freed. */
	optind = 0;
	(void)getopt(1, words, "");
	if (command_line_parse(&options, places, count, memcpy(argv, words, sizeof(words)),
			       &error) < 0)
		REQUIRE(error.text[0]);
	options_clear(&options);
	while (count)
		free(words[--count]);
	return 0;
}

#include "service/daemon_config.h"

#include <dirent.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <string.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "base/memory.h"
#include "config/ini.h"
#include "config/values.h"
#include "service/ownership.h"

#define MOST_ENTRIES 256

struct reader {
	struct daemon_config *config;
	u32 file; /* its number; a later file's value for a key replaces an earlier one's */
};

const struct daemon_rule *daemon_config_find(const struct daemon_config *config, const char *name)
{
	for (size_t i = 0; i < config->count; i++) {
		if (!strcmp(config->rules[i].name, name))
			return &config->rules[i];
	}
	return NULL;
}

static int find_or_add_rule(struct daemon_config *config, const struct ini_entry *entry,
			    struct settings **settings, struct error *error)
{
	const char *name = strncmp(entry->section, "rule ", 5) ?
				   "" :
				   entry->section + 4 + strspn(entry->section + 4, " ");
	struct daemon_rule *rule = (struct daemon_rule *)daemon_config_find(config, name);

	if (!is_plain_name(name, LONGEST_RULE_NAME))
		return error_set(
			error, -EINVAL,
			"%.500s: this is in [%s]. Put it in [daemon], or in [rule NAME] with a NAME of up to %d letters, digits, dashes and dots",
			entry->origin, entry->section, LONGEST_RULE_NAME);
	if (!rule && config->count == MOST_RULES)
		return error_set(error, -E2BIG,
				 "%.500s: there may be %d rules. Give one of them several units",
				 entry->origin, MOST_RULES);
	if (!rule) {
		rule = &config->rules[config->count++];
		rule->name = must_copy(name);
	}
	*settings = &rule->settings;
	return 0;
}

static int add_entry(void *context, const struct ini_entry *entry, struct error *error)
{
	struct reader *reader = context;
	bool in_rule = strcmp(entry->section, "daemon") != 0;
	const struct option_info *option =
		option_find(entry->key, in_rule ? IN_RULE : IN_DAEMON_SECTION);
	struct settings *settings = &reader->config->daemon_section;

	if (in_rule && find_or_add_rule(reader->config, entry, &settings, error) < 0)
		return -EINVAL;
	if (!option)
		return error_set(error, -EINVAL,
				 "%.500s: %s has no key '%.500s'. See bpftrace-py daemon --help",
				 entry->origin, in_rule ? "a rule" : "[daemon]", entry->key);
	if (settings->count == MOST_ENTRIES)
		return error_set(error, -E2BIG,
				 "%.500s: a section may have %d lines. Join some with a wildcard",
				 entry->origin, MOST_ENTRIES);
	settings_replace(settings, option, entry->value, entry->origin, reader->file);
	return 0;
}

static bool is_list(const char *key)
{
	const struct option_info *option = option_find(key, IN_RULE | IN_DAEMON_SECTION);

	return option && option->flags & REPEATS;
}

static bool begins_value(const char *word)
{
	return !option_find(word, IN_RULE | IN_DAEMON_SECTION);
}

static int explain_read_error(const char *path, struct error *error)
{
	return error_set(error, error_errno(),
			 "can't read %s: %s. Check it, or choose another with --config", path,
			 strerror(errno));
}

static int read_file(struct reader *reader, const char *path, struct error *error)
{
	AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	struct stat file;

	if (fd < 0 || fstat(fd, &file) < 0)
		return explain_read_error(path, error);
	if (S_ISCHR(file.st_mode)) /* masked by a link to /dev/null, as a unit may be */
		return ownership_check(path, NULL, error);
	reader->file++;
	return ownership_check(path, &file, error) < 0 ?
		       -EPERM :
		       ini_read(fd, path,
				&(struct ini_client){ add_entry, is_list, begins_value, reader },
				error);
}

static int is_config(const struct dirent *entry)
{
	return !fnmatch("*.ini", entry->d_name, FNM_PERIOD) ||
	       !fnmatch("*.conf", entry->d_name, FNM_PERIOD);
}

static int read_folder(struct reader *reader, const char *folder, struct error *error)
{
	AUTO_FREE struct dirent **entries = NULL;
	struct stat file;
	int count = stat(folder, &file) < 0 ? -1 : scandir(folder, &entries, is_config, alphasort);
	int result = count >= 0	     ? ownership_check(folder, &file, error) :
		     errno == ENOENT ? 0 :
				       explain_read_error(folder, error);

	for (int i = 0; i < count; i++) {
		AUTO_FREE char *path = must_format("%s/%s", folder, entries[i]->d_name);

		result = result < 0 ? result : read_file(reader, path, error);
		free(entries[i]);
	}
	return result;
}

static int parse_daemon_section(struct daemon_config *config, struct error *error)
{
	struct settings *settings = &config->daemon_section;
	const struct setting *host = settings_find(settings, "host");
	const char *node = getenv("BPFTRACE_PY_HOST"); /* in a pod, the host's name is the pod's */
	CLEANUP(options_clear) struct options options;

	options_init(&options);
	gethostname(options.daemon.host, sizeof(options.daemon.host) - 1);
	if (node && !is_plain_name(node, SIZE_MAX))
		return error_set(
			error, -EINVAL,
			"BPFTRACE_PY_HOST takes a name of letters, digits, dashes and dots, not '%.100s'",
			node);
	if (node)
		snprintf(options.daemon.host, sizeof(options.daemon.host), "%s", node);
	options.decoding.labels =
		must_format("host=%s\n", host ? host->value : options.daemon.host);

	int result = options_apply(&options, settings, IN_DAEMON_SECTION, error);
	const char *socket = options.daemon.socket;

	config->daemon = options.daemon;
	config->daemon.labels = TAKE_POINTER(options.decoding.labels);
	if (!config->daemon.metrics)
		config->daemon.metrics = config->default_metrics = must_format(
			"%.*sbpftrace-py.prom", (int)(basename(socket) - socket), socket);
	return result;
}

int daemon_config_read(struct daemon_config *config, const char *path, struct error *error)
{
	AUTO_FREE char *drop_ins = must_format("%s/conf.d", path);
	struct reader reader = { config };
	struct stat file;
	int result;

	*config = (struct daemon_config){ 0 };
	if (stat(path, &file) < 0)
		result = errno == ENOENT && !strcmp(path, DEFAULT_CONFIG) ?
				 0 :
				 explain_read_error(path, error);
	else if (!S_ISDIR(file.st_mode))
		result = read_file(&reader, path, error);
	else if ((result = read_folder(&reader, path, error)) >= 0)
		result = read_folder(&reader, drop_ins, error);
	if (result >= 0)
		result = parse_daemon_section(config, error);
	for (size_t i = 0; i < config->count && result >= 0; i++) {
		CLEANUP(options_clear) struct options options;

		result = rule_parse(&config->rules[i], &config->daemon, &options, error);
	}
	return result;
}

void daemon_config_clear(struct daemon_config *config)
{
	while (config->count)
		rule_clear(&config->rules[--config->count]);
	settings_clear(&config->daemon_section);
	free(TAKE_POINTER(config->default_metrics));
	free(TAKE_POINTER(config->daemon.labels));
}

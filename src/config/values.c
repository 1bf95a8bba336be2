#include "config/values.h"

#include <pwd.h>
#include <stdint.h>
#include <string.h>
#include <strings.h>
#include <sys/un.h>

#include "base/cleanup.h"
#include "base/memory.h"
#include "base/parse.h"
#include "config/options.h"
#include "filter/kinds.h"
#include "samples.h"

#define CGROUP_FOLDER "/sys/fs/cgroup"
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-."
#define LONGEST_OWN_LABELS 1024

int value_refuse(const struct option_value *value, const char *expected, struct error *error)
{
	u32 flags = value->option->flags;
	bool is_key = flags & (IN_RULE | IN_DAEMON_SECTION) && !(flags & IN_CAPTURE);

	return error_set(error, -EINVAL, "%s%s takes %s, not '%s'", is_key ? "" : "--",
			 value->option->name, expected, value->text);
}

bool is_plain_name(const char *name, size_t longest)
{
	return *name && !strchr("-.", *name) && strlen(name) <= longest &&
	       !name[strspn(name, NAME_CHARACTERS)];
}

int value_switch(const struct option_value *value, struct error *error)
{
	return parse_switch(value->text, value->field);
}

int value_text(const struct option_value *value, struct error *error)
{
	*(const char **)value->field = value->text;
	return 0;
}

int value_path(const struct option_value *value, struct error *error)
{
	return *value->text == '/' ? value_text(value, error) : -EINVAL;
}

static int store_number(const struct option_value *value, int (*parse)(const char *, u64 *))
{
	u64 *number = value->field;

	return parse(value->text, number) < 0 || *number < value->option->parser.parameter ?
		       -EINVAL :
		       0;
}

int value_time(const struct option_value *value, struct error *error)
{
	return store_number(value, parse_time);
}

int value_size(const struct option_value *value, struct error *error)
{
	return store_number(value, parse_size);
}

int value_count(const struct option_value *value, struct error *error)
{
	return store_number(value, parse_count);
}

/* A capture has one kind of target, and only --pid may be repeated. */
static int select_target(const struct option_value *value, enum scope scope, struct error *error)
{
	struct options *options = value->options;
	const char *name = value->option->name;

	if (options->command ||
	    (options->selector && (scope != SCOPE_PIDS || options->selection.scope != SCOPE_PIDS)))
		return error_set(
			error, -EINVAL,
			"--%s can't be given with %s%s. A capture is of one command, cgroup or unit, of pids, of pods, or of all",
			name, options->command ? "a command" : "--",
			options->command ? "" : options->selector);
	if (scope != SCOPE_PIDS && !*value->text)
		return error_set(error, -EINVAL, "--%s needs a value. See bpftrace-py --help",
				 name);
	options->selector = name;
	options->selection.scope = scope;
	return 0;
}

int value_pids(const struct option_value *value, struct error *error)
{
	struct pids *pids = &value->options->selection.pids;
	const char *at = value->text;
	u32 pid;

	if (select_target(value, SCOPE_PIDS, error) < 0)
		return -EINVAL;
	do {
		if (parse_next_pid(&at, &pid) < 0)
			return value_refuse(value, "process ids, as in --pid 1234,1235", error);
		if (!pids_have(pids, (pid_t)pid))
			pids_add(pids, (pid_t)pid);
		if (pids->count > MAX_NAMED_PIDS)
			return error_set(
				error, -E2BIG,
				"--pid takes up to %d processes. Name their parent, or use --cgroup",
				MAX_NAMED_PIDS);
	} while (*at++);
	return 0;
}

int value_cgroup(const struct option_value *value, struct error *error)
{
	value->options->selection.cgroup_path = value->text;
	return select_target(value, SCOPE_WIDE, error);
}

int value_unit(const struct option_value *value, struct error *error)
{
	value->options->selection.unit = value->text;
	return select_target(value, SCOPE_WIDE, error);
}

int value_all(const struct option_value *value, struct error *error)
{
	return select_target(value, SCOPE_WIDE, error);
}

/* The three names may be given together. */
int value_pod(const struct option_value *value, struct error *error)
{
	if (!value->options->selection.conditions.count &&
	    select_target(value, SCOPE_WIDE, error) < 0)
		return -EINVAL;
	return value_condition(value, error);
}

int value_output(const struct option_value *value, struct error *error)
{
	value->options->output = value->text;
	value->options->format = format_of(value->text);
	return value->options->format ? 0 : format_refuse(value->text, error);
}

int value_probes(const struct option_value *value, struct error *error)
{
	static const char *const names[] = { [PROBES_AUTO] = "auto",
					     [PROBES_NATIVE] = "native",
					     [PROBES_BRIDGE] = "bridge",
					     [PROBES_SAMPLE] = "sample",
					     [PROBES_PASSIVE] = "passive" };

	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		if (!strcasecmp(value->text, names[i])) {
			value->options->probes = i;
			return 0;
		}
	}
	return -EINVAL;
}

int value_rate(const struct option_value *value, struct error *error)
{
	u64 *rate = &value->options->decoding.rate;

	return parse_count(value->text, rate) < 0 || !*rate || *rate > MOST_RATE ? -EINVAL : 0;
}

int value_events(const struct option_value *value, struct error *error)
{
	struct options *options = value->options;
	u32 left = ~options->removed_events;
	int result = kinds_parse(value->text, &options->filter.filter.events, error);

	kinds_parse(value->text, &left, error);
	options->removed_events = ~left;
	return result;
}

int value_audit(const struct option_value *value, struct error *error)
{
	struct options *options = value->options;

	GROW(options->decoding.audit_patterns, options->audit_capacity, options->audit_count + 2);
	options->decoding.audit_patterns[options->audit_count++] = value->text;
	return *value->text ? 0 : -EINVAL;
}

int value_filter(const struct option_value *value, struct error *error)
{
	value->options->filtered = true;
	return filter_add(&value->options->filter, value->text, error);
}

int value_rule(const struct option_value *value, struct error *error)
{
	enum rule_kind kind = value->option->parser.parameter;

	value->options->filtered |= kind <= RULE_WITHIN;
	return filter_add_rule(&value->options->filter, kind, value->text, error);
}

int value_trigger(const struct option_value *value, struct error *error)
{
	u64 *bytes = &value->options->flight.resident;
	const char *rest = value->text + strspn(value->text, " ");

	if (strncasecmp(rest, "rss", strlen("rss")) != 0 || !strchr(" <=>", rest[strlen("rss")]))
		return value_rule(value, error);
	rest += strlen("rss") + strspn(rest + strlen("rss"), " ");
	if (*rest != '>' || parse_size(rest + strspn(rest, ">= "), bytes) < 0 || !*bytes)
		return error_set(
			error, -EINVAL,
			"a trigger on resident size is written alone, as in --trigger 'rss>2GB', not '%s'",
			value->text);
	return 0;
}

int value_memory_rate(const struct option_value *value, struct error *error)
{
	u64 bytes;

	if (parse_size(value->text, &bytes) < 0 || bytes < LEAST_MEMORY_RATE ||
	    bytes > MOST_MEMORY_RATE)
		return -EINVAL;
	value->options->memory_rate = bytes;
	return 0;
}

int value_max_size(const struct option_value *value, struct error *error)
{
	u64 *bytes = &value->options->limits.max_bytes;

	*bytes = 0;
	if (!strcasecmp(value->text, "none"))
		return 0;
	return parse_size(value->text, bytes) < 0 || *bytes < FILE_ROTATION_LEAST_BYTES ? -EINVAL :
											  0;
}

int value_max_overhead(const struct option_value *value, struct error *error)
{
	return parse_percent(value->text, &value->options->decoding.max_overhead);
}

/* Rounded up, since the kernel takes only a power of two. */
int value_ring_size(const struct option_value *value, struct error *error)
{
	u32 *bytes = &value->options->ring_bytes;
	u64 size;

	if (parse_size(value->text, &size) < 0 || size <= LEAST_RING_BYTES / 2 ||
	    size > MOST_RING_BYTES)
		return -EINVAL;
	for (*bytes = LEAST_RING_BYTES; *bytes < size;)
		*bytes *= 2;
	return 0;
}

int value_grouping(const struct option_value *value, struct error *error)
{
	struct options *options = value->options;
	int result = table_parse_grouping(value->text, &options->by, error);

	options->style.only_routes = options->by == BY_ROUTE;
	if (options->style.only_routes) {
		options->style.requests = true;
		options->by = BY_FUNCTION;
	}
	return result;
}

int value_column(const struct option_value *value, struct error *error)
{
	struct report_style *style = &value->options->style;

	for (u32 column = 0; column < MEMORY_COLUMNS && !value->options->top; column++) {
		if (!strcasecmp(value->text, memory_column_names[column])) {
			style->memory = true;
			style->memory_column = column;
			return 0;
		}
	}
	return table_parse_column(value->text, &style->ranking.column, error);
}

int value_slowest_of(const struct option_value *value, struct error *error)
{
	value->options->style.slowest = true;
	return filter_add_rule(&value->options->slowest_of, RULE_WITHIN, value->text, error);
}

int value_steps(const struct option_value *value, struct error *error)
{
	return filter_add_rule(&value->options->steps_of, RULE_WITHIN, value->text, error);
}

int value_replay_pids(const struct option_value *value, struct error *error)
{
	struct replay_options *replay = &value->options->replay;
	const char *at = value->text;

	do {
		GROW(replay->pids, replay->pid_capacity, replay->pid_count + 1);
		if (parse_next_pid(&at, &replay->pids[replay->pid_count++]) < 0)
			return -EINVAL;
	} while (*at++);
	return 0;
}

int value_align(const struct option_value *value, struct error *error)
{
	const char *mark = value->text + (strncmp(value->text, "mark:", 5) ? 0 : 5);

	value->options->replay.align = true;
	value->options->replay.mark = !strcmp(value->text, "start") ? NULL : mark;
	return *value->text ? 0 : -EINVAL;
}

int value_moment(const struct option_value *value, struct error *error)
{
	return parse_moment(value->text, value->field);
}

int value_wanted_host(const struct option_value *value, struct error *error)
{
	texts_add(&value->options->fleet.hosts, value->text);
	return 0;
}

int value_wanted_label(const struct option_value *value, struct error *error)
{
	texts_add(&value->options->fleet.labels, value->text);
	return *value->text != '=' && strchr(value->text, '=') ? 0 : -EINVAL;
}

int value_ui(const struct option_value *value, struct error *error)
{
	AUTO_FREE char *page = must_format("%s/index.html", value->text);

	value->options->view.ui = value->text;
	return view_is_url(value->text) || !access(page, R_OK) ? 0 : -EINVAL;
}

int value_port(const struct option_value *value, struct error *error)
{
	u64 port;

	if (parse_count(value->text, &port) < 0 || port > UINT16_MAX)
		return -EINVAL;
	value->options->view.port = (int)port;
	return 0;
}

int value_socket(const struct option_value *value, struct error *error)
{
	if (*value->text != '/')
		return value_refuse(value, "an absolute path", error);
	if (strlen(value->text) >= sizeof(((struct sockaddr_un *)0)->sun_path))
		return value_refuse(value, "a path of up to 107 bytes", error);
	value->options->daemon.socket = value->text;
	return 0;
}

int value_host(const struct option_value *value, struct error *error)
{
	struct daemon_settings *daemon = &value->options->daemon;

	snprintf(daemon->host, sizeof(daemon->host), "%s", value->text);
	return is_plain_name(value->text, sizeof(daemon->host) - 1) ? 0 : -EINVAL;
}

int value_label(const struct option_value *value, struct error *error)
{
	char **labels = &value->options->decoding.labels;
	size_t key = strspn(value->text, NAME_CHARACTERS "_");
	const char *rest = value->text + key + strspn(value->text + key, " ");

	if (!key || *rest++ != '=' || strchr(rest, '\n'))
		return value_refuse(value, "KEY=VALUE, such as region=eu", error);
	free(TAKE(*labels, must_format("%s%.*s=%s\n", *labels, (int)key, value->text,
				       rest + strspn(rest, " "))));
	return strlen(*labels) > LONGEST_OWN_LABELS ?
		       value_refuse(value, "up to 1,024 bytes in all", error) :
		       0;
}

int value_condition(const struct option_value *value, struct error *error)
{
	struct conditions *conditions = &value->options->selection.conditions;
	const char *text = value->text;
	struct condition condition = { value->option->parser.parameter, text };
	size_t size = strlen(text);

	if (condition.kind == CONDITION_USER) {
		const struct passwd *account = getpwnam(text);

		if (!account && (strspn(text, "0123456789") < size || size > 9))
			return -EINVAL;
		condition.uid = account ? account->pw_uid : strtoul(text, NULL, 10);
	}
	if (condition.kind == CONDITION_UNIT && strpbrk(text, " ,/"))
		return -EINVAL;
	if (condition.kind == CONDITION_CGROUP) {
		if (*text != '/' || text[size - 1] == '/')
			return -EINVAL;
		if (!strncmp(text, CGROUP_FOLDER, strlen(CGROUP_FOLDER)))
			condition.text += strlen(CGROUP_FOLDER);
	}
	GROW(conditions->entries, conditions->capacity, conditions->count + 1);
	conditions->entries[conditions->count++] = condition;
	return 0;
}

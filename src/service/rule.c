#include "service/rule.h"

#include "base/cleanup.h"
#include "base/memory.h"

#define DEFAULT_SPLIT 5000000
#define DEFAULT_MAX_OVERHEAD 0.05

static bool has(const struct daemon_rule *rule, const char *key)
{
	return settings_find(&rule->settings, key);
}

/* Names the line that has `key`, or else the rule's first. */
static int refuse(const struct daemon_rule *rule, const char *key, const char *fault,
		  struct error *error)
{
	const struct setting *setting =
		has(rule, key) ? settings_find(&rule->settings, key) : rule->settings.entries;

	return error_set(error, -EINVAL, "%.500s: rule %s %.1400s",
			 rule->settings.count ? setting->origin : "the config", rule->name, fault);
}

static int check(const struct daemon_rule *rule, const struct options *options, struct error *error)
{
	u64 every = options->rule.every, duration = options->rule.duration;
	bool has_idle_buffer = has(rule, "buffer") && !options->decoding.slow;

	if (!options->rule.all && !options->selection.conditions.count &&
	    !options->selection.pids.count)
		return refuse(
			rule, "",
			"picks no process. Give it a unit, cgroup, user, command, namespace, pod or container, or all = yes",
			error);
	if (every && (!duration || duration >= every))
		return refuse(rule, "every", "needs a duration that is shorter than every", error);
	if (every && options->decoding.start_stopped)
		return refuse(rule, "start-stopped",
			      "has a schedule to start it. Leave out start-stopped", error);
	if (options->flight.last && has(rule, "rotate"))
		return refuse(
			rule, "rotate",
			"is a flight recorder, which writes a file only when asked. Leave out rotate",
			error);
	if (!options->flight.last && (has_idle_buffer || has(rule, "cooldown")))
		return refuse(rule, has_idle_buffer ? "buffer" : "cooldown",
			      "isn't a flight recorder. Give it last or a trigger", error);
	return 0;
}

static int apply(const struct daemon_rule *rule, struct options *options, struct error *error)
{
	/* A call must match one of ctl's --include patterns as well as one of the rule's own. */
	AUTO_FREE const char **includes =
		must_allocate((rule->settings.count + 1) * sizeof(char *));
	size_t count = 0;

	for (size_t i = 0; i < rule->settings.count; i++) {
		const struct setting *setting = &rule->settings.entries[i];

		if (rule->base && !strcmp(setting->origin, ORIGIN_CTL) &&
		    !strcmp(setting->option->name, "include"))
			includes[count++] = setting->value;
		else /* at one rank, so that a contradiction between two files is refused too */
			settings_add(&options->settings, setting->option, setting->value,
				     setting->origin, 0);
	}
	if (settings_resolve(&options->settings, error) < 0 ||
	    options_apply(options, &options->settings, IN_RULE | IN_CTL_START, error) < 0)
		return -EINVAL;
	if (options_complete(options, error) < 0) {
		AUTO_FREE char *fault = must_format("is at fault: %s", error->text);

		return refuse(rule, "events", fault, error);
	}
	return count ? filter_add_any(&options->filter, includes, count, error) : 0;
}

int rule_parse(const struct daemon_rule *rule, const struct daemon_settings *daemon,
	       struct options *options, struct error *error)
{
	struct selection *selection = &options->selection;

	options_init(options);
	options->decoding.labels = must_format("%srule=%s\n", daemon->labels, rule->name);
	options->probes = PROBES_PASSIVE;
	options->limits.max_bytes = 0;
	options->decoding.max_overhead = DEFAULT_MAX_OVERHEAD;
	if (apply(rule, options, error) < 0 || check(rule, options, error) < 0)
		return -EINVAL;
	if (!options->flight.last && !options->limits.split)
		options->limits.split = DEFAULT_SPLIT;
	/* Beside a rule or a condition, pids are one more condition, and don't name processes. */
	if (!selection->pids.count || rule->base || selection->conditions.count)
		selection->scope = SCOPE_WIDE;
	/* On a schedule, the daemon starts and stops the recording. */
	options->duration = options->rule.every ? 0 : options->rule.duration;
	options->decoding.start_stopped |= options->rule.every != 0;
	return 0;
}

struct daemon_rule rule_copy(const struct daemon_rule *rule)
{
	struct daemon_rule copy = { must_copy(rule->name) };

	for (size_t i = 0; i < rule->settings.count; i++) {
		const struct setting *setting = &rule->settings.entries[i];

		settings_add(&copy.settings, setting->option, setting->value, setting->origin, 0);
	}
	return copy;
}

bool rule_equals(const struct daemon_rule *a, const struct daemon_rule *b)
{
	const struct setting *first = a->settings.entries, *second = b->settings.entries;
	bool same = a->settings.count == b->settings.count;

	for (size_t i = 0; same && i < a->settings.count; i++)
		same = first[i].option == second[i].option &&
		       !strcmp(first[i].value, second[i].value);
	return same;
}

void rule_clear(struct daemon_rule *rule)
{
	settings_clear(&rule->settings);
	free(TAKE_POINTER(rule->name));
	free(TAKE_POINTER(rule->base));
}

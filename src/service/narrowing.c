#include "service/narrowing.h"

#include <string.h>

#include "base/cleanup.h"
#include "base/memory.h"
#include "base/units.h"
#include "proc/labels.h"

int narrowing_add(struct daemon_rule *rule, const struct daemon_rule *base, const char *key,
		  const char *value, struct error *error)
{
	const struct option_info *option = key ? option_find(key, IN_CTL_START) : NULL;

	if (!option || !value || !*value)
		return error_set(error, -EINVAL, "start can't set %.100s to that. Put it in a rule",
				 key ? key : "?");
	if (base && option->flags & WIDENS && settings_find(&base->settings, key))
		return error_set(
			error, -EPERM,
			"rule %s picks by %s already. Narrow it in another way, such as --pid or --filter",
			base->name, key);
	settings_add(&rule->settings, option, value, ORIGIN_CTL, 0);
	return 0;
}

static int check_time(const char *rule, const char *key, u64 asked, u64 allowed,
		      struct error *error)
{
	if (allowed && asked > allowed)
		return error_set(error, -EPERM,
				 "rule %s allows a %s of %s at most. Ask for that or less", rule,
				 key, units_duration(allowed).text);
	return 0;
}

static int check_filter(const char *rule, const struct options *asked,
			const struct options *allowed, struct error *error)
{
	const struct filter *new = &asked->filter.filter, *old = &allowed->filter.filter;

	if (allowed->flight.last && (new->kinds[RULE_TRIGGER] != old->kinds[RULE_TRIGGER] ||
				     asked->flight.resident != allowed->flight.resident))
		return error_set(
			error, -EPERM,
			"rule %s is a flight recorder already, and another trigger would write more than it does. Leave out --trigger",
			rule);
	/* Depth is counted among the calls that pass. */
	if (old->max_depth != FILTER_NO_DEPTH &&
	    (new->start != old->start || new->kinds[RULE_EXCLUDE] != old->kinds[RULE_EXCLUDE]))
		return error_set(
			error, -EPERM,
			"rule %s limits depth, so leaving out a call would show deeper ones. Narrow it with --hide, --within, depth or duration",
			rule);
	return 0;
}

/* A label that came twice would pass the trace off as another's. */
static int check_labels(const char *asked, size_t inherited, struct error *error)
{
	AUTO_FREE char *taken = must_format("\n" HOST_LABELS "%.*s", (int)inherited, asked);

	for (const char *label = asked + inherited; *label; label = strchr(label, '\n') + 1) {
		int size = (int)strcspn(label, "=");
		AUTO_FREE char *start = must_format("\n%.*s=", size, label);

		if (strstr(taken, start))
			return error_set(
				error, -EPERM,
				"the daemon or the rule sets the label %.*s. Choose another key",
				size, label);
	}
	return 0;
}

int narrowing_check(const struct daemon_rule *rule, const struct daemon_rule *base,
		    const struct daemon_settings *daemon, struct error *error)
{
	/* The base's settings come first in `rule`, so both give them the same filter bits. */
	struct daemon_rule inherited = { rule->name,
					 base ? base->settings : (struct settings){ 0 } };
	CLEANUP(options_clear) struct options asked = { 0 };
	CLEANUP(options_clear) struct options allowed = { 0 };
	int result = rule_parse(rule, daemon, &asked, error);

	if (result < 0)
		return result;
	/* With no base this picks no process and fails, but still gives the daemon's labels. */
	result = rule_parse(&inherited, daemon, &allowed, error);
	if (base && result < 0)
		return result;
	result = check_labels(asked.decoding.labels, strlen(allowed.decoding.labels), error);
	if (result < 0 || !base)
		return result;
	if (check_time(base->name, "--duration", asked.rule.duration, allowed.rule.duration,
		       error) < 0 ||
	    check_time(base->name, "--last", asked.flight.last, allowed.flight.last, error) < 0)
		return -EPERM;
	return check_filter(base->name, &asked, &allowed, error);
}

#include "service/reload.h"

#include <utlist.h>

#include "base/cleanup.h"

static struct job *find_current(const struct daemon *daemon, const char *name)
{
	struct job *job = daemon->jobs;

	while (job && (job->obsolete || job->on_demand || strcmp(job->rule.name, name) != 0))
		job = job->next;
	return job;
}

void reload_jobs(struct daemon *daemon, bool same_labels)
{
	struct error error;

	for (struct job *job = daemon->jobs; job; job = job->next) {
		const struct daemon_rule *rule =
			daemon_config_find(&daemon->config, job->rule.name);

		job->obsolete |=
			!job->on_demand && !(rule && same_labels && rule_equals(rule, &job->rule));
		job->wanted &= !job->obsolete;
	}
	/* A capture on demand has only the rights of the rule that it narrows. */
	for (struct job *job = daemon->jobs; job; job = job->next) {
		job->obsolete |= job->rule.base && !find_current(daemon, job->rule.base);
		job->wanted &= !job->obsolete;
	}
	for (const struct daemon_rule *rule = daemon->config.rules;
	     rule < daemon->config.rules + daemon->config.count; rule++) {
		struct job *job;

		if (find_current(daemon, rule->name))
			continue;
		if (job_new(rule_copy(rule), &daemon->config.daemon, &job, &error) < 0)
			say("warning: %s", error.text);
		else
			LL_APPEND(daemon->jobs, job);
	}
	daemon->next_prune = daemon->next_housekeeping = 0;
}

int reload_config(struct daemon *daemon, struct error *error)
{
	CLEANUP(daemon_config_clear) struct daemon_config other;
	const struct daemon_settings *now = &daemon->config.daemon;
	int result = daemon_config_read(&other, daemon->config_path, error);

	if (result >= 0 && (strcmp(other.daemon.spool, now->spool) != 0 ||
			    other.daemon.spool_group != now->spool_group ||
			    strcmp(other.daemon.socket, now->socket) != 0))
		result = error_set(
			error, -EINVAL,
			"the spool and the socket can't be changed by a reload. Restart the daemon");
	if (result < 0) {
		daemon->reload_failures++;
		daemon->next_housekeeping = 0;
		say("warning: the old rules go on, because of this: %s", error->text);
		return result;
	}
	daemon->config = TAKE(other, daemon->config);
	reload_jobs(daemon, !strcmp(other.daemon.labels, now->labels));
	say("reloaded, with %s", units_count(daemon->config.count, "rule", "rules").text);
	return 0;
}

#include "proc/conditions.h"

#include <fnmatch.h>

#include "base/cleanup.h"
#include "base/memory.h"
#include "base/system.h"
#include "proc/cgroup.h"
#include "proc/pod.h"

static char *name_in_pod(pid_t pid, enum condition_kind kind)
{
	struct pod_names names = pod_names_of(pid);
	const char *name = kind == CONDITION_NAMESPACE ? names.namespace :
			   kind == CONDITION_POD       ? names.pod :
							 names.container;

	return *name ? must_copy(name) : NULL;
}

static char *property_of(pid_t pid, enum condition_kind kind)
{
	char command[4096];

	if (kind >= CONDITION_NAMESPACE)
		return name_in_pod(pid, kind);
	if (kind == CONDITION_UNIT)
		return cgroup_unit_of(pid);
	if (kind == CONDITION_CGROUP)
		return cgroup_name_of(pid);
	if (kind == CONDITION_USER)
		return must_format("%llu", proc_status(pid, "Uid", 10));
	procfs_command(pid, false, command, sizeof(command));
	return must_copy(command);
}

static bool matches(const struct condition *condition, const char *property)
{
	AUTO_FREE char *service = condition->kind == CONDITION_UNIT ?
					  must_format("%s.service", condition->text) :
					  NULL;

	if (condition->kind == CONDITION_USER)
		return strtoul(property, NULL, 10) == condition->uid;
	if (condition->kind == CONDITION_CGROUP)
		return !*condition->text ||
		       !fnmatch(condition->text, property, FNM_PATHNAME | FNM_LEADING_DIR);
	/* systemd writes a dash in a unit's name as \x2d. */
	return !fnmatch(condition->text, property, FNM_NOESCAPE) ||
	       (service && !fnmatch(service, property, FNM_NOESCAPE));
}

static bool satisfies(const struct conditions *conditions, pid_t pid, enum condition_kind kind)
{
	AUTO_FREE char *property = NULL;
	bool any_of_kind = false;

	for (size_t i = 0; i < conditions->count; i++) {
		if (conditions->entries[i].kind != kind)
			continue;
		if (!TAKE(any_of_kind, true))
			property = property_of(pid, kind);
		if (property && matches(&conditions->entries[i], property))
			return true;
	}
	return !any_of_kind;
}

bool conditions_still_hold(const struct conditions *conditions, pid_t pid)
{
	return satisfies(conditions, pid, CONDITION_UNIT) &&
	       satisfies(conditions, pid, CONDITION_CGROUP);
}

bool conditions_are_met(const struct conditions *conditions, pid_t pid)
{
	enum condition_kind kind = 0;

	while (kind < CONDITION_KINDS && satisfies(conditions, pid, kind))
		kind++;
	return kind == CONDITION_KINDS;
}

/* Control groups, of version 2, and what their names say of units and containers. */
#pragma once

#include "base/error.h"
#include "proc/procfs.h"

/* Kept by name, because systemd removes and remakes a unit's cgroup when it restarts. */
struct cgroup {
	char *folder;
	char *name; /* as /proc/PID/cgroup has it, but "" for the root */
};

/* `path` is a folder, or a name. */
int cgroup_from_path(struct cgroup *cgroup, const char *path, struct error *error);
int cgroup_from_unit(struct cgroup *cgroup, const char *unit, struct error *error);

/* These two include the cgroups below it. */
void cgroup_members(const struct cgroup *cgroup, struct pids *pids);
bool cgroup_has(const struct cgroup *cgroup, pid_t pid);

/* New strings, or NULL if the process is in none. */
char *cgroup_name_of(pid_t pid);
char *cgroup_unit_of(pid_t pid);
char *cgroup_container_of(pid_t pid);
/* On a host with cgroups version 1, only systemd's own hierarchy may name the unit or the pod. */
char *cgroup_descriptive_name(pid_t pid);

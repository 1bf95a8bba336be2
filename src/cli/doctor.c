/* bpftrace-py doctor. It succeeds if some source of events can be used. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/json.h"
#include "capture/host_check.h"
#include "cli/subcommands.h"
#include "proc/obstacles.h"

static const struct {
	const char *key, *title;
} checks[CHECK_COUNT] = {
	[CHECK_PROCFS] = { "procfs", "/proc of this pid namespace" },
	[CHECK_PRIVILEGES] = { "privileges", "CAP_SYS_ADMIN and CAP_SYS_PTRACE" },
	[CHECK_BPF] = { "bpf", "BTF, and loading the BPF programs" },
	[CHECK_UPROBES] = { "uprobes", "uprobes" },
	[CHECK_PTRACE] = { "ptrace", "ptrace" },
	[CHECK_TRACEFS] = { "tracefs", "tracefs, for native probes" },
	[CHECK_MEMFD] = { "memfd", "a sealed memfd, for the bridge" },
};

static const char *const findings[] = {
	[FINDING_UNKNOWN] = "unknown", [FINDING_OK] = "ok", [FINDING_LACKING] = "lacking"
};

static const char *problem_of(const struct host_check *host, int check)
{
	return host->checks[check].finding == FINDING_LACKING ? host->checks[check].problem.text :
								NULL;
}

static int print_text(const struct host_check *host)
{
	for (int i = 0; i < CHECK_COUNT; i++) {
		printf("%-8s %s\n", findings[host->checks[i].finding], checks[i].title);
		if (problem_of(host, i))
			printf("%-8s %s\n", "", problem_of(host, i));
	}
	for (const struct obstacle *obstacle = obstacles; obstacle->name; obstacle++) {
		struct error problem;
		enum obstacle_effect effect = obstacle->find(&problem);

		if (effect)
			printf("%-8s %s\n", effect == OBSTACLE_LIMITS ? "note" : "obstacle",
			       problem.text);
	}
	printf("\nnative probes: %s\nthe bridge:    %s\n", host->native ? "yes" : "no",
	       host->bridge ? "yes" : "no");
	return fflush(stdout);
}

static int write_json(const struct host_check *host)
{
	json_object *root = json_object_new_object();

	json_add_bool(root, "native", host->native);
	json_add_bool(root, "bridge", host->bridge);

	json_object *list = json_add_array(root, "checks");

	for (int i = 0; i < CHECK_COUNT; i++) {
		json_object *check = json_append_object(list);

		json_add_string(check, "name", checks[i].key);
		json_add_string(check, "finding", findings[host->checks[i].finding]);
		json_add_string(check, "problem", problem_of(host, i));
	}
	list = json_add_array(root, "obstacles");
	for (const struct obstacle *obstacle = obstacles; obstacle->name; obstacle++) {
		struct error problem;
		enum obstacle_effect effect = obstacle->find(&problem);

		if (!effect)
			continue;

		json_object *found = json_append_object(list);

		json_add_string(found, "name", obstacle->name);
		json_add_bool(found, "prevents_tracing", effect > OBSTACLE_LIMITS);
		json_add_string(found, "problem", problem.text);
	}
	return json_write(STDOUT_FILENO, root);
}

int doctor_main(struct options *options, struct error *error)
{
	struct host_check host;

	host_check(&host);

	int result = options->json ? write_json(&host) : print_text(&host);

	return !result && (host.native || host.bridge) ? EXIT_SUCCESS : EXIT_FAILURE;
}

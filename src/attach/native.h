/* Arms CPython's own probes in chosen processes and their forks. Safe from any thread. */
#pragma once

#include "base/error.h"
#include "cpython/objects.h"
#include "kernel/uprobe.h"

struct native;

struct native *native_new(const struct bpf_handles *bpf, const struct filter *filter,
			  bool follow_forks);

/* Disarms everything. No call may follow, so the memory isn't freed. */
void native_stop(struct native *native);

int native_arm(struct native *native, pid_t pid, const struct object *object, struct error *error);

void native_forked(struct native *native, pid_t parent, pid_t child);
void native_exited(struct native *native, pid_t pid);

/* Disarms a process that lives on. */
void native_disarm(struct native *native, pid_t pid);
/* Perf events outlast exec. This disarms a Python that inherited probes but doesn't use them. */
void native_disarm_inherited(struct native *native, const struct attach_report_record *report);
/* Disarms all probes but the audit probe, which scripts need; or arms them again. */
int native_pause(struct native *native, pid_t pid, bool paused);

/* Processes that can't be entered until a thread comes back from a system call. */
#pragma once

#include <uthash.h>

#include "attach/attacher.h"
#include "inject/thread_choice.h"

#define MAX_RETURN_PROBES 16

struct awaited {
	struct helper_command command; /* to run when a thread returns */
	u64 exec_time;
	u64 blocked_since; /* when a thread was last found to have moved */
	u64 cpu_time;	   /* the process's, at that moment */
	bool announced;	   /* the recorder counts the process as traced */
	bool missed;	   /* since then, it may have run unrecorded */
	struct pids threads;
	struct return_probe {
		u64 address, offset;
		int file, link;
	} probes[MAX_RETURN_PROBES];
	size_t probe_count;
	struct awaited_table *table;
	UT_hash_handle hh;
};

bool awaited_has(struct attacher *attacher, pid_t pid);

/* Takes a process's entry from the table, or makes one. Then put it back or free it. */
struct awaited *awaited_take(struct attacher *attacher, struct helper_command command);
void awaited_put_back(struct attacher *attacher, struct awaited *awaited);
void awaited_free(struct attacher *attacher, struct awaited *awaited);

/*
 * Makes each thread send an attach request, and wait, when its system call returns. Returns
 * CONNECT_AWAITED if no thread can run Python before that, and none has for a while; or else
 * CONNECT_BUSY or CONNECT_UNWATCHED.
 */
int awaited_watch(struct awaited *awaited, struct thread_choice *choice);

void awaited_announce(struct attacher *attacher, struct awaited *awaited);
/* Call once the process has been entered. Lets its threads go on. */
void awaited_end(struct attacher *attacher, struct awaited *awaited);

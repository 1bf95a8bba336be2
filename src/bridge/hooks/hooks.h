/* How the interpreter's entries and returns reach the sessions. */
#pragma once

#include "bridge/kinds/kinds.h"

/* monitoring.c and tool_ids.c: 3.12 and later */

/* These act on the calling thread's interpreter. */
bool monitoring_install(u32 ports);
void monitoring_remove(void);
/* The bridge's tool id, or 0. */
int monitoring_tool(void);
/* For the last session to fall asleep, and for any that wakes. */
void monitoring_suspend(void);
bool monitoring_resume(void);
/* Instruments code whose frame was switched out when the events were turned on. */
void monitoring_refresh(void *code);
void tool_ids_install(void);

/*
 * pending.c: queues a call for the interpreter's next safe point, and sets the flag if there is
 * one. It needs interpreters_lock(), and waits for no other, so may fail.
 */
void pending_call_add(void *interpreter, int (*function)(void *), u64 *flag);

/* details.c */

/* Takes the place of record() for a function with any of ROLES_DETAILED. */
void details_record(struct session *session, struct track *track, const struct event *event,
		    u32 verdict);
/* Whether a return from this code records more than a time. `globals` is as for
 * function_register(). */
bool details_need_return(void *code, void *globals);
/* After sessions have started, woken or ended. `fresh`: Python has been initialised again. */
void details_adjust(bool fresh);

/* greenlets.c */

extern u32 greenlets_round; /* changes whenever threads must begin to follow their switches */

void greenlets_scan(bool fresh);
void greenlets_follow(struct thread *thread);

/* dispatch.c */

/* Returns whether any session wants this code's later events. */
bool record_for_all(struct thread *thread, void *code, enum edge edge, const void *token,
		    void *value);

/* Before 3.12, when `frame` is the innermost that runs: ends the calls that have gone unseen. */
void end_gone_calls(struct thread *thread, void *frame);

/* Before 3.12: the innermost frame's call, and maybe others, will give no event when they end. */
void mark_calls_unhooked(struct thread *thread);

/* The kinds of event that --events switches, and the notes that the sources send for some. */
#pragma once

#include "portable.h"

/* Those that --events takes besides python. Users type the names, so they must not change. */
/* clang-format off */
#define EACH_KIND(X) \
	X(KIND_IDLE, "idle") X(KIND_GIL, "gil") X(KIND_C, "c") X(KIND_GC, "gc") \
	X(KIND_IMPORT, "import") X(KIND_AUDIT, "audit") X(KIND_ASYNC, "async") \
	X(KIND_VALUES, "values") X(KIND_COUNTERS, "counters") \
	X(KIND_SAMPLES, "samples") X(KIND_NATIVE, "native") X(KIND_REQUESTS, "requests") \
	X(KIND_MEMORY, "memory")

#define KIND_INDEX(kind, name) kind##_INDEX,
#define KIND_BIT(kind, name) kind = 1 << kind##_INDEX,

enum { KIND_PYTHON_INDEX, EACH_KIND(KIND_INDEX) KIND_MARK_INDEX, EVENT_KINDS };
/* Only a script switches KIND_MARK. */
enum event_kind { KIND_PYTHON = 1, EACH_KIND(KIND_BIT) KIND_MARK = 1 << KIND_MARK_INDEX };
/* clang-format on */

#define KINDS_DEFAULT (KIND_PYTHON | KIND_IDLE | KIND_GC | KIND_IMPORT | KIND_COUNTERS)
#define KINDS_OF_CALLS KIND_VALUES		    /* these need KIND_PYTHON */
#define KINDS_OF_TIMER (KIND_SAMPLES | KIND_NATIVE) /* every source has these */
#define KINDS_OF_SCHEDULER (KIND_IDLE | KIND_GIL)

/* A note has a number and a text. The comments give their meanings, with - for unused. */
enum note {
	NOTE_GC,	  /* the generation */
	NOTE_GC_DONE,	  /* objects collected */
	NOTE_IMPORT,	  /* -, the module; empty if it is loaded already */
	NOTE_IMPORT_DONE, /* - */
	NOTE_AUDIT,	  /* -, the event */
	NOTE_THREAD_NAME, /* its id as the process sees it, the name */
	/* The number is the call's depth. */
	NOTE_ARGUMENT, /* NAME=VALUE */
	NOTE_RETURN,
	NOTE_YIELD,
	NOTE_VALUE_EXCEPTION, /* its type; empty if that isn't known */
	/* The number is the task's address. */
	NOTE_TASK,	/* its coroutine's name */
	NOTE_STEP,	/* that, a NUL, and its own name */
	NOTE_STEP_DONE, /* - */
	NOTE_TASK_DONE, /* - */
	/* The number is the request's id; see request_notes.h. */
	NOTE_REQUEST,	   /* its fields */
	NOTE_ROUTE,	   /* the framework's pattern */
	NOTE_ROUTE_PREFIX, /* that of an application which the route's is mounted in */
	NOTE_STATUS,	   /* it begins with the number */
	NOTE_FAILURE,	   /* - */
	NOTE_RESPONDED,	   /* -; only if work may go on after that */
	NOTE_REQUEST_DONE, /* - */
	NOTE_SERVING,  /* what the thread works for from now on. Its bytes: a u32 for the task */
	NOTE_TOO_MANY, /* -, -; a request found no room */
	/* The number is any key that no other open operation has. */
	NOTE_OPERATION,	       /* its fields */
	NOTE_OPERATION_DETAIL, /* more of them */
	NOTE_FETCH,	       /* -; as one, which goes on with the thread's last query */
	NOTE_OPERATION_DONE,   /* - */
	NOTE_RESUMED, /* -; its number is the user's line at which the request has been waiting */
	NOTE_COUNT,
};

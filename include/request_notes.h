/* What the bridge's notes about requests hold. A note's fields are separated by NULs. */
#pragma once

#include "portable.h"

#define MAX_OPEN_REQUESTS 16384 /* in one process */

/* What a thread may serve besides a request, whose id is greater than these. */
enum {
	SERVING_NOTHING,
	SERVING_OTHER_WORK, /* an event loop's callback, which may block the loop */
};

enum request_field {
	REQUEST_NAME, /* a method, a space and a path, or the like */
	REQUEST_TRACEPARENT,
	REQUEST_LINK, /* the client's port, or a task's id */
	REQUEST_FIELDS,
};

enum operation_kind {
	OPERATION_SQL,
	OPERATION_HTTP,
	OPERATION_CACHE,
	OPERATION_TASK,
	/* These are awaits that are worth naming, and aren't listed as operations. */
	OPERATION_SOCKET,
	OPERATION_SLEEP, /* its text is the seconds */
	OPERATION_LOCK,
	OPERATION_KINDS,
};

enum operation_field {
	OPERATION_PLACE, /* its kind, and the user's function and line: numbers between spaces */
	OPERATION_PEER,
	OPERATION_TRACEPARENT,
	OPERATION_LINK, /* the local port, or a task's id */
	OPERATION_TEXT,
	OPERATION_FIELDS,
};

/* The number of NOTE_RESUMED is a function's, above a line; or 0 as one of the user's coroutines
 * begins. */
#define RESUMED_LINE_BITS 24

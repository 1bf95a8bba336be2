/* All that the bridge knows of servers, frameworks and clients is the table in adapters.c. */
#pragma once

#include "bridge/record/sessions.h"
#include "bridge/requests/templates.h"
#include "request_notes.h"

enum adapter_role {
	ADAPTER_NONE,
	/* These are known by their arguments, and each is the index of its row. */
	ADAPTER_UNDECIDED, /* until its first call */
	ADAPTER_WSGI,
	ADAPTER_ASGI,
	ADAPTER_GRPC_HANDLER,
	ADAPTER_START_RESPONSE,
	ADAPTER_SEND,
	ADAPTER_BODY_CLOSE,
	ADAPTER_BODY_NEXT,

	ADAPTER_REQUEST, /* the call is one */
	ADAPTER_SPAN_BEGIN,
	ADAPTER_SPAN_END,
	ADAPTER_ROUTE,
	ADAPTER_ROUTE_PREFIX,
	ADAPTER_FAILURE,

	ADAPTER_OPERATION, /* the call is one */
	ADAPTER_FETCH,	   /* more of the one that returned `self`; only in C */
	ADAPTER_DETAIL,	   /* of the operation that it is called in */
	/* An operation in several calls, which have the same `self`. */
	ADAPTER_OPERATION_BEGIN,
	ADAPTER_OPERATION_HEADER, /* if its text is "traceparent" */
	ADAPTER_OPERATION_END,

	ADAPTER_ASSIGN,	   /* `self` will work for the caller's request, */
	ADAPTER_RUN,	   /* in this call */
	ADAPTER_POOL,	   /* the thread is a pool's, whichever request started it */
	ADAPTER_CALLBACKS, /* it runs an event loop's */

	ADAPTER_ENQUEUE, /* its first argument */
	ADAPTER_DEQUEUE, /* what it returns */
};

/* The texts are in the rows, since the bridge can have no relocation. */
struct adapter {
	char module[40], function[48]; /* as Class.method, or its plain name; or none, for all */
	enum adapter_role role;
	enum operation_kind kind; /* for a request, OPERATION_HTTP if its name has a URL */
	enum dialect dialect;
	bool in_c;
	/* Templates. `status` is read as the call returns, and so is a route that begins with it.
	 */
	char text[128], peer[256], traceparent[72], link[80], status[24];
	char mount[16]; /* read as it calls an application: the prefix of that one's routes */
	bool on_loop;
};

extern const struct adapter adapters[];
extern const u32 adapter_count;

union code_facts adapters_find(const struct function *function, void *code);

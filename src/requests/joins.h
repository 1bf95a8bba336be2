/* Finds the request that an outgoing call caused, and the task that ran for one that was sent. */
#pragma once

#include "requests/record.h"

/* A call or a request, as far as joining needs it. */
struct join_end {
	u64 keys[2]; /* from its traceparent, or 0; and from its path, or its task's id */
	u64 start, end;
	u32 port; /* the client's, or 0 */
	bool is_task, joined;
	void *user;
};

struct join_ends {
	struct join_end *entries;
	size_t count, capacity;
};

/* These add nothing for what could never be joined, and return whether they did. */
bool joins_add_call(struct join_ends *calls, const struct operation *operation, void *user);
bool joins_add_request(struct join_ends *requests, const struct request_record *request,
		       void *user);

typedef void join_fn(void *context, const struct join_end *call, const struct join_end *request);

/* Reports each new pair, and marks both as joined. It reorders both lists. */
void joins_find(struct join_ends *calls, struct join_ends *requests, join_fn *report,
		void *context);

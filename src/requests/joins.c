/*
 * A request must have been under way during its call, and share its traceparent, or its path and
 * its connection. Where a side doesn't know the connection's port, the path will do if no other
 * call or request fits.
 */
#include "requests/joins.h"

#include <string.h>

#include "base/memory.h"
#include "base/system.h"
#include "function.h"

#define TASK_PREFIX "task "
#define CLOCK_SLACK_NS NS_PER_MS
#define MOST_CANDIDATES 4096

enum {
	BY_CONTEXT,
	BY_NAME
};

static u64 context_key(const struct trace_context *context)
{
	return context->parent ?
		       hash_mix(hash_mix(context->trace[0], context->trace[1]), context->parent) |
			       1 :
		       0;
}

/* Of a method and a path. A client has that as it is sent, and a server has it decoded. */
static u64 path_key(const char *name)
{
	const char *scheme = strstr(name, "://"), *at = name + strcspn(name, " ");
	u64 hash = 1;

	for (; name < at; name++)
		hash = hash_mix(hash, (u8)*name | 0x20);
	at += !!*at;
	if (scheme && *at != '/')
		at = strchrnul(scheme + 3, '/');
	for (at += *at == '/'; *at; at++) {
		u8 byte = *at;

		if (byte == '%' && strspn(at + 1, "0123456789abcdefABCDEF") >= 2) {
			byte = strtoul((char[]){ at[1], at[2], '\0' }, NULL, 16);
			at += 2;
		}
		hash = hash_mix(hash, byte);
	}
	return hash | 1;
}

static bool add(struct join_ends *ends, struct join_end end, const char *name, const char *link)
{
	if (end.is_task && !link)
		return false;
	end.keys[BY_CONTEXT] *= !end.is_task;
	end.keys[BY_NAME] = end.is_task ? hash_string(link) | 1 : path_key(name);
	end.port = link && !end.is_task ? strtoul(link, NULL, 10) : 0;
	GROW(ends->entries, ends->capacity, ends->count + 1);
	ends->entries[ends->count++] = end;
	return true;
}

bool joins_add_call(struct join_ends *calls, const struct operation *operation, void *user)
{
	return (operation->kind == OPERATION_HTTP || operation->kind == OPERATION_TASK) &&
	       add(calls,
		   (struct join_end){ { context_key(&operation->context) },
				      operation->start,
				      operation->end,
				      .is_task = operation->kind == OPERATION_TASK,
				      .user = user },
		   operation->text, operation->link);
}

bool joins_add_request(struct join_ends *requests, const struct request_record *request, void *user)
{
	return add(requests,
		   (struct join_end){
			   { context_key(&request->context) },
			   request->start,
			   request->end,
			   .is_task = !strncmp(request->target, TASK_PREFIX, strlen(TASK_PREFIX)),
			   .user = user },
		   request->target, request->link);
}

static int compare_ends(const void *first, const void *second, void *by)
{
	const struct join_end *a = first, *b = second;
	int order = COMPARE(a->keys[*(int *)by], b->keys[*(int *)by]);

	return order ? order : COMPARE(a->start, b->start);
}

/* The first that doesn't come before `wanted`. */
static size_t find_first(const struct join_ends *ends, const struct join_end *wanted, int by)
{
	size_t low = 0, high = ends->count;

	while (low < high) {
		size_t middle = (low + high) / 2;

		if (compare_ends(&ends->entries[middle], wanted, &by) < 0)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

static bool is_certain(const struct join_end *call, const struct join_end *request, int by)
{
	if (call->is_task)
		return true;
	return request->start + CLOCK_SLACK_NS >= call->start &&
	       ((by == BY_CONTEXT && call->keys[BY_NAME] == request->keys[BY_NAME]) ||
		(call->port && call->port == request->port));
}

static bool is_possible(const struct join_end *call, const struct join_end *request, int by)
{
	return !call->joined && !request->joined && request->start >= call->start &&
	       request->start <= call->end &&
	       (by == BY_CONTEXT ||
		((!call->port || !request->port) && request->end <= call->end + CLOCK_SLACK_NS));
}

/* Another host's clock may be behind, and then a request seems to begin before its call. */
static bool is_during(const struct join_end *call, const struct join_end *request)
{
	u64 middle = request->start + (request->end - request->start) / 2;

	return middle >= call->start && middle <= call->end;
}

static bool has_rival(const struct join_ends *calls, const struct join_end *call,
		      const struct join_end *request, int by)
{
	size_t after = find_first(calls, request, by);

	for (size_t at = after; at-- && after - at < MOST_CANDIDATES &&
				calls->entries[at].keys[by] == call->keys[by];) {
		if (&calls->entries[at] != call && is_possible(&calls->entries[at], request, by))
			return true;
	}
	return false;
}

static struct join_end *find_request(const struct join_ends *calls, const struct join_end *call,
				     struct join_ends *requests, int by)
{
	struct join_end earliest = *call, *possible = NULL, *best = NULL;
	size_t possibles = 0;

	earliest.start = call->is_task ?
				 0 :
				 call->start - MIN(call->start,
						   (call->end - call->start) / 2 + CLOCK_SLACK_NS);
	for (size_t first = find_first(requests, &earliest, by), at = first;
	     at < MIN(requests->count, first + MOST_CANDIDATES); at++) {
		struct join_end *request = &requests->entries[at];
		bool same_port = call->port && call->port == request->port;

		if (request->keys[by] != call->keys[by] ||
		    (!call->is_task && request->start > call->end))
			break;
		if (request->joined)
			continue;
		if (same_port && is_during(call, request))
			return request;
		if (!best && is_certain(call, request, by))
			best = request;
		if (is_possible(call, request, by) && !possibles++)
			possible = request;
	}
	return best						       ? best :
	       possibles == 1 && !has_rival(calls, call, possible, by) ? possible :
									 NULL;
}

void joins_find(struct join_ends *calls, struct join_ends *requests, join_fn *report, void *context)
{
	for (int by = BY_CONTEXT; by <= BY_NAME && calls->count && requests->count; by++) {
		qsort_r(calls->entries, calls->count, sizeof(*calls->entries), compare_ends, &by);
		qsort_r(requests->entries, requests->count, sizeof(*requests->entries),
			compare_ends, &by);
		for (struct join_end *call = calls->entries; call < calls->entries + calls->count;
		     call++) {
			struct join_end *request = call->keys[by] && !call->joined ?
							   find_request(calls, call, requests, by) :
							   NULL;

			if (!request)
				continue;
			call->joined = request->joined = true;
			report(context, call, request);
		}
	}
}

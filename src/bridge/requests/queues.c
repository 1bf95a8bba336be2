/*
 * A worker that takes what a request has put in a queue serves that request, until it comes back to
 * that queue. Whoever serves a request already goes on with it: the item is then a reply or a
 * message.
 */
#include "bridge/requests/requests.h"

/* The item itself may be assigned too, as an executor's is. */
static const void *key_of(const void *item)
{
	return (const char *)item + 1;
}

void queues_put(const struct call_site *site, const void *item)
{
	u64 id = serving_request(site) ? site->thread->serving : 0;
	u64 earlier = open_requests_take_assigned(key_of(item));

	/* If two requests have put the same object, nothing says whose is taken. */
	if (earlier == id || !open_requests_find(earlier))
		open_requests_assign(key_of(item), id);
}

void queues_wait(const struct call_site *site, const void *queue, bool on_loop)
{
	if (serving_load(CONTEXT_QUEUE, NULL) != (u64)queue)
		return;
	serving_store(CONTEXT_QUEUE, 0);
	serving_set_in_context(site, on_loop ? SERVING_OTHER_WORK : SERVING_NOTHING);
}

void queues_take(const struct call_site *site, const void *queue, const void *item)
{
	u64 id = item ? open_requests_take_assigned(key_of(item)) : 0;

	if (!open_requests_find(id) || serving_request(site))
		return;
	serving_store(CONTEXT_QUEUE, (u64)queue);
	serving_set_in_context(site, id);
}

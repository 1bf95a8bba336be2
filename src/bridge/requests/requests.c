/* Gives each event of a function that has an adapter to the part that deals with its role. */
#include "bridge/requests/requests.h"

static void record_hand_over(const struct call_site *site, enum adapter_role role)
{
	if (site->edge != EDGE_ENTRY) {
		if (role == ADAPTER_RUN)
			serving_set_in_context(site, SERVING_NOTHING);
		return;
	}

	void *self = scope_parameter(site->scope.frame, 0);

	if (role == ADAPTER_ASSIGN) /* even with none, since the address may have been another's */
		open_requests_assign(self, serving_request(site) ? site->thread->serving : 0);
	else
		serving_set_in_context(site,
				       role == ADAPTER_RUN ? open_requests_take_assigned(self) : 0);
}

static void record_queue(const struct call_site *site, const struct adapter *adapter)
{
	void *queue = scope_parameter(site->scope.frame, 0);

	if (adapter->role == ADAPTER_ENQUEUE && site->edge == EDGE_ENTRY)
		queues_put(site, scope_parameter(site->scope.frame, 1));
	else if (adapter->role == ADAPTER_DEQUEUE && site->edge == EDGE_ENTRY)
		queues_wait(site, queue, adapter->on_loop);
	else if (adapter->role == ADAPTER_DEQUEUE && site->edge == EDGE_RETURN)
		queues_take(site, queue, site->scope.result);
}

static void record_adapter(struct session *session, struct call_site *site, void *code,
			   union code_facts facts)
{
	if (facts.adapter == ADAPTER_UNDECIDED && site->edge == EDGE_ENTRY) {
		facts.adapter = boundary_classify(site, facts);
		facts.parameters *= !!facts.adapter;
		function_set_facts(session, code, facts, facts.adapter);
	}

	const struct adapter *adapter = &adapters[facts.adapter];

	if (adapter->role == ADAPTER_CALLBACKS) /* methods.c needs only to recognise it */
		function_set_facts(session, code, facts, false);
	else if (adapter->role >= ADAPTER_ENQUEUE)
		record_queue(site, adapter);
	else if (adapter->role >= ADAPTER_ASSIGN)
		record_hand_over(site, adapter->role);
	else if (adapter->role >= ADAPTER_OPERATION)
		operations_record(session, site, adapter);
	else if (adapter->role > ADAPTER_UNDECIDED)
		boundary_record(session, site, facts);
}

bool requests_record(struct session *session, const struct event *event)
{
	union code_facts facts = function_facts(session, event->code);
	bool entry = event->edge <= EDGE_THROW;
	struct call_site site = { event->thread,
				  event->edge,
				  { (u64)current_frame(),
				    .result = event->edge == EDGE_RETURN ? event->value : NULL } };

	if (session != serving_session())
		return facts.is_watched;
	if (facts.shows_awaits && entry)
		operations_note_resumed(&site);
	if (facts.adapter)
		record_adapter(session, &site, event->code, facts);
	return facts.is_watched;
}

/* A new kind's decoder goes in these two lists. docs/architecture.md has the other steps. */
#include "decode/kinds/table.h"

#include "decode/event_decoder.h"

extern const struct event_decoder calls_decoder, c_calls_decoder, gc_decoder, import_decoder,
	audit_decoder, values_decoder, async_decoder, waits_decoder, counters_decoder,
	scripts_decoder, samples_decoder, sampled_tasks_decoder, requests_decoder, memory_decoder,
	roles_decoder;

const struct event_decoder *const event_decoders[] = {
	&calls_decoder,	   &c_calls_decoder, &gc_decoder,      &import_decoder,
	&audit_decoder,	   &values_decoder,  &async_decoder,   &waits_decoder,
	&counters_decoder, &scripts_decoder, &samples_decoder, &sampled_tasks_decoder,
	&requests_decoder, &memory_decoder,  &roles_decoder,   NULL,
};

#include "export/store.h"

#include "base/cleanup.h"
#include "replay/merge.h"

static void play(const struct exported_trace *trace, struct input *input, struct sink *merge)
{
	merge_switch(merge, input);
	inputs_play(trace->inputs, input, merge);
}

void exported_trace_play(const struct exported_trace *trace, u64 since, struct sink *sink,
			 void (*between)(void *context), void *context)
{
	CLEANUP(sink_destroy) struct sink *merge = merge_new(sink, (struct merge_options){ 0 });
	struct input *input = trace->trace - !!trace->earlier;

	while (input > trace->trace - trace->earlier && input->header.boottime > since)
		input--;
	for (; input < trace->trace; input++) {
		input->incomplete = true; /* any fault was told when it was sent */
		play(trace, input, merge);
	}
	between(context);
	play(trace, trace->trace, merge);
}

u64 exported_trace_id(const struct exported_trace *trace)
{
	const struct trace_header *header = &trace->trace->header;

	return hash_mix(
		hash_mix(hash_mix(hash_string(header->host), header->capture), header->realtime),
		hash_mix(header->boottime, trace->trace->file.st_size));
}

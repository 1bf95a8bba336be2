/* A receiver's reply: an ExportTraceServiceResponse, or after a failure a google.rpc.Status. */
#pragma once

#include "base/protobuf.h"

struct otlp_reply {
	bool is_protobuf;
	u64 rejected;		/* spans */
	struct pb_span message; /* or all of a reply that isn't protobuf */
};

static inline struct otlp_reply otlp_reply_parse(const u8 *bytes, size_t size, bool is_success)
{
	enum {
		PARTIAL_SUCCESS = 1,
		REJECTED_SPANS = 1,
		MESSAGE = 2
	};
	const struct pb_span whole = { bytes, bytes + size };
	struct pb_span rest = whole,
		       inner = is_success ? pb_find(whole, PARTIAL_SUCCESS).span : whole;

	for (struct pb_field field; pb_next(&rest, &field);)
		;
	if (pb_size(rest))
		return (struct otlp_reply){ false, 0, whole };
	return (struct otlp_reply){ true, is_success ? pb_find(inner, REJECTED_SPANS).number : 0,
				    pb_find(inner, MESSAGE).span };
}

/* One request's spans, by OpenTelemetry's semantic conventions. */
#pragma once

#include "otlp/message.h"
#include "otlp/request_calls.h"
#include "requests/request_table.h"

#define MOST_OPERATION_SPANS 100

struct span_source {
	const struct listed_request *request;
	const struct request_calls *calls; /* or NULL */
	const char *file;		   /* or NULL */
	u64 to_realtime;		   /* added to the trace's times */
};

/* Adds a ScopeSpans. */
void spans_write(struct message *message, const struct span_source *source);

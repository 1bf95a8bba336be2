/* A trace's requests as OpenTelemetry's spans: one ExportTraceServiceRequest, in protobuf. */
#pragma once

#include "profile/printer.h"

/* Each request is a ResourceSpans of its own, so that the message can be cut between any two. */
#define OTLP_RESOURCE_SPANS 1

struct sink *otlp_new(const struct destination *to);
/* All so far came from an earlier file. It is written only as part of a request that goes on. */
void otlp_mark_seen(struct sink *sink);
/* When the earliest of the requests that would be written began. */
u64 otlp_first_start(struct sink *sink);

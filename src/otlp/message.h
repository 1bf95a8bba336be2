/* Writes the protobuf messages of OTLP, in a buffer that grows. */
#pragma once

#include "portable.h"

/* The fields of opentelemetry/proto/trace/v1/trace.proto, and of those that it imports. */
enum {
	RESOURCE_SPANS_RESOURCE = 1,
	RESOURCE_SPANS_SCOPE_SPANS = 2,
	RESOURCE_ATTRIBUTES = 1,
	SCOPE_SPANS_SCOPE = 1,
	SCOPE_SPANS_SPANS = 2,
	SCOPE_NAME = 1,
	SCOPE_VERSION = 2,
	SPAN_TRACE_ID = 1,
	SPAN_ID = 2,
	SPAN_PARENT_ID = 4,
	SPAN_NAME = 5,
	SPAN_KIND = 6,
	SPAN_START = 7,
	SPAN_END = 8,
	SPAN_ATTRIBUTES = 9,
	SPAN_STATUS = 15,
	STATUS_CODE = 3,
};

struct message {
	u8 *bytes;
	size_t size, capacity;
};

/* Starts a nested message. Give the result to message_close(). */
size_t message_open(struct message *message, u32 field);
void message_close(struct message *message, size_t start);

void message_number(struct message *message, u32 field, u64 number);
void message_fixed(struct message *message, u32 field, u64 number);
void message_text(struct message *message, u32 field, const char *text);
/* As its hex digits read. */
void message_id(struct message *message, u32 field, const u64 *words, size_t count);

/* A KeyValue. The first adds nothing for NULL or an empty text, and the second nothing for 0. */
void message_text_attribute(struct message *message, u32 field, const char *key, const char *text);
void message_number_attribute(struct message *message, u32 field, const char *key, u64 number);

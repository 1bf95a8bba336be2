/* What made a span: a process's labels under OpenTelemetry's names, and the standard variables. */
#pragma once

#include <json-c/json.h>

#include "otlp/message.h"

/*
 * From a variable such as OTEL_RESOURCE_ATTRIBUTES: KEY=VALUE between commas, with %XX escapes.
 * Adds them to the object. Returns false, having added none, if it is malformed.
 */
bool otlp_parse_pairs(const char *text, json_object *pairs);

/* The attributes that the environment sets. It warns of a malformed variable. */
json_object *resource_from_environment(void);
/* Those win over the labels. */
void resource_write(struct message *message, const char *labels, u32 pid, json_object *environment);

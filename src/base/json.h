/* Builds and prints our JSON. Scripts rely on its fields: add, but never rename or remove. */
#pragma once

#include <json-c/json.h>
#include <stdio.h>

#include "portable.h"

#define JSON_DEPTH 64 /* the deepest nesting that we parse */

static inline void json_drop(json_object **object)
{
	json_object_put(*object);
}

#define AUTO_JSON __attribute__((cleanup(json_drop)))

void json_add_number(json_object *object, const char *key, u64 number);
void json_add_bool(json_object *object, const char *key, bool value);

/* Adds nothing for NULL. */
void json_add_string(json_object *object, const char *key, const char *string);

/* `text` need not be valid UTF-8. */
void json_append_text(json_object *array, const char *text);
/* These return what they added. */
json_object *json_add_array(json_object *object, const char *key);
json_object *json_add_object(json_object *object, const char *key);
json_object *json_append_object(json_object *array);

/* For reading what may be anything: these give 0 or NULL for a member that isn't of their type. */
u64 json_number_at(json_object *object, const char *key);
const char *json_string_at(json_object *object, const char *key);
/* NULL past the end, or if it is no array. */
json_object *json_item(json_object *array, size_t index);

bool json_is_valid(const char *text);

/* These two free the object. */
char *json_format(json_object *object);
int json_write(int fd, json_object *object);

/* Prints a document of any size or depth as it goes. Start it as { out }. */
struct json_writer {
	FILE *out;
	int depth;
	bool has_items; /* the innermost array or object does */
};

/* In each of these, `key` is NULL for an item of an array, or for the document. */
void json_open(struct json_writer *writer, const char *key, char bracket);
void json_close(struct json_writer *writer, char bracket);
/* `text` must be valid UTF-8. */
void json_put_string(struct json_writer *writer, const char *key, const char *text);
void json_put_number(struct json_writer *writer, const char *key, u64 number);
/* `value` is JSON already, such as null. */
void json_put(struct json_writer *writer, const char *key, const char *value);

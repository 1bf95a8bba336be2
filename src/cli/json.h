/*
 * Builds and prints our JSON. Its fields are a promise to users: add, but never rename or remove.
 */
#pragma once

#include <json-c/json.h>

#include "portable.h"

void json_add_number(json_object *object, const char *key, u64 number);
void json_add_bool(json_object *object, const char *key, bool value);

/* Adds nothing for NULL. */
void json_add_string(json_object *object, const char *key, const char *string);

/* `text` need not be valid UTF-8. */
void json_append_text(json_object *array, const char *text);
/* These return what they added. */
json_object *json_add_array(json_object *object, const char *key);
json_object *json_append_object(json_object *array);

/* Frees the object. */
int json_write(int fd, json_object *object);

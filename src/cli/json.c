#include "cli/json.h"

#include <string.h>

#include "base/cleanup.h"
#include "base/memory.h"
#include "base/system.h"
#include "base/utf8.h"

void json_add_number(json_object *object, const char *key, u64 number)
{
	json_object_object_add(object, key, json_object_new_uint64(number));
}

void json_add_bool(json_object *object, const char *key, bool value)
{
	json_object_object_add(object, key, json_object_new_boolean(value));
}

void json_add_string(json_object *object, const char *key, const char *string)
{
	if (string)
		json_object_object_add(object, key, json_object_new_string(string));
}

void json_append_text(json_object *array, const char *text)
{
	AUTO_FREE char *clean = utf8_clean(text, strlen(text));

	json_object_array_add(array, json_object_new_string(clean));
}

json_object *json_add_array(json_object *object, const char *key)
{
	json_object *array = json_object_new_array();

	json_object_object_add(object, key, array);
	return array;
}

json_object *json_append_object(json_object *array)
{
	json_object *object = json_object_new_object();

	json_object_array_add(array, object);
	return object;
}

int json_write(int fd, json_object *object)
{
	int style =
		JSON_C_TO_STRING_PRETTY | JSON_C_TO_STRING_SPACED | JSON_C_TO_STRING_NOSLASHESCAPE;
	AUTO_FREE char *text = must_format("%s\n", json_object_to_json_string_ext(object, style));

	json_object_put(object);
	return write_all(fd, text, strlen(text));
}

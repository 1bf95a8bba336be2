#include "base/json.h"

#include <string.h>

#include "base/cleanup.h"
#include "base/escape.h"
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

json_object *json_add_object(json_object *object, const char *key)
{
	json_object *inner = json_object_new_object();

	json_object_object_add(object, key, inner);
	return inner;
}

u64 json_number_at(json_object *object, const char *key)
{
	json_object *member = json_object_object_get(object, key);

	return json_object_is_type(member, json_type_int) ? json_object_get_uint64(member) : 0;
}

const char *json_string_at(json_object *object, const char *key)
{
	json_object *member = json_object_object_get(object, key);

	return json_object_is_type(member, json_type_string) ? json_object_get_string(member) :
							       NULL;
}

json_object *json_item(json_object *array, size_t index)
{
	return json_object_is_type(array, json_type_array) ?
		       json_object_array_get_idx(array, index) :
		       NULL;
}

bool json_is_valid(const char *text)
{
	json_tokener *tokener = must_have(json_tokener_new_ex(JSON_DEPTH));

	json_tokener_set_flags(tokener, JSON_TOKENER_STRICT);
	json_object_put(json_tokener_parse_ex(tokener, text, (int)strlen(text) + 1));

	bool valid = json_tokener_get_error(tokener) == json_tokener_success;

	json_tokener_free(tokener);
	return valid;
}

char *json_format(json_object *object)
{
	int style =
		JSON_C_TO_STRING_PRETTY | JSON_C_TO_STRING_SPACED | JSON_C_TO_STRING_NOSLASHESCAPE;
	char *text = NULL;
	size_t size;
	FILE *out = must_have(open_memstream(&text, &size));

	print_json(out, json_object_to_json_string_ext(object, style));
	fputc('\n', out);
	fclose(out);
	json_object_put(object);
	return must_have(text);
}

int json_write(int fd, json_object *object)
{
	AUTO_FREE char *text = json_format(object);

	return write_all(fd, text, strlen(text));
}

static void start_item(struct json_writer *writer, const char *key)
{
	if (writer->depth)
		fprintf(writer->out, "%s\n%*s", writer->has_items ? "," : "", 2 * writer->depth,
			"");
	if (key)
		fprintf(writer->out, "\"%s\": ", key);
	writer->has_items = true;
}

void json_open(struct json_writer *writer, const char *key, char bracket)
{
	start_item(writer, key);
	fputc(bracket, writer->out);
	writer->depth++;
	writer->has_items = false;
}

void json_close(struct json_writer *writer, char bracket)
{
	writer->depth--;
	if (TAKE(writer->has_items, true))
		fprintf(writer->out, "\n%*s", 2 * writer->depth, "");
	fprintf(writer->out, "%c%s", bracket, writer->depth ? "" : "\n");
}

void json_put_string(struct json_writer *writer, const char *key, const char *text)
{
	start_item(writer, key);
	print_json_string(writer->out, text);
}

void json_put_number(struct json_writer *writer, const char *key, u64 number)
{
	start_item(writer, key);
	fprintf(writer->out, "%llu", number);
}

void json_put(struct json_writer *writer, const char *key, const char *value)
{
	start_item(writer, key);
	fputs(value, writer->out);
}

/*
 * An adapter says where its values are with templates, such as "{self.host}:{self.port}". Between
 * the braces are paths, of which the first that leads anywhere counts: "{self._host|self.host}".
 *
 *   a path begins with        a parameter's name; `return`; or `0`, for `argument` below
 *   .name                     an attribute, unless that would run Python code
 *   [key]  [3]                an item of a dict, or of a tuple or a list
 *   <name>                    a header's value, in a sequence of tuples that begin with names
 *
 * A string or a number adds itself, a socket its peer's address, and anything else nothing.
 */
#pragma once

#include "bridge/base/objects.h"
#include "bridge/requests/sql.h"

struct scope {
	u64 frame;  /* whose parameters these are; 0 for a method that is written in C */
	void *self; /* of such a method */
	void *argument, *result;
	bool is_latin1; /* its strings are bytes in disguise, as WSGI's are */
};

/* Borrowed. NULL if it has no value. */
void *scope_parameter(u64 frame, u32 index);
/* The value of the template's first braces, or NULL. */
void *template_value(const struct scope *scope, const char *template);
/* Adds at most `most` bytes. */
void template_add(struct text *text, const struct scope *scope, const char *template, u32 most);

/* With no length unless it is a string or bytes. They last as long as the object does. */
struct characters_in_place characters_of(void *object);
bool characters_begin_with(void *object, const char *prefix);
/* Borrowed; or NULL. */
void *dict_item(void *dict, const char *key);

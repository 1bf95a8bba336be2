#include "requests/routes.h"

#include <ctype.h>
#include <string.h>

#include "base/cleanup.h"
#include "base/memory.h"
#include "trace/arguments.h"

#define DURATIONS_BYTES 1500 /* in one mark */
#define LONGEST_WORD 3	     /* that may have a digit, such as v2, or end in one, such as oauth2 */

struct route *routes_find(struct route **routes, const char *name)
{
	struct route *route;

	ROUTES_LOOK_UP(*routes, name, route);
	if (route)
		return route;
	route = must_allocate(sizeof(*route));
	route->name = must_copy(name);
	HASH_ADD_KEYPTR(hh, *routes, route->name, strlen(name), route);
	return route;
}

void routes_clear(struct route **routes)
{
	struct route *route = *routes;

	HASH_CLEAR(hh, *routes);
	while (route) {
		histogram_clear(&route->durations);
		free(route->name);
		free(TAKE(route, route->hh.next));
	}
}

void request_sums_add(struct request_sums *sums, const struct request_sums *more)
{
	sums->count += more->count;
	sums->total += more->total;
	for (u32 part = 0; part < PARTS; part++)
		sums->times[part] += more->times[part];
	for (u32 kind = 0; kind < LISTED_KINDS; kind++)
		sums->operations[kind] += more->operations[kind];
}

/* A number, an address for mail, or a token such as a UUID, a hash or a slug with a number in it.
 */
static bool is_id(const char *segment, size_t size)
{
	size_t digits = 0;

	for (size_t i = 0; i < size; i++)
		digits += !!isdigit((u8)segment[i]);
	if (size && digits == size)
		return true;
	return memchr(segment, '@', size) || size >= 32 || digits >= 3 ||
	       (digits && size > LONGEST_WORD &&
		!(digits == 1 && isdigit((u8)segment[size - 1]) && isalpha((u8)segment[size - 2])));
}

char *route_fold(const char *name)
{
	const char *at = name + strcspn(name, "/");
	char *folded = must_allocate(3 * strlen(name) + 1), *out = mempcpy(folded, name, at - name);

	for (size_t size; *at; at += 1 + size) {
		size = strcspn(at + 1, "/");
		out = is_id(at + 1, size) ? stpcpy(out, "/{id}") : mempcpy(out, at, 1 + size);
	}
	return folded;
}

static void add_sums(struct arguments *arguments, const struct route *route)
{
	char name[32];

	arguments_add_number(arguments, "count", route->durations.count);
	arguments_add_number(arguments, "errors", route->errors);
	arguments_add_number(arguments, "total_ns", route->usual.total);
	arguments_add_number(arguments, "max_ns", route->durations.max);
	for (u32 part = 0; part < PARTS; part++) {
		snprintf(name, sizeof(name), "%s_ns", part_names[part]);
		if (route->usual.times[part])
			arguments_add_number(arguments, name, route->usual.times[part]);
		if (part < LISTED_KINDS && route->usual.operations[part])
			arguments_add_number(arguments, part_names[part],
					     route->usual.operations[part]);
	}
}

void route_write(struct route *route, struct sink *sink, struct track *track, u64 time)
{
	u64 value;

	for (u32 at = 0, first = true, count = histogram_next(&route->durations, &at, &value);
	     count;) {
		CLEANUP(arguments_clear) struct arguments arguments = NO_ARGUMENTS;
		char durations[DURATIONS_BYTES + 64], *out = durations;

		for (; count && out < durations + DURATIONS_BYTES;
		     count = histogram_next(&route->durations, &at, &value))
			out += sprintf(out, " %llu:%u", value, count);
		arguments_add_text(&arguments, "route", route->name);
		if (TAKE(first, false))
			add_sums(&arguments, route);
		arguments_add_text(&arguments, "durations", durations + 1);
		sink->mark(sink, track,
			   &(struct instant){ time, CATEGORY_SERVING, MARK_ROUTE, arguments });
	}
	histogram_clear(&route->durations);
	route->errors = 0;
	route->usual = (struct request_sums){ 0 };
}

void routes_take_mark(struct route **routes, struct arguments arguments)
{
	const char *name = arguments_text(arguments, "route"),
		   *at = arguments_text(arguments, "durations");
	struct request_sums sums = { arguments_number(arguments, "count"),
				     arguments_number(arguments, "total_ns") };
	char key[32], *end;

	if (!name || !at)
		return;

	struct route *route = routes_find(routes, name);

	for (u64 value; (value = strtoull(at, &end, 10), *end == ':'); at = end)
		histogram_add_many(&route->durations, value, strtoul(end + 1, &end, 10));
	route->durations.max = MAX(route->durations.max, arguments_number(arguments, "max_ns"));
	route->errors += arguments_number(arguments, "errors");
	for (u32 part = 0; part < PARTS; part++) {
		snprintf(key, sizeof(key), "%s_ns", part_names[part]);
		sums.times[part] = arguments_number(arguments, key);
		if (part < LISTED_KINDS)
			sums.operations[part] = arguments_number(arguments, part_names[part]);
	}
	request_sums_add(&route->usual, &sums);
}

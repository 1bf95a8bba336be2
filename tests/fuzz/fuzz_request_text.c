/* A dialect and a width of character, and then text to read as SQL, a traceparent and a path. */
#include "bridge/requests/sql.h"
#include "fuzz.h"
#include "requests/routes.h"

static void check_statement(struct bytes rest, u8 choices)
{
	u32 width = (1 << choices % 4) / 2;
	AUTO_FREE void *aligned = memcpy(must_allocate(rest.size + 1), rest.at, rest.size);
	struct characters_in_place in = { aligned, rest.size / MAX(width, 1), width };
	struct text out = { 0 };

	sql_add_without_literals(&out, in, DIALECT_SQLITE + choices / 4 % 3);
	REQUIRE(out.length < TEXT_SIZE && !memchr(out.bytes, '\0', out.length));
	out.bytes[out.length] = '\0';

	/* A quote may be left only inside a quoted name. */
	const char *first = strpbrk((char *)out.bytes, "'\"`[");

	REQUIRE(!first || *first != '\'');
}

int LLVMFuzzerTestOneInput(const u8 *data, size_t size)
{
	struct bytes rest = { data, size };
	u8 choices = bytes_number(&rest, 1);

	check_statement(rest, choices);

	AUTO_FREE char *text = bytes_text(&rest);
	AUTO_FREE char *route = route_fold(text);
	struct trace_context context = traceparent_parse(text);

	REQUIRE(strlen(route) <= 3 * strlen(text));
	REQUIRE(!context.parent || (strstr(text, trace_id_text(&context).text) &&
				    strstr(text, span_id_text(context.parent).text)));
	return 0;
}

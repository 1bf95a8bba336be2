/* The text of requests: statements without their literals, traceparents, and folded paths. */
#include <string.h>

#include "base/cleanup.h"
#include "base/memory.h"
#include "bridge/requests/sql.h"
#include "requests/routes.h"
#include "unit.h"

static void test_literals_are_removed(void **state)
{
	static const struct {
		enum dialect dialect;
		const char *statement, *kept;
	} cases[] = {
		{ DIALECT_SQLITE, " select\n\t'a''b' ,x'4f', 1.5e-3, .5, 0x1F ",
		  "select ? ,x?, ?, ?, ?" },
		{ DIALECT_SQLITE, "select t1.c2, ?1, :n3 from t1",
		  "select t1.c2, ?1, :n3 from t1" },
		{ DIALECT_SQLITE, "select 'a\\', 'b'", "select ?, ?" },
		{ DIALECT_SQLITE, "select \"t\".\"c\", [it's], `b` from \"t\" where c = \"secret\"",
		  "select \"t\".\"c\", [it's], `b` from \"t\" where c = ?" },
		{ DIALECT_SQLITE, "select a is distinct from \"secret\"",
		  "select a is distinct from ?" },
		{ DIALECT_SQLITE, "select /* it's */ a -- 'secret\n, b", "select a , b" },
		{ DIALECT_POSTGRESQL, "select $1, $$it's$$, $a$ $b$ $a$, a$b$",
		  "select $1, ?, ?, a$b$" },
		{ DIALECT_POSTGRESQL, "select E'a\\'b', U&'d', b'1', \"it's\"",
		  "select ?, U&?, b?, \"it's\"" },
		{ DIALECT_POSTGRESQL, "select /* a /* b */ secret */ c", "select c" },
		{ DIALECT_POSTGRESQL, "select a[1], %(p_2)s, 1_000", "select a[?], %(p_2)s, ?" },
		{ DIALECT_MYSQL, "select \"a\", `it's`, _utf8'b' # c\n, 1--2",
		  "select ?, `it's`, _utf8? , ?--?" },
		{ DIALECT_MYSQL, "select 'a\\\\', b", "select ?, b" },
		/* The server's settings decide where these end. */
		{ DIALECT_MYSQL, "insert into t values ('a\\', secret ')", "insert" },
		{ DIALECT_POSTGRESQL, "select 'a\\', secret '", "select" },
		/* These never do. */
		{ DIALECT_SQLITE, "update t set a = 'secret", "update" },
		{ DIALECT_POSTGRESQL, "do $a$ secret $b$", "do" },
		{ DIALECT_POSTGRESQL, "/* secret", "" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct characters_in_place in = { cases[i].statement, strlen(cases[i].statement) };
		struct text out = { 0 };

		sql_add_without_literals(&out, in, cases[i].dialect);
		out.bytes[out.length] = '\0';
		assert_string_equal((char *)out.bytes, cases[i].kept);
	}
}

static void test_wide_characters(void **state)
{
	static const u16 statement[] = u"select 名 from t where a = '秘'";
	struct characters_in_place in = { statement, ARRAY_SIZE(statement) - 1, sizeof(u16) };
	struct text out = { 0 };

	sql_add_without_literals(&out, in, DIALECT_SQLITE);
	out.bytes[out.length] = '\0';
	assert_string_equal((char *)out.bytes, "select 名 from t where a = ?");
}

static void test_traceparent(void **state)
{
	struct trace_context context =
		traceparent_parse("00-0123456789abcdef00000000000000ff-00000000000000ab-01");

	assert_string_equal(trace_id_text(&context).text, "0123456789abcdef00000000000000ff");
	assert_int_equal(context.parent, 0xab);
	assert_int_equal(
		traceparent_parse("00-0123456789abcdef00000000000000ff-0x000000000000ab-01").parent,
		0);
	assert_int_equal(traceparent_parse("00-01").parent, 0);
}

static void test_ids_are_folded(void **state)
{
	static const char *const cases[][2] = {
		{ "GET /v2/orders/7/", "GET /v2/orders/{id}/" },
		{ "GET /u/6f1c2d3e-aaaa-4bbb-8ccc-0123456789ab/oauth2", "GET /u/{id}/oauth2" },
		{ "PUT /users/ann@example.com", "PUT /users/{id}" },
		{ "GET //", "GET //" },
		{ "task shop.send", "task shop.send" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		AUTO_FREE char *route = route_fold(cases[i][0]);

		assert_string_equal(route, cases[i][1]);
	}
}

static void test_the_rest_take_no_route_s_place(void **state)
{
	struct route *routes = NULL, *rest = routes_find(&routes, OTHER_ROUTES);

	for (u32 i = 0; i <= MAX_ROUTES; i++) {
		AUTO_FREE char *name = must_format("GET /%u", i);

		assert_int_equal(routes_find(&routes, name) == rest, i == MAX_ROUTES);
	}
	routes_clear(&routes);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_literals_are_removed),
		cmocka_unit_test(test_wide_characters),
		cmocka_unit_test(test_traceparent),
		cmocka_unit_test(test_ids_are_folded),
		cmocka_unit_test(test_the_rest_take_no_route_s_place),
	};

	return cmocka_run_group_tests_name("requests", tests, NULL, NULL);
}

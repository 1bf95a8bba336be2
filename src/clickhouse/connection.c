#include "clickhouse/connection.h"

#include <ctype.h>
#include <fcntl.h>
#include <stdarg.h>
#include <string.h>

#include "base/cleanup.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/system.h"
#include "base/utf8.h"
#include "trace/arguments.h"

#define DATABASE_QUERY "?database="
#define TIMEOUT_NS (300 * NS_PER_S)
#define FIRST_VERSION_WITH_ASYNC_INSERT 23
#define MOST_REPLY_BYTES (512 << 20)
#define MOST_ERROR_BYTES (1 << 20)
#define CREDENTIALS "Set CLICKHOUSE_USER, and CLICKHOUSE_PASSWORD or CLICKHOUSE_PASSWORD_FILE"

bool clickhouse_is_identifier(const char *name)
{
	size_t size = 0;

	while (isalnum((u8)name[size]) || name[size] == '_')
		size++;
	return size && size <= 64 && !name[size] && !isdigit((u8)*name);
}

char *clickhouse_database_of(const char *url)
{
	const char *query = strstr(url, DATABASE_QUERY);
	const char *name = query ? query + strlen(DATABASE_QUERY) : DEFAULT_DATABASE;

	return clickhouse_is_identifier(name) ? must_copy(name) : NULL;
}

static int add_credentials(struct http *http, struct error *error)
{
	const char *user = getenv("CLICKHOUSE_USER"), *password = getenv("CLICKHOUSE_PASSWORD");
	const char *path = getenv("CLICKHOUSE_PASSWORD_FILE");
	char stored[1024] = "";

	if (path && *path) {
		AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);

		if (fd < 0 || read_all(fd, stored, sizeof(stored) - 1) < 0)
			return error_set(error, -EINVAL,
					 "can't read CLICKHOUSE_PASSWORD_FILE: %s. Check it",
					 strerror(errno));
		stored[strcspn(stored, "\r\n")] = '\0';
		password = stored + (strncmp(stored, BYTE_ORDER_MARK, 3) ? 0 : 3);
	}
	password = password && *password ? password : NULL;
	user = user && *user ? user : password ? "default" : NULL;
	if ((user && http_add_header(http, "X-ClickHouse-User", user) < 0) ||
	    (password && http_add_header(http, "X-ClickHouse-Key", password) < 0))
		return error_set(error, -EINVAL,
				 "ClickHouse's user or password has a line break. Remove it");
	return 0;
}

int clickhouse_open(struct clickhouse *server, const char *url, struct error *error)
{
	const char *query = strstr(url, DATABASE_QUERY);

	*server = (struct clickhouse){
		NULL, must_format("%.*s", (int)(query ? query - url : (long)strlen(url)), url),
		clickhouse_database_of(url)
	};
	if (http_check_url(server->url, CREDENTIALS, error) < 0)
		return -EINVAL;
	if (!server->database)
		return error_set(error, -EINVAL,
				 "the address may end only with " DATABASE_QUERY
				 "NAME, of letters, digits and underscores. " CREDENTIALS);

	int result =
		http_open(&server->http, &(struct http_options){ .timeout = TIMEOUT_NS }, error);

	return result < 0 ? result : add_credentials(server->http, error);
}

void clickhouse_close(struct clickhouse *server)
{
	http_close(server->http);
	free(server->url);
	free(server->database);
}

/* It answers 500 for nearly any fault, passing or not, so all but a few are tried again. */
static int post(struct clickhouse *server, const char *query, struct http_request request,
		struct http_reply *reply, struct error *error)
{
	AUTO_FREE char *url = must_format("%s?%s", server->url, query);

	request.url = url;
	request.type = "text/plain";

	int result = http_post(server->http, server->url, &request, reply, error);
	long status = reply->status;

	server->retry_after = reply->retry_after;
	if (result < 0 || status == 200)
		return result;

	AUTO_FREE char *words = http_quote(server->http, reply->body, reply->size);
	bool is_refusal = status == 401 || status == 403 || status < 400;

	return error_set(error,
			 is_refusal					  ? SEND_REFUSED :
			 request.gzip && (status == 400 || status == 413) ? SEND_REJECTED :
									    SEND_AGAIN,
			 "%s answered %ld: %s. %s", server->url, status, words,
			 is_refusal ? "Check the address and the user's rights. " CREDENTIALS :
				      "See its log");
}

static int explain_nonsense(const struct clickhouse *server, struct error *error)
{
	return error_set(
		error, SEND_AGAIN,
		"%s answered, but not as ClickHouse does. Check the address; its HTTP port is usually 8123",
		server->url);
}

bool clickhouse_parse_rows(char *text, size_t size, clickhouse_row_fn *take, void *context)
{
	for (char *line = text, *end; line < text + size; line = end + 1) {
		if (!(end = memchr(line, '\n', text + size - line)))
			return false;
		*end = '\0';

		AUTO_JSON json_object *row = json_tokener_parse(line);

		if (!json_object_is_type(row, json_type_object))
			return false;
		take(context, row);
	}
	return true;
}

int clickhouse_run(struct clickhouse *server, clickhouse_row_fn *take, void *context,
		   struct error *error, const char *format, ...)
{
	CLEANUP(http_reply_clear) struct http_reply reply = { 0 };
	AUTO_FREE char *statement = NULL;
	va_list arguments;

	va_start(arguments, format);
	must_have(vasprintf(&statement, format, arguments) < 0 ? NULL : statement);
	va_end(arguments);

	AUTO_FREE char *whole = must_format("%s%s", statement, take ? " FORMAT JSONEachRow" : "");
	/* Or a fault in mid-reply would come with the status 200. */
	int result = post(
		server, take ? "wait_end_of_query=1" : "insert_distributed_sync=1",
		(struct http_request){ .body = whole, strlen(whole), .most = MOST_REPLY_BYTES },
		&reply, error);

	if (result >= 0 &&
	    (take ? !clickhouse_parse_rows(reply.body, reply.size, take, context) : !!reply.size))
		return explain_nonsense(server, error);
	return result;
}

int clickhouse_insert(struct clickhouse *server, const char *table, const char *rows, size_t size,
		      struct error *error)
{
	CLEANUP(http_reply_clear) struct http_reply reply = { 0 };
	bool is_async = server->batches && server->version >= FIRST_VERSION_WITH_ASYNC_INSERT;
	/* Even so, and on a cluster, the reply must wait until the rows have been stored. */
	AUTO_FREE char *query = must_format(
		"%sinsert_distributed_sync=1&query=INSERT%%20INTO%%20%s.%s%%20FORMAT%%20JSONEachRow",
		is_async ? "async_insert=1&wait_for_async_insert=1&" : "", server->database, table);
	int result = post(server, query,
			  (struct http_request){ .body = rows, size, true, MOST_ERROR_BYTES },
			  &reply, error);

	return result >= 0 && reply.size ? explain_nonsense(server, error) : result;
}

u64 clickhouse_number(json_object *value)
{
	return value ? strtoull(json_object_get_string(value), NULL, 10) : 0;
}

u64 clickhouse_number_at(json_object *row, const char *key)
{
	return clickhouse_number(json_object_object_get(row, key));
}

char *clickhouse_text_at(json_object *row, const char *key)
{
	const char *text = json_string_at(row, key) ?: "";

	return utf8_clean_within(text, strlen(text), MAX_ARGUMENT_BYTES);
}

void clickhouse_print_text(FILE *out, const char *text)
{
	fputs("unhex('", out);
	while (*text)
		fprintf(out, "%02X", (u8)*text++);
	fputs("')", out);
}

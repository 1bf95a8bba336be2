#include "bridge/requests/adapters.h"

#include "steps.h"

#define MOST_SHAPED_PARAMETERS 4

/* clang-format off */
/* NOLINTBEGIN(bugprone-macro-parentheses): a string that fills an array can't have them */
#define SQL(of) ADAPTER_OPERATION, OPERATION_SQL, DIALECT_##of
#define HTTP(role) role, OPERATION_HTTP
#define CACHE ADAPTER_OPERATION, OPERATION_CACHE
#define SOCKET ADAPTER_OPERATION, OPERATION_SOCKET

#define PSYCOPG .text = "{query}", .peer = "{self._pgconn.host}:{self._pgconn.port}"
#define PSYCOPG2 .in_c = true, .text = "{0}", .peer = "{self.connection.info.host}:{self.connection.info.port}"
#define ASYNCPG(query, connection) .text = query, \
	.peer = "{" connection "._addr[0]|" connection "._addr}:{" connection "._addr[1]}"
#define PYMYSQL .text = "{query}", .peer = "{self.connection.unix_socket|self.connection.host}:{self.connection.port}"
#define REDIS_SETTING(key) "{self.connection_pool._connection_kwargs[" key "]|self.connection_pool.connection_kwargs[" key "]}"
/* Only the command: keys are often a session's or a user's. */
#define REDIS(command) .text = command, .peer = REDIS_SETTING("host") ":" REDIS_SETTING("port")
#define HTTPX .text = "{request.method} {request.url._uri_reference.path}", \
	.peer = "{request.url._uri_reference.host}:{request.url._uri_reference.port}", \
	.traceparent = "{request.headers._list<traceparent>}"
#define WSGI .role = HTTP(ADAPTER_WSGI), .text = "{0[REQUEST_METHOD]} {0[SCRIPT_NAME]}{0[PATH_INFO]}", \
	.traceparent = "{0[HTTP_TRACEPARENT]}", .link = "{0[REMOTE_PORT]}"
#define GRPC .text = "gRPC {rpc_event.call_details.method}", \
	.traceparent = "{rpc_event.invocation_metadata<traceparent>}"
#define PEER_OF(transport) .peer = "{" transport "._extra[peername][0]}:{" transport "._extra[peername][1]}"
#define TRANSPORT PEER_OF("self._transport")
#define AIOHTTP_RESOURCE "return._route._resource"
/* NOLINTEND(bugprone-macro-parentheses) */

const struct adapter adapters[] = {
	[ADAPTER_UNDECIDED] = { .role = ADAPTER_UNDECIDED },
	[ADAPTER_WSGI] = { WSGI },
	[ADAPTER_ASGI] = { .role = HTTP(ADAPTER_ASGI), .text = "{0[method]} {0[path]}",
	  .traceparent = "{0[headers]<traceparent>}", .link = "{0[client][1]}" },
	/* grpc.aio is compiled, and keeps the method's name to itself. */
	[ADAPTER_GRPC_HANDLER] = { .role = ADAPTER_GRPC_HANDLER, OPERATION_TASK, .text = "gRPC {0.co_qualname|0.co_name}" },
	[ADAPTER_START_RESPONSE] = { .role = ADAPTER_START_RESPONSE, .status = "{0}" },
	[ADAPTER_SEND] = { .role = ADAPTER_SEND, .status = "{0[status]}" },
	[ADAPTER_BODY_CLOSE] = { .role = ADAPTER_BODY_CLOSE },
	[ADAPTER_BODY_NEXT] = { .role = ADAPTER_BODY_NEXT },

	/* Layers that are always inside another application, and so needn't be watched or followed. */
	{ "starlette.middleware.errors" }, { "starlette.middleware.exceptions" }, { "starlette._exception_handler" },
	{ "starlette.routing", "app" }, { "fastapi.routing", "app" }, { "fastapi.middleware.asyncexitstack" },

	/* Other requests. */
	{ "celery.app.trace", "trace_task", ADAPTER_REQUEST, OPERATION_TASK, .text = "task {request[task]}",
	  .traceparent = "{request[traceparent]}", .link = "{uuid}" },
	{ "celery.app.trace", "TraceInfo.handle_failure", ADAPTER_FAILURE },
	{ "aiohttp.web_protocol", "RequestHandler._handle_request", HTTP(ADAPTER_REQUEST),
	  .text = "{request._method} {request._message.path}", .traceparent = "{request._message.raw_headers<traceparent>}",
	  .link = "{request._transport_peername[1]}", .status = "{return[0]._status}" },
	{ "grpc._server", "_unary_response_in_pool", ADAPTER_REQUEST, OPERATION_TASK, GRPC },
	{ "grpc._server", "_stream_response_in_pool", ADAPTER_REQUEST, OPERATION_TASK, GRPC },
	{ "grpc._server", "_abort", ADAPTER_FAILURE },
	{ "bpftrace_py", "_begin_request", ADAPTER_SPAN_BEGIN, OPERATION_TASK, .text = "{name}" },
	{ "bpftrace_py", "_end_request", ADAPTER_SPAN_END },

	/* Routes. */
	{ "django.core.handlers.base", "BaseHandler.resolve_request", ADAPTER_ROUTE, .text = "{return.route}" },
	{ "werkzeug.routing.map", "MapAdapter.match", ADAPTER_ROUTE, .text = "{return[0].rule}" },
	{ "werkzeug.middleware.dispatcher", "DispatcherMiddleware.__call__", WSGI, .mount = "{script}" },
	{ "starlette.routing", "Route.handle", ADAPTER_ROUTE, .text = "{self.path}" },
	{ "starlette.routing", "Mount.handle", ADAPTER_ROUTE_PREFIX, .text = "{self.path}" },
	{ "starlette.staticfiles", "StaticFiles.get_response", ADAPTER_ROUTE, .text = "/*" },
	{ "aiohttp.web_urldispatcher", "UrlDispatcher.resolve", ADAPTER_ROUTE,
	  .text = "{" AIOHTTP_RESOURCE "._formatter|" AIOHTTP_RESOURCE "._path}" },

	/* Queries. */
	{ "_sqlite3", "Cursor.execute", SQL(SQLITE), true, "{0}" },
	{ "_sqlite3", "Cursor.executemany", SQL(SQLITE), true, "{0}" },
	{ "_sqlite3", "Cursor.executescript", SQL(SQLITE), true, "{0}" },
	{ "_sqlite3", "Connection.execute", SQL(SQLITE), true, "{0}" },
	{ "_sqlite3", "Connection.executemany", SQL(SQLITE), true, "{0}" },
	{ "_sqlite3", "Connection.executescript", SQL(SQLITE), true, "{0}" },
	{ "_sqlite3", "Cursor.fetchall", ADAPTER_FETCH, .in_c = true },
	{ "_sqlite3", "Cursor.fetchmany", ADAPTER_FETCH, .in_c = true },
	{ "_sqlite3", "Cursor.fetchone", ADAPTER_FETCH, .in_c = true },
	{ "_sqlite3", "Cursor.__next__", ADAPTER_FETCH, .in_c = true },
	{ "_sqlite3", "Connection.commit", SQL(NONE), true, "COMMIT" },
	{ "psycopg2._psycopg", "cursor.execute", SQL(POSTGRESQL), PSYCOPG2 },
	{ "psycopg2._psycopg", "cursor.executemany", SQL(POSTGRESQL), PSYCOPG2 },
	{ "psycopg2._psycopg", "connection.commit", SQL(NONE), true, "COMMIT", "{self.info.host}:{self.info.port}" },
	{ "psycopg.cursor", "Cursor.execute", SQL(POSTGRESQL), PSYCOPG },
	{ "psycopg.cursor", "Cursor.executemany", SQL(POSTGRESQL), PSYCOPG },
	{ "psycopg.cursor_async", "AsyncCursor.execute", SQL(POSTGRESQL), PSYCOPG },
	{ "psycopg.cursor_async", "AsyncCursor.executemany", SQL(POSTGRESQL), PSYCOPG },
	{ "psycopg.connection", "Connection.commit", SQL(NONE), false, "COMMIT", "{self.pgconn.host}:{self.pgconn.port}" },
	{ "psycopg.connection_async", "AsyncConnection.commit", SQL(NONE), false, "COMMIT", "{self.pgconn.host}:{self.pgconn.port}" },
	{ "asyncpg.connection", "Connection.execute", SQL(POSTGRESQL), ASYNCPG("{query}", "self") },
	{ "asyncpg.connection", "Connection._execute", SQL(POSTGRESQL), ASYNCPG("{query}", "self") },
	{ "asyncpg.connection", "Connection._executemany", SQL(POSTGRESQL), ASYNCPG("{query}", "self") },
	{ "asyncpg.prepared_stmt", "PreparedStatement.__do_execute", SQL(POSTGRESQL), ASYNCPG("{self._query}", "self._connection") },
	{ "pymysql.cursors", "Cursor.execute", SQL(MYSQL), PYMYSQL },
	{ "pymysql.cursors", "Cursor.executemany", SQL(MYSQL), PYMYSQL },
	{ "pymysql.connections", "Connection.commit", SQL(NONE), false, "COMMIT", "{self.unix_socket|self.host}:{self.port}" },

	/* Outgoing calls. urllib and requests go through http.client. */
	{ "http.client", "HTTPConnection.putrequest", HTTP(ADAPTER_OPERATION_BEGIN), .text = "{method} {url}",
	  .peer = "{self._dns_host|self.host}:{self.port}" },
	{ "http.client", "HTTPConnection.putheader", ADAPTER_OPERATION_HEADER, .text = "{header}", .traceparent = "{values[0]}" },
	{ "http.client", "HTTPConnection.getresponse", ADAPTER_OPERATION_END },
	{ "http.client", "HTTPConnection.close", ADAPTER_OPERATION_END },
	{ "httpx._client", "Client.send", HTTP(ADAPTER_OPERATION), HTTPX },
	{ "httpx._client", "AsyncClient.send", HTTP(ADAPTER_OPERATION), HTTPX },
	{ "httpcore._async.http11", "AsyncHTTP11Connection.handle_async_request", ADAPTER_DETAIL,
	  .link = "{self._network_stream._stream._transport._extra[sockname][1]}" },
	{ "aiohttp.client", "ClientSession._request", HTTP(ADAPTER_OPERATION), .text = "{method} {str_or_url._path|str_or_url}" },
	{ "aiohttp.client_reqrep", "ClientRequest.send", ADAPTER_DETAIL, .peer = "{self.url._netloc}",
	  .link = "{conn._protocol.transport._extra[sockname][1]}" },
	{ "redis.client", "Redis.execute_command", CACHE, REDIS("{args[0]}") },
	{ "redis.client", "Pipeline.execute", CACHE, REDIS("PIPELINE") },
	{ "redis.asyncio.client", "Redis.execute_command", CACHE, REDIS("{args[0]}") },
	{ "redis.asyncio.client", "Pipeline.execute", CACHE, REDIS("PIPELINE") },
	{ "celery.app.amqp", "send_task_message", ADAPTER_OPERATION, OPERATION_TASK, .text = "{name}",
	  .link = "{message[0][id]}" },

	/* Awaits. */
	{ "asyncio.streams", "StreamReader._wait_for_data", SOCKET, TRANSPORT },
	{ "aiohttp.streams", "StreamReader._wait", SOCKET, PEER_OF("self._protocol.transport") },
	{ "anyio._backends._asyncio", "SocketStream.receive", SOCKET, TRANSPORT },
	{ "asyncio.selector_events", "BaseSelectorEventLoop.sock_recv", SOCKET, .peer = "{sock}" },
	{ "asyncio.selector_events", "BaseSelectorEventLoop.sock_recv_into", SOCKET, .peer = "{sock}" },
	{ "gevent._socketcommon", "SocketMixin.recv", SOCKET, .peer = "{self._sock}" },
	{ "gevent._socketcommon", "SocketMixin.recv_into", SOCKET, .peer = "{self._sock}" },
	{ "gevent.ssl", "SSLSocket.read", SOCKET, .peer = "{self._sock}" },
	{ "asyncio.locks", "Lock.acquire", ADAPTER_OPERATION, OPERATION_LOCK },
	{ "asyncio.locks", "Semaphore.acquire", ADAPTER_OPERATION, OPERATION_LOCK },
	{ "asyncio.tasks", "sleep", ADAPTER_OPERATION, OPERATION_SLEEP, .text = "{delay}" },
	{ "trio._timeouts", "sleep", ADAPTER_OPERATION, OPERATION_SLEEP, .text = "{seconds}" },
	{ "gevent.hub", "sleep", ADAPTER_OPERATION, OPERATION_SLEEP, .text = "{seconds}" },

	/* What takes work to another thread without its context. */
	{ "threading", "Thread.start", ADAPTER_ASSIGN },
	{ "threading", "Thread._bootstrap_inner", ADAPTER_RUN },
	{ "concurrent.futures.thread", "_WorkItem.__init__", ADAPTER_ASSIGN },
	{ "concurrent.futures.thread", "_WorkItem.run", ADAPTER_RUN },
	{ "concurrent.futures.thread", "_worker", ADAPTER_POOL },
	{ "multiprocessing.pool", "worker", ADAPTER_POOL },
	{ "anyio._backends._asyncio", "WorkerThread.run", ADAPTER_POOL },
	{ "asyncio.events", "Handle._run", ADAPTER_CALLBACKS },

	/* Queues of work. A LifoQueue, which has a _put() of its own, is usually a pool of connections. */
	{ "queue", "Queue._put", ADAPTER_ENQUEUE },
	{ "queue", "PriorityQueue._put", ADAPTER_ENQUEUE },
	{ "queue", "Queue.get", ADAPTER_DEQUEUE },
	{ "_queue", "SimpleQueue.put", ADAPTER_ENQUEUE, .in_c = true },
	{ "_queue", "SimpleQueue.put_nowait", ADAPTER_ENQUEUE, .in_c = true },
	{ "_queue", "SimpleQueue.get", ADAPTER_DEQUEUE, .in_c = true },
	{ "_queue", "SimpleQueue.get_nowait", ADAPTER_DEQUEUE, .in_c = true },
	{ "asyncio.queues", "Queue._put", ADAPTER_ENQUEUE },
	{ "asyncio.queues", "PriorityQueue._put", ADAPTER_ENQUEUE },
	{ "asyncio.queues", "Queue.get", ADAPTER_DEQUEUE, .on_loop = true },
	{ "asyncio.queues", "Queue.get_nowait", ADAPTER_DEQUEUE, .on_loop = true },
};
/* clang-format on */

const u32 adapter_count = ARRAY_SIZE(adapters);

static bool text_is_from(const struct text *text, u32 start, const char *string)
{
	while (start < text->length && text->bytes[start] == (u8)*string) {
		start++;
		string++;
	}
	return start == text->length && !*string;
}

static u32 plain_name_start(const struct text *name)
{
	u32 start = name->length;

	while (start && name->bytes[start - 1] != '.')
		start--;
	return start;
}

static bool matches(const struct adapter *adapter, const struct function *function, u32 plain)
{
	const struct text *name = &function->texts[TEXT_NAME];
	const char *method = adapter->function;

	if (adapter->in_c || !text_is_from(&function->texts[TEXT_MODULE], 0, adapter->module))
		return false;
	if (!*method)
		return true;
	for (const char *at = method; *at; at++)
		method = *at == '.' ? at + 1 : method;
	/* Before 3.11 a function's class may be unknown. */
	if (method != adapter->function && plain)
		return text_is_from(name, 0, adapter->function);
	return (method == adapter->function || python.minor < 11) &&
	       text_is_from(name, plain, method);
}

static u8 find_by_shape(const struct text *name, u32 plain, long parameters, long flags)
{
	if (parameters == 1 && !(flags & CO_AWAITS) && text_is_from(name, plain, "close"))
		return ADAPTER_BODY_CLOSE;
	if (parameters == 1 && !(flags & CO_AWAITS))
		return text_is_from(name, plain, flags & CO_SUSPENDS ? "__iter__" : "__next__") ?
			       ADAPTER_UNDECIDED :
			       ADAPTER_NONE;
	return parameters && parameters <= MOST_SHAPED_PARAMETERS ? ADAPTER_UNDECIDED :
								    ADAPTER_NONE;
}

union code_facts adapters_find(const struct function *function, void *code)
{
	const struct text *name = &function->texts[TEXT_NAME];
	long flags = code_flags(OWN_MEMORY, (u64)code),
	     parameters = object_number(code, "co_argcount");
	u32 plain = plain_name_start(name);
	union code_facts facts = { 0 };

	facts.shows_awaits = flags & CO_AWAITS && function->origin == ORIGIN_USER;
	for (u32 i = ADAPTER_REQUEST; i < adapter_count && !facts.adapter; i++)
		facts.adapter = matches(&adapters[i], function, plain) ? i : 0;
	if (facts.adapter && !adapters[facts.adapter].role)
		return (union code_facts){ 0 };
	if (!facts.adapter && function->origin != ORIGIN_CORE)
		facts.adapter = find_by_shape(name, plain, parameters, flags);
	facts.parameters = facts.adapter ? MIN(parameters, MOST_SHAPED_PARAMETERS) : 0;
	return facts;
}

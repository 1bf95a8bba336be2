#include "report/web_server.h"

#include <microhttpd.h>
#include <signal.h>
#include <string.h>

#include "base/cleanup.h"
#include "base/library.h"

#define LIBRARY "libmicrohttpd.so.12"
#define EACH_FUNCTION(f)                                                                          \
	f(MHD_start_daemon) f(MHD_stop_daemon) f(MHD_create_response_from_buffer)                 \
		f(MHD_create_response_from_fd64) f(MHD_add_response_header) f(MHD_queue_response) \
			f(MHD_destroy_response) f(MHD_get_connection_info)                        \
				f(MHD_lookup_connection_value)
#define IDLE_SECONDS 60U
#define MOST_CONNECTIONS 64U

struct server {
	const struct web_handler *handler;
	EACH_FUNCTION(LIBRARY_MEMBER)
};

int web_listen(const struct sockaddr *address, socklen_t size)
{
	AUTO_CLOSE int fd =
		socket(address->sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

	if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ true }, sizeof(int)) < 0 ||
	    bind(fd, address, size) < 0 || listen(fd, SOMAXCONN) < 0)
		return error_errno();
	return TAKE_FD(fd);
}

static enum MHD_Result handle(void *context, struct MHD_Connection *connection, const char *url,
			      const char *method, const char *version, const char *data,
			      size_t *size, void **state)
{
	const struct server *server = context;
	const union MHD_ConnectionInfo *peer =
		server->MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CLIENT_ADDRESS);
	struct web_request request = { strcmp(method, "GET") != 0 ? "" : url,
				       server->MHD_lookup_connection_value(connection,
									   MHD_HEADER_KIND, "Host"),
				       peer ? peer->client_addr : NULL };
	struct web_reply reply = server->handler->reply(server->handler->context, &request);
	struct MHD_Response *response =
		reply.fd >= 0 ? server->MHD_create_response_from_fd64(lseek(reply.fd, 0, SEEK_END),
								      reply.fd) :
				server->MHD_create_response_from_buffer(strlen(reply.text),
									(void *)reply.text,
									MHD_RESPMEM_PERSISTENT);

	if (!response)
		return MHD_NO;
	server->MHD_add_response_header(response, "Content-Type", reply.type);
	server->MHD_add_response_header(response, "Cache-Control", "no-store");
	server->MHD_add_response_header(response, "Referrer-Policy", "no-referrer");
	if (reply.location)
		server->MHD_add_response_header(response, "Location", reply.location);

	enum MHD_Result result = server->MHD_queue_response(connection, reply.status, response);

	server->MHD_destroy_response(response);
	return result;
}

int web_serve(int listener, const struct web_handler *handler, struct error *error)
{
	struct server server = { handler };
	sigset_t signals;

	if (!LIBRARY_LOAD(&server, LIBRARY, EACH_FUNCTION))
		return error_set(error, -ENOENT,
				 "serving needs " LIBRARY ". Install libmicrohttpd");
	sigemptyset(&signals);
	sigaddset(&signals, SIGINT);
	sigaddset(&signals, SIGTERM);
	sigprocmask(SIG_BLOCK, &signals, NULL);

	struct MHD_Daemon *daemon = server.MHD_start_daemon(
		MHD_USE_AUTO_INTERNAL_THREAD, 0, NULL, NULL, handle, &server,
		MHD_OPTION_LISTEN_SOCKET, listener, MHD_OPTION_CONNECTION_TIMEOUT, IDLE_SECONDS,
		MHD_OPTION_CONNECTION_LIMIT, MOST_CONNECTIONS, MHD_OPTION_END);

	if (!daemon)
		return error_set(error, -EIO,
				 "can't start the server. Check the limits on tasks and files");
	if (handler->on_start)
		handler->on_start(handler->context);
	TEMP_FAILURE_RETRY(sigwaitinfo(&signals, NULL));
	server.MHD_stop_daemon(daemon);
	return 0;
}

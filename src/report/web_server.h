/* A small server for GET requests, on libmicrohttpd. */
#pragma once

#include <sys/socket.h>

#include "base/error.h"

struct web_request {
	const char *path, *host; /* the second is its Host header, or NULL */
	const struct sockaddr *peer;
};

struct web_reply {
	unsigned status;
	const char *type;
	int fd;		      /* the body, which is then the server's to close; or -1 */
	const char *text;     /* otherwise; it must outlast the server */
	const char *location; /* or NULL */
};

struct web_handler {
	struct web_reply (*reply)(void *context, const struct web_request *request);
	void *context;
	void (*on_start)(void *context); /* may be NULL */
};

/* Returns a listening socket. */
int web_listen(const struct sockaddr *address, socklen_t size);
/* Serves on one thread, until SIGINT or SIGTERM. Takes over the socket. */
int web_serve(int listener, const struct web_handler *handler, struct error *error);

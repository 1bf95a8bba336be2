#include "export/metrics_server.h"

#include <fcntl.h>
#include <netdb.h>
#include <string.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "base/memory.h"
#include "base/system.h"
#include "report/web_server.h"

#define STALE_NS (60 * NS_PER_S) /* the daemon writes it every few seconds */

static struct web_reply reply(void *context, const struct web_request *request)
{
	AUTO_CLOSE int fd = open(context, O_RDONLY | O_CLOEXEC);
	struct stat file;

	if (!strcmp(request->path, "/healthz"))
		return (struct web_reply){ 200, "text/plain", -1, "ok\n" };
	if (strcmp(request->path, "/metrics") != 0)
		return (struct web_reply){ 404, "text/plain", -1,
					   "Not found. Ask for /metrics.\n" };
	if (fstat(fd, &file) < 0 || ns_of(file.st_mtim) + STALE_NS < clock_ns(CLOCK_REALTIME))
		return (struct web_reply){ 503, "text/plain", -1, "The daemon isn't running.\n" };
	return (struct web_reply){ 200, "text/plain; version=0.0.4; charset=utf-8", TAKE_FD(fd) };
}

static int listen_at(const char *host, const char *port)
{
	const struct addrinfo hints = { AI_NUMERICHOST | AI_NUMERICSERV,
					.ai_socktype = SOCK_STREAM };
	struct addrinfo *found;

	if (getaddrinfo(host, port, &hints, &found))
		return -EINVAL;

	int fd = web_listen(found->ai_addr, found->ai_addrlen);

	freeaddrinfo(found);
	return fd;
}

int metrics_serve(const char *path, const char *address, struct error *error)
{
	const char *colon = strrchr(address, ':');
	int brackets = *address == '[' && colon && colon[-1] == ']';
	AUTO_FREE char *host = must_format(
		"%.*s", colon ? (int)(colon - address) - 2 * brackets : 0, address + brackets);
	int listener = colon && colon[1] ? listen_at(*host ? host : "::", colon + 1) : -EINVAL;

	if (listener == -EAFNOSUPPORT && !*host)
		listener = listen_at("0.0.0.0", colon + 1);
	if (listener < 0)
		return error_set(
			error, listener,
			"can't listen on %s: %s. Give --listen a free port, as in 10.0.0.1:9464, or :9464 for every address",
			address, strerror(-listener));
	say("serving %s on %s", path, address);
	return web_serve(listener, &(struct web_handler){ reply, (void *)path }, error);
}

/*
 * Other users of this host can reach loopback, and so can any web page, by DNS rebinding. So the
 * URL has a secret path. The page embeds the UI, which then needs no access to this server.
 * Only the browser can tell whether it reaches the UI, so the page is what turns to our own report.
 *
 * Anyone can read a browser's command line, so the browser that we start gets a login URL instead.
 * That redirects to the secret path, once, and only on a connection that our own user made.
 */
#include "report/view.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <pwd.h>
#include <spawn.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>

#include "base/cleanup.h"
#include "base/embed.h"
#include "base/memory.h"
#include "profile/printer.h"
#include "report/web_server.h"

#define USUAL_PORT 9001
#define UI_PATH "ui/"

EMBED(view_script, "src/report/assets/view.js");

struct server {
	const struct input *input;
	const struct view_report *report;
	int report_file; /* -1 until it is asked for */
	int ui_folder;	 /* or -1 */
	int port;
	char secret_path[40];
	char login_path[40]; /* empty once used, or if no browser was started */
	char *page;
	bool has_browser;
};

static char *write_page(const char *path, const char *ui)
{
	char *page = NULL;
	size_t size;
	FILE *out = must_have(open_memstream(&page, &size));

	fputs("<!doctype html>\n<meta charset=utf-8><meta name=referrer content=no-referrer><title>",
	      out);
	print_xml(out, basename(path));
	fputs("</title>\n<a href=report.html style='position:fixed;z-index:1;right:1em;bottom:.3em;font:12px sans-serif'>Flame graph and tables</a>\n"
	      "<iframe allow=clipboard-write style='position:fixed;inset:0;width:100%;height:100%;border:0' src='",
	      out);
	print_xml(out, ui);
	fprintf(out, "'></iframe>\n<script>\n%s</script>\n", view_script);
	fclose(out);
	return page;
}

/* Whether the other end of a connection to us is a socket of our own user's. */
static bool is_own_connection(const struct sockaddr_in *peer, int port)
{
	AUTO_FCLOSE FILE *sockets = fopen("/proc/self/net/tcp", "re");
	/* State 01 is established. A socket that has been closed is listed as root's. */
	AUTO_FREE char *wanted = must_format(": %08X:%04X %08X:%04X 01 ", peer->sin_addr.s_addr,
					     ntohs(peer->sin_port), htonl(INADDR_LOOPBACK), port);
	char line[256], uid[16];

	while (sockets && fgets(line, sizeof(line), sockets)) {
		const char *found = strstr(line, wanted);

		if (found && sscanf(found + strlen(wanted), "%*s %*s %*s %15s", uid) == 1)
			return strtoul(uid, NULL, 10) == geteuid();
	}
	return false;
}

static bool is_login(const struct server *server, const struct web_request *request)
{
	const char *host = request->host;
	AUTO_FREE char *name = host ? must_have(strndup(host, strcspn(host, ":"))) : NULL;

	/* Any other Host means that a web page in our user's browser sent the request. */
	return *server->login_path && !strcmp(request->path, server->login_path) && request->peer &&
	       name && (!strcmp(name, "127.0.0.1") || !strcmp(name, "localhost")) &&
	       is_own_connection((const struct sockaddr_in *)request->peer, server->port);
}

static const char *type_of(const char *name)
{
	static const char *const types[][2] = {
		{ ".html", "text/html" },    { ".js", "text/javascript" },
		{ ".css", "text/css" },	     { ".wasm", "application/wasm" },
		{ ".svg", "image/svg+xml" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(types); i++) {
		if (!strcmp(strrchr(name, '.') ?: "", types[i][0]))
			return types[i][1];
	}
	return "application/octet-stream";
}

static int open_ui_file(int folder, const char *name)
{
	AUTO_CLOSE int fd = *name == '/' || strstr(name, "..") ?
				    -1 :
				    openat(folder, name, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	struct stat file;

	return fstat(fd, &file) < 0 || !S_ISREG(file.st_mode) ? -1 : TAKE_FD(fd);
}

static int open_report(struct server *server)
{
	if (server->report_file < 0) {
		server->report_file = memfd_create("report", MFD_CLOEXEC);
		if (server->report->write(server->report->context, server->report_file) < 0)
			close_fd(&server->report_file);
	}
	return fcntl(server->report_file, F_DUPFD_CLOEXEC, 0);
}

static int open_named(struct server *server, const char *name)
{
	if (!strcmp(name, "trace"))
		return input_open(server->input);
	if (!strcmp(name, "report.html"))
		return open_report(server);
	return strncmp(name, UI_PATH, strlen(UI_PATH)) != 0 ?
		       -1 :
		       open_ui_file(server->ui_folder, name + strlen(UI_PATH));
}

static struct web_reply reply(void *context, const struct web_request *request)
{
	struct server *server = context;
	size_t length = strlen(server->secret_path);
	const char *name = strncmp(request->path, server->secret_path, length) != 0 ?
				   "none" :
				   request->path + length;
	int fd = open_named(server, name);

	if (fd >= 0)
		return (struct web_reply){ 200, type_of(name), fd };
	if (!*name)
		return (struct web_reply){ 200, "text/html", -1, server->page };
	if (!is_login(server, request))
		return (struct web_reply){
			404, "text/plain", -1,
			"Not found. Use the whole address that bpftrace-py printed.\n"
		};
	*server->login_path = '\0';
	return (struct web_reply){ 303, "text/plain", -1, "", server->secret_path };
}

/* Sets *port to the port that was bound. */
static int listen_on_loopback(int *port)
{
	struct sockaddr_in address = { AF_INET, htons(*port), { htonl(INADDR_LOOPBACK) } };
	int fd = web_listen((struct sockaddr *)&address, sizeof(address));

	if (fd >= 0 &&
	    !getsockname(fd, (struct sockaddr *)&address, &(socklen_t){ sizeof(address) }))
		*port = ntohs(address.sin_port);
	return fd;
}

static bool is_set(const char *variable)
{
	const char *value = getenv(variable);

	return value && *value;
}

static bool open_browser(char *url)
{
	char *chosen = getenv("BROWSER");
	char *words[] = { chosen && *chosen ? chosen : "xdg-open", url, NULL };
	pid_t pid;

	return (is_set("BROWSER") || is_set("DISPLAY") || is_set("WAYLAND_DISPLAY")) &&
	       !posix_spawnp(&pid, words[0], NULL, NULL, words, environ);
}

static void print_tunnel(int port)
{
	const struct passwd *user = getpwuid(getuid());
	const char *name = getenv("SUDO_USER") ? getenv("SUDO_USER") :
			   user		       ? user->pw_name :
						 "USER";
	char host[256] = "";

	gethostname(host, sizeof(host) - 1);
	say("to open it from another machine, first run there: ssh -N -L %d:127.0.0.1:%d %s@%s",
	    port, port, name, host);
}

static void announce(void *context)
{
	const struct server *server = context;

	say("serving %s until Ctrl-C, at:", server->input->path);
	printf("http://127.0.0.1:%d%s\n", server->port, server->secret_path);
	fflush(stdout);
	if (!server->has_browser)
		print_tunnel(server->port);
}

static int serve(struct server *server, int listener, bool no_open, struct error *error)
{
	AUTO_FREE char *login_url =
		must_format("http://127.0.0.1:%d%s", server->port, server->login_path);

	server->has_browser =
		!no_open && open_browser(login_url); /* before our signals are blocked */
	if (!server->has_browser)
		*server->login_path = '\0';

	int result = web_serve(listener, &(struct web_handler){ reply, server, announce }, error);

	close_fd(&server->report_file);
	return result;
}

bool view_is_url(const char *ui)
{
	return !strncmp(ui, "http://", 7) || !strncmp(ui, "https://", 8);
}

int view_serve(const struct input *input, const struct view_options *options,
	       const struct view_report *report, struct error *error)
{
	bool is_url = view_is_url(options->ui);
	AUTO_CLOSE int folder = is_url ? -1 : open(options->ui, O_PATH | O_DIRECTORY | O_CLOEXEC);
	AUTO_FREE char *page = write_page(input->path, is_url ? options->ui : UI_PATH "index.html");
	struct server server = { input, report, -1, folder, .page = page };
	int port = options->port < 0 ? USUAL_PORT : options->port;
	u64 secret[3];

	if (getrandom(secret, sizeof(secret), 0) < 0)
		return error_set(error, error_errno(),
				 "can't make a secret address: %s. Allow getrandom",
				 strerror(errno));
	snprintf(server.secret_path, sizeof(server.secret_path), "/%016llx%016llx/", secret[0],
		 secret[1]);
	snprintf(server.login_path, sizeof(server.login_path), "/open-%016llx", secret[2]);

	int listener = listen_on_loopback(&port);

	if (listener == -EADDRINUSE && options->port < 0) {
		port = 0;
		listener = listen_on_loopback(&port);
	}
	if (listener < 0)
		return error_set(error, listener,
				 "can't listen on port %d: %s. Choose another with --port", port,
				 strerror(-listener));
	server.port = port;
	return serve(&server, listener, options->no_open, error);
}

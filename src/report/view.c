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
#include <microhttpd.h>
#include <pwd.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>

#include "base/cleanup.h"
#include "base/embed.h"
#include "base/library.h"
#include "base/memory.h"
#include "profile/printer.h"

#define USUAL_PORT 9001
#define UI_PATH "ui/"
#define LIBRARY "libmicrohttpd.so.12"

EMBED(view_script, "src/report/assets/view.js");

#define EACH_FUNCTION(f)                                                                          \
	f(MHD_start_daemon) f(MHD_stop_daemon) f(MHD_create_response_from_buffer)                 \
		f(MHD_create_response_from_fd64) f(MHD_add_response_header) f(MHD_queue_response) \
			f(MHD_destroy_response) f(MHD_get_connection_info)                        \
				f(MHD_lookup_connection_value)

struct server {
	const struct input *input;
	const struct view_report *report;
	int report_file; /* -1 until it is asked for */
	int ui_folder;	 /* or -1 */
	int port;
	char secret_path[40];
	char login_path[40]; /* empty once used, or if no browser was started */
	char *page;
	EACH_FUNCTION(LIBRARY_MEMBER)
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

static bool is_login(const struct server *server, struct MHD_Connection *connection,
		     const char *url)
{
	const union MHD_ConnectionInfo *peer =
		server->MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CLIENT_ADDRESS);
	const char *host = server->MHD_lookup_connection_value(connection, MHD_HEADER_KIND, "Host");
	AUTO_FREE char *name = host ? must_have(strndup(host, strcspn(host, ":"))) : NULL;

	/* Any other Host means that a web page in our user's browser sent the request. */
	return *server->login_path && !strcmp(url, server->login_path) && peer && name &&
	       (!strcmp(name, "127.0.0.1") || !strcmp(name, "localhost")) &&
	       is_own_connection((const struct sockaddr_in *)peer->client_addr, server->port);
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

static enum MHD_Result handle_request(void *context, struct MHD_Connection *connection,
				      const char *url, const char *method, const char *version,
				      const char *data, size_t *size, void **state)
{
	struct server *server = context;
	bool login = is_login(server, connection, url);
	size_t length = strlen(server->secret_path);
	const char *name = !strcmp(method, "GET") && !strncmp(url, server->secret_path, length) ?
				   url + length :
				   "none";
	int fd = open_named(server, name);
	char *text = *name ? "Not found. Use the whole address that bpftrace-py printed.\n" :
			     server->page;
	struct MHD_Response *response =
		fd >= 0 ? server->MHD_create_response_from_fd64(lseek(fd, 0, SEEK_END), fd) :
			  server->MHD_create_response_from_buffer(strlen(text), text,
								  MHD_RESPMEM_PERSISTENT);

	if (!response)
		return MHD_NO;
	server->MHD_add_response_header(response, "Content-Type",
					fd >= 0 ? type_of(name) : "text/html");
	server->MHD_add_response_header(response, "Cache-Control", "no-store");
	server->MHD_add_response_header(response, "Referrer-Policy", "no-referrer");
	if (login) {
		*server->login_path = '\0';
		server->MHD_add_response_header(response, "Location", server->secret_path);
	}

	enum MHD_Result result = server->MHD_queue_response(connection,
							    login	      ? MHD_HTTP_SEE_OTHER :
							    fd >= 0 || !*name ? MHD_HTTP_OK :
										MHD_HTTP_NOT_FOUND,
							    response);

	server->MHD_destroy_response(response);
	return result;
}

/* Sets *port to the port that was bound. */
static int listen_on_loopback(int *port)
{
	AUTO_CLOSE int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	struct sockaddr_in address = { AF_INET, htons(*port), { htonl(INADDR_LOOPBACK) } };

	if (setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ true }, sizeof(int)) < 0 ||
	    bind(fd, (struct sockaddr *)&address, sizeof(address)) < 0 ||
	    listen(fd, SOMAXCONN) < 0 ||
	    getsockname(fd, (struct sockaddr *)&address, &(socklen_t){ sizeof(address) }) < 0)
		return error_errno();
	*port = ntohs(address.sin_port);
	return TAKE_FD(fd);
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

static int serve(struct server *server, int listener, bool no_open, struct error *error)
{
	AUTO_FREE char *url =
		must_format("http://127.0.0.1:%d%s", server->port, server->secret_path);
	AUTO_FREE char *login_url =
		must_format("http://127.0.0.1:%d%s", server->port, server->login_path);
	bool opened = !no_open && open_browser(login_url); /* before our signals are blocked */
	sigset_t signals;

	if (!opened)
		*server->login_path = '\0';
	sigemptyset(&signals);
	sigaddset(&signals, SIGINT);
	sigaddset(&signals, SIGTERM);
	sigprocmask(SIG_BLOCK, &signals, NULL);

	struct MHD_Daemon *daemon =
		server->MHD_start_daemon(MHD_USE_AUTO_INTERNAL_THREAD, 0, NULL, NULL,
					 handle_request, server, MHD_OPTION_LISTEN_SOCKET, listener,
					 MHD_OPTION_CONNECTION_TIMEOUT, 60U, MHD_OPTION_END);

	if (!daemon)
		return error_set(error, -EIO,
				 "can't start the server. Check the limits on tasks and files");
	say("serving %s until Ctrl-C, at:", server->input->path);
	puts(url);
	fflush(stdout);
	if (!opened)
		print_tunnel(server->port);
	TEMP_FAILURE_RETRY(sigwaitinfo(&signals, NULL));
	server->MHD_stop_daemon(daemon);
	close_fd(&server->report_file);
	return 0;
}

int view_serve(const struct input *input, const struct view_options *options,
	       const struct view_report *report, struct error *error)
{
	bool is_url = !strncmp(options->ui, "http://", 7) || !strncmp(options->ui, "https://", 8);
	AUTO_CLOSE int folder = is_url ? -1 : open(options->ui, O_PATH | O_DIRECTORY | O_CLOEXEC);
	AUTO_FREE char *page = write_page(input->path, is_url ? options->ui : UI_PATH "index.html");
	struct server server = { input, report, -1, folder, .page = page };
	int port = options->port < 0 ? USUAL_PORT : options->port;
	u64 secret[3];

	if (!is_url && faccessat(folder, "index.html", R_OK, 0) < 0)
		return error_set(
			error, -ENOENT,
			"--ui '%s' is neither an address nor a folder with an index.html. Name a copy of the Perfetto UI, or an address that starts with https:// or http://",
			options->ui);
	if (!LIBRARY_LOAD(&server, LIBRARY, EACH_FUNCTION))
		return error_set(error, -ENOENT,
				 "view needs " LIBRARY
				 ". Install libmicrohttpd, or open the file at " VIEW_DEFAULT_UI);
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

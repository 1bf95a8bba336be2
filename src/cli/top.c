/*
 * For top, an ordinary capture runs in a child, and writes its trace to a pipe that we read. So the
 * terminal is never the privileged recorder's. What the child and its command would print on the
 * terminal waits in a file: a pipe would break for a descendant that outlives us.
 */
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>

#include "attach/command.h"
#include "base/cleanup.h"
#include "base/system.h"
#include "cli/subcommands.h"
#include "cli/top_signals.h"
#include "client/attach.h"
#include "client/client.h"
#include "client/launch.h"
#include "perfetto/bundle_reader.h"
#include "perfetto/reader.h"
#include "proc/user.h"
#include "report/screen.h"
#include "requests/explain.h"

#define REDRAW_NS NS_PER_S
/* A thread's events reach us within this, so its open calls have lasted at least until then. */
#define LAG_NS (500 * NS_PER_MS)
#define FINAL_LINES 20
#define WAIT_MS 100

struct top {
	struct report_style style;
	pid_t child;
	int trace;
	struct top_signals signals;
	FILE *deferred; /* the child's terminal output; NULL if there is no screen to keep clear */
	off_t shown;	/* of that */
	struct live_screen *screen;
	struct profile *profile;
};

static void run_capture(struct options *options, int trace, FILE *deferred, const sigset_t *mask)
{
	for (int fd = STDOUT_FILENO; deferred && fd <= STDERR_FILENO; fd++) {
		if (isatty(fd))
			dup2(fileno(deferred), fd);
	}
	if (deferred)
		dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
	sigprocmask(SIG_SETMASK, mask, NULL);
	options->top_pipe = trace;
	_exit(options->command ? launch_main(options) : attach_main(options));
}

static void print_deferred(struct top *top)
{
	char bytes[4096];

	for (ssize_t got; top->deferred && (got = pread(fileno(top->deferred), bytes, sizeof(bytes),
							top->shown)) > 0;
	     top->shown += got)
		write_all(STDOUT_FILENO, bytes, got);
}

static void print_table(struct top *top, const struct table *table)
{
	if (!top->style.requests) {
		report_print_table(stdout, top->profile, table, &top->style);
		return;
	}
	explain_answer(stdout, &top->profile->requests);
	putchar('\n');
	explain_routes(stdout, &top->profile->requests, top->style.limit);
}

static void draw(struct top *top, bool last)
{
	u64 now = last ? 0 : now_ns() - LAG_NS;
	CLEANUP(table_clear)
	struct table table = table_of_live(top->profile, top->style.ranking, now);
	struct request_table *routes = top->style.requests ? &top->profile->requests : NULL;

	request_table_sort_routes(&top->profile->requests);
	if (top->screen && routes) {
		screen_draw_routes(top->screen, routes);
	} else if (top->screen) {
		screen_draw(top->screen, top->profile, &table, top->style.ranking);
	} else if (last || !top->deferred) {
		print_table(top, &table);
		fputs(last ? "" : "\n", stdout);
		if (fflush(stdout) && !last)
			kill(top->child, SIGINT);
	}
}

static void read_and_draw(struct top *top, struct bundle_reader *bundles,
			  struct trace_reader *reader)
{
	struct bundle bundle;

	for (u64 next = top->screen ? 0 : now_ns() + REDRAW_NS;;) {
		struct pollfd waits[] = { { top->trace, POLLIN },
					  { top->screen ? STDIN_FILENO : -1, POLLIN } };
		bool resized = poll(waits, ARRAY_SIZE(waits), WAIT_MS) < 0;

		if (waits[0].revents &&
		    (bundle_reader_next(bundles, &bundle) <= 0 || reader_take(reader, bundle) < 0))
			return;
		if (__atomic_load_n(&top->signals.ending, __ATOMIC_RELAXED))
			screen_close(TAKE_POINTER(top->screen));
		if (top->screen && (waits[1].revents & POLLHUP ||
				    !screen_take_keys(top->screen, &top->style.ranking))) {
			screen_close(TAKE_POINTER(top->screen));
			kill(top->child, SIGINT);
		}
		if (!top->screen)
			print_deferred(top);
		if (resized || waits[1].revents || now_ns() >= next) {
			draw(top, false);
			next = now_ns() + REDRAW_NS;
		}
	}
}

static void show_table(struct top *top, enum grouping by)
{
	CLEANUP(symbols_clear) struct symbols symbols = { 0 };
	struct bundle_reader *bundles = bundle_reader_new(top->trace, false);

	top->profile =
		profile_new(&(struct destination){ -1 },
			    &(struct profile_options){ by, .requests = top->style.requests });

	CLEANUP(sink_destroy) struct sink *sink = &top->profile->printer.sink;
	struct trace_reader *reader = reader_new(sink, &symbols);

	top->screen = top->deferred ? screen_open() : NULL;
	if (top->deferred && !top->screen)
		say("warning: this terminal is unknown, so the table comes only at the end. Check TERM");
	read_and_draw(top, bundles, reader);
	screen_close(TAKE_POINTER(top->screen));
	reader_finish(reader);
	bundle_reader_free(bundles);
	print_deferred(top);
	draw(top, true);
}

static int wait_for_child(struct top *top)
{
	int status = 0;

	while (!top_child_has_exited(top->child)) {
		print_deferred(top);
		poll(NULL, 0, WAIT_MS / 10);
	}
	print_deferred(top);
	waitpid(top->child, &status, 0);
	return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

/* The trace is untrusted input. The child becomes the same user, so we can still signal it. */
static void give_up_root(void)
{
	CLEANUP(user_clear) struct user user;

	if (user_find(&user, &(struct error){ "" }) >= 0)
		client_drop_root(&user);
}

int top_main(struct options *options, struct error *error)
{
	static const int passed[] = { SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2 };
	bool interactive = isatty(STDIN_FILENO) && isatty(STDOUT_FILENO);
	AUTO_FCLOSE FILE *deferred = interactive ? tmpfile() : NULL;
	struct top top = { { options->style.ranking, FINAL_LINES, .colour = report_may_colour(),
			     .requests = options->style.requests },
			   -1,
			   .deferred = deferred };
	sigset_t signals, mask;
	int ends[2];

	sigemptyset(&signals);
	for (size_t i = 0; i < ARRAY_SIZE(passed); i++)
		sigaddset(&signals, passed[i]);
	sigprocmask(SIG_BLOCK, &signals, &mask);
	if (deferred)
		fcntl(fileno(deferred), F_SETFD, FD_CLOEXEC);
	if ((interactive && !deferred) || pipe2(ends, O_CLOEXEC) < 0 || (top.child = fork()) < 0) {
		say("can't start the capture: %s. Check /tmp, and the limits on tasks and files",
		    strerror(errno));
		return options->command ? EXIT_LAUNCH_FAILED : EXIT_FAILURE;
	}
	close(ends[!!top.child]);
	if (!top.child)
		run_capture(options, ends[1], deferred, &mask);
	give_up_root();
	signal(SIGCHLD, SIG_DFL);
	signal(SIGPIPE, SIG_IGN);
	top.trace = ends[0];
	top.signals = (struct top_signals){ signals, top.child, options->duration != 0 };
	if (!top_signals_start(&top.signals)) {
		say("can't start a thread. Check the limits on tasks and memory");
		kill(top.child, SIGTERM);
	}
	/* The screen opens only after the header, since sudo may ask for a password first. */
	if (bundle_read_header(top.trace, &(struct trace_header){ 0 }) >= 0)
		show_table(&top, options->by);
	close(top.trace);
	exit(wait_for_child(&top)); /* the thread still uses this frame */
}

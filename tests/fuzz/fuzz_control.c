/* What callers of the daemon send, one after each NUL. No worker is started. */
#include <sys/socket.h>
#include <sys/stat.h>

#include "fuzz.h"
#include "service/reload.h"
#include "service/requests.h"

static const char config[] =
	"[daemon]\nhost = h\n[rule web]\nunit = web\ntrigger = func==f\n[rule all]\nall = yes\n"
	"[rule few]\nall = yes\nprobes = auto\nduration = 1h\nfilter = depth<=2\nlabel = a=c\n";

static void call(struct daemon *daemon, const char *request)
{
	struct control *control = &daemon->control;
	struct pollfd waits[CONTROL_FDS];
	int ends[2];

	REQUIRE(!socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends));
	*control = (struct control){ -1, NULL, { must_allocate(sizeof(struct caller)) } };
	*control->callers[0] = (struct caller){ ends[0], .deadline = ~0ULL };
	(void)!write(ends[1], request, strlen(request));
	shutdown(ends[1], SHUT_WR);
	while (poll(waits, control_poll_fds(control, waits), 0) > 0) {
		control_dispatch(control, waits, "", requests_handle, daemon);
		requests_reply_to_finished(daemon);
	}
	control_close(control);
	close(ends[1]);
}

int LLVMFuzzerTestOneInput(const u8 *data, size_t size)
{
	AUTO_CLOSE int fd = file_of(config, strlen(config));
	AUTO_FREE char *path = must_format("/proc/self/fd/%d", fd);
	struct daemon daemon = { path };
	struct error error;

	fchmod(fd, 0600);
	REQUIRE(daemon_config_read(&daemon.config, path, &error) >= 0 &&
		reload_config(&daemon, &error) >= 0);
	for (struct bytes rest = { data, size }; rest.size;) {
		AUTO_FREE char *request = bytes_text(&rest);

		call(&daemon, request);
	}
	while (daemon.jobs)
		job_free(TAKE(daemon.jobs, daemon.jobs->next));
	daemon_config_clear(&daemon.config);
	return 0;
}

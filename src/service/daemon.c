#include "service/daemon.h"

#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <utlist.h>

#include "base/cleanup.h"
#include "base/memory.h"
#include "base/privileges.h"
#include "base/system.h"
#include "capture/host_check.h"
#include "service/pruning.h"
#include "service/reload.h"
#include "service/requests.h"
#include "service/status.h"
#include "service/systemd.h"

#define HOUSEKEEPING_NS (5 * NS_PER_S)
#define PRUNE_NS (60 * NS_PER_S)

static void on_file(void *context, const char *rule, const char *path)
{
	struct daemon *daemon = context;
	struct job *owner = NULL;

	for (struct job *job = daemon->jobs; job; job = job->next)
		owner = strcmp(job->rule.name, rule) != 0 ? owner : job;
	if (owner)
		owner->files++;
	requests_add_file(daemon, rule, path);
}

static void update_spool(struct daemon *daemon)
{
	spool_collect(&daemon->spool, on_file, daemon);
	spool_prune(&daemon->spool, daemon->config.daemon.spool_bytes,
		    daemon->config.daemon.spool_age);
	daemon->sent_stamp = spool_sent_stamp(&daemon->spool);
	daemon->next_prune =
		now_ns() +
		(daemon->spool.stuck ? 0 : MIN(PRUNE_NS, daemon->config.daemon.spool_age / 2));
}

static void do_housekeeping(struct daemon *daemon)
{
	if (now_ns() >= daemon->next_prune ||
	    daemon->sent_stamp != spool_sent_stamp(&daemon->spool))
		update_spool(daemon);

	int result = status_write_metrics(daemon);

	if (result < 0 && !daemon->metrics_failed)
		say("warning: can't write %s: %s. Make that folder, or set metrics to another file",
		    daemon->config.daemon.metrics, strerror(-result));
	daemon->metrics_failed = result < 0;
	systemd_notify("WATCHDOG=1");
	daemon->next_housekeeping = now_ns() + MIN(HOUSEKEEPING_NS, systemd_watchdog() / 3);
}

/* Returns the nanoseconds until more is due. */
static u64 advance_jobs(struct daemon *daemon)
{
	u64 wait = NEVER;

	for (struct job *job = daemon->jobs; job; job = job->next) {
		u64 own = job_advance(job, &daemon->config.daemon, &daemon->spool);

		wait = MIN(wait, own);
	}
	requests_reply_to_finished(daemon);
	for (struct job *job = daemon->jobs, *next; job; job = next) {
		next = job->next;
		if (!job->pid && !job->wanted && (job->obsolete || job->on_demand)) {
			LL_DELETE(daemon->jobs, job);
			job_free(job);
		}
	}
	return wait;
}

static void handle_signal(struct daemon *daemon, int signals)
{
	struct signalfd_siginfo got;
	struct error error;

	if (read(signals, &got, sizeof(got)) < 0 || daemon->ending)
		return;
	if (got.ssi_signo == SIGHUP) {
		reload_config(daemon, &error);
		return;
	}
	systemd_notify("STOPPING=1");
	daemon->ending = true;
	for (struct job *job = daemon->jobs; job; job = job->next) {
		job->obsolete = true;
		job->wanted = false;
	}
}

static void poll_once(struct daemon *daemon, int signals, u64 longest)
{
	size_t count = 0, jobs = 0;
	struct job *job;

	LL_COUNT(daemon->jobs, job, jobs);

	struct pollfd waits[1 + jobs + CONTROL_FDS];
	bool has_file = false;

	waits[count++] = (struct pollfd){ signals, POLLIN };
	for (job = daemon->jobs; job; job = job->next)
		waits[count++] = (struct pollfd){ job->socket, POLLIN };
	count += control_poll_fds(&daemon->control, waits + count);
	ppoll(waits, count,
	      &(struct timespec){ (time_t)(longest / NS_PER_S), (long)(longest % NS_PER_S) }, NULL);
	count = 1;
	for (job = daemon->jobs; job; job = job->next)
		has_file |= waits[count++].revents && job_receive(job);
	if (has_file)
		update_spool(daemon);
	control_dispatch(&daemon->control, waits + count, daemon->config.daemon.group,
			 requests_handle, daemon);
	if (waits[0].revents)
		handle_signal(daemon, signals);
}

static void serve(struct daemon *daemon, int signals)
{
	reload_jobs(daemon, true);
	do_housekeeping(daemon);
	say("running, with %s", units_count(daemon->config.count, "rule", "rules").text);
	systemd_notify("READY=1");
	for (;;) {
		u64 wait = advance_jobs(daemon), now = now_ns();

		if (daemon->ending && !daemon->jobs)
			break;
		if (now >= daemon->next_housekeeping)
			do_housekeeping(daemon);
		poll_once(daemon, signals, MIN(wait, daemon->next_housekeeping - now));
	}
	update_spool(daemon);
	unlink(daemon->config.daemon.metrics); /* or node_exporter would go on reporting it */
}

static void daemon_clear(struct daemon *daemon)
{
	control_close(&daemon->control);
	spool_close(&daemon->spool);
	daemon_config_clear(&daemon->config);
	free(daemon->spool_path);
}

/*
 * A pod's containers share a network, which only the senders need. Under our unit there is already
 * none, and this is refused. A service manager's abstract socket couldn't be reached from outside.
 */
static void leave_network(void)
{
	if (*(getenv("NOTIFY_SOCKET") ?: "") != '@')
		unshare(CLONE_NEWNET);
}

int daemon_run(const char *config_path, struct error *error)
{
	CLEANUP(daemon_clear)
	struct daemon daemon = { config_path, .spool = NO_SPOOL, .control.listener = -1 };
	sigset_t taken;

	sigemptyset(&taken);
	sigaddset(&taken, SIGHUP);
	sigaddset(&taken, SIGINT);
	sigaddset(&taken, SIGTERM);
	sigprocmask(SIG_BLOCK, &taken, NULL);
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
	signal(SIGCHLD, SIG_DFL);
	umask(0022);

	AUTO_CLOSE int signals = signalfd(-1, &taken, SFD_CLOEXEC);

	if (daemon_config_read(&daemon.config, config_path, error) < 0 ||
	    host_check_system(error) < 0 || host_check_privileges(error) < 0)
		return -EINVAL;
	if (!privileges_held(PRIVILEGE(CAP_DAC_OVERRIDE)))
		say("warning: other users' processes are not traced, for lack of CAP_DAC_OVERRIDE. Add it to the container or the unit");
	daemon.spool_path = must_copy(daemon.config.daemon.spool);
	if (spool_open(&daemon.spool, daemon.spool_path, daemon.config.daemon.spool_group, error) <
		    0 ||
	    control_open(&daemon.control, daemon.config.daemon.socket, error) < 0)
		return -EIO;
	leave_network();
	serve(&daemon, signals);
	return 0;
}

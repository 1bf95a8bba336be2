#include "service/job.h"

#include <signal.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/cleanup.h"
#include "base/memory.h"
#include "base/system.h"

/* A schedule's worker starts this early, so that it has attached when the window opens. */
#define LEAD_NS (2 * NS_PER_S)
#define LONGEST_BACK_OFF 6 /* doublings of a second */
#define HEALTHY_NS (60 * NS_PER_S)
#define LONGEST_ENDING_NS (60 * NS_PER_S)

int job_new(struct daemon_rule rule, const struct daemon_settings *daemon, struct job **job,
	    struct error *error)
{
	CLEANUP(options_clear) struct options options;
	int result = rule_parse(&rule, daemon, &options, error);

	if (result < 0) {
		rule_clear(&rule);
		return result;
	}
	*job = must_allocate(sizeof(**job));
	**job = (struct job){ rule,
			      options.rule.every  ? "schedule" :
			      options.flight.last ? "flight" :
						    "continuous",
			      .wanted = options.rule.enabled,
			      .ends_itself = options.duration || options.selection.pids.count,
			      .every = options.rule.every,
			      .window = options.rule.duration,
			      .socket = -1 };
	return 0;
}

void job_free(struct job *job)
{
	rule_clear(&job->rule);
	route_metrics_clear(&job->routes);
	free(job->error);
	free(job);
}

static void fail(struct job *job, const char *why)
{
	u64 wait = NS_PER_S << MIN(job->failures_in_a_row, LONGEST_BACK_OFF);

	free(TAKE(job->error, must_copy(why)));
	job->failures++;
	job->failures_in_a_row++;
	job->not_before = now_ns() + wait;
	job->wanted &= !job->on_demand;
	say("warning: rule %s: %s%s", job->rule.name, why,
	    job->wanted ? ". It will be tried again" : "");
}

static void start_worker(struct job *job, const struct daemon_settings *daemon,
			 const struct spool *spool)
{
	int pair[2] = { -1, -1 };

	job->started = now_ns();
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0 ||
	    (job->pid = fork()) < 0) {
		job->pid = 0;
		close_fd(&pair[0]);
		fail(job, "can't start a process. Check the limits on tasks and files");
	} else if (!job->pid) {
		worker_main(&job->rule, daemon, spool, pair[1], job->started);
	}
	close_fd(&pair[1]);
	job->socket = pair[0];
	job->phase = PHASE_STARTING;
	job->dumps_done = job->dumps_asked;
}

static void send_command(const struct job *job, u8 command)
{
	send(job->socket, &command, sizeof(command), MSG_DONTWAIT | MSG_NOSIGNAL);
}

static void end_worker(struct job *job)
{
	shutdown(job->socket, SHUT_WR);
	job->phase = PHASE_ENDING;
	job->not_before = now_ns() + LONGEST_ENDING_NS;
}

static u64 follow_schedule(struct job *job)
{
	u64 now = clock_ns(CLOCK_REALTIME);

	if (now >= job->opens + job->window ||
	    job->opens > now + job->every) { /* or the clock was set back */
		send_command(job, COMMAND_STOP);
		end_worker(job);
		return LONGEST_ENDING_NS;
	}
	if (now >= job->opens && job->phase == PHASE_READY) {
		send_command(job, COMMAND_START);
		job->phase = PHASE_OPEN;
	}
	return job->opens + (now < job->opens ? 0 : job->window) - now;
}

u64 job_advance(struct job *job, const struct daemon_settings *daemon, const struct spool *spool)
{
	u64 now = now_ns(), wall_clock = clock_ns(CLOCK_REALTIME);

	if (job->pid && !job->wanted && job->phase != PHASE_ENDING)
		end_worker(job);
	if (job->pid && job->phase == PHASE_ENDING && now >= job->not_before)
		kill(job->pid, SIGKILL);
	if (job->pid)
		return job->phase == PHASE_ENDING ? NS_PER_S :
		       job->every		  ? follow_schedule(job) :
						    NEVER;
	if (!job->wanted)
		return NEVER;
	if (now < job->not_before)
		return job->not_before - now;
	if (job->every) {
		job->opens = wall_clock - wall_clock % job->every + job->every;
		if (job->opens - wall_clock > LEAD_NS)
			return job->opens - wall_clock - LEAD_NS;
	}
	start_worker(job, daemon, spool);
	return 0;
}

static void reap(struct job *job)
{
	int status = 0;

	close_fd(&job->socket);
	waitpid(TAKE(job->pid, 0), &status, 0);
	job->earlier = job_total_counts(job);
	job->latest = (struct job_counts){ 0 };
	job->processes = 0;
	if (WIFSIGNALED(status) || (status && !job->reported_failure)) {
		fail(job,
		     "its recorder was killed. Check the kernel's log for the cause, such as the limit on memory");
	} else if (!status) {
		job->not_before = 0;
		job->wanted &= !job->ends_itself || job->phase == PHASE_ENDING;
	}
	job->reported_failure = false;
}

bool job_receive(struct job *job)
{
	struct worker_update update;

	if (recv(job->socket, &update, sizeof(update), MSG_DONTWAIT) != sizeof(update)) {
		reap(job);
		return true;
	}
	job->latest = update.counts;
	job->processes = update.processes;
	job->dumps_done += update.kind == UPDATE_DUMPED;
	if (now_ns() - job->started > HEALTHY_NS || (job->every && update.kind == UPDATE_FILE))
		job->failures_in_a_row = 0;
	if (update.kind == UPDATE_READY && job->phase == PHASE_STARTING) {
		job->phase = PHASE_READY;
		free(TAKE_POINTER(job->error));
	} else if (update.kind == UPDATE_NEEDS_RESTART && job->phase != PHASE_ENDING &&
		   !job->ends_itself) {
		say("rule %s: starting afresh, since it has seen very many functions, names or interpreters",
		    job->rule.name);
		end_worker(job);
	} else if (update.kind == UPDATE_ROUTE) {
		route_metrics_add(&job->routes, update.text, &update.route);
	} else if (update.kind == UPDATE_FAILED) {
		job->write_errors +=
			update.code == -ENOSPC || update.code == -EDQUOT || update.code == -EIO;
		job->reported_failure = true;
		fail(job, update.text);
	}
	return update.kind == UPDATE_FILE;
}

bool job_dump(struct job *job)
{
	if (!job->pid || job->phase == PHASE_STARTING || job->phase == PHASE_ENDING)
		return false;
	send_command(job, COMMAND_DUMP);
	job->dumps_asked++;
	return true;
}

const char *job_state(const struct job *job)
{
	if (!job->wanted)
		return job->pid ? "stopping" : "stopped";
	if (job->error)
		return "failed";
	if (job->every)
		return job->pid && job->phase == PHASE_OPEN ? "recording" : "waiting";
	return job->pid && job->phase == PHASE_READY ? "recording" : "starting";
}

struct job_counts job_total_counts(const struct job *job)
{
	const struct job_counts *a = &job->earlier, *b = &job->latest;

	return (struct job_counts){ a->calls + b->calls,
				    a->events + b->events,
				    a->lost_events + b->lost_events,
				    a->lost_records + b->lost_records,
				    a->overhead + b->overhead,
				    a->pauses + b->pauses,
				    a->triggers + b->triggers,
				    a->running_triggers + b->running_triggers,
				    a->cut_triggers + b->cut_triggers,
				    a->traced_time + b->traced_time,
				    a->missed_time + b->missed_time,
				    a->samples + b->samples,
				    a->lost_samples + b->lost_samples };
}

/*
 * A hold must end whatever happens to the tracer, so two processes watch each other. The keeper
 * needs nothing from the loader and goes on if that is stopped or slow. When either dies the other
 * ends the holding and continues whatever is still stopped, and the kernel releases what the keeper
 * had seized.
 *
 * A thread must do all the ptrace work on a process that it seizes. So the thread that listens for
 * holds seizes the next one at once, starts its own successor, and stays with that process.
 */
#include "target/keeper.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/system.h"

/* Long enough for a BPF program that has decided to stop a process to have done so. */
#define HOLD_SETTLES_US 1000
#define THREAD_STACK_BYTES (512 << 10)
#define GOT_ONE (-ECANCELED)

struct service {
	struct admitter admitter;
	struct ring_buffer *summonses;
	struct summons latest;
};

static void release(const struct bpf_handles *bpf, u32 pid)
{
	/* BPF removes a process that exits, so the pid is still that process's. */
	if (bpf_map_delete_elem(bpf->held, &pid) < 0)
		return;
	usleep(HOLD_SETTLES_US);
	kill((pid_t)pid, SIGCONT);
}

static void end_holding(const struct bpf_handles *bpf)
{
	u32 pid;

	__atomic_store_n(&bpf->shared->holding, false, __ATOMIC_SEQ_CST);
	while (bpf_map_get_next_key(bpf->held, NULL, &pid) >= 0)
		release(bpf, pid);
}

/* The listener races the held process to its SIGSTOP. Without the privilege it loses more often. */
static void set_urgent(bool urgent)
{
	struct sched_param priority = { .sched_priority = urgent };

	sched_setscheduler(0, urgent ? SCHED_FIFO : SCHED_OTHER, &priority);
}

static int take_summons(void *context, void *data, size_t size)
{
	((struct service *)context)->latest = *(const struct summons *)data;
	return GOT_ONE;
}

static void *listen_for_holds(void *context);

static bool start_listener(struct service *service)
{
	pthread_attr_t attributes;
	pthread_t thread;

	pthread_attr_init(&attributes);
	pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
	pthread_attr_setstacksize(&attributes, THREAD_STACK_BYTES);

	int failure = pthread_create(&thread, &attributes, listen_for_holds, service);

	pthread_attr_destroy(&attributes);
	return !failure;
}

static void see_to(struct admitter *admitter, const struct summons *summons, struct tracee *tracee)
{
	if (tracee_start(tracee) < 0)
		return;
	set_urgent(false);
	/* Any SIGSTOP of ours is spent, so from here the kernel would release it for us. */
	bpf_map_delete_elem(admitter->bpf->held, &summons->pid);
	admit(admitter, summons, tracee);
	tracee_release(tracee);
}

static void *listen_for_holds(void *context)
{
	struct service *service = context;
	struct admitter *admitter = &service->admitter;

	for (;;) {
		set_urgent(true);
		if (ring_buffer__poll(service->summonses, -1) != GOT_ONE)
			continue;

		struct summons summons = service->latest;
		pid_t pid = (pid_t)summons.pid;
		struct tracee tracee;

		if (summons.type == SUMMONS_FORK) {
			native_forked(admitter->native, (pid_t)summons.parent, pid);
		} else if (summons.type == SUMMONS_EXIT) {
			native_exited(admitter->native, pid);
		} else if (summons.type == SUMMONS_UNHELD || tracee_seize(&tracee, pid) < 0) {
			admit_missed(admitter, &summons);
			release(admitter->bpf, pid);
		} else {
			bool relieved = start_listener(service);

			see_to(admitter, &summons, &tracee);
			if (relieved)
				return NULL;
		}
	}
}

static int service_start(struct service *service, struct error *error)
{
	struct admitter *admitter = &service->admitter;
	int result = admitter->probes == PROBES_NATIVE ?
			     0 :
			     bridge_image_create(&admitter->bridge, admitter->bpf, error);

	if (result < 0)
		return result;
	service->summonses =
		ring_buffer__new(admitter->bpf->summonses, take_summons, service, NULL);
	bpf_prog_test_run_opts(
		admitter->bpf->meet_keeper,
		&(struct bpf_test_run_opts){ .sz = sizeof(struct bpf_test_run_opts) });
	set_urgent(true); /* inherited, so that the first listener is in time for the first hold */
	if (!service->summonses || !start_listener(service))
		return error_set(
			error, -ENOMEM,
			"can't start a thread: out of memory or over the limit on tasks. Free some and try again");
	set_urgent(false);
	return 0;
}

static _Noreturn void keep(int socket, const struct bpf_handles *bpf,
			   const struct keeper_options *options)
{
	const int needed[] = { socket,
			       bpf->processes,
			       bpf->held,
			       bpf->other_programs,
			       bpf->sites,
			       bpf->summonses,
			       bpf->on_native_probe,
			       bpf->on_bridge_probe,
			       bpf->post_admission,
			       bpf->meet_keeper };
	struct service service = { .admitter = {
					   .bpf = bpf,
					   .probes = options->probes,
					   .objects.lock = PTHREAD_MUTEX_INITIALIZER,
					   .native = native_new(bpf),
					   .bridge = { .filter = options->filter,
						       .cycle_counter = options->cycle_counter },
				   } };
	struct error error = { "" };
	sigset_t all;
	char byte;

	/* Out of reach of what is aimed at the loader: its signals, its process group and its name.
	 */
	sigfillset(&all);
	sigprocmask(SIG_BLOCK, &all, NULL);
	setsid();
	rename_process("bpy-keeper");
	close_others(STDERR_FILENO + 1, needed, ARRAY_SIZE(needed));
	silence_fd(STDERR_FILENO);

	int result = service_start(&service, &error);

	if (send(socket, &error, sizeof(error), MSG_NOSIGNAL) > 0 && result >= 0)
		(void)!TEMP_FAILURE_RETRY(read(socket, &byte, 1));
	end_holding(bpf);
	native_stop(service.admitter.native);
	_exit(0);
}

int keeper_start(struct keeper *keeper, const struct bpf_handles *bpf,
		 const struct keeper_options *options, struct error *error)
{
	int pair[2];

	*keeper = (struct keeper){ .bpf = bpf, .pid = -1, .socket = -1 };
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) == 0) {
		keeper->pid = fork();
		if (!keeper->pid)
			keep(pair[1], bpf, options);
		keeper->socket = pair[0];
		close_fd(&pair[1]);
	}
	if (keeper->pid < 0 || TEMP_FAILURE_RETRY(read(keeper->socket, error, sizeof(*error))) <= 0)
		return error_set(
			error, error_errno(),
			"can't start a helper process: %s. Check the limits on tasks and files",
			strerror(errno));
	if (error->text[0])
		return -EIO;
	bpf->shared->holding = true;
	return 0;
}

void keeper_check(const struct keeper *keeper)
{
	siginfo_t info = { 0 };

	if (keeper->pid > 0 && !waitid(P_PID, keeper->pid, &info, WSTOPPED | WNOHANG) &&
	    info.si_pid)
		kill(keeper->pid, SIGCONT);
}

void keeper_stop(struct keeper *keeper)
{
	close_fd(&keeper->socket);
	if (keeper->pid <= 0)
		return;
	kill(keeper->pid, SIGCONT);
	end_holding(keeper->bpf);
	TEMP_FAILURE_RETRY(waitpid(keeper->pid, NULL, 0));
	keeper->pid = -1;
}

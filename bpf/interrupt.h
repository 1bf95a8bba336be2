/*
 * Helps the helper to stop a thread of a running process without disturbing it.
 *
 * Only a thread itself can know that it is in no system call. So the helper seizes it, which
 * doesn't wake it, and these programs have it send itself a signal on its way to user mode. Under
 * ptrace that is a stop. The signal is one that the process ignores, so nothing comes of it if the
 * helper has died.
 */
#pragma once

#include "helper.h"
#include "stops.h"
#include "waits.h"

#define SIGCONT 18
#define SIGURG 23
#define SIGWINCH 28
#define SIG_IGN 1
#define SIGNAL_BIT(signal) (1ULL << ((signal)-1))
#define STOP_SIGNALS 0x3c0000ULL /* SIGSTOP, SIGTSTP, SIGTTIN and SIGTTOU */
#define TASK_INTERRUPTIBLE 0x1
#define JOBCTL_STOP_PENDING (1 << 17)
#define JOBCTL_TRAP_STOP (1 << 19)
#define JOBCTL_TRAP_FREEZE (1 << 23)
#define AF_UNIX 1
#define NO_TIMEOUT 0x7fffffffffffffffLL
#define MOST_AWAIT_STEPS (1 << 23)

const volatile u16 call_registers[7]; /* as arch_syscall_registers */

MAP(stop_requests, HASH, u32, struct stop_request, 1024);
MAP(awaited_threads, HASH, u32, u32, MAX_THREADS);

INLINE bool has_no_handler(struct task_struct *task, u32 signal)
{
	struct k_sigaction *action = (void *)BPF_CORE_READ(task, sighand) +
				     bpf_core_field_offset(struct sighand_struct, action) +
				     (u64)(signal - 1) * bpf_core_type_size(struct k_sigaction);

	return (u64)BPF_CORE_READ(action, sa.sa_handler) <= SIG_IGN;
}

/*
 * SIGCONT stops a seized thread even if it is blocked. It is the last choice, because it would
 * cancel a stop signal, and because the helper must then discard it.
 */
INLINE u32 stop_signal_of(struct task_struct *task)
{
	u64 blocked = BPF_CORE_READ(task, blocked.sig[0]);

	if (BPF_CORE_READ(task, tgid) == 1) /* BPF may not signal init */
		return 0;
	if (!(blocked & SIGNAL_BIT(SIGURG)) && has_no_handler(task, SIGURG))
		return SIGURG;
	if (!(blocked & SIGNAL_BIT(SIGWINCH)) && has_no_handler(task, SIGWINCH))
		return SIGWINCH;

	u64 pending = BPF_CORE_READ(task, pending.signal.sig[0]) |
		      BPF_CORE_READ(task, signal, shared_pending.signal.sig[0]);

	if (pending & (STOP_SIGNALS | SIGNAL_BIT(SIGCONT)) ||
	    BPF_CORE_READ(task, jobctl) & JOBCTL_STOP_PENDING)
		return 0;
	return has_no_handler(task, SIGCONT) ? SIGCONT : 0;
}

INLINE bool is_plain_file(struct task_struct *task, u32 fd)
{
	struct file *file = open_file(task, fd);
	u32 type = FILE_TYPE(BPF_CORE_READ(file, f_inode, i_mode));

	if (type != TYPE_SOCKET)
		return type == TYPE_FIFO;

	struct socket *socket = BPF_CORE_READ(file, private_data);
	struct sock *sock = BPF_CORE_READ(socket, sk);
	u16 family = BPF_CORE_READ(sock, __sk_common.skc_family);

	return (family == AF_UNIX || family == AF_INET || family == AF_INET6) &&
	       BPF_CORE_READ(sock, sk_rcvtimeo) == NO_TIMEOUT &&
	       BPF_CORE_READ(sock, sk_rcvlowat) <= 1;
}

INLINE void read_call(struct thread_view *view, struct task_struct *task, const void *registers)
{
	view->tid = visible_tid(task);
	bpf_probe_read_kernel(&view->number, sizeof(s32), registers + call_registers[0]);
	for (int i = 0; i < 6; i++)
		bpf_probe_read_kernel(&view->arguments[i], sizeof(u64),
				      registers + call_registers[i + 1]);
	bpf_probe_read_kernel(&view->return_address, sizeof(u64), registers + ip_register);
	view->plain_file = is_plain_file(task, view->arguments[0]);
}

SEC("iter/task")
int view_thread(struct bpf_iter__task *ctx)
{
	struct task_struct *task = ctx->task;
	struct thread_view view;

	if (!task || BPF_CORE_READ(task, flags) & PF_EXITING)
		return 0;

	/* The state is read before and after, so the registers are those that it sleeps with. */
	u32 state = BPF_CORE_READ(task, __state);

	__builtin_memset(&view, 0, sizeof(view));
	read_call(&view, task, (void *)pointer_to_number(bpf_task_pt_regs(task)));
	if (BPF_CORE_READ(task, jobctl) & JOBCTL_TRAP_FREEZE)
		view.activity = THREAD_FROZEN;
	else if (state && state == BPF_CORE_READ(task, __state))
		view.activity = state & TASK_INTERRUPTIBLE ? THREAD_SLEEPING : THREAD_BLOCKED;
	view.stop_signal = stop_signal_of(task);
	view.has_children =
		(u64)BPF_CORE_READ(task, children.next) !=
		pointer_to_number((u64)task) + bpf_core_field_offset(struct task_struct, children);
	bpf_seq_write(ctx->meta->seq, &view, sizeof(view));
	return 0;
}

INLINE struct stop_request *own_stop_request(void)
{
	struct task_struct *task = current_task();

	return BPF_CORE_READ(task, ptrace) ? entry_of(&stop_requests, visible_tid(task)) : NULL;
}

/* Returns whether the thread will stop before it next runs in user mode. */
INLINE bool stop_self(struct stop_request *request)
{
	struct task_struct *task = current_task();

	if (request->signal || BPF_CORE_READ(task, jobctl) & JOBCTL_TRAP_STOP)
		return true;

	u32 signal = stop_signal_of(task);

	if (signal && !bpf_send_signal_thread(signal))
		request->signal = signal;
	return request->signal;
}

/* This and the next are attached only while the helper is entering processes. */
SEC("raw_tp/sys_exit")
int on_call_exit(struct bpf_raw_tracepoint_args *ctx)
{
	struct stop_request *request = own_stop_request();

	if (request) {
		read_call(&request->call, current_task(), (void *)ctx->args[0]);
		request->result = (s64)ctx->args[1];
		stop_self(request);
	}
	return 0;
}

/* The kernel doesn't say how long an interrupted poll() or epoll_wait() had left. */
SEC("raw_tp/hrtimer_cancel")
int on_timer_cancel(struct bpf_raw_tracepoint_args *ctx)
{
	struct hrtimer_sleeper *sleeper = (void *)ctx->args[0];
	struct stop_request *request = own_stop_request();

	if (request && BPF_CORE_READ(sleeper, task) == current_task())
		request->deadline = BPF_CORE_READ(sleeper, timer._softexpires) -
				    bpf_ktime_get_ns() + bpf_ktime_get_boot_ns();
	return 0;
}

/* On one thread's CPU clock, and only when that finds it in user mode. */
SEC("perf_event")
int on_user_sample(void *ctx)
{
	struct stop_request *request = own_stop_request();

	if (request)
		stop_self(request);
	return 0;
}

struct await {
	u64 deadline, address;
	u32 tid;
};

static long await_step(u32 index, void *context)
{
	const struct await *await = context;
	u32 *state = entry_of(&awaited_threads, await->tid);
	struct stop_request *request = own_stop_request();
	struct shared *capture = only_entry(&shared);
	u8 byte;

	if (!state)
		return STEP_DONE;
	if (request && stop_self(request)) {
		*state = AWAIT_STOPPED;
		return STEP_DONE;
	}
	/* Another tracer that has it may be waiting for it to stop. */
	if (!capture || !capture->holding || bpf_ktime_get_ns() > await->deadline ||
	    (BPF_CORE_READ(current_task(), ptrace) && !own_stop_request()))
		return STEP_DONE;
	/* This lets another task have the CPU, even on a kernel that doesn't preempt. */
	bpf_copy_from_user_task(&byte, sizeof(byte), (void *)await->address,
				bpf_get_current_task_btf(), 0);
	return STEP_AGAIN;
}

/*
 * On the instruction after a system call that mustn't be interrupted. The thread can't be left
 * seized until it gets here: ptrace would let the signals that it ignores interrupt the call. So it
 * sends an attach request now, and spins until it is seized or the process has been entered.
 */
SEC("uprobe.s")
int on_call_return(struct pt_regs *ctx)
{
	struct task_struct *task = current_task();
	struct await await = { bpf_ktime_get_ns() + LONGEST_AWAIT_NS, 0, visible_tid(task) };
	u32 *state = entry_of(&awaited_threads, await.tid);

	if (!state || *state != AWAIT_IN_CALL)
		return 0;
	*state = AWAIT_HELD;
	bpf_probe_read_kernel(&await.address, sizeof(u64), (void *)ctx + ip_register);
	request_inspection(visible_pid(task), 0);
	repeat(MOST_AWAIT_STEPS, await_step, &await);
	state = entry_of(&awaited_threads, await.tid);
	if (state && *state == AWAIT_HELD)
		*state = AWAIT_MISSED;
	return 0;
}

#include "bridge/record/sessions.h"

#define FIRST_TAG 0x62707970U
/* Its holder may be waiting for a CPU, or be stuck in one of the program's audit hooks. */
#define LONGEST_CHANGE_NS 500000000

struct handlers handlers;
struct process *process;
struct session sessions[PORTS];
u32 active_ports, wanted_kinds, thread_key;
bool has_greenlets;

static void init_sessions(struct process *fresh)
{
	struct session *session;

	FOR_EACH_SESSION(session, ALL_PORTS) {
		u32 port = session - sessions;
		char *code = bridge_hidden_ports + port * PORT_BYTES;

		session->port = port;
		session->offer = &bridge_setup.offers[port];
		session->local = &fresh->sessions[port];
		session->send = (void *)code;
		session->semaphore = (u16 *)(code + BRIDGE_PAGE);
		session->tag = session->epoch = FIRST_TAG;
	}
}

bool sessions_create(void)
{
	struct process *fresh = map_memory(sizeof(*process), MEMORY_WIPED_ON_FORK);

	if (fresh) {
		init_sessions(fresh);
		__atomic_store_n(&process, fresh, __ATOMIC_RELEASE);
	}
	return fresh;
}

u32 sessions_offered(void)
{
	u32 ports = 0;

	for (u32 port = 0; port < PORTS; port++)
		ports |= (__atomic_load_n(&bridge_setup.offers[port].state, __ATOMIC_SEQ_CST) ==
			  OFFER_MADE)
			 << port;
	return ports;
}

void sessions_end_fast_paths(void)
{
	/* A fork keeps this, so no round comes twice. */
	static u32 rounds;

	__atomic_store_n(&process->fast_round, __atomic_add_fetch(&rounds, 1, __ATOMIC_SEQ_CST),
			 __ATOMIC_SEQ_CST);
}

bool sessions_try_lock_as(void *who)
{
	void *nobody = NULL;

	if (process->lock_owner)
		return false;
	process->locked_at = read_kernel_clock();
	if (!__atomic_compare_exchange_n(&process->lock_owner, &nobody, who, false,
					 __ATOMIC_SEQ_CST, __ATOMIC_RELAXED))
		return false;
	sessions_end_fast_paths();
	return true;
}

bool sessions_try_lock(void)
{
	return sessions_try_lock_as(api.PyThreadState_Get());
}

bool sessions_lock(void)
{
	static u64 reported;

	while (!sessions_try_lock()) {
		u64 since = process->locked_at;

		if (process->lock_owner == api.PyThreadState_Get())
			return false;
		if (read_kernel_clock() - since > LONGEST_CHANGE_NS) {
			if (__atomic_exchange_n(&reported, since, __ATOMIC_RELAXED) != since)
				sessions_report(sessions_offered(), TROUBLE_UNHOOKED);
			return false;
		}

		void *state = api.PyEval_SaveThread();

		yield_cpu();
		api.PyEval_RestoreThread(state);
	}
	return true;
}

void sessions_unlock(void)
{
	process->changes++;
	__atomic_store_n(&process->lock_owner, NULL, __ATOMIC_RELEASE);
}

void sessions_report(u32 ports, enum trouble trouble)
{
	struct session *session;

	FOR_EACH_SESSION(session, ports)
		session->send(MESSAGE_TROUBLE, trouble);
}

#include "bridge/lifecycle.h"

#include "bridge/base/loader_locks.h"
#include "bridge/memory/memory.h"
#include "bridge/requests/requests.h"

/* The tracer may withdraw it at any moment. */
static void answer(struct session *session, enum offer_state state)
{
	u8 made = OFFER_MADE;

	__atomic_compare_exchange_n(&session->offer->state, &made, state, false, __ATOMIC_SEQ_CST,
				    __ATOMIC_SEQ_CST);
}

static u32 offers_worth_taking(void)
{
	struct session *session;
	u32 ports = 0;

	FOR_EACH_SESSION(session, sessions_offered()) {
		u32 only_pid = session->offer->only_pid;

		if (system_calls_are_forbidden)
			sandbox_end_session(session);
		else if (*session->semaphore && (!only_pid || only_pid == own_pid()))
			ports |= 1U << session->port;
		else
			answer(session, OFFER_NONE);
	}
	return ports;
}

static void forget_last_capture(struct session *session)
{
	session->tag++;
	session->epoch++;
	for (u32 i = 0; session->muted_count && i < MUTABLE_IDS / 64; i++)
		session->muted[i] = 0;
	session->last_id = session->muted_count = 0;
	session->matched = 0;
	session->asleep = SLEEP_NONE;
	session->filters_calls = filter_needs_call_filter(&session->offer->filter);
	session->midway = session->offer->arrival != ARRIVAL_AT_START;
	session->since = session->offer->since;
	clock_start(session);
	for (u32 i = 0; i < RECENT_FUNCTIONS; i++)
		session->recent[i].hash = 0;
	*session->local =
		(struct process_session){ .views = session->local->views, .took_offer = true };
}

static void gather_kinds(u32 ports)
{
	struct session *session;
	u32 kinds = 0;

	FOR_EACH_SESSION(session, ports)
		kinds |= session->offer->filter.events;
	wanted_kinds = kinds;
}

static bool hook(bool fresh, u32 ports)
{
	struct session *session;
	bool ready = interpreter_add();

	FOR_EACH_SESSION(session, ports)
		ready = ready && functions_init(session) && c_calls_init(session);
	if (ready && python.minor >= 12) {
		ready = monitoring_install(ports);
		tool_ids_install();
		return ready;
	}
	if (ready && eval_install(fresh))
		return true;
	sessions_report(ports, TROUBLE_HOOKS);
	return false;
}

/* Before a change to the sessions takes effect. The others then wait for the change lock. */
static void tell_other_interpreters(void)
{
	struct interpreter *own = interpreter_find();

	sessions_round++;
	if (own)
		own->round = sessions_round;
	if (has_subinterpreters())
		handlers.set_triggers();
}

static void renew_monitoring(const struct interpreter *own)
{
	if (!active_ports) {
		monitoring_remove();
	} else if (!sessions_listen()) {
		if (python.free_threaded)
			monitoring_suspend();
	} else if (!monitoring_resume() && own->monitoring.module) { /* else it is ending */
		sessions_report(active_ports, TROUBLE_SUBINTERPRETER);
	}
}

/* Follows what another interpreter has changed, or hooks one that is new. */
static void catch_up(void)
{
	struct interpreter *own = active_ports ? interpreter_add() : interpreter_find();

	if (!own || own->round == sessions_round)
		return;
	own->round = sessions_round;
	if (python.minor >= 12)
		renew_monitoring(own);
	else
		eval_hook_renew();
	details_adjust(false);
	thread_names_send_all();
}

static void lock_and_catch_up(void)
{
	if (sessions_lock()) {
		catch_up();
		sessions_unlock();
	}
}

void lifecycle_start(void)
{
	u32 offered = offers_worth_taking(), ports = offered;
	bool fresh = (offered || active_ports) && interpreters_were_finalized();
	struct session *session;

	if (fresh) { /* after Py_Finalize(), the sessions go on in the next interpreter */
		ports |= active_ports;
		FOR_EACH_SESSION(session, ALL_PORTS)
			session->has_extra = false;
	}
	if (!ports) {
		catch_up();
		return;
	}
	clock_check();
	/* Without the GIL, hooking stops the world, so no thread stays in an old session. */
	__atomic_and_fetch(&active_ports, ~ports, __ATOMIC_SEQ_CST);

	gather_kinds(active_ports | ports);

	bool hooked = hook(fresh, ports);

	api.PyErr_Clear();
	FOR_EACH_SESSION(session, offered) {
		forget_last_capture(session);
		answer(session, hooked ? OFFER_TAKEN : OFFER_REFUSED);
	}
	if (hooked) {
		tell_other_interpreters();
		__atomic_or_fetch(&active_ports, ports, __ATOMIC_SEQ_CST);
	}
	gather_kinds(active_ports);
	details_adjust(fresh);
	if (!hooked)
		return;
	if (python.minor < 12)
		eval_hook_renew();
	else if (!sessions_listen())
		monitoring_suspend();
	FOR_EACH_SESSION(session, offered) {
		session->offer->dormant |= session_wants_only_memory(session);
		if (session->offer->arrival != ARRIVAL_AT_START)
			session->send(MESSAGE_HOOKED, 0);
	}
	thread_names_send_all();
	if (!loader_is_busy())
		sandbox_hook_libraries();
}

static void retire(void)
{
	struct session *session;
	u32 kinds = wanted_kinds, ports = active_ports;

	if (!sessions_try_lock())
		return;
	FOR_EACH_SESSION(session, active_ports) {
		if (session_is_live(session))
			continue;
		__atomic_and_fetch(&active_ports, ~(1U << session->port), __ATOMIC_SEQ_CST);
		session->offer->dormant = false;
	}
	gather_kinds(active_ports);
	if (wanted_kinds != kinds)
		details_adjust(false);
	if (python.minor < 12)
		eval_hook_renew();
	else if (!active_ports)
		monitoring_remove();
	else if (kinds & ~wanted_kinds & KIND_C && sessions_listen())
		monitoring_resume();
	if (active_ports != ports)
		tell_other_interpreters();
	memory_is_unwanted = !active_ports;
	sessions_unlock();
	threads_release_memory();
}

/* Needs the change lock. */
static void wake(struct session *session, u64 since)
{
	if (!session->asleep)
		return;
	if (!interpreter_add() || (python.minor >= 12 && !monitoring_resume()))
		return;
	clock_check();
	/* The tracer's ticks are the counter's, whether or not we may still read that. */
	if (!since || session->cycle_counter != session->offer->cycle_counter)
		since = read_ticks(session);
	tell_other_interpreters();
	session_restart(session, since);
	session->ticket++;
	session->offer->dormant = false;
	session->send(MESSAGE_HOOKED, 0);
	__atomic_store_n(&session->asleep, SLEEP_NONE, __ATOMIC_RELEASE);
	details_adjust(false);
	if (python.minor < 12)
		eval_hook_renew();
	thread_names_send_all();
}

static void fall_asleep(void)
{
	requests_adjust();
	if (python.free_threaded && !sessions_listen()) {
		monitoring_suspend();
		tell_other_interpreters();
	}
	if (python.minor < 12)
		eval_hook_renew();
}

bool lifecycle_init(eval_fn trigger, void (*set_triggers)(void))
{
	static u8 lock;

	if (__atomic_load_n(&process, __ATOMIC_ACQUIRE))
		return true;
	/* Nothing below gives up a GIL, or stops the world. */
	while (__atomic_exchange_n(&lock, true, __ATOMIC_ACQUIRE))
		yield_cpu();
	/* Not an initialiser, which could need relocations. */
	handlers.retire = retire;
	handlers.wake = wake;
	handlers.sleep = fall_asleep;
	handlers.greenlet_switch = eval_on_greenlet_switch;
	handlers.greenlet_frame = monitoring_refresh;
	handlers.release_memory = threads_release_memory;
	handlers.hook_new_libraries = memory_catch_up;
	handlers.find_adapter = adapters_find;
	handlers.catch_up = lock_and_catch_up;
	handlers.set_triggers = set_triggers;
	handlers.trigger = trigger;

	bool ready = process || (threads_init() && sessions_create());

	__atomic_store_n(&lock, false, __ATOMIC_RELEASE);
	return ready;
}

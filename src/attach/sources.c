/* To add a source of events: give it an id in records.h, a row here, and a place in the plans. */
#include "attach/sources.h"

#include "attach/source_bridge.h"
#include "attach/source_native.h"
#include "attach/source_sample.h"

#define TRAP_NS 2500

static const struct source_ops sources[] = {
	[SOURCE_NATIVE] = {
		.id = SOURCE_NATIVE,
		.traits = { "native", "native probes",
			    .cost = { TRAP_NS, 0 },
			    .pause = PAUSE_BY_HELPER,
			    .shared_function_ids = true,
			    .filters_in_bpf = true,
			    .lists_hidden_calls = true },
		.arms_cpython_probes = true,
		.start = native_source_start,
		.stop = native_source_stop,
		.check = native_source_check,
		.connect_at_exec = native_source_connect_at_exec,
		.connect_running = native_source_connect_running,
		.wake = native_source_wake,
		.pause = native_source_pause,
		.forget = native_source_forget,
	},
	[SOURCE_BRIDGE] = {
		.id = SOURCE_BRIDGE,
		.traits = { "bridge", "the bridge",
			    .cost = { 50, 50 },
			    .frame_hook_cost = { 80, 40 }, /* a muted call still passes the hook */
			    .request_cost = TRAP_NS,
			    .frame_hook_before = 12,
			    .pause = PAUSE_BY_ORDER,
			    .starts_late = true },
		.kinds = ~0U,
		.enters_process = true,
		.start = bridge_source_start,
		.stop = bridge_source_stop,
		.check = bridge_source_check,
		.connect_at_exec = bridge_source_connect_at_exec,
		.connect_running = bridge_source_connect_running,
		.wake = bridge_source_wake,
		.take_over = bridge_source_take_over,
		.release = bridge_source_release,
	},
	[SOURCE_SAMPLE] = {
		.id = SOURCE_SAMPLE,
		.traits = { "sample", "samples", .pause = PAUSE_NEVER, .gives_samples = true },
		/* Nobody has asked for the default kinds that it lacks, so they get no warning. */
		.kinds = KINDS_DEFAULT | KIND_GIL,
		.check = sample_source_check,
		.connect_at_exec = sample_source_check,
		.connect_running = sample_source_connect,
		.take_over = sample_source_take_over,
	},
};

/* The sources that each value of --probes allows. If all fail, the last one's reason is given. */
static const struct plan {
	size_t count;
	enum source order[ARRAY_SIZE(sources)];
	void (*add_remedy)(struct error *error);
	struct hand_over hand_over;
} plans[] = {
	[PROBES_AUTO] = { 2,
			  { SOURCE_NATIVE, SOURCE_BRIDGE },
			  bridge_source_add_remedy,
			  { SOURCE_BRIDGE, 0.1 } },
	[PROBES_NATIVE] = { 1, { SOURCE_NATIVE }, native_source_add_remedy },
	[PROBES_BRIDGE] = { 1, { SOURCE_BRIDGE }, bridge_source_add_remedy },
	[PROBES_SAMPLE] = { 1, { SOURCE_SAMPLE } },
	[PROBES_PASSIVE] = { 2, { SOURCE_NATIVE, SOURCE_SAMPLE }, NULL, { SOURCE_SAMPLE, 0.05 } },
};

const struct source_ops *source_find(enum source id)
{
	return id && id < ARRAY_SIZE(sources) ? &sources[id] : NULL;
}

const struct source_traits *source_traits_of(enum source id)
{
	return &sources[id].traits;
}

int sources_start(struct attacher *attacher, struct error *error)
{
	const struct plan *plan = &plans[attacher->options->probes];
	int result = 0;

	while (result >= 0 && attacher->sources_started < plan->count) {
		const struct source_ops *source =
			&sources[plan->order[attacher->sources_started++]];

		result = source->start ? source->start(attacher, error) : 0;
	}
	return result;
}

void sources_stop(struct attacher *attacher)
{
	const struct plan *plan = &plans[attacher->options->probes];

	for (size_t i = 0; i < attacher->sources_started; i++) {
		if (sources[plan->order[i]].stop)
			sources[plan->order[i]].stop(attacher);
	}
}

void sources_forget(struct attacher *attacher, pid_t pid)
{
	const struct plan *plan = &plans[attacher->options->probes];

	for (size_t i = 0; i < plan->count; i++) {
		if (sources[plan->order[i]].forget)
			sources[plan->order[i]].forget(attacher, pid);
	}
}

bool sources_may_enter(enum probes probes)
{
	bool enters = false;

	for (size_t i = 0; i < plans[probes].count; i++)
		enters |= sources[plans[probes].order[i]].enters_process;
	return enters;
}

bool sources_allow(enum probes probes, enum source source)
{
	bool allowed = false;

	for (size_t i = 0; i < plans[probes].count; i++)
		allowed |= plans[probes].order[i] == source;
	return allowed;
}

struct hand_over sources_hand_over(enum probes probes)
{
	return plans[probes].hand_over;
}

/*
 * The index of the first source that gives every kind of event asked for, or else 0. A process
 * that couldn't be handed over to the bridge exactly starts there.
 */
static size_t first_choice(const struct plan *plan, const struct target *target)
{
	bool skips_native =
		plan->hand_over.to == SOURCE_BRIDGE && !bridge_source_can_take_over(target);

	for (size_t i = skips_native; i < plan->count; i++) {
		if (!attacher_missing_kinds(target->attacher, &sources[plan->order[i]],
					    target->process.python->native_kinds))
			return i;
	}
	return 0;
}

/*
 * Checks each source if the target has no attacher, and otherwise connects to it. Starts at
 * `first`, and wraps around only at exec.
 */
static int try_sources(const struct plan *plan, size_t first, struct target *target,
		       struct error *error)
{
	size_t end = plan->count + (target->tracee ? first : 0);
	struct error ignored;
	int result = -ENOTSUP;

	if (interpreter_check(target->process.python, error) < 0)
		return result;
	for (size_t i = first; i < end; i++) {
		const struct source_ops *source = &sources[plan->order[i % plan->count]];
		source_step *step = !target->attacher ? source->check :
				    target->tracee    ? source->connect_at_exec :
							source->connect_running;

		target->source = source;
		result = step(target, i == plan->count - 1 ? error : &ignored);
		if (result >= 0 && result != CONNECT_BUSY && result != CONNECT_UNWATCHED)
			return result;
		if (result > 0) /* it becomes a refusal if it lasts */
			break;
	}
	if (plan->add_remedy)
		plan->add_remedy(error);
	return result;
}

int sources_check(const struct process_view *process, enum probes probes, struct error *error)
{
	struct target target = { .pid = process->pid, .process = *process };
	int result = try_sources(&plans[probes], 0, &target, error);

	return result < 0 ? result : (int)target.source->id;
}

int sources_connect_at_exec(struct target *target, struct error *error)
{
	const struct plan *plan = &plans[target->attacher->options->probes];

	return try_sources(plan, first_choice(plan, target), target, error);
}

int sources_connect_running(struct target *target, struct error *error)
{
	const struct plan *plan = &plans[target->attacher->options->probes];
	size_t first = target->process.python->supported ? first_choice(plan, target) : 0;
	int usable = first ? sources[plan->order[first]].check(target, error) : 0;

	/* Where the first choice is ruled out for good, an earlier source gives what it can. */
	if (usable < 0 && usable != -EAGAIN)
		first = 0;
	/* A source that began to enter the process, or its parent, must also finish. */
	for (size_t i = 0; i < plan->count; i++) {
		if (plan->order[i] == target->state.source &&
		    sources[plan->order[i]].enters_process)
			first = i;
	}
	return try_sources(plan, first, target, error);
}

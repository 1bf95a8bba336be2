#include "kernel/kernel.h"

#include <bpf/bpf.h>
#include <bpf/btf.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/syscall.h>
#include <sys/utsname.h>

#include "allocations.h"
#include "base/cleanup.h"
#include "base/memory.h"
#include "elf/arch.h"
#include "kernel/programs.h"
#include "kernel/syscalls.h"
#include "proc/obstacles.h"
#include "tracer.skel.h"

#define HOST_TRACEPOINTS(skeleton)                                                               \
	{                                                                                        \
		(skeleton)->progs.on_fork, (skeleton)->progs.on_exec, (skeleton)->progs.on_exit, \
			(skeleton)->progs.on_mapping                                             \
	}

static int print_libbpf(enum libbpf_print_level level, const char *format, va_list arguments)
{
	return level == LIBBPF_DEBUG ? 0 : vfprintf(stderr, format, arguments);
}

static void configure_sampler(struct tracer_bpf *skeleton, u64 period, bool memory)
{
	u32 cpus = MAX(libbpf_num_possible_cpus(), 1);

	skeleton->rodata->sample_period = period;
	skeleton->rodata->sp_register = arch_sp_register();
	bpf_program__set_autoload(skeleton->progs.on_tick, period);
	bpf_map__set_max_entries(skeleton->maps.samplers, period ? cpus : 1);
	bpf_map__set_max_entries(skeleton->maps.allocation_samplers,
				 memory ? cpus * SAMPLERS_FOR_A_CPU : 1);
	if (!period)
		bpf_map__set_max_entries(skeleton->maps.last_stacks, 1);
	if (!period && !memory)
		bpf_map__set_max_entries(skeleton->maps.known_codes, 1);
}

/* The kernel fills a hash map with its entries as it is made, which takes time and memory. */
static void shrink_unused_maps(struct tracer_bpf *skeleton, const struct kernel_options *options)
{
	const struct {
		struct bpf_map *map;
		bool is_used;
	} maps[] = {
		{ skeleton->maps.functions, options->native },
		{ skeleton->maps.step_roles, options->native && skeleton->rodata->filters_calls },
		{ skeleton->maps.held_execs, skeleton->rodata->holds },
		{ skeleton->maps.awaited_threads, options->bridge },
	};

	for (size_t i = 0; i < ARRAY_SIZE(maps); i++) {
		if (!maps[i].is_used)
			bpf_map__set_max_entries(maps[i].map, 1);
	}
}

static void configure(struct tracer_bpf *skeleton, const struct kernel_options *options,
		      bool scheduler)
{
	bool memory = options->filter->events & KIND_MEMORY;

	skeleton->bss->filter = *options->filter;
	skeleton->rodata->max_depth = options->filter->max_depth;
	skeleton->rodata->filtering = filter_is_selective(options->filter);
	skeleton->rodata->filters_calls = filter_needs_call_filter(options->filter);
	skeleton->rodata->call_filter_rules.min_duration = options->filter->min_duration;
	skeleton->rodata->call_filter_rules.within = options->filter->kinds[RULE_WITHIN];
	skeleton->rodata->ip_register = arch_ip_register();
	skeleton->rodata->mmap_call = SYS_mmap;
	skeleton->rodata->limits_overhead = options->limits_overhead;
	skeleton->rodata->ring_bytes = options->ring_bytes;
	bpf_map__set_max_entries(skeleton->maps.ring, options->ring_bytes);
	skeleton->rodata->scope = options->scope;
	skeleton->rodata->follow_forks = !options->no_children;
	skeleton->rodata->kinds = options->filter->events & ~(scheduler ? 0 : KINDS_OF_SCHEDULER);
	skeleton->rodata->syscalls = syscalls_describe();
	/* Samples don't begin with a first call, so there is nothing to hold a process for. */
	skeleton->rodata->holds =
		options->scope != SCOPE_WIDE && (options->native || options->bridge);
	configure_sampler(skeleton, options->sample_period, memory);
	shrink_unused_maps(skeleton, options);
	bpf_map__set_max_entries(skeleton->maps.images,
				 scheduler || options->sample_period || memory ? MAX_PROCESSES : 1);
	bpf_program__set_autoload(skeleton->progs.on_switch, scheduler);
	bpf_program__set_autoload(skeleton->progs.on_wakeup,
				  scheduler && options->filter->events & KIND_REQUESTS);
	bpf_program__set_autoload(skeleton->progs.add_existing_thread, scheduler);
	(void)!getrandom(&skeleton->rodata->hash_seed, sizeof(u64), GRND_NONBLOCK);
	bpf_program__set_autoload(skeleton->progs.on_bridge_probe, options->bridge);
	memcpy(skeleton->rodata->call_registers, arch_syscall_registers,
	       sizeof(arch_syscall_registers));
}

static int load(struct kernel *kernel, const struct kernel_options *options)
{
	typeof(kernel->skeleton->progs) *all = &kernel->skeleton->progs;
	const struct later_program optional[] = {
		{ all->on_native_probe, PROGRAMS_NATIVE, kernel->skeleton->maps.functions },
		{ all->view_thread, PROGRAMS_INTERRUPT },
		{ all->on_call_exit, PROGRAMS_INTERRUPT },
		{ all->on_timer_cancel, PROGRAMS_INTERRUPT },
		{ all->on_user_sample, PROGRAMS_INTERRUPT },
		{ all->on_call_return, PROGRAMS_INTERRUPT },
	};
	/* Most launches need none of these. With -v, the verifier's reasons must reach the user. */
	bool defers = options->scope == SCOPE_LAUNCH && options->bridge && !options->verbose;

	for (size_t i = 0; i < ARRAY_SIZE(optional); i++)
		bpf_program__set_autoload(optional[i].program,
					  optional[i].group == PROGRAMS_NATIVE ? options->native :
										 options->bridge);
	return programs_load(kernel->handles.programs, kernel->skeleton->skeleton, optional,
			     defers ? ARRAY_SIZE(optional) : 0);
}

static int try_load(struct kernel *kernel, const struct kernel_options *options, bool scheduler)
{
	kernel_unload(kernel);
	kernel->handles.programs = programs_new(options->verbose);
	kernel->skeleton = tracer_bpf__open_opts(programs_open_options(kernel->handles.programs));
	if (!kernel->skeleton)
		return error_errno();
	configure(kernel->skeleton, options, scheduler);
	return load(kernel, options);
}

static bool has_helper(enum bpf_func_id helper)
{
	return libbpf_probe_bpf_helper(BPF_PROG_TYPE_KPROBE, helper, NULL) > 0;
}

/* A program that can't sleep can't read a name from a page that is swapped out. */
static bool has_sleepable_uprobes(void)
{
	const struct bpf_insn nothing[] = { { BPF_ALU64 | BPF_MOV | BPF_K },
					    { BPF_JMP | BPF_EXIT } };
	LIBBPF_OPTS(bpf_prog_load_opts, options, .prog_flags = BPF_F_SLEEPABLE);
	AUTO_CLOSE int program = bpf_prog_load(BPF_PROG_TYPE_KPROBE, NULL, "GPL", nothing,
					       ARRAY_SIZE(nothing), &options);

	return program >= 0;
}

/* Features are tried, never read off the version: distributions backport them. */
static int explain_refusal(int code, struct error *error)
{
	if (obstacles_check(OBSTACLE_REFUSES, error) < 0)
		return code;

	int map = bpf_map_create(BPF_MAP_TYPE_ARRAY, NULL, sizeof(u32), sizeof(u32), 1, NULL);
	struct utsname system;

	uname(&system);
	if (map == -ENOSYS)
		return error_set(error, code,
				 "Linux %s has no BPF. Boot a kernel with CONFIG_BPF_SYSCALL",
				 system.release);
	if (map < 0)
		return error_set(
			error, code,
			"the kernel refuses BPF here (%s), as it does in a container or sandbox. Run on the host, or in a privileged container; bpftrace-py doctor says more",
			strerror(-map));
	close(map);

	struct btf *types = btf__load_vmlinux_btf();

	if (!types)
		return error_set(
			error, code,
			"this kernel has no BTF: /sys/kernel/btf/vmlinux is missing or unreadable. Mount /sys, or boot a kernel with CONFIG_DEBUG_INFO_BTF");
	btf__free(types);

	const struct {
		bool present;
		const char *name;
	} features[] = {
		{ libbpf_probe_bpf_prog_type(BPF_PROG_TYPE_KPROBE, NULL) > 0,
		  ", tracing programs (CONFIG_BPF_EVENTS)" },
		{ libbpf_probe_bpf_map_type(BPF_MAP_TYPE_RINGBUF, NULL) > 0,
		  ", the BPF ring buffer (5.8)" },
		{ has_helper(BPF_FUNC_get_attach_cookie), ", BPF cookies (5.15)" },
		{ has_helper(BPF_FUNC_loop), ", bpf_loop (5.17)" },
		{ has_sleepable_uprobes(), ", sleepable uprobe programs (6.0)" },
	};
	char missing[256] = "", *end = missing;

	for (size_t i = 0; i < ARRAY_SIZE(features); i++)
		end = stpcpy(end, features[i].present ? "" : features[i].name);
	if (missing[0])
		return error_set(error, code, "Linux %s lacks%s. Boot Linux 6.1 or later",
				 system.release, missing + 1);
	return error_set(
		error, code,
		"Linux %s refused the BPF programs: %s. Check that it isn't locked down, and run with -v for the verifier's reason",
		system.release, strerror(-code));
}

static int attach(struct kernel *kernel)
{
	struct tracer_bpf *skeleton = kernel->skeleton;
	LIBBPF_OPTS(bpf_test_run_opts, run);
	void *shared = mmap(NULL, sizeof(struct shared), PROT_READ | PROT_WRITE, MAP_SHARED,
			    bpf_map__fd(skeleton->maps.shared), 0);

	if (shared == MAP_FAILED)
		return error_errno();
	kernel->handles = (struct bpf_handles){
		.processes = bpf_map__fd(skeleton->maps.processes),
		.threads = bpf_map__fd(skeleton->maps.threads),
		.known_files = bpf_map__fd(skeleton->maps.known_files),
		.sites = bpf_map__fd(skeleton->maps.sites),
		.attach_requests = bpf_map__fd(skeleton->maps.attach_requests),
		.execs = bpf_map__fd(skeleton->maps.execs),
		.on_native_probe = bpf_program__fd(skeleton->progs.on_native_probe),
		.on_bridge_probe = bpf_program__fd(skeleton->progs.on_bridge_probe),
		.check_hold = bpf_program__fd(skeleton->progs.check_hold),
		.on_page_fault = bpf_program__fd(skeleton->progs.on_page_fault),
		.on_switch = bpf_program__fd(skeleton->progs.on_switch),
		.on_wakeup = bpf_program__fd(skeleton->progs.on_wakeup),
		.on_tick = bpf_program__fd(skeleton->progs.on_tick),
		.post_record = bpf_program__fd(skeleton->progs.post_record),
		.stop_requests = bpf_map__fd(skeleton->maps.stop_requests),
		.awaited_threads = bpf_map__fd(skeleton->maps.awaited_threads),
		.view_thread = bpf_program__fd(skeleton->progs.view_thread),
		.on_call_exit = bpf_program__fd(skeleton->progs.on_call_exit),
		.on_timer_cancel = bpf_program__fd(skeleton->progs.on_timer_cancel),
		.on_user_sample = bpf_program__fd(skeleton->progs.on_user_sample),
		.on_call_return = bpf_program__fd(skeleton->progs.on_call_return),
		.shared = shared,
		.programs = kernel->handles.programs,
	};
	kernel->ring = bpf_map__fd(skeleton->maps.ring);
	kernel->call_filters = bpf_map__fd(skeleton->maps.call_filters);
	kernel->last_stacks = bpf_map__fd(skeleton->maps.last_stacks);
	kernel->known_codes = bpf_map__fd(skeleton->maps.known_codes);
	kernel->filter_tail = bpf_program__fd(skeleton->progs.filter_tail);

	int result = bpf_prog_test_run_opts(bpf_program__fd(skeleton->progs.save_tracer_namespace),
					    &run);
	const struct bpf_program *tracepoints[] = HOST_TRACEPOINTS(skeleton);

	for (size_t i = 0; i < ARRAY_SIZE(tracepoints) && result >= 0; i++) {
		result =
			bpf_raw_tracepoint_open(basename(bpf_program__section_name(tracepoints[i])),
						bpf_program__fd(tracepoints[i]));
		if (result >= 0)
			kernel->links[kernel->link_count++] = result;
	}
	return MIN(result, 0);
}

int kernel_load(struct kernel *kernel, const struct kernel_options *options, struct error *error)
{
	*kernel = (struct kernel){ 0 };
	libbpf_set_print(options->verbose ? print_libbpf : NULL);

	int result = -EINVAL;

	for (int scheduler = !!(options->filter->events & KINDS_OF_SCHEDULER);
	     scheduler >= 0 && result < 0; scheduler--)
		result = try_load(kernel, options, scheduler);
	if (result >= 0)
		result = attach(kernel);
	return result < 0 ? explain_refusal(result, error) : 0;
}

void kernel_unload(struct kernel *kernel)
{
	if (kernel->handles.shared)
		munmap(kernel->handles.shared, sizeof(struct shared));
	while (kernel->link_count)
		close(kernel->links[--kernel->link_count]);
	tracer_bpf__destroy(kernel->skeleton);
	programs_free(kernel->handles.programs);
	*kernel = (struct kernel){ 0 };
}

void kernel_register_threads(const struct kernel *kernel, u32 pid)
{
	union bpf_iter_link_info which = { .task.pid = pid };
	LIBBPF_OPTS(bpf_link_create_opts, options, .iter_info = &which,
		    .iter_info_len = sizeof(which));
	char nothing;

	if (kernel->handles.on_switch < 0)
		return;

	AUTO_CLOSE int link =
		bpf_link_create(bpf_program__fd(kernel->skeleton->progs.add_existing_thread), 0,
				BPF_TRACE_ITER, &options);
	AUTO_CLOSE int iterator = bpf_iter_create(link);

	(void)!read(iterator, &nothing, sizeof(nothing));
}

void kernel_end_recording(const struct kernel *kernel)
{
	__atomic_store_n(&kernel->skeleton->bss->ended, true, __ATOMIC_SEQ_CST);
}

u64 kernel_matched_rules(const struct kernel *kernel)
{
	return kernel->skeleton->bss->matched_rules;
}

/* The kernel skips a program that is already running on that CPU, or from 7.0 preempted there. */
u64 kernel_skipped_events(const struct kernel *kernel)
{
	const struct bpf_program *programs[] = HOST_TRACEPOINTS(kernel->skeleton);
	u64 skipped = 0;

	for (size_t i = 0; i < ARRAY_SIZE(programs); i++) {
		struct bpf_prog_info info = { 0 };

		bpf_obj_get_info_by_fd(bpf_program__fd(programs[i]), &info, &(u32){ sizeof(info) });
		skipped += info.recursion_misses;
	}
	return skipped;
}

struct counters kernel_counters(const struct kernel *kernel)
{
	size_t cpus = MAX(libbpf_num_possible_cpus(), 1),
	       fields = sizeof(struct counters) / sizeof(u64);
	AUTO_FREE struct counters *each = must_allocate(cpus * sizeof(*each));
	struct counters sum = { 0 };
	u32 zero = 0;

	bpf_map_lookup_elem(bpf_map__fd(kernel->skeleton->maps.counters), &zero, each);
	for (size_t i = 0; i < cpus * fields; i++)
		((u64 *)&sum)[i % fields] += ((u64 *)each)[i];
	return sum;
}

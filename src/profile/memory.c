#include "profile/memory.h"

#include "base/cleanup.h"
#include "base/memory.h"

#define MOST_BYTES (1ULL << 50) /* of one site in a file, so that sums can't overflow */

const char *const memory_column_names[MEMORY_COLUMNS] = { "live", "peak", "allocated" };

struct memory_process *memory_find_process(struct memory_profile *memory,
					   const struct process_info *info)
{
	struct memory_process *process;

	HASH_FIND(hh, memory->processes, &info->serial, sizeof(info->serial), process);
	if (!process) {
		process = must_allocate(sizeof(*process));
		*process = (struct memory_process){ info->serial, info->pid, .first = ~0ULL };
		HASH_ADD(hh, memory->processes, serial, sizeof(process->serial), process);
	}
	free(TAKE(process->name, must_format("%s (%u)", info->name, info->pid)));
	return process;
}

/* In order of time, whatever a file says. */
static void add_value(struct timed_bytes *values, u64 time, u64 bytes)
{
	struct bytes_at last =
		values->count ? values->entries[values->count - 1] : (struct bytes_at){ 0 };

	if (values->count && last.bytes == bytes)
		return;
	GROW(values->entries, values->capacity, values->count + 1);
	values->entries[values->count++] = (struct bytes_at){ MAX(time, last.time), bytes };
}

static u64 value_at(const struct timed_bytes *values, u64 time, u64 initial)
{
	size_t before = COUNT_AT_MOST(values->entries, values->count, time, time);

	return before ? values->entries[before - 1].bytes : initial;
}

u64 memory_site_live_at(const struct memory_site *site, u64 time)
{
	return value_at(&site->live, time, site->initial);
}

void memory_take_resident(struct memory_process *process, u64 time, double bytes)
{
	if (bytes >= 1 && bytes < (double)MOST_BYTES)
		add_value(&process->resident, time, (u64)bytes);
	process->first = MIN(process->first, time);
}

static void end_snapshot(struct memory_process *process)
{
	if (process->live > process->most || !process->peak_time) {
		process->most = process->live;
		process->peak_time = process->last;
	}
}

void memory_take_sample(struct memory_profile *memory, struct memory_process *process,
			const struct sample *sample)
{
	struct site_key key = { process, sample->memory.site };
	u64 live = MIN(sample->memory.live, MOST_BYTES);
	struct memory_site *site;

	if (sample->time > process->last)
		end_snapshot(process);
	process->first = MIN(process->first, sample->time);
	process->last = MAX(process->last, sample->time);
	/* NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): all bytes are set */
	HASH_FIND(hh, memory->sites, &key, sizeof(key), site);
	if (!site) {
		site = must_allocate(sizeof(*site) + sample->depth * sizeof(*site->frames));
		site->key = key;
		site->initial = site->bytes[MEMORY_LIVE] = MIN(sample->memory.before, MOST_BYTES);
		site->depth = sample->depth;
		memcpy(site->frames, sample->frames, sample->depth * sizeof(*site->frames));
		HASH_ADD(hh, memory->sites, key, sizeof(key), site);
		/* It was there all along, so at any earlier peak too. */
		process->initial += site->initial;
		process->live += site->initial;
		process->most += site->initial;
	}
	process->live += live - TAKE(site->bytes[MEMORY_LIVE], live);
	site->bytes[MEMORY_ALLOCATED] += MIN(sample->memory.allocated, MOST_BYTES);
	add_value(&site->live, sample->time, live);
}

static void add_to_tree(struct memory_profile *memory, const struct memory_site *site,
			enum memory_column column, size_t *capacity)
{
	for (u32 i = 0, node = TREE_ROOT; i < site->depth; i++) {
		node = tree_child(&memory->tree, node, site->frames[i].symbol);
		if (node == TREE_NO_NODE)
			return;
		GROW(memory->of_nodes, *capacity, node + 1);
		memory->tree.nodes[node].total += site->bytes[column];
		for (u32 each = 0; each < MEMORY_COLUMNS; each++)
			memory->of_nodes[node][each] += site->bytes[each];
	}
}

void memory_finish(struct memory_profile *memory, enum tree_order order, enum memory_column column)
{
	size_t capacity = 0;

	if (memory->tree.nodes)
		return;
	tree_init(&memory->tree);
	for (struct memory_process *process = memory->processes; process;
	     process = process->hh.next)
		end_snapshot(process);
	for (struct memory_site *site = memory->sites; site; site = site->hh.next) {
		site->bytes[MEMORY_PEAK] = memory_site_live_at(site, site->key.process->peak_time);
		for (u32 each = 0; each < MEMORY_COLUMNS; each++)
			memory->bytes[each] += site->bytes[each];
		add_to_tree(memory, site, column, &capacity);
	}
	tree_finish(&memory->tree, order);
}

bool memory_growth(const struct memory_profile *memory, s64 *resident, s64 *live)
{
	bool is_known = false;

	*resident = *live = 0;
	for (const struct memory_process *process = memory->processes; process;
	     process = process->hh.next) {
		if (!process->resident.count || !process->last)
			continue;

		u64 first = process->resident.entries->bytes;

		*resident += (s64)(value_at(&process->resident, process->last, first) - first);
		*live += (s64)(process->live - process->initial);
		is_known = true;
	}
	return is_known;
}

void memory_clear(struct memory_profile *memory)
{
	struct memory_process *process = memory->processes;
	struct memory_site *site = memory->sites;

	HASH_CLEAR(hh, memory->processes);
	HASH_CLEAR(hh, memory->sites);
	while (process) {
		free(process->name);
		free(process->resident.entries);
		free(TAKE(process, process->hh.next));
	}
	while (site) {
		free(site->live.entries);
		free(TAKE(site, site->hh.next));
	}
	tree_clear(&memory->tree);
	free(memory->of_nodes);
}

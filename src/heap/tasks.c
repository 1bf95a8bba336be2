/*
 * asyncio keeps its tasks in sets, and from 3.14 in linked lists. Greenlets, and the coroutines of
 * other schedulers, come from the collector. No library publishes its structures, so their fields
 * are found by their types.
 */
#include "heap/tasks.h"

#include <stdint.h>
#include <string.h>

#include "base/cleanup.h"
#include "base/memory.h"
#include "base/utf8.h"
#include "heap/roots.h"
#include "records.h"

#define MOST_AWAITS 1024
#define LARGEST_OBJECT 512
#define FRAME_VALUE_STACK 64	 /* in 3.10 */
#define SMALL_GREENLET 48	 /* from 2.0 it has only a pointer to the rest */
#define GREENLET_STATE_BYTES 160 /* of that, as far as its innermost frame */
#define LARGEST_STACK (64 << 20)
#define HEAP_SEARCH_NS (20 * NS_PER_MS) /* at a time, since no task is read meanwhile */
#define GREENLET "greenlet.greenlet"

struct search {
	struct reader reader;
	u64 deadline;
	struct suspended_tasks *tasks;
	struct task_lists *lists;
	struct addresses *awaited; /* the coroutines that a task or another one runs */
};

static bool has_time(const struct search *search)
{
	search->tasks->incomplete |= now_ns() >= search->deadline;
	return now_ns() < search->deadline;
}

static bool is_coroutine(struct reader reader, u64 object)
{
	return heap_is(reader, object, "coroutine") || heap_is(reader, object, "generator") ||
	       heap_is(reader, object, "async_generator");
}

/* 0 if it is running or has ended. */
static u64 suspended_frame(struct reader reader, u64 coroutine)
{
	const struct layout *layout = reader.layout;
	u64 frame = coroutine + layout->generator_frame;
	int8_t state = INT8_MAX;

	if (layout->minor < 11) {
		frame = read_word(reader, frame);
		return frame && !frame_is_running(reader, frame) ? frame : 0;
	}
	read_memory(reader, &state, sizeof(state), frame - layout->frame_state);
	return state < (layout->minor < 15 ? 0 : 4) ? frame : 0;
}

static u64 stack_end(struct reader reader, u64 frame)
{
	const struct layout *layout = reader.layout;

	if (layout->minor < 10 || layout->minor >= 14)
		return read_word(reader, frame + layout->frame_stack);
	return (layout->minor == 10 ? read_word(reader, frame + FRAME_VALUE_STACK) :
				      frame + layout->frame_locals) +
	       8ULL * read_int(reader, frame + layout->frame_stack);
}

/* What a frame awaits is at the top of its stack; from 3.15, under one more slot. */
static u64 awaited_by(struct reader reader, u64 frame)
{
	u64 object =
		read_word(reader, stack_end(reader, frame) - (reader.layout->minor < 15 ? 8 : 16)) &
		~3ULL;

	if (heap_is(reader, object, "coroutine_wrapper") ||
	    heap_is(reader, object, "async_generator_asend") ||
	    heap_is(reader, object, "async_generator_athrow"))
		object = heap_field(reader, object, 0);
	return is_coroutine(reader, object) ? object : 0;
}

static bool is_running(struct reader reader, u64 coroutine)
{
	const struct layout *layout = reader.layout;

	return read_word(reader, coroutine + (layout->minor < 11 ? layout->generator_link :
								   layout->generator_frame -
									   layout->generator_link));
}

static void add_task(const struct search *search, struct suspended_task task)
{
	struct suspended_tasks *tasks = search->tasks;

	GROW(tasks->entries, tasks->capacity, tasks->count + 1);
	tasks->entries[tasks->count++] = task;
}

static struct stack follow_awaits(const struct search *search, u64 coroutine)
{
	struct reader reader = search->reader;
	struct stack stack = { 0 };

	for (u64 frame; coroutine && stack.count < MOST_AWAITS &&
			(frame = suspended_frame(reader, coroutine));) {
		struct stack_frame found = stacks_frame_at(reader, frame, 0);

		GROW(stack.frames, stack.capacity, stack.count + 1);
		memmove(stack.frames + 1, stack.frames, stack.count++ * sizeof(found));
		stack.frames[0] = found;
		coroutine = found.position > 0 ? awaited_by(reader, frame) : 0;
		addresses_add(search->awaited, coroutine);
	}
	return stack;
}

static void take_task(const struct search *search, u64 task)
{
	struct reader reader = search->reader;
	u64 base = heap_base(reader, task, "_asyncio.Task");
	u64 coroutine = base ? 0 : heap_attribute(reader, task, "_coro"),
	    name = base ? 0 : heap_attribute(reader, task, "_name");
	u64 size = base ? MIN(heap_basic_size(reader, base), LARGEST_OBJECT) : 0;

	/* The last that it has, since a result comes earlier. The name follows. */
	for (u64 at = task + size - 16; size && at > task && !coroutine; at -= 8) {
		coroutine = is_coroutine(reader, read_word(reader, at)) ? read_word(reader, at) : 0;
		name = read_word(reader, at + 8);
	}

	if (!is_coroutine(reader, coroutine))
		return;

	struct stack stack = follow_awaits(search, coroutine);
	s64 number = 0;

	addresses_add(search->awaited, coroutine);
	if (!stack.count && !is_running(reader, coroutine))
		return;

	char *text = heap_string(reader, name);

	heap_int(reader, name, &number); /* from 3.12 the name is made when it is asked for */
	add_task(search,
		 (struct suspended_task){ "task", text ? text : must_format("Task-%lld", number),
					  stack, task });
}

/* A task's links lie inside it, at an offset that the first one shows. 0 for another list. */
static u64 offset_of_links(struct reader reader, u64 head)
{
	u64 node = read_word(reader, head), offset = 8, base = 0;

	while (node != head && offset < LARGEST_OBJECT &&
	       !(base = heap_base(reader, node - offset, "_asyncio.Task")))
		offset += 8;
	return base && offset < heap_basic_size(reader, base) ? offset : 0;
}

static void add_listed_tasks(const struct search *search, u64 head, struct addresses *found)
{
	struct reader reader = search->reader;
	u64 node = read_word(reader, head), offset = offset_of_links(reader, head);

	if (!offset)
		return;
	for (;
	     node != head && has_time(search) && heap_base(reader, node - offset, "_asyncio.Task");
	     node = read_word(reader, node))
		addresses_add(found, node - offset);
	search->tasks->incomplete |= node != head;
}

static int compare_addresses(const void *a, const void *b)
{
	return COMPARE(*(const u64 *)a, *(const u64 *)b);
}

/* Those that there is no time for are added to `left`, unless that is NULL. */
static void take_each(const struct search *search, struct addresses *found,
		      void (*take)(const struct search *, u64), struct addresses *left)
{
	SORT(found->entries, found->count, compare_addresses);
	for (size_t i = 0; i < found->count; i++) {
		if (i && found->entries[i] == found->entries[i - 1])
			continue;
		if (has_time(search))
			take(search, found->entries[i]);
		else if (left)
			addresses_add(left, found->entries[i]);
		else
			return;
	}
}

static void find_asyncio(struct reader reader, u64 interpreter, u64 deadline,
			 struct task_lists *lists)
{
	static const char *const sets[] = { "_all_tasks", "_scheduled_tasks", "_eager_tasks" };
	CLEANUP(addresses_clear) struct addresses heads = { 0 };
	u64 module = heap_dict_get(reader, lists->modules, "asyncio.tasks");

	for (size_t i = 0; module && i < ARRAY_SIZE(sets); i++) {
		u64 set = heap_attribute(reader, module, sets[i]);

		if (set)
			addresses_add(&lists->sets, set);
	}
	if (!module || reader.layout->minor < 14)
		return;

	u64 state = read_word(reader, interpreter + reader.layout->interp_threads);

	roots_find_lists(reader, interpreter, INTERPRETER_SEARCH_BYTES, &heads);
	for (u32 i = 0; state && i < MAX_THREADS && now_ns() < deadline;
	     i++, state = read_word(reader, state + reader.layout->thread_next))
		roots_find_lists(reader, state, THREAD_SEARCH_BYTES, &heads);
	for (size_t i = 0; i < heads.count && now_ns() < deadline; i++) {
		if (read_word(reader, heads.entries[i]) == heads.entries[i] ||
		    offset_of_links(reader, heads.entries[i]))
			addresses_add(&lists->heads, heads.entries[i]);
	}
}

void tasks_find_lists(struct reader reader, u64 runtime, u64 interpreter, u64 deadline,
		      struct task_lists *lists)
{
	static const char *const schedulers[] = { "gevent", "eventlet", "trio" };

	addresses_clear(&lists->sets);
	addresses_clear(&lists->heads);
	find_asyncio(reader, interpreter, deadline, lists);
	for (size_t i = 0; i < ARRAY_SIZE(schedulers); i++) {
		bool awaits = !strcmp(schedulers[i], "trio");

		if (!heap_dict_get(reader, lists->modules, schedulers[i]))
			continue;
		lists->other_scheduler = schedulers[i];
		lists->collector.types[awaits] = awaits ? "coroutine" : GREENLET;
	}
	if (lists->other_scheduler)
		collector_find_all(&lists->collector, reader, runtime, interpreter,
				   now_ns() + HEAP_SEARCH_NS, &lists->others);
}

/*
 * A greenlet that is switched out has where its stack starts and stops, a copy, and the size of
 * that. The first is 0 once it has ended, which tells that from running.
 */
static u32 find_stack_start(const u64 *words, size_t count)
{
	for (u32 i = 1; i + 3 < count; i++) {
		u64 size = words[i + 1] - words[i];

		if (words[i] && size < LARGEST_STACK && words[i + 2] && words[i + 3] &&
		    words[i + 3] <= size)
			return i;
	}
	return 0;
}

static void take_greenlet(const struct search *search, u64 greenlet)
{
	struct reader reader = search->reader;
	u64 size = heap_basic_size(reader, heap_base(reader, greenlet, GREENLET));
	u64 start = size > SMALL_GREENLET ? greenlet : heap_field(reader, greenlet, 2), frame = 0;
	u64 words[LARGEST_OBJECT / sizeof(u64)] = { 0 };
	u32 *stack_start = &search->lists->stack_start;
	char type[TYPE_NAME_SIZE];
	struct stack stack = { 0 };

	size = size > SMALL_GREENLET ? MIN(size, LARGEST_OBJECT) : GREENLET_STATE_BYTES;
	read_memory(reader, words, size, start);
	for (size_t i = 0; i < size / sizeof(u64) && !frame; i++)
		frame = heap_is(reader, words[i], "frame") ? words[i] : 0;
	if (frame && reader.layout->frame_data)
		frame = read_word(reader, frame + reader.layout->frame_data);
	stacks_walk(reader, frame, 0, search->deadline, &stack);
	if (stack.count && !*stack_start)
		*stack_start = find_stack_start(words, size / sizeof(u64));
	if (!stack.count && !(*stack_start && words[*stack_start]))
		return;
	heap_type_name(reader, greenlet, type);
	utf8_replace_controls(type, false);
	add_task(search,
		 (struct suspended_task){ "greenlet", must_format("%s at %#llx", type, greenlet),
					  stack, greenlet });
}

/* Keeps it for the next read if it is still a greenlet or a coroutine. */
static void take_other(const struct search *search, u64 object)
{
	struct reader reader = search->reader;
	bool is_greenlet = heap_base(reader, object, GREENLET);

	if (!collector_tracks(reader, object) ||
	    !(is_greenlet || heap_is(reader, object, "coroutine")))
		return;
	addresses_add(&search->lists->others, object);
	if (is_greenlet) {
		take_greenlet(search, object);
		return;
	}

	struct stack stack = follow_awaits(search, object);

	if (stack.count || is_running(reader, object))
		add_task(search,
			 (struct suspended_task){ "coroutine", must_copy(""), stack, object });
}

static void drop_awaited(const struct search *search)
{
	struct suspended_tasks *tasks = search->tasks;
	struct addresses *awaited = search->awaited;

	SORT(awaited->entries, awaited->count, compare_addresses);
	for (size_t i = 0, all = TAKE(tasks->count, 0); i < all; i++) {
		struct suspended_task task = tasks->entries[i];

		if (awaited->count && bsearch(&task.address, awaited->entries, awaited->count,
					      sizeof(u64), compare_addresses)) {
			free(task.name);
			free(task.stack.frames);
		} else {
			tasks->entries[tasks->count++] = task;
		}
	}
}

void tasks_read(struct reader reader, struct task_lists *lists, u64 deadline,
		struct suspended_tasks *tasks)
{
	CLEANUP(addresses_clear) struct addresses found = { 0 };
	CLEANUP(addresses_clear) struct addresses awaited = { 0 };
	CLEANUP(addresses_clear) struct addresses others = TAKE(lists->others, found);
	struct search search = { reader, deadline, tasks, lists, &awaited };

	for (size_t i = 0; has_time(&search) && i < lists->sets.count; i++)
		heap_set_members(reader, lists->sets.entries[i], &found);
	for (size_t i = 0; i < lists->heads.count; i++)
		add_listed_tasks(&search, lists->heads.entries[i], &found);
	for (size_t i = 0; i < lists->tasks.count; i++)
		addresses_add(&found, lists->tasks.entries[i]);
	take_each(&search, &found, take_task, NULL);
	if (lists->other_scheduler)
		collector_find_new(&lists->collector, reader, &others);
	take_each(&search, &others, take_other, &lists->others);
	if (others.count)
		drop_awaited(&search);
}

static int compare_tasks(const void *first, const void *second)
{
	const struct suspended_task *a = first, *b = second;
	int order = strcmp(b->kind, a->kind);

	return order ? order : strverscmp(a->name, b->name);
}

void tasks_find(struct reader reader, u64 runtime, u64 interpreter, u64 modules, u64 deadline,
		struct suspended_tasks *tasks)
{
	CLEANUP(task_lists_clear)
	struct task_lists lists = { modules, .collector.types = { GREENLET } };

	find_asyncio(reader, interpreter, deadline, &lists);
	if (heap_dict_get(reader, modules, "greenlet"))
		tasks->incomplete |= !collector_find_all(&lists.collector, reader, runtime,
							 interpreter, deadline, &lists.others);
	tasks_read(reader, &lists, deadline, tasks);
	SORT(tasks->entries, tasks->count, compare_tasks);
}

#include "heap/workers.h"

#include <string.h>

#include "base/cleanup.h"
#include "base/memory.h"
#include "heap/heap.h"

#define MOST_FRAMES 128 /* from the outermost in; a fork has its parent's first */
#define MOST_PARAMETERS 32

static const struct worker {
	const char *function, *file, *title;
	const char *number; /* the parameter that has it, or NULL */
} workers[] = {
	{ "_worker_loop", "/torch/utils/data/_utils/worker.py", "DataLoader worker", "worker_id" },
	{ "init_process", "/gunicorn/workers/base.py", "gunicorn worker" },
	{ "workloop", "/billiard/pool.py", "Celery worker" },
};

static bool has_string(struct reader reader, u64 address, const char *end, bool whole)
{
	AUTO_FREE char *text = heap_string(reader, read_word(reader, address));
	size_t size = text ? strlen(text) : 0;

	return text && size >= strlen(end) &&
	       !strcmp(whole ? text : text + size - strlen(end), end);
}

static bool read_parameter(struct reader reader, const struct stack_frame *frame, const char *name,
			   s64 *value)
{
	u64 names = read_word(reader, frame->code + reader.layout->code_local_names);

	for (u64 i = 0; name && i < MOST_PARAMETERS; i++) {
		AUTO_FREE char *own = heap_string(reader, heap_tuple_item(reader, names, i));
		u64 slot = read_word(reader, frame->address + reader.layout->frame_locals + 8 * i);

		if (own && !strcmp(own, name))
			return heap_int(reader, slot & ~3ULL, value);
	}
	return false;
}

char *workers_identify(struct reader reader, const struct stack *stack)
{
	const struct worker *found = NULL;
	bool has_number = false;
	s64 number;

	for (size_t i = stack->count; i-- && stack->count - i <= MOST_FRAMES;) {
		const struct stack_frame *frame = &stack->frames[i];

		for (const struct worker *worker = workers; worker < workers + ARRAY_SIZE(workers);
		     worker++) {
			if (!has_string(reader, frame->code + reader.layout->code_name,
					worker->function, true) ||
			    !has_string(reader, frame->code + reader.layout->code_file,
					worker->file, false))
				continue;
			found = worker;
			has_number = read_parameter(reader, frame, worker->number, &number);
		}
	}
	if (!found)
		return NULL;
	return has_number ? must_format("%s %lld", found->title, number) : must_copy(found->title);
}

#include "bridge/record/open_requests.h"

/* An id is a serial number above a slot. Free slots are reused first, so few pages are touched. */
static struct table {
	u32 used, first_free; /* the second is 1 + a slot, or 0 */
	struct request slots[MAX_OPEN_REQUESTS];
} * table;

static u64 serial;
static struct word_map assigned;

struct request *open_requests_add(void)
{
	struct request *request = NULL;

	process_lock();
	if (!table)
		table = map_memory(sizeof(*table), MEMORY_WIPED_ON_FORK);
	if (table && table->first_free) {
		request = &table->slots[table->first_free - 1];
		table->first_free = request->next_free;
	} else if (table && table->used < MAX_OPEN_REQUESTS) {
		request = &table->slots[table->used++];
	}
	if (request)
		*request =
			(struct request){ ++serial * MAX_OPEN_REQUESTS + (request - table->slots) };
	process_unlock();
	return request;
}

struct request *open_requests_find(u64 id)
{
	struct request *request = table && id ? &table->slots[id % MAX_OPEN_REQUESTS] : NULL;

	return request && request->id == id ? request : NULL;
}

void open_requests_remove(struct request *request)
{
	void *coroutine = NULL;

	process_lock();
	if (request->id) {
		coroutine = request->coroutine;
		*request = (struct request){ .next_free = table->first_free };
		table->first_free = request - table->slots + 1;
	}
	process_unlock();
	if (coroutine && in_main_interpreter())
		api.Py_DecRef(coroutine);
}

void open_requests_remove_all(void)
{
	for (u32 slot = 0; table && slot < table->used; slot++)
		open_requests_remove(&table->slots[slot]);
}

void open_requests_unmap(void)
{
	if (table)
		unmap_memory(table, sizeof(*table));
	table = NULL;
	word_map_clear(&assigned);
}

void open_requests_assign(const void *object, u64 id)
{
	process_lock();
	word_map_put(&assigned, (u64)object, id);
	process_unlock();
}

u64 open_requests_take_assigned(const void *object)
{
	process_lock();

	u64 id = word_map_take(&assigned, (u64)object);

	process_unlock();
	return id;
}

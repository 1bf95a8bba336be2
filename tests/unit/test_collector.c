/* The garbage collector's lists are laid out in our own memory, and read as another process's. */
#include <fcntl.h>

#include "base/cleanup.h"
#include "heap/collector.h"
#include "unit.h"

#define LISTS 4
#define YOUNGEST 0
#define OLDEST 2
#define OBJECTS 5
#define NEVER (~0ULL)
#define COLLECTING 2 /* a flag in the link back, whose other bits are then a count */

struct link {
	struct link *next, *previous;
	u64 references, type;
};

static void make_list(struct link *head, struct link objects[OBJECTS])
{
	struct link *last = head;

	for (int i = 0; i < OBJECTS; last = &objects[i++]) {
		last->next = &objects[i];
		objects[i].previous = last;
	}
	last->next = head;
	head->previous = last;
}

static struct {
	struct link heads[LISTS];
	char rest[1024];
} interpreter;
static struct link objects[LISTS][OBJECTS];
static struct collector collector;
static struct reader reader = { &(struct layout){ .minor = 11 } };

static int set_up(void **state)
{
	for (int i = 0; i < LISTS; i++)
		make_list(&interpreter.heads[i], objects[i]);
	collector = (struct collector){ 0 };
	reader.memory = open("/proc/self/mem", O_RDONLY);
	return reader.memory < 0;
}

static int tear_down(void **state)
{
	collector_clear(&collector);
	return close(reader.memory);
}

static bool search(void)
{
	CLEANUP(addresses_clear) struct addresses found = { 0 };

	return collector_find_all(&collector, reader, 0, (u64)&interpreter, NEVER, &found);
}

static void test_an_old_list_that_changed_under_every_attempt_is_read_again(void **state)
{
	objects[OLDEST][2].next = NULL; /* as in an object that has just been freed */
	assert_false(search());
	assert_true(collector.is_unfinished);
	objects[OLDEST][2].next = &objects[OLDEST][3];
	assert_true(search());
	assert_false(collector.is_unfinished);
}

static void test_a_young_one_holds_up_no_search(void **state)
{
	objects[YOUNGEST][2].next = NULL;
	assert_false(search());
	assert_false(collector.is_unfinished);
}

static void test_a_list_that_is_being_collected_is_waited_for_and_then_kept(void **state)
{
	objects[OLDEST][0].previous = (void *)COLLECTING;
	assert_false(search());
	assert_true(collector.is_unfinished);
	objects[OLDEST][0].previous = &interpreter.heads[OLDEST];
	assert_true(search());
	objects[OLDEST][0].previous = (void *)COLLECTING;
	assert_true(search());
	assert_int_equal(collector.heads.count, LISTS);
}

static void test_a_search_whose_node_was_freed_goes_on_from_the_one_before(void **state)
{
	struct link freed = { 0 };

	assert_true(search());
	objects[OLDEST][1].next = NULL; /* so that starting again would fail */
	collector.stopped_at =
		(struct collector_place){ (u64)&interpreter.heads[OLDEST],
					  { (u64)&freed, (u64)&objects[OLDEST][2] } };
	assert_true(search());
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(test_an_old_list_that_changed_under_every_attempt_is_read_again),
		TEST(test_a_young_one_holds_up_no_search),
		TEST(test_a_list_that_is_being_collected_is_waited_for_and_then_kept),
		TEST(test_a_search_whose_node_was_freed_goes_on_from_the_one_before),
	};

	return cmocka_run_group_tests_name("collector", tests, NULL, NULL);
}

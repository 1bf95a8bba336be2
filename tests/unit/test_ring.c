#include <linux/bpf.h>
#include <unistd.h>

#include "base/cleanup.h"
#include "base/memory.h"
#include "kernel/ring.h"
#include "unit.h"

#define RING_BYTES 4096
#define RECORD_BYTES (BPF_RINGBUF_HDR_SZ + sizeof(u64))

static void count_record(void *count, const void *record, size_t size)
{
	++*(int *)count;
}

static void test_a_ring_behind_a_preempted_writer_is_not_empty(void **state)
{
	AUTO_FREE u64 *pages = must_allocate(getpagesize() + RING_BYTES);
	u64 consumed = 0, *records = pages + getpagesize() / sizeof(u64);
	struct ring ring = { &consumed, pages, RING_BYTES };
	int count = 0;

	*pages = 3 * RECORD_BYTES;
	records[0] = records[4] = sizeof(u64);
	records[2] = sizeof(u64) | BPF_RINGBUF_BUSY_BIT;
	for (int again = 0; again < 2; again++) {
		assert_false(ring_read(&ring, RING_BYTES, count_record, &count).is_empty);
		assert_int_equal(count, 1);
	}
	records[2] = sizeof(u64);
	for (int again = 0; again < 2; again++) {
		assert_true(ring_read(&ring, RING_BYTES, count_record, &count).is_empty);
		assert_int_equal(count, 3);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_a_ring_behind_a_preempted_writer_is_not_empty),
	};

	return cmocka_run_group_tests_name("ring", tests, NULL, NULL);
}

#include <string.h>

#include "base/cleanup.h"
#include "base/memory.h"
#include "cpython/lines.h"
#include "function.h"
#include "trace/sample.h"
#include "unit.h"
#include "unwind/demangle.h"
#include "unwind/native_stack.h"

static void test_names_are_demangled(void **state)
{
	static const char *const names[][2] = {
		{ "deflate_slow.isra.0", "deflate_slow" },
		{ "memcpy@@GLIBC_2.14", "memcpy" },
		{ "_ZN6engine4spinEl", "engine::spin" },
		{ "_ZN6engine4spinEl.cold", "engine::spin" },
		{ "_ZN4core3fmt5write17h0123456789abcdefE", "core::fmt::write" },
		{ "_RNvNtCs1234_7mycrate3foo3bar", "mycrate::foo::bar" },
		{ "__pyx_f_3hot_inner", "hot.inner" },
		{ "__pyx_pw_4shop_5Order_3total", "shop.Order.total" },
		{ "__pyx_f_99x", "__pyx_f_99x" },
		{ "_Z", "_Z" },
		{ "a\xff", "a\xef\xbf\xbd" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		AUTO_FREE char *name = demangle(names[i][0], &(bool){ false });

		assert_string_equal(name, names[i][1]);
	}
}

/* Each argument has the one before it four times. The second binds 2^53 lifetimes. */
static void test_a_name_that_expands_without_end_is_cut(void **state)
{
	char cpp[TEXT_SIZE], *end = stpcpy(cpp, "_Z1fI1a1bIS0_S0_E");

	for (const char *id = "23456789ABCDEFGHIJKLMNOPQRS"; *id; id++)
		end += sprintf(end, "S1_IS%c_S%c_S%c_S%c_E", *id, *id, *id, *id);
	stpcpy(end, "Evv");

	AUTO_FREE char *first = demangle(cpp, &(bool){ false });
	AUTO_FREE char *second = demangle("_RIC1fFGzzzzzzzzz_EuE", &(bool){ false });

	assert_memory_equal(first, "f<a, b<a, a>, b<b<a, a>", 23);
	assert_memory_equal(second, "f::<for<'a, 'b", 14);
	assert_int_equal(strlen(first), TEXT_SIZE);
	assert_int_equal(strlen(second), TEXT_SIZE);
}

/* The same, where nothing is printed: in a search for a pack, and in an instantiating crate. */
static void test_a_name_that_takes_without_end_is_left_as_it_is(void **state)
{
	char cpp[TEXT_SIZE], *end = stpcpy(cpp, "_Z1fIDp1cI1a1bIS1_S1_E");

	for (const char *id = "3456789ABCDEFGHIJKLMNOPQRS"; *id; id++)
		end += sprintf(end, "S2_IS%c_S%c_S%c_S%c_E", *id, *id, *id, *id);
	stpcpy(end, "EEvv");

	const char *symbols[] = { cpp, "_RC1fIC1gFGzzzzzzzzz_EuE" };

	for (size_t i = 0; i < ARRAY_SIZE(symbols); i++) {
		bool has_timed_out = false;
		AUTO_FREE char *name = demangle(symbols[i], &has_timed_out);
		AUTO_FREE char *next = demangle("_Z1fv", &has_timed_out);

		assert_true(has_timed_out);
		assert_string_equal(name, symbols[i]);
		assert_string_equal(next, "_Z1fv");
	}
}

/* A letter is a function: L the evaluation loop, i another of the interpreter's. In `entries`, each
 * Python frame is E if C called it. The result has each placed frame and its `inner`. */
static void expect_places(const char *frames, bool complete, const char *entries,
			  const char *wanted)
{
	struct native_file interpreter = { .is_interpreter = true }, library = { 0 };
	struct native_function functions[8];
	struct native_stack stack = { .count = strlen(frames), .complete = complete };
	struct placed_frame placed[NATIVE_FRAMES + 1];
	bool is_entry[8];
	char found[32] = "", *end = found;

	for (size_t i = 0; i < stack.count; i++) {
		functions[i] = (struct native_function){
			.file = strchr("Li", frames[i]) ? &interpreter : &library,
			.name = frames[i] == 'L' ? "_PyEval_EvalFrameDefault" : (char *)frames + i
		};
		stack.frames[i] = &functions[i];
	}
	for (size_t i = 0; entries[i]; i++)
		is_entry[i] = entries[i] == 'E';

	size_t count = native_stack_place(&stack, is_entry, strlen(entries), placed);

	for (size_t i = 0; i < count; i++)
		end += sprintf(end, "%c%zu", placed[i].function ? *placed[i].function->name : '?',
			       placed[i].inner);
	assert_string_equal(found, wanted);
}

static void test_native_frames_find_their_places(void **state)
{
	expect_places("abiLicLm", true, "pEE", "a0b0c2");
	expect_places("aLibLm", true, "E", "a0b0");
	expect_places("abim", true, "", "a0b0m0");
	expect_places("aLb", false, "EE", "a0");
	expect_places("ab", false, "E", "a0b0?0");
	expect_places("a", true, "E", "a0?0");
}

static void test_a_wait_is_clipped_by_its_ticks(void **state)
{
	for (u64 from = 55; from < 110; from++) {
		for (u64 to = from; to < 110; to++) {
			struct sample sample = { .time = 100, .period = 10, .count = 5 };
			u64 count = 0, last = 0;

			for (u64 tick = 60; tick <= 100; tick += 10) {
				if (tick >= from && tick < to)
					count++, last = tick;
			}
			assert_int_equal(sample_clip(&sample, from, to), count != 0);
			assert_true(!count || (sample.count == count && sample.time == last));
		}
	}
}

static void test_any_bytes_are_a_line_table(void **state)
{
	u64 random = 1;

	for (u32 round = 0; round < 20000; round++) {
		CLEANUP(line_table_clear) struct line_table table = { 0 };
		size_t size = round % 61;
		AUTO_FREE u8 *bytes = must_allocate(size);

		for (size_t i = 0; i < size; i++)
			bytes[i] = (random = hash_mix(random, 1)) >> 20 | (round & 8 ? 0x60 : 0);
		line_table_decode(&table, 8 + round % 8, (u32)random, bytes, size);
		assert_true(table.count <= size + 1);
		for (size_t i = 1; i < table.count; i++)
			assert_true(table.ranges[i - 1].start <= table.ranges[i].start);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_names_are_demangled),
		cmocka_unit_test(test_a_name_that_takes_without_end_is_left_as_it_is),
		cmocka_unit_test(test_a_name_that_expands_without_end_is_cut),
		cmocka_unit_test(test_native_frames_find_their_places),
		cmocka_unit_test(test_a_wait_is_clipped_by_its_ticks),
		cmocka_unit_test(test_any_bytes_are_a_line_table),
	};

	return cmocka_run_group_tests_name("samples", tests, NULL, NULL);
}

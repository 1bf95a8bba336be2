/* Bytes and bounds. Whether Perfetto understands them is for the end-to-end tests. */
#include <fcntl.h>
#include <libdeflate.h>
#include <sys/mman.h>

#include "base/cleanup.h"
#include "base/memory.h"
#include "base/protobuf.h"
#include "base/utf8.h"
#include "perfetto/perfetto.h"
#include "unit.h"

#define assert_bytes(start, end, expected)                                  \
	do {                                                                \
		assert_int_equal((end) - (start), sizeof(expected) - 1);    \
		assert_memory_equal(start, expected, sizeof(expected) - 1); \
	} while (0)

static u64 take_varint(const u8 **at)
{
	u64 value = 0;

	for (int shift = 0;; shift += 7) {
		value |= (u64)(**at & 0x7f) << shift;
		if (!(*(*at)++ & 0x80))
			return value;
	}
}

static void test_varints(void **state)
{
	u8 out[16];

	assert_bytes(out, pb_varint(out, 0), "\0");
	assert_bytes(out, pb_varint(out, 127), "\x7f");
	assert_bytes(out, pb_number(out, 1, 150), "\x08\x96\x01");
	assert_bytes(out, pb_number(out, 34, 1), "\x90\x02\x01");
	assert_bytes(out, pb_varint(out, ~0ULL), "\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01");
	assert_bytes(out, pb_string(out, 2, "hi"), "\x12\x02hi");
}

static void test_nested_sizes(void **state)
{
	static const size_t sizes[] = { 0, 1, 127, 128, 16383, 16384 };
	static u8 out[20000];

	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		u8 *start = pb_open(out, 1);

		for (size_t n = 0; n < sizes[i]; n++)
			start[n] = n;

		const u8 *end = pb_close(start, start + sizes[i]), *at = out + 1;

		assert_int_equal(take_varint(&at), sizes[i]);
		assert_int_equal(end - at, sizes[i]);
		for (size_t n = 0; n < sizes[i]; n++)
			assert_int_equal(at[n], (u8)n);
	}
}

struct file {
	int fd;
	struct sink *sink;
	struct track *track;
	u8 *packets; /* from all bundles, inflated */
	size_t size, capacity, bundles;
};

static void file_open(struct file *file, int fd)
{
	static struct process_info process = { 1, 10, "python" };

	*file = (struct file){ fd, perfetto_writer_new(
					   fd, &(struct trace_header){ "0", "host", 1, 2, 3 }) };
	file->track =
		file->sink->open_track(file->sink, &(struct track_info){ &process, 11, "main" });
}

static void file_close(struct file *file)
{
	file->sink->close_track(file->sink, file->track);
	file->sink->destroy(file->sink);
	free(file->packets);
	close(file->fd);
}

static void file_inflate(struct file *file)
{
	struct libdeflate_decompressor *inflater = libdeflate_alloc_decompressor();
	size_t size = lseek(file->fd, 0, SEEK_END), limit = 512 << 10, got;
	AUTO_FREE u8 *bytes = must_allocate(size);
	const u8 *at = bytes;

	assert_int_equal(pread(file->fd, bytes, size, 0), file->sink->totals.bytes);
	for (const u8 *end; at < bytes + size; at = end) {
		assert_int_equal(take_varint(&at), 1 << 3 | WIRE_BYTES);

		size_t length = take_varint(&at);

		end = at + length;
		if (take_varint(&at) != (50 << 3 | WIRE_BYTES))
			continue;
		length = take_varint(&at);
		GROW(file->packets, file->capacity, file->size + limit);
		assert_int_equal(libdeflate_zlib_decompress(inflater, at, length,
							    file->packets + file->size, limit,
							    &got),
				 0);
		file->size += got;
		file->bundles++;
	}
	assert_ptr_equal(at, bytes + size);
	libdeflate_free_decompressor(inflater);
}

static size_t occurrences(const struct file *file, const char *text)
{
	const u8 *at = file->packets, *end = at + file->size;
	size_t count = 0;

	for (; at && (at = memmem(at, end - at, text, strlen(text))); at++)
		count++;
	return count;
}

static void test_a_known_call_is_a_delta_and_numbers(void **state)
{
	const struct symbol symbol = { 4, 7, ORIGIN_STDLIB, "/lib/m.py", "f", "m" };
	static const char last[] =
		"\x0a\x11\x50\x02\x68\x02\x5a\x09\x48\x01\x18\x03\x50\x05\x90\x02\x05\x40\x05"
		"\x0a\x0b\x50\x02\x68\x02\x5a\x02\x48\x02\x40\xac\x02";
	CLEANUP(file_close) struct file file;

	file_open(&file, memfd_create("trace", MFD_CLOEXEC));
	file.sink->begin(file.sink, file.track, 1000, &symbol, CUT_NONE);
	file.sink->begin(file.sink, file.track, 1005, &symbol, CUT_NONE);
	file.sink->end(file.sink, file.track, 1305, CUT_NONE, NO_ARGUMENTS);
	assert_int_equal(lseek(file.fd, 0, SEEK_END), 0);
	assert_int_equal(file.sink->flush(file.sink), 0);
	file_inflate(&file);

	assert_int_equal(file.sink->totals.calls, 2);
	assert_int_equal(occurrences(&file, "f (m)"), 1);
	assert_memory_equal(file.packets + file.size - (sizeof(last) - 1), last, sizeof(last) - 1);
}

static void test_longest_names_that_do_not_compress(void **state)
{
	enum {
		COUNT = 200,
		LONGEST = 3 * (TEXT_SIZE - 1)
	};
	CLEANUP(file_close) struct file file;
	char texts[3][LONGEST + 1] = { "" };
	unsigned int seed = 1;

	file_open(&file, memfd_create("trace", MFD_CLOEXEC));
	for (u32 i = 0; i < COUNT; i++) {
		for (int n = 0; n < 3 * LONGEST; n++)
			texts[n / LONGEST][n % LONGEST] = (char)(1 + rand_r(&seed) % 255);
		memcpy(texts[0], "a path", 6); /* NOLINT(bugprone-not-null-terminated-result) */
		file.sink->begin(
			file.sink, file.track, 1 + i,
			&(struct symbol){ i * 1000, 1, ORIGIN_USER, texts[0], texts[1], texts[2] },
			CUT_NONE);
	}
	assert_int_equal(file.sink->flush(file.sink), 0);
	file_inflate(&file);
	assert_int_equal(occurrences(&file, "a path"), COUNT);
	assert_int_equal(file.bundles, 10);
}

static void test_a_failed_write_counts_nothing(void **state)
{
	CLEANUP(file_close) struct file file;

	file_open(&file, open("/dev/full", O_WRONLY | O_CLOEXEC));
	file.sink->begin(file.sink, file.track, 1,
			 &(struct symbol){ 0, 1, ORIGIN_USER, "", "", "" }, CUT_NONE);
	assert_int_equal(file.sink->flush(file.sink), -ENOSPC);
	assert_int_equal(file.sink->flush(file.sink), -ENOSPC);
	assert_int_equal(file.sink->totals.calls + file.sink->totals.bytes, 0);
}

static void test_a_file_is_not_emptied_to_rewrite_its_header(void **state)
{
	CLEANUP(file_close) struct file file;

	file_open(&file, memfd_create("trace", MFD_CLOEXEC | MFD_ALLOW_SEALING));
	assert_int_equal(file.sink->flush(file.sink), 0);
	assert_int_equal(fcntl(file.fd, F_ADD_SEALS, F_SEAL_SHRINK), 0);
	file.sink->begin(file.sink, file.track, 5,
			 &(struct symbol){ 0, 1, ORIGIN_USER, "m.py", "f", "m" }, CUT_NONE);
	assert_int_equal(file.sink->flush(file.sink), 0);
	file_inflate(&file);
	assert_int_equal(occurrences(&file, "f (m)"), 1);
}

static void test_symbols_are_stored_once(void **state)
{
	CLEANUP(symbols_clear) struct symbols symbols = { 0 };
	const struct symbol *first =
		symbols_intern(&symbols, &(struct symbol){ 9, 1, ORIGIN_USER, "ab", "c", "m" });

	assert_int_equal(first->index, 0);
	assert_ptr_equal(
		symbols_intern(&symbols, &(struct symbol){ 0, 1, ORIGIN_USER, "ab", "c", "m" }),
		first);
	assert_int_equal(
		symbols_intern(&symbols, &(struct symbol){ 0, 1, ORIGIN_USER, "a", "bc", "m" })
			->index,
		1);
	assert_int_equal(
		symbols_intern(&symbols, &(struct symbol){ 0, 2, ORIGIN_USER, "ab", "c", "m" })
			->index,
		2);
}

static void test_text_becomes_valid_utf8(void **state)
{
	static const char *const cases[][2] = {
		{ "é函𠀀", "é函𠀀" },
		{ "a\xe5\x87", "a" },
		{ "\xe9z", "\ufffdz" },
		{ "\xc0\xaf", "\ufffd\ufffd" },
		{ "\xed\xa0\x80", "\ufffd\ufffd\ufffd" },
		{ "\xf4\x90\x80\x80", "\ufffd\ufffd\ufffd\ufffd" },
	};
	char shown[] = "a\033[2J\n\xc2\x9b\xff é";

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		AUTO_FREE char *clean = utf8_clean(cases[i][0], strlen(cases[i][0]));

		assert_string_equal(clean, cases[i][1]);
	}
	utf8_replace_controls(shown, false);
	assert_string_equal(shown, "a?[2J???? é");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_varints),
		cmocka_unit_test(test_nested_sizes),
		cmocka_unit_test(test_a_known_call_is_a_delta_and_numbers),
		cmocka_unit_test(test_longest_names_that_do_not_compress),
		cmocka_unit_test(test_a_failed_write_counts_nothing),
		cmocka_unit_test(test_a_file_is_not_emptied_to_rewrite_its_header),
		cmocka_unit_test(test_symbols_are_stored_once),
		cmocka_unit_test(test_text_becomes_valid_utf8),
	};

	return cmocka_run_group_tests_name("encoder", tests, NULL, NULL);
}

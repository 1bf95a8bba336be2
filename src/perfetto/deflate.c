/*
 * Searching for repeats is most of a compressor's work: with libdeflate's fastest level it was two
 * thirds of the recorder's, which then lost events of one busy thread. The encoder knows its
 * repeats, so where those cover most of a bundle, all that is left is Huffman coding (RFC 1950 and
 * 1951). Other bundles go to libdeflate.
 */
#include "perfetto/deflate.h"

#include <libdeflate.h>
#include <string.h>

#include "base/memory.h"

#define END_OF_BLOCK 256
#define LITERALS 286 /* the bytes, END_OF_BLOCK and the sizes */
#define DISTANCES 30
#define LONGEST_CODE 15
/* The codes are fitted to one repeat in so many. It is odd, since begins and ends alternate. */
#define SAMPLING 5
/* They serve so many frames, unless one comes out a twentieth larger for each repeat. */
#define FRAMES_FOR_A_FIT 16
#define NEAR_DISTANCES 1024

struct code {
	u32 bits, length;
};

struct deflater {
	struct libdeflate_compressor *fallback;
	struct code literals[LITERALS], distances[DISTANCES];
	struct code sizes[256];		  /* with their extra bits */
	struct code near[NEAR_DISTANCES]; /* likewise */
	u32 frames_left;
	double fitted_bytes; /* for each repeat, in the frame that they were fitted to */
};

struct bit_writer {
	u8 *out;
	u64 bits;
	u32 count;
};

/* A size or a distance is sent as a symbol for its range, and extra bits for its place in that. */
struct range {
	u32 symbol;
	struct code extra;
};

/* There are 2^steps ranges to each power of two. */
INLINE struct range range_of(u32 value, u32 steps)
{
	u32 extra = 31 - __builtin_clz(value | 1U << steps) - steps;

	return (struct range){ (extra << steps) + (value >> extra),
			       { value & ((1U << extra) - 1), extra } };
}

INLINE struct range size_range(u32 size)
{
	struct range range = range_of(size - SHORTEST_REPEAT, 2);

	range.symbol += END_OF_BLOCK + 1;
	return range;
}

INLINE struct range distance_range(u32 distance)
{
	return range_of(distance - 1, 1);
}

INLINE struct code join(struct code first, struct code second)
{
	return (struct code){ first.bits | second.bits << first.length,
			      first.length + second.length };
}

struct node {
	u32 weight;
	u16 symbol, parent;
};

static int compare_nodes(const void *a, const void *b)
{
	const struct node *x = a, *y = b;

	return x->weight == y->weight ? x->symbol - y->symbol : x->weight < y->weight ? -1 : 1;
}

/* Huffman's method, on sorted leaves. Returns the greatest length. */
static u32 find_lengths(struct node *nodes, u32 count, struct code *codes)
{
	u32 leaf = 0, inner = count, depths[2 * LITERALS], root = 2 * count - 2;

	for (u32 next = count; next <= root; next++) {
		nodes[next].weight = 0;
		for (int child = 0; child < 2; child++) {
			bool is_leaf = leaf < count &&
				       (inner == next || nodes[leaf].weight <= nodes[inner].weight);
			struct node *lightest = &nodes[is_leaf ? leaf++ : inner++];

			lightest->parent = next;
			nodes[next].weight += lightest->weight;
		}
	}
	depths[root] = 0;
	for (u32 i = root; i--;)
		depths[i] = depths[nodes[i].parent] + 1;
	for (u32 i = 0; i < count; i++)
		codes[nodes[i].symbol].length = depths[i];
	return depths[0];
}

static u32 reverse_bits(u32 bits, u32 length)
{
	u32 reversed = 0;

	for (; length--; bits >>= 1)
		reversed = reversed << 1 | (bits & 1);
	return reversed;
}

/* Every symbol gets a code, since the weights come from a sample that may have missed it. */
static void make_codes(const u32 *weights, u32 count, struct code *codes)
{
	struct node nodes[2 * LITERALS];
	u32 next = 0;

	for (u32 i = 0; i < count; i++)
		nodes[i] = (struct node){ weights[i] + 1, i };
	qsort(nodes, count, sizeof(*nodes), compare_nodes);
	while (find_lengths(nodes, count, codes) > LONGEST_CODE) {
		for (u32 i = 0; i < count; i++)
			nodes[i].weight = nodes[i].weight / 2 + 1;
	}
	for (u32 length = 1; length <= LONGEST_CODE; length++, next <<= 1) {
		for (u32 i = 0; i < count; i++) {
			if (codes[i].length == length)
				codes[i].bits = reverse_bits(next++, length);
		}
	}
}

INLINE struct code distance_code(const struct deflater *deflater, u32 distance)
{
	struct range range = distance_range(distance);

	return join(deflater->distances[range.symbol], range.extra);
}

static void fit_codes(struct deflater *deflater, struct deflate_input input)
{
	u32 literals[LITERALS] = { 0 }, distances[DISTANCES] = { 0 };

	for (size_t i = 1; i < input.count; i += SAMPLING) {
		const struct repeat *repeat = &input.repeats[i];

		for (u32 at = repeat[-1].at + repeat[-1].size; at < repeat->at; at++)
			literals[input.bytes[at]]++;
		literals[size_range(repeat->size).symbol]++;
		distances[distance_range(repeat->distance).symbol]++;
	}
	make_codes(literals, LITERALS, deflater->literals);
	make_codes(distances, DISTANCES, deflater->distances);
	for (u32 size = SHORTEST_REPEAT; size < ARRAY_SIZE(deflater->sizes); size++)
		deflater->sizes[size] =
			join(deflater->literals[size_range(size).symbol], size_range(size).extra);
	for (u32 distance = 1; distance < NEAR_DISTANCES; distance++)
		deflater->near[distance] = distance_code(deflater, distance);
}

/* The writer holds 63 bits, of which flush_bits() leaves up to 7. */
INLINE void add(struct bit_writer *writer, struct code code)
{
	writer->bits |= (u64)code.bits << writer->count;
	writer->count += code.length;
}

INLINE void flush_bits(struct bit_writer *writer)
{
	memcpy(writer->out, &writer->bits, sizeof(writer->bits));
	writer->out += writer->count / 8;
	writer->bits >>= writer->count & ~7U;
	writer->count %= 8;
}

INLINE void put(struct bit_writer *writer, struct code code)
{
	add(writer, code);
	flush_bits(writer);
}

/* The lengths of the codes are themselves in a code, which here has four bits for each. */
static struct bit_writer put_header(const struct deflater *deflater, u8 *out)
{
	struct bit_writer writer = { out };

	put(&writer, (struct code){ 0x0178, 16 }); /* zlib, with the whole window */
	put(&writer, (struct code){ 5, 3 });	   /* the last block, with codes of its own */
	put(&writer, (struct code){ LITERALS - 257, 5 });
	put(&writer, (struct code){ DISTANCES - 1, 5 });
	put(&writer, (struct code){ 19 - 4, 4 });
	for (u32 i = 0; i < 19; i++) /* the first three are for runs */
		put(&writer, (struct code){ i < 3 ? 0 : 4, 3 });
	for (u32 i = 0; i < LITERALS + DISTANCES; i++) {
		u32 length = i < LITERALS ? deflater->literals[i].length :
					    deflater->distances[i - LITERALS].length;

		put(&writer, (struct code){ reverse_bits(length, 4), 4 });
	}
	return writer;
}

static size_t encode(const struct deflater *deflater, struct deflate_input input, u8 *out)
{
	struct bit_writer writer = put_header(deflater, out);
	u32 sum = __builtin_bswap32(libdeflate_adler32(1, input.bytes, input.size));
	size_t at = 0;

	for (size_t i = 0; i < input.count; i++) {
		struct repeat repeat = input.repeats[i];

		/* Nearly always there is one byte of a time to go first. */
		for (; at + 1 < repeat.at; at++)
			put(&writer, deflater->literals[input.bytes[at]]);

		struct code size = deflater->sizes[repeat.size];
		struct code distance = __builtin_expect(repeat.distance < NEAR_DISTANCES, 1) ?
					       deflater->near[repeat.distance] :
					       distance_code(deflater, repeat.distance);

		if (__builtin_expect(at < repeat.at, 1))
			add(&writer, deflater->literals[input.bytes[at++]]);
		add(&writer, size);
		if (__builtin_expect(writer.count + distance.length > 63, 0))
			flush_bits(&writer);
		put(&writer, distance);
		at += repeat.size;
	}
	for (; at < input.size; at++)
		put(&writer, deflater->literals[input.bytes[at]]);
	put(&writer, deflater->literals[END_OF_BLOCK]);
	return (u8 *)mempcpy(writer.out + !!writer.count, &sum, sizeof(sum)) - out;
}

static size_t fit_and_encode(struct deflater *deflater, struct deflate_input input, u8 *out)
{
	bool fits = !deflater->frames_left;

	if (fits)
		fit_codes(deflater, input);

	size_t size = encode(deflater, input, out);
	double bytes = (double)size / (double)input.count;

	if (fits)
		deflater->fitted_bytes = bytes;
	deflater->frames_left = fits				      ? FRAMES_FOR_A_FIT - 1 :
				bytes > deflater->fitted_bytes * 1.05 ? 0 :
									deflater->frames_left - 1;
	return size;
}

size_t deflater_run(struct deflater *deflater, struct deflate_input input, u8 *out)
{
	size_t covered = 0, size = input.size;

	for (size_t i = 0; i < input.count; i += SAMPLING)
		covered += input.repeats[i].size;
	if (covered * SAMPLING > input.size / 3 * 2)
		size = fit_and_encode(deflater, input, out);
	return size < input.size ?
		       size :
		       libdeflate_zlib_compress(deflater->fallback, input.bytes, input.size, out,
						DEFLATE_ROOM(input.size));
}

struct deflater *deflater_new(void)
{
	struct deflater *deflater = must_allocate(sizeof(*deflater));

	deflater->fallback = must_have(libdeflate_alloc_compressor(1));
	return deflater;
}

void deflater_free(struct deflater *deflater)
{
	libdeflate_free_compressor(deflater->fallback);
	free(deflater);
}

#include "base/utf8.h"

#include <locale.h>
#include <string.h>
#include <wchar.h>

#include "base/cleanup.h"
#include "base/memory.h"
#include "portable.h"

enum {
	INVALID = 0,
	CUT_SHORT = -1
};

/* Returns the size of the first character, or INVALID or CUT_SHORT. */
static int decode(const u8 *bytes, size_t available, u32 *c)
{
	static const u32 smallest[] = { 0, 1, 0x80, 0x800, 0x10000 };
	u8 lead = bytes[0];
	int size = lead < 0x80 ? 1 : lead < 0xc2 ? 0 : lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;

	if (!size || lead > 0xf4)
		return INVALID;
	*c = size == 1 ? lead : lead & (0x7f >> size);
	for (int i = 1; i < size; i++) {
		if ((size_t)i == available)
			return CUT_SHORT;
		if ((bytes[i] & 0xc0) != 0x80)
			return INVALID;
		*c = *c << 6 | (bytes[i] & 0x3f);
	}
	return *c < smallest[size] || *c > 0x10ffff || (*c & ~0x7ffU) == 0xd800 ? INVALID : size;
}

char *utf8_clean_within(const void *bytes, size_t size, size_t most)
{
	const u8 *in = bytes, *end = in + size;
	size_t ascii = 0;

	while (ascii < size && in[ascii] < 0x80)
		ascii++;
	if (ascii == size)
		return must_have(strndup(size ? bytes : "", MIN(size, most)));

	AUTO_FREE char *clean = must_allocate(MIN(size * 3, most) + 1);
	char *out = clean;

	while (in < end) {
		u32 c;
		int used = decode(in, end - in, &c);

		if (used == CUT_SHORT || (size_t)(out - clean) + (used ? used : 3) > most)
			break;
		out = used ? mempcpy(out, in, used) : mempcpy(out, "\xef\xbf\xbd", 3);
		in += used ? used : 1;
	}
	return must_copy(clean);
}

char *utf8_clean(const void *bytes, size_t size)
{
	return utf8_clean_within(bytes, size, size * 3);
}

bool utf8_is_valid(const char *text)
{
	const char *end = text + strlen(text);
	u32 c;

	for (int size; text < end && (size = decode((const u8 *)text, end - text, &c)) > 0;)
		text += size;
	return text == end;
}

char *utf8_from_utf16(const void *bytes, size_t size)
{
	const u8 *in = bytes;
	AUTO_FREE char *text = must_allocate(2 * size + 1);
	size_t high = *in == 0xff, length = 0;

	for (size_t at = 2; at + 2 <= size; at += 2) {
		u32 c = in[at + high] << 8 | in[at + !high];

		if (c >> 10 == 0xd800 >> 10 && at + 4 <= size &&
		    in[at + 2 + high] >> 2 == 0xdc >> 2) {
			at += 2;
			c = 0x10000 +
			    ((c & 0x3ff) << 10 | (in[at + high] & 3) << 8 | in[at + !high]);
		}

		int more = (c >= 0x80) + (c >= 0x800) + (c >= 0x10000);

		text[length++] = (char)((more ? 0xff80 >> more : 0) | c >> 6 * more);
		while (more--)
			text[length++] = (char)(0x80 | (c >> 6 * more & 0x3f));
	}
	return size % 2 || strlen(text) != length || !utf8_is_valid(text) ? NULL :
									    TAKE_POINTER(text);
}

void utf8_replace_controls(char *text, bool keep_newlines)
{
	for (const char *end = text + strlen(text); text < end;) {
		u32 c = 0;
		int size = decode((u8 *)text, end - text, &c);
		bool control = c < ' ' ? c != '\n' || !keep_newlines : c >= 0x7f && c < 0xa0;

		if (size <= 0 || control)
			memset(text, '?', MAX(size, 1));
		text += MAX(size, 1);
	}
}

size_t utf8_width(const char *text, size_t size)
{
	locale_t unicode = newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0);
	locale_t before = uselocale(unicode);
	size_t width = 0;

	for (const char *end = text + size; text < end;) {
		u32 c = 0;
		int used = decode((const u8 *)text, end - text, &c);
		int columns = used > 0 ? wcwidth((wchar_t)c) : 1;

		width += columns < 0 ? 1 : columns;
		text += MAX(used, 1);
	}
	uselocale(before);
	if (unicode)
		freelocale(unicode);
	return width;
}

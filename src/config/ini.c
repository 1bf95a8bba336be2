#include "config/ini.h"

#include <ctype.h>
#include <ini.h>
#include <string.h>

#include "base/cleanup.h"
#include "base/memory.h"
#include "base/system.h"
#include "base/utf8.h"
#include "portable.h"

#define MAX_FILE_BYTES (64 << 10)
#define MAX_LINE_BYTES 8190
#define BLANKS " \t"

struct ini_parser {
	const struct ini_client *client;
	const char *path, *next;
	const char *start, *end; /* of the line */
	const char *given;	 /* inih's copy of it, which is usually cut at 200 bytes */
	int line, result;
	bool in_list;
	struct error *error;
};

static char *normalise(const char *name, size_t size)
{
	size_t skipped = MIN(strspn(name, BLANKS "-\"'"), size);
	char *copy = must_format("%.*s", (int)(size - skipped), name + skipped);

	for (size = strlen(copy); size && strchr(BLANKS "\"'", copy[size - 1]); size--)
		copy[size - 1] = '\0';
	for (char *c = copy; *c; c++)
		*c = (char)(*c == '_' ? '-' : tolower((u8)*c));
	return copy;
}

/* inih joins any indented line to the key before. We allow that only for a list's items. */
static bool continues_list(const struct ini_parser *parser, const char *line)
{
	const char *word = line + strspn(line, BLANKS), *after = word;

	while (isalpha((u8)*after) || *after == '-' || *after == '_')
		after++;

	AUTO_FREE char *name = normalise(word, after - word);

	after += strspn(after, BLANKS);

	bool assigns =
		(*after == '=' && after[1] != '=') || (*after == ':' && isblank((u8)after[1]));

	return parser->in_list && *word != '[' && (!assigns || parser->client->begins_value(name));
}

static char *next_line(char *line, int room, void *context)
{
	struct ini_parser *parser = context;
	const char *start = parser->next;
	size_t size = strcspn(start, "\r\n");

	if (!*start || parser->result < 0)
		return NULL;
	parser->line++;
	parser->next += size + (start[size] == '\r');
	parser->next += *parser->next == '\n';
	if (size > MAX_LINE_BYTES) {
		parser->result = error_set(
			parser->error, -E2BIG,
			"%s:%d: the line is over %d bytes long. Repeat the key on several lines",
			parser->path, parser->line, MAX_LINE_BYTES);
		return NULL;
	}

	size_t indent = continues_list(parser, start) ? 0 : strspn(start, BLANKS);

	/* Some versions skip the next line after one that fills the room. */
	snprintf(line, room - 2, "%.*s", (int)(size - indent), start + indent);
	parser->start = start + indent;
	parser->end = start + size;
	parser->given = line;
	return line;
}

/* The whole of a value that inih has found the start of. */
static char *whole_value(const struct ini_parser *parser, const char *value)
{
	const char *start = parser->start + (value - parser->given), *end;

	start += strspn(start, BLANKS);
	for (end = start;
	     end < parser->end && !(*end == ';' && end > parser->start && isblank((u8)end[-1]));)
		end++;
	return must_format("%.*s", (int)(end - start), start);
}

static char *unquote(const char *value)
{
	const char *close = *value == '"' || *value == '\'' ? strrchr(value + 1, *value) : NULL;
	size_t size = 0;

	if (close && strchr("#", close[1 + strspn(close + 1, BLANKS)]))
		return must_format("%.*s", (int)(close - value - 1), value + 1);
	for (size_t i = 0; value[i] && !(value[i] == '#' && (!i || isblank((u8)value[i - 1]))); i++)
		size = isblank((u8)value[i]) ? size : i + 1;
	return must_format("%.*s", (int)size, value);
}

static int on_value(void *context, const char *section, const char *name, const char *value)
{
	struct ini_parser *parser = context;
	AUTO_FREE char *plain_section = normalise(section, strlen(section));
	AUTO_FREE char *key = normalise(name, strlen(name));
	AUTO_FREE char *whole = whole_value(parser, value);
	AUTO_FREE char *plain_value = unquote(whole);
	AUTO_FREE char *origin = must_format("%s:%d", parser->path, parser->line);

	parser->in_list = parser->client->is_list(key);
	parser->result = parser->client->on_entry(
		parser->client->context,
		&(struct ini_entry){ plain_section, key, plain_value, origin }, parser->error);
	return true;
}

/* From UTF-16 with a byte-order mark, or else UTF-8. Returns NULL if it is neither. */
static char *to_utf8(const char *bytes, size_t size)
{
	if (!strncmp(bytes, "\xff\xfe", 2) || !strncmp(bytes, "\xfe\xff", 2))
		return utf8_from_utf16(bytes, size);
	return strlen(bytes) == size && utf8_is_valid(bytes) ? must_copy(bytes) : NULL;
}

int ini_read(int fd, const char *path, const struct ini_client *client, struct error *error)
{
	AUTO_FREE char *bytes = must_allocate(MAX_FILE_BYTES + 1);
	ssize_t size = read_all(fd, bytes, MAX_FILE_BYTES + 1);

	if (size < 0)
		return error_set(error, (int)size,
				 "can't read %s: %s. Correct that, or use --no-config", path,
				 strerror((int)-size));
	if (size > MAX_FILE_BYTES)
		return error_set(
			error, -EFBIG,
			"%s is over 64 KiB, which is the limit for a config file. Shorten it, or use --no-config",
			path);

	AUTO_FREE char *text = to_utf8(bytes, size);
	struct ini_parser parser = { client, path, text, .error = error };

	if (!text)
		return error_set(
			error, -EILSEQ,
			"%s isn't text in UTF-8, or in UTF-16 with a byte-order mark. Save it as UTF-8",
			path);

	int bad_line = ini_parse_stream(next_line, &parser, on_value, &parser);

	if (bad_line)
		return error_set(
			error, -EINVAL,
			"%s:%d: expected key = value, [profile] or a comment that begins with #",
			path, bad_line);
	return parser.result;
}

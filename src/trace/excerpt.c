#include "trace/excerpt.h"

#include <ctype.h>
#include <fcntl.h>
#include <malloc.h>
#include <string.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "base/memory.h"
#include "base/system.h"
#include "base/utf8.h"

#define LARGEST_FILE (16 << 20)
#define MOST_KEPT_BYTES (32 << 20)

char *excerpt_read(int fd)
{
	AUTO_CLOSE int own = fd;
	struct stat file;

	if (fstat(own, &file) < 0 || !S_ISREG(file.st_mode) || file.st_size > LARGEST_FILE)
		return NULL;

	AUTO_FREE char *text = must_allocate(file.st_size + 1);

	if (read_all(own, text, file.st_size) < 0)
		return NULL;
	/* For Python, a carriage return alone ends a line too. */
	for (char *at = text; (at = strchr(at, '\r')); at++)
		*at = at[1] == '\n' ? '\r' : '\n';
	return TAKE_POINTER(text);
}

static void evict(struct excerpt_file *file)
{
	free(TAKE_POINTER(file->key));
	free(TAKE_POINTER(file->text));
	file->size = 0;
}

static struct excerpt_file *slot_of(struct excerpts *excerpts, const char *key)
{
	return &excerpts->files[hash_string(key) % ARRAY_SIZE(excerpts->files)];
}

const struct excerpt_file *excerpts_find(struct excerpts *excerpts, const char *key)
{
	const struct excerpt_file *file = slot_of(excerpts, key);

	return file->key && !strcmp(file->key, key) ? file : NULL;
}

const struct excerpt_file *excerpts_keep(struct excerpts *excerpts, const char *key, char *text)
{
	struct excerpt_file *file = slot_of(excerpts, key);
	size_t size = text ? malloc_usable_size(text) : 0, total = size;

	evict(file);
	for (size_t i = 0; i < ARRAY_SIZE(excerpts->files); i++)
		total += excerpts->files[i].size;
	if (total > MOST_KEPT_BYTES)
		excerpts_clear(excerpts);
	*file = (struct excerpt_file){ must_copy(key), text, size };
	return file;
}

void excerpts_clear(struct excerpts *excerpts)
{
	for (size_t i = 0; i < ARRAY_SIZE(excerpts->files); i++)
		evict(&excerpts->files[i]);
}

static const char *after_line(const char *at)
{
	at = strchrnul(at, '\n');
	return at + !!*at;
}

static const char *after_string(const char *at)
{
	size_t quotes = at[1] == at[0] && at[2] == at[0] ? 3 : 1;
	const char *opening = at;

	for (at += quotes; *at && (quotes == 3 || *at != '\n'); at += 1 + (*at == '\\' && at[1])) {
		if (!strncmp(at, opening, quotes))
			return at + quotes;
	}
	return at;
}

/* Skips a logical line, which brackets, strings and backslashes can continue. */
static const char *after_statement(const char *at)
{
	for (int brackets = 0; *at && (*at != '\n' || brackets > 0);) {
		brackets += !!strchr("([{", *at) - !!strchr(")]}", *at);
		if (*at == '#')
			at = strchrnul(at, '\n');
		else if (*at == '"' || *at == '\'')
			at = after_string(at);
		else
			at += *at == '\\' && at[1] ? 2 + (at[1] == '\r' && at[2]) : 1;
	}
	return after_line(at);
}

static size_t indent_of(const char *line)
{
	return strspn(line, " \t");
}

static bool is_blank(const char *line)
{
	return *line && strchr("#\r\n", line[indent_of(line)]);
}

static const char *after_block(const char *header)
{
	const char *end = after_statement(header), *at = end;

	while (*at && end - header < LONGEST_SOURCE &&
	       (is_blank(at) || indent_of(at) > indent_of(header)))
		at = is_blank(at) ? after_line(at) : (end = after_statement(at));
	return end;
}

static bool take_word(const char **at, const char *word)
{
	const char *start = *at + indent_of(*at), *end = start + strlen(word);

	if (strncmp(start, word, strlen(word)) != 0 || isalnum((u8)*end) || *end == '_')
		return false;
	*at = end;
	return true;
}

static bool defines(const char *header, const char *name)
{
	take_word(&header, "async");
	return (take_word(&header, "def") || take_word(&header, "class")) &&
	       take_word(&header, name);
}

static bool is_python(const char *path, const char *text)
{
	const char *extension = strrchr(path, '.');

	return file_is_cell(path) || (extension && !strcmp(extension, ".py")) ||
	       (!strncmp(text, "#!", 2) &&
		memmem(text, after_line(text) - text, "python", strlen("python")));
}

/* The resolved name is checked, since a link called x.py could lead anywhere. */
char *excerpt_read_python(const char *path)
{
	/* O_PATH first, because opening a device can have side effects. */
	AUTO_CLOSE int found = open(path, O_PATH | O_CLOEXEC);
	AUTO_FREE char *link = must_format("/proc/self/fd/%d", found);
	AUTO_FREE char *real = realpath(link, NULL);
	struct stat file;

	if (!real || fstat(found, &file) < 0 || !S_ISREG(file.st_mode))
		return NULL;

	AUTO_FREE char *text = excerpt_read(open(link, O_RDONLY | O_CLOEXEC | O_NONBLOCK));

	return text && is_python(real, text) ? TAKE_POINTER(text) : NULL;
}

const char *excerpt_line(const char *text, u32 line)
{
	if (!strncmp(text, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)))
		text += strlen(BYTE_ORDER_MARK);
	for (; line > 1 && *text; line--)
		text = after_line(text);
	return text;
}

void excerpts_attach(struct excerpts *excerpts, const struct symbol *symbol, const char *text)
{
	const char *dot = strrchr(symbol->name, '.'), *name = dot ? dot + 1 : symbol->name;

	if (!text)
		return;

	const char *start = excerpt_line(text, symbol->line), *header;

	for (header = start; header[indent_of(header)] == '@' || is_blank(header);)
		header = after_statement(header);
	if (!*start || !(*name == '<' ? is_python(symbol->file, text) : defines(header, name)))
		return;

	const char *end = strcmp(name, "<module>") != 0 ? after_block(header) : strchr(text, '\0');

	symbol_set_source(symbol, utf8_clean_within(start, end - start, LONGEST_SOURCE));
	excerpts->attached += strlen(symbol->source);
}

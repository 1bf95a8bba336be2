/*
 * Takes the literals and comments out of a statement. It is by hand, since the bridge can have no
 * library. Where a server's settings decide what is quoted, it gives up rather than guess.
 */
#pragma once

#include "function.h"

#define LONGEST_SCAN (1 << 22) /* characters */

enum dialect {
	DIALECT_NONE,
	DIALECT_SQLITE,
	DIALECT_POSTGRESQL,
	DIALECT_MYSQL,
};

/* A string as CPython keeps it. */
struct characters_in_place {
	const void *data;
	u64 length;
	u32 width; /* 1, 2 or 4; or 0 for bytes that are UTF-8 already */
};

INLINE u32 character_at(const struct characters_in_place *string, u64 at)
{
	if (at >= string->length)
		return 0;
	return string->width <= 1 ? ((const u8 *)string->data)[at] :
	       string->width == 2 ? ((const u16 *)string->data)[at] :
				    ((const u32 *)string->data)[at];
}

INLINE void text_add_from(struct text *text, const struct characters_in_place *string, u64 at)
{
	u32 c = character_at(string, at);

	if (c && (c < 0x80 || !string->width))
		text_add_byte(text, c);
	else
		text_add_char(text, c);
}

struct sql_scan {
	struct characters_in_place in;
	enum dialect dialect;
	struct text *out;
	u32 start; /* in `out` */
	u64 at;
	bool unreadable;
};

INLINE u32 sql_peek(const struct sql_scan *scan, u64 ahead)
{
	return character_at(&scan->in, scan->at + ahead);
}

INLINE bool sql_is_digit(u32 c)
{
	return c - '0' < 10;
}

INLINE bool sql_is_letter(u32 c)
{
	return (c | 0x20) - 'a' < 26 || c == '_' || c >= 0x80;
}

INLINE bool sql_is_word(u32 c)
{
	return sql_is_letter(c) || sql_is_digit(c);
}

static inline void sql_copy(struct sql_scan *scan, u64 end)
{
	struct characters_in_place in = scan->in; /* which a store of a byte can't change */

	for (u64 at = scan->at; at < end && scan->out->length < TEXT_SIZE - 1; at++)
		text_add_from(scan->out, &in, at);
	scan->at = end;
}

static inline void sql_hide(struct sql_scan *scan, u64 end)
{
	text_add_byte(scan->out, '?');
	scan->at = end;
}

static inline void sql_space(struct sql_scan *scan, u64 end)
{
	if (scan->out->length > scan->start && scan->out->bytes[scan->out->length - 1] != ' ')
		text_add_byte(scan->out, ' ');
	scan->at = end;
}

enum backslashes {
	BACKSLASHES_PLAIN,
	BACKSLASHES_ESCAPE,
	BACKSLASHES_UNKNOWN,
};

/* These return where the token that begins at `at` ends. */
static inline u64 sql_quoted_end(struct sql_scan *scan, u32 quote, enum backslashes backslashes)
{
	for (u64 at = scan->at + 1; at < MIN(scan->in.length, LONGEST_SCAN); at++) {
		u32 c = character_at(&scan->in, at), next = character_at(&scan->in, at + 1);

		if (c == '\\' && next == quote && backslashes == BACKSLASHES_UNKNOWN)
			break;
		if (c == quote && (next != quote || quote == ']'))
			return at + 1;
		at += c == quote || (c == '\\' && backslashes);
	}
	scan->unreadable = true;
	return scan->at;
}

static inline u64 sql_comment_end(struct sql_scan *scan)
{
	u64 open = 1;

	for (u64 at = scan->at + 2; at < MIN(scan->in.length, LONGEST_SCAN); at++) {
		u32 c = character_at(&scan->in, at), next = character_at(&scan->in, at + 1);

		if (c == '*' && next == '/' && (at++, !--open))
			return at + 1;
		if (c == '/' && next == '*' && scan->dialect == DIALECT_POSTGRESQL) {
			open++;
			at++;
		}
	}
	scan->unreadable = true;
	return scan->at;
}

static inline u64 sql_line_end(const struct sql_scan *scan)
{
	u64 at = scan->at;

	for (u32 c; at < scan->in.length && (c = character_at(&scan->in, at)) != '\n' &&
		    !(c == '\r' && scan->dialect == DIALECT_POSTGRESQL);)
		at++;
	return at;
}

/* A number has its point and its exponent too. */
static inline u64 sql_word_end(const struct sql_scan *scan, u64 at, bool is_number)
{
	for (u32 c, last = 0; (c = character_at(&scan->in, at)); last = c, at++) {
		bool in_number = c == '.' || ((c == '-' || c == '+') && (last | 0x20) == 'e' &&
					      sql_is_digit(character_at(&scan->in, at + 1)));

		if (!sql_is_word(c) && !(is_number ? in_number : c == '$'))
			break;
	}
	return at;
}

/* $tag$...$tag$. If there is none here, it returns `at`. */
static inline u64 sql_dollar_end(struct sql_scan *scan)
{
	u64 size = 1;

	while (sql_is_word(sql_peek(scan, size)))
		size++;
	if (sql_peek(scan, size++) != '$' || sql_is_digit(sql_peek(scan, 1)))
		return scan->at;
	for (u64 at = size; scan->at + at < MIN(scan->in.length, LONGEST_SCAN); at++) {
		u64 same = 0;

		while (same < size && sql_peek(scan, at + same) == sql_peek(scan, same))
			same++;
		if (same == size)
			return scan->at + at + size;
	}
	scan->unreadable = true;
	return scan->at;
}

/* Whether the output ends with this word, which is in lower case, and a space. */
static inline bool sql_follows(const struct sql_scan *scan, const char *word, u32 size)
{
	const u8 *at = scan->out->bytes + scan->out->length;
	u32 written = scan->out->length - scan->start;

	if (written <= size || *--at != ' ')
		return false;
	for (u32 left = size; left--;) {
		if ((*--at | 0x20) != word[left])
			return false;
	}
	return written == size + 1 || !sql_is_word(at[-1]);
}

/* SQLite takes "text" for a string wherever it names no column. */
static inline bool sql_is_surely_name(const struct sql_scan *scan, u64 end)
{
	return character_at(&scan->in, end) == '.' ||
	       character_at(&scan->in, scan->at - 1) == '.' ||
	       (sql_follows(scan, "from", 4) && !sql_follows(scan, "distinct from", 13)) ||
	       sql_follows(scan, "join", 4) || sql_follows(scan, "into", 4) ||
	       sql_follows(scan, "update", 6) || sql_follows(scan, "as", 2);
}

static inline void sql_take_quoted(struct sql_scan *scan, u32 quote)
{
	bool mysql = scan->dialect == DIALECT_MYSQL, sqlite = scan->dialect == DIALECT_SQLITE;
	bool is_string = quote == '\'' || (quote == '"' && mysql);
	u64 end = sql_quoted_end(scan, quote == '[' ? ']' : quote,
				 is_string && !sqlite ? BACKSLASHES_UNKNOWN : BACKSLASHES_PLAIN);

	if (is_string || (quote == '"' && sqlite && !sql_is_surely_name(scan, end)))
		sql_hide(scan, end);
	else
		sql_copy(scan, end);
}

static inline void sql_take_token(struct sql_scan *scan)
{
	bool mysql = scan->dialect == DIALECT_MYSQL,
	     postgresql = scan->dialect == DIALECT_POSTGRESQL;
	u32 c = sql_peek(scan, 0), next = sql_peek(scan, 1);
	u64 end;

	if (c <= ' ') {
		sql_space(scan, scan->at + 1);
	} else if ((c == '-' && next == '-' && (!mysql || sql_peek(scan, 2) <= ' ')) ||
		   (c == '#' && mysql)) {
		sql_space(scan, sql_line_end(scan));
	} else if (c == '/' && next == '*') {
		sql_space(scan, sql_comment_end(scan));
	} else if (c == '\'' || c == '"' || (c == '`' && !postgresql) ||
		   (c == '[' && scan->dialect == DIALECT_SQLITE)) {
		sql_take_quoted(scan, c);
	} else if ((c | 0x20) == 'e' && next == '\'' && postgresql) {
		scan->at++;
		sql_hide(scan, sql_quoted_end(scan, next, BACKSLASHES_ESCAPE));
	} else if (c == '$' && postgresql && (end = sql_dollar_end(scan)) != scan->at) {
		sql_hide(scan, end);
	} else if (sql_is_digit(c) || (c == '.' && sql_is_digit(next))) {
		sql_hide(scan, sql_word_end(scan, scan->at, true));
	} else if (sql_is_letter(c) || ((c == '$' || c == '?') && sql_is_digit(next))) {
		sql_copy(scan, sql_word_end(scan, scan->at + 1, false));
	} else {
		sql_copy(scan, scan->at + 1);
	}
}

/* Adds the statement to `out`. One that is cut short ends in "...". */
static inline void sql_add_without_literals(struct text *out, struct characters_in_place statement,
					    enum dialect dialect)
{
	struct sql_scan scan = { statement, dialect, out, out->length };
	u32 end = scan.start;

	while (scan.at < statement.length && !scan.unreadable && out->length < TEXT_SIZE - 8)
		sql_take_token(&scan);
	while (scan.unreadable && end < out->length && sql_is_letter(out->bytes[end]))
		end++;
	out->length = scan.unreadable ? end : MIN(out->length, MAX(TEXT_SIZE - 8, scan.start));
	out->length -= out->length > scan.start && out->bytes[out->length - 1] == ' ';
	for (u32 dots = !scan.unreadable && out->length >= TEXT_SIZE - 9 ? 3 : 0; dots; dots--)
		text_add_byte(out, '.');
}

#include "report/screen.h"

#include <curses.h>
#include <locale.h>
#include <string.h>

#include "base/cleanup.h"
#include "base/memory.h"
#include "base/utf8.h"
#include "requests/explain.h"

#define SORT_KEYS "ntscu59maeg" /* by column */
#define HELP "q quit; i idle; n calls t total a await s self c cpu u self-cpu 5 p50 9 p99 m max"
#define TITLE_ROW 3

struct live_screen {
	SCREEN *terminal;
	int first; /* line of the table */
};

struct live_screen *screen_open(void)
{
	setlocale(LC_CTYPE, "");

	SCREEN *terminal = newterm(NULL, stdout, stdin);

	if (!terminal)
		return NULL;

	struct live_screen *screen = must_allocate(sizeof(*screen));

	screen->terminal = terminal;
	cbreak();
	noecho();
	nodelay(stdscr, TRUE);
	keypad(stdscr, TRUE);
	curs_set(0);
	return screen;
}

static void draw_row(int row, const char *text)
{
	size_t size = MIN(strcspn(text, "\n"), 4 * (size_t)COLS);

	while (size && (utf8_width(text, size) > (size_t)COLS || (text[size] & 0xc0) == 0x80))
		size--;
	mvaddnstr(row, 0, text, (int)size);
}

static char *compose(const struct profile *profile, const struct table *table,
		     struct ranking ranking, int first)
{
	AUTO_FREE char *omissions = table_omissions(profile);
	char *text = NULL;
	size_t size;
	FILE *out = must_have(open_memstream(&text, &size));

	report_print_headline(out, profile);
	fprintf(out, "\n" HELP "\n%.*s\n", (int)strcspn(omissions, "\n"), omissions);
	report_print_titles(out, profile, ranking);
	for (size_t i = first; i < MIN(table->count, (size_t)(first + LINES)); i++) {
		fputc('\n', out);
		report_print_line(out, profile, &table->lines[i]);
	}
	fclose(out);
	return text;
}

/* With no locale, as on Alpine, curses would draw each byte of a character as several. */
static void keep_ascii(char *text)
{
	char *out = text;

	for (; *text; text++) {
		if (!(*text & 0x80))
			*out++ = *text;
		else if (*text & 0x40)
			*out++ = !strncmp(text, "µ", strlen("µ")) ? 'u' : '?';
	}
	*out = '\0';
}

static void draw_text(char *text, int skipped)
{
	if (MB_CUR_MAX == 1)
		keep_ascii(text);
	erase();
	for (int row = 0; text && row < LINES; row++) {
		while (text && row > TITLE_ROW && skipped-- > 0)
			strsep(&text, "\n");
		draw_row(row, text ? strsep(&text, "\n") : "");
	}
	if (report_may_colour())
		mvchgat(TITLE_ROW, 0, -1, A_REVERSE, 0, NULL);
	refresh();
}

static void limit_scrolling(struct live_screen *screen, size_t lines)
{
	screen->first = MAX(MIN(screen->first, (int)lines - (LINES - TITLE_ROW - 1)), 0);
}

void screen_draw(struct live_screen *screen, const struct profile *profile,
		 const struct table *table, struct ranking ranking)
{
	limit_scrolling(screen, table->count);

	AUTO_FREE char *text = compose(profile, table, ranking, screen->first);

	draw_text(text, 0);
}

void screen_draw_routes(struct live_screen *screen, const struct request_table *table)
{
	AUTO_FREE char *text = NULL;
	size_t size;
	FILE *out = must_have(open_memstream(&text, &size));

	limit_scrolling(screen, HASH_COUNT(table->routes));
	explain_answer(out, table);
	fputs("q quit\n\n", out);
	explain_routes(out, table, 0);
	fclose(out);
	draw_text(text, screen->first);
}

bool screen_take_keys(struct live_screen *screen, struct ranking *ranking)
{
	for (int key; (key = getch()) != ERR;) {
		const char *sort = key > 0 && key < 0x80 ? strchr(SORT_KEYS, key) : NULL;

		if (key == 'q')
			return false;
		if (sort)
			ranking->column = sort - SORT_KEYS;
		ranking->idle ^= key == 'i';
		screen->first +=
			(key == KEY_DOWN) - (key == KEY_UP) +
			((key == KEY_NPAGE) - (key == KEY_PPAGE)) * (LINES - TITLE_ROW - 1);
	}
	return true;
}

void screen_close(struct live_screen *screen)
{
	if (!screen)
		return;
	endwin();
	delscreen(screen->terminal);
	free(screen);
}

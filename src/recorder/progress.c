/*
 * The command writes to the same terminal, so the line can't be where the cursor is. It takes the
 * bottom row, out of the region that scrolls, and gives it back whenever the command stops treating
 * the terminal as lines of text or leaves the foreground.
 */
#include "recorder/progress.h"

#include <string.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#include "base/system.h"
#include "base/units.h"
#include "proc/procfs.h"

#define SAVE_CURSOR "\0337"
#define RESTORE_CURSOR "\0338"
#define ROOM_BELOW "\033D\033[A" /* scrolls only if the cursor is on the last row */
#define CLEAR_ROW "\033[2K"
#define SHOW_AFTER_NS (400 * NS_PER_MS)

struct progress progress_new(pid_t client, bool wanted)
{
	return (struct progress){ client, wanted && is_capable_terminal(STDERR_FILENO), 0 };
}

/* The recorder is in another session, so tcgetpgrp() would fail. */
static bool in_foreground(pid_t pid)
{
	struct process_stat stat;

	return procfs_stat(pid, &stat) >= 0 &&
	       (stat.foreground_group < 0 || stat.foreground_group == stat.group);
}

void progress_hide(struct progress *progress)
{
	if (progress->rows)
		fprintf(stderr, SAVE_CURSOR "\033[r\033[%u;1H" CLEAR_ROW RESTORE_CURSOR,
			progress->rows);
	progress->rows = 0;
}

void progress_update(struct progress *progress, const struct outcome *outcome)
{
	struct winsize size = { 0 };
	struct termios modes;
	char line[256];

	if (!progress->enabled || outcome->duration < SHOW_AFTER_NS)
		return;
	ioctl(STDERR_FILENO, TIOCGWINSZ, &size);

	unsigned int rows = size.ws_row ? size.ws_row : 24;
	int columns = size.ws_col ? size.ws_col : 80;
	bool fits = rows > 2 && !tcgetattr(STDERR_FILENO, &modes) && modes.c_lflag & ICANON &&
		    in_foreground(progress->client);

	if (!fits || rows != progress->rows)
		progress_hide(progress);
	if (!fits)
		return;
	snprintf(line, sizeof(line), "bpftrace-py: %s, %s, %s, %s",
		 units_duration(outcome->duration).text,
		 units_events(outcome->calls, outcome->samples).text,
		 units_bytes(outcome->bytes).text,
		 units_count(outcome->kernel.lost_calls, "lost", "lost").text);
	/* One write, so that the command's output can't come in the middle. */
	fprintf(stderr,
		"%s" SAVE_CURSOR "\033[1;%ur\033[%u;1H\033[m" CLEAR_ROW "%.*s" RESTORE_CURSOR,
		progress->rows ? "" : ROOM_BELOW, rows - 1, rows, columns - 1, line);
	progress->rows = rows;
}

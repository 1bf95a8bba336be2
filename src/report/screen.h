/* The live table, in ncurses. */
#pragma once

#include "report/report.h"

/* NULL if ncurses doesn't know the terminal. */
struct live_screen *screen_open(void);
void screen_draw(struct live_screen *screen, const struct profile *profile,
		 const struct table *table, struct ranking ranking);
void screen_draw_routes(struct live_screen *screen, const struct request_table *table);
/* Acts on the keys that are waiting. Returns false for the one that quits. */
bool screen_take_keys(struct live_screen *screen, struct ranking *ranking);
void screen_close(struct live_screen *screen);

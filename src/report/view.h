/* Serves a trace on loopback, with a page that hands it to the Perfetto UI. */
#pragma once

#include "replay/input.h"

#define VIEW_DEFAULT_UI "https://ui.perfetto.dev"

struct view_options {
	const char *ui; /* an address, or a folder */
	int port;	/* -1 for the usual one, or any if that is taken */
	bool no_open;
};

bool view_is_url(const char *ui);

/* Writes our own HTML page, when a browser first asks for it. */
struct view_report {
	int (*write)(void *context, int fd);
	void *context;
};

/* Serves until SIGINT or SIGTERM. */
int view_serve(const struct input *input, const struct view_options *options,
	       const struct view_report *report, struct error *error);

/* A place that traces are exported to. */
#pragma once

#include "export/http.h"
#include "replay/input.h"

struct export_options {
	const char *otlp, *clickhouse; /* addresses; at most one */
	const char *cluster;	       /* to print the DDL for */
	const char *listen;	       /* for metrics */
	u64 retention;		       /* 0 to leave it as it is */
	bool follow;
};

#define MOST_EARLIER_FILES 60

struct exported_trace {
	struct inputs *inputs;
	struct input *trace;
	size_t earlier; /* files of the same capture, which come just before it in `inputs` */
};

struct store {
	/* Sending a trace again is harmless. Fails as in http.h. */
	int (*send)(struct store *store, const struct exported_trace *trace, struct error *error);
	void (*close)(struct store *store);
	const char *kind, *url;
	/* May be NULL. Called when some traces have gone, and no more are waiting. */
	void (*on_idle)(struct store *store);
	u64 retry_after; /* that the last reply asked for */
	u64 items;	 /* rows or requests that it has taken */
};

/* Sets *store even if it fails. Nothing is sent yet. */
int otlp_store_open(struct store **store, const struct export_options *options,
		    struct error *error);

/* The address that OpenTelemetry's variables give, or NULL. */
const char *otlp_store_default_url(void);

/*
 * Plays the previous file, and any others that have events from `since` on; calls `between`; and
 * plays the trace. Files of one capture may overlap, and a request may be in several, so only then
 * is it known what is new.
 */
void exported_trace_play(const struct exported_trace *trace, u64 since, struct sink *sink,
			 void (*between)(void *context), void *context);
/* The same for every copy of it. */
u64 exported_trace_id(const struct exported_trace *trace);

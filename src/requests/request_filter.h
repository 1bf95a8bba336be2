/* A sink that passes on only what threads did for the requests that are kept. */
#pragma once

#include "trace/sink.h"

struct request_filter_options {
	bool keeps_all;	     /* then it only puts samples in order with the marks */
	bool filters_tracks; /* the slices of requests and operations too, as from a file */
	u64 bytes;	     /* that may wait for verdicts. Past that, the oldest request is kept */
};

/* The caller still owns and finishes `next`. */
struct sink *request_filter_new(struct sink *next, const struct request_filter_options *options);

/* Events for a span id that was never opened are dropped. Once it is, they wait for a verdict. */
void request_filter_open(struct sink *sink, u64 span);
/* Returns the verdict that stands, which is the first. */
bool request_filter_decide(struct sink *sink, u64 span, bool keeps);
/* After its verdict. */
void request_filter_close(struct sink *sink, u64 span);
/* How many were kept only for want of memory. */
u64 request_filter_overflows(struct sink *sink);
/* Passes on what verdicts have freed, on tracks that have had no event since. */
void request_filter_drain(struct sink *sink);

/*
 * What has been sent from a spool. Each destination has a folder in .sent/, with a file for each
 * trace that it is done with. That is empty if the trace was sent, and else says why it was set
 * aside. The uploader's marks are in .sent/ itself.
 */
#pragma once

#include <dirent.h>

#define MARKS_FOLDER ".sent"
#define UPLOADER_MARK ".uploader" /* it has run */
#define LONGEST_DESTINATION 128
#define NO_GROUP (~0ULL) /* the spool keeps the one that it has */

enum mark {
	MARK_NONE,
	MARK_SENT,
	MARK_SET_ASIDE,
};

enum mark marks_read(int folder, const char *trace);
/* `reason` is NULL if it was sent. */
int marks_write(int folder, const char *trace, const char *reason);

struct listing {
	struct dirent **entries;
	int count; /* negative if the folder can't be read */
};

/* The names that a spool gives its traces, in order: by host, by rule and then by time. */
struct listing listing_of_traces(int folder, const char *name);
void listing_clear(struct listing *listing);

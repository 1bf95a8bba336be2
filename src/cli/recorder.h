/*
 * The recorder: the privileged process behind a launch. It is handed open files and a waiting
 * command over a socket, records until that socket is shut, and prints the summary.
 */
#pragma once

#include <limits.h>

#include "cli/options.h"

struct recorder_request {
	pid_t command;
	char output[PATH_MAX];
};

/* The descriptors that come with the request. The last is optional. */
enum {
	REQUEST_STDERR,
	REQUEST_GATE,
	REQUEST_TRACE,
	REQUEST_SUMMARY,
	REQUEST_FDS
};

/* The one byte that it answers with, when it has finished. */
enum recorder_reply {
	REPLY_NONE, /* it died */
	REPLY_DONE,
	REPLY_REFUSED, /* it ended the command before that ran, and has said why */
};

/* Takes over the calling process. `client` must be the command's parent. */
_Noreturn void recorder_main(const struct options *options, int socket, pid_t client);

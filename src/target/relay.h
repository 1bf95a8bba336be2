/* Stands in for the command: its signals reach it once, and its stops and exit are ours. */
#pragma once

#include <signal.h>

/* Call first, so that no signal is missed. Gives the mask that we were started with. */
void relay_block_signals(sigset_t *original);

/* Waits for the command to exit, and returns its status as a shell would. */
int relay_run(pid_t command);

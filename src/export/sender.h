/* Sends traces to a store, trying again by its rules. */
#pragma once

#include "export/store.h"

/* Each returns how many traces it set aside, or fails if the store can't be used. */

/* Gives up after a few attempts at any one trace. */
int sender_send_all(struct store *store, struct inputs *inputs, struct error *error);
/* Sends each trace of the spool once, and each new one, until SIGINT or SIGTERM. */
int sender_follow(struct store *store, const char *spool, struct error *error);

/* An event history as it was at one moment, which another thread can replay while it goes on. */
#pragma once

#include "flight/event_history.h"

struct history_snapshot;

/* These two belong on the history's own thread. A snapshot shares its events, and keeps them. */
struct history_snapshot *history_snapshot_new(struct event_history *history);
void history_snapshot_free(struct history_snapshot *snapshot);

/* Replays a time range into `sink`, once. Slices are cut at both ends. */
void history_snapshot_play(struct history_snapshot *snapshot, u64 from, u64 to, struct sink *sink);

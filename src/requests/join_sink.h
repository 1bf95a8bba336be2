/* A sink that adds an arrow from each outgoing call to the request that it caused. */
#pragma once

#include "trace/sink.h"

/*
 * Arrows are drawn at each flush(), which isn't passed on, and as it is destroyed. That must be
 * before the caller finishes `next`. It drops the arrows that it is given, and draws them afresh.
 */
struct sink *join_sink_new(struct sink *next);

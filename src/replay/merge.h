/* A sink that merges inputs into one stream. They are played in turn, Perfetto traces first. */
#pragma once

#include "replay/input.h"

/* The caller still owns and finishes `next`. Output tracks close when this sink is destroyed. */
struct sink *merge_new(struct sink *next, bool name_hosts, bool aligned);
/* Says which input the next events come from. */
void merge_switch(struct sink *merge, const struct input *input);

/* A sink that merges inputs into one stream. They are played in turn, Perfetto traces first. */
#pragma once

#include "replay/input.h"

struct merge_options {
	bool names_hosts; /* at the start of each process's name */
	bool aligned;	  /* by --align */
	bool keeps_pids;  /* even those that are taken, which only a timeline can't have */
};

/* The caller still owns and finishes `next`. Output tracks close when this sink is destroyed. */
struct sink *merge_new(struct sink *next, struct merge_options options);
/* Says which input the next events come from. */
void merge_switch(struct sink *merge, const struct input *input);

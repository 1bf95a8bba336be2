/* The user's options for the decoder, passed down whole. Tests leave most of them at 0. */
#pragma once

#include "portable.h"

struct decoder_settings {
	bool start_stopped, embed_source;
	double max_overhead;	     /* a share of the time; 0 for no limit */
	u64 min_wait;		     /* shorter waits are summed */
	const char **audit_patterns; /* ends with NULL; or NULL for every event */
	char *labels;		     /* KEY=VALUE lines, as a process_info has them; or NULL */
	u64 rate;		     /* of samples, a second; 0 if no process will be sampled */
};

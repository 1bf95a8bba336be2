/* The user's options for the decoder, passed down whole. Tests leave most of them at 0. */
#pragma once

#include "portable.h"

#define ONLY_ROUTES                                                                  \
	(1ULL << 62) /* as `slow`: none is kept, and their counts are wanted at once \
		      */

struct decoder_settings {
	bool start_stopped, embed_source;
	double max_overhead;	     /* a share of the time; 0 for no limit */
	u64 min_wait;		     /* shorter waits are summed */
	const char **audit_patterns; /* ends with NULL; or NULL for every event */
	char *labels;		     /* KEY=VALUE lines, as a process_info has them; or NULL */
	u64 rate;		     /* of samples, a second; 0 if no process will be sampled */
	u64 resident_trigger;	     /* bytes, or 0 */
	u64 slow;		     /* a quicker request is only counted */
	u64 request_bytes;	     /* for the events of requests that may yet prove quick */
};

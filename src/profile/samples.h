/* Adds samples to a profile's rows and tree. */
#pragma once

#include "profile/profile.h"

/* `track_row` is that of the sample's thread or process, if the profile is by those. */
void profile_add_sample(struct profile *profile, const struct row *track_row,
			const struct sample *sample);
void profile_clear_samples(struct profile *profile);

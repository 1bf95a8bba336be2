/* The part of the HTML page that explains requests. It has no script. */
#pragma once

#include "profile/profile.h"

/* Prints nothing if the profile has none. */
void html_print_requests(FILE *out, struct profile *profile);

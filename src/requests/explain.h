/* Says where requests' time went, in plain text. No line has a control character. */
#pragma once

#include <stdio.h>

#include "requests/request_table.h"

#define LEAST_REPEATS 5 /* of an operation, for that to be pointed out */

/* How many there were, and what the slowest spent most on. It ends with a newline. */
void explain_answer(FILE *out, const struct request_table *table);
/* Titles, and then a line for each route, up to `limit` unless that is 0. */
void explain_routes(FILE *out, const struct request_table *table, size_t limit);
/* One line, without its newline. */
void explain_heading(FILE *out, const struct listed_request *request);
/* `first` is the time of the trace's start. */
void explain_request(FILE *out, const struct listed_request *request, u64 first);

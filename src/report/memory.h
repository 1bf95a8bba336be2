/* What `report --memory` prints. */
#pragma once

#include "report/report.h"

void memory_print(FILE *out, struct profile *profile, const struct report_style *style);
void memory_print_json(FILE *out, struct profile *profile, const struct report_style *style);
void memory_print_diff(FILE *out, struct profile *before, struct profile *after,
		       const struct report_style *style, bool as_json);

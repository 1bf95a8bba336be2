/* What `report --imports` prints, from the tree of a profile that has nothing else. */
#pragma once

#include "report/report.h"

void imports_print(FILE *out, struct profile *profile, const struct report_style *style);
void imports_print_json(FILE *out, struct profile *profile, const struct report_style *style);

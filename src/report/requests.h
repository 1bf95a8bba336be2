/* What `report --requests` prints, from a profile that has the option `requests`. */
#pragma once

#include "report/report.h"

void requests_print(FILE *out, struct profile *profile, const struct report_style *style);
void requests_print_json(FILE *out, struct profile *profile, const struct report_style *style);

/* What `report --steps` prints, and what `--by process` says of ranks. */
#pragma once

#include "base/json.h"
#include "report/report.h"
#include "report/steps.h"

void steps_print(FILE *out, const struct profile *profile, const struct steps *steps,
		 const struct report_style *style);
void steps_print_json(FILE *out, const struct steps *steps, const struct report_style *style,
		      u64 first);
/* Nothing, unless there are ranks. */
void steps_print_ranks(FILE *out, const struct steps *steps);
void steps_put_ranks(struct json_writer *json, const struct steps *steps);

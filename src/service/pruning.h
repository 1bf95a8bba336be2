/* Keeps the spool within its limits, and counts what each destination lacks. */
#pragma once

#include "service/spool.h"

/* Deletes what is past the limits, sent files first, and brings the totals up to date. */
void spool_prune(struct spool *spool, u64 most_bytes, u64 most_age);
/* Changes whenever something has been sent. */
u64 spool_sent_stamp(const struct spool *spool);

/* Sums a trace up in chunks: one for each minute of each set of labels. */
#pragma once

#include "clickhouse/row_writer.h"
#include "export/store.h"

void chunks_write(struct row_writer *writer, const struct exported_trace *trace);

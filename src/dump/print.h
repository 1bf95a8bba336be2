/* Prints a snapshot, for people or as an item of JSON's `processes`. */
#pragma once

#include "base/json.h"
#include "dump/snapshot.h"

void snapshot_print(FILE *out, const struct snapshot *snapshot);
void snapshot_put_json(struct json_writer *json, const struct snapshot *snapshot, bool values);

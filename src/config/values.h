/* The parsers that rows of the option table name. Each checks one value, and stores it. */
#pragma once

#include <stddef.h>

#include "config/option_table.h"

typedef int value_parser(const struct option_value *value, struct error *error);

/* For any field of the right type. */
value_parser value_switch, value_text, value_path, value_time, value_size, value_count;
/* For a capture. */
value_parser value_pids, value_cgroup, value_unit, value_all, value_pod, value_output, value_probes,
	value_rate, value_events, value_audit, value_filter, value_rule, value_trigger,
	value_memory_rate, value_max_size, value_max_overhead, value_ring_size;
/* For reading traces. */
value_parser value_grouping, value_column, value_steps, value_slowest_of, value_replay_pids,
	value_align, value_moment, value_wanted_host, value_wanted_label, value_ui, value_port;
/* For the daemon. */
value_parser value_socket, value_host, value_label, value_condition;

/* Writes "--NAME takes EXPECTED, not 'TEXT'". Returns -EINVAL. */
int value_refuse(const struct option_value *value, const char *expected, struct error *error);
/* Whether it can be part of a file's name, an object's key and a metric's label. */
bool is_plain_name(const char *name, size_t longest);

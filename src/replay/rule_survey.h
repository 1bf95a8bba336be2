/* A first pass over traces, which finds what each rule has, and which rules share a process. */
#pragma once

#include "replay/input.h"
#include "replay/rule_choice.h"

/* The inputs are in the order that they began. Adds nothing unless they have several rules. */
void rule_survey(struct rule_choice *choice, struct inputs *inputs);

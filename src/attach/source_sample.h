/* The operations of the sampler as a source of events. sources.h describes each. */
#pragma once

#include "attach/attacher.h"

source_step sample_source_check, sample_source_connect, sample_source_take_over;

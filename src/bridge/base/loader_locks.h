/* Whether a call of glibc's loader would wait. With musl, which has no such locks, both are false.
 */
#pragma once

#include "bridge/base/system.h"

/* A thread is in dlopen() or dl_iterate_phdr(), which run code that can take any time. */
bool loader_is_busy(void);
/* The process was forked while another thread was in dl_iterate_phdr(), which would now hang. */
bool loader_is_locked_for_good(void);

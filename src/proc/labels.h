/* What a running process is, as the labels that a trace gives it. */
#pragma once

#include <sys/types.h>

/* The keys that come from the host, which no caller of ctl may set. */
#define HOST_LABELS "unit=\ncontainer=\nnamespace=\npod=\ncontainer_name=\n"

/* Lines of KEY=VALUE. The caller frees them. */
char *labels_of_pid(pid_t pid);

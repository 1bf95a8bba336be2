/* The Kubernetes pod that a process is in, from what the kubelet keeps on the node. */
#pragma once

#include <sys/types.h>

/* Any that isn't known is empty. */
struct pod_names {
	char namespace[64], pod[254], container[64];
};

struct pod_names pod_names_of(pid_t pid);

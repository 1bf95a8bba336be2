#pragma once

#include <bpf/btf.h>

/* From the open /sys/kernel/btf/vmlinux. Sets errno if it returns NULL. */
struct btf *core_types_read(int vmlinux);
/* Writes to `fd` those of the kernel's types that CO-RE could match with one of ours, as raw BTF.
 */
int core_types_write(const struct btf *kernel, const struct btf *ours, int fd);

/*
 * What seccomp filters would do with the bridge's system calls. The tracer asks before it loads the
 * bridge, and the bridge when its process adds a filter.
 *
 * That takes a classic BPF interpreter. libseccomp has none, and libpcap's loads words in network
 * order.
 */
#pragma once

#include <asm/unistd.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/prctl.h>
#include <linux/seccomp.h>
#if __STDC_HOSTED__
#include <sys/mman.h>
#include <sys/resource.h>
#include <time.h>
#else
#include <linux/mman.h>
#include <linux/resource.h>
#include <linux/time.h>
#endif

#include "bridge.h"

#if defined(__x86_64__)
#define OWN_AUDIT_ARCH AUDIT_ARCH_X86_64
#else
#define OWN_AUDIT_ARCH AUDIT_ARCH_AARCH64
#endif

/* For arguments that aren't known beforehand. */
#define SOME_ADDRESS 0x7f0000000000
#define SOME_FD 9

struct seccomp_machine {
	u32 a, x, memory[BPF_MEMWORDS];
	u32 data[sizeof(struct seccomp_data) / sizeof(u32)];
};

static inline u32 seccomp_load(const struct seccomp_machine *machine,
			       const struct sock_filter *step)
{
	switch (BPF_MODE(step->code)) {
	case BPF_ABS:
		return machine->data[step->k / sizeof(u32) % ARRAY_SIZE(machine->data)];
	case BPF_MEM:
		return machine->memory[step->k % BPF_MEMWORDS];
	case BPF_LEN:
		return sizeof(machine->data);
	default:
		return step->k;
	}
}

static inline u32 seccomp_calculate(u16 operation, u32 a, u32 b)
{
	switch (operation) {
	case BPF_ADD:
		return a + b;
	case BPF_SUB:
		return a - b;
	case BPF_MUL:
		return a * b;
	case BPF_DIV:
		return a / b;
	case BPF_OR:
		return a | b;
	case BPF_AND:
		return a & b;
	case BPF_XOR:
		return a ^ b;
	case BPF_LSH:
		return a << b % 32;
	case BPF_RSH:
		return a >> b % 32;
	default:
		return -a;
	}
}

static inline u32 seccomp_jump(const struct sock_filter *step, u32 a, u32 b)
{
	u16 test = BPF_OP(step->code);
	bool taken = test == BPF_JEQ ? a == b :
		     test == BPF_JGT ? a > b :
		     test == BPF_JGE ? a >= b :
				       (a & b) != 0;

	return test == BPF_JA ? step->k : taken ? step->jt : step->jf;
}

/* The kernel has checked the program: it has only these instructions, and jumps only forward. */
static inline u32 seccomp_run(const struct sock_fprog *filter, struct seccomp_machine machine)
{
	for (size_t at = 0; at < filter->len; at++) {
		const struct sock_filter *step = &filter->filter[at];
		u32 operand = BPF_SRC(step->code) == BPF_X ? machine.x : step->k;

		switch (BPF_CLASS(step->code)) {
		case BPF_LD:
			machine.a = seccomp_load(&machine, step);
			break;
		case BPF_LDX:
			machine.x = seccomp_load(&machine, step);
			break;
		case BPF_ST:
		case BPF_STX:
			machine.memory[step->k % BPF_MEMWORDS] =
				step->code == BPF_ST ? machine.a : machine.x;
			break;
		case BPF_ALU:
			if (BPF_OP(step->code) == BPF_DIV && !operand)
				return SECCOMP_RET_KILL;
			machine.a = seccomp_calculate(BPF_OP(step->code), machine.a, operand);
			break;
		case BPF_JMP:
			at += seccomp_jump(step, machine.a, operand);
			break;
		case BPF_RET:
			return BPF_RVAL(step->code) == BPF_A ? machine.a : step->k;
		default: /* copies one register to the other */
			machine.a = machine.x =
				BPF_MISCOP(step->code) == BPF_TAX ? machine.a : machine.x;
		}
	}
	return SECCOMP_RET_KILL;
}

static inline bool seccomp_filters_allow(const struct sock_fprog *filters, size_t count,
					 long number, const u64 arguments[6])
{
	struct seccomp_data call = { .nr = (int)number, .arch = OWN_AUDIT_ARCH };
	struct seccomp_machine machine = { 0 };

	__builtin_memcpy(call.args, arguments, sizeof(call.args));
	__builtin_memcpy(machine.data, &call, sizeof(call));
	for (size_t i = 0; i < count; i++) {
		u32 action = seccomp_run(&filters[i], machine) & SECCOMP_RET_ACTION_FULL;

		if (action != SECCOMP_RET_ALLOW && action != SECCOMP_RET_LOG)
			return false;
	}
	return true;
}

/* Of the calls that the bridge makes once it is loaded, the name of one that is forbidden; or NULL.
 */
static inline const char *seccomp_find_forbidden(const struct sock_fprog *filters, size_t count)
{
	const u64 at = SOME_ADDRESS, data = PROT_READ | PROT_WRITE, no_fd = -1;

/* Not a table, which in the bridge would need relocations. */
#define CHECK_AS(text, name, ...)                                                               \
	if (!seccomp_filters_allow(filters, count, __NR_##name, (const u64[6]){ __VA_ARGS__ })) \
	return text
#define CHECK(name, ...) CHECK_AS(#name, name, __VA_ARGS__)

	CHECK(mmap, 0, BRIDGE_PAGE, data, MAP_PRIVATE | MAP_ANONYMOUS, no_fd);
	CHECK_AS("mmap with MAP_SHARED", mmap, 0, sizeof(struct shared_buffers), PROT_NONE,
		 MAP_SHARED | MAP_NORESERVE | MAP_ANONYMOUS, no_fd);
	CHECK(mremap, at, 0, view_bytes(0), MREMAP_MAYMOVE);
	CHECK(mremap, at, 0, view_bytes(0), MREMAP_MAYMOVE | MREMAP_FIXED, at);
	CHECK(madvise, at, BRIDGE_PAGE, MADV_WIPEONFORK);
	CHECK(madvise, at, sizeof(struct shared_buffers), MADV_DONTFORK);
	CHECK(madvise, at, BRIDGE_PAGE, MADV_DONTNEED);
	CHECK(mprotect, at, BRIDGE_PAGE, data);
	CHECK(mprotect, at, BRIDGE_PAGE, PROT_READ);
	CHECK(munmap, at, BRIDGE_PAGE);
	CHECK(prctl, PR_GET_TSC, at);
	CHECK(prlimit64, 0, RLIMIT_STACK, 0, at);
	CHECK(sched_getaffinity, 1, 32, at);
	CHECK(getpid, 0);
	CHECK(gettid, 0);
	CHECK(sched_yield, 0);
	CHECK(getpeername, SOME_FD, at, at);
	CHECK(getcwd, at, TEXT_SIZE);
	CHECK(clock_gettime, CLOCK_BOOTTIME, at);
	CHECK(clock_gettime, THREAD_CPU_CLOCK(1), at);
#undef CHECK
#undef CHECK_AS
	return NULL;
}

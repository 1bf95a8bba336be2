/* What the bridge needs of the kernel and the compiler, in place of a libc. */
#include "bridge/base/system.h"

#include <asm/unistd.h>
#include <linux/errno.h>
#include <linux/mman.h>
#include <linux/prctl.h>
#include <linux/resource.h>
#include <linux/time.h>

#include "bridge/base/trap.h"

struct bridge_setup bridge_setup;
EXPORTED extern struct bridge_setup bridge_exported_setup __attribute__((alias("bridge_setup")));

/* bridge.ld puts these two at the starts of the port's pages. */
__attribute__((section(".port.data"), used)) u16 bridge_semaphore;

#if defined(__x86_64__)
#define PROBE_ARGUMENTS "8@%%rdi 8@%%rsi"
#define FIRST_ARGUMENT "rdi"
#define SECOND_ARGUMENT "rsi"
#elif defined(__aarch64__)
#define PROBE_ARGUMENTS "8@x0 8@x1"
#define FIRST_ARGUMENT "x0"
#define SECOND_ARGUMENT "x1"
#endif

bool system_calls_are_forbidden;

static long system_call(long number, long a, long b, long c, long d, long e)
{
	return __atomic_load_n(&system_calls_are_forbidden, __ATOMIC_RELAXED) ?
		       -EPERM :
		       trap_to_kernel(number, a, b, c, d, e, 0);
}

/* The USDT probe bpftrace_py:message. A plain nop: some kernels mishandle the longer ones. */
__attribute__((section(".port.text"), used)) static void send_message(enum message message,
								      u64 value)
{
	register u64 first __asm__(FIRST_ARGUMENT) = message;
	register u64 second __asm__(SECOND_ARGUMENT) = value;

	__asm__ volatile("990: nop\n"
			 ".pushsection .note.stapsdt, \"\", \"note\"\n"
			 ".balign 4\n"
			 ".4byte 8, 992f - 991f, 3\n"
			 ".asciz \"stapsdt\"\n"
			 "991: .8byte 990b, 0, bridge_semaphore\n"
			 ".asciz \"bpftrace_py\", \"message\", \"" PROBE_ARGUMENTS "\"\n"
			 "992: .balign 4\n"
			 ".popsection"
			 :
			 : "r"(first), "r"(second)
			 : "memory");
}

void unmap_memory(void *memory, size_t size)
{
	system_call(__NR_munmap, (long)memory, (long)size, 0, 0, 0);
}

bool set_writable(void *page, size_t size, bool writable)
{
	return !system_call(__NR_mprotect, (long)page, (long)size,
			    PROT_READ | (writable ? PROT_WRITE : 0), 0, 0);
}

void zero_memory(void *memory, size_t size)
{
	/* The kernel refuses after mlockall(). */
	if (system_call(__NR_madvise, (long)memory, (long)size, MADV_DONTNEED, 0, 0) == -EINVAL)
		__builtin_memset(memory, 0, size);
}

u32 own_pid(void)
{
	return system_call(__NR_getpid, 0, 0, 0, 0, 0);
}

u32 own_tid(void)
{
	return system_call(__NR_gettid, 0, 0, 0, 0, 0);
}

/* Only a thread's own process may read its CPU clock. */
bool is_own_thread(u32 tid)
{
	u64 time[2];

	return tid && !system_call(__NR_clock_gettime, THREAD_CPU_CLOCK(tid), (long)time, 0, 0, 0);
}

void yield_cpu(void)
{
	system_call(__NR_sched_yield, 0, 0, 0, 0, 0);
}

u64 read_kernel_clock(void)
{
	static u64 failures;
	u64 time[2] = { 0 };

	/* Nothing is recorded by then, but waits must still reach their deadlines. */
	if (system_call(__NR_clock_gettime, CLOCK_BOOTTIME, (long)time, 0, 0, 0))
		return __atomic_add_fetch(&failures, 1, __ATOMIC_RELAXED) * 1000000;
	return time[0] * 1000000000 + time[1];
}

bool cycle_counter_is_forbidden(void)
{
	int mode = PR_TSC_ENABLE;

	system_call(__NR_prctl, PR_GET_TSC, (long)&mode, 0, 0, 0);
	return mode != PR_TSC_ENABLE;
}

u64 main_stack_limit(void)
{
	struct rlimit64 limit = { 0 };

	system_call(__NR_prlimit64, 0, RLIMIT_STACK, 0, (long)&limit, 0);
	return limit.rlim_cur;
}

bool read_peer_address(int fd, void *address, u32 size)
{
	return !system_call(__NR_getpeername, fd, (long)address, (long)&size, 0, 0);
}

void *map_again(void *shared, size_t size, void *over)
{
	long address = system_call(__NR_mremap, (long)shared, 0, (long)size,
				   MREMAP_MAYMOVE | (over ? MREMAP_FIXED : 0), (long)over);

	return address < 0 ? NULL : (void *)address;
}

static void *map_with_advice(size_t size, long access, long flags, long advice)
{
	long address = system_call(__NR_mmap, 0, (long)size, access, flags | MAP_ANONYMOUS, -1);

	if (address < 0)
		return NULL;
	if (advice && system_call(__NR_madvise, address, (long)size, advice, 0, 0)) {
		unmap_memory((void *)address, size);
		return NULL;
	}
	return (void *)address;
}

void *map_memory(size_t size, enum memory_kind kind)
{
	return map_with_advice(size, PROT_READ | PROT_WRITE, MAP_PRIVATE,
			       kind == MEMORY_WIPED_ON_FORK ? MADV_WIPEONFORK : 0);
}

/* After mlockall(), the kernel would fill all of it that can be accessed. */
void *map_shared(size_t size)
{
	void *memory = map_with_advice(size, PROT_NONE, MAP_SHARED | MAP_NORESERVE, MADV_DONTFORK);

	if (memory && !set_writable(memory, BRIDGE_PAGE, true)) {
		unmap_memory(memory, size);
		return NULL;
	}
	return memory;
}

/* The compiler may call these for any copy or initialiser. */
void *memcpy(void *to, const void *from, size_t size);
void *memset(void *to, int byte, size_t size);

void *memcpy(void *to, const void *from, size_t size)
{
	for (size_t i = 0; i < size; i++)
		((volatile u8 *)to)[i] = ((const u8 *)from)[i];
	return to;
}

void *memset(void *to, int byte, size_t size)
{
	for (size_t i = 0; i < size; i++)
		((volatile u8 *)to)[i] = byte;
	return to;
}

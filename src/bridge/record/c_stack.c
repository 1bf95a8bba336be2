/*
 * The hook takes C stack for each call, so it is used in full only in the top part of a thread's
 * stack. Below that the thread is deep, and its calls are recorded in a way that takes none:
 *
 * - Before 3.11 the hook adds about an eighth to a call's stack. A deep one jumps on after the
 *   entry, and the call ends at the thread's next event.
 * - On 3.11 a call needs no C stack at all without the hook. So that is taken out, for all threads,
 *   and the profile function has its place.
 */
#include "bridge/record/threads.h"

#define SHARE (python.minor == 11 ? 8 : 4)
#define AT_EXECFN 31
#define LARGEST_MAIN_STACK (64ULL << 20) /* the kernel leaves it twice this, whatever the limit */

u32 stack_limit_changes = 1;

/* libc would read /proc for the main thread. The program's name is at the top of that stack. */
static void measure(struct c_stack *stack, u64 here)
{
	u64 top = api.getauxval(AT_EXECFN), attributes[16];

	*stack = (struct c_stack){ .measured = stack_limit_changes,
				   .counted_in = stack->counted_in };
	if (top - here < LARGEST_MAIN_STACK && own_tid() == own_pid()) {
		stack->size = main_stack_limit();
		stack->size = MIN(stack->size, LARGEST_MAIN_STACK);
		stack->low = top - stack->size;
	} else if (!system_calls_are_forbidden &&
		   !api.pthread_getattr_np(api.pthread_self(), attributes)) {
		api.pthread_attr_getstack(attributes, &stack->low, &stack->size);
		api.pthread_attr_destroy(attributes);
	}
}

void c_stack_check(struct thread *thread)
{
	struct c_stack *stack = &thread->stack;
	u64 here = (u64)__builtin_frame_address(0);

	if (unlikely(stack->measured != stack_limit_changes))
		measure(stack, here);
	/* A coroutine library's stack, of any size. */
	if (here - stack->low >= stack->size) {
		stack->deep = true;
		return;
	}
	/* The share counts from the highest place where we have seen the thread. */
	if (here > stack->floor + stack->room) {
		stack->room = (here - stack->low) / SHARE;
		stack->floor = here - stack->room;
	}
	/* It must come well back, or a loop at the edge would change over at every call. */
	stack->deep = here < stack->floor + (stack->deep ? stack->room / 4 : 0);
}

/* A fork starts with none counted, and has an fork_generation of its own. */
void c_stack_count(struct thread *thread, bool counted)
{
	static u32 last_generation;

	if (python.minor != 11 || (!counted && !thread->stack.counted_in))
		return;
	if (!process->fork_generation)
		process->fork_generation = ++last_generation;
	if (counted != (thread->stack.counted_in == process->fork_generation))
		__atomic_add_fetch(&process->deep_threads, counted ? 1 : -1, __ATOMIC_RELAXED);
	thread->stack.counted_in = counted ? process->fork_generation : 0;
}

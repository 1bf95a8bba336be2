/* A C extension that computes in its widest vector registers until SIGUSR1. */
#include <fenv.h>
#include <signal.h>
#include <stdbool.h>
#include <stddef.h>

typedef long long vector __attribute__((vector_size(64)));

static volatile sig_atomic_t finished;

static void finish(int number)
{
	finished = true;
}

/* Returns whether its registers, rounding mode, signal mask and signal stack all stayed as set. */
int compute(void)
{
	static char room[1 << 16];
	static volatile long long seed = 1;
	stack_t stack = { .ss_sp = room, .ss_size = sizeof(room) };
	vector sums = { 0 }, steps = (vector){ 1, 2, 3, 4, 5, 6, 7, 8 } * seed;
	long long count = 0;
	bool right = true;
	sigset_t mask;

	sigemptyset(&mask);
	sigaddset(&mask, SIGUSR2);
	sigprocmask(SIG_SETMASK, &mask, NULL);
	sigaltstack(&stack, NULL);
	signal(SIGUSR1, finish);
	fesetround(FE_UPWARD);
	for (; !finished; count++) {
		sums += steps;
		steps ^= sums & finished >> 8; /* changes nothing, but can't be folded away */
	}
	for (int i = 0; i < 8; i++)
		right &= sums[i] == count * (i + 1);
	sigaltstack(NULL, &stack);
	sigprocmask(SIG_SETMASK, NULL, &mask);
	return right && fegetround() == FE_UPWARD && stack.ss_sp == room &&
	       sigismember(&mask, SIGUSR2) && !sigismember(&mask, SIGTERM);
}

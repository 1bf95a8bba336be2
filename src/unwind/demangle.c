#include "unwind/demangle.h"

#include <ctype.h>
#include <setjmp.h>
#include <signal.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "base/cleanup.h"
#include "base/memory.h"
#include "base/system.h"
#include "base/utf8.h"
#include "function.h"

#define HAVE_DECL_BASENAME 1 /* else its header declares another */
#include <demangle.h>

#ifndef sigev_notify_thread_id
#define sigev_notify_thread_id _sigev_un._tid
#endif

/* Of CPU time. A real name takes microseconds. */
#define LONGEST_NS (100 * NS_PER_MS)

/* Cython gives each module and class with its length, and the function after a serial number. */
static char *demangle_cython(const char *symbol)
{
	static const char *const prefixes[] = { "__pyx_pw_", "__pyx_pf_", "__pyx_f_", "__pyx_gb_" };
	AUTO_FREE char *name = must_allocate(strlen(symbol) + 1);
	char *at = NULL, *end = name, *rest;

	for (size_t i = 0; i < ARRAY_SIZE(prefixes) && !at; i++) {
		if (!strncmp(symbol, prefixes[i], strlen(prefixes[i])))
			at = (char *)symbol + strlen(prefixes[i]);
	}
	while (at && isdigit((u8)*at)) {
		size_t size = strtoul(at, &rest, 10);

		at = rest;
		if (!size || size >= strlen(at) || at[size] != '_')
			break;
		end = stpcpy(mempcpy(end, at, size), ".");
		at += size + 1;
	}
	if (end == name)
		return NULL;
	stpcpy(end, at);
	return TAKE_POINTER(name);
}

struct output {
	char text[TEXT_SIZE];
	size_t size;
	sigjmp_buf when_cut;
	bool timed_out;
};

/* A name can refer to its own parts, and so grow exponentially. */
static void append(const char *text, size_t size, void *context)
{
	struct output *output = context;

	size = MIN(size, sizeof(output->text) - output->size);
	memcpy(output->text + output->size, text, size);
	output->size += size;
	if (output->size == sizeof(output->text))
		siglongjmp(output->when_cut, 1);
}

/* It can also be searched for as long, with nothing to print. These demanglers hold no lock then.
 */
static void on_timeout(int signal, siginfo_t *info, void *context)
{
	struct output *output = info->si_value.sival_ptr;

	if (info->si_code != SI_TIMER)
		return;
	output->timed_out = true;
	siglongjmp(output->when_cut, 1);
}

static int create_timer(struct output *output, timer_t *timer)
{
	struct sigevent event = { .sigev_notify = SIGEV_THREAD_ID,
				  .sigev_signo = SIGVTALRM,
				  .sigev_value.sival_ptr = output,
				  .sigev_notify_thread_id = gettid() };
	sigset_t timeout;

	sigaction(SIGVTALRM,
		  &(struct sigaction){ .sa_sigaction = on_timeout, .sa_flags = SA_SIGINFO }, NULL);
	sigemptyset(&timeout);
	sigaddset(&timeout, SIGVTALRM);
	pthread_sigmask(SIG_UNBLOCK, &timeout, NULL);
	return timer_create(CLOCK_THREAD_CPUTIME_ID, &event, timer);
}

static bool demangle_compiled(const char *symbol, struct output *output)
{
	volatile bool is_known = true;
	timer_t timer;

	if (*symbol != '_' || create_timer(output, &timer) < 0)
		return false;
	if (!sigsetjmp(output->when_cut, true)) {
		timer_settime(timer, 0, &(struct itimerspec){ .it_value.tv_nsec = LONGEST_NS },
			      NULL);
		/* Rust first, since its older names are valid C++. */
		if (!rust_demangle_callback(symbol, 0, append, output)) {
			output->size = 0;
			is_known = cplus_demangle_v3_callback(symbol, 0, append, output);
		}
	}
	/* First, since a signal that is on its way brings us back here. */
	timer_settime(timer, 0, &(struct itimerspec){ 0 }, NULL);
	timer_delete(timer);
	return is_known && !output->timed_out;
}

char *demangle(const char *symbol, bool *has_timed_out)
{
	/* What follows a dot is the compiler's, as in .cold and .isra.0; but Rust has ".." for
	 * "::". */
	AUTO_FREE char *plain = must_format(
		"%.*s",
		(int)MIN(strcspn(symbol, symbol[0] == '_' && symbol[1] == 'Z' ? "@" : "@."),
			 TEXT_SIZE - 1),
		symbol);
	AUTO_FREE char *cython = demangle_cython(plain);
	struct output output = { .size = 0 };

	if (cython)
		return utf8_clean(cython, strlen(cython));
	if (!*has_timed_out && demangle_compiled(plain, &output))
		return utf8_clean(output.text, output.size);
	*has_timed_out |= output.timed_out;
	return utf8_clean(plain, strlen(plain));
}

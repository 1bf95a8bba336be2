#include "unwind/demangle.h"

#include <ctype.h>
#include <setjmp.h>
#include <string.h>

#include "base/cleanup.h"
#include "base/memory.h"
#include "base/utf8.h"
#include "function.h"

#define HAVE_DECL_BASENAME 1 /* else its header declares another */
#include <demangle.h>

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
	jmp_buf when_full;
};

/* A name can refer to its own parts, and so grow exponentially. */
static void append(const char *text, size_t size, void *context)
{
	struct output *output = context;

	size = MIN(size, sizeof(output->text) - output->size);
	memcpy(output->text + output->size, text, size);
	output->size += size;
	if (output->size == sizeof(output->text))
		longjmp(output->when_full, 1);
}

static bool demangle_compiled(const char *symbol, struct output *output)
{
	if (setjmp(output->when_full))
		return true;
	/* Rust first, since its older names are valid C++. */
	if (rust_demangle_callback(symbol, 0, append, output))
		return true;
	output->size = 0;
	return cplus_demangle_v3_callback(symbol, 0, append, output);
}

char *demangle(const char *symbol)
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
	if (demangle_compiled(plain, &output))
		return utf8_clean(output.text, output.size);
	return utf8_clean(plain, strlen(plain));
}

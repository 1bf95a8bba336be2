/*
 * Libraries that bring TLS with them, which a root tracer should not map, are loaded when they are
 * needed. The static program has them linked in.
 *
 * A library is a macro that applies its argument to each function's name.
 */
#pragma once

#include <dlfcn.h>

/* NOLINTNEXTLINE(bugprone-macro-parentheses): it is being declared */
#define LIBRARY_MEMBER(name) __typeof__(name) *name;

#ifdef STATIC_PROGRAM
#define LIBRARY_OPEN(file) ((void *)(file))
#define LIBRARY_FIND(name) library_table->name = name;
#else
#define LIBRARY_OPEN(file) dlopen(file, RTLD_NOW)
#define LIBRARY_FIND(name) \
	library = library && (library_table->name = dlsym(library, #name)) ? library : NULL;
#endif

/* Fills a struct that has each function as a LIBRARY_MEMBER. Evaluates to whether it could. */
#define LIBRARY_LOAD(table, file, each_function)           \
	({                                                 \
		__typeof__(table) library_table = (table); \
		void *library = LIBRARY_OPEN(file);        \
		each_function(LIBRARY_FIND) !!library;     \
	})

/* Redirects what loaded libraries import, by rewriting their global offset tables. */
#pragma once

#include "bridge/base/system.h"

struct import {
	char name[16];
	void *real; /* found at the first pass; NULL if no library defines it */
	void *ours;
	enum {
		IMPORT_ALLOCATES, /* a library that has another allocator is left alone */
		IMPORT_MAPS,	  /* not for malloc() and the interpreter, whose blocks are counted
				     already */
		IMPORT_LOADS,
		IMPORT_BOUND, /* libraries may each have their own, so only one that is bound is
				 changed */
	} role;
};

struct imports_result {
	bool is_incomplete; /* some library's allocator isn't hooked */
	bool is_stale;	    /* libraries came or went meanwhile */
	void **first_slot;  /* of the first import, in a library that is never unloaded; or NULL */
};

/*
 * The first import is malloc(). These need the GIL, and give it up meanwhile. Only one thread at a
 * time may call them. The first passes over the libraries that it has dealt with.
 */
struct imports_result imports_redirect(struct import *imports, u32 count);
void imports_restore(struct import *imports, u32 count);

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
		IMPORT_PLAIN,
		IMPORT_REQUIRED, /* only for the first: the interpreter, and a library that lacks
				    it, are left alone */
		IMPORT_BOUND,	 /* libraries may each have their own, so only one that is bound is
				    changed */
	} role;
};

struct imports_result {
	bool is_incomplete; /* some library's allocator isn't hooked */
	bool is_stale;	    /* libraries came or went meanwhile */
	void **first_slot;  /* of the first import, in a library that is never unloaded; or NULL */
};

/* How far one set of imports has been redirected. */
struct got_progress {
	u32 redirected; /* so many of the first libraries are */
	u64 unloads;
};

/*
 * In a set that has allocators, malloc() comes first. These need the GIL, and give it up meanwhile.
 * Only one thread at a time may call them for one set.
 */
struct imports_result got_redirect(struct got_progress *progress, struct import *imports,
				   u32 count);
void got_restore(struct got_progress *progress, struct import *imports, u32 count);

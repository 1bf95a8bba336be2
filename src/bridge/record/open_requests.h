/* The requests that are open in this process. A fork starts with none. */
#pragma once

#include "bridge/record/sessions.h"
#include "request_notes.h"

struct request {
	u64 id;			  /* 0 once it has ended. None is ever used again */
	const void *code, *frame; /* of the call that it is; no frame once that has returned */
	const void *body;	  /* a WSGI response that the server has yet to close */
	const void *send_code;	  /* of the ASGI server's own send() */
	void *coroutine;	  /* a weak reference to that call's, in the main interpreter */
	u32 spans;		  /* a script's that are open in it */
	u32 next_free;
	bool is_span, responded;
};

/* NULL if there is no room. */
struct request *open_requests_add(void);
/* NULL unless that is the id of one that is open. */
struct request *open_requests_find(u64 id);
void open_requests_remove(struct request *request);
/* For when their ends may go unseen. Needs the GIL. */
void open_requests_remove_all(void);
/* When no thread is IN_USE. */
void open_requests_unmap(void);

/* Which request an object, such as a thread or a work item, will work for once it runs. */
void open_requests_assign(const void *object, u64 id);
u64 open_requests_take_assigned(const void *object);

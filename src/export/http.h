/* POSTs to a store, through libcurl. Certificates are always verified, and no redirect is followed.
 */
#pragma once

#include <stddef.h>

#include "base/error.h"
#include "portable.h"

/* How sending can fail. */
#define SEND_AGAIN (-EAGAIN)	 /* the store is down or busy */
#define SEND_REJECTED (-EBADMSG) /* it won't take this trace, but may take others */
#define SEND_REFUSED (-EACCES)	 /* it will take none until the settings are changed */

struct http_options {
	const char *authorities, *certificate, *key; /* files, or NULL */
	u64 timeout;				     /* for one request */
};

struct http_request {
	const char *url, *type;
	const void *body;
	size_t size;
	bool gzip;
	size_t most; /* bytes of the reply */
};

struct http_reply {
	long status;
	char *body; /* with a NUL after it */
	size_t size, capacity, most;
	u64 retry_after;
	bool is_json;
};

struct http;

int http_open(struct http **http, const struct http_options *options, struct error *error);
void http_close(struct http *http);
/* Its value is taken for a secret. Fails with -EINVAL if either can't be in a header. */
int http_add_header(struct http *http, const char *name, const char *value);

/* Fails if there is no whole reply. `name` stands for the store in messages. */
int http_post(struct http *http, const char *name, const struct http_request *request,
	      struct http_reply *reply, struct error *error);
void http_reply_clear(struct http_reply *reply);
/* The start of a store's own words, on one line and without our secrets. The caller frees it. */
char *http_quote(const struct http *http, const char *text, size_t size);

/* Refuses any but an http or https address with no password, and never repeats it. */
int http_check_url(const char *url, const char *remedy, struct error *error);

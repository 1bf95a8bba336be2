#include "export/http.h"

#define CURL_DISABLE_TYPECHECK /* its macros would hide the functions' names */
#include <curl/curl.h>
#include <libdeflate.h>
#include <string.h>

#include "base/cleanup.h"
#include "base/library.h"
#include "base/memory.h"
#include "base/system.h"
#include "base/units.h"
#include "base/utf8.h"

#undef curl_easy_setopt
#undef curl_easy_getinfo

#define LIBRARY "libcurl.so.4"
#define EACH_FUNCTION(f)                                                                \
	f(curl_easy_init) f(curl_easy_cleanup) f(curl_easy_setopt) f(curl_easy_getinfo) \
		f(curl_easy_perform) f(curl_easy_strerror) f(curl_slist_append)         \
			f(curl_slist_free_all)
#define SET(option, value) http->curl_easy_setopt(http->curl, option, value)

#define CONNECT_SECONDS 10L
#define MOST_HEADERS 64
#define QUOTED_BYTES 300
#define GZIP_LEVEL 3

struct http {
	EACH_FUNCTION(LIBRARY_MEMBER)
	CURL *curl;
	char *headers[MOST_HEADERS];
	size_t header_count;
};

/* The static program's libcurl knows only where Debian keeps them. */
static const char *find_authorities(void)
{
	static const char *const usual[] = { "/etc/ssl/certs/ca-certificates.crt",
					     "/etc/pki/tls/certs/ca-bundle.crt",
					     "/etc/ssl/ca-bundle.pem" };
	const char *chosen = getenv("SSL_CERT_FILE");

	for (size_t i = 0; i < ARRAY_SIZE(usual) && !(chosen && *chosen); i++)
		chosen = access(usual[i], R_OK) < 0 ? NULL : usual[i];
	return chosen;
}

static size_t take_body(const char *bytes, size_t one, size_t size, struct http_reply *reply)
{
	if (size > reply->most - reply->size) {
		reply->most = 0;
		return 0;
	}
	memcpy(GROW(reply->body, reply->capacity, reply->size + size + 1) + reply->size, bytes,
	       size);
	reply->size += size;
	return size;
}

int http_open(struct http **opened, const struct http_options *options, struct error *error)
{
	struct http *http = *opened = must_allocate(sizeof(*http));
	const char *authorities = options->authorities ?: find_authorities();

	if (!LIBRARY_LOAD(http, LIBRARY, EACH_FUNCTION))
		return error_set(error, SEND_REFUSED,
				 "reaching a store needs " LIBRARY ". Install libcurl");
	http->curl = must_have(http->curl_easy_init());
	SET(CURLOPT_NOSIGNAL, 1L);
	SET(CURLOPT_USERAGENT, "bpftrace-py/" PROGRAM_VERSION);
	SET(CURLOPT_CONNECTTIMEOUT, CONNECT_SECONDS);
	SET(CURLOPT_TIMEOUT_MS, (long)(options->timeout / NS_PER_MS));
	SET(CURLOPT_WRITEFUNCTION, take_body);
	SET(CURLOPT_SSLCERT, options->certificate);
	SET(CURLOPT_SSLKEY, options->key);
	if (authorities)
		SET(CURLOPT_CAINFO, authorities);
	return 0;
}

void http_close(struct http *http)
{
	if (!http)
		return;
	if (http->curl)
		http->curl_easy_cleanup(http->curl);
	while (http->header_count)
		free(http->headers[--http->header_count]);
	free(http);
}

int http_add_header(struct http *http, const char *name, const char *value)
{
	if (http->header_count == MOST_HEADERS || strpbrk(name, ": \r\n") || strpbrk(value, "\r\n"))
		return -EINVAL;
	http->headers[http->header_count++] = must_format("%s: %s", name, value);
	return 0;
}

static void *compress(const void *bytes, size_t *size)
{
	struct libdeflate_compressor *compressor =
		must_have(libdeflate_alloc_compressor(GZIP_LEVEL));
	size_t room = libdeflate_gzip_compress_bound(compressor, *size);
	void *packed = must_allocate(room);

	*size = libdeflate_gzip_compress(compressor, bytes, *size, packed, room);
	libdeflate_free_compressor(compressor);
	return packed;
}

static struct curl_slist *list_headers(const struct http *http, const struct http_request *request)
{
	AUTO_FREE char *type = must_format("Content-Type: %s", request->type);
	struct curl_slist *list = must_have(
		http->curl_slist_append(must_have(http->curl_slist_append(NULL, type)), "Expect:"));

	if (request->gzip)
		list = must_have(http->curl_slist_append(list, "Content-Encoding: gzip"));
	for (size_t i = 0; i < http->header_count; i++)
		list = must_have(http->curl_slist_append(list, http->headers[i]));
	return list;
}

static int explain(const struct http *http, const char *name, CURLcode code, struct error *error)
{
	const char *reason = http->curl_easy_strerror(code);

	if (code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE ||
	    code == CURLE_SSL_CERTPROBLEM)
		return error_set(
			error, SEND_REFUSED,
			"can't trust %s: %s. Check its name and the certificates' files; SSL_CERT_FILE names the authorities",
			name, reason);
	return error_set(error, code == CURLE_URL_MALFORMAT ? SEND_REFUSED : SEND_AGAIN,
			 "no answer from %s: %s. Check the address, and that it is running", name,
			 reason);
}

int http_post(struct http *http, const char *name, const struct http_request *request,
	      struct http_reply *reply, struct error *error)
{
	size_t size = request->size;
	AUTO_FREE void *packed = request->gzip ? compress(request->body, &size) : NULL;
	struct curl_slist *headers = list_headers(http, request);
	curl_off_t seconds = 0;
	const char *type = NULL;

	*reply = (struct http_reply){ .most = request->most };
	GROW(reply->body, reply->capacity, 1);
	SET(CURLOPT_URL, request->url);
	SET(CURLOPT_HTTPHEADER, headers);
	SET(CURLOPT_POSTFIELDS, packed ? packed : request->body);
	SET(CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)size);
	SET(CURLOPT_WRITEDATA, reply);

	CURLcode code = http->curl_easy_perform(http->curl);

	http->curl_slist_free_all(headers);
	http->curl_easy_getinfo(http->curl, CURLINFO_RESPONSE_CODE, &reply->status);
	http->curl_easy_getinfo(http->curl, CURLINFO_RETRY_AFTER, &seconds);
	http->curl_easy_getinfo(http->curl, CURLINFO_CONTENT_TYPE, &type);
	reply->retry_after = MIN(MAX(seconds, 0), INT32_MAX) * NS_PER_S;
	reply->is_json = type && strstr(type, "json");
	if (!reply->most && reply->status / 100 == 2)
		return error_set(
			error, SEND_REFUSED,
			"%s answered with over %s, which is the limit. Check the address, or ask for less",
			name, units_bytes(request->most).text);
	return code && reply->most ? explain(http, name, code, error) : 0;
}

void http_reply_clear(struct http_reply *reply)
{
	free(reply->body);
}

static void hide(char *text, const char *secret)
{
	for (char *at = text; *secret && (at = strstr(at, secret)); at += strlen(secret))
		memset(at, '*', strlen(secret));
}

char *http_quote(const struct http *http, const char *text, size_t size)
{
	AUTO_FREE char *whole = utf8_clean(text, size);

	for (size_t i = 0; i < http->header_count; i++) {
		const char *value = strchr(http->headers[i], ' ') + 1;

		hide(whole, value);
		hide(whole, strrchr(http->headers[i], ' ') + 1); /* the token after a scheme */
	}

	char *line = utf8_clean_within(whole, strcspn(whole, "\r\n"), QUOTED_BYTES);

	utf8_replace_controls(line, false);
	return line;
}

int http_check_url(const char *url, const char *remedy, struct error *error)
{
	const char *host = !strncmp(url, "http://", 7)	? url + 7 :
			   !strncmp(url, "https://", 8) ? url + 8 :
							  NULL;

	if (!host || !strcspn(host, "/?#"))
		return error_set(
			error, -EINVAL,
			"the store's address must start with http:// or https://, and a host");
	if (strchr(host, '@') || strpbrk(host, "?#"))
		return error_set(
			error, -EINVAL,
			"the store's address may have no user, password or query, since others can read a command line. %s",
			remedy);
	return 0;
}

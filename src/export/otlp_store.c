/* OTLP over HTTP, with its specification's rules for what is sent again. */
#include <string.h>
#include <sys/mman.h>

#include "base/cleanup.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/parse.h"
#include "base/protobuf.h"
#include "base/system.h"
#include "base/units.h"
#include "export/otlp_reply.h"
#include "export/store.h"
#include "otlp/otlp.h"
#include "otlp/resource.h"

#define TRACES_PATH "/v1/traces"
#define BATCH_BYTES (1 << 20) /* or one request's; receivers often take no more than 4 MiB */
#define MOST_REPLY_BYTES (64 << 10)
#define DEFAULT_TIMEOUT_MS 10000

struct otlp_store {
	struct store store;
	struct http *http;
	char *url;
	bool gzip;
	/* The trace that is being sent. After a failure, only the rest of it is. */
	u64 trace;
	u8 *spans;
	struct pb_span rest;
};

/* The variable for traces wins over that for all signals. Empty is unset. */
static const char *setting(const char *name)
{
	AUTO_FREE char *own = must_format("OTEL_EXPORTER_OTLP_TRACES_%s", name);
	AUTO_FREE char *common = must_format("OTEL_EXPORTER_OTLP_%s", name);
	const char *value = getenv(own);

	value = value && *value ? value : getenv(common);
	return value && *value ? value : NULL;
}

const char *otlp_store_default_url(void)
{
	return setting("ENDPOINT");
}

static void mark_seen(void *sink)
{
	otlp_mark_seen(sink);
}

static struct sink *read_since(const struct exported_trace *trace, u64 since, int fd)
{
	struct sink *sink = otlp_new(&(struct destination){
		fd, .shared = true, .header = trace->trace->header, basename(trace->trace->path) });

	exported_trace_play(trace, since, sink, mark_seen, sink);
	return sink;
}

static int encode(struct otlp_store *store, const struct exported_trace *trace, struct error *error)
{
	AUTO_CLOSE int fd = memfd_create("otlp", MFD_CLOEXEC);
	CLEANUP(sink_destroy) struct sink *sink = read_since(trace, ~0ULL, fd);
	u64 start = otlp_first_start(sink);

	/* A long request's calls and operations may be further back. */
	if (trace->earlier > 1 && start < trace->trace[-1].header.boottime) {
		sink_destroy(&sink);
		sink = read_since(trace, start, fd);
	}

	int result = sink->finish(sink);
	size_t size = sink->totals.bytes;

	free(TAKE(store->spans, must_allocate(size + 1)));
	if (result < 0 || lseek(fd, 0, SEEK_SET) < 0 ||
	    read_all(fd, store->spans, size) != (ssize_t)size)
		return error_set(error, SEND_REJECTED,
				 "there is no memory for its spans. Give the sender more");
	store->rest = (struct pb_span){ store->spans, store->spans + size };
	store->trace = exported_trace_id(trace);
	return 0;
}

static int judge(const struct otlp_store *store, const struct http_reply *reply,
		 struct error *error)
{
	struct otlp_reply said =
		otlp_reply_parse((const u8 *)reply->body, reply->size, reply->status / 100 == 2);
	AUTO_FREE char *words =
		http_quote(store->http, (const char *)said.message.at, pb_size(said.message));
	long status = reply->status;

	if (status / 100 == 2 && !said.is_protobuf && !reply->is_json)
		return error_set(
			error, SEND_REFUSED,
			"%s answered, but not in OTLP. Check the address; OTLP over HTTP is usually on port 4318",
			store->url);
	if (status / 100 == 2) {
		if (said.rejected || (said.is_protobuf && *words))
			say("warning: %s rejected %s, which OTLP forbids sending again: %s",
			    store->url, units_count(said.rejected, "span", "spans").text, words);
		return 0;
	}

	int code = status == 429 || (status >= 502 && status <= 504) ? SEND_AGAIN :
		   status == 400 || status == 413 || status == 422 || status >= 500 ?
								       SEND_REJECTED :
								       SEND_REFUSED;

	return error_set(error, code, "%s answered %ld%s%s. %s", store->url, status,
			 *words ? ": " : "", words,
			 code == SEND_REFUSED ?
				 "Check the address, and OTEL_EXPORTER_OTLP_HEADERS" :
				 "See its log");
}

static int send_batch(struct otlp_store *store, struct error *error)
{
	CLEANUP(http_reply_clear) struct http_reply reply = { 0 };
	struct pb_span after = store->rest;
	const u8 *start = after.at;
	u64 count = 0;

	for (struct pb_field field; after.at - start < BATCH_BYTES && pb_next(&after, &field);)
		count++;

	int result =
		http_post(store->http, store->url,
			  &(struct http_request){ store->url, "application/x-protobuf", start,
						  after.at - start, store->gzip, MOST_REPLY_BYTES },
			  &reply, error);

	store->store.retry_after = reply.retry_after;
	if (result >= 0)
		result = judge(store, &reply, error);
	if (result < 0)
		return result;
	store->rest = after;
	store->store.items += count;
	return 0;
}

static int send_trace(struct store *base, const struct exported_trace *trace, struct error *error)
{
	struct otlp_store *store = (struct otlp_store *)base;
	int result = store->trace == exported_trace_id(trace) ? 0 : encode(store, trace, error);

	while (result >= 0 && pb_size(store->rest))
		result = send_batch(store, error);
	return result;
}

static void close_store(struct store *base)
{
	struct otlp_store *store = (struct otlp_store *)base;

	http_close(store->http);
	free(store->url);
	free(store->spans);
	free(store);
}

static int add_headers(struct http *http, struct error *error)
{
	AUTO_JSON json_object *headers = json_object_new_object();
	bool are_good = otlp_parse_pairs(setting("HEADERS"), headers);

	json_object_object_foreach(headers, name, value)
		are_good &= http_add_header(http, name, json_object_get_string(value)) >= 0;
	return are_good ?
		       0 :
		       error_set(
			       error, -EINVAL,
			       "OTEL_EXPORTER_OTLP_HEADERS is malformed. Write it as name=value,name=value, with %%2C for a comma and %%25 for a percent sign");
}

/* The variable for traces is the whole address. Any other is the base of all signals'. */
static char *traces_url(const char *url)
{
	size_t size = strlen(url), suffix = strlen(TRACES_PATH);

	while (url[size - 1] == '/')
		size--;
	if (url == getenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") ||
	    (size > suffix && !strncmp(url + size - suffix, TRACES_PATH, suffix)))
		return must_copy(url);
	return must_format("%.*s" TRACES_PATH, (int)size, url);
}

int otlp_store_open(struct store **opened, const struct export_options *options,
		    struct error *error)
{
	struct otlp_store *store = must_allocate(sizeof(*store));
	const char *protocol = setting("PROTOCOL"), *compression = setting("COMPRESSION") ?: "none";
	u64 timeout = DEFAULT_TIMEOUT_MS;

	*store = (struct otlp_store){ { send_trace, close_store, "otlp", options->otlp },
				      .gzip = !strcasecmp(compression, "gzip") };
	*opened = &store->store;
	if (http_check_url(options->otlp, "Put credentials in OTEL_EXPORTER_OTLP_HEADERS", error) <
	    0)
		return -EINVAL;
	if (protocol && strcasecmp(protocol, "http/protobuf") != 0)
		return error_set(
			error, -EINVAL,
			"OTEL_EXPORTER_OTLP_PROTOCOL is %.40s, and only http/protobuf is spoken. Set that, with the receiver's HTTP port, usually 4318",
			protocol);
	if (!store->gzip && strcasecmp(compression, "none") != 0)
		return error_set(error, -EINVAL,
				 "OTEL_EXPORTER_OTLP_COMPRESSION takes gzip or none, not '%.40s'",
				 compression);
	if (setting("TIMEOUT") &&
	    (parse_count(setting("TIMEOUT"), &timeout) < 0 || timeout > INT32_MAX))
		return error_set(
			error, -EINVAL,
			"OTEL_EXPORTER_OTLP_TIMEOUT takes a number of milliseconds, not '%.40s'",
			setting("TIMEOUT"));
	store->url = traces_url(options->otlp);

	int result = http_open(&store->http,
			       &(struct http_options){ setting("CERTIFICATE"),
						       setting("CLIENT_CERTIFICATE"),
						       setting("CLIENT_KEY"), timeout * NS_PER_MS },
			       error);

	return result < 0 ? result : add_headers(store->http, error);
}

/*
 * Processes with the same labels share a profile, which is written out and zeroed as their events
 * pass into another minute. Its open calls stay open, so the chunks add up to what `report` gives.
 */
#include "clickhouse/chunks.h"

#include <string.h>
#include <sys/random.h>

#include "base/cleanup.h"
#include "base/memory.h"
#include "base/system.h"
#include "base/utf8.h"
#include "trace/labels.h"
#include "trace/process_router.h"

#define MINUTE_NS (60 * NS_PER_S)
/* Threads' events come in runs, so an event a little earlier stays in the current chunk. */
#define LATEST_EVENT_NS (30 * NS_PER_S)

struct chunker {
	struct row_writer *writer;
	const struct exported_trace *trace;
	struct source *sources;
	u64 attempt;
	bool writes; /* false during earlier files */
};

struct source {
	struct chunker *chunker;
	struct profile *profile;
	char *labels, *columns;
	u64 minute; /* its start on the wall clock, or 0 before the first event */
	u64 chunks;
	u64 from, to; /* its events' times, likewise */
	u64 *processes;
	size_t process_count, process_capacity;
	UT_hash_handle hh;
};

static char *print_columns(const char *labels)
{
	static const char *const keys[] = { "host", "pod", "service" };
	char *text = NULL;
	size_t size, total;
	FILE *out = must_have(open_memstream(&text, &total));

	for (size_t i = 0; i < ARRAY_SIZE(keys); i++) {
		AUTO_FREE char *value = labels_value(labels, keys[i]);

		fprintf(out, ",\"%s\":", keys[i]);
		print_json_string(out, value);
	}
	fputs(",\"labels\":[", out);
	FOR_EACH_LABEL(label, size, labels) {
		AUTO_FREE char *one = utf8_clean(label, size);

		fputs(label == labels ? "" : ",", out);
		print_json_string(out, one);
	}
	fputc(']', out);
	fclose(out);
	return must_have(text);
}

static u64 count_requests(const struct request_table *table)
{
	u64 count = 0;

	for (const struct route *route = table->routes; route; route = route->hh.next)
		count += route->durations.count;
	for (const struct listed_request *request = table->by_span; request;
	     request = request->hh.next)
		count += !request->seen_whole;
	return count;
}

/* What replay/rule_choice.h needs. */
static void print_coverage(FILE *out, const struct source *source)
{
	AUTO_FREE char *rule = labels_value(source->labels, "rule");

	fputs(",\"rule\":", out);
	print_json_string(out, rule);
	fprintf(out, ",\"requests\":%llu,\"from_ns\":%llu,\"to_ns\":%llu,\"processes\":[",
		count_requests(&source->profile->requests), source->from, source->to);
	for (size_t i = 0; i < source->process_count; i++)
		fprintf(out, "%s%llu", i ? "," : "", source->processes[i]);
	fputc(']', out);
}

static void write_totals(struct row_writer *writer, const struct source *source, u64 chunk)
{
	const struct profile *profile = source->profile;
	const struct exported_trace *trace = source->chunker->trace;
	FILE *out = row_writer_begin(writer, TABLE_CHUNKS);

	fprintf(out,
		",\"chunk\":%llu,\"trace\":%llu,\"first_ns\":%llu,\"last_ns\":%llu,\"calls\":%llu,\"samples\":%llu"
		",\"lost_calls\":%llu,\"lost_returns\":%llu,\"too_deep\":%llu,\"suspends\":%d,\"tree_full\":%d,\"incomplete\":%d,\"trace_file\":",
		chunk, exported_trace_id(trace),
		profile->first == ~0ULL ? 0 : profile->first + writer->to_realtime,
		profile->last ? profile->last + writer->to_realtime : 0,
		profile->printer.sink.totals.calls, profile->printer.sink.totals.samples,
		profile->lost_calls, profile->lost_returns, profile->too_deep, profile->has_steps,
		profile->tree.full, trace->trace->incomplete);
	print_json_string(out, writer->file);
	print_coverage(out, source);
	fputs("}\n", out);
}

/* A request is written again if it was unfinished, and has got further. */
static void write_requests(struct row_writer *writer, struct request_table *table)
{
	for (const struct listed_request *request = table->by_span; request;
	     request = request->hh.next) {
		const struct request_record *record = &request->record;

		if (record->name && !request->seen_whole &&
		    (!record->cut || record->end != request->seen_until))
			row_writer_add_request(writer, request);
	}
}

static void write_chunk(struct source *source)
{
	struct chunker *chunker = source->chunker;
	struct row_writer *writer = chunker->writer;
	u64 chunk =
		hash_mix(hash_mix(exported_trace_id(chunker->trace), hash_string(source->labels)),
			 source->chunks++);
	AUTO_FREE char *start = must_format("{\"started\":%llu,\"attempt\":%llu,\"minute\":%llu%s",
					    writer->started, hash_mix(chunker->attempt, chunk),
					    source->minute ? source->minute / NS_PER_S :
							     writer->started - writer->started % 60,
					    source->columns);

	writer->source = start;
	row_writer_add_profile(writer, source->profile);
	write_requests(writer, &source->profile->requests);
	write_totals(writer, source, chunk);
	writer->source = NULL;
}

static void end_chunk(struct source *source)
{
	if (source->chunker->writes)
		write_chunk(source);
	profile_restart(source->profile);
	request_table_mark_seen(&source->profile->requests);
	source->minute = 0;
}

static void advance(struct sink *sink, u64 time)
{
	struct source *source = ((struct profile *)sink)->options.context;
	u64 now = time + source->chunker->writer->to_realtime;

	if (source->minute &&
	    (now >= source->minute + MINUTE_NS || now + LATEST_EVENT_NS < source->minute))
		end_chunk(source);
	if (!source->minute) {
		source->minute = MAX(now - now % MINUTE_NS, MINUTE_NS);
		source->from = source->to = now;
	}
	source->from = MIN(source->from, now);
	source->to = MAX(source->to, now);
}

static void add_process(struct source *source, u64 id)
{
	for (size_t i = 0; i < source->process_count; i++) {
		if (source->processes[i] == id)
			return;
	}
	GROW(source->processes, source->process_capacity, source->process_count + 1);
	source->processes[source->process_count++] = id;
}

static struct sink *choose(void *context, const struct track_info *track)
{
	const struct process_info *process = track->process;
	struct chunker *chunker = context;
	AUTO_FREE char *labels = labels_for_fleet(process, chunker->trace->trace->header.host);
	struct source *source;

	HASH_FIND_STR(chunker->sources, labels, source);
	if (!source) {
		source = must_allocate(sizeof(*source));
		*source =
			(struct source){ chunker,
					 profile_new(&(struct destination){ -1 },
						     &(struct profile_options){ .tree = true,
										.context = source,
										.requests = true }),
					 .columns = print_columns(labels) };
		source->labels = TAKE_POINTER(labels);
		HASH_ADD_KEYPTR(hh, chunker->sources, source->labels, strlen(source->labels),
				source);
	}
	if (chunker->writes)
		add_process(source, labels_process_id(source->labels, process->pid));
	return &source->profile->printer.sink;
}

static void end_chunks(struct chunker *chunker)
{
	for (struct source *source = chunker->sources; source; source = source->hh.next) {
		if (source->minute)
			end_chunk(source);
	}
}

static void start_writing(void *context)
{
	end_chunks(context);
	((struct chunker *)context)->writes = true;
}

void chunks_write(struct row_writer *writer, const struct exported_trace *trace)
{
	const struct trace_header *header = &trace->trace->header;
	const char *name = basename(trace->trace->path);
	AUTO_FREE char *file = utf8_clean(name, strlen(name));
	struct chunker chunker = { writer, trace, .attempt = clock_ns(CLOCK_REALTIME) };
	CLEANUP(sink_destroy)
	struct sink *router =
		process_router_new(&(struct process_router_options){ choose, advance, &chunker });

	(void)!getrandom(&chunker.attempt, sizeof(chunker.attempt), 0);
	writer->file = file;
	writer->started = header->realtime / NS_PER_S;
	writer->to_realtime = header->realtime - header->boottime;
	exported_trace_play(trace, header->boottime, router, start_writing, &chunker);
	end_chunks(&chunker);
	writer->file = NULL;

	struct source *source = chunker.sources;

	HASH_CLEAR(hh, chunker.sources);
	while (source) {
		sink_destroy(&(struct sink *){ &source->profile->printer.sink });
		free(source->labels);
		free(source->columns);
		free(source->processes);
		free(TAKE(source, source->hh.next));
	}
}

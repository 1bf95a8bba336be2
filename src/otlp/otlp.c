#include "otlp/otlp.h"

#include <string.h>

#include "base/cleanup.h"
#include "base/error.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/utf8.h"
#include "otlp/resource.h"
#include "otlp/spans.h"
#include "trace/labels.h"

struct track {
	struct serving_thread thread;
	struct process_info *process;
	/* On a track that is no thread's, the slices of requests and operations don't nest. */
	const struct symbol *symbol;
	u64 start;
};

struct known_process {
	u32 pid;
	struct process_info *info;
	UT_hash_handle hh;
};

struct otlp {
	struct printer printer;
	struct request_table requests;
	struct request_calls *calls;
	struct known_process *processes;
};

static struct otlp *otlp_of(struct sink *sink)
{
	return (struct otlp *)sink;
}

static struct known_process *find_process(const struct otlp *otlp, u32 pid)
{
	struct known_process *known;

	HASH_FIND(hh, otlp->processes, &pid, sizeof(pid), known);
	return known;
}

static struct track *open_track(struct sink *sink, const struct track_info *info)
{
	struct track *track = must_allocate(sizeof(*track));

	*track = (struct track){ { info->tid }, info->process };
	info->process->references++;
	return track;
}

static void close_track(struct sink *sink, struct track *track)
{
	process_info_release(track->process);
	serving_thread_clear(&track->thread);
	free(track);
}

static void remember_process(struct otlp *otlp, struct process_info *process)
{
	struct known_process *known = find_process(otlp, process->pid);

	if (!known) {
		known = must_allocate(sizeof(*known));
		known->pid = process->pid;
		HASH_ADD(hh, otlp->processes, pid, sizeof(known->pid), known);
	}
	process->references++;
	process_info_release(TAKE(known->info, process));
}

static void begin(struct sink *sink, struct track *track, u64 time, const struct symbol *symbol,
		  enum cut cut)
{
	sink->totals.calls += symbol_is_call(symbol) && track->thread.step.act != STEP_RESUMES;
	if (track->thread.tid)
		request_calls_begin(&track->thread, time, symbol);
	else if (symbol->category == CATEGORY_REQUEST)
		remember_process(otlp_of(sink), track->process);
	track->symbol = symbol;
	track->start = time;
}

static void end(struct sink *sink, struct track *track, u64 time, enum cut cut,
		struct arguments arguments)
{
	if (track->thread.tid)
		request_calls_end(&otlp_of(sink)->calls, &track->thread, time);
	else
		request_table_take_slice(&otlp_of(sink)->requests, track->process->pid,
					 track->symbol, track->start, time, cut, arguments);
}

static void mark(struct sink *sink, struct track *track, const struct instant *instant)
{
	if (track->thread.tid)
		request_calls_mark(&track->thread, instant);
	else
		request_table_take_mark(&otlp_of(sink)->requests, track->process->pid, instant);
}

static void step(struct sink *sink, struct track *track, struct step step)
{
	if (track->thread.tid)
		request_calls_step(&otlp_of(sink)->calls, &track->thread, step);
}

void otlp_mark_seen(struct sink *sink)
{
	request_table_mark_seen(&otlp_of(sink)->requests);
}

static bool is_new(const struct listed_request *request)
{
	return request->record.name && !request->seen_whole &&
	       !(request->seen_until && request->record.cut);
}

u64 otlp_first_start(struct sink *sink)
{
	u64 start = ~0ULL;

	for (const struct listed_request *request = otlp_of(sink)->requests.by_span; request;
	     request = request->hh.next)
		start = is_new(request) ? MIN(start, request->record.start) : start;
	return start;
}

static void print(struct printer *printer)
{
	struct otlp *otlp = (struct otlp *)printer;
	const struct destination *to = &printer->to;
	AUTO_JSON json_object *environment = resource_from_environment();
	AUTO_FREE char *file = to->source ? utf8_clean(to->source, strlen(to->source)) : NULL;
	struct message message = { 0 };

	request_table_finish(&otlp->requests);
	if (!otlp->requests.count && !to->shared)
		say("warning: the trace has kept no request, so there are no spans. Record a server with --slow, or --events +requests");
	for (size_t i = 0; i < otlp->requests.count; i++) {
		const struct listed_request *request = otlp->requests.requests[i];
		const struct known_process *process = find_process(otlp, request->record.pid);

		if (!is_new(request))
			continue;

		AUTO_FREE char *labels =
			process ? labels_for_fleet(process->info, to->header.host) : NULL;
		size_t start = message_open(&message, OTLP_RESOURCE_SPANS);

		resource_write(&message, labels, request->record.pid, environment);
		spans_write(&message,
			    &(struct span_source){
				    request, request_calls_find(otlp->calls, request->span), file,
				    to->header.realtime - to->header.boottime });
		message_close(&message, start);
		fwrite(message.bytes, 1, TAKE(message.size, 0), printer->out);
	}
	free(message.bytes);
}

static void clear(struct printer *printer)
{
	struct otlp *otlp = (struct otlp *)printer;
	struct known_process *known = otlp->processes;

	HASH_CLEAR(hh, otlp->processes);
	while (known) {
		process_info_release(known->info);
		free(TAKE(known, known->hh.next));
	}
	request_calls_clear(&otlp->calls);
	request_table_clear(&otlp->requests);
}

struct sink *otlp_new(const struct destination *to)
{
	struct otlp *otlp = must_allocate(sizeof(*otlp));

	otlp->printer = (struct printer){ { open_track, .close_track = close_track, begin, end,
					    .mark = mark, .step = step },
					  .on_finish = print,
					  .on_destroy = clear };
	return printer_start(&otlp->printer, to);
}

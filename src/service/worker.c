#include "service/worker.h"

#include <malloc.h>
#include <signal.h>
#include <string.h>
#include <sys/socket.h>

#include "base/cleanup.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/messages.h"
#include "base/system.h"
#include "base/utf8.h"
#include "capture/warnings.h"

/* Past any of these, the daemon replaces the worker to get its memory and files back. */
#define RESTART_SYMBOLS 200000
#define RESTART_PYTHONS 1000
#define RESTART_FILES 256	      /* which may be of containers long deleted */
#define LEAST_CLOCK_STEP_NS 100000000 /* NTP slews less than that, and both clocks alike */
#define INDEXED_REQUESTS 100	      /* for one file */
#define REPORT_NS (5 * NS_PER_S)

struct worker {
	const char *rule;
	const struct daemon_settings *daemon;
	const struct spool *spool;
	int socket;
	struct options options;
	struct symbols symbols;
	struct sink *rotation, *flight; /* the second may be NULL */
	struct trace_header header;
	struct worker_update update;
	u64 next_rotation, next_report;
	size_t logged; /* of the outcome's Pythons */
	u64 warned;    /* a bit for each warning */
	bool checked_triggers;
	u32 dumps;		     /* that the daemon is waiting for */
	struct route_metric *routes; /* that it hasn't been sent */
	u64 next_routes;

	/* The file that is being written. A flight recorder's thread opens it. */
	int fd;
	char *name;
	u64 calls_before, samples_before;
	json_object *requests; /* the slowest in it, or NULL */
	u64 kept_requests;
};

static void send_update(struct worker *worker, int kind)
{
	worker->update.kind = kind;
	/* Progress may be dropped, since the next update has the same counts. */
	send(worker->socket, &worker->update, sizeof(worker->update),
	     MSG_NOSIGNAL | (kind == UPDATE_PROGRESS ? MSG_DONTWAIT : 0));
}

static void add_labels(json_object *object, const char *labels)
{
	AUTO_FREE char *copy = utf8_clean(labels, strlen(labels));

	for (char *rest = copy, *value; *rest && (value = strsep(&rest, "\n"));) {
		const char *key = strsep(&value, "=");

		json_add_string(object, key, value);
	}
}

/* Hands a finished file to the daemon. `dump` is NULL but for a flight recorder's. */
static void release_file(struct worker *worker, const struct flight_dump *dump, bool complete)
{
	if (worker->fd < 0)
		return;

	json_object *fields = json_object_new_object();
	u64 calls = worker->rotation->totals.calls, samples = worker->rotation->totals.samples;

	json_add_bool(fields, "complete", complete);
	json_add_number(fields, "calls", calls - TAKE(worker->calls_before, calls));
	json_add_number(fields, "samples", samples - TAKE(worker->samples_before, samples));
	add_labels(json_add_object(fields, "labels"), worker->options.decoding.labels);
	if (worker->requests) {
		json_add_number(fields, "kept_requests", TAKE(worker->kept_requests, 0));
		json_object_object_add(fields, "requests", TAKE_POINTER(worker->requests));
	}
	if (dump && dump->triggers) {
		json_object *trigger = json_add_object(fields, "trigger");

		json_add_string(trigger, "name", dump->slowest ? dump->slowest->name : "rss");
		json_add_string(trigger, "module", dump->slowest ? dump->slowest->module : "");
		if (dump->resident)
			json_add_number(trigger, "resident_bytes", dump->resident);
		json_add_number(trigger, "duration_ns", dump->duration);
		json_add_number(trigger, "count", dump->triggers);
		json_add_bool(trigger, "running", dump->slowest_is_running);
		json_add_string(trigger, "cut",
				dump->slowest_cut ? cut_name(dump->slowest_cut) : NULL);
		json_add_number(trigger, "running_count", dump->running);
		json_add_number(trigger, "cut_count", dump->cut);
	}
	spool_annotate(worker->spool, worker->name, fields);
	close_fd(&worker->fd);
	send_update(worker, UPDATE_FILE);
}

/* Files are named by the calendar, so a delay between these readings mustn't swap two names. */
static void read_clocks(struct trace_header *header)
{
	u64 offset = header->realtime - header->boottime;

	trace_header_read_clocks(header);
	if (llabs((s64)(header->realtime - header->boottime - offset)) < LEAST_CLOCK_STEP_NS)
		header->realtime = header->boottime + offset;
}

static int open_next(void *context, struct sink **file)
{
	struct worker *worker = context;

	release_file(worker, NULL, true);
	free(worker->name);
	worker->fd = spool_begin(worker->spool, worker->rule, &worker->name);
	if (worker->fd < 0)
		return worker->fd;
	read_clocks(&worker->header);
	*file = perfetto_writer_new(worker->fd, &worker->header);
	return 0;
}

static void on_flight_file(void *context, const struct flight_dump *dump)
{
	struct worker *worker = context;
	struct job_counts *counts = &worker->update.counts;
	struct flight_tally tally = flight_tally(worker->flight);

	counts->triggers = tally.triggers;
	counts->running_triggers = tally.running;
	counts->cut_triggers = tally.cut;
	if (dump->held < dump->wanted)
		say("warning: rule %s: a file has only the last %s of the %s asked for. Raise buffer, or record less",
		    worker->rule, units_duration(dump->held).text,
		    units_duration(dump->wanted).text);
	release_file(worker, dump, true);
}

static int compare_requests(const void *a, const void *b)
{
	return COMPARE(json_number_at(*(json_object *const *)b, "duration_ns"),
		       json_number_at(*(json_object *const *)a, "duration_ns"));
}

static void index_request(struct worker *worker, const struct request_record *request)
{
	if (!worker->requests)
		worker->requests = json_object_new_array();

	/* It may have been written as it stood, and now has ended. */
	for (size_t i = json_object_array_length(worker->requests); i--;) {
		json_object *known = json_object_object_get(
			json_object_array_get_idx(worker->requests, i), "span_id");

		if (span_id_parse(json_object_get_string(known)) == request->span) {
			json_object_array_del_idx(worker->requests, i, 1);
			worker->kept_requests--;
		}
	}

	json_object *entry = json_append_object(worker->requests);

	json_add_string(entry, "route", request->route);
	json_add_string(entry, "trace_id", trace_id_text(&request->context).text);
	json_add_string(entry, "span_id", span_id_text(request->span).text);
	json_add_number(entry, "duration_ns", request->end - request->start);
	json_add_number(entry, "status", request->status);
	json_add_bool(entry, "unfinished", request->cut);
	json_object_array_sort(worker->requests, compare_requests);
	json_object_array_del_idx(worker->requests, INDEXED_REQUESTS, 1);
	worker->kept_requests++;
}

static void on_request(void *context, const struct request_record *request, bool kept)
{
	struct worker *worker = context;
	struct route_counts counts = route_counts_of(request);

	if (kept && worker->options.decoding.slow)
		index_request(worker, request);
	if (request->cut)
		return;

	AUTO_FREE char *name = must_copy(request->route);

	utf8_replace_controls(name, false);
	route_metrics_add(&worker->routes, name, &counts);
}

static void send_routes(struct worker *worker)
{
	for (const struct route_metric *route = worker->routes; route; route = route->hh.next) {
		AUTO_FREE char *name = utf8_clean_within(route->name, strlen(route->name),
							 sizeof(worker->update.text) - 1);

		snprintf(worker->update.text, sizeof(worker->update.text), "%s", name);
		worker->update.route = route->counts;
		send_update(worker, UPDATE_ROUTE);
	}
	route_metrics_clear(&worker->routes);
	worker->next_routes = now_ns() + NS_PER_S;
}

static void rotate(struct worker *worker)
{
	if (!worker->options.flight.last && file_rotation_rotate(worker->rotation, now_ns()) >= 0 &&
	    !file_rotation_has_file(worker->rotation))
		release_file(worker, NULL, true);
}

static void log_pythons(struct worker *worker, const struct outcome *outcome)
{
	for (; worker->logged < outcome->python_count; worker->logged++) {
		const struct python_process *python = &outcome->pythons[worker->logged];
		AUTO_FREE char *executable = must_copy(python->executable);

		utf8_replace_controls(executable, false);
		if (python->stayed && !python->reason)
			say("warning: rule %s: pid %u (%s), and any like it, stays on native probes for now: %s",
			    worker->rule, python->pid, executable, python->stayed);
		else if (python->reason)
			say("warning: rule %s: pid %u (%s), and any like it, %s: %s", worker->rule,
			    python->pid, executable,
			    python->source ? "traced in part" : "not traced", python->reason);
		else
			say("rule %s: tracing pid %u (%s), and any like it, on %s%s", worker->rule,
			    python->pid, executable, source_traits_of(python->source)->phrase,
			    python->missing ? ", which lack some of its kinds of event" : "");
	}
}

/* Each warning is logged once, so that the journal isn't flooded. */
static void log_warnings(struct worker *worker, const struct outcome *outcome)
{
	for (u32 i = 0; warning_name(i); i++) {
		AUTO_FREE char *text = worker->warned >> i & 1 ? NULL : warning_text(i, outcome);

		if (text) {
			say("warning: rule %s: %s", worker->rule, text);
			worker->warned |= 1ULL << i;
		}
	}
}

static void check_triggers(struct worker *worker, const struct outcome *outcome)
{
	const struct filter_builder *filter = &worker->options.filter;

	if (!worker->flight || outcome->traced_time < FLIGHT_PATIENCE_NS ||
	    TAKE(worker->checked_triggers, true))
		return;
	for (u64 left =
		     flight_unmatched_triggers(worker->flight, &filter->filter, &worker->symbols);
	     left; left &= left - 1)
		say("warning: rule %s: the trigger '%s' has matched no recorded call or span so far. If its function has run, check the name, and that the filter keeps it",
		    worker->rule, filter->rules[__builtin_ctzll(left)].text);
}

static void acknowledge_dumps(struct worker *worker)
{
	for (; worker->dumps && !(worker->flight && flight_owes_dump(worker->flight));
	     worker->dumps--)
		send_update(worker, UPDATE_DUMPED);
}

static void update_counts(struct worker *worker, const struct outcome *outcome)
{
	struct job_counts *counts = &worker->update.counts;

	log_pythons(worker, outcome);
	log_warnings(worker, outcome);
	*counts = (struct job_counts){ outcome->calls,
				       outcome->ring_events,
				       MAX(counts->lost_events, outcome->kernel.lost_calls),
				       outcome->kernel.lost_records + outcome->kernel.lost_details,
				       outcome->overhead,
				       outcome->pauses,
				       counts->triggers,
				       counts->running_triggers,
				       counts->cut_triggers,
				       outcome->traced_time,
				       outcome->missed_time,
				       outcome->samples,
				       outcome->kernel.lost_samples };
}

/* Files rotate by the wall clock, so that those of different hosts line up. */
static u64 next_boundary(const struct worker *worker)
{
	u64 now = clock_ns(CLOCK_REALTIME), period = worker->options.rule.rotate;

	return now - now % period + period;
}

static void on_progress(void *context, const struct outcome *outcome)
{
	struct worker *worker = context;
	u64 boundary = next_boundary(worker);
	bool changed = TAKE(worker->update.processes, outcome->followed) != outcome->followed ||
		       outcome->calls != worker->update.counts.calls ||
		       outcome->samples != worker->update.counts.samples ||
		       outcome->missed_time != worker->update.counts.missed_time;

	messages_push();
	update_counts(worker, outcome);
	check_triggers(worker, outcome);
	if (now_ns() >= worker->next_routes)
		send_routes(worker);
	acknowledge_dumps(worker);
	if (TAKE(worker->next_rotation, boundary) != boundary && !worker->options.rule.every) {
		rotate(worker);
		malloc_trim(0); /* or memory from one burst would be kept for good */
	}
	if (worker->symbols.count > RESTART_SYMBOLS || outcome->python_count > RESTART_PYTHONS ||
	    outcome->files_held > RESTART_FILES || outcome->too_many_labels ||
	    outcome->too_many_span_names) {
		send_update(worker, UPDATE_NEEDS_RESTART);
	} else if (changed || now_ns() >= worker->next_report) {
		send_update(worker, UPDATE_PROGRESS);
		worker->next_report = now_ns() + REPORT_NS;
	}
}

static void on_ready(void *context, const struct outcome *outcome)
{
	((struct worker *)context)->update.processes = outcome_traced(outcome);
	log_pythons(context, outcome);
	send_update(context, UPDATE_READY);
}

static void on_dump(void *context, const struct outcome *outcome)
{
	struct worker *worker = context;

	rotate(worker);
	update_counts(worker, outcome);
	send_routes(worker);
	worker->dumps++;
	acknowledge_dumps(worker);
}

static void on_switch(void *context, bool recording)
{
}

static int check_outcome(const struct outcome *outcome, struct error *error)
{
	if (outcome->write_error)
		return error_set(error, outcome->write_error,
				 "can't write to the spool: %s. Make room, or lower spool-size",
				 strerror(-outcome->write_error));
	if (outcome->helper_died)
		return error_set(
			error, -ECHILD,
			"the helper process that arms probes was killed. Check the kernel's log for the cause");
	if (outcome->refused)
		return error_set(error, -ESRCH, "nothing could be traced: %s",
				 outcome->python_count ? outcome->pythons[0].reason : "it exited");
	return 0;
}

static int record(struct worker *worker, u64 asked, struct error *error)
{
	struct options *options = &worker->options;
	struct trigger triggers[FILTER_RULES];
	struct capture_options capture = options_for_capture(options);
	struct outcome outcome = { .by_kind = true };

	worker->rotation = file_rotation_new(&(struct file_rotation_options){
		options->limits, open_next, worker, .no_empty_file = true });

	struct flight_options flight = {
		options->flight,  triggers,	  options_triggers(options, triggers),
		worker->rotation, on_flight_file, worker
	};

	worker->flight = capture.flight ? flight_new(&flight) : NULL;
	capture.sink = worker->flight ? worker->flight : worker->rotation;
	capture.selection = &options->selection;
	capture.asked = asked;
	capture.control = worker->socket;
	capture.symbols = &worker->symbols;
	capture.on_ready = on_ready;
	capture.on_progress = on_progress;
	capture.on_switch = on_switch;
	capture.on_dump = on_dump;
	capture.on_request = on_request;
	capture.context = worker;
	worker->next_rotation = next_boundary(worker);

	int result = capture_run(&capture, &outcome, error);

	update_counts(worker, &outcome);
	send_routes(worker);
	release_file(worker, NULL, !outcome.write_error);
	acknowledge_dumps(worker);
	return result < 0 ? result : check_outcome(&outcome, error);
}

void worker_main(const struct daemon_rule *rule, const struct daemon_settings *daemon,
		 const struct spool *spool, int socket, u64 asked)
{
	struct worker worker = { rule->name, daemon, spool, socket, .header = trace_header_new(),
				 .fd = -1 };
	struct error error;
	sigset_t all;

	sigfillset(&all);
	sigprocmask(SIG_BLOCK, &all, NULL);
	close_others(STDERR_FILENO + 1, (int[]){ socket, spool->partial }, 2);
	messages_start(MOST_WAITING_LOG_BYTES);
	memcpy(worker.header.host, daemon->host, sizeof(daemon->host));
	worker.update.code = rule_parse(rule, daemon, &worker.options, &error);
	if (worker.update.code >= 0)
		worker.update.code = record(&worker, asked, &error);
	if (worker.update.code < 0)
		snprintf(worker.update.text, sizeof(worker.update.text), "%.1000s", error.text);
	worker.update.processes = 0;
	send_update(&worker, worker.update.code < 0 ? UPDATE_FAILED : UPDATE_FILE);
	messages_finish(&(struct wait_limit){ .cancel = -1, .grace = LOG_GRACE_NS });
	_exit(worker.update.code < 0);
}

/* Writes the requests that are kept, and the figures of the rest. */
#include <utlist.h>

#include "decode/requests/state.h"

#define MOST_LANES 4096
#define ROUTES_PERIOD_NS (5 * NS_PER_S)
#define LONGEST_TITLE 32
#define NO_ROUTE "(no route)"

static char *name_with_pattern(const struct open_request *request)
{
	const char *target = request->record.target,
		   *prefix = request->prefix ? request->prefix : "";
	/* Django's have no slash at the start, and those from regular expressions are anchored. */
	const char *pattern = request->pattern + (*request->pattern == '^');
	size_t size = strlen(pattern);

	size -= size && pattern[size - 1] == '$';
	return must_format("%.*s %s%s%.*s", (int)strcspn(target, " "), target, prefix,
			   *pattern == '/' || (*prefix && !size) ? "" : "/", (int)size, pattern);
}

/*
 * Scanners would fill the table with paths that the program doesn't have. A framework may also
 * refuse or redirect one before it looks for a route, or answer a CORS preflight.
 */
static bool has_no_route(const struct process_requests *state, const struct request_record *record)
{
	bool is_preflight = !strncmp(record->target, "OPTIONS ", strlen("OPTIONS "));

	return record->status == 404 ||
	       (state->has_router &&
		(is_preflight || (record->status >= 300 && record->status < 500)));
}

/* A client may make up any method. These are the ones of HTTP and of WebDAV. */
static bool has_unknown_method(const struct open_request *request, size_t size)
{
	static const char known[] =
		" GET POST PUT DELETE PATCH HEAD OPTIONS CONNECT TRACE QUERY PROPFIND "
		"PROPPATCH MKCOL COPY MOVE LOCK UNLOCK REPORT ";
	const char *target = request->record.target;

	/* The name of a task or of a script's span has no method. */
	if ((!request->pattern && !request->record.status) || strncmp(target + size, " /", 2) != 0)
		return false;
	for (const char *at = known; at[1]; at = strchr(at + 1, ' ')) {
		if (!strncmp(at + 1, target, size) && at[1 + size] == ' ')
			return false;
	}
	return true;
}

void request_output_name(struct process_requests *state, struct open_request *request)
{
	struct request_record *record = &request->record;
	struct decoder *decoder = state->decoder;
	const char *target = record->target;
	size_t method = strcspn(target, " ");

	free(TAKE(record->name, request->pattern ? name_with_pattern(request) : must_copy(target)));

	AUTO_FREE char *route = request->pattern || !strncmp(target, "gRPC ", method + 1) ?
					must_copy(record->name) :
				has_no_route(state, record) ?
					must_format("%.*s " NO_ROUTE, (int)method, target) :
					route_fold(target);

	if (has_unknown_method(request, method))
		free(TAKE(route, must_format(OTHER_METHOD "%s", route + strcspn(route, " "))));

	bool is_final = request->pattern || request->done;
	const char *counted =
		routes_find(is_final ? &decoder->routes : &decoder->unrouted, route)->name;

	decoder->outcome->too_many_routes |= is_final && strcmp(counted, route) != 0;
	free(TAKE(record->route, must_copy(counted)));
}

static struct track *open_track(const struct process_requests *state, const char *name)
{
	struct sink *sink = state->decoder->join_sink;

	return sink->open_track(
		sink, &(struct track_info){ state->process->info, 0, name, TRACK_OF_SLICES });
}

/* There is always one that isn't busy. Past the limit, a slice on it may begin late. */
static struct lane *find_lane(struct process_requests *state, struct lanes *lanes, const char *name,
			      u64 start)
{
	struct lane **link = &lanes->first, *earliest = NULL;

	for (; *link; link = &(*link)->next) {
		if (!(*link)->busy && (*link)->time < start)
			return *link;
		if (!(*link)->busy && (!earliest || (*link)->time < earliest->time))
			earliest = *link;
	}
	if (earliest && lanes->count >= MOST_LANES)
		return earliest;
	lanes->count++;
	*link = must_allocate(sizeof(**link));
	(*link)->track = open_track(state, name);
	return *link;
}

static void write_operation(struct process_requests *state, struct open_operation *open, u64 end)
{
	struct sink *sink = state->decoder->join_sink;
	struct operation *operation = &open->operation;
	struct lane *lane =
		find_lane(state, &state->operation_lanes, OPERATIONS_TRACK, operation->start);
	AUTO_FREE char *word =
		utf8_clean(operation->text, MIN(strcspn(operation->text, " ("), LONGEST_TITLE));
	AUTO_FREE char *title = must_format("%s %s", part_names[operation->kind], word);

	if (!operation->place.file)
		operation->place = place_of(open->at);

	CLEANUP(arguments_clear) struct arguments arguments = operation_to_arguments(operation);

	sink->begin(sink, lane->track, sink_advance(&lane->time, operation->start),
		    functions_label(state->decoder, CATEGORY_OPERATION, title,
				    part_names[operation->kind]),
		    CUT_NONE);
	sink->end(sink, lane->track, sink_advance(&lane->time, MIN(operation->end, end)),
		  operation->end == STILL_OPEN ? CUT_END : CUT_NONE, arguments);
	open->written = operation->end != STILL_OPEN;
}

/* A slice's name is kept for good, so one for each path would be a leak. */
static const char *title_of(const struct request_record *record)
{
	return strcmp(record->route, OTHER_ROUTES) ? record->route : record->name;
}

/* Begins its slice if need be, and returns its arguments. */
static struct arguments write_so_far(struct process_requests *state, struct open_request *request,
				     u64 time)
{
	struct sink *sink = state->decoder->join_sink;
	struct open_operation *open;

	request_output_name(state, request);
	if (!request->lane) {
		struct lane *lane = request->lane = find_lane(
			state, &state->request_lanes, REQUESTS_TRACK, request->record.start);

		lane->busy = true;
		sink->begin(sink, lane->track, sink_advance(&lane->time, request->record.start),
			    functions_label(state->decoder, CATEGORY_REQUEST,
					    title_of(&request->record), "request"),
			    CUT_NONE);
		state->decoder->outcome->kept_requests++;
	}
	DL_FOREACH(request->operations, open)
	{
		if (open->is_listed && !open->written)
			write_operation(state, open, time);
	}
	return request_to_arguments(&request->record);
}

static void announce(const struct process_requests *state, const struct open_request *request)
{
	const struct decoder_options *options = &state->decoder->options;

	if (options->on_request)
		options->on_request(options->context, &request->record, request->kept);
}

void request_output_running(struct process_requests *state, struct open_request *request, u64 time)
{
	struct sink *sink = state->decoder->join_sink;
	u64 end = TAKE(request->record.end, time);

	request->record.cut = true;
	causes_record_so_far(state, request, time);

	CLEANUP(arguments_clear) struct arguments arguments = write_so_far(state, request, time);

	sink->mark(sink, request->lane->track,
		   &(struct instant){ time, CATEGORY_SERVING, MARK_RUNNING, arguments });
	announce(state, request);
	request->record.cut = false;
	request->record.end = end;
}

void request_output_whole(struct process_requests *state, struct open_request *request)
{
	struct sink *sink = state->decoder->join_sink;
	const struct request_record *record = &request->record;

	causes_record(request);

	CLEANUP(arguments_clear)
	struct arguments arguments = write_so_far(state, request, MAX(request->done, record->end));

	sink->end(sink, request->lane->track, sink_advance(&request->lane->time, record->end),
		  record->cut ? CUT_END : CUT_NONE, arguments);
	TAKE_POINTER(request->lane)->busy = false;
}

void request_output_count(struct process_requests *state, struct open_request *request)
{
	const struct request_record *record = &request->record;
	struct request_sums sums = { 1, record->end - record->start };

	announce(state, request);
	if (record->cut)
		return;
	state->decoder->outcome->requests++;
	if (request->kept)
		return;

	struct route *route = routes_find(&state->routes, record->route);

	causes_sum(request, sums.times);
	memcpy(sums.operations, record->counts, sizeof(sums.operations));
	request_sums_add(&route->usual, &sums);
	histogram_add(&route->durations, sums.total);
	route->errors += request_is_error(record);
}

static void write_routes(struct process_requests *state, u64 time)
{
	if (state->routes && !state->routes_track)
		state->routes_track = open_track(state, ROUTES_TRACK);
	for (struct route *route = state->routes; route; route = route->hh.next)
		route_write(route, state->decoder->join_sink, state->routes_track, time);
	routes_clear(&state->routes);
}

void request_output_settle(struct process_requests *state, u64 time)
{
	struct sink *sink = state->decoder->join_sink;

	for (struct lane *lane = state->request_lanes.first; lane; lane = lane->next) {
		if (lane->busy)
			sink->settle(sink, lane->track, time);
	}
	if (time < state->routes_due && !state->decoder->is_dumping)
		return;
	write_routes(state, time);
	if (state->decoder->options.settings.slow != ONLY_ROUTES)
		state->routes_due = time + ROUTES_PERIOD_NS;
}

static void close_lanes(struct sink *sink, struct lanes *lanes)
{
	while (lanes->first) {
		sink->close_track(sink, lanes->first->track);
		free(TAKE(lanes->first, lanes->first->next));
	}
}

void request_output_close(struct process_requests *state, u64 time)
{
	struct sink *sink = state->decoder->join_sink;

	write_routes(state, time);
	if (state->routes_track)
		sink->close_track(sink, state->routes_track);
	close_lanes(sink, &state->request_lanes);
	close_lanes(sink, &state->operation_lanes);
}

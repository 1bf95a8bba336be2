/* A request's queries and outgoing calls, from the bridge's notes. */
#include <utlist.h>

#include "decode/requests/state.h"

#define MOST_OPEN_OPERATIONS 4096 /* in one request */
/* Fetches that follow each other this closely share an interval, so that rows take no memory. */
#define FETCHES_TOGETHER_NS (NS_PER_MS / 5)

static struct open_operation *find_cursor(const struct open_request *request, u64 cursor)
{
	struct open_operation *query;

	HASH_FIND(by_cursor, request->cursors, &cursor, sizeof(cursor), query);
	return query;
}

static void forget_cursor(struct open_operation *query)
{
	if (query && TAKE(query->cursor, 0) && query->request->cursors)
		HASH_DELETE(by_cursor, query->request->cursors, query);
}

static void set_cursor(struct open_operation *query, u64 cursor)
{
	forget_cursor(find_cursor(query->request, cursor));
	query->cursor = query->is_listed ? cursor : 0;
	if (query->cursor)
		HASH_ADD(by_cursor, query->request->cursors, cursor, sizeof(cursor), query);
}

/* Adds its time to the fetch before it, if that is close by and nothing has come since. */
static bool join_fetch(struct open_request *request, const struct interval *fetch)
{
	struct intervals *all = &request->intervals;
	struct interval *last = all->count ? &all->entries[all->count - 1] : NULL;

	if (!last || last->part != PART_SQL || last->rank != fetch->rank ||
	    last->task != fetch->task || last->by_helper != fetch->by_helper ||
	    last->at.function != fetch->at.function || last->at.line != fetch->at.line ||
	    last->end > fetch->start || fetch->end > last->start + FETCHES_TOGETHER_NS)
		return false;
	last->end += fetch->end - fetch->start;
	return true;
}

void operations_free(struct process_requests *state, struct open_operation *open)
{
	if (open->operation.end == STILL_OPEN && open_operation_find(state, open->key) == open &&
	    state->operations)
		HASH_DEL(state->operations, open);
	forget_cursor(open);
	DL_DELETE(open->request->operations, open);
	open->request->operation_count--;
	operation_clear(&open->operation);
	free(open);
}

static struct open_operation *find_own(const struct decoded_note *note)
{
	return open_operation_find(requests_of(note),
				   thread_address_of(note->thread, note->number));
}

/* One thread may send a call, and another read its reply. */
static struct open_operation *find_handed_over(const struct decoded_note *note)
{
	const struct thread_requests *own = thread_time_of(note->thread);
	struct open_request *request = open_request_find(requests_of(note), own->serving);

	if (!request || note->number == own->last_operation)
		return NULL;
	for (struct open_operation *open = request->operations; open; open = open->next) {
		if (open->key.address == note->number && open->operation.end == STILL_OPEN &&
		    open->operation.start < note->time)
			return open;
	}
	return NULL;
}

static void end_operation(const struct decoded_note *note, struct open_operation *open)
{
	struct process_requests *state = requests_of(note);

	if (!open || !state->operations)
		return;
	if (!open->is_fetch)
		thread_time_advance(note->thread, note->time, true);

	struct thread_requests *own = thread_time_of(note->thread);

	own->operation = 0;
	if (own->serving == open->request->id)
		open->task = own->task;
	HASH_DEL(state->operations, open);
	open->operation.end = MAX(note->time, open->operation.start + 1);

	struct interval interval = causes_of_operation(note->decoder, open);

	if (!open->is_fetch || !join_fetch(open->request, &interval))
		intervals_add(&open->request->intervals, &interval);
	if (note->type == NOTE_OPERATION_DONE && *note->text)
		set_cursor(open, strtoull(note->text, NULL, 10));
	if (open->continues)
		open->continues->operation.end += open->operation.end - open->operation.start;
	if (!open->is_listed)
		operations_free(state, open);
}

void operations_end(const struct decoded_note *note)
{
	end_operation(note, find_own(note) ?: find_handed_over(note));
}

/* A template leaves its colon where it found no host or no port. */
static char *tidy_peer(char *peer)
{
	size_t size = peer ? strlen(peer) : 0;

	if (size && peer[size - 1] == ':')
		peer[size - 1] = '\0';
	if (size && (!*peer || *peer == ':'))
		free(TAKE_POINTER(peer));
	return peer;
}

/* Some clients are given a whole URL. Through a proxy, its host isn't the peer, and stays. */
static void remove_peer_from_url(struct operation *operation)
{
	char *url = operation->text + strcspn(operation->text, " "), *host = strstr(url, "://");
	size_t size = strlen(operation->peer);

	if (host && url[1] != '/' && !strncmp(host += strlen("://"), operation->peer, size) &&
	    host[size] == '/')
		memmove(url + 1, host + size, strlen(host + size) + 1);
}

static void take_fields(const struct decoded_note *note, struct operation *operation)
{
	char *peer = tidy_peer(note_field(note, OPERATION_PEER, LONGEST_NAME / 2));
	char *link = note_field(note, OPERATION_LINK, LONGEST_NAME / 4);
	AUTO_FREE char *traceparent = note_field(note, OPERATION_TRACEPARENT, LONGEST_NAME);

	if (peer)
		free(TAKE(operation->peer, peer));
	if (peer && operation->kind == OPERATION_HTTP)
		remove_peer_from_url(operation);
	if (link)
		free(TAKE(operation->link, link));
	if (traceparent)
		operation->context = traceparent_parse(traceparent);
}

/* NULL outside a request, or if it has too many. */
static struct open_operation *add_operation(const struct decoded_note *note,
					    enum operation_kind kind)
{
	struct process_requests *state = requests_of(note);
	struct thread_requests *own = thread_time_of(note->thread);
	struct open_request *request = open_request_find(state, own->serving);

	end_operation(note, find_own(note)); /* one with the same key was given up */
	if (!request || !note->number ||
	    request->operation_count >= request->listed_count + MOST_OPEN_OPERATIONS)
		return NULL;
	if (note->type != NOTE_FETCH)
		thread_time_advance(note->thread, note->time, true);

	struct open_operation *open = must_allocate(sizeof(*open));

	*open = (struct open_operation){ thread_address_of(note->thread, note->number),
					 request,
					 { request->record.span, request->listed_count, kind,
					   .start = note->time, STILL_OPEN },
					 .stretch = own->stretch,
					 .task = own->task };
	own->operation = own->last_operation = note->number;
	request->operation_count++;
	DL_APPEND(request->operations, open);
	HASH_ADD(hh, state->operations, key, sizeof(open->key), open);
	return open;
}

void operations_begin(const struct decoded_note *note)
{
	char *rest;
	u64 kind = strtoull(note->text, &rest, 10), function = strtoull(rest, &rest, 10);
	struct open_operation *open = kind < OPERATION_KINDS ? add_operation(note, kind) : NULL;

	if (!open)
		return;
	open->operation.text = note_field(note, OPERATION_TEXT, TEXT_SIZE) ?: must_copy("");
	open->at = (struct line_ref){
		function ? functions_symbol(note->thread->process, (u32)function) : NULL,
		strtoul(rest, NULL, 10)
	};
	open->is_listed = kind < LISTED_KINDS && open->request->listed_count < MAX_OPERATIONS;
	open->request->listed_count += open->is_listed;
	if (kind < LISTED_KINDS)
		open->ordinal = ++open->request->record.counts[kind];
	take_fields(note, &open->operation);
}

/* SQLite does most of a query's work as its rows are fetched. */
void operations_fetch(const struct decoded_note *note)
{
	struct open_operation *open = add_operation(note, OPERATION_SQL);

	if (!open)
		return;
	open->is_fetch = true;
	open->continues = find_cursor(open->request, note->number);
	if (open->continues)
		open->at = open->continues->at;
}

void operations_describe(const struct decoded_note *note)
{
	struct open_operation *open = find_own(note);

	if (open)
		take_fields(note, &open->operation);
}

/* Queries and outgoing calls, each with the line of the user's code that it came from. */
#include "bridge/requests/requests.h"

#define MOST_CALLERS 256
#define LONGEST_PEER 160
#define LONGEST_LINK 64
#define LONGEST_URL 512

struct caller {
	u64 operation; /* the frame of one that this is part of */
	u32 function, line;
};

static bool take_frame(struct session *session, u64 frame, struct caller *caller)
{
	void *code = (void *)frame_code(OWN_MEMORY, frame);

	function_verdict(session, code, FIELD(frame, python.frame_globals));

	union code_facts facts = function_facts(session, code);
	s64 position = frame_position(OWN_MEMORY, frame, (u64)code,
				      read_word(OWN_MEMORY, frame + python.frame_instruction));

	if (facts.user_id) {
		int line = api.PyCode_Addr2Line(code, 2 * (int)position);

		*caller = (struct caller){ 0, facts.user_id, MAX(line, 0) };
	} else if (adapters[facts.adapter].role == ADAPTER_OPERATION) {
		caller->operation = frame;
	}
	return facts.user_id;
}

/* Where the request's own coroutine waits, for work that it has handed to a library's task. */
static void find_awaiter(struct session *session, const struct request *request,
			 struct caller *caller)
{
	bool is_safe =
		request && request->coroutine && !python.free_threaded && in_main_interpreter();
	OWNED void *coroutine = is_safe ? object_call(request->coroutine, NULL) : NULL;

	for (u32 i = 0; i < MOST_CALLERS && coroutine && object_is(coroutine, "coroutine"); i++) {
		OWNED void *outer = coroutine;
		struct caller found = { 0 };

		/* Only one that is suspended awaits anything, and so surely has a frame. */
		coroutine = object_attribute(outer, "cr_await");
		if (coroutine && !object_is(coroutine, "NoneType") &&
		    take_frame(session,
			       python.minor < 11 ? (u64)MEMBER(outer, COROUTINE_FRAME) :
						   (u64)outer + python.generator_frame,
			       &found))
			*caller = found;
	}
}

/* Looks outwards as far as the user's code or an operation. Returns whether it found either. */
static bool find_from(struct session *session, u64 frame, struct caller *caller)
{
	for (u32 i = 0; frame && i < MOST_CALLERS; i++, frame = calling_frame(OWN_MEMORY, frame)) {
		if (frame_is_call(OWN_MEMORY, frame) &&
		    (take_frame(session, frame, caller) || caller->operation))
			return true;
	}
	return false;
}

static struct caller find_caller(struct session *session, const struct call_site *site)
{
	u64 frame = site->scope.frame ? calling_frame(OWN_MEMORY, site->scope.frame) :
					(u64)current_frame();
	struct caller caller = { 0 };

	if (!find_from(session, frame, &caller))
		find_awaiter(session, serving_request(site), &caller);
	return caller;
}

void operations_note_resumed(const struct call_site *site)
{
	struct session *session;

	FOR_EACH_SESSION(session, serving_request(site) ? active_ports : 0) {
		struct track *track = &site->thread->tracks[session->port];
		struct caller caller = { 0 };

		if (!session_wants(session, KIND_REQUESTS) || track->epoch != session->epoch)
			continue;
		if (site->edge != EDGE_ENTRY)
			find_from(session, (u64)current_frame(), &caller);
		if (caller.function || !track->noted_coroutine)
			notes_put(session, track, NOTE_RESUMED,
				  (u64)caller.function << RESUMED_LINE_BITS | caller.line, NULL);
		track->noted_coroutine = true;
	}
}

/* Removes any user and password from the authority that begins at `start`. */
static void strip_user(struct text *text, u32 start)
{
	u32 end = start, host = start;

	for (; end < text->length && text->bytes[end] != '/'; end++)
		host = text->bytes[end] == '@' ? end + 1 : host;
	if (end - start >= LONGEST_PEER) /* it may have been cut before its @ */
		host = end;
	while (host < text->length)
		text->bytes[start++] = text->bytes[host++];
	text->length = start;
}

void text_strip_url(struct text *text, u32 start)
{
	u32 at = start;

	while (at < text->length && text->bytes[at] != '/')
		at++;
	if (at > start && text_has(text, at - 1, "://"))
		strip_user(text, at + 2);
	for (at = start; at < text->length; at++) {
		if (text->bytes[at] == '?' || text->bytes[at] == '#' || text->bytes[at] == ';')
			text->length = at;
	}
}

/* The fields from the peer to the link. */
static void add_details(struct text *text, const struct scope *scope, const struct adapter *adapter)
{
	text_add_byte(text, '\0');

	u32 peer = text->length;

	template_add(text, scope, adapter->peer, LONGEST_PEER);
	strip_user(text, peer);
	text_add_byte(text, '\0');
	template_add(text, scope, adapter->traceparent, LONGEST_LINK);
	text_add_byte(text, '\0');
	template_add(text, scope, adapter->link, LONGEST_LINK);
	text_add_byte(text, '\0');
}

static void add_text(struct text *text, const struct session *session, const struct scope *scope,
		     const struct adapter *adapter)
{
	u32 start = text->length;

	if (adapter->dialect && !session->offer->filter.sql_literals) {
		OWNED void *statement = template_value(scope, adapter->text);

		sql_add_without_literals(text, characters_of(statement), adapter->dialect);
		return;
	}
	template_add(text, scope, adapter->text, adapter->dialect ? TEXT_SIZE : LONGEST_URL);
	if (adapter->kind == OPERATION_HTTP)
		text_strip_url(text, start);
	/* A program may pass a whole command as its first word. */
	for (u32 at = start; adapter->kind == OPERATION_CACHE && at < text->length; at++)
		text->length = text->bytes[at] == ' ' ? at : text->length;
}

static void begin_in(struct session *session, const struct call_site *site,
		     const struct adapter *adapter, const void *key)
{
	struct caller caller = find_caller(session, site);
	struct text text;

	if (caller.operation)
		return;
	text_clear(&text);
	text_add_number(&text, adapter->kind);
	text_add_byte(&text, ' ');
	text_add_number(&text, caller.function);
	text_add_byte(&text, ' ');
	text_add_number(&text, caller.line);
	add_details(&text, &site->scope, adapter);
	add_text(&text, session, &site->scope, adapter);
	notes_put(session, serving_track(site, session), NOTE_OPERATION, (u64)key, &text);
}

void operations_begin(const struct call_site *site, const struct adapter *adapter, const void *key)
{
	struct session *session;

	FOR_EACH_SESSION(session, serving_request(site) ? active_ports : 0) {
		if (session_wants(session, KIND_REQUESTS))
			begin_in(session, site, adapter, key);
	}
}

void operations_end(const struct call_site *site, const void *key, const void *result)
{
	struct text text;

	if (!serving_request(site))
		return;
	text_clear(&text);
	if (result)
		text_add_number(&text, (long)result);
	serving_note(site, NOTE_OPERATION_DONE, (u64)key, &text);
}

static void send_details(const struct call_site *site, const struct adapter *adapter, u64 key)
{
	struct text text;

	text_clear(&text);
	add_details(&text, &site->scope, adapter);
	if (key)
		serving_note(site, NOTE_OPERATION_DETAIL, key, &text);
}

static bool is_traceparent(const struct scope *scope, const struct adapter *adapter)
{
	OWNED void *name = template_value(scope, adapter->text);

	return characters_of(name).length == sizeof("traceparent") - 1 &&
	       (characters_begin_with(name, "traceparent") ||
		characters_begin_with(name, "Traceparent"));
}

void operations_record(struct session *session, const struct call_site *site,
		       const struct adapter *adapter)
{
	bool begins = site->edge == EDGE_ENTRY;
	bool ends = site->edge == EDGE_RETURN || site->edge == EDGE_UNWIND;
	enum adapter_role role = adapter->role;

	if (!serving_request(site) || !(begins || ends))
		return;

	const void *key = role >= ADAPTER_OPERATION_BEGIN ? scope_parameter(site->scope.frame, 0) :
							    (void *)site->scope.frame;

	if (begins && (role == ADAPTER_OPERATION || role == ADAPTER_OPERATION_BEGIN))
		operations_begin(site, adapter, key);
	else if (ends && (role == ADAPTER_OPERATION || role == ADAPTER_OPERATION_END))
		operations_end(site, key, NULL);
	else if (begins && role == ADAPTER_DETAIL)
		send_details(site, adapter, find_caller(session, site).operation);
	else if (begins && role == ADAPTER_OPERATION_HEADER &&
		 is_traceparent(&site->scope, adapter))
		send_details(site, adapter, (u64)key);
}

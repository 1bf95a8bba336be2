/*
 * An application is any function that is called with a WSGI environ or an ASGI scope, whatever it
 * and its parameters are named. Of those that a request passes through, the outermost counts.
 */
#include "bridge/requests/requests.h"

#define CO_COROUTINE 0x80
#define LONGEST_NAME 512
#define LONGEST_FIELD 64
#define MOST_CALLERS 64
#define GENERATOR_HEAD_BYTES 128 /* from 3.11 its frame lies no further in than this */

typedef void *(*method_fn)(void *self, void *arguments, void *keywords);

static method_fn real_start_response;

static bool is_callable(void *object)
{
	return object && api.PyCallable_Check(object);
}

static bool has_type(void *dict, const char *first, const char *second)
{
	void *type = dict_item(dict, "type");

	return characters_begin_with(type, first) || characters_begin_with(type, second) ||
	       characters_begin_with(type, "lifespan");
}

static bool is_status_line(void *object)
{
	struct characters_in_place line = characters_of(object);

	return sql_is_digit(character_at(&line, 0)) && sql_is_digit(character_at(&line, 2)) &&
	       character_at(&line, 3) == ' ';
}

/* Whether a call's arguments from `first` on suit a role. */
static bool fits(enum adapter_role role, u64 frame, u32 first, u32 count)
{
	void *argument = scope_parameter(frame, first);
	void *next = count > 1 ? scope_parameter(frame, first + 1) : NULL;

	switch (role) {
	case ADAPTER_WSGI:
		return dict_item(argument, "REQUEST_METHOD") && is_callable(next);
	case ADAPTER_START_RESPONSE:
		return is_status_line(argument) && next &&
		       *type_flags(type_of(next)) & TYPE_IS_LIST;
	case ADAPTER_ASGI:
		return count == 3 && has_type(argument, "http", "websocket") && is_callable(next);
	case ADAPTER_SEND:
		return count == 1 && has_type(argument, "http.response.", "websocket.");
	default:
		return count == 2 && next &&
		       equal(type_name(type_of(next)), "grpc._cython.cygrpc._ServicerContext");
	}
}

/* The index of the first parameter that matters, since there may be a `self` before it; or -1. */
static int find_first(enum adapter_role role, u64 frame, union code_facts facts)
{
	for (u32 first = 0; first < MIN(facts.parameters, 2U); first++) {
		if (fits(role, frame, first, facts.parameters - first))
			return (int)first;
	}
	return -1;
}

static enum adapter_role classify_frame(u64 frame, union code_facts facts)
{
	static const enum adapter_role plain[] = { ADAPTER_WSGI, ADAPTER_START_RESPONSE, 0 };
	static const enum adapter_role awaiting[] = { ADAPTER_ASGI, ADAPTER_SEND,
						      ADAPTER_GRPC_HANDLER, 0 };
	const enum adapter_role *role =
		code_flags(OWN_MEMORY, frame_code(OWN_MEMORY, frame)) & CO_COROUTINE ? awaiting :
										       plain;

	while (*role && find_first(*role, frame, facts) < 0)
		role++;
	return *role;
}

enum adapter_role boundary_classify(struct call_site *site, union code_facts facts)
{
	const struct request *request = serving_request(site);
	enum adapter_role role = classify_frame(site->scope.frame, facts);

	if (!role && facts.parameters == 1 && request && request->body &&
	    request->body == scope_parameter(site->scope.frame, 0))
		return ADAPTER_BODY_NEXT;
	return role;
}

static const struct adapter *adapter_of_frame(struct session *session, u64 frame)
{
	void *code =
		frame_is_call(OWN_MEMORY, frame) ? (void *)frame_code(OWN_MEMORY, frame) : NULL;

	if (!code ||
	    !(function_verdict(session, code, FIELD(frame, python.frame_globals)) & ROLE_WATCHED))
		return &adapters[ADAPTER_NONE];

	union code_facts facts = function_facts(session, code);

	return &adapters[facts.adapter == ADAPTER_UNDECIDED ? classify_frame(frame, facts) :
							      facts.adapter];
}

/* A request that was under way at the attach is in one, and mustn't seem to begin halfway. */
static bool is_in_application(struct session *session, u64 frame)
{
	for (u32 i = 0; i < MOST_CALLERS && (frame = calling_frame(OWN_MEMORY, frame)); i++) {
		enum adapter_role role = adapter_of_frame(session, frame)->role;

		if (role == ADAPTER_WSGI || role == ADAPTER_ASGI)
			return true;
	}
	return false;
}

static void send_text(const struct call_site *site, enum note note, const struct request *request,
		      const char *template)
{
	bool is_constant = *template == '/'; /* a route with no field in it */
	OWNED void *value = is_constant ? NULL : template_value(&site->scope, template);
	struct scope scope = { .argument = value };
	struct text text;

	if (!is_constant && (!value || object_is(value, "NoneType")))
		return;
	text_clear(&text);
	template_add(&text, &scope, is_constant ? template : "{0}",
		     note == NOTE_STATUS ? 3 : LONGEST_NAME);
	serving_note(site, note, request->id, &text);
}

static struct request *begin(const struct call_site *site, const struct adapter *adapter)
{
	struct request *request = open_requests_add();
	struct text text;

	if (!request) {
		serving_note(site, NOTE_TOO_MANY, 0, NULL);
		return NULL;
	}
	text_clear(&text);
	template_add(&text, &site->scope, adapter->text, LONGEST_NAME);
	if (adapter->kind == OPERATION_HTTP)
		text_strip_url(&text, 0);
	text_add_byte(&text, '\0');
	template_add(&text, &site->scope, adapter->traceparent, LONGEST_FIELD);
	text_add_byte(&text, '\0');
	template_add(&text, &site->scope, adapter->link, LONGEST_FIELD);
	serving_note(site, NOTE_REQUEST, request->id, &text);
	serving_set_in_context(site, request->id);
	return request;
}

/* The context keeps the id, which then means nothing. */
static void end(const struct call_site *site, struct request *request)
{
	u64 id = request->id;

	open_requests_remove(request);
	serving_note(site, NOTE_REQUEST_DONE, id, NULL);
	serving_set(site, SERVING_NOTHING);
}

static void *on_start_response(void *self, void *arguments, void *keywords)
{
	if (wanted_kinds & KIND_REQUESTS) {
		IN_USE struct thread *thread = thread_use(current_thread());
		struct call_site site = { thread, EDGE_RETURN, { .argument = arguments } };

		if (thread && serving_request(&site))
			send_text(&site, NOTE_STATUS, serving_request(&site), "{0[0]}");
	}
	return real_start_response(self, arguments, keywords);
}

/* uWSGI's and mod_wsgi's are written in C. */
static void watch_start_response(void *function)
{
	struct method *method = real_start_response ? NULL : method_of(function);

	if (method && method->flags == METH_VARARGS &&
	    (equal(method->name, "uwsgi_spit") || equal(method->name, "start_response")))
		method_wrap(method, (void **)&real_start_response, (void *)on_start_response);
}

/* Borrowed, from the function. NULL unless it is written in Python. */
static void *code_of_callable(void *function)
{
	if (object_is(function, "method"))
		function = MEMBER(function, BOUND_FUNCTION);

	OWNED void *code =
		object_is(function, "function") ? object_attribute(function, "__code__") : NULL;

	return code;
}

static void *weak_coroutine(u64 frame)
{
	if (!(code_flags(OWN_MEMORY, frame_code(OWN_MEMORY, frame)) & CO_COROUTINE) ||
	    !in_main_interpreter())
		return NULL;

	void *coroutine = python.minor < 11 ? FIELD(frame, python.frame_generator) :
					      (void *)(frame - python.generator_frame);
	void *reference =
		object_is(coroutine, "coroutine") ? api.PyWeakref_NewRef(coroutine, NULL) : NULL;

	api.PyErr_Clear();
	return reference;
}

/* SCRIPT_NAME won't do, since a proxy's header or a tenant's name can be part of it. */
static void note_mount(struct session *session, const struct call_site *site,
		       const struct request *request)
{
	u64 frame = calling_frame(OWN_MEMORY, site->scope.frame);

	while (frame && !frame_is_call(OWN_MEMORY, frame))
		frame = calling_frame(OWN_MEMORY, frame);

	const char *mount = frame ? adapter_of_frame(session, frame)->mount : "";

	if (*mount)
		send_text(&(struct call_site){ site->thread, site->edge, { frame } },
			  NOTE_ROUTE_PREFIX, request, mount);
}

static void enter(struct session *session, struct call_site *site, union code_facts facts)
{
	const struct adapter *adapter = &adapters[facts.adapter];
	enum adapter_role role = adapter->role;
	struct request *outer = serving_request(site);
	u64 frame = site->scope.frame;
	void *code = (void *)frame_code(OWN_MEMORY, frame);

	/* A server that calls its application again has done with the last response. */
	if (outer && outer->code == code && !outer->frame) {
		end(site, outer);
	} else if (outer && !outer->responded) {
		if (role == ADAPTER_WSGI)
			note_mount(session, site, outer);
		return;
	}

	int first = role < ADAPTER_REQUEST ? find_first(role, frame, facts) : 0;

	if (first < 0 || (role < ADAPTER_REQUEST && is_in_application(session, frame)))
		return;
	site->scope.argument = role == ADAPTER_GRPC_HANDLER ? code : scope_parameter(frame, first);
	site->scope.is_latin1 = role == ADAPTER_WSGI;
	if (role == ADAPTER_ASGI &&
	    !characters_begin_with(dict_item(site->scope.argument, "type"), "http"))
		return;

	struct request *request = begin(site, adapter);

	if (!request)
		return;
	request->code = code;
	request->frame = (void *)frame;
	request->coroutine = weak_coroutine(frame);
	if (role == ADAPTER_WSGI)
		watch_start_response(scope_parameter(frame, first + 1));
	else if (role == ADAPTER_ASGI)
		request->send_code = code_of_callable(scope_parameter(frame, first + 2));
}

/* Whether the class has this method, in Python, and its end will be seen. */
static bool will_show_end(struct session *session, void *body, const char *name, bool is_generator)
{
	OWNED void *key = api.PyUnicode_InternFromString(name);
	void *function = key ? api._PyType_Lookup(type_of(body), key) : NULL;
	void *code = object_is(function, "function") ? code_of_callable(function) : NULL;
	OWNED void *globals = code ? object_attribute(function, "__globals__") : NULL;

	api.PyErr_Clear();
	return globals && is_generator == !!(code_flags(OWN_MEMORY, (u64)code) & CO_SUSPENDS) &&
	       function_verdict(session, code, globals) & ROLE_WATCHED &&
	       function_facts(session, code).adapter;
}

static bool is_streamed(struct session *session, void *body)
{
	return object_is(body, "generator") || (body && *type_flags(type_of(body)) & TYPE_IS_HEAP &&
						(will_show_end(session, body, "close", false) ||
						 will_show_end(session, body, "__next__", false) ||
						 will_show_end(session, body, "__iter__", true)));
}

static void leave(struct session *session, const struct call_site *site,
		  const struct adapter *adapter)
{
	struct request *request = serving_request(site);
	u64 frame = site->scope.frame;
	u32 flags = code_flags(OWN_MEMORY, frame_code(OWN_MEMORY, frame));

	if (!request || request->frame != (void *)frame ||
	    (site->edge == EDGE_YIELD && !(flags & CO_COROUTINE)))
		return;
	if (site->edge == EDGE_YIELD && !request->responded) {
		/* For a loop that shows its steps in no other way. */
		open_requests_assign((void *)frame, request->id);
		serving_set(site, SERVING_NOTHING);
		return;
	}
	if (site->edge == EDGE_UNWIND)
		serving_note(site, NOTE_FAILURE, request->id, NULL);
	else if (site->edge == EDGE_RETURN)
		send_text(site, NOTE_STATUS, request, adapter->status);
	if (adapter->role == ADAPTER_WSGI && site->edge == EDGE_RETURN &&
	    is_streamed(session, site->scope.result)) {
		request->frame = NULL;
		request->body = site->scope.result;
	} else {
		end(site, request);
	}
}

static void record_application(struct session *session, struct call_site *site,
			       union code_facts facts)
{
	u64 id;

	if (site->edge == EDGE_ENTRY)
		enter(session, site, facts);
	else if (site->edge > EDGE_THROW)
		leave(session, site, &adapters[facts.adapter]);
	else if ((id = open_requests_take_assigned((void *)site->scope.frame)) &&
		 open_requests_find(id))
		serving_set(site, id);
}

/* Middleware has send() functions too. The status that the server gets is the last. */
static void record_send(struct call_site *site, struct request *request, union code_facts facts)
{
	bool is_servers = request->send_code == (void *)frame_code(OWN_MEMORY, site->scope.frame);

	if (!(site->edge == EDGE_ENTRY && (is_servers || !request->send_code)) &&
	    !(site->edge == EDGE_RETURN && is_servers))
		return;

	void *message = site->scope.argument =
		scope_parameter(site->scope.frame, facts.parameters - 1);

	if (site->edge == EDGE_ENTRY) {
		send_text(site, NOTE_STATUS, request, adapters[ADAPTER_SEND].status);
	} else if (characters_begin_with(dict_item(message, "type"), "http.response.body")) {
		void *more = dict_item(message, "more_body");
		int overflow;

		request->responded = !more || (object_is(more, "bool") &&
					       !api.PyLong_AsLongAndOverflow(more, &overflow));
		if (request->responded)
			serving_note(site, NOTE_RESPONDED, request->id, NULL);
	}
}

static void record_body(const struct call_site *site, struct request *request,
			enum adapter_role role)
{
	bool is_generator =
		code_flags(OWN_MEMORY, frame_code(OWN_MEMORY, site->scope.frame)) & CO_SUSPENDS;
	bool ends = site->edge == EDGE_UNWIND ||
		    (site->edge == EDGE_RETURN && (role == ADAPTER_BODY_CLOSE || is_generator));

	if (ends && request->body && request->body == scope_parameter(site->scope.frame, 0))
		end(site, request);
}

void boundary_close_generator(const struct call_site *site, const void *generator)
{
	struct request *request = serving_request(site);

	/* The application may be the generator itself, which needn't be resumed to be closed. */
	if (request &&
	    (request->body == generator ||
	     (python.minor >= 11 && (u64)request->frame - (u64)generator < GENERATOR_HEAD_BYTES)))
		end(site, request);
}

static void record_span(const struct call_site *site, const struct adapter *adapter)
{
	struct request *request = serving_request(site);
	bool begins = adapter->role == ADAPTER_SPAN_BEGIN;

	if (!request && begins && (request = begin(site, adapter))) {
		request->is_span = true;
	} else if (request && request->is_span && !begins && !request->spans) {
		if (!object_is(scope_parameter(site->scope.frame, 0), "NoneType"))
			serving_note(site, NOTE_FAILURE, request->id, NULL);
		end(site, request);
	} else if (request && request->is_span) {
		request->spans += begins ? 1 : -1;
	}
}

static void record_in_request(struct call_site *site, struct request *request,
			      union code_facts facts)
{
	const struct adapter *adapter = &adapters[facts.adapter];
	enum adapter_role role = adapter->role;
	bool begins = site->edge == EDGE_ENTRY;
	int first;

	if (role == ADAPTER_SEND) {
		record_send(site, request, facts);
	} else if (role == ADAPTER_BODY_CLOSE || role == ADAPTER_BODY_NEXT) {
		record_body(site, request, role);
	} else if (role == ADAPTER_START_RESPONSE) {
		if (!begins || (first = find_first(role, site->scope.frame, facts)) < 0)
			return;
		site->scope.argument = scope_parameter(site->scope.frame, first);
		send_text(site, NOTE_STATUS, request, adapter->status);
	} else if (role == ADAPTER_FAILURE) {
		if (begins)
			serving_note(site, NOTE_FAILURE, request->id, NULL);
	} else if (adapter->text[1] == 'r' ? site->edge == EDGE_RETURN : begins) {
		send_text(site, role == ADAPTER_ROUTE ? NOTE_ROUTE : NOTE_ROUTE_PREFIX, request,
			  adapter->text);
	}
}

void boundary_record(struct session *session, struct call_site *site, union code_facts facts)
{
	enum adapter_role role = adapters[facts.adapter].role;
	struct request *request;

	if (role <= ADAPTER_GRPC_HANDLER || role == ADAPTER_REQUEST) {
		record_application(session, site, facts);
	} else if (role == ADAPTER_SPAN_BEGIN || role == ADAPTER_SPAN_END) {
		if (site->edge == EDGE_ENTRY)
			record_span(site, &adapters[facts.adapter]);
	} else if ((request = serving_request(site))) {
		record_in_request(site, request, facts);
	}
}

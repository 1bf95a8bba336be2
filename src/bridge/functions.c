/* First sight of a code object: reads its names, filters it, and tells the loader once. */
#include "internal.h"

#include "place.h"

int (*get_extra)(void *code, long index, void **extra);

static int (*set_extra)(void *code, long index, void *extra);
static struct numbered_function found;

/* An interpreter has few slots and never takes one back, so a port keeps its own. */
bool functions_init(struct session *session)
{
	bool renamed = python.minor >= 12;

	get_extra = renamed ? api.PyUnstable_Code_GetExtra : api._PyCode_GetExtra;
	set_extra = renamed ? api.PyUnstable_Code_SetExtra : api._PyCode_SetExtra;
	if (!session->has_extra)
		session->extra_index = renamed ? api.PyUnstable_Eval_RequestCodeExtraIndex(NULL) :
						 api._PyEval_RequestCodeExtraIndex(NULL);
	session->has_extra = session->extra_index >= 0;
	return session->has_extra;
}

/* By characters, because encoding a string can fail, and would leave a copy in it. */
void read_text(struct text *text, void *string)
{
	long length = string ? api.PyUnicode_GetLength(string) : 0;

	text_clear(text);
	for (long i = 0; i < length && !text->cut; i++)
		text_add_char(text, api.PyUnicode_ReadChar(string, i));
	api.PyErr_Clear(); /* it was None, or memory ran out; callbacks start with no error set */
}

struct method *find_sys_method(const char *name)
{
	void *object = api.PySys_GetObject(name);
	u32 header = python.free_threaded ? 32 : 16; /* of any object; its type comes last */
	struct method *method =
		object && FIELD(object, header - 8) == (void *)api.PyCFunction_Type ?
			FIELD(object, header) :
			NULL;

	return method && equal(method->name, name) ? method : NULL;
}

static void read_attribute(struct text *text, void *code, const char *name)
{
	void *string = api.PyObject_GetAttrString(code, name);

	read_text(text, string);
	api.Py_DecRef(string);
}

static void describe(struct function *function, void *code, void *globals)
{
	void *line = api.PyObject_GetAttrString(code, "co_firstlineno");

	function->line = line ? (u32)api.PyLong_AsLong(line) : 0;
	api.Py_DecRef(line);
	api.PyErr_Clear();
	function->qualified = python.minor >= 11;
	read_attribute(&function->texts[TEXT_FILE], code, "co_filename");
	read_attribute(&function->texts[TEXT_NAME], code,
		       function->qualified ? "co_qualname" : "co_name");

	if (!globals)
		globals = api.PyEval_GetGlobals();
	read_text(&function->texts[TEXT_MODULE],
		  globals ? api.PyDict_GetItemString(globals, "__package__") : NULL);
}

static u32 judge(struct session *session, struct function *function)
{
	function_place(function);

	u32 roles = filter_judge(&session->offer->filter, function);

	if (function->matches & ~session->matched) {
		session->matched |= function->matches;
		session->send(MESSAGE_MATCHED, session->matched);
	}
	if (!roles)
		return REJECTED;
	if (session->last_id + 1 == ID_UNNAMED)
		return roles | ID_UNNAMED;
	found.id = ++session->last_id;
	session->send(MESSAGE_FUNCTION, (u64)&found);
	return roles | session->last_id;
}

/*
 * The API makes room for every tool's slot, and each tool's free function is then called for code
 * that it never saw. So we make room for ours alone, once the API has shown that we know how.
 */
static void store_extra(void *code, long extra_index, void *value)
{
	static bool layout_confirmed;
	struct extras {
		long count;
		void *first;
	} **field = (void *)((char *)code + python.code_extra);
	bool first_slot = !extra_index && !*field;
	struct extras *own = first_slot && layout_confirmed ? api.PyMem_Malloc(sizeof(*own)) : NULL;

	if (own) {
		*own = (struct extras){ 1, value };
		__atomic_store_n(field, own, __ATOMIC_RELEASE);
	} else if (set_extra(code, extra_index, value)) {
		api.PyErr_Clear();
	} else if (first_slot && *field) {
		layout_confirmed = (*field)->count == 1 && (*field)->first == value;
	}
}

u32 function_meet(struct session *session, void *code, void *globals)
{
	u64 hash = 1;

	process_lock();
	describe(&found.function, code, globals);
	function_hash_names(&found.function, &hash);
	hash = hash_mix(hash, found.function.line);

	struct recent *known = &session->recent[hash % RECENT_FUNCTIONS];

	if (known->hash != hash) {
		known->verdict = judge(session, &found.function);
		known->hash = hash;
	}

	u32 verdict = known->verdict;

	store_extra(code, session->extra_index, (void *)((u64)session->tag << 32 | verdict));
	process_unlock();
	return verdict;
}

bool function_is_muted(const struct session *session, u32 verdict)
{
	bool muted = false;

	for (u32 i = 0; i < session->muted_count; i++)
		muted |= verdict == (ROLE_SHOWN | session->muted[i]);
	return muted;
}

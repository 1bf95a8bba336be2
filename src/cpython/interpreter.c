#include "cpython/interpreter.h"

#include <ctype.h>
#include <string.h>

#include "cpython/offsets.h"
#include "elf/arch.h"
#include "elf/guards.h"
#include "elf/machine_code.h"

#define EVAL_FUNCTION "_PyEval_EvalFrameDefault"

_Static_assert(MAX_GUARDS <= PROBE_SITES, "each guard is a site");

/* Before 3.11 no symbol gives the version, but each release added functions. */
static u32 minor_from_symbols(struct elf_file *file)
{
	static const struct {
		const char *symbol;
		u32 minor;
	} added[] = { { "Py_NewRef", 10 }, { "PyFrame_GetCode", 9 }, { "PySys_AddAuditHook", 8 } };

	for (size_t i = 0; i < ARRAY_SIZE(added); i++) {
		if (elf_file_symbol(file, added[i].symbol))
			return added[i].minor;
	}
	return 0;
}

/* Looks for PY_VERSION among the constants. */
static void find_version_string(struct elf_file *file, u32 minor, char *version, size_t size)
{
	Elf_Data *data = elf_file_section(file, ".rodata", NULL);
	size_t prefix = snprintf(version, size, "3.%u.", minor);
	const char *at = data ? data->d_buf : NULL, *end = data ? at + data->d_size : NULL;

	for (; at && (at = memmem(at, end - at, version, prefix)); at++) {
		size_t length = strnlen(at, MIN((size_t)(end - at), size));

		if (at + length < end && length < size && isdigit((u8)at[prefix]) &&
		    strspn(at + prefix, "0123456789abrc+") == length - prefix) {
			memcpy(version, at, length + 1);
			return;
		}
	}
	version[prefix - 1] = '\0';
}

/* Returns the minor version, or 0 for anything but CPython 3.8 and later. */
static u32 find_version(struct elf_file *file, u64 hex, char *version, size_t size)
{
	u64 address = elf_file_symbol(file, "Py_Version");

	if (hex || (address && !elf_file_read(file, address, &hex, sizeof(hex)))) {
		u8 major = hex >> 24, minor = hex >> 16, micro = hex >> 8;

		snprintf(version, size, "%u.%u.%u", major, minor, micro);
		return major == 3 ? minor : 0;
	}

	u32 minor = minor_from_symbols(file);

	if (minor)
		find_version_string(file, minor, version, size);
	else
		snprintf(version, size, "3.7 or older");
	return minor;
}

static bool add_probes(struct elf_file *file, struct interpreter *python, const char *name,
		       enum site_kind kind)
{
	struct probe found[PROBE_SITES];
	int count = usdt_find(file, "python", name, kind < SITE_AUDIT ? 2 : 1, found,
			      ARRAY_SIZE(found));

	for (int i = 0; i < count; i++)
		python->probes[python->probe_count++] =
			(struct interpreter_probe){ kind, found[i] };
	return count > 0;
}

static bool add_eval_probe(struct elf_file *file, struct interpreter *python)
{
	struct probe probe = { .address = elf_file_symbol(file, EVAL_FUNCTION) };
	u8 code[4];

	if (!probe.address || elf_file_read(file, probe.address, code, sizeof(code)) < 0)
		return false;
	/* The kernel emulates the instruction after that, but would have to step over this one. */
	probe.address += landing_pad_size(code);
	for (unsigned int i = 0; i < SITE_ARGUMENTS; i++)
		probe.arguments[i].reg = arch_argument_registers[i];
	if (elf_file_offset(file, probe.address, &probe.offset) < 0)
		return false;
	python->probes[python->probe_count++] = (struct interpreter_probe){ SITE_EVAL, probe };
	return true;
}

/*
 * With their semaphores set, these probes encode a name as UTF-8, and leave an exception behind if
 * it has a surrogate, as an undecodable path does. So we leave the semaphores alone, and probe the
 * branches that test them. From 3.15 the function probes are harmless.
 */
static const struct guarded_probe {
	const char *name;
	enum site_kind kind;
} guarded_probes[] = {
	{ "import__find__load__start", SITE_IMPORT },
	{ "import__find__load__done", SITE_IMPORT_DONE },
	{ "function__entry", SITE_ENTRY },
	{ "function__return", SITE_RETURN },
};

enum {
	IMPORT_PAIR = 0,
	FUNCTION_PAIR = 2,
};

static void find_guards(struct elf_file *file, struct guards *guards, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		struct probe sites[PROBE_SITES];

		if (usdt_find(file, "python", guarded_probes[i].name, 0, sites, PROBE_SITES) <= 0 ||
		    !sites->semaphore)
			return;
		guards[i] = (struct guards){ sites->semaphore, sites->address };
	}
	guards_find(file, EVAL_FUNCTION, guards, count);
}

/* The argument is the thread state, which is read relative to the probe; or the import's name. */
static bool add_guard(struct elf_file *file, struct interpreter *python, enum site_kind kind,
		      const struct guard *guard)
{
	struct probe probe = { .address = guard->branch, .arguments[0].constant = true };
	const char *name = guard->argument;

	if (kind < SITE_AUDIT) {
		u64 current = python->runtime + python->layout.runtime_current_thread;

		probe.arguments[0] =
			(struct site_argument){ arch_ip_register(), .indirect = true,
						.offset = (s32)(current - probe.address) };
	}
	if ((kind == SITE_IMPORT && usdt_parse_argument(&name, probe.arguments) < 0) ||
	    elf_file_offset(file, probe.address, &probe.offset) < 0)
		return false;
	python->probes[python->probe_count++] = (struct interpreter_probe){ kind, probe };
	return true;
}

/* Adds both or neither. */
static bool add_guard_pair(struct elf_file *file, struct interpreter *python,
			   const struct guards *guards, size_t first)
{
	size_t before = python->probe_count;
	bool added = true;

	for (size_t i = first; i < first + 2; i++) {
		added &= guards[i].count && !guards[i].incomplete;
		for (size_t j = 0; j < guards[i].count; j++)
			added &= add_guard(file, python, guarded_probes[i].kind,
					   &guards[i].entries[j]);
	}
	if (!added)
		python->probe_count = before;
	return added;
}

/* Returns why there are none that work. A note's presence doesn't say that its probe fires. */
static const char *find_native_probes(struct elf_file *file, struct interpreter *python)
{
	struct guards guards[ARRAY_SIZE(guarded_probes)] = { 0 };
	u32 minor = python->layout.minor;

	if (!elf_file_section(file, ".note.stapsdt", NULL))
		return "it was built without --with-dtrace, so it has no probes";
	if (minor == 11)
		return "3.11's function entry probe never fires";
	if (minor >= 12 && minor <= 14)
		return "3.12 to 3.14 have no function probes";
	if ((minor >= 15 && (!add_probes(file, python, "function__entry", SITE_ENTRY) ||
			     !add_probes(file, python, "function__return", SITE_RETURN))) ||
	    !add_probes(file, python, "audit", SITE_AUDIT))
		return "its function probes are missing, or their notes can't be read";
	if (!python->layout.runtime_interpreters || (minor >= 15 && !add_eval_probe(file, python)))
		return "its probes need its frames, whose layout is unknown";
	find_guards(file, guards, minor < 15 ? ARRAY_SIZE(guards) : FUNCTION_PAIR);
	if (minor < 15 && !add_guard_pair(file, python, guards, FUNCTION_PAIR))
		return "its function probes are missing, or are compiled in a way that isn't known to be safe";
	python->native_kinds = KIND_PYTHON | KIND_AUDIT | KINDS_OF_SCHEDULER | KIND_COUNTERS;
	if (add_probes(file, python, "gc__start", SITE_GC) &&
	    add_probes(file, python, "gc__done", SITE_GC_DONE))
		python->native_kinds |= KIND_GC;
	if (add_guard_pair(file, python, guards, IMPORT_PAIR))
		python->native_kinds |= KIND_IMPORT;
	return NULL;
}

bool interpreter_inspect(struct elf_file *file, struct interpreter *python)
{
	*python = (struct interpreter){ 0 };
	if (elf_file_symbol(file, "pypy_main_startup")) {
		snprintf(python->version, sizeof(python->version), "PyPy");
		return true;
	}

	bool has_symbols =
		elf_file_symbol(file, "Py_GetVersion") && elf_file_symbol(file, "PyImport_Inittab");
	u64 section = 0;
	/* A static program that is stripped has no symbols, but from 3.13 it describes itself. */
	Elf_Data *runtime = has_symbols ? NULL : elf_file_section(file, ".PyRuntime", &section);
	u32 published = runtime ? offsets_published_version(file, section, &(bool){ false }) : 0;

	if (!has_symbols && !runtime)
		return false;
	if (runtime && !published) {
		snprintf(python->version, sizeof(python->version), "3.12 or older, stripped");
		return true;
	}

	u32 minor = find_version(file, published, python->version, sizeof(python->version));

	/* Up to 3.12, --with-trace-refs moves every field of every object. */
	if (minor && minor <= 12 && elf_file_symbol(file, "PyModule_Create2TraceRefs")) {
		snprintf(python->version, sizeof(python->version), "3.%u with trace-refs", minor);
		return true;
	}
	python->supported = minor >= OLDEST_MINOR && minor <= NEWEST_MINOR;
	if (!python->supported)
		return true;
	python->runtime = runtime ? section : elf_file_symbol(file, "_PyRuntime");
	python->runtime_size = runtime ? runtime->d_size : elf_file_symbol_size(file, "_PyRuntime");

	/* Only src/bridge/getitem.c needs it. */
	Elf_Data *data = minor == 11 ? elf_file_section(file, ".data", &python->data) : NULL;

	python->data_size = data ? data->d_size : 0;
	offsets_find(file, minor, python->runtime, &python->layout);
	python->no_native = find_native_probes(file, python);
	return true;
}

int interpreter_check(const struct interpreter *python, struct error *error)
{
	if (python->supported)
		return 0;
	if (strstr(python->version, "stripped"))
		return error_set(
			error, -ENOTSUP,
			"it has no symbols, and before 3.13 nothing else gives its version. Use a build that isn't stripped");
	return error_set(error, -ENOTSUP,
			 "only CPython 3.8 to 3.15 can be traced. Run the program on one of those");
}

int interpreter_check_layout(const struct interpreter *python, struct error *error)
{
	if (python->supported && !python->layout.runtime_interpreters)
		return error_set(
			error, -ENOTSUP,
			"this build's internals aren't laid out in a way that is known, so its stacks can't be read. Use a final release of CPython");
	return interpreter_check(python, error);
}

#include "unwind/unwinder.h"

#include <elfutils/libdwfl.h>
#include <string.h>

#include "base/memory.h"
#include "base/system.h"
#include "elf/arch.h"

/* Mappings are read again so often, and sooner for an address that isn't in them. */
#define REREAD_NS (10 * NS_PER_S)
#define REREAD_AFTER_MISS_NS (NS_PER_S / 20)
#define MOST_MODULES 4096
/* Room for a pointer authentication code on arm64. */
#define ADDRESS_MASK ((1ULL << 48) - 1)

struct module {
	const struct mapping *code;
	u64 start; /* where the file's first byte would be */
	struct native_file *file;
	pid_t pid;
};

struct unwound_process {
	pid_t pid;
	struct mappings mappings;
	struct module *modules; /* in order of address */
	size_t count;
	u64 read_at;
	Dwfl *dwfl;

	/* During one run. */
	const struct native_stack_copy *copy;
	struct native_stack *stack;
	bool all_registers, missed, left_copy;
	UT_hash_handle hh;
};

static u64 register_at(const struct native_stack_copy *copy, u16 offset)
{
	return copy->registers[offset / sizeof(u64)];
}

/* The Elf is shared between processes, and with it the tables that have been read. */
static int find_elf(Dwfl_Module *unused, void **user, const char *name, Dwarf_Addr base,
		    char **path, Elf **elf)
{
	struct module *module = *user;

	native_file_open(module->file, module->pid, module->code);
	if (module->file->elf)
		*elf = elf_begin(module->file->fd, ELF_C_READ, elf_file_handle(module->file->elf));
	return -1;
}

/* libdw's own search would use our rights, and the network. */
static int find_no_debug_file(Dwfl_Module *module, void **user, const char *name, Dwarf_Addr base,
			      const char *path, const char *link, GElf_Word crc, char **found)
{
	return -1;
}

static pid_t next_thread(Dwfl *dwfl, void *context, void **thread)
{
	return TAKE(*thread, context) ? 0 : ((struct unwound_process *)context)->pid;
}

static bool read_stack_word(Dwfl *dwfl, Dwarf_Addr address, Dwarf_Word *word, void *context)
{
	struct unwound_process *process = context;
	const struct native_stack_copy *copy = process->copy;
	u64 offset = address - register_at(copy, arch_sp_register());

	/* An epilogue's rules still name the slots of registers that it has popped. */
	if (-offset <= 128 && offset)
		return false;
	if (offset >= copy->size || copy->size - offset < sizeof(*word)) {
		process->left_copy = true;
		return false;
	}
	memcpy(word, copy->bytes + offset, sizeof(*word));
	return true;
}

static bool set_registers(Dwfl_Thread *thread, void *context)
{
	const struct unwound_process *process = context;
	const u16 *offsets;

	for (size_t i = 0, count = arch_dwarf_registers(&offsets); i < count; i++) {
		Dwarf_Word value = register_at(process->copy, offsets[i]);

		if (process->all_registers || offsets[i] == arch_sp_register())
			dwfl_thread_state_registers(thread, (int)i, 1, &value);
	}
	dwfl_thread_state_register_pc(thread, register_at(process->copy, arch_ip_register()));
	return true;
}

static void release_modules(struct unwinder *unwinder, struct unwound_process *process)
{
	dwfl_end(process->dwfl);
	while (process->count)
		native_file_release(&unwinder->files, process->modules[--process->count].file);
	free(process->modules);
	mappings_clear(&process->mappings);
}

static void report_modules(struct unwound_process *process)
{
	static const Dwfl_Callbacks files = { find_elf, find_no_debug_file };
	static const Dwfl_Thread_Callbacks threads = { next_thread, .memory_read = read_stack_word,
						       .set_initial_registers = set_registers };

	process->dwfl = must_have(dwfl_begin(&files));
	for (struct module *module = process->modules; module < process->modules + process->count;
	     module++) {
		Dwfl_Module *reported = dwfl_report_module(process->dwfl, module->file->path,
							   module->start, module->code->end);
		void **user;

		if (reported &&
		    dwfl_module_info(reported, &user, NULL, NULL, NULL, NULL, NULL, NULL))
			*user = module;
	}
	dwfl_report_end(process->dwfl, NULL, NULL);
	dwfl_attach_state(process->dwfl, NULL, process->pid, &threads, process);
}

/* A process that has gone keeps the modules that it had. */
static void read_modules(struct unwinder *unwinder, struct unwound_process *process)
{
	struct unwound_process old = *process;
	CLEANUP(mappings_clear) struct mappings mappings = { 0 };

	process->read_at = now_ns();
	if (mappings_read(process->pid, &mappings) < 0 || !mappings.count)
		return;
	process->mappings = TAKE(mappings, (struct mappings){ 0 });
	process->modules =
		must_allocate(MIN(process->mappings.count, MOST_MODULES) * sizeof(struct module));
	process->count = 0;
	for (size_t i = 0; i < process->mappings.count && process->count < MOST_MODULES; i++) {
		const struct mapping *code = &process->mappings.entries[i];
		const struct mapping *first =
			code->executable ? mappings_object(&process->mappings, code) : NULL;

		if (code->executable)
			process->modules[process->count++] =
				(struct module){ code, (first ? first : code)->start,
						 native_file_find(&unwinder->files, code),
						 process->pid };
	}
	report_modules(process);
	release_modules(unwinder, &old);
}

static int compare_address(const void *address, const void *entry)
{
	const struct mapping *code = ((const struct module *)entry)->code;

	return *(const u64 *)address < code->start ? -1 : *(const u64 *)address >= code->end;
}

static int take_frame(Dwfl_Frame *frame, void *context)
{
	struct unwound_process *process = context;
	struct native_stack *stack = process->stack;
	Dwarf_Addr pc;
	bool is_running;

	if (stack->count == NATIVE_FRAMES || !dwfl_frame_pc(frame, &pc, &is_running))
		return DWARF_CB_ABORT;

	u64 address = (pc & ADDRESS_MASK) - !is_running; /* a caller's is just past its call */
	struct module *module = bsearch(&address, process->modules, process->count, sizeof(*module),
					compare_address);

	process->missed = !module;
	if (!module)
		return DWARF_CB_ABORT;
	native_file_open(module->file, process->pid, module->code);
	address -= module->start - (module->file->elf ? elf_file_base(module->file->elf) : 0);
	stack->frames[stack->count++] = native_file_function(module->file, process->pid, address);
	return DWARF_CB_OK;
}

static void unwind(struct unwound_process *process)
{
	process->stack->count = process->missed = process->left_copy = 0;
	process->stack->complete =
		process->dwfl &&
		!dwfl_getthread_frames(process->dwfl, process->pid, take_frame, process) &&
		!process->left_copy;
}

void unwinder_run(struct unwinder *unwinder, pid_t pid, const struct native_stack_copy *copy,
		  bool all_registers, struct native_stack *stack)
{
	struct unwound_process *process;

	HASH_FIND_INT(unwinder->processes, &pid, process);
	if (!process) {
		process = must_allocate(sizeof(*process));
		process->pid = pid;
		HASH_ADD_INT(unwinder->processes, pid, process);
	}
	if (!process->read_at || now_ns() > process->read_at + REREAD_NS)
		read_modules(unwinder, process);
	process->copy = copy;
	process->stack = stack;
	process->all_registers = all_registers;
	unwind(process);
	if (process->missed && now_ns() > process->read_at + REREAD_AFTER_MISS_NS) {
		read_modules(unwinder, process);
		unwind(process);
	}
}

void unwinder_forget(struct unwinder *unwinder, pid_t pid)
{
	struct unwound_process *process;

	HASH_FIND_INT(unwinder->processes, &pid, process);
	if (!process)
		return;
	HASH_DEL(unwinder->processes, process);
	release_modules(unwinder, process);
	free(process);
}

void unwinder_clear(struct unwinder *unwinder)
{
	while (unwinder->processes)
		unwinder_forget(unwinder, unwinder->processes->pid);
}

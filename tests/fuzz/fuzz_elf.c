/* An executable that a traced process maps: its symbols, its notes and its table of offsets. */
#include "cpython/interpreter.h"
#include "elf/cold_part.h"
#include "fuzz.h"
#include "unwind/native_file.h"

#define EVAL "_PyEval_EvalFrameDefault"

/* As for native frames. A path that isn't absolute has no debug file. */
static void name_functions(int fd)
{
	struct native_file *files = NULL;
	struct native_file *file = native_file_find(&files, &(struct mapping){ .path = "" });

	file->is_interpreter = true;
	elf_file_open(fd, &file->elf);
	native_file_function(file, 0, 0);
	for (size_t i = 0; i < file->count; i++)
		REQUIRE(native_file_function(file, 0, file->functions[i].start)->name);
	native_file_release(&files, file);
}

int LLVMFuzzerTestOneInput(const u8 *data, size_t size)
{
	AUTO_CLOSE int fd = file_of(data, size);
	CLEANUP(elf_file_close_p) struct elf_file *file = NULL;
	struct interpreter python;

	if (elf_file_open(fd, &file) < 0)
		return 0;
	name_functions(fd);
	cold_part_find(file, (struct code_range){ elf_file_symbol(file, EVAL),
						  elf_file_symbol_size(file, EVAL) });
	if (!interpreter_inspect(file, &python))
		return 0;
	REQUIRE(python.probe_count <= ARRAY_SIZE(python.probes) &&
		strlen(python.version) < sizeof(python.version));
	REQUIRE(interpreter_check_layout(&python, &(struct error){ "" }) < 0 || python.supported);
	return 0;
}

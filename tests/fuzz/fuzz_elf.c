/* An executable that a traced process maps: its symbols, its notes and its table of offsets. */
#include "cpython/interpreter.h"
#include "elf/cold_part.h"
#include "fuzz.h"

#define EVAL "_PyEval_EvalFrameDefault"

int LLVMFuzzerTestOneInput(const u8 *data, size_t size)
{
	AUTO_CLOSE int fd = file_of(data, size);
	CLEANUP(elf_file_close_p) struct elf_file *file = NULL;
	struct interpreter python;

	if (elf_file_open(fd, &file) < 0)
		return 0;
	cold_part_find(file, (struct code_range){ elf_file_symbol(file, EVAL),
						  elf_file_symbol_size(file, EVAL) });
	if (!interpreter_inspect(file, &python))
		return 0;
	REQUIRE(python.probe_count <= ARRAY_SIZE(python.probes) &&
		strlen(python.version) < sizeof(python.version));
	REQUIRE(interpreter_check_layout(&python, &(struct error){ "" }) < 0 || python.supported);
	return 0;
}

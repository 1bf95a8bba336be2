/* usage: layout_of PYTHON. Prints the offsets that the tracer would use, for test_offsets.py. */
#include <fcntl.h>

#include "cpython/interpreter.h"

#define SHOW(name) printf(#name " %u\n", python.layout.name)

int main(int argc, char **argv)
{
	AUTO_CLOSE int fd = argc == 2 ? open(argv[1], O_RDONLY | O_CLOEXEC) : -1;
	CLEANUP(elf_file_close_p) struct elf_file *file = NULL;
	struct interpreter python;

	if (elf_file_open(fd, &file) < 0 || !interpreter_inspect(file, &python))
		return EXIT_FAILURE;
	SHOW(runtime_interpreters), SHOW(interp_next), SHOW(interp_threads);
	SHOW(thread_next), SHOW(thread_interp), SHOW(thread_frame), SHOW(thread_native_id);
	SHOW(runtime_initialized), SHOW(runtime_finalizing), SHOW(interp_eval_frame);
	SHOW(thread_id), SHOW(thread_cframe), SHOW(frame_previous), SHOW(keys_header),
		SHOW(str_kind_shift);
	SHOW(thread_profile), SHOW(thread_tracing), SHOW(thread_recursion), SHOW(thread_in_tracer);
	SHOW(interp_pending), SHOW(thread_eval_breaker);
	SHOW(frame_data), SHOW(frame_code), SHOW(frame_globals), SHOW(frame_owner);
	SHOW(code_file), SHOW(code_name), SHOW(code_qualname), SHOW(code_line), SHOW(code_flags);
	SHOW(code_extra), SHOW(dict_keys), SHOW(cfunction_vectorcall);
	SHOW(object_header), SHOW(frame_locals), SHOW(frame_state), SHOW(type_call);
	SHOW(type_flags), SHOW(type_methods), SHOW(type_base), SHOW(type_init);
	SHOW(type_repr), SHOW(frame_generator), SHOW(generator_link), SHOW(thread_overflowed);
	SHOW(frame_instruction), SHOW(code_bytes), SHOW(thread_exception);
	SHOW(str_length), SHOW(str_state), SHOW(str_ascii_size), SHOW(str_compact_size);
	SHOW(frame_function), SHOW(function_qualname), SHOW(function_code), SHOW(function_closure);
	SHOW(type_qualname), SHOW(frame_stack), SHOW(frame_entry), SHOW(generator_frame);
	SHOW(code_lines), SHOW(code_local_names), SHOW(code_instructions), SHOW(code_copies);
	SHOW(frame_copy), SHOW(tuple_items), SHOW(type_cached_keys), SHOW(runtime_current_thread);
	SHOW(thread_gil), SHOW(thread_gil_mask);
	return EXIT_SUCCESS;
}

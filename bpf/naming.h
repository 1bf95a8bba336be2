/*
 * Names the function of the scratch's `frame`, for native probes. These are called one after the
 * other, and not from each other, because a chain of calls has little stack.
 */
#pragma once

#include "frame_search.h"
#include "main_script.h"
#include "place.h"
#include "steps.h"
#include "working_directory.h"

/* Where each relative file of an exec was at first, since the program may change directory. */
MAP(resolved_files, LRU_HASH, u64, struct text, 512);
struct text no_file;

/* Returns whether it could read the names. */
__noinline int name_frame(const struct site *site, struct scratch *scratch)
{
	if (!site || !scratch)
		return false;

	struct reader reader = { &site->layout };
	u64 code = frame_code(reader, scratch->frame);

	scratch->code_flags = code_flags(reader, code);
	return read_names(reader, &scratch->work, &scratch->found.function, scratch->frame, code);
}

__noinline int hash_text(const struct text *text, u64 *hash)
{
	if (text && hash)
		text_hash(text, hash);
	return 0;
}

__noinline int find_class(const struct site *site, struct scratch *scratch)
{
	if (site && scratch && scratch->frame)
		read_class((struct reader){ &site->layout }, &scratch->work,
			   &scratch->found.function, scratch->frame);
	return 0;
}

/* Returns whether the file is relative to the working directory. */
__noinline int check_bundle(const struct site *site, struct scratch *scratch)
{
	if (!site || !scratch)
		return false;

	struct function *function = &scratch->found.function;

	function->bundled = function->bundle_root = 0;
	if (!path_may_be_relative(&function->texts[TEXT_FILE]))
		return false;

	struct reader reader = { &site->layout };

	read_module_file(reader, &scratch->work, frame_globals(reader, scratch->frame));
	return path_needs_folder(function, &scratch->work.text);
}

__noinline int resolve_file(struct scratch *scratch)
{
	if (scratch)
		path_resolve(&scratch->found.function, &scratch->work.text);
	return 0;
}

__noinline u64 find_script_folders(const struct site *site, const struct thread_state *thread,
				   struct scratch *scratch)
{
	if (!site || !thread || !scratch)
		return 0;
	return main_script_folders((struct reader){ &site->layout }, &scratch->work, scratch->frame,
				   thread->python_thread);
}

__noinline int check_main_script(const struct site *site, struct scratch *scratch, u64 folders)
{
	if (site && scratch)
		correct_main_script((struct reader){ &site->layout }, &scratch->work,
				    &scratch->found.function, folders);
	return 0;
}

INLINE void find_file(const struct site *site, const struct thread_state *thread,
		      struct scratch *scratch)
{
	struct text *file = &scratch->found.function.texts[TEXT_FILE];

	if (!check_bundle(site, scratch)) {
		if (!scratch->found.function.bundled && path_is_absolute(file))
			resolve_file(scratch);
		return;
	}
	scratch->hash = hash_mix(hash_seed, thread->exec_time);
	hash_text(file, &scratch->hash);

	u64 key = scratch->hash;
	struct text *known = bpf_map_lookup_elem(&resolved_files, &key);

	if (known && known->length) {
		bpf_probe_read_kernel(file, sizeof(*file), known);
		return;
	}
	read_working_directory(scratch);
	resolve_file(scratch);
	check_main_script(site, scratch, find_script_folders(site, thread, scratch));
	/* Linux 6.1 takes no value from what a global function was passed, so it is filled in
	 * after. */
	bpf_map_update_elem(&resolved_files, &key, &no_file, BPF_ANY);
	known = bpf_map_lookup_elem(&resolved_files, &key);
	if (known) {
		bpf_probe_read_kernel(known->bytes, TEXT_SIZE, file->bytes);
		__sync_lock_test_and_set(&known->length, file->length);
	}
}

__noinline int find_module(const struct site *site, struct scratch *scratch)
{
	if (!site || !scratch)
		return 0;

	struct reader reader = { &site->layout };

	read_package(reader, &scratch->work, &scratch->found.function,
		     frame_globals(reader, scratch->frame));
	function_place(&scratch->found.function);
	return 0;
}

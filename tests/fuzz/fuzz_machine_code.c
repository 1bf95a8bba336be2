/* A machine, and then an interpreter's code, in which to find a probe's guards and a getter. */
#include "elf/guards.h"
#include "elf/machine_code.h"
#include "fuzz.h"

#define TEXT 0x10000
#define SEMAPHORE 0x20000

int LLVMFuzzerTestOneInput(const u8 *data, size_t size)
{
	struct bytes rest = { data, size };
	bool is_arm = bytes_number(&rest, 1) & 1;
	const u64 slot = SEMAPHORE;
	struct guards guards = { SEMAPHORE, TEXT + rest.size / 2 };
	struct guard_search search = { { rest.at, TEXT, rest.size },
				       { (const u8 *)&slot, SEMAPHORE + 64, sizeof(slot) },
				       TEXT,
				       rest.size,
				       &guards,
				       1 };
	u8 getter[GETTER_BYTES];

	(is_arm ? guards_find_aarch64 : guards_find_x86_64)(&search);
	REQUIRE(guards.count <= MAX_GUARDS);
	/* A uprobe goes on each. */
	for (size_t i = 0; i < guards.count; i++)
		REQUIRE(guards.entries[i].branch - TEXT < rest.size);
	bytes_take(&rest, getter, sizeof(getter));
	(is_arm ? getter_offset_aarch64 : getter_offset_x86_64)(getter);
	return 0;
}

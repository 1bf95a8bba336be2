/* A file of the daemon's rules, whose keys and values are also those of a user's config file. */
#include <sys/stat.h>

#include "fuzz.h"
#include "service/daemon_config.h"

int LLVMFuzzerTestOneInput(const u8 *data, size_t size)
{
	AUTO_CLOSE int fd = file_of(data, size);
	AUTO_FREE char *path = must_format("/proc/self/fd/%d", fd);
	CLEANUP(daemon_config_clear) struct daemon_config config = { 0 };
	struct error error = { "" };

	fchmod(fd, 0600);
	if (daemon_config_read(&config, path, &error) < 0)
		REQUIRE(error.text[0]);
	return 0;
}

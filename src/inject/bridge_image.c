#include "inject/bridge_image.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>

#include "base/embed.h"
#include "base/system.h"

#ifndef MFD_NOEXEC_SEAL
#define MFD_NOEXEC_SEAL 0x8
#endif

EMBED(bridge_bytes, BRIDGE_FILE);

/* The name has a hash, since only the same build can reuse a bridge left in a process. */
static void name_build(char *name, size_t size)
{
	u64 hash = 1, word;

	for (u64 at = (u64)bridge_bytes; at + sizeof(word) <= (u64)bridge_bytes_end;
	     at += sizeof(word)) {
		memcpy(&word, (const void *)at, sizeof(word));
		hash = hash_mix(hash, word);
	}
	snprintf(name, size, "bpftrace-py-bridge-%016llx", hash);
}

/*
 * Sealed, because every traced process maps this one file and none may change another's code.
 * MFD_NOEXEC_SEAL forbids only execve(), and is the one kind that vm.memfd_noexec=2 allows.
 */
static int create_memfd(const char *name)
{
	AUTO_CLOSE int fd = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING | MFD_NOEXEC_SEAL);

	if (fd < 0 && errno == EINVAL) /* before Linux 6.3 */
		fd = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);
	if (fd < 0 || write_all(fd, bridge_bytes, (u64)bridge_bytes_end - (u64)bridge_bytes) < 0 ||
	    fcntl(fd, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_GROW | F_SEAL_SHRINK | F_SEAL_SEAL) < 0)
		return error_errno();
	return TAKE_FD(fd);
}

static int find_symbols(struct bridge_image *image)
{
	CLEANUP(elf_file_close_p) struct elf_file *file = NULL;

	if (elf_file_open(image->fd, &file) < 0 ||
	    usdt_find(file, "bpftrace_py", "message", 2, &image->probe, 1) != 1)
		return -ENOEXEC;
	image->start = elf_file_symbol(file, "bridge_start");
	image->setup = elf_file_symbol(file, "bridge_exported_setup");
	image->data = elf_file_symbol(file, "bridge_data");
	image->trigger = elf_file_symbol(file, "bridge_exported_trigger");
	image->set_trigger = elf_file_symbol(file, "bridge_set_trigger");
	image->map_port = elf_file_symbol(file, "bridge_map_port");
	image->ports = elf_file_symbol(file, "bridge_ports");
	return image->start && image->trigger && image->set_trigger && image->map_port &&
			       image->setup && image->data &&
			       image->probe.semaphore_offset == image->ports + BRIDGE_PAGE ?
		       0 :
		       -ENOEXEC;
}

int bridge_image_create(struct bridge_image *image, struct error *error)
{
	image->capture = now_ns();
	(void)!getrandom(&image->capture, sizeof(image->capture), GRND_NONBLOCK);
	name_build(image->name, sizeof(image->name));
	image->fd = create_memfd(image->name);
	if (image->fd < 0)
		return error_set(
			error, image->fd,
			"can't make a memfd for the bridge: %s. Check the limits on memory and files and the security policy, or use --probes native",
			strerror(-image->fd));
	if (find_symbols(image) < 0)
		return error_set(error, -ENOEXEC,
				 "the built-in bridge is damaged. Rebuild bpftrace-py");
	return 0;
}

int bridge_image_arm(struct bridge_image *image, const struct bpf_handles *bpf, struct error *error)
{
	struct site site = { .kind = SITE_BRIDGE };

	memcpy(site.arguments, image->probe.arguments, sizeof(site.arguments));
	/* For every process: only those that we hand the memfd to, and their forks, can map it. */
	image->event =
		uprobe_open_file(image->fd, image->probe.offset, image->probe.semaphore_offset, -1);
	image->link = image->event < 0 ? image->event :
					 uprobe_link(bpf, bpf->on_bridge_probe, image->event,
						     BRIDGE_SITE, &site, 1);
	if (image->link < 0)
		return error_set(
			error, image->link,
			"can't set a uprobe: %s. The kernel needs CONFIG_UPROBE_EVENTS, and /sys must be mounted",
			strerror(-image->link));
	return 0;
}

void bridge_image_disarm_again_at_exit(const struct bridge_image *image)
{
	uprobe_open_file(image->fd, image->probe.offset, image->probe.semaphore_offset, getpid());
}

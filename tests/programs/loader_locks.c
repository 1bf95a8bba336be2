/* Keeps a thread inside glibc's loader, with one of its locks. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

static volatile int is_listing;

static int stay(struct dl_phdr_info *library, size_t size, void *unused)
{
	is_listing = 1;
	return pause();
}

static void *list(void *unused)
{
	dl_iterate_phdr(stay, NULL);
	return NULL;
}

static void *load(void *path)
{
	return dlopen(path, RTLD_NOW);
}

void start_listing(void)
{
	pthread_t thread;

	pthread_create(&thread, NULL, list, NULL);
	while (!is_listing)
		usleep(1000);
}

/* A copy of this library, whose initialiser then stays. */
void start_loading(char *path)
{
	pthread_t thread;

	setenv("STAY", "", 1);
	pthread_create(&thread, NULL, load, path);
	while (getenv("STAY"))
		usleep(1000);
}

__attribute__((constructor)) static void initialise(void)
{
	if (getenv("STAY") && !unsetenv("STAY"))
		pause();
}

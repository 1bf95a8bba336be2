#include "config/settings.h"

#include <errno.h>
#include <string.h>

#include "base/cleanup.h"
#include "base/memory.h"
#include "base/parse.h"

#define KEEPS_LATEST "the flight recorder keeps only the latest events, in files of its own"
#define MISSES_CALLS "a process that is paused would miss that call"
#define WRITES_NONE "it writes no file"
#define TAKES_ALL "that takes every process there"

static const struct conflict {
	const char *first, *second;
	const char *why; /* NULL if both may be given at one rank */
} conflicts[] = {
	{ "split", "last", KEEPS_LATEST },
	{ "split", "trigger", KEEPS_LATEST },
	{ "max-events", "last", KEEPS_LATEST },
	{ "max-events", "trigger", KEEPS_LATEST },
	{ "max-overhead", "start-on", MISSES_CALLS },
	{ "max-overhead", "stop-on", MISSES_CALLS },
	{ "no-children", "cgroup", TAKES_ALL },
	{ "no-children", "unit", TAKES_ALL },
	{ "no-children", "all", TAKES_ALL },
	{ "internal-top", "output", WRITES_NONE },
	{ "internal-top", "split", WRITES_NONE },
	{ "internal-top", "last", WRITES_NONE },
	{ "internal-top", "trigger", WRITES_NONE },
	{ "internal-top", "max-size", WRITES_NONE },
	{ "internal-top", "embed-source", WRITES_NONE },
	{ "config", "no-config", "that reads no file" },
	{ "profile", "no-config", "that reads no file" },
	{ "quiet", "verbose" },
	/* Only the command line may have the bridge loaded into processes that nobody named. */
	{ "probes", "cgroup" },
	{ "probes", "unit" },
	{ "probes", "all" },
};

/* These conflict only when they have the same pattern. */
static const struct conflict opposites[] = {
	{ "include", "exclude", "no call could pass both" },
	{ "include", "hide", "no call could pass both" },
	{ "within", "hide", "no call could pass both" },
};

void settings_add(struct settings *settings, const struct option_info *option, const char *value,
		  const char *origin, u32 rank)
{
	GROW(settings->entries, settings->capacity, settings->count + 1);
	settings->entries[settings->count++] =
		(struct setting){ option, must_copy(value), origin ? must_copy(origin) : NULL,
				  rank };
}

static void setting_clear(struct setting *setting)
{
	free(setting->value);
	free(setting->origin);
}

void settings_replace(struct settings *settings, const struct option_info *option,
		      const char *value, const char *origin, u32 rank)
{
	for (size_t i = 0, all = TAKE(settings->count, 0); i < all; i++) {
		struct setting *setting = &settings->entries[i];

		if (setting->option == option && setting->rank != rank)
			setting_clear(setting);
		else
			settings->entries[settings->count++] = *setting;
	}
	if (*value)
		settings_add(settings, option, value, origin, rank);
}

const struct setting *settings_find(const struct settings *settings, const char *name)
{
	const struct setting *best = NULL;

	for (size_t i = 0; i < settings->count; i++) {
		const struct setting *setting = &settings->entries[i];

		if (!strcmp(setting->option->name, name) && (!best || setting->rank <= best->rank))
			best = setting;
	}
	return best;
}

bool setting_applies(const struct setting *setting)
{
	return !setting->overruled && (*setting->value || !setting->origin);
}

bool setting_is_on(const struct setting *setting)
{
	bool on = setting && setting_applies(setting);

	if (on && !setting->option->value_name)
		parse_switch(setting->value, &on);
	return on;
}

int setting_locate_error(const struct setting *setting, struct error *error)
{
	struct error bare = *error;

	if (setting->origin)
		error_write(error, "%.500s: %.1500s", setting->origin, bare.text);
	return -EINVAL;
}

static const struct conflict *find_conflict(const struct conflict *table, size_t size,
					    const struct setting *a, const struct setting *b)
{
	for (size_t i = 0; i < size; i++) {
		if (!strcmp(table[i].first, a->option->name) &&
		    !strcmp(table[i].second, b->option->name))
			return &table[i];
	}
	return NULL;
}

static int resolve_pair(struct setting *a, struct setting *b, struct error *error)
{
	const struct conflict *conflict = find_conflict(conflicts, ARRAY_SIZE(conflicts), a, b);

	if (!conflict && !strcmp(a->value, b->value))
		conflict = find_conflict(opposites, ARRAY_SIZE(opposites), a, b);
	if (!conflict || !setting_is_on(a) || !setting_is_on(b))
		return 0;
	if (a->rank != b->rank) {
		(a->rank > b->rank ? a : b)->overruled = true;
	} else if (conflict->why) {
		bool top = !strcmp(conflict->first, "internal-top");

		error_write(error, "%s%s can't be given with --%s: %s. Leave one out",
			    top ? "" : "--", top ? "top" : conflict->first, conflict->second,
			    conflict->why);
		return setting_locate_error(a, error);
	}
	return 0;
}

int settings_resolve(struct settings *settings, struct error *error)
{
	struct setting *end =
		settings->count ? settings->entries + settings->count : settings->entries;
	int result = 0;

	for (struct setting *setting = settings->entries; setting < end; setting++) {
		const struct setting *best = settings_find(settings, setting->option->name);

		setting->overruled = setting->option->flags & REPEATS ?
					     setting->rank != best->rank :
					     setting != best;
	}
	for (struct setting *a = settings->entries; a < end; a++) {
		for (struct setting *b = settings->entries; b < end && result >= 0; b++)
			result = resolve_pair(a, b, error);
	}
	return result;
}

void settings_print(const struct settings *settings)
{
	for (size_t i = 0; i < settings->count; i++) {
		const struct setting *setting = &settings->entries[i];

		say("%s = %s, from %s%s", setting->option->name, setting->value,
		    setting->origin ? setting->origin : "the command line",
		    setting->overruled ? ", is overruled" : "");
	}
}

void settings_clear(struct settings *settings)
{
	for (size_t i = 0; i < settings->count; i++)
		setting_clear(&settings->entries[i]);
	free(settings->entries);
	*settings = (struct settings){ 0 };
}

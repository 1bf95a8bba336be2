/* Each process's CPU use and resident memory, as counter tracks. */
#include "decode/kinds/memory.h"

#define SAMPLE_NS (50 * NS_PER_MS)
/* With many processes each is read less often, so that this takes under a hundredth of a core. */
#define SAMPLE_NS_EACH (2 * NS_PER_MS)
#define IDLE_SAMPLES_FOR_A_READ 10

static void set_gauge(struct sink *sink, struct process *process, struct gauge *gauge,
		      const char *name, u64 time, u64 value)
{
	if (gauge->track && gauge->value == value)
		return;
	if (!gauge->track)
		gauge->track = sink->open_track(
			sink, &(struct track_info){ process->info, 0, name, TRACK_OF_COUNTER });
	gauge->value = value;
	sink->count(sink, gauge->track, time, (double)value);
}

/* Its memory is dearer to read than its CPU time, and only the kernel can have changed that. */
static bool is_still_idle(const struct decoder *decoder, struct process *process)
{
	struct usage *usage = &process->usage;
	u64 cpu;

	return usage->time && usage->cpu.track && !usage->cpu.value &&
	       decoder->host->read_usage((pid_t)process->pid, &cpu, NULL) &&
	       cpu == usage->cpu_time && ++usage->idle_samples % IDLE_SAMPLES_FOR_A_READ;
}

static void sample(struct decoder *decoder, struct process *process)
{
	if (is_still_idle(decoder, process)) {
		process->usage.time = decoder->host->now();
		return;
	}

	struct usage *usage = &process->usage;
	struct sink *sink = decoder->sink;
	u64 cpu, resident;
	bool read = decoder->host->read_usage((pid_t)process->pid, &cpu, &resident);
	u64 time = decoder->host->now();

	/* The process is checked last, so the figures can't be of another with its pid. */
	if (!read || cpu < usage->cpu_time || !process_is_current(decoder, process))
		return;
	/* A value is drawn from its time onwards. */
	if (usage->time > process->window.changed)
		set_gauge(sink, process, &usage->cpu, "CPU (%)", usage->time,
			  ((cpu - usage->cpu_time) * 100 + (time - usage->time) / 2) /
				  (time - usage->time));
	if (resident_crosses(&usage->next_trigger, decoder->options.settings.resident_trigger,
			     resident))
		memory_write_all(decoder, process, time);
	set_gauge(sink, process, &usage->memory, RESIDENT_MEMORY, time, resident);
	usage->time = time;
	usage->cpu_time = cpu;
}

static void sample_all(struct decoder *decoder, u64 *next)
{
	u64 count = 0;

	if (!(decoder->filter->events & KIND_COUNTERS))
		return;
	for (struct process *process = decoder->processes; process; process = process->hh.next) {
		if (process->python.source && process->listed &&
		    process_records(process, KIND_COUNTERS)) {
			sample(decoder, process);
			count++;
		} else {
			process->usage.time = 0;
		}
	}
	*next = MIN(*next, decoder->host->now() + MAX(SAMPLE_NS, count * SAMPLE_NS_EACH));
}

static void close_gauges(struct decoder *decoder, struct process *process)
{
	if (process->usage.cpu.track)
		decoder->sink->close_track(decoder->sink, process->usage.cpu.track);
	if (process->usage.memory.track)
		decoder->sink->close_track(decoder->sink, process->usage.memory.track);
}

const struct event_decoder counters_decoder = { .sample = sample_all, .close = close_gauges };

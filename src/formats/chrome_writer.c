/* Chrome's JSON, with a complete event for each slice as it ends. What Chrome has no place for is
 * in members of our own, which other readers skip and chrome_own.c reads. */
#include <string.h>

#include "base/cleanup.h"
#include "base/json.h"
#include "base/utf8.h"
#include "formats/chrome.h"
#include "formats/formats.h"
#include "trace/track_state.h"

/* The format has only threads, so other tracks get ids that no thread has. */
#define FIRST_SYNTHETIC_TID (1 << 22)

struct track {
	u32 pid, tid;
	char *name;
	struct track_state state;
	struct step step;     /* for the next begin or end */
	struct step *resumed; /* by depth */
	size_t resumed_capacity;
};

struct writer {
	struct printer printer;
	u32 synthetic_tids;
	u32 *sampled, sampled_count; /* by symbol: 1 + the number that samples know it by, or 0 */
	size_t sampled_capacity;
	/* Flow points are printed last: each must follow its slice, and the first is marked. */
	struct flow_point {
		u64 flow, time;
		u32 pid, tid;
		enum flow_step step; /* FLOW_NONE for one of ours */
		char *category, *name;
	} * points;
	size_t point_count, point_capacity;
};

static FILE *out_of(struct sink *sink)
{
	return ((struct printer *)sink)->out;
}

/* Perfetto multiplies by 1,000 and truncates. A tenth of a nanosecond keeps that right. */
static void print_time(FILE *out, const char *key, u64 ns)
{
	fprintf(out, ",\"%s\":%llu.%03llu%s", key, ns / 1000, ns % 1000,
		(u64)((double)ns / 1000 * 1000) < ns ? "1" : "");
}

static void open_event(FILE *out, char phase, const struct track *track, const char *category,
		       const char *name)
{
	fprintf(out, ",\n{\"ph\":\"%c\",\"pid\":%u,\"tid\":%u,\"cat\":", phase, track->pid,
		track->tid);
	print_json_string(out, category);
	fputs(",\"name\":", out);
	print_json_string(out, name);
}

static void print_real(FILE *out, double value)
{
	if (__builtin_isfinite(value))
		fprintf(out, "%.17g", value);
	else
		fprintf(out, "\"%g\"", value);
}

static void print_value(FILE *out, const struct argument *argument)
{
	double real;

	memcpy(&real, &argument->number, sizeof(real));
	if (argument->type == ARGUMENT_JSON && json_is_valid(argument->text))
		print_json(out, argument->text);
	else if (argument->text)
		print_json_string(out, argument->text);
	else if (argument->type == ARGUMENT_REAL)
		print_real(out, real);
	else if (argument->type == ARGUMENT_BOOL)
		fputs(argument->number ? "true" : "false", out);
	else
		fprintf(out, "%lld", (s64)argument->number);
}

static void defer_flow(struct writer *writer, struct flow_point point)
{
	GROW(writer->points, writer->point_capacity, writer->point_count + 1);
	writer->points[writer->point_count++] = point;
}

/* Prints the arguments and ends the event. `comma` goes before the first argument. */
static void close_event(struct sink *sink, const struct track *track, u64 time,
			struct arguments rest, const char *comma)
{
	FILE *out = out_of(sink);

	for (struct argument next; arguments_next(&rest, &next);) {
		if (next.type == ARGUMENT_FLOW) {
			defer_flow(
				(struct writer *)sink,
				(struct flow_point){ next.number, time, track->pid, track->tid });
			continue;
		}

		AUTO_FREE char *name = must_format(
			"%s%s", next.type == ARGUMENT_PARAMETER ? CHROME_PARAMETER : "", next.name);

		fputs(TAKE(comma, ","), out);
		print_json_string(out, name);
		fputc(':', out);
		print_value(out, &next);
	}
	fputs("}}", out);
}

static void close_metadata(FILE *out, const char *key, const char *text)
{
	fprintf(out, ",\"args\":{\"%s\":", key);
	print_json_string(out, text);
	fputs("}}", out);
}

static void describe_process(FILE *out, const struct track *track,
			     const struct process_info *process)
{
	AUTO_FREE char *labels = must_copy(process->labels ? process->labels : "");
	char *rest = NULL;

	open_event(out, 'M', track, "__metadata", "process_name");
	fprintf(out, ",\"serial\":%llu", process->serial);
	close_metadata(out, "name", process->name);
	for (char *label = strtok_r(labels, "\n", &rest); label;
	     label = strtok_r(NULL, "\n", &rest)) {
		open_event(out, 'M', track, "__metadata", "process_labels");
		close_metadata(out, "labels", label);
	}
}

static void describe_track(struct sink *sink, struct track *track, const struct track_info *info)
{
	FILE *out = out_of(sink);

	free(TAKE(track->name, must_copy(info->name)));
	describe_process(out, track, info->process);
	if (info->kind == TRACK_OF_COUNTER)
		return;
	open_event(out, 'M', track, "__metadata", "thread_name");
	if (info->kind == TRACK_BESIDE_THREAD)
		fprintf(out, ",\"beside\":%u", info->tid);
	else if (info->kind != TRACK_OF_THREAD)
		fprintf(out, ",\"track\":\"%s\"", info->kind == TRACK_OF_TASK ? "task" : "slices");
	if (info->lacks_waits)
		fputs(",\"lacks_waits\":true", out);
	close_metadata(out, "name", info->name);
}

static struct track *open_track(struct sink *sink, const struct track_info *info)
{
	struct track *track = must_allocate(sizeof(*track));

	track->pid = info->process->pid;
	track->tid = info->kind == TRACK_OF_THREAD ?
			     info->tid :
		     info->kind == TRACK_OF_COUNTER ?
			     track->pid :
			     FIRST_SYNTHETIC_TID + ((struct writer *)sink)->synthetic_tids++;
	describe_track(sink, track, info);
	return track;
}

static void close_track(struct sink *sink, struct track *track)
{
	free(track->state.slices);
	free(track->resumed);
	free(track->name);
	free(track);
}

static void begin(struct sink *sink, struct track *track, u64 time, const struct symbol *symbol,
		  enum cut cut)
{
	track->state.time = time;
	GROW(track->resumed, track->resumed_capacity, track->state.depth + 1);
	track->resumed[track->state.depth] = TAKE(track->step, NO_STEP);
	track_state_push(&track->state, symbol, cut);
}

static void open_slice(FILE *out, const struct track *track, const char *category, const char *name,
		       u64 start, u64 end)
{
	open_event(out, 'X', track, category, name);
	print_time(out, "ts", start);
	print_time(out, "dur", end - start);
}

static void print_symbol_members(FILE *out, const struct symbol *symbol)
{
	if (symbol->category == CATEGORY_FOREIGN)
		fputs(",\"foreign\":true", out);
	if (symbol->caller_only)
		fputs(",\"caller_only\":true", out);
	if (!symbol_has_file(symbol))
		return;
	if (symbol->is_function)
		fprintf(out, ",\"origin\":%u", symbol->origin);
	if (!symbol->qualified)
		fputs(",\"plain\":true", out);
	if (strstr(symbol->module, " (")) {
		fputs(",\"module\":", out);
		print_json_string(out, symbol->module);
	}
}

/* Opens the arguments. Returns what goes before the next. */
static const char *print_place(FILE *out, const struct symbol *symbol)
{
	fputs(",\"args\":{", out);
	if (!symbol_has_file(symbol))
		return "";
	fprintf(out, "\"line\":%u,\"file\":", symbol->line);
	print_json_string(out, symbol->file);
	return ",";
}

static void print_steps(FILE *out, const struct open_slice *slice, struct step resumed,
			struct step suspended)
{
	if (resumed.act == STEP_RESUMES)
		fprintf(out, ",\"resumes\":%u", resumed.slot);
	else if (resumed.act)
		fprintf(out, ",\"suspended_ns\":%llu",
			slice->start - MIN(slice->start, resumed.time));
	if (suspended.act)
		fprintf(out, ",\"suspends\":%u", suspended.slot);
}

static void step(struct sink *sink, struct track *track, struct step step)
{
	FILE *out = out_of(sink);

	if (step.act != STEP_CUT) {
		track->step = step;
		return;
	}
	open_event(out, 'M', track, "__metadata", "cut_call");
	print_time(out, "after", track->state.time);
	print_time(out, "at", step.time);
	fprintf(out, ",\"slot\":%u}", step.slot);
}

static void end(struct sink *sink, struct track *track, u64 time, enum cut cut,
		struct arguments arguments)
{
	const struct open_slice *slice = track_state_pop(&track->state);
	const struct symbol *symbol = slice->symbol;
	AUTO_FREE char *title = symbol_title(symbol);
	FILE *out = out_of(sink);

	printer_between_events((struct printer *)sink);
	sink->totals.calls += symbol_is_call(symbol);
	open_slice(out, track, symbol_category(symbol), title, slice->start, time);
	print_symbol_members(out, symbol);
	print_steps(out, slice, track->resumed[track->state.depth], TAKE(track->step, NO_STEP));
	track->state.time = time;

	const char *comma = print_place(out, symbol);

	if (cut)
		fprintf(out, "%s\"cut\":\"%s\"", TAKE(comma, ","), cut_name(cut));
	close_event(sink, track, slice->start, arguments, comma);
}

static void lost(struct sink *sink, struct track *track, const struct loss *loss)
{
	CLEANUP(arguments_clear) struct arguments counts = loss_arguments(loss);

	open_slice(out_of(sink), track, LOSS_CATEGORY, LOSS_NAME, loss->start, loss->end);
	fputs(",\"args\":{", out_of(sink));
	close_event(sink, track, loss->start, counts, "");
}

static void print_instant(struct sink *sink, const struct track *track,
			  const struct instant *instant)
{
	FILE *out = out_of(sink);

	open_event(out, instant->step ? FLOW_PHASES[instant->step] : 'i', track,
		   instant_category(instant), instant->name);
	print_time(out, "ts", instant->time);
	if (instant->category == CATEGORY_FOREIGN)
		fputs(",\"foreign\":true", out);
	if (instant->step)
		fprintf(out, ",\"id\":\"0x%llx\"%s", instant->flow,
			instant->step == FLOW_END ? ",\"bp\":\"e\"" : "");
	else
		fputs(",\"s\":\"t\"", out);
	fputs(",\"args\":{", out);
	close_event(sink, track, instant->time, instant->arguments, "");
}

static void mark(struct sink *sink, struct track *track, const struct instant *instant)
{
	if (!instant->step || instant->step == FLOW_END_AT_NEXT)
		print_instant(sink, track, instant);
	else
		defer_flow((struct writer *)sink,
			   (struct flow_point){ instant->flow, instant->time, track->pid,
						track->tid, instant->step,
						must_copy(instant->own_category),
						must_copy(instant->name) });
}

static void count(struct sink *sink, struct track *track, u64 time, double value)
{
	FILE *out = out_of(sink);

	open_event(out, 'C', track, "counter", track->name);
	print_time(out, "ts", time);
	fputs(",\"args\":{\"value\":", out);
	print_real(out, value);
	fputs("}}", out);
}

/* The number that samples know a symbol by. The first time, it prints an event that gives it. */
static u32 name_sampled(struct writer *writer, const struct track *track,
			const struct symbol *symbol)
{
	FILE *out = writer->printer.out;
	u32 *number =
		&GROW(writer->sampled, writer->sampled_capacity, symbol->index + 1)[symbol->index];

	if (!*number) {
		AUTO_FREE char *title = symbol_title(symbol);

		*number = ++writer->sampled_count;
		open_event(out, 'M', track, symbol_category(symbol), "sampled_name");
		fputs(",\"title\":", out);
		print_json_string(out, title);
		print_symbol_members(out, symbol);
		print_place(out, symbol);
		fputs("}}", out);
	}
	return *number - 1;
}

static void sample(struct sink *sink, struct track *track, const struct sample *sample)
{
	struct writer *writer = (struct writer *)sink;
	FILE *out = out_of(sink);

	printer_between_events(&writer->printer);
	sink->totals.samples += sample_ticks(sample);
	for (size_t i = 0; i < sample->depth; i++)
		name_sampled(writer, track, sample->frames[i].symbol);

	u32 wait = sample->wait ? name_sampled(writer, track, sample->wait) : 0;

	open_event(out, 'M', track, "__metadata", "sample");
	print_time(out, "at", sample->time);
	fprintf(out, ",\"period_ns\":%u,\"count\":%u%s%s", sample->period, sample->count,
		sample->holds_gil ? ",\"holds_gil\":true" : "",
		sample->beside_calls ? ",\"beside_calls\":true" : "");
	if (sample->wait)
		fprintf(out, ",\"wait\":%u", wait);
	if (sample->memory.site)
		fprintf(out,
			",\"site\":%llu,\"live_bytes\":%llu,\"bytes_before\":%llu,\"allocated_bytes\":%llu",
			sample->memory.site, sample->memory.live, sample->memory.before,
			sample->memory.allocated);
	for (size_t i = 0; i < sample->depth; i++)
		fprintf(out, "%s%u,%u", i ? "," : ",\"frames\":[",
			name_sampled(writer, track, sample->frames[i].symbol),
			sample->frames[i].line);
	fputs("]}", out);
}

static int compare_points(const void *first, const void *second)
{
	const struct flow_point *a = first, *b = second;

	return a->flow != b->flow ? COMPARE(a->flow, b->flow) : COMPARE(a->time, b->time);
}

static void print_flows_and_end(struct printer *printer)
{
	struct writer *writer = (struct writer *)printer;

	SORT(writer->points, writer->point_count, compare_points);
	for (size_t i = 0; i < writer->point_count; i++) {
		const struct flow_point *point = &writer->points[i];
		bool first = !i || point[-1].flow != point->flow;
		struct instant instant = { point->time, CATEGORY_TASK, "flow",
					   .step = first ? FLOW_START : FLOW_STEP,
					   .flow = point->flow };

		if (point->step)
			instant = (struct instant){ point->time,  CATEGORY_FOREIGN, point->name,
						    NO_ARGUMENTS, point->category,  point->step,
						    point->flow };
		print_instant(&printer->sink, &(struct track){ point->pid, point->tid }, &instant);
	}
	fputs("\n]}\n", printer->out);
}

static void clear(struct printer *printer)
{
	struct writer *writer = (struct writer *)printer;

	for (size_t i = 0; i < writer->point_count; i++) {
		free(writer->points[i].category);
		free(writer->points[i].name);
	}
	free(writer->points);
	free(writer->sampled);
}

static struct sink *writer_new(const struct destination *to)
{
	struct printer *printer = must_allocate(sizeof(struct writer));
	const struct trace_header *header = &to->header;
	AUTO_FREE char *host = utf8_clean(header->host, strlen(header->host));

	*printer = (struct printer){ { open_track, describe_track, close_track, begin, end, lost,
				       mark, count, .step = step, .sample = sample },
				     .on_finish = print_flows_and_end,
				     .on_destroy = clear,
				     .streams = true };
	printer_start(printer, to);
	/* The first event is there so that each of the others can start with a comma. */
	fprintf(printer->out,
		"{\"baseTimeNanoseconds\":%lld,\"traceEvents\":[\n"
		"{\"ph\":\"M\",\"pid\":0,\"tid\":0,\"name\":\"producer\","
		"\"capture\":\"%llx\",\"boottime\":%llu,\"monotonic\":%llu,\"host\":",
		(s64)(header->realtime - header->boottime), header->capture, header->boottime,
		header->monotonic);
	print_json_string(printer->out, host);
	close_metadata(printer->out, "name", "bpftrace-py");
	return &printer->sink;
}

const struct format chrome_format = { ".json", .open = writer_new, .is_trace = true };
const struct format chrome_gzip_format = { ".json.gz", .open = writer_new, .gzip = true,
					   .is_trace = true };

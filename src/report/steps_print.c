#include "report/steps_print.h"

#include "base/cleanup.h"
#include "base/memory.h"
#include "base/utf8.h"
#include "report/ranks.h"

#define SHOWN_CALLEES 3
#define WIDTH 9

static const char *const wait_names[STEP_WAITS] = { "data", "ranks", "gc", "other_waits" };
static const char *const wait_causes[STEP_WAITS] = { "waited for data", "waited for another rank",
						     "collected garbage", "waited" };

#define FOR_EACH_STEPPER(thread, steps)                                   \
	for (const struct stepper *(thread) = (steps)->threads; (thread); \
	     (thread) = (thread)->hh.next)

static void print_function(FILE *out, const char *before, const struct symbol *symbol)
{
	AUTO_FREE char *title = symbol ? symbol_line(symbol) : NULL;

	if (title)
		fprintf(out, "%s%s", before, title);
}

static char *name_of(const struct stepper *thread)
{
	return thread->is_rank ? must_format(RANK_ROLE "%ld", thread->rank) :
				 must_format("thread %u", thread->info.tid);
}

void steps_print_ranks(FILE *out, const struct steps *steps)
{
	const struct stepper *slowest = ranks_slowest(steps);
	u64 count = 0, most = 0;

	FOR_EACH_STEPPER(rank, steps) {
		count += rank->is_rank;
		most = rank->is_rank ? MAX(most, ranks_wait(steps, rank)) : most;
	}
	if (count > 1 && !slowest)
		fprintf(out,
			"no one rank holds up the others; they wait for each other for up to %s\n",
			units_time(most).text);
	if (!slowest)
		return;
	fprintf(out, "the others wait for rank %ld, for up to %s to its %s", slowest->rank,
		units_time(most).text, units_time(ranks_wait(steps, slowest)).text);
	print_function(out, "; it spends longer in ", ranks_slow_callee(steps, slowest));
	fputc('\n', out);
}

/* The function that most of its waits for data went to. */
static const struct symbol *loading_function(const struct stepper *thread)
{
	struct timed_symbol leader = { 0 };

	for (const struct training_step *step = thread->steps; step < thread->steps + thread->count;
	     step++) {
		u64 time = step->workers_in ? step->waits[STEP_DATA] : 0;

		if (step->workers_in == leader.symbol)
			leader.time += time;
		else if (leader.time >= time)
			leader.time -= time;
		else
			leader = (struct timed_symbol){ step->workers_in, time - leader.time };
	}
	return leader.symbol;
}

static void print_findings(FILE *out, const struct steps *steps)
{
	u64 outliers = 0;

	FOR_EACH_STEPPER(thread, steps) {
		for (size_t i = 0; i < thread->count; i++)
			outliers += thread->steps[i].is_outlier;
	}
	fprintf(out, "%s, %s\n", units_count(steps->count, "step", "steps").text,
		units_count(outliers, "outlier", "outliers").text);
	if (steps->is_full)
		fputs("later steps are left out. Choose others with --from\n", out);
	steps_print_ranks(out, steps);
	FOR_EACH_STEPPER(thread, steps) {
		u64 data = thread->sum.waits[STEP_DATA], total = step_total(&thread->sum);
		AUTO_FREE char *name = name_of(thread);

		if (data <= total / 20)
			continue;
		fprintf(out, "%s waits for data for %s of %s", name, units_time(data).text,
			units_time(total).text);
		print_function(out, ", which is loaded in ", loading_function(thread));
		fputc('\n', out);
	}
}

/* Those that take longest over all threads. Returns how many there are. */
static size_t choose_callees(const struct steps *steps, const struct symbol **chosen)
{
	for (size_t count = 0; count < SHOWN_CALLEES; count++) {
		struct timed_symbol best = { 0 };

		FOR_EACH_STEPPER(thread, steps) {
			for (size_t i = 0; i < STEP_CALLEES; i++) {
				struct timed_symbol callee = thread->sum.callees[i];

				for (size_t earlier = 0; earlier < count; earlier++)
					callee.time *= callee.symbol != chosen[earlier];
				best = callee.time > best.time ? callee : best;
			}
		}
		if (!(chosen[count] = best.symbol))
			return count;
	}
	return SHOWN_CALLEES;
}

struct columns {
	const struct symbol *callees[SHOWN_CALLEES];
	size_t count;
};

static int width_of(const struct symbol *callee)
{
	return (int)MAX(strlen(callee->name), WIDTH);
}

static void print_step(FILE *out, const struct columns *columns, const char *name,
		       const char *number, const struct training_step *step)
{
	fprintf(out, "%-14s %7s  %*s", name, number, WIDTH, units_time(step_total(step)).text);
	for (u32 wait = 0; wait < STEP_WAITS; wait++)
		fprintf(out, "  %*s", WIDTH, units_time(step->waits[wait]).text);
	for (size_t i = 0; i < columns->count; i++)
		fprintf(out, "  %*s", width_of(columns->callees[i]),
			units_time(step_time_in(step, columns->callees[i])).text);
	if (step->is_outlier) {
		fprintf(out, "  ! %s",
			step->cause < STEP_WAITS ? wait_causes[step->cause] : "slow");
		print_function(out, " in ", step->slow_callee);
		print_function(out, ", loaded in ",
			       step->cause == STEP_DATA ? step->workers_in : NULL);
	}
	fputs(step->cut ? "  (cut)\n" : "\n", out);
}

/* The longest outliers first, and then the other steps in order. */
static int compare_for_limit(const void *a, const void *b)
{
	const struct training_step *x = *(const void *const *)a, *y = *(const void *const *)b;

	return COMPARE(y->is_outlier * step_total(y), x->is_outlier * step_total(x)) ?:
										       COMPARE(x, y);
}

/* Returns how many steps it printed. */
static size_t print_thread(FILE *out, const struct columns *columns, const struct stepper *thread,
			   size_t limit)
{
	AUTO_FREE char *name = name_of(thread);
	AUTO_FREE const void **ranked = must_allocate(thread->count * sizeof(*ranked));
	size_t shown = MIN(limit, thread->count);

	for (size_t i = 0; i < thread->count; i++)
		ranked[i] = &thread->steps[i];
	qsort((void *)ranked, thread->count, sizeof(*ranked), compare_for_limit);
	print_step(out, columns, name, "median", &thread->usual);
	for (size_t i = 0; i < thread->count; i++) {
		const void *step = &thread->steps[i];

		if (compare_for_limit((const void *)&step, (const void *)&ranked[shown - 1]) <= 0)
			print_step(out, columns, name, units_number(i + 1).text, step);
	}
	return shown;
}

static void print_titles(FILE *out, const struct columns *columns, const struct report_style *style)
{
	AUTO_FREE char *titles = must_format("%-14s %7s  %9s  %9s  %9s  %9s  %9s", "", "STEP",
					     "TOTAL", "DATA", "RANKS", "GC", "WAITS");

	for (size_t i = 0; i < columns->count; i++)
		free(TAKE(titles, must_format("%s  %*s", titles, width_of(columns->callees[i]),
					      columns->callees[i]->name)));
	utf8_replace_controls(titles, false);
	report_print_title_line(out, style, titles, "");
}

void steps_print(FILE *out, const struct profile *profile, const struct steps *steps,
		 const struct report_style *style)
{
	AUTO_FREE char *omissions = table_omissions(profile);
	struct columns columns;
	size_t threads = 0, printed = 0;

	if (!steps->count) {
		fputs("--steps matched no call. Check it against the names in a report\n", out);
		return;
	}
	columns.count = choose_callees(steps, columns.callees);
	print_findings(out, steps);
	fputs(omissions, out);
	print_titles(out, &columns, style);
	FOR_EACH_STEPPER(thread, steps)
		threads += !!thread->count;
	FOR_EACH_STEPPER(thread, steps) {
		if (thread->count)
			printed += print_thread(
				out, &columns, thread,
				style->limit ? MAX(style->limit / MAX(threads, 1), 1) : MOST_STEPS);
	}
	report_print_rest(out, printed, steps->count);
}

static void put_function(struct json_writer *json, const char *key, const struct symbol *symbol,
			 const u64 *time)
{
	if (!symbol) {
		json_put(json, key, "null");
		return;
	}
	json_open(json, key, '{');
	report_put_symbol(json, symbol);
	if (time)
		json_put_number(json, "total_ns", *time);
	json_close(json, '}');
}

void steps_put_ranks(struct json_writer *json, const struct steps *steps)
{
	const struct stepper *slowest = ranks_slowest(steps);

	json_open(json, "ranks", '[');
	FOR_EACH_STEPPER(rank, steps) {
		if (!rank->is_rank)
			continue;
		json_open(json, NULL, '{');
		json_put_number(json, "rank", rank->rank);
		json_put_number(json, "pid", rank->info.process->pid);
		json_put_number(json, "waiting_ns", ranks_wait(steps, rank));
		json_put(json, "is_waited_for", rank == slowest ? "true" : "false");
		if (steps->of)
			put_function(json, "longer_in",
				     rank == slowest ? ranks_slow_callee(steps, rank) : NULL, NULL);
		json_close(json, '}');
	}
	json_close(json, ']');
}

static void put_step(struct json_writer *json, const struct stepper *thread, size_t index,
		     u64 first)
{
	const struct training_step *step = &thread->steps[index];

	json_open(json, NULL, '{');
	json_put_number(json, "number", index + 1);
	json_put_number(json, "pid", thread->info.process->pid);
	json_put_number(json, "tid", thread->info.tid);
	if (thread->role)
		json_put_string(json, "role", thread->role);
	json_put_number(json, "start_ns", step->start - MIN(first, step->start));
	json_put_number(json, "total_ns", step_total(step));
	json_put_number(json, "call_ns", step->end - step->call);
	for (u32 wait = 0; wait < STEP_WAITS; wait++) {
		AUTO_FREE char *key = must_format("%s_ns", wait_names[wait]);

		json_put_number(json, key, step->waits[wait]);
	}
	json_open(json, "callees", '[');
	for (size_t i = 0; i < STEP_CALLEES && step->callees[i].symbol; i++)
		put_function(json, NULL, step->callees[i].symbol, &step->callees[i].time);
	json_close(json, ']');
	json_put(json, "cut", step->cut ? "true" : "false");
	json_put(json, "outlier", step->is_outlier ? "true" : "false");
	if (step->is_outlier && step->cause < STEP_WAITS)
		json_put_string(json, "cause", wait_names[step->cause]);
	else
		json_put(json, "cause", "null");
	put_function(json, "slow_in", step->slow_callee, NULL);
	put_function(json, "loaded_in", step->workers_in, NULL);
	json_close(json, '}');
}

void steps_print_json(FILE *out, const struct steps *steps, const struct report_style *style,
		      u64 first)
{
	struct json_writer json = { out };
	size_t left = report_shown(style, steps->count);

	json_open(&json, NULL, '{');
	json_put(&json, "incomplete", style->incomplete || steps->is_full ? "true" : "false");
	steps_put_ranks(&json, steps);
	json_open(&json, "steps", '[');
	FOR_EACH_STEPPER(thread, steps) {
		for (size_t i = 0; i < thread->count && left; i++, left--)
			put_step(&json, thread, i, first);
	}
	json_close(&json, ']');
	json_close(&json, '}');
}

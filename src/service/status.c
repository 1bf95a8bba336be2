#include "service/status.h"

#include <string.h>

#include "base/cleanup.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/system.h"

struct figure {
	const char *field, *metric, *help;
	u64 value;
};

#define RULE_FIGURES 17
#define DAEMON_FIGURES 7
#define BACKLOG_FIGURES 3

struct figures {
	struct figure each[RULE_FIGURES];
};

static struct figures of_job(const struct job *job)
{
	struct job_counts counts = job_total_counts(job);

	return (struct figures){ {
		{ "processes", "processes", "Pythons being traced.", job->processes },
		{ "events", "events_total", "Entries and returns that reached the recorder.",
		  counts.events },
		{ "calls", "calls_total", "Calls written to files.", counts.calls },
		{ "lost_events", "lost_events_total",
		  "Calls dropped because the recorder fell behind.", counts.lost_events },
		{ "samples", "samples_total", "Samples written to files.", counts.samples },
		{ "lost_samples", "lost_samples_total", "Samples dropped likewise.",
		  counts.lost_samples },
		{ "lost_records", "lost_records_total", "Other events dropped likewise.",
		  counts.lost_records },
		{ "overhead_ns", "overhead_seconds_total",
		  "Estimated time that tracing cost the processes.", counts.overhead },
		{ "pauses", "pauses_total", "Pauses to keep within max-overhead.", counts.pauses },
		{ "triggers", "triggers_total", "Calls that fired a trigger.", counts.triggers },
		{ "running_triggers", "running_triggers_total",
		  "Of those, the calls that fired it before they had ended.",
		  counts.running_triggers },
		{ "cut_triggers", "cut_triggers_total",
		  "Of those, the calls that were longer than recorded.", counts.cut_triggers },
		{ "traced_ns", "traced_seconds_total",
		  "Time to be recorded, summed over processes.", counts.traced_time },
		{ "missed_ns", "missed_seconds_total",
		  "Of that, the time when calls went unseen, as in a pause.", counts.missed_time },
		{ "files", "files_total", "Traces added to the spool.", job->files },
		{ "failures", "failures_total", "Captures that failed.", job->failures },
		{ "write_errors", "write_errors_total",
		  "Captures that failed for a full or faulty disk.", job->write_errors },
	} };
}

static double missed_share(const struct job *job)
{
	struct job_counts counts = job_total_counts(job);

	return (double)counts.missed_time / (double)MAX(counts.traced_time, 1);
}

static struct figures of_daemon(const struct daemon *daemon)
{
	const struct spool_totals *spool = &daemon->spool.totals;

	return (struct figures){ {
		{ "spool_files", "spool_files", "Traces in the spool.", spool->files },
		{ "spool_bytes", "spool_bytes", "Size of the spool.", spool->bytes },
		{ "unsent_files", "upload_backlog_files", "Traces that the store doesn't have.",
		  spool->backlogs->files },
		{ "unsent_bytes", "upload_backlog_bytes", "Size of those.",
		  spool->backlogs->bytes },
		{ "dropped_files", "dropped_files_total", "Traces deleted before they were sent.",
		  spool->dropped_files },
		{ "dropped_bytes", "dropped_bytes_total", "Size of those.", spool->dropped_bytes },
		{ "reload_failures", "reload_failures_total", "Reloads that were refused.",
		  daemon->reload_failures },
	} };
}

static struct figures of_backlog(const struct backlog *backlog)
{
	return (struct figures){ {
		{ "unsent_files", "export_backlog_files", "Traces that are yet to be exported.",
		  backlog->files },
		{ "unsent_bytes", "export_backlog_bytes", "Size of those.", backlog->bytes },
		{ "set_aside_files", "export_set_aside_files",
		  "Traces that were damaged, or that the store rejected.", backlog->set_aside },
	} };
}

static void add_figures(json_object *object, struct figures figures, size_t count)
{
	for (size_t i = 0; i < count; i++)
		json_add_number(object, figures.each[i].field, figures.each[i].value);
}

json_object *status_as_json(const struct daemon *daemon)
{
	json_object *root = json_object_new_object();

	json_add_string(root, "version", PROGRAM_VERSION);
	json_add_string(root, "host", daemon->config.daemon.host);
	json_add_string(root, "spool", daemon->spool.path);
	add_figures(root, of_daemon(daemon), DAEMON_FIGURES);

	json_object *destinations = json_add_array(root, "destinations");
	json_object *rules = json_add_array(root, "rules");

	for (size_t i = 1; i < daemon->spool.totals.destinations; i++) {
		const struct backlog *backlog = &daemon->spool.totals.backlogs[i];
		json_object *destination = json_append_object(destinations);

		json_add_string(destination, "name", backlog->destination);
		add_figures(destination, of_backlog(backlog), BACKLOG_FIGURES);
	}
	for (const struct job *job = daemon->jobs; job; job = job->next) {
		if (job->obsolete)
			continue;

		json_object *rule = json_append_object(rules);

		json_add_string(rule, "name", job->rule.name);
		json_add_string(rule, "mode", job->mode);
		json_add_string(rule, "state", job_state(job));
		json_add_string(rule, "error", job->error);
		add_figures(rule, of_job(job), RULE_FIGURES);
		json_object_object_add(rule, "missed_share",
				       json_object_new_double(missed_share(job)));
	}
	return root;
}

static void print_heading(FILE *out, const struct figure *figure)
{
	fprintf(out, "# HELP bpftrace_py_%s %s\n# TYPE bpftrace_py_%s %s\n", figure->metric,
		figure->help, figure->metric,
		strstr(figure->metric, "_total") ? "counter" : "gauge");
}

static void print_routes(FILE *out, const struct daemon *daemon)
{
	for (enum route_family family = 0; family < FAMILIES; family++) {
		bool has_heading = false;

		for (const struct job *job = daemon->jobs; job; job = job->next) {
			if (job->obsolete || !job->routes)
				continue;
			if (!TAKE(has_heading, true))
				route_metrics_print_heading(out, family);
			route_metrics_print(out, family, job->rule.name, job->routes);
		}
	}
}

static void print_backlogs(FILE *out, const struct spool_totals *spool)
{
	for (size_t figure = 0; figure < BACKLOG_FIGURES; figure++) {
		for (size_t i = 1; i < spool->destinations; i++) {
			struct figure own = of_backlog(&spool->backlogs[i]).each[figure];

			if (i == 1)
				print_heading(out, &own);
			fprintf(out, "bpftrace_py_%s{destination=\"%s\"} %llu\n", own.metric,
				spool->backlogs[i].destination, own.value);
		}
	}
}

static void print_metrics(FILE *out, const struct daemon *daemon)
{
	struct figures own = of_daemon(daemon), names = of_job(&(struct job){ 0 });

	for (size_t i = 0; i < DAEMON_FIGURES; i++) {
		print_heading(out, &own.each[i]);
		fprintf(out, "bpftrace_py_%s %llu\n", own.each[i].metric, own.each[i].value);
	}
	for (size_t i = 0; i < RULE_FIGURES; i++) {
		print_heading(out, &names.each[i]);
		for (const struct job *job = daemon->jobs; job; job = job->next) {
			u64 value = of_job(job).each[i].value;

			if (job->obsolete)
				continue;
			fprintf(out, "bpftrace_py_%s{rule=\"%s\"} ", names.each[i].metric,
				job->rule.name);
			if (strstr(names.each[i].metric, "_seconds"))
				fprintf(out, "%.6f\n", (double)value / NS_PER_S);
			else
				fprintf(out, "%llu\n", value);
		}
	}
	print_heading(
		out,
		&(struct figure){
			.metric = "missed_ratio",
			.help = "The share of the time that was missed, since the rule was loaded." });
	for (const struct job *job = daemon->jobs; job; job = job->next) {
		if (!job->obsolete)
			fprintf(out, "bpftrace_py_missed_ratio{rule=\"%s\"} %.6f\n", job->rule.name,
				missed_share(job));
	}
}

/* node_exporter must never see half of the file, and reads only names that end in .prom. */
int status_write_metrics(const struct daemon *daemon)
{
	const char *path = daemon->config.daemon.metrics;
	AUTO_FREE char *temporary = must_format("%s.new", path);

	unlink(temporary); /* the folder may be another user's, who could leave a link there */

	AUTO_FCLOSE FILE *out = fopen(temporary, "wxe");

	if (!out)
		return error_errno();
	print_metrics(out, daemon);
	print_backlogs(out, &daemon->spool.totals);
	print_routes(out, daemon);
	return fflush(out) || rename(temporary, path) < 0 ? error_errno() : 0;
}

/* bpftrace-py export and metrics */
#include <signal.h>
#include <string.h>

#include "base/cleanup.h"
#include "cli/subcommands.h"
#include "clickhouse/schema.h"
#include "clickhouse/store.h"
#include "export/metrics_server.h"
#include "export/sender.h"

static int refuse(const char *fault)
{
	say("%s. See bpftrace-py export --help", fault);
	return EXIT_USAGE;
}

static void take_environment(struct export_options *export)
{
	const char *clickhouse = getenv("CLICKHOUSE_URL");

	if (export->otlp || export->clickhouse)
		return;
	export->otlp = otlp_store_default_url();
	export->clickhouse = clickhouse && *clickhouse ? clickhouse : NULL;
}

static int print_ddl(const struct export_options *export)
{
	AUTO_FREE char *database = clickhouse_database_of(export->clickhouse ?: "");

	if (!database || !clickhouse_is_identifier(export->cluster))
		return refuse(
			"the names of a cluster and a database are of letters, digits and underscores");
	schema_print_for_cluster(stdout, database, export->cluster, export->retention);
	return fflush(stdout) ? EXIT_FAILURE : EXIT_SUCCESS;
}

static int send_files(const struct options *options, struct store *store, struct error *error)
{
	CLEANUP(inputs_clear) struct inputs inputs = { 0 };

	for (int i = 0; i < options->operand_count; i++)
		inputs_add(&inputs, options->operands[i], true, error);
	if (!inputs.count)
		return error_set(
			error, -ENOENT,
			"there is no trace to export. Name files, or folders with some that end in .pftrace");

	int set_aside = sender_send_all(store, &inputs, error);

	if (set_aside >= 0 && !options->quiet)
		say("exported %s, as %s",
		    units_count(inputs.count + inputs.skipped_count - set_aside, "trace", "traces")
			    .text,
		    options->export.otlp ? units_count(store->items, "request", "requests").text :
					   units_count(store->items, "new row", "new rows").text);
	return set_aside > 0 ? EXIT_FAILURE : set_aside;
}

static void store_close(struct store **store)
{
	if (*store)
		(*store)->close(*store);
}

int export_main(struct options *options, struct error *error)
{
	struct export_options *export = &options->export;
	CLEANUP(store_close) struct store *store = NULL;

	take_environment(export);
	if (export->cluster)
		return print_ddl(export);
	if (!export->otlp == !export->clickhouse)
		return refuse("name one store, with --otlp or --clickhouse");
	if (export->follow ? options->operand_count != 1 : !options->operand_count)
		return refuse(export->follow ? "--follow takes one spool" :
					       "no trace to export. Name its file");
	if (export->otlp && export->retention)
		return refuse("--retention is only for --clickhouse");
	if ((export->otlp ? otlp_store_open : clickhouse_store_open)(&store, export, error) < 0) {
		say("%s", error->text);
		return EXIT_USAGE;
	}
	signal(SIGPIPE, SIG_IGN);
	return export->follow ? sender_follow(store, options->operands[0], error) :
				send_files(options, store, error);
}

int metrics_main(struct options *options, struct error *error)
{
	if (options->operand_count > 1)
		return refuse("metrics serves one file");
	return metrics_serve(options->operand_count ? options->operands[0] : DEFAULT_METRICS,
			     options->export.listen ?: DEFAULT_METRICS_ADDRESS, error);
}

/* A view, and then rows from ClickHouse, each after the number of its reader. All of it is OTLP's
 * too. */
#include <fcntl.h>

#include "base/json.h"
#include "clickhouse/readers.h"
#include "export/otlp_reply.h"
#include "formats/formats.h"
#include "fuzz.h"
#include "report/diff.h"
#include "report/requests.h"

static void print(FILE *out, struct profile *profile)
{
	u8 view = *(u8 *)profile->options.context;
	struct report_style style = { .tree = view & 8, .requests = view % 8 == 6 };

	if (view % 8 == 7)
		(view & 16 ? diff_print_json : diff_print)(out, profile, profile, &style);
	else if (style.requests)
		(view & 16 ? requests_print_json : requests_print)(out, profile, &style);
	else
		(view & 16 ? report_print_json : report_print)(out, profile, &style);
}

static struct profile *open_view(u8 *view, int fd)
{
	static const char *const names[] = { "t.folded", "t.svg", "t.html", "t.pprof", "t.csv" };

	if (*view % 8 < ARRAY_SIZE(names))
		return (struct profile *)format_open(format_of(names[*view % 8]),
						     (struct destination){ fd, true });
	return profile_new(
		&(struct destination){ fd, .shared = true },
		&(struct profile_options){
			.tree = true, .print = print, .context = view, .requests = true });
}

int LLVMFuzzerTestOneInput(const u8 *data, size_t size)
{
	static clickhouse_row_fn *const readers[] = {
		read_totals, read_symbol,	 read_function, read_stack,	read_route,
		read_usual,  read_request_count, read_request,	read_operation,
	};
	struct bytes rest = { data, size };
	u8 view = bytes_number(&rest, 1);
	struct otlp_reply reply = otlp_reply_parse(rest.at, rest.size, view & 1);

	REQUIRE(!pb_size(reply.message) ||
		(reply.message.at >= data &&
		 reply.message.at + pb_size(reply.message) <= data + size));

	AUTO_CLOSE int fd = open("/dev/null", O_WRONLY | O_CLOEXEC);
	CLEANUP(loaded_profile_clear) struct loaded_profile loaded = { open_view(&view, fd) };
	const struct profile_options *options = &loaded.profile->options;

	while (rest.size) {
		clickhouse_row_fn *reader = readers[bytes_number(&rest, 1) % ARRAY_SIZE(readers)];
		AUTO_FREE char *text = bytes_text(&rest);
		AUTO_JSON json_object *row = json_tokener_parse(text);

		if (json_object_is_type(row, json_type_object) &&
		    (options->tree || reader != read_stack))
			reader(&loaded, row);
	}
	loaded.profile->requests.routes_are_whole = true;
	loaded.profile->printer.sink.finish(&loaded.profile->printer.sink);
	return 0;
}

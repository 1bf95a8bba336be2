/* Each returns the status to exit with, or else a negative errno and an error to print. */
#pragma once

#include "config/options.h"

int top_main(struct options *options, struct error *error);
int list_main(struct options *options, struct error *error);
int dump_main(struct options *options, struct error *error);
int doctor_main(struct options *options, struct error *error);
int report_main(struct options *options, struct error *error);
int convert_main(struct options *options, struct error *error); /* and merge */
int view_main(struct options *options, struct error *error);
int export_main(struct options *options, struct error *error);
int metrics_main(struct options *options, struct error *error);
int daemon_main(struct options *options, struct error *error);
int ctl_main(struct options *options, struct error *error);

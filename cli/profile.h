/* --profile and --trace. Both functions do nothing unless the request has one of those. */
#pragma once

#include "commands.h"

void profile_start(const struct request *request, tilec_device *device);

/* Writes the table to standard error, and the trace to its file. */
void profile_finish(const struct request *request, tilec_device *device);

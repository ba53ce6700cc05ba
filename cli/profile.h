/* --profile and --trace. These functions do nothing unless the request has one of those. */
#pragma once

#include "commands.h"

/* Claims the trace's file, once any folder for results has been made. */
void profile_claim(const struct request *request);

void profile_start(const struct request *request, tilec_device *device);

/* Writes the table to standard error, and the trace to its file. */
void profile_finish(const struct request *request, tilec_device *device);

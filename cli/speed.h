/* The speeds in the report of `tilec selftest`. */
#pragma once

#include <stdbool.h>

/* Both take a device's own name, as tilec_device_describe gives it. */
bool is_real_gpu(const char *device);
void print_speeds(const char *device);

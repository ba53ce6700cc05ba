/* The sub-commands, and the parsed command line that main hands to them. */
#pragma once

#include <stdbool.h>
#include <tilec.h>

struct setting { /* NAME=VALUE */
    const char *name, *value;
};

/* An option that was not given is NULL or zero. */
struct request {
    const char **subjects; /* WHAT, the files to check or search, or the operations to test */
    size_t subject_count;
    struct setting *settings;
    size_t setting_count;
    const char *device, *out_folder, *target, *out_file, *ir_after;
    const char *tuning;
    double seconds, tolerance;
    const char *metric, *type, *truth;
    int32_t k, lists, probes, candidates;
    const char *trace;
    bool json, profile, embed, codes;
    tilec_compile_options compile;
};

/* Each returns the exit status, unless it fails on the spot. */
int command_devices(const struct request *request);
int command_run(const struct request *request);
int command_emit(const struct request *request);
int command_explain(const struct request *request);
int command_bench(const struct request *request);
int command_tune(const struct request *request);
int command_build(const struct request *request);
int command_search(const struct request *request);
int command_check(const struct request *request);
int command_selftest(const struct request *request);

/* tilec tune: searches a kernel's choices, and saves the best in a tuning file. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "call.h"
#include "claims.h"
#include "report.h"

static const char default_path[] = "tuning.txt";

struct tally {
    int passed, unfit, failed;
};

static int count_trial(void *user, const tilec_trial *trial) {
    struct tally *tally = user;
    tally->passed += trial->outcome == TILEC_TRIAL_PASSED;
    tally->unfit += trial->outcome == TILEC_TRIAL_UNFIT;
    tally->failed += trial->outcome == TILEC_TRIAL_FAILED;
    if (trial->outcome == TILEC_TRIAL_FAILED) {
        show_progress("");
        fprintf(stderr, "tilec: %s fails with %s: %s\n", trial->kernel, trial->choices,
                trial->reason);
    }
    char *line =
        allocate_text("%d tried, the best %s; %s %s", tally->passed + tally->unfit + tally->failed,
                      duration_text(trial->best_seconds).text, trial->kernel, trial->choices);
    show_progress(line);
    free(line);
    return 0;
}

static void print_result(const struct call *call, const struct tally *tally,
                         const tilec_tune_result *result, const char *path) {
    tilec_device_info device = {.size = sizeof device};
    must(tilec_device_describe(call->device, &device));
    printf("%s on %s (%s)", call_kernel_name(call), device.name, device.description);
    if (result->seconds_before > 0)
        printf(": %s, from %s", duration_text(result->seconds_after).text,
               duration_text(result->seconds_before).text);
    printf("\nCandidates: %d passed, %d did not fit, %d failed%s.\n", tally->passed, tally->unfit,
           tally->failed, result->complete ? "" : "; with more --seconds there are more to try");
    if (result->table)
        printf("Saved in %s, for --tuning and tilec_module_load_tuning:\n%s", path,
               strstr(result->table, "\n\n") + 2);
    else if (result->seconds_before > 0 || !tally->passed)
        puts("Nothing is saved: there is no choice to record.");
    else
        puts("Nothing is saved: this device's times say nothing about hardware.");
}

int command_tune(const struct request *request) {
    /* The search starts from the rows that the file has, if it has any yet. */
    struct request opening = *request;
    struct stat file;
    const char *path = request->tuning ? request->tuning : default_path;
    opening.tuning = stat(path, &file) == 0 && S_ISREG(file.st_mode) && file.st_size ? path : NULL;
    claim_output(path, "the tuning file");

    struct call call;
    call_open(&call, &opening);
    call_read_arguments(&call, request, true);
    call_add_outputs(&call, false);
    call_move_to_device(&call, request->device, NULL);

    struct tally tally = {0};
    tilec_tune_result result = {.size = sizeof result};
    tilec_tune_options options = {
        .size = sizeof options,
        .compile = &request->compile,
        .path = path,
        .seconds = request->seconds,
        .tolerance = request->tolerance,
        .progress = count_trial,
        .progress_user = &tally,
    };
    tilec_status status =
        tilec_tune(call.stream, call.kernel, call.args, call.arg_count, &options, &result);
    show_progress("");
    must(status);
    print_result(&call, &tally, &result, path);
    tilec_free(result.table);
    call_close(&call);
    return EXIT_SUCCESS;
}

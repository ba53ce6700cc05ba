/* sweep DEVICE SCENARIO MOST SEED: runs the scenario again and again, each time with another of its
 * allocations, system calls or driver calls failing. It tries at most MOST of each kind, which are
 * spread evenly from a place that SEED chooses, and prints how many.
 *
 * Either the scenario succeeds all the same, or a status and a message tell the cause and it
 * succeeds when it is run again. Its results are right, and nothing is left behind. */
#include "injection.h"
#include "scenarios.h"

#include <string.h>

static const char *const failure_names[] = {"allocation", "allocations from", "system call",
                                            "driver call"};

static struct {
    const char *device;
    enum failure failure;
    int number;
} now = {.number = -1};

void give_up(const char *file, int line, const char *condition) {
    fprintf(stderr, "%s:%d: not %s\nwith %s %d failing, and the last message: %s\n", file, line,
            condition, failure_names[now.failure], now.number, tilec_error());
    exit(EXIT_FAILURE);
}

static void check_the_report(tilec_status status) {
    switch (now.failure) {
    case ONE_ALLOCATION:
    case ALL_ALLOCATIONS:
        CHECK(status == TILEC_OUT_OF_MEMORY && strstr(tilec_error(), "memory"));
        break;
    case SYSTEM_CALL:
    case DRIVER_CALL:
        CHECK(status >= TILEC_OUT_OF_MEMORY && status <= TILEC_FILE_ERROR && *tilec_error());
        break;
    }
}

/* Once work may have been dropped, a Vulkan device takes no more. */
static bool is_lost(void) {
    return now.failure == DRIVER_CALL && strstr(tilec_error(), "queue has stopped");
}

static void run(const struct scenario *scenario, int number) {
    struct world world = {.name = now.device};
    now.number = number;
    if (scenario->needs_open_world) CHECK(world_open(&world) == TILEC_OK);
    injection_arm(now.failure, number);
    tilec_status status = scenario->run(&world);
    if (status != TILEC_OK) {
        CHECK(injection_disarm());
        check_the_report(status);
        tilec_stream_wait(world.stream); /* work that failed is reported here too, once */
        tilec_stream_wait(world.side);
        CHECK(scenario->run(&world) == TILEC_OK || is_lost());
    }
    world_close(&world);
    injection_disarm();
}

static void run_and_count(const struct scenario *scenario, int number) {
    struct holdings before = injection_holdings();
    run(scenario, number);
    struct holdings after = injection_holdings();
    CHECK(after.allocations == before.allocations);
    CHECK(after.mappings == before.mappings);
    CHECK(after.threads == before.threads);
    CHECK(after.files == before.files);
    CHECK(after.driver_objects == before.driver_objects);
    CHECK(after.driver_misuses == 0);
}

static void sweep(const struct scenario *scenario, enum failure failure, long most, long seed) {
    const int *numbers;
    now.failure = failure;
    run_and_count(scenario, CENSUS);
    int count = injection_census(&numbers), tried = 0;
    long step = count > most ? (count + most - 1) / most : 1;
    for (long i = seed % step; i < count; i += step, tried++) run_and_count(scenario, numbers[i]);
    printf("%s: %d of %d\n", failure_names[failure], tried, count);
}

int main(int argc, char **argv) {
    CHECK(argc == 5);
    now.device = argv[1];
    const struct scenario *scenario = scenarios;
    while (scenario->name && strcmp(scenario->name, argv[2]) != 0) scenario++;
    CHECK(scenario->name);

    run(scenario, -1); /* what the library keeps for ever, it makes now */
    if (strcmp(argv[2], "emit") != 0) injection_begin(now.device);
    for (int failure = 0; failure <= DRIVER_CALL; failure++)
        sweep(scenario, failure, strtol(argv[3], NULL, 10), strtol(argv[4], NULL, 10));
    return EXIT_SUCCESS;
}

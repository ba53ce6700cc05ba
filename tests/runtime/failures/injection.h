/* Makes one of the library's calls fail, and counts what the library holds. */
#pragma once

#include <limits.h>
#include <stdbool.h>

enum failure {
    ONE_ALLOCATION,
    ALL_ALLOCATIONS, /* from that one on */
    SYSTEM_CALL,     /* on files, threads and processes */
    DRIVER_CALL,     /* in the mock of CUDA or Vulkan, or in the Metal stand-in */
};

/* Finds the mock under a device that has been opened before, if there is one. */
void injection_begin(const char *device);

/* The call with this number, counted from now, will fail. */
void injection_arm(enum failure failure, int number);

/* Lets all calls succeed again, and tells whether one has failed. */
bool injection_disarm(void);

/* In between, a test can call the driver for itself. */
void injection_pause(void);
void injection_resume(void);
void *injection_symbol(const char *library, const char *name);

/* Armed with this number, no call fails, and a list is made of those that could. Of allocations
 * that come through the same few functions it has the first two: under ASan, each item of an arena
 * is an allocation. */
enum { CENSUS = INT_MAX };
int injection_census(const int **numbers);

struct holdings {
    long allocations, mappings, threads, files, driver_objects, driver_misuses;
};
struct holdings injection_holdings(void);

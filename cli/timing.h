/* Times warm launches with the device's own clock, for about a third of a second. */
#pragma once

#include "call.h"

struct timing {
    int launches;
    double median, fastest;
};

struct timing time_call(const struct call *call, const struct request *request);

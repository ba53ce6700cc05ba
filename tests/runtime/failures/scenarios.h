/* Uses of the C interface, which between them reach each part of the runtime.
 *
 * A scenario returns the first status that is not TILEC_OK. Run again in the same world, it goes on
 * with the objects that it has made, so that they are seen to work after a failure. */
#pragma once

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <tilec_ops.h>

#define CHECK(condition) ((condition) ? (void)0 : give_up(__FILE__, __LINE__, #condition))
_Noreturn void give_up(const char *file, int line, const char *condition);

/* All starts as zero but the name. */
struct world {
    const char *name; /* of a device, or of the target to emit for */
    tilec_device *device, *host;
    tilec_stream *stream, *side;
    tilec_module *module, *loaded;
    tilec_kernel *scale;
    tilec_tensor x, y, ids, base;
    tilec_event *start, *end;
    tilec_graph *graph;
    tilec_profile *profile;
    tilec_bundle *bundle;
    int lines;
};

/* Opens the device, with a stream, a module and two tensors. */
tilec_status world_open(struct world *world);
void world_close(struct world *world);

struct scenario {
    const char *name;
    tilec_status (*run)(struct world *world);
    bool needs_open_world;
};

/* The last has no name. They use files in the working folder. */
extern const struct scenario scenarios[];

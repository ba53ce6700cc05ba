/* What a launcher must know about emit_ptx's code. It has one entry, named by the prefix and the
 * plan's name, for a one-dimensional grid of groups of plan->threads. Its parameters are the plan's
 * tensors, params and boxes, and its shared memory is all dynamic. */
#pragma once

#define PTX_ENTRY_PREFIX "tilec_"

enum {
    PTX_PARAMETER_BYTES = 4096, /* in all; a kernel that needs more is refused */
    PTX_TENSOR_MAP_BYTES = 128, /* a box is passed as a tensor map, by value */
    PTX_TENSOR_MAP_ALIGNMENT = 64,
};

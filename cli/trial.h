/* One launch of a library operation on a device and on the reference, with the same inputs. */
#pragma once

#include <tilec.h>

struct site {
    tilec_device *device;
    tilec_stream *stream;
};

/* `inputs` is words of these forms:
 *
 *   NAME=2x64          a tensor of normal values, of the trial's type; 2x64' is column-major
 *   NAME=2x64:i32<9    a tensor of that type, of whole numbers below 9, which repeat only after 9
 *   NAME=7             for a parameter that is no tensor, as on the command line
 *   *=2x64             each other tensor that the operation needs; it has the last axes, if fewer
 *   ?=2x64             the same for its optional inputs
 *
 * An output needs a word only if nothing else decides its shape. */
struct trial {
    tilec_kernel *operation;
    const char *inputs;
    tilec_type type;
};

/* Returns NULL if the results agree, or else what went wrong, which the caller frees. */
char *trial_run(const struct trial *trial, struct site tested, struct site reference);

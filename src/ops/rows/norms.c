/* Normalisation along the last axis. */
#include "ops/core/declare.h"

/* `y = x / sqrt(mean(x x) + eps) weight`. With `residual`, x + residual takes the place of x, and
 * is also written to `total`. The weight may be left out. */
OPERATION(rms_norm, (IN(x, 'T', "...N"), IN(weight, 'W', "N", MAY_BE_NULL), OUT(y, 'U', "...N")),
          (REAL(eps, 1e-6), OPTIONAL_IN(residual, 'T', "...N"), OPTIONAL_OUT(total, 'T', "...N")),
          .batch_axes = 2, .in_place = true)

/* `y = (x - mean(x)) / sqrt(variance(x) + eps) weight + bias`. The weight may be left out. */
OPERATION(layer_norm, (IN(x, 'T', "...N"), IN(weight, 'W', "N", MAY_BE_NULL), OUT(y, 'U', "...N")),
          (OPTIONAL_IN(bias, 'W', "N"), REAL(eps, 1e-5)), .batch_axes = 2, .in_place = true)

/* `y = x / sqrt(sum(x x))`. It is right however tiny or huge the row is, and a row of zeros stays
 * zeros. */
OPERATION(l2_normalize, (IN(x, 'T', "...N"), OUT(y, 'T', "...N")), (), .batch_axes = 2,
          .in_place = true)

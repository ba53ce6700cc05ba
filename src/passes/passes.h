/* The passes that every lowering can use. */
#pragma once

#include "ir/ir.h"

/* Drops nodes, carried values and results that no effect depends on. Any level. */
void pass_prune(struct kernel *kernel);

/* Notes in the plan which stores may fill an `out` tensor. It needs the IR of the front end. */
void pass_cover(struct kernel *kernel);

/* Cuts or pads tiles whose extents are no powers of two. The passes above it take those too.
 */
void pass_cut(struct kernel *kernel);

/* Makes casts to bf16 that are only stored truncate, if the options allow that. */
void pass_truncate(struct kernel *kernel);

/* Makes sums and products of tiles f16 or bf16, where the target has pairs and the bits stay. */
void pass_narrow(struct kernel *kernel);

/* Adds products into their accumulators, so that x + dot(a, b, 0) becomes dot(a, b, x). */
void pass_accumulate(struct kernel *kernel);

/* Puts a mask made from `iota` under a scalar test, so that tiles which it leaves whole skip it. */
void pass_skip_masks(struct kernel *kernel);

/* Spells out the arithmetic that the hardware lacks, or has with other results at the edges, so
 * that emitters only print. Any level. Afterwards:
 *   - no exp, log, log2, sin, cos, tanh, erf, pow or float rem is left;
 *   - an integer div or rem has no divisor 0, nor -1 under the minimum;
 *   - a shift's count is below the width;
 *   - no cast has a bool side, and a cast from float to integer has its operand in range;
 *   - no cast is to f8e5m2 or from bf16;
 *   - a cast with a narrow float on one side has f32 on the other, and the target has it; a cast
 *     between a float and an integer has types of 32 or 64 bits;
 *   - a global_atomic is an integer one, or an add, min or max that the target has. */
void pass_expand(struct kernel *kernel);

/* For the CPU and `ref`. Runs the threads one after another, from each barrier to the next. It
 * leaves no thread operations but plain loads and stores of arrays, and gives those offsets. */
void pass_serialise(struct kernel *kernel);

/* What the emitters of SPIR-V and MSL both ask about thread IR. */
#pragma once

#include "ir/ir.h"

/* For each tensor, whether one thread's access to it may have to follow another's, so that barriers
 * must order them. */
const bool *shader_find_ordered(const struct kernel *kernel);

/* Whether a vector is made of one scalar. */
bool shader_is_fill(const struct node *vector);

/* Whether it is also the same in all lanes, as the one value that fills a matrix must be. */
bool shader_fills_matrix(const struct node *vector, bool opaque);

/* The model of time, which reads a kernel's tiles and its target's rates. */
#pragma once

#include "ir/ir.h"

/* For a kernel after the early passes, whose body it uses up. It lies in the job's kept arena. */
struct estimate cost_of(struct kernel *kernel);

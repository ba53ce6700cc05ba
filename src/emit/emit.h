/* The emitters print a lowered kernel. They may set the sizes in its plan. */
#pragma once

#include "ir/ir.h"

void emit_ptx(struct kernel *kernel, struct text *out);
void emit_spirv(struct kernel *kernel, struct text *out); /* words, in the host's byte order */
void emit_msl(struct kernel *kernel, struct text *out);
void emit_c(struct kernel *kernel, struct text *out);

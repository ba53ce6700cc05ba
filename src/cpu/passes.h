/* A CPU's passes, in order. Each pass's file says what it needs and what it leaves. */
#pragma once

#include "ir/ir.h"

void pass_widen(struct kernel *kernel); /* products get operands that the processor multiplies */
void pass_turn(struct kernel *kernel);  /* block formats are decoded with a row in each lane */
void pass_vectorise(struct kernel *kernel); /* tiles become loops over vectors */

/* The GPU lowering, in order. Each pass's file says what it needs and what it leaves. */
#pragma once

#include "ir/ir.h"

void pass_members(struct kernel *kernel); /* a thread kernel's spare threads and shared atomics */

/* The schedule: tile IR in, tile IR with threads' business spelled out. */
void pass_flip(struct kernel *kernel);       /* products of few or odd rows are transposed */
void pass_promote(struct kernel *kernel);    /* 8-bit products reach the tensor cores of f16 */
void pass_decode(struct kernel *kernel);     /* operands that are computed stay in registers */
void pass_stream(struct kernel *kernel);     /* a loop with no product has its loads copied ahead */
void pass_divide(struct kernel *kernel);     /* how many threads, and which unit for each product */
void pass_join(struct kernel *kernel);       /* the pieces of a product run as one batch */
void pass_split(struct kernel *kernel);      /* products too large for shared memory, along K */
void pass_flatten(struct kernel *kernel);    /* a nest of loops around a product becomes one */
void pass_order(struct kernel *kernel);      /* which group runs which program */
void pass_persist(struct kernel *kernel);    /* a group runs one program after another */
void pass_specialise(struct kernel *kernel); /* a producer feeds products by TMA copies */
void pass_pipeline(struct kernel *kernel);   /* other operands are loaded iterations ahead */
void pass_stage(struct kernel *kernel);      /* the rest go to shared memory when they are due */
void pass_tma_stores(struct kernel *kernel); /* products' results leave by TMA copies */

/* In place of all the others but `order`, where the device keeps tiles whole. */
void pass_whole(struct kernel *kernel);

void pass_lower(struct kernel *kernel);     /* tiles become each thread's registers */
void pass_pack(struct kernel *kernel);      /* arrays get their offsets */
void pass_tables(struct kernel *kernel);    /* constant tables go to shared memory */
void pass_barriers(struct kernel *kernel);  /* the hazards that remain get barriers */
void pass_batch(struct kernel *kernel);     /* loads move up beside each other */
void pass_addresses(struct kernel *kernel); /* their sums are regrouped by what changes */
void pass_liveness(struct kernel *kernel);  /* code that would spill is refused */
void pass_hoist(struct kernel *kernel);     /* what a loop does not change moves before it */
void pass_delay(struct kernel *kernel);
void pass_overlap(struct kernel *kernel); /* a product starts behind the next iteration's first */

/* Builds kernels node by node, for tests of the verifier and the simulator. */
#pragma once

#include "ir/build.h"

struct rig {
    struct job job;
    struct target target;
    struct kernel *kernel;
    struct builder builder, *b;
    struct call call; /* of one group, unless the test asks for more */
    int variant;      /* which form of its kernel the test wants */
};

typedef void rig_build(struct rig *r);

/* Both build and verify a kernel of thread IR, unless `build` sets another level. */
tilec_status rig_verify(const char *target, int threads, rig_build *build, int variant);
tilec_status rig_simulate(const char *target, int threads, rig_build *build, int variant);

/* Fails the test unless the status is this one, and the message has the words. */
#define assert_report(status, wanted, words) rig_check(status, wanted, words, __FILE__, __LINE__)
#define assert_clean(status) assert_report(status, TILEC_OK, "")
#define assert_fault(status, words) assert_report(status, TILEC_DEVICE_ERROR, words)
void rig_check(tilec_status status, tilec_status wanted, const char *words, const char *file,
               int line);

/* Later nodes come from this line of "rig.tile", from 1 to 9. */
void rig_line(struct rig *r, int line);

/* A row-major `inout` matrix on the test's own memory; and an array, after the earlier ones. */
int rig_tensor(struct rig *r, tilec_type elem, void *data, int rows, int columns, int pitch);
int rig_array(struct rig *r, tilec_type elem, int bytes);
int rig_mbarriers(struct rig *r, int count);

/* A value of thread IR with no operands: OP_THREAD, OP_GROUP, OP_SUBGROUP or OP_ELECT. */
struct node *rig_id(struct rig *r, enum op op);

/* Accesses at an i32 index in elements. A load takes `count` of them. */
struct node *rig_load(struct rig *r, int tensor, struct node *index, int count);
void rig_store(struct rig *r, int tensor, struct node *index, struct node *value);
struct node *rig_load_shared(struct rig *r, int array, struct node *index, int count);
void rig_store_shared(struct rig *r, int array, struct node *index, struct node *value);

/* Short forms, for a function with a rig named r. */
#define I32(value) ir_i32(r->b, value)
#define BINARY(op, x, y) ir_binary(r->b, OP_##op, x, y)
#define IMM(op, x, value) ir_binary_imm(r->b, OP_##op, x, (int64_t)(value))
#define AT(...) ((struct attrs){__VA_ARGS__})
#define DO(op) ir_effect(r->b, OP_##op, NO_ATTRS, NO_ARGS)
#define END() ir_end(r->b, NO_ARGS)

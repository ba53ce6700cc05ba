#include "rig.h"

#include "check.h"
#include "interp/interp.h"

#include <stddef.h>

static const struct source source = {"rig.tile", "1\n2\n3\n4\n5\n6\n7\n8\n9\n", 18};

struct request {
    struct rig rig;
    rig_build *build;
    int threads;
    bool simulate;
};

static void work(struct job *job, void *data) {
    struct request *request = data;
    struct rig *r = &request->rig;
    r->kernel = ir_new_kernel(job, &r->target, "rig", NULL);
    r->kernel->level = LEVEL_THREADS;
    r->kernel->plan->threads = request->threads;
    r->builder = ir_begin_body(r->kernel);
    r->b = &r->builder;
    request->build(r);
    ir_end_body(r->b);
    ir_verify(r->kernel, "the test");
    if (!request->simulate) return;
    tilec_status status = sim_run(sim_decode(job, r->kernel), &r->call);
    if (status != TILEC_OK) job_exit(job, status);
}

static tilec_status serve(const char *target, int variant, struct request *request) {
    struct rig *r = &request->rig;
    r->variant = variant;
    for (int axis = 0; axis < MAX_GRID_AXES; axis++) r->call.grid_count[axis] = 1;
    TRY(target_find(target, &r->target));
    tilec_status status = job_run(&r->job, work, request);
    job_free(&r->job);
    return status;
}

tilec_status rig_verify(const char *target, int threads, rig_build *build, int variant) {
    return serve(target, variant, &(struct request){.build = build, threads, false});
}

tilec_status rig_simulate(const char *target, int threads, rig_build *build, int variant) {
    return serve(target, variant, &(struct request){.build = build, threads, true});
}

void rig_check(tilec_status status, tilec_status wanted, const char *words, const char *file,
               int line) {
    const char *message = status == TILEC_OK ? "" : tilec_error();
    if (status == wanted && strstr(message, words)) return;
    fail_msg("%s:%d: wanted status %d with \"%s\", got %d with \"%s\"", file, line, wanted, words,
             status, message);
}

void rig_line(struct rig *r, int line) {
    struct place *place = NEW(&r->job.kept, struct place);
    *place = place_after(place_first(&source), 2 * (size_t)(line - 1));
    r->b->place = place;
}

int rig_tensor(struct rig *r, tilec_type elem, void *data, int rows, int columns, int pitch) {
    int index = r->call.count++;
    r->call.arguments[index] = (struct argument){
        .present = true,
        .view = {.type = elem, .rank = 2, .extents = {rows, columns}, .strides = {pitch, 1}},
        .address = (uintptr_t)data};
    return ir_add_tensor(r->kernel,
                         (struct tensor){arena_printf(&r->job.kept, "t%d", index), index, elem, 2,
                                         TILEC_PARAM_INOUT, .extents = {I32(rows), I32(columns)}});
}

int rig_array(struct rig *r, tilec_type elem, int bytes) {
    int offset = round_up(r->kernel->plan->shared_bytes, 1024);
    r->kernel->plan->shared_bytes = offset + bytes;
    return ir_add_array(r->kernel, (struct array){elem, bytes, 1024, .offset = offset});
}

int rig_mbarriers(struct rig *r, int count) {
    int array = rig_array(r, TILEC_U64, 8 * count);
    r->kernel->arrays.items[array].mbarriers = true;
    return array;
}

struct node *rig_id(struct rig *r, enum op op) {
    return ir_node(r->b, op, scalar_type(op == OP_ELECT ? TILEC_BOOL : TILEC_I32), NO_ATTRS,
                   NO_ARGS);
}

static struct node *global_offset(struct rig *r, int tensor, struct node *index) {
    int bytes = elem_bytes(r->kernel->tensors.items[tensor].elem);
    return ir_cast(r->b, TILEC_I64, IMM(MUL, index, bytes));
}

struct node *rig_load(struct rig *r, int tensor, struct node *index, int count) {
    struct node *zeros[16];
    for (int i = 0; i < count; i++)
        zeros[i] = ir_const(r->b, r->kernel->tensors.items[tensor].elem, 0);
    struct node *otherwise = ir_vector(r->b, count, zeros);
    return ir_node(r->b, OP_GLOBAL_LOAD, otherwise->type, AT(.tensor = (uint8_t)tensor),
                   ARGS(global_offset(r, tensor, index), ir_bool(r->b, true), otherwise));
}

void rig_store(struct rig *r, int tensor, struct node *index, struct node *value) {
    ir_effect(r->b, OP_GLOBAL_STORE, AT(.tensor = (uint8_t)tensor),
              ARGS(global_offset(r, tensor, index), ir_bool(r->b, true), value));
}

struct node *rig_load_shared(struct rig *r, int array, struct node *index, int count) {
    tilec_type elem = r->kernel->arrays.items[array].elem;
    return ir_node(r->b, OP_SHARED_LOAD, count > 1 ? vector_type(elem, count) : scalar_type(elem),
                   AT(.array = (int16_t)array), ARGS(IMM(MUL, index, elem_bytes(elem))));
}

void rig_store_shared(struct rig *r, int array, struct node *index, struct node *value) {
    ir_effect(r->b, OP_SHARED_STORE, AT(.array = (int16_t)array),
              ARGS(IMM(MUL, index, elem_bytes(value->type.elem)), ir_bool(r->b, true), value));
}

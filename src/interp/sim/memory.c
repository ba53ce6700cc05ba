/* Loads, stores, atomics and copies, with the hardware's rules for where they may point. */
#include "interp/memory.h"
#include "interp/sim/sim.h"

#include <inttypes.h>

enum { OFFSET, ACTIVE, VALUE }; /* among an access's operands */

static void to_register(const struct subgroup *s, int at, struct type type, int lane,
                        const void *memory) {
    int bytes = elem_bytes(type.elem);
    for (int i = 0, count = 1 << type.bits[0]; i < count; i++)
        lane_set(s, at, bytes, i, lane,
                 number_load(type.elem, (const char *)memory + (ptrdiff_t)i * bytes));
}

static void from_register(const struct subgroup *s, int at, struct type type, int lane,
                          void *memory) {
    int bytes = elem_bytes(type.elem);
    for (int i = 0, count = 1 << type.bits[0]; i < count; i++)
        number_store(type.elem, (char *)memory + (ptrdiff_t)i * bytes,
                     lane_get(s, at, bytes, i, lane));
}

/* ---- Shared memory ---- */

static int shared_address(const struct accessor *by, int64_t offset, int bytes) {
    const struct machine *m = by->subgroup->machine;
    const struct array *array = &m->kernel->arrays.items[by->access.array];
    int64_t address = array->offset + offset;
    bool inside = offset >= 0 && offset + bytes <= array->bytes &&
                  address + bytes <= m->kernel->plan->shared_bytes;
    if (!inside || address & (bytes - 1))
        sim_fault(m, by->access.node,
                  "%s: %s takes %d bytes at %" PRId64 " in shared%d, which has %d bytes at %d",
                  inside ? "misaligned access" : "out of bounds", sim_actor_text(m, by->actor),
                  bytes, offset, by->access.array, array->bytes, array->offset);
    return (int)address;
}

const uint8_t *sim_read_shared(const struct accessor *by, int64_t offset, int bytes) {
    int address = shared_address(by, offset, bytes);
    sim_note_shared_read(by, address, bytes);
    return by->subgroup->machine->shared + address;
}

uint8_t *sim_write_shared(const struct accessor *by, int64_t offset, int bytes) {
    int address = shared_address(by, offset, bytes);
    sim_note_shared_write(by, address, bytes);
    return by->subgroup->machine->shared + address;
}

int64_t sim_swizzled(const struct accessor *by, int64_t offset, int swizzle) {
    int64_t start = by->subgroup->machine->kernel->arrays.items[by->access.array].offset;
    return offset < 0 ? offset : swizzle_offset((uint32_t)(start + offset), swizzle) - start;
}

static int64_t shared_offset(const struct subgroup *s, const struct instruction *in, int lane) {
    return operand_i32(s, in, OFFSET, lane) + (int64_t)in->node->at.imm;
}

void sim_shared_load(struct subgroup *s, const struct instruction *in) {
    struct type type = in->node->type;
    int bytes = type_bytes(type);
    EACH_ACTIVE_LANE(lane, s, in) {
        struct accessor by = sim_accessor(s, in, ACCESSING, s->first_thread + lane);
        to_register(s, in->result, type, lane,
                    sim_read_shared(&by, shared_offset(s, in, lane), bytes));
    }
}

void sim_shared_store(struct subgroup *s, const struct instruction *in) {
    struct type type = in->node->args[VALUE]->type;
    int bytes = type_bytes(type);
    EACH_ACTIVE_LANE(lane, s, in) {
        if (!operand_i32(s, in, ACTIVE, lane)) continue;
        struct accessor by = sim_accessor(s, in, ACCESSING, s->first_thread + lane);
        from_register(s, in->operands[VALUE], type, lane,
                      sim_write_shared(&by, shared_offset(s, in, lane), bytes));
    }
}

void sim_shared_atomic(struct subgroup *s, const struct instruction *in) {
    const struct node *node = in->node;
    EACH_ACTIVE_LANE(lane, s, in) {
        uint64_t old = 0;
        if (operand_i32(s, in, ACTIVE, lane)) {
            struct accessor by = sim_accessor(s, in, ACCESSING, s->first_thread + lane);
            old = apply_atomic(node->at.atomic, node->type.elem,
                               sim_write_shared(&by, shared_offset(s, in, lane), 4),
                               lane_get(s, in->operands[VALUE], 4, 0, lane),
                               lane_get(s, in->operands[node->arg_count - 1], 4, 0, lane));
        }
        lane_set(s, in->result, 4, 0, lane, old);
    }
}

/* ---- Tensors ---- */

/* The `bytes` at an offset in the node's tensor. The first or last `slack` may lie outside it. */
static char *global_bytes(const struct subgroup *s, const struct node *node, int lane,
                          int64_t offset, int bytes, int alignment, int slack) {
    const struct machine *m = s->machine;
    const struct tensor *tensor = access_tensor(m->kernel, node);
    const struct argument *argument = &m->call->arguments[tensor->argument];
    int64_t span = m->spans[tensor->argument];
    bool inside = span && offset >= -slack && offset <= span + slack - bytes;
    if (!inside || (argument->address + (uint64_t)offset) & (uint64_t)(alignment - 1))
        sim_fault(m, node,
                  "%s: thread %d takes %d bytes at %" PRId64 " in '%s', which spans %" PRId64,
                  inside ? "misaligned access" : "out of bounds", s->first_thread + lane, bytes,
                  offset, tensor->name, span);
    return argument_start(argument) + offset;
}

/* An atomic may take the whole word around a narrow element. It changes no neighbour, but which of
 * them it is for cannot be told, so it stays out of the history. */
static char *global_access(struct subgroup *s, const struct instruction *in, int lane, int bytes) {
    const struct machine *m = s->machine;
    const struct node *node = in->node;
    int step = elem_bytes(access_tensor(m->kernel, node)->elem);
    int slack = node->op == OP_GLOBAL_ATOMIC ? bytes - step : 0;
    int64_t offset = (int64_t)(lane_get(s, in->operands[OFFSET], 8, 0, lane) + node->at.imm);
    char *memory = global_bytes(s, node, lane, offset, bytes, bytes, slack);
    if (m->code->watched[node->at.tensor] && !slack) {
        struct accessor by = sim_accessor(s, in, ACCESSING, s->first_thread + lane);
        for (int at = 0; at < bytes; at += step) sim_note_global(&by, memory + at);
    }
    return memory;
}

void sim_global_load(struct subgroup *s, const struct instruction *in) {
    struct type type = in->node->type;
    int bytes = type_bytes(type);
    memcpy(row(s, in->result), row(s, in->operands[VALUE]), register_bytes(s, type));
    EACH_ACTIVE_LANE(lane, s, in) {
        if (operand_i32(s, in, ACTIVE, lane))
            to_register(s, in->result, type, lane, global_access(s, in, lane, bytes));
    }
}

void sim_global_store(struct subgroup *s, const struct instruction *in) {
    struct type type = in->node->args[VALUE]->type;
    int bytes = type_bytes(type);
    EACH_ACTIVE_LANE(lane, s, in) {
        if (operand_i32(s, in, ACTIVE, lane))
            from_register(s, in->operands[VALUE], type, lane, global_access(s, in, lane, bytes));
    }
}

void sim_global_atomic(struct subgroup *s, const struct instruction *in) {
    const struct node *node = in->node;
    int bytes = elem_bytes(node->type.elem);
    EACH_ACTIVE_LANE(lane, s, in) {
        uint64_t old = 0;
        if (operand_i32(s, in, ACTIVE, lane))
            old = apply_atomic(node->at.atomic, node->type.elem, global_access(s, in, lane, bytes),
                               lane_get(s, in->operands[VALUE], bytes, 0, lane),
                               lane_get(s, in->operands[node->arg_count - 1], bytes, 0, lane));
        lane_set(s, in->result, bytes, 0, lane, old);
    }
}

void sim_copy(struct subgroup *s, const struct instruction *in) {
    EACH_ACTIVE_LANE(lane, s, in) {
        struct accessor by = sim_accessor(s, in, COPYING, s->first_thread + lane);
        int64_t source = (int64_t)lane_get(s, in->operands[1], 8, 0, lane);
        int bytes = operand_i32(s, in, 2, lane);
        if (bytes < 0 || bytes > CHUNK_BYTES)
            sim_fault(s->machine, in->node, "out of bounds: thread %d copies %d bytes of %d",
                      by.actor, bytes, CHUNK_BYTES);
        uint8_t *chunk = sim_write_shared(&by, shared_offset(s, in, lane), CHUNK_BYTES);
        memset(chunk, 0, CHUNK_BYTES);
        if (bytes)
            memcpy(chunk, global_bytes(s, in->node, lane, source, bytes, CHUNK_BYTES, 0),
                   (size_t)bytes);
        sim_start_background(&by);
    }
}

/* ---- Boxes ---- */

enum { MAX_BOX_SIDE = 256, BOX_ALIGNMENT = 128 };

struct transfer {
    const struct accessor *by;
    const struct box *box;
    const struct argument *argument;
    bool loads;
    int element_bytes; /* the tensor's */
    int32_t start[5];
    int64_t offset; /* of the next chunk in the array, before its swizzle */
};

static const char *broken_rule(const struct transfer *t) {
    const struct box *box = t->box;
    const tilec_tensor *view = &t->argument->view;
    const struct kernel *kernel = t->by->subgroup->machine->kernel;
    int row_bytes = box->sizes[0] * box->element_bytes;
    if ((kernel->arrays.items[t->by->access.array].offset + t->offset) % BOX_ALIGNMENT)
        return "its address in shared memory is not a multiple of 128";
    if ((int64_t)t->start[0] * box->element_bytes % CHUNK_BYTES)
        return "its start on the unit axis is not a multiple of 16 bytes";
    if (row_bytes % CHUNK_BYTES || (box->swizzle && box->swizzle != row_bytes))
        return "its rows are not a multiple of 16 bytes, or not as long as its swizzle";
    if (view->extents[box->axes[0]] * t->element_bytes % box->element_bytes)
        return "its tensor's rows are no whole number of its elements";
    if (t->argument->address % CHUNK_BYTES) return "its tensor is not aligned to 16 bytes";
    for (int i = 0; i < box->rank; i++) {
        int64_t extent = view->extents[box->axes[i]], stride = view->strides[box->axes[i]];
        if (box->sizes[i] < 1 || box->sizes[i] > MAX_BOX_SIDE) return "a side is not from 1 to 256";
        if (extent == 0) return "its tensor is empty";
        if (extent > 1 && (i ? stride * t->element_bytes % CHUNK_BYTES : stride != 1))
            return "its tensor's strides are not 1 and multiples of 16 bytes";
        if (!t->loads && t->start[i] < 0) return "a store starts at a negative coordinate";
    }
    return NULL;
}

/* `line` is the tensor's element 0 on the unit axis, or NULL for a row outside the tensor. */
static void transfer_row(struct transfer *t, char *line) {
    int64_t length = t->argument->view.extents[t->box->axes[0]] * t->element_bytes;
    int64_t at = (int64_t)t->start[0] * t->box->element_bytes;
    int64_t end = at + (int64_t)t->box->sizes[0] * t->box->element_bytes;
    for (; at < end; at += CHUNK_BYTES, t->offset += CHUNK_BYTES) {
        int64_t offset = sim_swizzled(t->by, t->offset, t->box->swizzle);
        int64_t left = line && at >= 0 && at < length ? length - at : 0;
        size_t inside = left < CHUNK_BYTES ? (size_t)left : CHUNK_BYTES;
        if (t->loads) {
            uint8_t *chunk = memset(sim_write_shared(t->by, offset, CHUNK_BYTES), 0, CHUNK_BYTES);
            if (inside) memcpy(chunk, line + at, inside);
        } else {
            const uint8_t *chunk = sim_read_shared(t->by, offset, CHUNK_BYTES);
            if (inside && !t->box->adds) memcpy(line + at, chunk, inside);
            for (size_t byte = 0; t->box->adds && byte < inside; byte += sizeof(float)) {
                uint32_t term;
                memcpy(&term, chunk + byte, sizeof term);
                apply_atomic(ATOMIC_ADD, TILEC_F32, line + at + byte, term, 0);
            }
        }
    }
}

static void transfer_rows(struct transfer *t, int side, char *corner) {
    if (side == 0) {
        transfer_row(t, corner);
        return;
    }
    const tilec_tensor *view = &t->argument->view;
    int axis = t->box->axes[side];
    for (int64_t at = t->start[side], end = at + t->box->sizes[side]; at < end; at++) {
        bool inside = corner && at >= 0 && at < view->extents[axis];
        transfer_rows(t, side - 1,
                      inside ? corner + at * view->strides[axis] * t->element_bytes : NULL);
    }
}

/* Returns the bytes in the box. */
static int transfer_box(const struct accessor *by, const struct instruction *in, int lane) {
    const struct subgroup *s = by->subgroup;
    const struct machine *m = s->machine;
    const struct box *box = &m->kernel->plan->boxes.items[in->node->at.imm];
    const struct argument *argument = &m->call->arguments[box->argument];
    int first = operand_i32(s, in, OFFSET, lane);
    struct transfer t = {by,
                         box,
                         argument,
                         in->node->op == OP_TMA_LOAD,
                         elem_bytes(argument->view.type),
                         .offset = first};
    for (int i = 0; i < box->rank; i++)
        t.start[i] = operand_i32(s, in, in->node->arg_count - box->rank + i, lane);
    const char *rule = broken_rule(&t);
    if (rule) sim_fault(m, in->node, "illegal TMA box in thread %d: %s", by->actor, rule);
    transfer_rows(&t, box->rank - 1, argument_start(argument));
    sim_start_background(by);
    return (int)(t.offset - first);
}

void sim_tma_load(struct subgroup *s, const struct instruction *in) {
    EACH_ACTIVE_LANE(lane, s, in) {
        struct accessor by = sim_begin_tma_load(s, in, lane);
        sim_end_tma_load(&by, transfer_box(&by, in, lane));
    }
}

void sim_tma_prefetch(struct subgroup *s, const struct instruction *in) { (void)s, (void)in; }

void sim_tma_store(struct subgroup *s, const struct instruction *in) {
    EACH_ACTIVE_LANE(lane, s, in) {
        struct accessor by = sim_accessor(s, in, TMA_STORING, s->first_thread + lane);
        transfer_box(&by, in, lane);
    }
}

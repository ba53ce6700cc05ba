/* Branches and loops. A subgroup goes through a block while any lane of the block's mask is set. */
#include "interp/sim/sim.h"

void sim_jump(struct subgroup *s, const struct instruction *in) {
    s->next = &s->machine->code->instructions.items[in->target];
}

/* The result gets the lanes in which the operand is true. */
static bool narrow(struct subgroup *s, const struct instruction *in) {
    const uint32_t *outer = row(s, in->mask), *condition = row(s, in->operands[0]);
    uint32_t *inner = row(s, in->result), any = 0;
    for (int lane = 0, width = s->width; lane < width; lane++)
        any |= inner[lane] = outer[lane] & condition[lane];
    return any;
}

void sim_if(struct subgroup *s, const struct instruction *in) {
    if (!narrow(s, in)) sim_jump(s, in);
}

void sim_else(struct subgroup *s, const struct instruction *in) {
    const uint32_t *outer = row(s, in->mask);
    uint32_t *inner = row(s, in->result), any = 0;
    for (int lane = 0, width = s->width; lane < width; lane++) any |= inner[lane] ^= outer[lane];
    if (!any) sim_jump(s, in);
}

void sim_while(struct subgroup *s, const struct instruction *in) {
    memcpy(row(s, in->result), row(s, in->mask), (size_t)s->width * sizeof(uint32_t));
}

void sim_test(struct subgroup *s, const struct instruction *in) {
    if (!narrow(s, in)) sim_jump(s, in);
}

enum { LOW, HIGH, STEP, COUNTER }; /* among a `for`'s operands */

static int64_t bound(const struct subgroup *s, int at, int bytes, int lane) {
    uint64_t bits = lane_get(s, at, bytes, 0, lane);
    return bytes == 8 ? (int64_t)bits : (int32_t)bits;
}

void sim_for(struct subgroup *s, const struct instruction *in) {
    int bytes = elem_bytes(in->node->args[LOW]->type.elem);
    uint32_t any = 0;
    for (int lane = 0; lane < s->width; lane++) {
        int64_t low = bound(s, in->operands[LOW], bytes, lane);
        bool enters = row(s, in->mask)[lane] && low < bound(s, in->operands[HIGH], bytes, lane);
        lane_set(s, in->operands[COUNTER], bytes, 0, lane, (uint64_t)low);
        any |= row(s, in->result)[lane] = enters;
    }
    if (!any) sim_jump(s, in);
}

void sim_next(struct subgroup *s, const struct instruction *in) {
    int bytes = elem_bytes(in->node->args[LOW]->type.elem);
    uint32_t any = 0;
    EACH_ACTIVE_LANE(lane, s, in) {
        uint64_t counter = (uint64_t)bound(s, in->operands[COUNTER], bytes, lane);
        uint64_t left = (uint64_t)bound(s, in->operands[HIGH], bytes, lane) - counter;
        uint64_t step = lane_get(s, in->operands[STEP], bytes, 0, lane);
        lane_set(s, in->operands[COUNTER], bytes, 0, lane, counter + step);
        any |= row(s, in->result)[lane] = step < left;
    }
    if (any) sim_jump(s, in);
}

void sim_role(struct subgroup *s, const struct instruction *in) {
    const struct attrs *at = &in->node->at;
    if (s->index < at->first || s->index >= at->first + at->count) sim_jump(s, in);
}

void sim_finish(struct subgroup *s, const struct instruction *in) {
    (void)in;
    s->state = FINISHED;
}

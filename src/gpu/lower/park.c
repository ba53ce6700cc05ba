/* Partial sums on their way from one group to another. Both run the same code, so the tile needs no
 * layout in memory: the threads' vectors simply lie side by side. */
#include "gpu/lower/lower.h"

enum { VECTOR = 4, WORD_BYTES = 4 };

struct lot {
    struct layout layout;
    struct node *offset; /* of this thread's first vector */
    struct attrs at;
};

static struct lot open_lot(struct lowering *l, const struct node *node) {
    struct builder *b = l->b;
    struct layout home = home_layout(l, node->args[0]);
    struct node *own = ir_binary_imm(b, OP_MUL, thread_number(b, OP_THREAD), VECTOR);
    struct node *word = ir_binary(b, OP_ADD, rewritten(&l->r, node->args[1]), own);
    return (struct lot){plain_registers(&home),
                        ir_binary_imm(b, OP_MUL, ir_cast(b, TILEC_I64, word), WORD_BYTES),
                        {.site = node->id, .tensor = node->at.tensor}};
}

static struct attrs vector_at(const struct lowering *l, const struct lot *lot, int reg) {
    struct attrs at = lot->at;
    at.imm = (uint64_t)reg * (uint64_t)l->kernel->workers * WORD_BYTES;
    return at;
}

void lower_park(struct lowering *l, struct node *park) {
    struct builder *b = l->b;
    struct lot lot = open_lot(l, park);
    struct tile sums = tile_in(l, park->args[0], &lot.layout);
    for (int reg = 0; reg < layout_count(&lot.layout); reg += VECTOR) {
        struct node *words[VECTOR];
        for (int i = 0; i < VECTOR; i++)
            words[i] = ir_bitcast(b, TILEC_U32, sums.registers[reg + i]);
        ir_effect(b, OP_GLOBAL_STORE, vector_at(l, &lot, reg),
                  ARGS(lot.offset, ir_bool(b, true), ir_vector(b, VECTOR, words)));
    }
}

struct tile lower_unpark(struct lowering *l, struct node *unpark) {
    struct builder *b = l->b;
    struct lot lot = open_lot(l, unpark);
    struct tile sums = new_tile(l, &lot.layout);
    struct node *zero = ir_const(b, TILEC_U32, 0),
                *pad = ir_vector(b, ARGS(zero, zero, zero, zero));
    for (int reg = 0; reg < layout_count(&lot.layout); reg += VECTOR) {
        struct node *words = ir_node(b, OP_GLOBAL_LOAD, pad->type, vector_at(l, &lot, reg),
                                     ARGS(lot.offset, ir_bool(b, true), pad));
        for (int i = 0; i < VECTOR; i++)
            sums.registers[reg + i] = ir_bitcast(b, unpark->type.elem, ir_extract(b, words, i));
    }
    return sums;
}

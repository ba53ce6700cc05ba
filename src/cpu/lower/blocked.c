/* A sum of terms that each hold a short product of words, as a quantised product is of its blocks.
 * It is made as a microkernel is: a few rows by a few vectors at a time, which share what they
 * read. */
#include "cpu/lower/lower.h"

enum { MOST_ROWS = 4, MOST_VECTORS = 4, MOST_STEPS_DOWN = 8 };

/* The OP_DOT_RUNS from which a tile is computed element by element, or NULL. */
static struct node *find_runs(const struct lowering *l, struct node *node, int steps) {
    if (!node->type.rank || value_of(l->sched, node)->stored || !steps) return NULL;
    if (node->op == OP_DOT_RUNS) return node;
    struct node *found = NULL;
    for (int i = 0;
         !found && (op_is(node->op, EACH) || node->op == OP_RESHAPE) && i < node->arg_count; i++)
        found = find_runs(l, node->args[i], steps - 1);
    return found;
}

/* The sweep has an axis of blocks, of the terms, and of the vectors' lanes. In a tile's index, a
 * block's rows and vectors come below the block. */
static struct view view_in_block(const struct sweep *s, struct type block, int row, int vector,
                                 bool of_result) {
    struct view view = view_of_whole(s->shape);
    int lanes = log2_of((uint64_t)s->l->lanes), terms = s->shape.bits[1];
    if (of_result) {
        int low = s->shape.bits[2];
        for (int bit = low; bit < MAX_TILE_BITS; bit++)
            view.bits[bit] =
                (int8_t)(bit + terms < MAX_TILE_BITS ? view.bits[bit + terms] : ALWAYS_0);
        terms = 0;
    }
    view = view_with_bits(view, s->shape.bits[2] + terms, block.bits[0], row);
    return view_with_bits(view, lanes, block.bits[1], vector);
}

bool reduce_in_blocks(struct lowering *l, struct node *reduce) {
    struct builder *b = l->b;
    struct node *tile = reduce->args[0], *runs = find_runs(l, tile, MOST_STEPS_DOWN);
    struct type shape = tile->type;
    if (!runs || shape.rank != 3 || reduce->at.axis != 1 || reduce->at.combine != OP_ADD ||
        type_extent(shape, 2) < l->lanes)
        return false;
    int rows = min_int(type_extent(shape, 0), MOST_ROWS);
    int vectors = min_int(min_int(type_extent(shape, 2) / l->lanes, MOST_VECTORS),
                          l->kernel->target->vector_registers / 2 / rows);
    struct type block = {
        .rank = 2, .bits = {(uint8_t)log2_of((uint64_t)rows), (uint8_t)log2_of((uint64_t)vectors)}};
    shape.bits[0] -= block.bits[0], shape.bits[2] -= block.bits[1];

    const struct value *value = value_of(l->sched, reduce);
    struct backlog backlog = take_backlog(l, 1, 1);
    struct sweep s;
    sweep_begin(&s, l, shape, 2, -1);
    s.depth = 3, s.axes[0] = 2, s.axes[1] = 0, s.axes[2] = 1;
    struct node *needed = count_within(l, value->needed[0], type_extent(tile->type, 0));
    s.ends[0] = ir_binary_imm(b, OP_DIV, plus_imm(b, needed, rows - 1), rows);
    sweep_move(&s, 2);
    struct node *sums[MOST_ROWS * MOST_VECTORS];
    struct node *zero = in_all_lanes(l, ir_cast(b, tile->type.elem, ir_real(b, TILEC_F32, -0.0)));
    for (int i = 0; i < rows * vectors; i++) sums[i] = ir_variable(b, zero);

    /* All the products take each step together, and the terms then find them made. */
    sweep_move(&s, 3);
    int terms = type_extent(shape, 1), turns = terms * type_extent(shape, 2) / l->lanes;
    struct node *turn =
        plus(b, times(b, ir_binary_imm(b, OP_DIV, s.counters[2], l->lanes), terms), s.counters[1]);
    for (int step = 0; step < steps_of_run(runs); step++) {
        for (int i = 0; i < rows * vectors; i++)
            lower_dot_runs(&s, runs, view_in_block(&s, block, i / vectors, i % vectors, false),
                           step + 1);
        fetch_backlog(b, backlog, turn, turns, step, steps_of_run(runs));
    }
    for (int i = 0; i < rows * vectors; i++)
        ir_set(b, sums[i],
               sweep_add(&s, ir_get(b, sums[i]), tile,
                         view_in_block(&s, block, i / vectors, i % vectors, false)));
    sweep_move(&s, 2);
    for (int i = 0; i < rows * vectors; i++)
        write_buffer(&s, value->buffer, view_in_block(&s, block, i / vectors, i % vectors, true),
                     ir_get(b, sums[i]));
    sweep_end(&s);
    return true;
}

/* The microkernel of a product, which makes the result a block of registers at a time. One panel of
 * the right operands stays in the first-level cache while the rows of the left ones stream past it.
 *
 * A word of narrow numbers is multiplied as one element is, only by another instruction. */
#include "cpu/lower/lower.h"

/* A block of fewer than TALL rows goes twice as far between branches. */
enum { PART_DEPTH = 32, UNROLLED_STEPS = 2, TALL = 8, MAX_ROWS = 12 };

struct microkernel {
    struct lowering *l;
    struct builder *b;
    struct product_call call;
    enum word_kind packing;
    int m, n, k;
    int64_t size; /* of an element */
    struct blocking blocking;
    struct type factors, sums; /* of a vector */
    bool adds;                 /* c starts as something other than zeros */
    int fetcher_count;
    struct fetcher fetchers[2];
};

/* ---- What both kinds share ---- */

static struct node *count_steps(struct builder *b, struct node *length, int step) {
    return ir_binary_imm(b, OP_DIV, plus_imm(b, length, step - 1), step);
}

/* What the next call needs is fetched evenly during this one. */
static void spread_fetches(struct microkernel *p, int rows, int depth) {
    struct builder *b = p->b;
    struct node *parts = ir_binary(b, OP_MUL, p->call.count, count_steps(b, p->call.rows, rows));
    parts = ir_binary(b, OP_MUL, parts,
                      count_steps(b, p->call.columns, p->blocking.lanes * p->blocking.vectors));
    parts = ir_binary(b, OP_MUL, parts, count_steps(b, p->call.depth, depth));
    for (int side = 0; side < 2; side++)
        if (p->call.ahead[side].first)
            p->fetchers[p->fetcher_count++] = begin_fetching(b, p->call.ahead[side], parts);
}

/* Opens the loops over the pairs and over parts of their depth, and gives each operand's address.
 */
static void begin_depth(struct microkernel *p, struct node *m, struct node *n, int part,
                        struct node *operands[2]) {
    struct builder *b = p->b;
    struct node *pair =
        plus(b, p->call.pairs, times(b, begin_count(b, size_of(b, 0), p->call.count, 1), 16));
    for (int side = 0; side < 2; side++) {
        struct node *tile = read_memory(p->l, pair->type, plus_imm(b, pair, INT64_C(8) * side), 0);
        operands[side] = plus(b, tile, times(b, side ? n : m, p->k * p->size));
    }
    struct node *done = begin_count(b, size_of(b, 0), p->call.depth, part);
    operands[0] = plus(b, operands[0], times(b, done, p->size));
    operands[1] =
        plus(b, operands[1], times(b, done, p->size * p->blocking.lanes * p->blocking.vectors));
    for (int i = 0; i < p->fetcher_count; i++) fetch_part(b, &p->fetchers[i]);
}

static struct node *corner_of(struct microkernel *p, struct node *m, struct node *n) {
    struct builder *b = p->b;
    return plus(b, plus(b, p->call.c, times(b, n, p->size)), times(b, m, p->n * p->size));
}

/* ---- In vectors ---- */

static struct node *multiply_add(struct microkernel *p, struct node *x, struct node *y,
                                 struct node *sum) {
    struct builder *b = p->b;
    if (p->packing) return dot_words(b, p->packing, x, y, sum);
    if (!same_type(p->sums, lanes_of(p->l, TILEC_F32)))
        return ir_binary(b, OP_ADD, sum, ir_binary(b, OP_MUL, x, y));
    return ir_node(b, OP_FMA, p->sums, (struct attrs){.imm = ACCUMULATING}, ARGS(x, y, sum));
}

/* Mixed bytes are signed ones whose left side is 128 too large. One more row, of just that, finds
 * what to take off again. */
static void add_step(struct microkernel *p, struct node *sums[][2], int rows, struct node *x,
                     struct node *y) {
    struct builder *b = p->b;
    struct node *rights[2];
    for (int j = 0; j < p->blocking.vectors; j++)
        rights[j] =
            read_memory(p->l, p->factors, plus_imm(b, y, (int64_t)j * type_bytes(p->factors)), 0);
    for (int i = 0; i < rows + (p->packing == MIXED_BYTES); i++) {
        struct node *left = i < rows ? read_memory(p->l, scalar_type(p->factors.elem),
                                                   plus_imm(b, x, p->size * i * p->k), 0)
                                     : ir_const(b, TILEC_U32, 0x80808080);
        left = ir_broadcast(b, left, p->factors);
        for (int j = 0; j < p->blocking.vectors; j++)
            ir_set(b, sums[i][j], multiply_add(p, left, rights[j], ir_get(b, sums[i][j])));
    }
}

/* With i8mm, two steps and two rows go at once. The sums of those rows then hold the squares of the
 * first two columns, and of the last two. */
static bool goes_by_squares(const struct microkernel *p) {
    return p->packing == SIGNED_BYTES && p->l->kernel->target->square_dots && p->k > 1;
}

static struct node *permuted(struct builder *b, struct node *x, struct node *y,
                             const int32_t *lanes) {
    return ir_node(b, OP_PERMUTE, x->type, (struct attrs){.steps = lanes}, ARGS(x, y));
}

static void add_squares(struct microkernel *p, struct node *sums[][2], int rows, struct node *x,
                        struct node *y) {
    static const int32_t columns[2][4] = {{0, 4, 1, 5}, {2, 6, 3, 7}};
    struct builder *b = p->b;
    int vectors = p->blocking.vectors, width = type_bytes(p->factors);
    for (int i = 0; i < rows; i += 2) {
        struct node *halves[2], *steps[2];
        for (int row = 0; row < 2; row++)
            halves[row] = read_memory(p->l, lanes_of(p->l, TILEC_U16),
                                      plus_imm(b, x, p->size * (i + row) * p->k), 0);
        struct node *left = ir_node(b, OP_JOIN, p->factors, NO_ATTRS, 2, halves);
        for (int j = 0; j < vectors; j++) {
            for (int step = 0; step < 2; step++)
                steps[step] = read_memory(p->l, p->factors,
                                          plus_imm(b, y, (int64_t)(step * vectors + j) * width), 0);
            for (int half = 0; half < 2; half++) {
                struct node *right = permuted(b, steps[0], steps[1], columns[half]),
                            *sum = sums[i + half][j];
                ir_set(b, sum,
                       ir_node(b, OP_DOT_SQUARE, p->sums, NO_ATTRS,
                               ARGS(left, right, ir_get(b, sum))));
            }
        }
    }
}

static struct node *row_sums(struct microkernel *p, struct node *sums[][2], int i, int j) {
    static const int32_t rows[2][4] = {{0, 1, 4, 5}, {2, 3, 6, 7}};
    if (!goes_by_squares(p)) return ir_get(p->b, sums[i][j]);
    return permuted(p->b, ir_get(p->b, sums[i & ~1][j]), ir_get(p->b, sums[i | 1][j]), rows[i & 1]);
}

static void add_depth(struct microkernel *p, struct node *sums[][2], int rows, struct node *m,
                      struct node *n) {
    struct builder *b = p->b;
    int part = min_int(p->k, PART_DEPTH);
    int unrolled = min_int(p->k, p->blocking.rows < TALL ? 2 * UNROLLED_STEPS : UNROLLED_STEPS);
    int64_t across = p->size * p->blocking.lanes * p->blocking.vectors;
    struct node *operands[2];
    begin_depth(p, m, n, part, operands);
    struct node *rights = ir_variable(b, operands[1]);
    struct node *x =
        begin_count(b, operands[0], plus_imm(b, operands[0], part * p->size), unrolled * p->size);
    struct node *y = ir_get(b, rights);
    for (int step = 0; step < unrolled; step += 1 + goes_by_squares(p))
        (goes_by_squares(p) ? add_squares : add_step)(p, sums, rows, plus_imm(b, x, step * p->size),
                                                      plus_imm(b, y, step * across));
    ir_set(b, rights, plus_imm(b, y, unrolled * across));
    for (int open = 3; open > 0; open--) ir_end(b, NO_ARGS);
}

/* The sums start from zero and meet c at the end, by when its lines have been fetched. */
static void make_blocks(struct microkernel *p, struct node *n, int from, int to, int rows) {
    struct builder *b = p->b;
    if (from == to) return;
    int vectors = p->blocking.vectors, width = type_bytes(p->sums);
    struct node *m =
        begin_count(b, size_of(b, from), ir_binary_imm(b, OP_MIN, p->call.rows, to), rows);
    struct node *corner = corner_of(p, m, n), *sums[MAX_ROWS + 1][2] = {0};
    for (int i = 0; i <= rows; i++)
        for (int j = 0; j < vectors; j++)
            sums[i][j] = ir_variable(b, ir_broadcast(b, ir_const(b, p->sums.elem, 0), p->sums));
    for (int i = 0; p->adds && i < rows; i++)
        for (int at = 0; at < vectors * width; at += LINE_BYTES)
            prefetch(b, plus_imm(b, corner, p->size * i * p->n + at), 1);

    add_depth(p, sums, rows, m, n);
    for (int i = 0; i < rows; i++) {
        for (int j = 0; j < vectors; j++) {
            struct node *address = plus_imm(b, corner, p->size * i * p->n + (int64_t)j * width),
                        *sum = row_sums(p, sums, i, j);
            if (p->packing == MIXED_BYTES)
                sum = ir_binary(b, OP_SUB, sum, ir_get(b, sums[rows][j]));
            write_memory(b, address,
                         p->adds ? ir_binary(b, OP_ADD, read_memory(p->l, p->sums, address, 0), sum)
                                 : sum);
        }
    }
    ir_end(b, NO_ARGS);
}

static void multiply_in_vectors(struct microkernel *p) {
    const struct blocking *blocking = &p->blocking;
    spread_fetches(p, blocking->rows, PART_DEPTH);
    struct node *n = begin_count(p->b, size_of(p->b, 0), p->call.columns,
                                 (int64_t)blocking->lanes * blocking->vectors);
    int split = p->m - blocking->short_blocks * blocking->short_rows;
    make_blocks(p, n, 0, split, blocking->rows);
    make_blocks(p, n, split, p->m, blocking->short_rows);
    ir_end(p->b, NO_ARGS);
}

/* ---- With AMX: a block is up to 2 x 2 matrices, and each operand has two ---- */

enum { LEFT_MATRICES = 4, RIGHT_MATRICES = 6, ROW_BYTES = 4 * AMX_SIDE };

static void move_matrix(struct builder *b, enum op op, int matrix, struct node *address,
                        int64_t pitch) {
    ir_effect(b, op, (struct attrs){.first = (int16_t)matrix}, ARGS(address, size_of(b, pitch)));
}

static void move_sums(struct microkernel *p, enum op op, int count, struct node *corner) {
    for (int i = 0; i < count; i++) {
        int64_t offset = (int64_t)(i / 2 * p->n + i % 2) * ROW_BYTES;
        if (op == OP_AMX_ZERO)
            ir_effect(p->b, op, (struct attrs){.first = (int16_t)i}, NO_ARGS);
        else
            move_matrix(p->b, op, i, plus_imm(p->b, corner, offset), p->n * p->size);
    }
}

/* Each operand is loaded just before its first product, so that loads and products overlap. */
static void multiply_by_amx(struct microkernel *p) {
    struct builder *b = p->b;
    int rows = min_int(p->m, 2 * AMX_SIDE), count = 2 * rows / AMX_SIDE;
    spread_fetches(p, rows, AMX_SIDE);
    struct node *n = begin_count(b, size_of(b, 0), p->call.columns, INT64_C(2) * AMX_SIDE);
    struct node *m = begin_count(b, size_of(b, 0), p->call.rows, rows),
                *corner = corner_of(p, m, n), *operands[2];
    move_sums(p, p->adds ? OP_AMX_LOAD : OP_AMX_ZERO, count, corner);
    begin_depth(p, m, n, AMX_SIDE, operands);
    for (int i = 0; i < count; i++) {
        uint8_t left = (uint8_t)(LEFT_MATRICES + i / 2), right = (uint8_t)(RIGHT_MATRICES + i % 2);
        if (i % 2 == 0)
            move_matrix(b, OP_AMX_LOAD, left,
                        plus_imm(b, operands[0], (int64_t)i / 2 * p->k * ROW_BYTES),
                        p->k * p->size);
        if (i < 2)
            move_matrix(b, OP_AMX_LOAD, right, plus_imm(b, operands[1], (int64_t)i * ROW_BYTES),
                        INT64_C(2) * ROW_BYTES);
        ir_effect(b, OP_AMX_DOT,
                  (struct attrs){.imm = p->packing, .first = (int16_t)i, .split = {left, right}},
                  NO_ARGS);
    }
    ir_end(b, NO_ARGS), ir_end(b, NO_ARGS);
    move_sums(p, OP_AMX_STORE, count, corner);
    ir_end(b, NO_ARGS), ir_end(b, NO_ARGS);
}

/* ---- Either ---- */

/* Even what is constant is an operand: once it knows the depth, GCC spills the sums. */
static struct node_table pass_call(struct builder *b, struct product_call *call) {
    struct node **members[14] = {&call->c,    &call->pairs,   &call->count,
                                 &call->rows, &call->columns, &call->depth};
    struct node *operands[COUNT_OF(members)];
    int count = 6;
    for (struct fetch *fetch = call->ahead; fetch < call->ahead + 2; fetch++) {
        struct node **parts[] = {&fetch->first, &fetch->rows, &fetch->bytes, &fetch->pitch};
        for (int i = 0; fetch->first && i < COUNT_OF(parts); i++) members[count++] = parts[i];
    }
    for (int i = 0; i < count; i++) operands[i] = *members[i];
    struct node_table outer = begin_apart(b, count, operands);
    for (int i = 0; i < count; i++) *members[i] = operands[i];
    return outer;
}

void build_microkernel(struct lowering *l, const struct node *dot, struct product_call call) {
    const struct target *target = l->kernel->target;
    struct node_table outer = pass_call(l->b, &call);
    struct microkernel p = {l,
                            l->b,
                            call,
                            dot->at.imm,
                            type_extent(dot->type, 0),
                            type_extent(dot->type, 1),
                            type_extent(dot->args[0]->type, 1),
                            elem_bytes(dot->type.elem),
                            cpu_blocking(target, dot->type),
                            .adds = !ir_equals(dot->args[2], 0)};
    p.factors = vector_type(dot->args[0]->type.elem, p.blocking.lanes);
    p.sums = type_with(p.factors, dot->type.elem);
    if (p.packing && suits_amx(target, p.m, p.n, p.k))
        multiply_by_amx(&p);
    else
        multiply_in_vectors(&p);
    end_apart(l->b, outer);
}

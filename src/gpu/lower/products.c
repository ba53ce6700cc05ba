/* The three forms of `dot`: multiply-adds, a subgroup's matrix unit, and a warpgroup's. */
#include "gpu/lower/lower.h"

enum {
    USUAL_UNROLLED = 512,
    MOST_UNROLLED = 2048
}; /* multiply-adds in a turn of the loop over k */

/* The index in an operand of the element with a result's row or column, and this k. */
static uint32_t operand_index(const struct node *dot, int side, uint32_t result_index, int k) {
    struct type type = dot->args[side]->type;
    uint32_t own = (result_index & axis_mask(dot->type, side)) >> type_shift(dot->type, side);
    return own << type_shift(type, side) | (uint32_t)k << type_shift(type, 1 - side);
}

static int depth_of(const struct node *dot) { return type_extent(dot->args[0]->type, 1); }

/* A copy that may be changed. */
static struct tile initial_sums(struct lowering *l, struct node *dot) {
    struct layout layout = product_layout(l->kernel, dot);
    struct tile given = tile_in(l, dot->args[2], &layout);
    return move_tile(l, &given, &layout);
}

/* ---- Multiply-adds ---- */

static struct tile read_steps(struct lowering *l, struct node *dot, int side, struct node *k,
                              int steps) {
    struct shared_tile shared = shared_tile_of(l, dot->args[side]);
    uint32_t bases[MAX_TILE_BITS] = {0};
    int bits = dot->args[0]->type.bits[1];
    for (int bit = log2_of((uint64_t)steps); bit < bits; bit++)
        bases[bit] = operand_index(dot, side, 0, 1 << bit);
    shared.twist = offset_at_run_time(l->b, &shared, k, bases, bits, &shared.twist_mask);
    struct layout layout = operand_layout(l->kernel, dot, side, steps);
    return read_shared(l, &shared, &layout);
}

static struct node *pair_at(struct builder *b, const struct node *dot, int side,
                            const struct tile *tile, uint32_t index, int k) {
    return ir_vector(b, ARGS(tile_element(tile, operand_index(dot, side, index, k)),
                             tile_element(tile, operand_index(dot, side, index, k + 1))));
}

static void add_steps(struct lowering *l, struct node *dot, struct tile *sums, struct node *first,
                      int steps) {
    struct builder *b = l->b;
    tilec_type elem = dot->type.elem;
    struct tile left = read_steps(l, dot, 0, first, steps);
    struct tile right = read_steps(l, dot, 1, first, steps);
    bool in_pairs =
        b->kernel->target->f16_dots && dot->args[0]->type.elem == TILEC_F16 && steps > 1;
    for (int k = 0; k < steps; k += 1 + in_pairs) {
        for (int reg = 0; reg < layout_count(&sums->layout); reg++) {
            uint32_t index = layout_element(&sums->layout, reg);
            struct node **sum = &sums->registers[reg];
            if (in_pairs) {
                *sum = ir_node(b, OP_DOT_F16, (*sum)->type, NO_ATTRS,
                               ARGS(pair_at(b, dot, 0, &left, index, k),
                                    pair_at(b, dot, 1, &right, index, k), *sum));
                continue;
            }
            struct node *x = ir_cast(b, elem, tile_element(&left, operand_index(dot, 0, index, k)));
            struct node *y =
                ir_cast(b, elem, tile_element(&right, operand_index(dot, 1, index, k)));
            *sum = elem_is_float(elem) ? ir_fma(b, x, y, *sum)
                                       : ir_binary(b, OP_ADD, ir_binary(b, OP_MUL, x, y), *sum);
        }
    }
}

/* Adds the product over `depth` values of k from `first` on, a multiple of `depth`. */
typedef void product_part(struct lowering *l, struct node *dot, struct tile *sums,
                          struct node *first, int depth);

/* Runs a loop over k, `turn` values at a time, unless one turn is all. */
static struct tile multiply_in_turns(struct lowering *l, struct node *dot, int turn,
                                     product_part *add) {
    struct builder *b = l->b;
    struct tile sums = initial_sums(l, dot);
    if (turn >= depth_of(dot)) {
        add(l, dot, &sums, ir_i32(b, 0), depth_of(dot));
        return sums;
    }
    struct tile variables = make_variables(l, dot->type.elem, &sums.layout);
    set_variables(l, &variables, sums);
    ir_begin_for(b, ir_i32(b, 0), ir_i32(b, depth_of(dot)), ir_i32(b, turn), NO_ARGS);
    sums = get_variables(l, &variables);
    add(l, dot, &sums, b->block->args[0], turn);
    set_variables(l, &variables, sums);
    ir_end(b, NO_ARGS);
    return get_variables(l, &variables);
}

static int vector_steps(const struct node *dot) { return 16 / elem_bytes(dot->args[0]->type.elem); }

static void add_by_threads(struct lowering *l, struct node *dot, struct tile *sums,
                           struct node *first, int depth) {
    int steps = min_int(depth, vector_steps(dot));
    for (int k = 0; k < depth; k += steps)
        add_steps(l, dot, sums, ir_binary_imm(l->b, OP_ADD, first, k), steps);
}

/* A turn reads one vector along k. With a large tile and registers to spare, a long one lets the
 * hardware's compiler read the next operands while it multiplies. */
static struct tile multiply_by_threads(struct lowering *l, struct node *dot) {
    const struct kernel *kernel = l->kernel;
    struct layout layout = product_layout(kernel, dot);
    int count = layout_count(&layout), turn = min_int(vector_steps(dot), USUAL_UNROLLED / count);
    if (count >= 64 && kernel->target->thread_registers > 128 && !kernel->lenient)
        turn = MOST_UNROLLED / count;
    if (target_has(kernel->target, HAS_SLOW_COMPILER)) turn = 1;
    return multiply_in_turns(l, dot, max_int(turn, 1), add_by_threads);
}

/* ---- A subgroup's unit ---- */

/* The offset in shared memory of the rows or columns that this thread's warpgroup has. */
static struct node *warpgroup_offset(struct lowering *l, const struct node *dot, int side,
                                     const struct shared_tile *shared) {
    struct layout layout = operand_layout(l->kernel, dot, side, 1);
    uint32_t *bases = layout.threads + lane_bits(l->kernel), unused = 0;
    for (int i = 0; 1 << i < dot->at.unit->subgroups; i++) bases[i] = 0;
    struct node *own = offset_at_run_time(l->b, shared, thread_number(l->b, OP_SUBGROUP), bases,
                                          layout.thread_bits - lane_bits(l->kernel), &unused);
    return ir_binary(l->b, OP_ADD, own, shared->base);
}

static const struct fragment *operand_fragment(const struct node *dot, int side) {
    return side ? &dot->at.unit->b : &dot->at.unit->a;
}

static struct tile load_fragments(struct lowering *l, struct node *dot, int side,
                                  const struct layout *layout, struct node *first) {
    struct shared_tile shared = shared_tile_of(l, dot->args[side]);
    const struct array *array = &l->kernel->arrays.items[shared.array];
    struct attrs at = {.unit = dot->at.unit,
                       .axis = (uint8_t)side,
                       .array = (int16_t)shared.array,
                       .count = (int16_t)array->pitch,
                       .transposed = element_offset(&shared, 1) == (uint32_t)shared.pitch};
    struct type type = packed_type(array->elem, 1 << operand_fragment(dot, side)->register_bits);
    struct node *offset =
        ir_binary(l->b, OP_ADD, warpgroup_offset(l, dot, side, &shared),
                  ir_binary_imm(l->b, OP_MUL, first,
                                element_offset(&shared, operand_index(dot, side, 0, 1))));
    struct tile tile = new_tile(l, layout);
    for (int reg = 0; reg < layout_count(layout); reg += type_count(type)) {
        at.imm = element_offset(&shared, layout_element(layout, reg));
        unpack_vector(l->b, ir_node(l->b, OP_FRAGMENT_LOAD, type, at, ARGS(offset)),
                      tile.registers + reg);
    }
    return tile;
}

/* Some instructions' worth of k, for all of this subgroup's rows or columns. Only fragments that
 * the unit loads itself can start from a `first` other than 0. */
static struct tile operand_step(struct lowering *l, struct node *dot, int side, struct node *first,
                                int k, int steps) {
    struct layout layout = operand_layout(l->kernel, dot, side, steps * dot->at.unit->k);
    struct index_map order = order_of_depth(dot, side);
    layout.origin = map_index(&order, operand_index(dot, side, 0, k));
    if (dot->at.unit->row_alignment && is_in_shared(dot->args[side]) && !dot->at.count)
        return load_fragments(l, dot, side, &layout, first);
    return tile_in(l, dot->args[side], &layout);
}

/* Where threads have runs, one vector from shared memory serves several instructions. */
static int steps_in_read(const struct node *dot, int side) {
    const struct matrix_unit *unit = dot->at.unit;
    int length = is_in_shared(dot->args[side]) ? min_int(dot->at.count, vector_steps(dot)) : 0;
    return min_int(max_int(length / depth_in_thread(unit), 1), depth_of(dot) / unit->k);
}

/* The fragment of a step that goes with the result's fragment at `index`. */
static struct node *fragment_of(struct lowering *l, const struct node *dot, int side,
                                const struct tile *step, uint32_t index, int k) {
    struct index_map order = order_of_depth(dot, side);
    int first =
        layout_register(&step->layout, map_index(&order, operand_index(dot, side, index, k)));
    return ir_vector(l->b, 1 << operand_fragment(dot, side)->register_bits,
                     step->registers + first);
}

static void add_by_subgroups(struct lowering *l, struct node *dot, struct tile *sums,
                             struct node *first, int depth) {
    const struct matrix_unit *unit = dot->at.unit;
    int count = 1 << unit->c.register_bits;
    struct tile operands[2];
    for (int k = 0; k < depth; k += unit->k) {
        for (int side = 0; side < 2; side++)
            if (k / unit->k % steps_in_read(dot, side) == 0)
                operands[side] = operand_step(l, dot, side, first, k, steps_in_read(dot, side));
        for (int reg = 0; reg < layout_count(&sums->layout); reg += count) {
            uint32_t index = layout_element(&sums->layout, reg);
            struct node *x = fragment_of(l, dot, 0, &operands[0], index, k);
            struct node *y = fragment_of(l, dot, 1, &operands[1], index, k);
            struct node *sum = ir_vector(l->b, count, sums->registers + reg);
            sum = ir_node(l->b, OP_MMA, sum->type, (struct attrs){.unit = unit}, ARGS(x, y, sum));
            unpack_vector(l->b, sum, sums->registers + reg);
        }
    }
}

static struct tile multiply_by_subgroups(struct lowering *l, struct node *dot) {
    bool rolled = target_has(l->kernel->target, HAS_SLOW_COMPILER) && dot->at.unit->row_alignment &&
                  is_in_shared(dot->args[0]);
    return multiply_in_turns(l, dot, rolled ? dot->at.unit->k : depth_of(dot), add_by_subgroups);
}

/* ---- A warpgroup's unit ---- */

/* An operand as a warpgroup reads it. */
struct warpgroup_operand {
    struct shared_operand form;
    struct index_map offsets;
    struct node *start; /* in shared memory, the offset of this warpgroup's rows or columns */
};

static struct warpgroup_operand describe_operand(struct lowering *l, struct node *dot, int side) {
    if (!is_in_shared(dot->args[side])) return (struct warpgroup_operand){.form.array = -1};
    struct shared_tile shared = shared_tile_of(l, dot->args[side]);
    const struct array *array = &l->kernel->arrays.items[shared.array];
    struct panels panels = array_panels(array);
    uint32_t along_k = map_index(&shared.offsets, operand_index(dot, side, 0, 1));
    struct shared_operand form = {shared.array, panels.swizzle, 8 * panels.row_bytes,
                                  panels.rows * panels.row_bytes,
                                  .transposed = along_k != (uint32_t)elem_bytes(array->elem)};
    return (struct warpgroup_operand){form, shared.offsets,
                                      warpgroup_offset(l, dot, side, &shared)};
}

/* For the results at `index`. */
static struct node *instruction_operand(struct lowering *l, struct node *dot, int side,
                                        const struct warpgroup_operand *operand, uint32_t index,
                                        int k) {
    if (operand->start)
        return ir_binary_imm(l->b, OP_ADD, operand->start,
                             map_index(&operand->offsets, operand_index(dot, side, index, k)));
    struct tile step = operand_step(l, dot, side, NULL, k, 1);
    return fragment_of(l, dot, side, &step, index, k);
}

/* The columns of one instruction. A loose unit's sums need registers beside the true ones. */
static int warpgroup_columns(const struct node *dot) {
    const struct matrix_unit *unit = dot->at.unit;
    return min_int(unit->max_n >> unit->loose, type_extent(dot->type, 1) >> dot->at.split[1]);
}

static int piece_size(const struct node *dot) {
    return warpgroup_columns(dot) / dot->at.unit->n << dot->at.unit->c.register_bits;
}

/* A variable for each instruction's piece of the result. */
struct tile make_warpgroup_variables(struct lowering *l, const struct node *dot) {
    struct layout layout = product_layout(l->kernel, dot);
    struct tile variables = new_tile(l, &layout);
    struct type type = vector_type(dot->type.elem, piece_size(dot));
    for (int reg = 0; reg < layout_count(&layout); reg += piece_size(dot))
        variables.registers[reg] = ir_node(l->b, OP_VARIABLE, type, NO_ATTRS, NO_ARGS);
    return variables;
}

/* Adds the instructions for the result's registers from `first` to `end` to the open batch. */
static void add_to_batch(struct lowering *l, struct node *dot, const struct tile *variables,
                         int first, int end, bool fresh) {
    struct arena *arena = &l->kernel->job->scratch;
    const struct warpgroup_operand operands[2] = {describe_operand(l, dot, 0),
                                                  describe_operand(l, dot, 1)};
    struct product *product = NEW(arena, struct product);
    *product = (struct product){warpgroup_columns(dot), operands[0].form, operands[1].form};
    for (int reg = first; reg < end; reg += piece_size(dot)) {
        uint32_t index = layout_element(&variables->layout, reg);
        for (int k = 0; k < depth_of(dot); k += dot->at.unit->k) {
            struct wgmma it = {
                dot, product, {variables->registers[reg], [3] = ir_bool(l->b, !fresh || k)}};
            for (int side = 0; side < 2; side++)
                it.args[1 + side] = instruction_operand(l, dot, side, &operands[side], index, k);
            LIST_PUSH(arena, l->batch, it);
        }
    }
}

/* Starts it, and waits until at most `running` batches are left. All registers are made before the
 * fence, and none is touched until the batch is over: anything else makes the hardware's compiler
 * run its instructions one by one. */
static void run_batch(struct lowering *l, const struct node *last, int running) {
    struct builder *b = l->b;
    ir_effect(b, OP_WGMMA_FENCE, NO_ATTRS, NO_ARGS);
    for (const struct wgmma *it = l->batch.items; it < l->batch.items + l->batch.count; it++)
        ir_effect(b, OP_WGMMA, (struct attrs){.unit = it->dot->at.unit, .product = it->product}, 4,
                  it->args);
    ir_effect(b, OP_WGMMA_COMMIT, (struct attrs){.start = last->at.start}, NO_ARGS);
    ir_effect(b, OP_WGMMA_WAIT, (struct attrs){.imm = (uint64_t)running}, NO_ARGS);
    l->batch.count = 0;
}

/* A loose unit starts each piece afresh, and the threads add it to the sums. */
static struct tile multiply_loosely(struct lowering *l, struct node *dot) {
    struct tile sums = initial_sums(l, dot), variables = make_warpgroup_variables(l, dot);
    for (int first = 0, size = piece_size(dot); first < layout_count(&sums.layout); first += size) {
        add_to_batch(l, dot, &variables, first, first + size, true);
        run_batch(l, dot, 0);
        struct node *piece = ir_get(l->b, variables.registers[first]),
                    **sum = sums.registers + first;
        for (int i = 0; i < size; i++)
            sum[i] = ir_equals(sum[i], 0)
                         ? ir_extract(l->b, piece, i)
                         : ir_binary(l->b, OP_ADD, sum[i], ir_extract(l->b, piece, i));
    }
    return sums;
}

static bool is_in_batch(const struct lowering *l, const struct node *sums) {
    for (int i = 0; i < l->batch.count; i++)
        if (l->batch.items[i].dot == sums) return true;
    return false;
}

/* A deferred product has its loop's variables, which may hold its sums already. */
static void multiply_by_warpgroups(struct lowering *l, struct node *dot) {
    struct tile *variables = &l->sums[chain_end(dot)->id];
    struct node *before = dot->args[2];
    bool is_there = is_in_batch(l, before) ||
                    (dot->at.start && l->sums[before->id].registers == variables->registers);
    bool fresh = !dot->at.start && ir_equals(before, 0);
    if (!variables->registers) *variables = make_warpgroup_variables(l, dot);
    if (!is_there && !fresh) set_variables(l, variables, initial_sums(l, dot));
    add_to_batch(l, dot, variables, 0, layout_count(&variables->layout), fresh);
    if (dot->at.joins) return;

    const struct node *first = l->batch.items[0].dot;
    run_batch(l, dot, dot->at.start != START_AND_WAIT);
    for (const struct node *it = first; !dot->at.start && it != dot->next; it = it->next)
        if (l->sums[it->id].registers) define(l, it, get_variables(l, &l->sums[it->id]));
}

void lower_dot(struct lowering *l, struct node *dot) {
    if (!dot->at.unit)
        define(l, dot, multiply_by_threads(l, dot));
    else if (!is_warpgroup_product(dot))
        define(l, dot, multiply_by_subgroups(l, dot));
    else if (dot->at.unit->loose)
        define(l, dot, multiply_loosely(l, dot));
    else
        multiply_by_warpgroups(l, dot);
}

/* The three forms of `dot`: multiply-adds, a subgroup's matrix unit, and a team's. */
#include "gpu/lower.h"

/* The most multiply-adds in one turn of the loop over k. */
enum { MAX_UNROLLED = 512 };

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

static void add_steps(struct lowering *l, struct node *dot, struct tile *sums, struct node *first,
                      int steps) {
    struct builder *b = l->b;
    tilec_type elem = dot->type.elem;
    struct tile left = read_steps(l, dot, 0, first, steps);
    struct tile right = read_steps(l, dot, 1, first, steps);
    for (int k = 0; k < steps; k++) {
        for (int reg = 0; reg < layout_count(&sums->layout); reg++) {
            uint32_t index = layout_element(&sums->layout, reg);
            struct node *x = ir_cast(b, elem, tile_element(&left, operand_index(dot, 0, index, k)));
            struct node *y =
                ir_cast(b, elem, tile_element(&right, operand_index(dot, 1, index, k)));
            struct node **sum = &sums->registers[reg];
            *sum = elem_is_float(elem) ? ir_fma(b, x, y, *sum)
                                       : ir_binary(b, OP_ADD, ir_binary(b, OP_MUL, x, y), *sum);
        }
    }
}

static struct tile multiply_by_threads(struct lowering *l, struct node *dot) {
    struct builder *b = l->b;
    struct tile sums = initial_sums(l, dot);
    int depth = depth_of(dot), steps = min_int(depth, 16 / elem_bytes(dot->args[0]->type.elem));
    steps = max_int(1, min_int(steps, MAX_UNROLLED / layout_count(&sums.layout)));
    if (steps == depth) {
        add_steps(l, dot, &sums, ir_i32(b, 0), steps);
        return sums;
    }
    struct tile variables = make_variables(l, dot->type.elem, &sums.layout);
    set_variables(l, &variables, sums);
    ir_begin_for(b, ir_i32(b, 0), ir_i32(b, depth), ir_i32(b, steps), NO_ARGS);
    sums = get_variables(l, &variables);
    add_steps(l, dot, &sums, b->block->args[0], steps);
    set_variables(l, &variables, sums);
    ir_end(b, NO_ARGS);
    return get_variables(l, &variables);
}

/* ---- A subgroup's unit ---- */

/* The offset in shared memory of the rows or columns that this thread's team has. */
static struct node *team_offset(struct lowering *l, const struct node *dot, int side,
                                const struct shared_tile *shared) {
    struct layout layout = operand_layout(l->kernel, dot, side, 1);
    uint32_t *bases = layout.threads + lane_bits(l->kernel), unused = 0;
    for (int i = 0; 1 << i < dot->at.unit->team; i++) bases[i] = 0;
    struct node *own = offset_at_run_time(l->b, shared, thread_number(l->b, OP_SUBGROUP), bases,
                                          layout.thread_bits - lane_bits(l->kernel), &unused);
    return ir_binary(l->b, OP_ADD, own, shared->base);
}

static const struct fragment *operand_fragment(const struct node *dot, int side) {
    return side ? &dot->at.unit->b : &dot->at.unit->a;
}

static struct tile load_fragments(struct lowering *l, struct node *dot, int side,
                                  const struct layout *layout) {
    struct shared_tile shared = shared_tile_of(l, dot->args[side]);
    const struct array *array = &l->kernel->arrays.items[shared.array];
    struct attrs at = {.unit = dot->at.unit,
                       .axis = (uint8_t)side,
                       .array = (int16_t)shared.array,
                       .count = (int16_t)array->pitch,
                       .transposed = element_offset(&shared, 1) == (uint32_t)shared.pitch};
    struct type type = packed_type(array->elem, 1 << operand_fragment(dot, side)->register_bits);
    struct node *offset = team_offset(l, dot, side, &shared);
    struct tile tile = new_tile(l, layout);
    for (int reg = 0; reg < layout_count(layout); reg += type_count(type)) {
        at.imm = element_offset(&shared, layout_element(layout, reg));
        unpack_vector(l->b, ir_node(l->b, OP_FRAGMENT_LOAD, type, at, ARGS(offset)),
                      tile.registers + reg);
    }
    return tile;
}

/* One instruction's worth of k, for all of this subgroup's rows or columns. */
static struct tile operand_step(struct lowering *l, struct node *dot, int side, int k) {
    struct layout layout = operand_layout(l->kernel, dot, side, dot->at.unit->k);
    layout.origin = operand_index(dot, side, 0, k);
    if (dot->at.unit->row_alignment && is_in_shared(dot->args[side]))
        return load_fragments(l, dot, side, &layout);
    return tile_in(l, dot->args[side], &layout);
}

/* The fragment of a step that goes with the result's fragment at `index`. */
static struct node *fragment_of(struct lowering *l, const struct node *dot, int side,
                                const struct tile *step, uint32_t index) {
    int first = layout_register(&step->layout, operand_index(dot, side, index, 0));
    return ir_vector(l->b, 1 << operand_fragment(dot, side)->register_bits,
                     step->registers + first);
}

static struct tile multiply_by_subgroups(struct lowering *l, struct node *dot) {
    const struct matrix_unit *unit = dot->at.unit;
    struct tile sums = initial_sums(l, dot);
    int count = 1 << unit->c.register_bits;
    for (int k = 0; k < depth_of(dot); k += unit->k) {
        struct tile left = operand_step(l, dot, 0, k), right = operand_step(l, dot, 1, k);
        for (int reg = 0; reg < layout_count(&sums.layout); reg += count) {
            uint32_t index = layout_element(&sums.layout, reg);
            struct node *x = fragment_of(l, dot, 0, &left, index);
            struct node *y = fragment_of(l, dot, 1, &right, index);
            struct node *sum = ir_vector(l->b, count, sums.registers + reg);
            sum = ir_node(l->b, OP_MMA, sum->type, (struct attrs){.unit = unit}, ARGS(x, y, sum));
            unpack_vector(l->b, sum, sums.registers + reg);
        }
    }
    return sums;
}

/* ---- A team's unit ---- */

/* An operand as a team reads it. */
struct team_operand {
    struct shared_operand form;
    struct index_map offsets;
    struct node *start; /* in shared memory, the offset of this team's rows or columns */
};

static struct team_operand describe_operand(struct lowering *l, struct node *dot, int side) {
    if (!is_in_shared(dot->args[side])) return (struct team_operand){.form.array = -1};
    struct shared_tile shared = shared_tile_of(l, dot->args[side]);
    const struct array *array = &l->kernel->arrays.items[shared.array];
    struct panels panels = array_panels(array);
    uint32_t along_k = map_index(&shared.offsets, operand_index(dot, side, 0, 1));
    struct shared_operand form = {shared.array, panels.swizzle, 8 * panels.row_bytes,
                                  panels.rows * panels.row_bytes,
                                  .transposed = along_k != (uint32_t)elem_bytes(array->elem)};
    return (struct team_operand){form, shared.offsets, team_offset(l, dot, side, &shared)};
}

/* Each instruction's two operands, for the results at `index`. */
static void gather_operands(struct lowering *l, struct node *dot,
                            const struct team_operand operands[2], uint32_t index,
                            struct node **args) {
    for (int k = 0; k < depth_of(dot); k += dot->at.unit->k) {
        for (int side = 0; side < 2; side++) {
            const struct team_operand *operand = &operands[side];
            if (operand->start) {
                uint32_t offset = map_index(&operand->offsets, operand_index(dot, side, index, k));
                *args++ = ir_binary_imm(l->b, OP_ADD, operand->start, offset);
            } else {
                struct tile step = operand_step(l, dot, side, k);
                *args++ = fragment_of(l, dot, side, &step, index);
            }
        }
    }
}

/* All registers are made before the fence, and none is touched until the wait: anything else makes
 * the hardware's compiler run the instructions one at a time. */
static struct tile multiply_by_teams(struct lowering *l, struct node *dot) {
    struct builder *b = l->b;
    struct arena *arena = &l->kernel->job->scratch;
    const struct matrix_unit *unit = dot->at.unit;
    const struct team_operand operands[2] = {describe_operand(l, dot, 0),
                                             describe_operand(l, dot, 1)};
    struct product *product = NEW(arena, struct product);
    int n = min_int(unit->max_n, type_extent(dot->type, 1) >> dot->at.split[1]);
    *product = (struct product){n, operands[0].form, operands[1].form};

    struct tile sums = initial_sums(l, dot);
    bool fresh = ir_equals(dot->args[2], 0);
    int count = n / unit->n << unit->c.register_bits, steps = depth_of(dot) / unit->k;
    int pieces = layout_count(&sums.layout) / count;
    struct node **variables = NEW_ARRAY(arena, struct node *, pieces);
    struct node **args = NEW_ARRAY(arena, struct node *, 2 * steps * pieces);
    for (int piece = 0, reg = 0; piece < pieces; piece++, reg += count) {
        gather_operands(l, dot, operands, layout_element(&sums.layout, reg),
                        &args[(ptrdiff_t)2 * steps * piece]);
        struct node *initial = ir_vector(b, count, sums.registers + reg);
        variables[piece] = fresh ? ir_node(b, OP_VARIABLE, initial->type, NO_ATTRS, NO_ARGS)
                                 : ir_variable(b, initial);
    }

    ir_effect(b, OP_TEAM_FENCE, NO_ATTRS, NO_ARGS);
    for (int i = 0; i < steps * pieces; i++, args += 2)
        ir_effect(b, OP_TEAM_MMA, (struct attrs){.unit = unit, .product = product},
                  ARGS(variables[i / steps], args[0], args[1], ir_bool(b, !fresh || i % steps)));
    ir_effect(b, OP_TEAM_COMMIT, NO_ATTRS, NO_ARGS);
    ir_effect(b, OP_TEAM_WAIT, NO_ATTRS, NO_ARGS);

    for (int piece = 0, reg = 0; piece < pieces; piece++, reg += count)
        unpack_vector(b, ir_get(b, variables[piece]), sums.registers + reg);
    return sums;
}

struct tile lower_dot(struct lowering *l, struct node *dot) {
    if (!dot->at.unit) return multiply_by_threads(l, dot);
    return is_team_product(dot) ? multiply_by_teams(l, dot) : multiply_by_subgroups(l, dot);
}

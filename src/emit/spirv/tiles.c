/* Whole tiles, as NV cooperative matrices of a group. Where a tile cannot be one, this fails with
 * TILEC_UNSUPPORTED, and the kernel is compiled again for threads.
 *
 * A tile that is kept is an f32 accumulator: a product, a load, a carried value, or arithmetic on
 * these that has several uses. The rest is worked out where it is needed, by one function that the
 * driver calls for each element. A product's operands are loaded as they are, or cast from f32. */
#include "emit/spirv/emitter.h"

enum { SIDE_STEP = 32, DEPTH_STEP = 16, MAX_FORMULA_NODES = 512 };

static _Noreturn void refuse(const struct emitter *e, const struct node *node) {
    fail(e->kernel->job, TILEC_UNSUPPORTED, node->place, "this '%s' cannot be a group's matrix",
         op_table[node->op].text);
}

/* ---- Types ---- */

static bool has_unit(const struct target *target, tilec_type type) {
    return elem_is_float(type) && elem_bytes(type) == 2 && target_matrix_support(target, type);
}

/* For a matrix with the tile's rows. */
static spv matrix_type(struct emitter *e, const struct node *tile, tilec_type component,
                       int columns, int use) {
    int rows = type_extent(tile->type, 0);
    bool sums = use == USE_ACCUMULATOR;
    if (tile->type.rank != 2 || rows < (use == USE_B ? DEPTH_STEP : SIDE_STEP) ||
        columns < (use == USE_A ? DEPTH_STEP : SIDE_STEP) ||
        !(sums ? component == TILEC_F32 || component == TILEC_F16 : has_unit(e->target, component)))
        refuse(e, tile);
    return spirv_matrix_type(e, component, SpvScopeWorkgroup, rows, columns, use);
}

spv spirv_tile_type(struct emitter *e, const struct node *tile) {
    if (tile->type.elem != TILEC_F32) refuse(e, tile);
    return matrix_type(e, tile, TILEC_F32, type_extent(tile->type, 1), USE_ACCUMULATOR);
}

void spirv_define_tile(struct emitter *e, const struct node *tile, spv id) {
    value_of(e, tile)->matrices[USE_ACCUMULATOR] = (struct matrix){spirv_tile_type(e, tile), id};
    value_of(e, tile)->from_matrix = true;
}

static spv kept_matrix(const struct emitter *e, const struct node *tile) {
    return value_of(e, tile)->matrices[USE_ACCUMULATOR].id;
}

/* ---- Functions, which give an f32 ---- */

/* `parameters` has the type and the id of each. */
static spv write_function(struct emitter *e, const struct words *parameters,
                          const struct words *body, spv result) {
    struct spirv_module *m = e->m;
    struct words signature = {0}, *to = &m->sections[SECTION_FUNCTIONS];
    spv f32 = spirv_plain_type(e, TILEC_F32), id = spirv_id(m);
    spirv_append(m, &signature, IDS(f32));
    for (int i = 0; i < parameters->list.count; i += 2)
        spirv_append(m, &signature, 1, parameters->list.items + i);
    spv type = spirv_declare(m, SpvOpTypeFunction, 0, signature.list.count, signature.list.items);

    spirv_write(m, to, SpvOpFunction, IDS(f32, id, 0, type));
    for (int i = 0; i < parameters->list.count; i += 2)
        spirv_write(m, to, SpvOpFunctionParameter, 2, parameters->list.items + i);
    spirv_write(m, to, SpvOpLabel, IDS(spirv_id(m)));
    spirv_append(m, to, body->list.count, body->list.items);
    spirv_write(m, to, SpvOpReturnValue, IDS(result));
    spirv_write(m, to, SpvOpFunctionEnd, NO_IDS);
    return id;
}

/* ---- Arithmetic on each element ---- */

/* Which of a tile's axes run along the matrix's rows and its columns; -1 for none. */
struct axes {
    int row, column;
};

struct term {
    const struct node *node;
    struct axes axes;
    struct scalar value;
};

/* A function in the making. It takes a row, a column, an element of `first`, and the `others`. */
struct formula_writer {
    struct emitter *e;
    spv type; /* of all its matrices */
    spv row, column, element, first;
    struct words parameters, others, body;
    struct words *outside; /* the code that calls it */
    LIST(struct term) terms;
    int visited;
};

static struct scalar pass_in(struct formula_writer *f, const struct node *node) {
    struct emitter *e = f->e;
    struct spirv_module *m = e->m;
    m->code = f->outside;
    spv id = node->type.rank ? kept_matrix(e, node) : spirv_plain(e, spirv_scalar(e, node));
    if (node->type.rank && spirv_tile_type(e, node) != f->type) refuse(e, node);
    m->code = &f->body;

    struct scalar parameter = {node->type.elem, f->element, FORM_PLAIN, 0};
    if (node->type.rank && !f->first) {
        f->first = id;
        return parameter;
    }
    parameter.id = spirv_id(m);
    spirv_append(m, &f->parameters, IDS(spirv_plain_type(e, node->type.elem), parameter.id));
    spirv_append(m, &f->others, 1, &id);
    return parameter;
}

/* The axis of a view's operand that has the view's `axis`, or -1 if it is spread along that. */
static int source_axis(const struct emitter *e, const struct node *view, int axis) {
    struct type to = view->type, from = view->args[0]->type;
    if (axis < 0 || !from.rank) return -1;
    if (view->op == OP_BROADCAST) return from.bits[axis] ? axis : -1;
    if (view->op == OP_TRANSPOSE) return axis < to.rank - 2 ? axis : 2 * to.rank - 3 - axis;
    for (int i = 0; i < from.rank; i++)
        if (from.bits[i] == to.bits[axis] && type_shift(from, i) == type_shift(to, axis)) return i;
    refuse(e, view);
}

static struct scalar term_of(struct formula_writer *f, const struct node *node, struct axes axes);

static struct scalar make_term(struct formula_writer *f, const struct node *node,
                               struct axes axes) {
    struct emitter *e = f->e;
    if (node->op == OP_CONST) return spirv_scalar(e, node);
    if (!node->type.rank) return pass_in(f, node);
    if (kept_matrix(e, node)) {
        if (axes.row != 0) refuse(e, node);
        return pass_in(f, node);
    }
    if (node->op == OP_IOTA)
        return (struct scalar){TILEC_I32, axes.row == 0 ? f->row : f->column, FORM_PLAIN, 0};
    if (node->op == OP_BROADCAST || node->op == OP_RESHAPE || node->op == OP_TRANSPOSE)
        return term_of(
            f, node->args[0],
            (struct axes){source_axis(e, node, axes.row), source_axis(e, node, axes.column)});
    if (!op_is(node->op, EACH)) refuse(e, node);

    struct scalar operands[3] = {0};
    for (int i = 0; i < node->arg_count; i++) operands[i] = term_of(f, node->args[i], axes);
    return spirv_compute(e, node, operands);
}

static struct scalar term_of(struct formula_writer *f, const struct node *node, struct axes axes) {
    for (int i = 0; i < f->terms.count; i++) {
        const struct term *term = &f->terms.items[i];
        if (term->node == node && term->axes.row == axes.row && term->axes.column == axes.column)
            return term->value;
    }
    if (++f->visited > MAX_FORMULA_NODES) refuse(f->e, node);
    struct term term = {node, axes, make_term(f, node, axes)};
    LIST_PUSH(f->e->m->arena, f->terms, term);
    return term.value;
}

static spv fill(struct emitter *e, spv type, spv value) {
    return spirv_op(e->m, SpvOpCompositeConstruct, type, IDS(value));
}

/* A tile of f32, or one of bf16 that is widened to that. */
static spv work_out(struct emitter *e, const struct node *tile) {
    struct spirv_module *m = e->m;
    spv type = matrix_type(e, tile, TILEC_F32, type_extent(tile->type, 1), USE_ACCUMULATOR);
    struct formula_writer f = {e, type, .outside = m->code};
    f.row = spirv_id(m), f.column = spirv_id(m), f.element = spirv_id(m);
    spv word = spirv_word_type(m), f32 = spirv_plain_type(e, TILEC_F32);
    spirv_append(m, &f.parameters, IDS(word, f.row, word, f.column, f32, f.element));
    m->code = &f.body;
    spv result = spirv_plain(e, term_of(&f, tile, (struct axes){0, 1}));
    if (tile->type.elem == TILEC_BF16) {
        result = spirv_word_op(m, SpvOpShiftLeftLogical, result, spirv_word(m, 16));
        result = spirv_op(m, SpvOpBitcast, f32, IDS(result));
    }
    m->code = f.outside;

    struct words operands = {0};
    if (!f.first) f.first = fill(e, type, spirv_constant(e, TILEC_F32, 0));
    spirv_append(m, &operands, IDS(f.first, write_function(e, &f.parameters, &f.body, result)));
    spirv_append(m, &operands, f.others.list.count, f.others.list.items);
    return spirv_op(m, SpvOpCooperativeMatrixPerElementOpNV, type, operands.list.count,
                    operands.list.items);
}

spv spirv_tile(struct emitter *e, const struct node *tile) {
    spv type = spirv_tile_type(e, tile);
    if (kept_matrix(e, tile)) return kept_matrix(e, tile);
    if (tile->op == OP_BROADCAST && !tile->args[0]->type.rank)
        return fill(e, type, spirv_operand(e, tile, 0));
    return work_out(e, tile);
}

/* ---- Narrow matrices ---- */

static spv convert(struct emitter *e, tilec_type narrow, spv type, spv matrix) {
    e->float_types |= 1U << narrow;
    return spirv_op(e->m, SpvOpFConvert, type, IDS(matrix));
}

static spv narrow_matrix(struct emitter *e, const struct node *tile, int use) {
    spv type = matrix_type(e, tile, tile->type.elem, type_extent(tile->type, 1), use);
    bool transposed = tile->op == OP_TRANSPOSE;
    const struct node *source = transposed ? tile->args[0] : tile;
    if (source->op == OP_LOAD) return spirv_load_window(e, source, type, transposed);
    if (use != USE_ACCUMULATOR) spirv_need(e->m, SpvCapabilityCooperativeMatrixConversionsNV);

    /* `expand` has rounded it by bits, so it does not matter that the conversion may truncate. */
    if (tile->type.elem == TILEC_BF16) return convert(e, TILEC_BF16, type, work_out(e, tile));
    if (tile->op != OP_CAST) refuse(e, tile);
    return convert(e, tile->type.elem, type, spirv_tile(e, tile->args[0]));
}

/* Where the tile is made, which may be outside the product's loop. */
static void prepare_operands(struct emitter *e, const struct node *tile) {
    const struct uses *uses = &e->uses[tile->id];
    for (int i = 0; i < uses->users.count; i++) {
        const struct node *user = uses->users.items[i];
        for (int use = USE_A; user->op == OP_DOT && use <= USE_B; use++) {
            struct matrix *matrix = &value_of(e, tile)->matrices[use];
            if (user->args[use] == tile && !matrix->id) matrix->id = narrow_matrix(e, tile, use);
        }
    }
}

/* No device has accumulators of bf16. */
static void store(struct emitter *e, const struct node *node) {
    const struct node *tile = access_value(e->kernel, node, 0);
    tilec_type type = tile->type.elem;
    spirv_store_window(e, node,
                       type == TILEC_F32
                           ? spirv_tile(e, tile)
                           : narrow_matrix(e, tile, type == TILEC_F16 ? USE_ACCUMULATOR : USE_A));
}

/* ---- Nodes ---- */

static spv multiply(struct emitter *e, const struct node *dot) {
    spv a = value_of(e, dot->args[0])->matrices[USE_A].id;
    spv b = value_of(e, dot->args[1])->matrices[USE_B].id;
    if (!a || !b) refuse(e, dot);
    e->float_types |= 1U << TILEC_F32;
    spv type = spirv_tile_type(e, dot);
    return spirv_op(e->m, SpvOpCooperativeMatrixMulAddKHR, type,
                    IDS(a, b, spirv_tile(e, dot->args[2])));
}

/* The tile's matrix if it is kept, else 0. */
static spv make_tile(struct emitter *e, const struct node *node) {
    bool is_f32 = node->type.elem == TILEC_F32;
    switch (node->op) {
    case OP_DOT: return multiply(e, node);
    case OP_LOAD: return is_f32 ? spirv_load_window(e, node, spirv_tile_type(e, node), false) : 0;
    case OP_IOTA:
    case OP_BROADCAST:
    case OP_RESHAPE:
    case OP_TRANSPOSE: return 0;
    default: break;
    }
    if (!op_is(node->op, EACH)) refuse(e, node);
    if (is_f32 && node->op == OP_CAST && node->args[0]->op == OP_LOAD) {
        spv narrow = narrow_matrix(e, node->args[0], USE_ACCUMULATOR);
        return convert(e, TILEC_F16, spirv_tile_type(e, node), narrow);
    }
    bool shared = e->uses[node->id].users.count > 1;
    return is_f32 && shared && value_of(e, node)->from_matrix ? spirv_tile(e, node) : 0;
}

void spirv_tile_node(struct emitter *e, const struct node *node) {
    if (node->op == OP_STORE) {
        store(e, node);
        return;
    }
    if (!node->type.rank) refuse(e, node);
    for (int i = 0; i < node->arg_count; i++)
        value_of(e, node)->from_matrix |= value_of(e, node->args[i])->from_matrix;
    spv matrix = make_tile(e, node);
    if (matrix) spirv_define_tile(e, node, matrix);
    prepare_operands(e, node);
}

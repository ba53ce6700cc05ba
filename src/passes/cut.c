/* Leaves only tiles whose extents are powers of two. Each other tile is cut into pieces, and each
 * operation on it is done for every piece. So a product of 80 columns is one of 64 and one of 16.
 *
 * Padding may hold anything, and is masked only where that would show: in reductions, along a
 * product's depth, and in memory. */
#include "passes/passes.h"
#include "passes/pieces.h"

#include <string.h>

static struct node **new_nodes(struct cutter *c, int count) {
    return NEW_ARRAY(&c->r.b.kernel->job->scratch, struct node *, count);
}

static struct piece whole_on(struct piece piece, struct type type, int axis) {
    piece.start[axis] = 0;
    piece.type.bits[axis] = type.bits[axis];
    return piece;
}

/* ---- Padding ---- */

/* How many of the piece's elements on the axis are the tile's own, if not all; else 0. */
static int own_elements(struct piece piece, struct type type, int axis) {
    int left = type_length(type, axis) - piece.start[axis];
    return left < type_extent(piece.type, axis) ? left : 0;
}

static struct node *fill_from(struct builder *b, struct node *x, int axis, int first,
                              struct node *filler) {
    if (!first) return x;
    struct node *is_own = ir_binary_imm(b, OP_LT, ir_coordinates(b, x->type, axis), first);
    return ir_select(b, is_own, x, filler);
}

static struct node *filled_part(struct cutter *c, struct node *old, struct piece part, int axis,
                                struct node *filler) {
    return fill_from(&c->r.b, part_of(c, old, part), axis, own_elements(part, old->type, axis),
                     filler);
}

/* ---- Along an axis ---- */

static struct node *reduce_pieces(struct cutter *c, const struct node *old, struct piece piece) {
    struct builder *b = &c->r.b;
    struct node *x = old->args[0], *total = NULL;
    int axis = old->at.axis;
    for (int start = 0; start < pieces_reach(c, x->type, axis);) {
        struct piece part = piece_moved(c, piece, x->type, axis, start);
        struct node *identity = ir_identity(b, old->at.combine, old->type.elem);
        struct node *own = ir_node(b, OP_REDUCE, piece.type, old->at,
                                   ARGS(filled_part(c, x, part, axis, identity)));
        total = total ? ir_binary(b, old->at.combine, total, own) : own;
        start += type_extent(part.type, axis);
    }
    return total;
}

static struct node *multiply_pieces(struct cutter *c, const struct node *dot, struct piece piece,
                                    bool is_last) {
    struct builder *b = &c->r.b;
    struct type left = dot->args[0]->type, right = dot->args[1]->type;
    struct node *sums = part_of(c, dot->args[2], piece), *zero = ir_const(b, left.elem, 0);
    for (int k = 0; k < pieces_reach(c, left, 1);) {
        struct piece rows = piece_moved(c, piece, left, 1, k);
        struct node *x = filled_part(c, dot->args[0], rows, 1, zero);
        struct node *y = filled_part(c, dot->args[1], piece_moved(c, piece, right, 0, k), 0, zero);
        struct attrs at = dot->at;
        k += type_extent(rows.type, 1);
        at.joins = !is_last || k < pieces_reach(c, left, 1);
        sums = ir_node(b, OP_DOT, piece.type, at, ARGS(x, y, sums));
    }
    return sums;
}

/* The operands are taken whole on the axis. */
static struct node *along_whole_axis(struct cutter *c, const struct node *old, struct piece piece) {
    struct builder *b = &c->r.b;
    struct node *args[2];
    int axis = old->at.axis;
    for (int i = 0; i < old->arg_count; i++)
        args[i] = part_of(c, old->args[i], whole_on(piece, old->args[i]->type, axis));
    struct node *whole =
        ir_node(b, old->op, whole_on(piece, old->type, axis).type, old->at, old->arg_count, args);
    return ir_slice(b, whole, axis, piece.start[axis], type_extent(piece.type, axis));
}

/* ---- Views ---- */

/* Whether the axes that are cut lie at the same bits of an element's index in both. */
static bool are_cut_alike(const struct cutter *c, struct type from, struct type to) {
    int reaches[2][MAX_TILE_BITS + 1] = {{0}};
    for (int side = 0; side < 2; side++) {
        struct type type = side ? to : from;
        for (int axis = 0; axis < type.rank; axis++)
            if (pieces_reach(c, type, axis) < type_extent(type, axis))
                reaches[side][type_shift(type, axis - 1)] = pieces_reach(c, type, axis)
                                                            << type_shift(type, axis);
    }
    return memcmp(reaches[0], reaches[1], sizeof reaches[0]) == 0;
}

static struct node *reshape_piece(struct cutter *c, const struct node *old, int number) {
    struct builder *b = &c->r.b;
    struct type from = old->args[0]->type;
    struct piece piece = piece_at(c, old->type, number);
    if (are_cut_alike(c, from, old->type))
        return ir_reshape(b, part_of(c, old->args[0], piece_at(c, from, number)), piece.type);
    struct node *x = part_of(c, old->args[0], (struct piece){.type = type_padded(from)});
    x = ir_reshape(b, x, type_padded(old->type));
    for (int axis = 0; axis < piece.type.rank; axis++)
        x = ir_slice(b, x, axis, piece.start[axis], type_extent(piece.type, axis));
    return x;
}

static struct piece viewed_by(const struct node *view, struct piece piece) {
    struct type from = view->args[0]->type;
    struct piece part = piece;
    if (view->op == OP_SLICE) part.start[view->at.axis] += (int)view->at.imm;
    for (int axis = 0; view->op == OP_BROADCAST && axis < from.rank; axis++)
        if (!from.bits[axis]) part = whole_on(part, from, axis);
    for (int i = 0; view->op == OP_TRANSPOSE && i < 2; i++) {
        part.start[from.rank - 1 - i] = piece.start[from.rank - 2 + i];
        part.type.bits[from.rank - 1 - i] = piece.type.bits[from.rank - 2 + i];
    }
    return part;
}

/* ---- Memory ---- */

static bool is_never_negative(struct node *index) {
    if (index->op == OP_MUL && index->args[1]->op == OP_CONST)
        return index->args[0]->op == OP_PROGRAM && is_never_negative(index->args[1]);
    return index->op == OP_CONST && (int32_t)index->at.imm >= 0;
}

/* A window gets a nearer limit. A gather gets indices outside, made before they are broadcast. */
static void leave_out_padding(struct builder *b, const struct node *access, struct node **args,
                              int along, int count) {
    int rank = access_tensor(b->kernel, access)->rank, gathered = -1;
    for (int axis = 0; axis < rank; axis++) {
        if (args[axis]->type.rank) gathered = axis;
        if (access->at.along[axis] != along) continue;
        struct node *start = ir_binary_imm(b, OP_MIN, args[axis], INT32_MAX - count);
        struct node *end = ir_binary_imm(b, OP_MAX, ir_binary_imm(b, OP_ADD, start, count), 0);
        args[rank + axis] = ir_binary(b, OP_MIN, end, args[rank + axis]);
        return;
    }
    struct type shape = args[gathered]->type;
    struct node *index = args[gathered];
    if (index->op == OP_BROADCAST && index->args[0]->type.bits[along]) index = index->args[0];
    args[gathered] = ir_broadcast(b, fill_from(b, index, along, count, ir_i32(b, -1)), shape);
}

static struct node *access_piece(struct cutter *c, const struct node *old, struct piece piece,
                                 struct node **args) {
    struct builder *b = &c->r.b;
    const struct tensor *tensor = access_tensor(b->kernel, old);
    struct type type = access_type(b->kernel, old);
    struct attrs at = old->at;
    at.from_zero = true;
    for (int axis = 0; axis < tensor->rank; axis++) {
        int along = (int)at.along[axis];
        if (along < 0) continue;
        at.from_zero &= is_never_negative(args[axis]);
        at.continues |= piece.start[along] > 0;
        args[axis] = ir_binary_imm(b, OP_ADD, args[axis], piece.start[along]);
    }
    bool may_read_on = !c->only_pads && tensor_is_constant(tensor); /* as it is only a little */
    for (int along = 0; along < type.rank && !may_read_on; along++)
        if (own_elements(piece, type, along))
            leave_out_padding(b, old, args, along, own_elements(piece, type, along));
    return ir_node(b, old->op, old->op == OP_STORE ? old->type : piece.type, at, old->arg_count,
                   args);
}

/* ---- Any operation ---- */

static struct node *make_piece(struct cutter *c, const struct node *old, struct type type,
                               int number) {
    struct builder *b = &c->r.b;
    struct piece piece = piece_at(c, type, number);
    switch (old->op) {
    case OP_IOTA: return ir_binary_imm(b, OP_ADD, ir_coordinates(b, piece.type, 0), piece.start[0]);
    case OP_RESHAPE: return reshape_piece(c, old, number);
    case OP_SLICE: return part_of(c, old->args[0], viewed_by(old, piece));
    case OP_REDUCE: return reduce_pieces(c, old, piece);
    case OP_DOT: return multiply_pieces(c, old, piece, number + 1 == count_pieces(c, type));
    case OP_CONCAT:
    case OP_CUMSUM:
    case OP_TAKE: return along_whole_axis(c, old, piece);
    default: break;
    }
    struct node **args = new_nodes(c, old->arg_count);
    for (int i = 0; i < old->arg_count; i++)
        args[i] = part_of(c, old->args[i], viewed_by(old, piece));
    if (op_is(old->op, IN_TENSOR)) return access_piece(c, old, piece, args);
    return ir_node(b, old->op, piece.type, old->at, old->arg_count, args);
}

/* ---- Control: a block carries or yields each piece ---- */

static struct node **all_pieces(struct cutter *c, int *count, struct node *const *values) {
    LIST(struct node *) all = {0};
    for (int i = 0; i < *count; i++)
        for (int number = 0; number < count_pieces(c, values[i]->type); number++)
            LIST_PUSH(&c->r.b.kernel->job->scratch, all,
                      part_of(c, values[i], piece_at(c, values[i]->type, number)));
    *count = all.count;
    return all.items;
}

static void define_all(struct cutter *c, int count, struct node *const *values,
                       struct node **pieces) {
    for (int i = 0; i < count; pieces += count_pieces(c, values[i++]->type)) {
        c->pieces[values[i]->id] = pieces;
        rewrite_as(&c->r, values[i], pieces[0]);
    }
}

static void cut_control(struct cutter *c, const struct node *old) {
    struct builder *b = &c->r.b;
    const struct control *control = old->control;
    int count = old->arg_count;
    struct node **values = all_pieces(c, &count, old->args);
    struct node *copy = old->op == OP_IF      ? ir_begin_if(b, values[0])
                        : old->op == OP_WHILE ? ir_begin_while(b, count, values)
                                              : ir_begin_for(b, values[0], values[1], values[2],
                                                             count - 3, values + 3);
    copy->at = old->at;
    define_all(c, control->blocks[0]->arg_count, control->blocks[0]->args, b->block->args);
    for (int i = 0; i < control->block_count; i++) {
        if (i) ir_else(b, count, values);
        rewrite_block(&c->r, control->blocks[i]);
        count = control->result_count;
        values = all_pieces(c, &count, control->blocks[i]->last->args);
    }
    define_all(c, control->result_count, control->results, ir_end(b, count, values));
}

/* ---- The pass ---- */

static bool has_padding(const struct node *node) {
    bool found = type_has_padding(node->type);
    for (int i = 0; i < node->arg_count; i++) found |= type_has_padding(node->args[i]->type);
    return found;
}

static bool cut_node(struct rewriter *r, struct node *old) {
    struct cutter *c = r->data;
    if (old->control) {
        cut_control(c, old);
        return true;
    }
    if (!has_padding(old)) return false;
    struct type type = old->op == OP_STORE ? access_type(r->b.kernel, old) : old->type;
    struct node **pieces = new_nodes(c, count_pieces(c, type));
    for (int i = 0; i < count_pieces(c, type); i++) pieces[i] = make_piece(c, old, type, i);
    c->pieces[old->id] = pieces;
    return rewrite_as(r, old, pieces[0]);
}

struct survey {
    bool has_padding, has_products;
};

static void survey_node(struct node *node, void *data) {
    struct survey *survey = data;
    survey->has_padding |= has_padding(node);
    survey->has_products |= node->op == OP_DOT;
}

/* Without products, a GPU loses less by idle lanes than by small pieces. The reference interpreter
 * only pads, to check the cutting. */
void pass_cut(struct kernel *kernel) {
    struct survey survey = {0};
    ir_walk(kernel->body, survey_node, &survey);
    if (!survey.has_padding) return;
    enum target_kind kind = kernel->target->kind;
    struct cutter c = {.only_pads =
                           kind == TARGET_REFERENCE || (kind == TARGET_GPU && !survey.has_products),
                       .pieces = NODE_TABLE(kernel, struct node **)};
    c.r = rewrite_begin(kernel, cut_node, &c);
    rewrite_block(&c.r, c.r.old_body);
    ir_end_body(&c.r.b);
    pass_prune(kernel);
}

/* From scheduled tile IR to thread IR: values, views and control flow. It needs every product's
 * operands where the schedule puts them. It leaves arrays without offsets, and no barriers but the
 * schedule's. All workers take every branch together, since conditions are scalars. */
#include "gpu/lower/lower.h"

#include "gpu/passes.h"
#include "passes/passes.h"

struct version {
    struct tile tile;
    const struct block *block; /* it can be used while this is open */
    struct version *next;      /* the first one made comes first */
};

struct tile new_tile(struct lowering *l, const struct layout *layout) {
    return (struct tile){*layout,
                         NEW_ARRAY(&l->kernel->job->scratch, struct node *, layout_count(layout))};
}

void define(struct lowering *l, const struct node *old, struct tile tile) {
    if (!old->type.rank) {
        rewrite_as(&l->r, old, tile.registers[0]);
        return;
    }
    struct version **end = &l->versions[old->id];
    while (*end) end = &(*end)->next;
    *end = NEW(&l->kernel->job->scratch, struct version);
    **end = (struct version){.tile = tile, .block = l->b->block};
}

static const struct tile *find_version(const struct lowering *l, const struct node *old,
                                       const struct layout *layout) {
    for (const struct version *version = l->versions[old->id]; version; version = version->next)
        if (version->block->open && layout_equal(&version->tile.layout, layout))
            return &version->tile;
    return NULL;
}

/* ---- Values that can be made in any layout ---- */

static struct tile make_iota(struct lowering *l, const struct layout *layout) {
    struct tile tile = new_tile(l, layout);
    struct node *own = thread_index(l, layout, UINT32_MAX);
    for (int reg = 0; reg < layout_count(layout); reg++)
        tile.registers[reg] = ir_binary_imm(l->b, OP_ADD, own, layout_element(layout, reg));
    return tile;
}

/* A view asks for its operand in the layout that puts the elements where they are wanted. */
static struct tile make_view(struct lowering *l, const struct node *view, struct node *operand,
                             const struct layout *layout) {
    struct index_map map = map_to_operand(view);
    struct layout inner = layout_mapped(layout, &map);
    if (view->op == OP_SLICE)
        inner.origin |= (uint32_t)view->at.imm << type_shift(operand->type, view->at.axis);
    struct tile source = tile_in(l, operand, &inner), tile = new_tile(l, layout);
    for (int reg = 0; reg < layout_count(layout); reg++)
        tile.registers[reg] = tile_element(&source, map_index(&map, layout_element(layout, reg)));
    return tile;
}

static struct tile make_concat(struct lowering *l, const struct node *concat,
                               const struct layout *layout) {
    int axis = concat->at.axis;
    uint32_t second = 1U << (type_shift(concat->type, axis) + concat->type.bits[axis] - 1);
    struct tile tile = make_view(l, concat, concat->args[0], layout);
    struct tile other = make_view(l, concat, concat->args[1], layout);
    struct node *own = thread_index(l, layout, second);
    for (int reg = 0; reg < layout_count(layout); reg++) {
        struct node *bit = ir_binary_imm(l->b, OP_OR, own, layout_element(layout, reg) & second);
        tile.registers[reg] = ir_select(l->b, ir_binary_imm(l->b, OP_NE, bit, 0),
                                        other.registers[reg], tile.registers[reg]);
    }
    return tile;
}

/* What is made at its use would be divided again in each turn of a loop that it stands outside. */
static struct tile divide_outside_loops(struct lowering *l, struct node *old,
                                        const struct layout *layout) {
    struct block *before = l->b->ceiling;
    for (struct block *in = l->b->block; in->owner; in = in->owner->block)
        if (ir_is_loop(in->owner) && ir_loop_depth(in->owner) >= ir_loop_depth(old))
            l->b->ceiling = in->owner->block;
    struct tile tile = lower_elementwise(l, old, layout);
    l->b->ceiling = before;
    return tile;
}

static struct tile make(struct lowering *l, struct node *old, const struct layout *layout) {
    if (old->op == OP_IOTA) return make_iota(l, layout);
    if (old->op == OP_CONCAT) return make_concat(l, old, layout);
    if (is_view(old)) return make_view(l, old, old->args[0], layout);
    if ((old->op == OP_DIV || old->op == OP_REM) && l->homes[old->id].cheap &&
        !ir_is_constant(old->args[1], &(uint64_t){0}))
        return divide_outside_loops(l, old, layout);
    struct layout whole = *layout;
    whole.origin = 0;
    layout_add_registers(&whole, tile_mask(old->type));
    /* A product's instructions ask for parts that share their words, so those are read once. */
    bool reads_all =
        old->op == OP_PEEK && old->at.computed && !target_has_scarce_registers(l->kernel->target);
    if (reads_all && !layout_equal(&whole, layout)) {
        struct tile all = tile_in(l, old, &whole);
        return move_tile(l, &all, layout);
    }
    if (old->op == OP_PEEK) return lower_peek(l, old, layout);
    if (is_worth_sharing(l, old, &whole)) {
        struct tile all = layout_equal(&whole, layout) ? make_by_sharing(l, old, layout)
                                                       : tile_in(l, old, &whole);
        return move_tile(l, &all, layout);
    }
    return lower_elementwise(l, old, layout);
}

/* The first version of a value that has a layout of its own, in plain registers. */
static struct tile home_tile(struct lowering *l, struct node *old) {
    struct tile tile = l->versions[old->id]->tile;
    struct layout plain = plain_registers(&tile.layout);
    if (!layout_is_opaque(&tile.layout)) return (struct tile){plain, tile.registers};
    const struct tile *opened = find_version(l, old, &plain);
    if (opened) return *opened;
    tile = open_fragments(l, old->type, &tile);
    define(l, old, tile);
    return tile;
}

struct tile tile_in(struct lowering *l, struct node *old, const struct layout *layout) {
    struct tile tile;
    struct node *scalar = ir_splat_of(old);
    if (scalar) {
        tile = new_tile(l, layout);
        for (int reg = 0; reg < layout_count(layout); reg++)
            tile.registers[reg] = rewritten(&l->r, scalar);
        return tile;
    }
    if (is_in_shared(old)) {
        struct shared_tile shared = shared_tile_of(l, old);
        return read_shared(l, &shared, layout);
    }
    const struct tile *known = find_version(l, old, layout);
    if (known) return *known;

    struct layout plain = plain_registers(layout);
    if (layout_is_opaque(layout)) {
        tile = tile_in(l, old, &plain);
        tile = close_fragments(l, old->type, &tile, layout);
    } else if (l->homes[old->id].lazy) {
        tile = make(l, old, &plain);
    } else {
        tile = home_tile(l, old);
        tile = move_tile(l, &tile, &plain);
    }
    define(l, old, tile);
    return tile;
}

struct tile tile_of(struct lowering *l, struct node *old) {
    const struct home *home = &l->homes[old->id];
    if (!home->lazy) return home_tile(l, old);
    struct layout plain = layout_coalesced(l->kernel, old->type, old->type.rank - 1,
                                           full_vector_bits(old->type.elem));
    return tile_in(l, old, home->layout ? home->layout : &plain);
}

/* ---- Control. What a block carries or yields is kept in variables. ---- */

struct layout home_layout(const struct lowering *l, const struct node *old) {
    return old->type.rank ? *l->homes[old->id].layout : layout_uniform(l->kernel);
}

/* A variable holds a whole fragment; or a word of narrow elements, which then need no unpacking. */
static int variable_size(tilec_type elem, const struct layout *layout) {
    if (layout->unit) return 1 << layout->unit->c.register_bits;
    if (elem == TILEC_BOOL) return 1;
    return max_int(1, min_int(4 / elem_bytes(elem), layout_count(layout)));
}

struct tile make_variables(struct lowering *l, tilec_type elem, const struct layout *layout) {
    struct tile variables = new_tile(l, layout);
    int size = variable_size(elem, layout);
    for (int reg = 0; reg < layout_count(layout); reg += size)
        variables.registers[reg] = ir_node(l->b, OP_VARIABLE, packed_type(elem, size),
                                           (struct attrs){.unit = layout->unit}, NO_ARGS);
    return variables;
}

void set_variables(struct lowering *l, const struct tile *variables, struct tile value) {
    int size = type_count(variables->registers[0]->type);
    for (int reg = 0; reg < layout_count(&value.layout); reg += size)
        ir_set(l->b, variables->registers[reg], ir_vector(l->b, size, value.registers + reg));
}

struct tile get_variables(struct lowering *l, const struct tile *variables) {
    struct tile value = new_tile(l, &variables->layout);
    int size = type_count(variables->registers[0]->type);
    for (int reg = 0; reg < layout_count(&value.layout); reg += size)
        unpack_vector(l->b, ir_get(l->b, variables->registers[reg]), value.registers + reg);
    return value;
}

static void assign(struct lowering *l, const struct tile *variables, struct node *old) {
    set_variables(l, variables, tile_in(l, old, &variables->layout));
}

static void open_control(struct lowering *l, const struct node *old) {
    struct node **args = rewritten_args(&l->r, old, 0);
    if (old->op == OP_IF) ir_begin_if(l->b, args[0])->at = old->at;
    if (old->op == OP_WHILE) ir_begin_while(l->b, NO_ARGS);
    if (old->op != OP_FOR) return;
    ir_begin_for(l->b, args[0], args[1], args[2], NO_ARGS);
    rewrite_as(&l->r, old->control->blocks[0]->args[0], l->b->block->args[0]);
}

static bool is_deferred(const struct node *owner, int index) {
    return owner->op == OP_FOR && loop_next(owner, index)->op == OP_DOT &&
           loop_next(owner, index)->at.start &&
           loop_next(owner, index)->block == owner->control->blocks[0];
}

static void lower_control(struct lowering *l, const struct node *old) {
    const struct control *control = old->control;
    int count = control->result_count, carried = ir_is_loop(old) ? count : 0;
    struct tile *variables = NEW_ARRAY(&l->kernel->job->scratch, struct tile, count);
    bool defers = false;
    for (int i = 0; i < count; i++) {
        struct layout layout = home_layout(l, control->results[i]);
        if (is_deferred(old, i)) {
            variables[i] = make_warpgroup_variables(l, loop_next(old, i));
            l->sums[loop_next(old, i)->id] = l->sums[loop_carried(old, i)->id] = variables[i];
            defers = true;
        } else {
            variables[i] = make_variables(l, control->results[i]->type.elem, &layout);
        }
    }
    for (int i = 0; i < carried; i++) assign(l, &variables[i], loop_initial(old, i));
    if (ir_is_loop(old)) stage_taken_tiles(l, old), prepare_to_bring(l, old);

    open_control(l, old);
    for (int i = 0; i < carried; i++)
        if (!is_deferred(old, i)) define(l, loop_carried(old, i), get_variables(l, &variables[i]));
    for (int j = 0; j < control->block_count; j++) {
        const struct block *block = control->blocks[j];
        if (j) ir_else(l->b, NO_ARGS);
        rewrite_block(&l->r, block);
        for (int i = 0; i < count; i++)
            if (!is_deferred(old, i)) assign(l, &variables[i], block->last->args[i]);
    }
    ir_end(l->b, NO_ARGS);
    if (defers) ir_effect(l->b, OP_WGMMA_WAIT, NO_ATTRS, NO_ARGS);
    for (int i = 0; i < count; i++) define(l, control->results[i], get_variables(l, &variables[i]));
}

/* The wait for the last iteration's overlapped products. */
static void lower_wait(struct lowering *l, struct node *wait) {
    const struct node *loop = wait->block->owner;
    rewrite_copy(&l->r, wait);
    for (int i = 0; i < loop->control->result_count; i++)
        if (is_deferred(loop, i))
            define(l, loop_carried(loop, i), get_variables(l, &l->sums[loop_carried(loop, i)->id]));
}

/* ---- The pass ---- */

static void lower_stage(struct lowering *l, struct node *stage) {
    struct tile value = tile_of(l, stage->args[0]);
    struct shared_tile shared = shared_tile_of(l, stage);
    write_shared(l, &shared, &value, is_owner(l, &value.layout));
}

static bool lower_node(struct rewriter *r, struct node *old) {
    struct lowering *l = r->data;
    if (old->op == OP_WGMMA_WAIT) {
        lower_wait(l, old);
        return true;
    }
    if (old->control ? old->op == OP_ROLE : !old->type.rank && !op_is(old->op, TILES)) return false;
    if (old->control) {
        lower_control(l, old);
        return true;
    }
    switch (old->op) {
    case OP_LOAD: define(l, old, lower_load(l, old)); break;
    case OP_ATOMIC: define(l, old, lower_atomic(l, old)); break;
    case OP_DOT: lower_dot(l, old); break;
    case OP_REDUCE: define(l, old, lower_reduce(l, old)); break;
    case OP_CUMSUM: define(l, old, lower_cumsum(l, old)); break;
    case OP_TAKE: define(l, old, lower_take(l, old)); break;
    case OP_STORE: lower_store(l, old); break;
    case OP_FETCH: lower_fetch(l, old); break;
    case OP_PATCH: lower_patch(l, old); break;
    case OP_BRING: lower_bring(l, old); break;
    case OP_PARK: lower_park(l, old); break;
    case OP_UNPARK: define(l, old, lower_unpark(l, old)); break;
    case OP_STAGE: lower_stage(l, old); break;
    default:
        if (!l->homes[old->id].lazy && !is_in_shared(old)) {
            struct layout layout = home_layout(l, old);
            define(l, old, make(l, old, &layout));
        }
    }
    return true;
}

void pass_lower(struct kernel *kernel) {
    struct lowering l = {.kernel = kernel, .homes = assign_layouts(kernel)};
    l.uses = ir_find_uses(kernel);
    l.versions = NODE_TABLE(kernel, struct version *);
    l.sums = NODE_TABLE(kernel, struct tile);
    l.cargoes = NODE_TABLE(kernel, struct cargo *);
    l.staged = NODE_TABLE(kernel, struct shared_tile *);
    l.r = rewrite_begin(kernel, lower_node, &l);
    l.b = &l.r.b;
    rewrite_block(&l.r, l.r.old_body);
    ir_end_body(l.b);
    kernel->level = LEVEL_THREADS;
    pass_prune(kernel);
}

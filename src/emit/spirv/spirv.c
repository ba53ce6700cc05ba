/* Writes a kernel as a SPIR-V module, after the passes `expand` and `prune`: thread IR, or whole
 * tiles (tiles.c). This file has the entry, the control flow, and the choice of who writes
 * each operation. Variables stay in memory, for the driver to put in registers. */
#include "emit/spirv/spirv.h"

#include "emit/emit.h"
#include "emit/spirv/emitter.h"
#include "ir/range.h"

static void write_node(struct emitter *e, const struct node *node);

static void define(struct emitter *e, const struct node *node, spv id) {
    value_of(e, node)->scalar = (struct scalar){node->type.elem, id, FORM_PLAIN, 0};
}

/* ---- Control ---- */

static void write_block(struct emitter *e, const struct block *block) {
    for (const struct node *node = block->first; node->op != OP_YIELD; node = node->next) {
        spirv_mark_place(e, node->place);
        write_node(e, node);
    }
}

static void go_on_at(struct spirv_module *m, spv label) {
    spirv_do(m, SpvOpBranch, IDS(label));
    spirv_label(m, label);
}

struct guarded spirv_begin_guarded(struct emitter *e, const struct node *condition) {
    struct spirv_module *m = e->m;
    if (condition->op == OP_CONST && condition->at.imm) return (struct guarded){0};
    spv id = spirv_plain(e, spirv_scalar(e, condition)), inside = spirv_id(m);
    struct guarded guarded = {m->label, inside, spirv_id(m)};
    spirv_do(m, SpvOpSelectionMerge, IDS(guarded.after, 0));
    spirv_do(m, SpvOpBranchConditional, IDS(id, inside, guarded.after));
    spirv_label(m, inside);
    return guarded;
}

void spirv_end_guarded(struct emitter *e, struct guarded *guarded) {
    guarded->inside = e->m->label;
    if (guarded->after) go_on_at(e->m, guarded->after);
}

spv spirv_merge(struct emitter *e, const struct guarded *guarded, spv type, spv inside,
                spv otherwise) {
    if (!guarded->after) return inside;
    return spirv_op(e->m, SpvOpPhi, type, IDS(inside, guarded->inside, otherwise, guarded->before));
}

/* What a CONTROL operation carries or yields lies in a variable of its result. */
static const struct variable *result_variable(struct emitter *e, const struct node *owner, int i) {
    const struct node *result = owner->control->results[i];
    struct variable *variable = &value_of(e, result)->variable;
    if (!variable->ids) *variable = spirv_new_variable(e, result);
    return variable;
}

static void write_and_yield(struct emitter *e, const struct block *block) {
    write_block(e, block);
    for (int i = 0; i < block->last->arg_count; i++)
        spirv_set(e, result_variable(e, block->owner, i), block->last->args[i]);
}

static void get_results(struct emitter *e, const struct node *owner) {
    for (int i = 0; i < owner->control->result_count; i++)
        spirv_get(e, result_variable(e, owner, i), owner->control->results[i]);
}

static void write_if(struct emitter *e, const struct node *node) {
    struct spirv_module *m = e->m;
    spv condition = spirv_operand(e, node, 0), first = spirv_id(m), second = spirv_id(m);
    spv after = spirv_id(m);
    spirv_do(m, SpvOpSelectionMerge, IDS(after, 0));
    spirv_do(m, SpvOpBranchConditional, IDS(condition, first, second));
    for (int i = 0; i < 2; i++) {
        spirv_label(m, i ? second : first);
        write_and_yield(e, node->control->blocks[i]);
        spirv_do(m, SpvOpBranch, IDS(after));
    }
    spirv_label(m, after);
    get_results(e, node);
}

struct loop {
    spv before, head, next, after;
};

/* Leaves the head open. */
static struct loop begin_loop(struct emitter *e, const struct node *node) {
    struct spirv_module *m = e->m;
    for (int i = 0; i < node->control->result_count; i++)
        spirv_set(e, result_variable(e, node, i), loop_initial(node, i));
    struct loop loop = {.before = m->label};
    loop.head = spirv_id(m), loop.next = spirv_id(m), loop.after = spirv_id(m);
    go_on_at(m, loop.head);
    return loop;
}

static void count_node(struct node *node, void *count) { (void)node, ++*(int *)count; }

/* NVIDIA's compiler may unroll a long body eight times, and overflow the instruction cache. */
static uint32_t loop_control(const struct node *loop) {
    enum { LONG_BODY = 1024 };
    int count = 0;
    ir_walk(loop->control->blocks[0], count_node, &count);
    bool is_counted = loop->op == OP_FOR && loop->args[1]->op == OP_CONST;
    return count >= LONG_BODY && !is_counted ? SpvLoopControlDontUnrollMask : 0;
}

/* Ends the head, which leaves the loop unless `more`, and opens the block that goes back to it. */
static void write_body(struct emitter *e, const struct node *node, struct loop loop, spv more) {
    struct spirv_module *m = e->m;
    spv body = spirv_id(m), outer_exit = e->loop_exit;
    spirv_do(m, SpvOpLoopMerge, IDS(loop.after, loop.next, loop_control(node)));
    if (more)
        spirv_do(m, SpvOpBranchConditional, IDS(more, body, loop.after));
    else
        spirv_do(m, SpvOpBranch, IDS(body));
    spirv_label(m, body);
    for (int i = 0; i < node->control->result_count; i++)
        spirv_get(e, result_variable(e, node, i), loop_carried(node, i));
    e->loop_exit = loop.after;
    write_and_yield(e, node->control->blocks[0]);
    e->loop_exit = outer_exit;
    go_on_at(m, loop.next);
}

static void end_loop(struct emitter *e, const struct node *node, struct loop loop) {
    spirv_do(e->m, SpvOpBranch, IDS(loop.head));
    spirv_label(e->m, loop.after);
    get_results(e, node);
}

static void write_while(struct emitter *e, const struct node *node) {
    struct loop loop = begin_loop(e, node);
    write_body(e, node, loop, 0);
    end_loop(e, node, loop);
}

static void write_test(struct emitter *e, const struct node *node) {
    spv condition = spirv_operand(e, node, 0), rest = spirv_id(e->m);
    spirv_do(e->m, SpvOpBranchConditional, IDS(condition, rest, e->loop_exit));
    spirv_label(e->m, rest);
}

static bool might_wrap(const struct node *loop) {
    const struct node *high = loop->args[1], *step = loop->args[2];
    if (step->op != OP_CONST || step->at.imm == 1) return step->op != OP_CONST;
    return high->op != OP_CONST || high->type.elem != TILEC_I32 ||
           number_to_integer(TILEC_I32, high->at.imm) + (int64_t)step->at.imm > INT32_MAX;
}

/* Drivers know best the loop that compares its counter with the end. Where the next value might
 * wrap, the distance to the end decides, which fits an unsigned number. */
static void write_for(struct emitter *e, const struct node *node) {
    struct spirv_module *m = e->m;
    const struct node *counter = node->control->blocks[0]->args[0];
    spv type = spirv_plain_type(e, counter->type.elem), truth = spirv_bool_type(m);
    spv low = spirv_operand(e, node, 0), high = spirv_operand(e, node, 1);
    spv step = spirv_operand(e, node, 2), next = spirv_id(m), goes_on = spirv_id(m);
    spv starts = might_wrap(node) ? spirv_op(m, SpvOpSLessThan, truth, IDS(low, high)) : 0;

    struct loop loop = begin_loop(e, node);
    spv now = spirv_op(m, SpvOpPhi, type, IDS(low, loop.before, next, loop.next));
    spv more = starts ? spirv_op(m, SpvOpPhi, truth, IDS(starts, loop.before, goes_on, loop.next))
                      : spirv_op(m, SpvOpSLessThan, truth, IDS(now, high));
    define(e, counter, now);
    write_body(e, node, loop, more);
    spirv_do(m, SpvOpIAdd, IDS(type, next, now, step));
    if (starts) {
        spv distance = spirv_op(m, SpvOpISub, type, IDS(high, now));
        spirv_do(m, SpvOpULessThan, IDS(truth, goes_on, step, distance));
    }
    end_loop(e, node, loop);
}

/* ---- Operations ---- */

static void define_pair(struct emitter *e, const struct node *node, spv word) {
    spirv_define_words(e, node, arena_copy(e->m->arena, &word, 1, sizeof word));
}

static void write_arithmetic(struct emitter *e, const struct node *node) {
    if (node->type.rank) {
        define_pair(e, node, spirv_compute_pair(e, node));
        return;
    }
    spv fused = spirv_fuse(e, node);
    if (fused) {
        define(e, node, fused);
        return;
    }
    struct scalar operands[3] = {0};
    for (int i = 0; i < node->arg_count; i++) operands[i] = spirv_scalar(e, node->args[i]);
    value_of(e, node)->scalar = spirv_compute(e, node, operands);
}

static void write_shuffle(struct emitter *e, const struct node *node) {
    struct spirv_module *m = e->m;
    spv value = spirv_operand(e, node, 0);
    if (e->target->subgroup > 1) {
        bool by_xor = node->op == OP_SHUFFLE_XOR;
        spv lane = by_xor ? spirv_word(m, (spv)node->at.imm) : spirv_operand(e, node, 1);
        value = spirv_op(m, by_xor ? SpvOpGroupNonUniformShuffleXor : SpvOpGroupNonUniformShuffle,
                         spirv_plain_type(e, node->type.elem),
                         IDS(spirv_word(m, SpvScopeSubgroup), value, lane));
    }
    define(e, node, value);
}

/* A mixed product takes its signed operand first. RDNA2 has none, so it is avoided where it can be.
 */
static void write_dot_bytes(struct emitter *e, const struct node *node) {
    struct spirv_module *m = e->m;
    spv a = spirv_operand(e, node, 0), b = spirv_operand(e, node, 1), c = spirv_operand(e, node, 2);
    spv type = spirv_plain_type(e, TILEC_I32);
    spirv_need(m, SpvCapabilityDotProduct);
    spirv_need(m, SpvCapabilityDotProductInput4x8BitPacked);
    bool is_signed = node->at.imm || !(ir_possible_bits(node->args[0]) & 0x80808080);
    spv products = spirv_op(m, is_signed ? SpvOpSDot : SpvOpSUDot, type,
                            IDS(b, a, SpvPackedVectorFormatPackedVectorFormat4x8Bit));
    define(e, node, spirv_op(m, SpvOpIAdd, type, IDS(products, c)));
}

static void write_operation(struct emitter *e, const struct node *node) {
    struct value *value = value_of(e, node);
    /* clang-format off */
    switch (node->op) {
    case OP_ADD: case OP_SUB: case OP_MUL: case OP_DIV: case OP_REM: case OP_MIN: case OP_MAX:
    case OP_NEG: case OP_ABS: case OP_AND: case OP_OR: case OP_XOR: case OP_NOT: case OP_SHL:
    case OP_SHR: case OP_POPCOUNT: case OP_FMA: case OP_SQRT: case OP_FLOOR: case OP_CEIL:
    case OP_ROUND: case OP_RSQRT: case OP_EXP2: case OP_EQ: case OP_NE: case OP_LT: case OP_LE:
    case OP_LOOKUP: case OP_SELECT: case OP_CAST: case OP_BITCAST: write_arithmetic(e, node); break;

    case OP_FOR:   write_for(e, node); break;
    case OP_WHILE: write_while(e, node); break;
    case OP_TEST:  write_test(e, node); break;
    case OP_IF:    write_if(e, node); break;

    case OP_GROUP: case OP_THREAD: case OP_SUBGROUP: define(e, node, spirv_number(e, node->op)); break;
    case OP_SHUFFLE: case OP_SHUFFLE_XOR:            write_shuffle(e, node); break;
    case OP_DOT_BYTES:                               write_dot_bytes(e, node); break;
    case OP_DOT_F16:                                 define(e, node, spirv_dot_f16(e, node)); break;
    case OP_HALVES:   define_pair(e, node, spirv_operand(e, node, 0)); break;
    case OP_VECTOR:   break;
    case OP_EXTRACT:  value->scalar = spirv_element(e, node->args[0], (int)node->at.imm); break;
    case OP_VARIABLE: value->variable = spirv_new_variable(e, node); break;
    case OP_GET:      spirv_get(e, &value_of(e, node->args[0])->variable, node); break;
    case OP_SET:      spirv_set(e, &value_of(e, node->args[0])->variable, node->args[1]); break;
    case OP_BARRIER:  spirv_barrier(e); break;

    case OP_GLOBAL_LOAD: case OP_SHARED_LOAD:   spirv_load(e, node); break;
    case OP_GLOBAL_STORE: case OP_SHARED_STORE: spirv_store(e, node); break;
    case OP_GLOBAL_ATOMIC: case OP_SHARED_ATOMIC: spirv_atomic(e, node); break;
    case OP_FRAGMENT_LOAD:  spirv_fragment_load(e, node); break;
    case OP_FRAGMENT_STORE: spirv_fragment_store(e, node); break;
    case OP_MMA:            spirv_mma(e, node); break;

    case OP_CONST: case OP_PARAM: case OP_BLOCK_ARG: case OP_RESULT: case OP_YIELD:
    case OP_EXP: case OP_LOG: case OP_LOG2: case OP_SIN: case OP_COS: case OP_TANH: case OP_ERF:
    case OP_POW: case OP_PROGRAM: case OP_IOTA: case OP_BROADCAST: case OP_RESHAPE:
    case OP_TRANSPOSE: case OP_SLICE: case OP_CONCAT: case OP_REDUCE: case OP_CUMSUM: case OP_DOT:
    case OP_TAKE: case OP_BRING: case OP_PARK: case OP_UNPARK: CASE_CPU_OPERATIONS:
    case OP_LOAD: case OP_STORE: case OP_ATOMIC: case OP_STAGE: case OP_SLOT: case OP_FETCH:
    case OP_PATCH: case OP_ROLE: case OP_ELECT: case OP_ARRIVE: case OP_VOTE: case OP_MATRIX_LOAD:
    case OP_GROUPS:
    case OP_MATRIX_STORE: case OP_COPY: case OP_COPY_COMMIT: case OP_COPY_WAIT:
    case OP_REGION: case OP_PEEK: case OP_PICK_BYTES: case OP_SUBGROUP_BARRIER:
    case OP_MBARRIER_INIT: case OP_MBARRIER_ARRIVE: case OP_MBARRIER_WAIT: case OP_ASYNC_FENCE:
    case OP_TMA_LOAD: case OP_TMA_STORE: case OP_TMA_WAIT: case OP_TMA_PREFETCH:
    case OP_WGMMA: case OP_WGMMA_FENCE:
    case OP_WGMMA_COMMIT: case OP_WGMMA_WAIT:
        fail(e->kernel->job, TILEC_INTERNAL_ERROR, node->place, "SPIR-V has no form for '%s'",
             op_table[node->op].text);
    }
    /* clang-format on */
}

static void write_node(struct emitter *e, const struct node *node) {
    if (e->kernel->level != LEVEL_THREADS && (node->type.rank || op_is(node->op, TILES))) {
        spirv_tile_node(e, node);
        return;
    }
    write_operation(e, node);
    if (node->type.rank && node->op != OP_VARIABLE) spirv_prepare_fragments(e, node);
}

/* ---- The entry ---- */

static void look_for_lanes(struct node *node, void *data) {
    struct emitter *e = data;
    e->uses_lanes |= node->op == OP_SUBGROUP || node->op == OP_SHUFFLE ||
                     node->op == OP_SHUFFLE_XOR || node->at.unit;
}

static void write_entry(struct emitter *e) {
    struct spirv_module *m = e->m;
    struct words body = {0}, *functions = &m->sections[SECTION_FUNCTIONS];
    spv first = m->label = spirv_id(m);
    e->entry = spirv_id(m);
    m->code = &e->prologue;
    spirv_describe_entry(e);
    m->code = &body;
    write_block(e, e->kernel->body);

    spv nothing = spirv_declare(m, SpvOpTypeVoid, 0, NO_IDS);
    spv type = spirv_declare(m, SpvOpTypeFunction, 0, IDS(nothing));
    m->code = functions;
    spirv_do(m, SpvOpFunction, IDS(nothing, e->entry, 0, type));
    spirv_label(m, first);
    spirv_append(m, functions, e->variables.list.count, e->variables.list.items);
    spirv_append(m, functions, e->prologue.list.count, e->prologue.list.items);
    spirv_append(m, functions, body.list.count, body.list.items);
    spirv_do(m, SpvOpReturn, NO_IDS);
    spirv_do(m, SpvOpFunctionEnd, NO_IDS);
}

void emit_spirv(struct kernel *kernel, struct text *out) {
    struct arena *arena = &kernel->job->scratch;
    struct spirv_module *m = NEW(arena, struct spirv_module);
    m->arena = arena;
    m->minor = vulkan_spirv_minor(kernel->target);
    struct emitter e = {m, kernel, kernel->target, NODE_TABLE(kernel, struct value),
                        .uses = ir_find_uses(kernel)};
    if (kernel->target->subgroup > 1) ir_walk(kernel->body, look_for_lanes, &e);
    spirv_survey_memory(&e);
    write_entry(&e);

    spirv_entry(m, e.entry, arena_printf(arena, SPIRV_ENTRY_PREFIX "%s", kernel->plan->name));
    spirv_write(m, &m->sections[SECTION_ENTRY], SpvOpExecutionMode,
                IDS(e.entry, SpvExecutionModeLocalSize, (spv)kernel->plan->threads, 1, 1));
    spirv_float_modes(&e);
    spirv_finish_memory(&e);
    spirv_finish(m, out);
}

/* What a thread is given: the arguments and its own number. Each is read in the entry's first block
 * when it is first asked for. */
#include "emit/spirv/emitter.h"
#include "emit/spirv/spirv.h"

/* ---- Arguments. Members are words or pairs of them, so that an unused one needs nothing. ---- */

static const struct param *param_at(const struct emitter *e, int member) {
    const struct plan *plan = e->kernel->plan;
    return member < plan->tensors.count ? NULL : &plan->params.items[member - plan->tensors.count];
}

static tilec_type member_type(const struct emitter *e, int member) {
    return param_at(e, member) ? param_at(e, member)->type : TILEC_U64;
}

static spv stored_type(struct emitter *e, int member) {
    return spirv_words_type(e->m, elem_bytes(member_type(e, member)) == 8 ? 2 : 1);
}

static const char *member_name(const struct emitter *e, int member) {
    const struct param *param = param_at(e, member);
    if (!param) return e->kernel->tensors.items[member].name;
    struct text name = {.arena = e->m->arena};
    ir_print_param(e->kernel, param, &name);
    return name.data;
}

static spv block_type(struct emitter *e, int count, bool spilled) {
    struct spirv_module *m = e->m;
    spv *members = NEW_ARRAY(m->arena, spv, count);
    for (int i = 0; i < count; i++) members[i] = stored_type(e, i);
    spv type = spirv_declare_new(m, SpvOpTypeStruct, 0, count, members);
    spirv_decorate(m, IDS(type, SpvDecorationBlock));
    spirv_name(e, type, "arguments");
    for (int i = 0; i < count; i++) {
        spirv_decorate_member(m,
                              IDS(type, (spv)i, SpvDecorationOffset, (spv)e->argument_offsets[i]));
        if (spilled) spirv_decorate_member(m, IDS(type, (spv)i, SpvDecorationNonWritable));
        spirv_name_member(e, type, i, member_name(e, i));
    }
    return type;
}

static spv load_pushed(struct spirv_module *m, spv block, spv type, int member) {
    spv pointer = spirv_pointer_type(m, SpvStorageClassPushConstant, type);
    pointer = spirv_op(m, SpvOpAccessChain, pointer, IDS(block, spirv_word(m, (spv)member)));
    return spirv_op(m, SpvOpLoad, type, IDS(pointer));
}

static void declare_arguments(struct emitter *e) {
    struct spirv_module *m = e->m;
    const struct plan *plan = e->kernel->plan;
    int count = plan->tensors.count + plan->params.count;
    e->argument_offsets = NEW_ARRAY(m->arena, int, count);
    bool spilled = spirv_lay_out(plan, e->target, e->argument_offsets).spilled;
    spv block = block_type(e, count, spilled);
    if (!spilled) {
        e->arguments = spirv_global(m, SpvStorageClassPushConstant, block);
        return;
    }
    spv pair = spirv_words_type(m, 2), pushed = spirv_declare_new(m, SpvOpTypeStruct, 0, IDS(pair));
    spirv_decorate(m, IDS(pushed, SpvDecorationBlock));
    spirv_decorate_member(m, IDS(pushed, 0, SpvDecorationOffset, 0));
    spv address = load_pushed(m, spirv_global(m, SpvStorageClassPushConstant, pushed), pair, 0);
    spv pointer = spirv_pointer_type(m, SpvStorageClassPhysicalStorageBuffer, block);
    e->arguments = spirv_op(m, SpvOpBitcast, pointer, IDS(address));
}

static spv load_member(struct emitter *e, int member) {
    struct spirv_module *m = e->m;
    if (!e->arguments) declare_arguments(e);
    spv type = stored_type(e, member);
    if (!spirv_lay_out(e->kernel->plan, e->target, NULL).spilled)
        return load_pushed(m, e->arguments, type, member);
    spv pointer = spirv_pointer_type(m, SpvStorageClassPhysicalStorageBuffer, type);
    pointer = spirv_op(m, SpvOpAccessChain, pointer, IDS(e->arguments, spirv_word(m, (spv)member)));
    spv alignment = elem_bytes(member_type(e, member)) == 8 ? 8 : 4;
    return spirv_op(m, SpvOpLoad, type, IDS(pointer, SpvMemoryAccessAlignedMask, alignment));
}

static spv argument(struct emitter *e, int member) {
    struct spirv_module *m = e->m;
    spv *id = spirv_memo(m, IDS(MEMO_ARGUMENT, (spv)member));
    if (*id) return *id;

    struct words *code = m->code;
    m->code = &e->prologue;
    spv type = spirv_plain_type(e, member_type(e, member));
    *id = load_member(e, member);
    if (member_type(e, member) == TILEC_BOOL)
        *id = spirv_op(m, SpvOpINotEqual, type, IDS(*id, spirv_word(m, 0)));
    else if (type != stored_type(e, member))
        *id = spirv_op(m, SpvOpBitcast, type, IDS(*id));
    m->code = code;
    return *id;
}

struct scalar spirv_param(struct emitter *e, int index) {
    int member = e->kernel->plan->tensors.count + index;
    return (struct scalar){member_type(e, member), argument(e, member), FORM_PLAIN, 0};
}

spv spirv_tensor_address(struct emitter *e, int tensor) { return argument(e, tensor); }

/* ---- Numbers ---- */

/* `axis` is -1 for a built-in that is a scalar. */
static spv read_built_in(struct spirv_module *m, uint32_t which, int axis) {
    spv type = spirv_words_type(m, axis < 0 ? 1 : 3);
    spv *variable = spirv_memo(m, IDS(MEMO_INPUT, which));
    if (!*variable) {
        *variable = spirv_global(m, SpvStorageClassInput, type);
        spirv_decorate(m, IDS(*variable, SpvDecorationBuiltIn, which));
    }
    spv id = spirv_op(m, SpvOpLoad, type, 1, variable);
    if (axis < 0) return id;
    return spirv_op(m, SpvOpCompositeExtract, spirv_word_type(m), IDS(id, (spv)axis));
}

static spv built_in(struct emitter *e, uint32_t which) {
    struct spirv_module *m = e->m;
    spv *id = spirv_memo(m, IDS(MEMO_BUILT_IN, which));
    if (*id) return *id;
    struct words *code = m->code;
    m->code = &e->prologue;
    *id = read_built_in(m, which, which == SpvBuiltInWorkgroupId ? 0 : -1);
    m->code = code;
    return *id;
}

/* A dispatch has one axis. This is read in place, since it may be wanted in another function. */
spv spirv_secret_zero(struct emitter *e) { return read_built_in(e->m, SpvBuiltInWorkgroupId, 1); }

/* The thread's own number would be a constant in a group of one. */
spv spirv_varying_zero(struct emitter *e) {
    spirv_need(e->m, SpvCapabilityGroupNonUniform);
    spv lane = built_in(e, SpvBuiltInSubgroupLocalInvocationId);
    return spirv_word_op(e->m, SpvOpBitwiseAnd, lane, spirv_secret_zero(e));
}

/* Vulkan does not promise that a subgroup's threads have neighbouring local indices. */
spv spirv_number(struct emitter *e, enum op op) {
    struct spirv_module *m = e->m;
    if (op == OP_GROUP) return built_in(e, SpvBuiltInWorkgroupId);
    if (!e->uses_lanes) return built_in(e, SpvBuiltInLocalInvocationIndex);

    spirv_need(m, SpvCapabilityGroupNonUniform);
    spv subgroup = built_in(e, SpvBuiltInSubgroupId);
    if (op == OP_SUBGROUP) return subgroup;
    spv first = spirv_word_op(m, SpvOpIMul, subgroup, spirv_word(m, (spv)e->target->subgroup));
    return spirv_word_op(m, SpvOpIAdd, first, built_in(e, SpvBuiltInSubgroupLocalInvocationId));
}

/* ---- Constant tables. Drivers make constant memory of a private array that nothing writes. ----
 */

static spv table_variable(struct emitter *e, const struct constants *table) {
    struct spirv_module *m = e->m;
    spv *variable = spirv_memo(m, IDS(MEMO_TABLE, (uint32_t)table->number));
    if (*variable) return *variable;
    spv *entries = NEW_ARRAY(m->arena, spv, table->count);
    for (int i = 0; i < table->count; i++) entries[i] = spirv_word(m, table->words[i]);
    spv type = spirv_declare_new(m, SpvOpTypeArray, 0,
                                 IDS(spirv_word_type(m), spirv_word(m, (uint32_t)table->count)));
    spv contents = spirv_declare_new(m, SpvOpConstantComposite, type, table->count, entries);
    *variable =
        spirv_declare_new(m, SpvOpVariable, spirv_pointer_type(m, SpvStorageClassPrivate, type),
                          IDS(SpvStorageClassPrivate, contents));
    if (m->minor >= 4) spirv_append(m, &m->interface, 1, variable);
    return *variable;
}

spv spirv_lookup(struct emitter *e, const struct constants *table, spv index) {
    struct spirv_module *m = e->m;
    spv pointer = spirv_pointer_type(m, SpvStorageClassPrivate, spirv_word_type(m));
    spv entry = spirv_op(m, SpvOpAccessChain, pointer, IDS(table_variable(e, table), index));
    return spirv_op(m, SpvOpLoad, spirv_word_type(m), IDS(entry));
}

/* Prints thread IR as Metal Shading Language, after the passes `expand` and `pack`. This file has
 * the entry, the control flow, and the choice of who prints each operation. Nobody here can run
 * Apple's compiler, so the text keeps to a few forms that widely used Metal programs have. */
#include "emit/msl/msl.h"

#include "emit/emit.h"
#include "emit/msl/printer.h"

/* ---- Variables ---- */

static struct expression contents(const struct node *variable, const char *text) {
    return (struct expression){text, PRIMARY, variable->type.elem, msl_holds_matrix(variable)};
}

/* It is declared by its first `set`, if that stands beside it. */
static void print_variable(struct printer *p, const struct node *node) {
    const struct uses *uses = &p->uses[node->id];
    const struct node *first = uses->users.count ? uses->users.items[0] : node;
    if (first->op != OP_SET || first->block != node->block)
        msl_declare(p, node, contents(node, NULL));
}

static void print_set(struct printer *p, const struct node *node) {
    const struct node *variable = node->args[0], *value = node->args[1];
    const char *name = msl_value(p, variable).text;
    const char *text =
        msl_holds_matrix(variable) ? msl_vector_as(p, value, true) : msl_operand(p, value);
    if (name)
        msl_line(p, "%s = %s;", name, text);
    else
        msl_declare(p, variable, contents(variable, text));
}

/* ---- Control ---- */

static void print_node(struct printer *p, const struct node *node);

static void print_block(struct printer *p, const struct block *block) {
    p->depth++;
    EACH_NODE(node, block) {
        if (p->values[node->id].keeping == SUMMED) continue;
        p->place = node->place;
        print_node(p, node);
    }
    p->place = NULL;
    p->depth--;
}

static bool is_small_extent(const struct kernel *kernel, const struct node *node) {
    for (int i = 0; i < kernel->tensors.count; i++) {
        const struct tensor *tensor = &kernel->tensors.items[i];
        for (int axis = 0; tensor->facts.small && axis < tensor->rank; axis++)
            if (tensor->extents[axis] == node) return true;
    }
    return false;
}

/* Below 2^30, so that the sum of two fits any counter. */
static bool is_modest(const struct kernel *kernel, const struct node *node) {
    return node->op == OP_CONST ? node->at.imm < 1 << 30 : is_small_extent(kernel, node);
}

static const char *counter_step(struct printer *p, const struct node *loop, const char *counter) {
    struct node *high = loop->args[1], *step = loop->args[2];
    if (ir_equals(step, 1)) return FORMAT(p, "%s++", counter);
    if (is_modest(p->kernel, high) && is_modest(p->kernel, step))
        return FORMAT(p, "%s += %s", counter, msl_operand(p, step));
    p->helpers |= high->type.elem == TILEC_I32 ? HELPER_STEP_INT : HELPER_STEP_LONG;
    return FORMAT(p, "%s = step_to(%s, %s, %s)", counter, msl_operand(p, high), counter,
                  msl_operand(p, step));
}

static void print_for(struct printer *p, const struct node *node) {
    const struct block *body = node->control->blocks[0];
    tilec_type elem = body->args[0]->type.elem;
    const char *counter = msl_new_name(p, 'i');
    p->values[body->args[0]->id].expression = msl_primary(counter, elem);
    msl_line(p, "for (%s %s = %s; %s < %s; %s) {", msl_elem_name(elem), counter,
             msl_operand(p, node->args[0]), counter, msl_operand(p, node->args[1]),
             counter_step(p, node, counter));
    print_block(p, body);
    msl_line(p, "}");
}

static void print_while(struct printer *p, const struct node *node) {
    msl_line(p, "while (true) {");
    print_block(p, node->control->blocks[0]);
    msl_line(p, "}");
}

static void print_test(struct printer *p, const struct node *node) {
    msl_line(p, "if (!%s) break;", msl_text(p, msl_value(p, node->args[0]), PRIMARY));
}

static void print_if(struct printer *p, const struct node *node) {
    struct block *const *blocks = node->control->blocks;
    msl_line(p, "if (%s) {", msl_operand(p, node->args[0]));
    print_block(p, blocks[0]);
    if (blocks[1]->first != blocks[1]->last) {
        msl_line(p, "} else {");
        print_block(p, blocks[1]);
    }
    msl_line(p, "}");
}

/* ---- Operations ---- */

static void print_node(struct printer *p, const struct node *node) {
    struct expression *own = &p->values[node->id].expression;
    /* clang-format off */
    switch (node->op) {
    case OP_ADD: case OP_SUB: case OP_MUL: case OP_DIV: case OP_REM: case OP_MIN: case OP_MAX:
    case OP_NEG: case OP_ABS: case OP_AND: case OP_OR: case OP_XOR: case OP_NOT: case OP_SHL:
    case OP_SHR: case OP_POPCOUNT: case OP_FMA: case OP_SQRT: case OP_FLOOR: case OP_CEIL:
    case OP_ROUND: case OP_RSQRT: case OP_EXP2: case OP_EQ: case OP_NE: case OP_LT: case OP_LE:
    case OP_LOOKUP: case OP_HALVES:
    case OP_SELECT: case OP_CAST: case OP_BITCAST: msl_define(p, node, msl_arithmetic(p, node)); break;

    case OP_FOR:   print_for(p, node); break;
    case OP_WHILE: print_while(p, node); break;
    case OP_TEST:  print_test(p, node); break;
    case OP_IF:    print_if(p, node); break;
    case OP_YIELD: break;

    case OP_GROUP:    *own = msl_primary("gid.x", TILEC_U32); break;
    case OP_THREAD:   *own = msl_primary("tid.x", TILEC_U32); break;
    case OP_SUBGROUP: *own = msl_primary("simd_id", TILEC_U32), p->uses_subgroup = true; break;
    case OP_EXTRACT:  *own = msl_element(p, node->args[0], (int)node->at.imm); break;
    case OP_VECTOR:   msl_define(p, node, msl_vector(p, node)); break;
    case OP_VARIABLE: print_variable(p, node); break;
    case OP_GET:      msl_define(p, node, msl_value(p, node->args[0])); break;
    case OP_SET:      print_set(p, node); break;
    case OP_BARRIER:  msl_line(p, "%s;", p->barrier); break;
    case OP_MMA:      msl_mma(p, node); break;

    case OP_SHUFFLE: case OP_SHUFFLE_XOR:          msl_declare(p, node, msl_shuffle(p, node)); break;
    case OP_GLOBAL_LOAD: case OP_SHARED_LOAD:      msl_load(p, node); break;
    case OP_GLOBAL_STORE: case OP_SHARED_STORE:    msl_store(p, node); break;
    case OP_GLOBAL_ATOMIC: case OP_SHARED_ATOMIC:  msl_atomic(p, node); break;
    case OP_FRAGMENT_LOAD: case OP_FRAGMENT_STORE: msl_move_fragment(p, node); break;

    case OP_CONST: case OP_PARAM: case OP_BLOCK_ARG: case OP_RESULT:
    case OP_EXP: case OP_LOG: case OP_LOG2: case OP_SIN: case OP_COS: case OP_TANH: case OP_ERF:
    case OP_POW: case OP_PROGRAM: case OP_IOTA: case OP_BROADCAST: case OP_RESHAPE:
    case OP_TRANSPOSE: case OP_SLICE: case OP_CONCAT: case OP_REDUCE: case OP_CUMSUM: case OP_DOT:
    case OP_LOAD: case OP_STORE: case OP_ATOMIC: case OP_STAGE: case OP_SLOT: case OP_FETCH:
    case OP_TAKE: case OP_PATCH: case OP_ELECT: case OP_ROLE: case OP_ARRIVE: case OP_VOTE: case OP_MATRIX_LOAD:
    case OP_GROUPS:
    case OP_MATRIX_STORE: case OP_COPY: case OP_COPY_COMMIT: case OP_COPY_WAIT: case OP_MBARRIER_INIT:
    case OP_REGION: case OP_PEEK: case OP_PICK_BYTES: case OP_SUBGROUP_BARRIER:
    case OP_DOT_BYTES: case OP_DOT_F16: case OP_BRING: case OP_PARK: case OP_UNPARK: CASE_CPU_OPERATIONS:
    case OP_MBARRIER_ARRIVE: case OP_MBARRIER_WAIT: case OP_ASYNC_FENCE: case OP_TMA_LOAD:
    case OP_TMA_PREFETCH:
    case OP_TMA_STORE: case OP_TMA_WAIT: case OP_WGMMA: case OP_WGMMA_FENCE: case OP_WGMMA_COMMIT:
    case OP_WGMMA_WAIT:
        fail(p->kernel->job, TILEC_INTERNAL_ERROR, node->place, "MSL has no form for '%s'",
             op_table[node->op].text);
    }
    /* clang-format on */
}

/* ---- The entry ---- */

/* The pass `pack` has seen to the limit on threadgroup memory. With so few tensors, the params
 * cannot pass MSL_MAX_PARAM_BYTES. */
static void check_slots(const struct kernel *kernel) {
    const struct plan *plan = kernel->plan;
    int slots = plan->tensors.count + (plan->params.count > 0);
    if (slots > MSL_BUFFER_SLOTS)
        fail(kernel->job, TILEC_UNSUPPORTED, kernel->place,
             "the kernel needs %d buffer slots, and the limit on %s is %d: each tensor or view "
             "takes one, as do all scalars and extents together, and `print` and `assert` together",
             slots, kernel->target->name, MSL_BUFFER_SLOTS);
}

static void print_params(const struct printer *p, struct text *out) {
    const struct plan *plan = p->kernel->plan;
    text_puts(out, "// Strides count elements.\nstruct arguments {\n");
    for (int i = 0; i < plan->params.count; i++)
        text_printf(out, "    %s %s;\n", msl_elem_name(plan->params.items[i].type),
                    msl_param_name(p, &plan->params.items[i]));
    text_puts(out, "};\n\n");
}

static void print_signature(const struct printer *p, struct text *out) {
    const struct kernel *kernel = p->kernel;
    const struct plan *plan = kernel->plan;
    text_printf(out, "[[kernel, max_total_threads_per_threadgroup(%d)]] void %s%s(\n",
                plan->threads, MSL_ENTRY_PREFIX, plan->name);
    for (int i = 0; i < kernel->tensors.count; i++) {
        const struct tensor *tensor = &kernel->tensors.items[i];
        if (msl_pointer_of(p, tensor->argument) != tensor->argument) continue;
        text_printf(out, "    device %s%s *%s [[buffer(%d)]],\n",
                    tensor_is_constant(tensor) ? "const " : "", msl_elem_name(tensor->elem),
                    msl_tensor_name(p, tensor->argument), i);
    }
    if (plan->params.count)
        text_printf(out, "    constant arguments &args [[buffer(%d)]],\n", msl_param_slot(plan));
    if (p->uses_subgroup) text_puts(out, "    uint simd_id [[simdgroup_index_in_threadgroup]],\n");
    text_puts(out, "    uint3 gid [[threadgroup_position_in_grid]],\n"
                   "    uint3 tid [[thread_position_in_threadgroup]]) {\n");
}

static void print_arrays(const struct printer *p, struct text *out) {
    const struct kernel *kernel = p->kernel;
    text_printf(out, "    threadgroup __attribute__((aligned(16))) char memory[%d];\n",
                kernel->plan->shared_bytes);
    for (int i = 0; i < kernel->arrays.count; i++) {
        const struct array *array = &kernel->arrays.items[i];
        if (!p->uses_array[i]) continue;
        text_printf(out, "    threadgroup char *shared%d = memory + %d;", i, array->offset);
        if (array->tile.elem) text_printf(out, " // %s", type_text(p->arena, array->tile));
        if (array->pitch) text_printf(out, ", pitch %d", array->pitch);
        text_puts(out, "\n");
    }
    text_puts(out, "\n");
}

void emit_msl(struct kernel *kernel, struct text *out) {
    struct arena *arena = &kernel->job->scratch;
    struct printer p = {
        .kernel = kernel,
        .arena = arena,
        .uses = ir_find_uses(kernel),
        .values = NODE_TABLE(kernel, struct value),
        .body = {.arena = arena},
        .uses_array = NEW_ARRAY(arena, bool, kernel->arrays.count),
    };
    check_slots(kernel);
    p.barrier = msl_barrier(&p);
    msl_plan_values(&p);
    print_block(&p, kernel->body);

    uint32_t version = msl_language_version(kernel->target);
    text_printf(out,
                "// Made by tilec for %s. Compile it as Metal %u.%u with fast math off, and\n"
                "// dispatch a row of threadgroups of %d threads, one for each program.\n",
                kernel->target->name, version >> 16, version & 0xffff, kernel->plan->threads);
    msl_print_helpers(&p, out);
    for (int i = 0; i < kernel->tables.count; i++) {
        text_printf(out, "constant uint table%d[] = {", i);
        ir_print_table(kernel->tables.items[i], out);
        text_puts(out, "};\n\n");
    }
    if (kernel->plan->params.count) print_params(&p, out);
    print_signature(&p, out);
    if (p.helpers & HELPER_AT_THREADGROUP) print_arrays(&p, out);
    text_printf(out, "%s}\n", p.body.length ? p.body.data : "");
}

/* Prints a kernel at the vector level as one self-contained C file, with GCC's and Clang's vector
 * extensions. cpu/entry.h says how the result is called. This file has the frame and the control
 * flow. */
#include "emit/c/c.h"

#include "cpu/entry.h"
#include "emit/emit.h"

#include <string.h>

static const char prelude[] = {
#include "prelude.inc"
};

enum { LONGEST_INLINED = 48 }; /* characters */

/* An optimiser's time grows with the square of a function's length. Even without one, a C compiler
 * takes 12 KiB for each line. */
enum { MOST_OPTIMISED_LINES = 20000, MOST_LINES = 100000 };

PRINTF_LIKE(2, 3) static void put_line(struct emitter *e, const char *format, ...) {
    if (++e->lines > MOST_LINES)
        fail(e->kernel->job, TILEC_TOO_LARGE, e->kernel->place,
             "the kernel passes the limit of %d lines of C for a CPU; use `for` in place of `for "
             "const`",
             MOST_LINES);
    va_list args;
    va_start(args, format);
    text_printf(e->out, "%*s", 4 * e->depth, "");
    text_vprintf(e->out, format, args);
    va_end(args);
    text_puts(e->out, "\n");
}

void c_need(struct emitter *e, const char *macro, const char *arguments) {
    const char *line = FORMAT(e, "%s(%s)\n", macro, arguments);
    if (!strstr(e->helpers.data, line)) text_puts(&e->helpers, line);
}

/* ---- Values ---- */

static const char *param_name(struct emitter *e, int index) {
    const struct param *param = &e->kernel->plan->params.items[index];
    switch (param->kind) {
    case PARAM_SCALAR: return FORMAT(e, "scalar%d", param->argument);
    case PARAM_EXTENT: return FORMAT(e, "extent%d_%d", param->argument, param->axis);
    case PARAM_STRIDE: return FORMAT(e, "stride%d_%d", param->argument, param->axis);
    case PARAM_GRID_START: return FORMAT(e, "start%d", param->axis);
    case PARAM_GRID_COUNT: return FORMAT(e, "count%d", param->axis);
    case PARAM_MISALIGNMENT: return FORMAT(e, "misalignment%d", param->argument);
    case PARAM_SHARES: break;
    }
    return NULL;
}

static const char *tensor_name(struct emitter *e, int index) {
    const char *name = e->kernel->tensors.items[index].name;
    int plain = (int)strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789_");
    return FORMAT(e, "tensor%d_%.*s", index, min_int(plain, 20), name);
}

const char *c_term(struct emitter *e, struct node *node) {
    switch (node->op) {
    case OP_CONST: return c_constant(e, node->type.elem, node->at.imm);
    case OP_PARAM: return param_name(e, (int)node->at.imm);
    case OP_ADDRESS: return tensor_name(e, (int)node->at.imm);
    case OP_SCRATCH: return "(u64)scratch";
    case OP_GROUPS: return "threads";
    default: return e->terms[node->id];
    }
}

static const char *declare(struct emitter *e, const struct node *node) {
    return FORMAT(e, "%s %s", c_type(e, node->type),
                  e->terms[node->id] = FORMAT(e, "v%d", e->names++));
}

/* Arithmetic on addresses is easier to read as one expression. */
static bool can_inline(const struct emitter *e, const struct node *node) {
    const struct uses *uses = &e->uses[node->id];
    if (node->type.elem != TILEC_U64 || node->type.rank || !op_is(node->op, EACH) ||
        uses->users.count != 1)
        return false;
    return uses->users.items[0]->block == node->block && !uses->users.items[0]->control;
}

static void put_value(struct emitter *e, const struct node *node) {
    const char *expression = c_expression(e, node);
    if (!node->type.elem)
        put_line(e, "%s;", expression);
    else if (can_inline(e, node) && strlen(expression) <= LONGEST_INLINED)
        e->terms[node->id] = FORMAT(e, "(%s)", expression);
    else
        put_line(e, "%s = %s;", declare(e, node), expression);
}

/* ---- Control ---- */

static void put_block(struct emitter *e, const struct block *block);

static void put_for(struct emitter *e, const struct node *loop) {
    struct node *counter = loop->control->blocks[0]->args[0];
    const char *end = c_term(e, loop->args[1]), *step = c_term(e, loop->args[2]);
    const char *declared = declare(e, counter), *name = c_term(e, counter);
    const char *next =
        counter->type.elem == TILEC_U64
            ? FORMAT(e, "+= %s", step)
            : FORMAT(e, "= (%s)advance(%s, %s, %s)", c_type(e, counter->type), name, step, end);
    put_line(e, "for (%s = %s; %s < %s; %s %s) {", declared, c_term(e, loop->args[0]), name, end,
             name, next);
    put_block(e, loop->control->blocks[0]);
    put_line(e, "}");
}

static void put_if(struct emitter *e, const struct node *node) {
    static const char *const hints[] = {
        [EVEN_ODDS] = "", [LIKELY] = "LIKELY", [UNLIKELY] = "UNLIKELY"};
    const struct block *otherwise = node->control->blocks[1];
    const char *condition = c_term(e, node->args[0]);
    put_line(e, "if (%s) {",
             node->at.imm ? FORMAT(e, "%s(%s)", hints[node->at.imm], condition) : condition);
    put_block(e, node->control->blocks[0]);
    if (otherwise->first != otherwise->last) put_line(e, "} else {");
    put_block(e, otherwise);
    put_line(e, "}");
}

static void put_apart(struct emitter *e, const struct node *node) {
    const struct block *block = node->control->blocks[0];
    struct text given = {.arena = e->arena}, taken = {.arena = e->arena}, *out = e->out;
    for (int i = 0; i < node->arg_count; i++) {
        text_printf(&given, "%s%s", i ? ", " : "", c_term(e, node->args[i]));
        text_printf(&taken, "%s%s", i ? ", " : "", declare(e, block->args[i]));
    }
    put_line(e, "part%d(%s);", e->functions, given.data);
    int depth = e->depth;
    e->out = &e->outlined, e->depth = e->line = 0;
    put_line(e, "\nOUTLINE void part%d(%s) {", e->functions++, taken.data);
    put_block(e, block);
    put_line(e, "}");
    e->out = out, e->depth = depth;
}

static void put_block(struct emitter *e, const struct block *block) {
    e->depth++;
    for (const struct node *node = block->first; node->op != OP_YIELD; node = node->next) {
        if (op_is(node->op, CONTROL) && node->place && node->place->line != e->line)
            put_line(e, "/* line %d */", e->line = node->place->line);
        switch (node->op) {
        case OP_FOR: put_for(e, node); break;
        case OP_IF: put_if(e, node); break;
        case OP_APART: put_apart(e, node); break;
        case OP_WHILE:
            put_line(e, "for (;;) {");
            put_block(e, node->control->blocks[0]);
            put_line(e, "}");
            break;
        case OP_VARIABLE: put_line(e, "%s;", declare(e, node)); break;
        case OP_ADDRESS:
        case OP_SCRATCH:
        case OP_GROUPS: break;
        default: put_value(e, node);
        }
    }
    e->depth--;
}

/* ---- The frame ---- */

static void declare_arguments(struct emitter *e) {
    const struct kernel *kernel = e->kernel;
    for (int i = 0; i < kernel->tensors.count; i++)
        put_line(e, "const u64 %s = (u64)tensors[%d];", tensor_name(e, i), i);
    for (int i = 0; i < kernel->plan->params.count; i++) {
        tilec_type elem = kernel->plan->params.items[i].type;
        const char *type = c_type(e, scalar_type(elem));
        const char *value = FORMAT(e, "%s(%s)params[%d]", elem == TILEC_BOOL ? "-" : "", type, i);
        if (elem == TILEC_F32 || elem == TILEC_F64)
            value = FORMAT(e, "BITCAST(%s, u%d, params[%d])", type, 8 * elem_bytes(elem), i);
        put_line(e, "const %s %s = %s;", type, param_name(e, i), value);
    }
}

static void put_prelude(const struct emitter *e, struct text *out) {
    const struct target *target = e->kernel->target;
    text_printf(out, "/* The kernel %s for %s, from tilec " TILEC_VERSION ". */\n",
                e->kernel->plan->name, target->name);
    text_printf(out, "#define LANES %d\n#define HAS_BYTE_DOTS %d\n\n", e->lanes,
                target_has(target, HAS_BYTE_DOTS));
    text_append(out, prelude, sizeof prelude);
    text_puts(out, "\n/* ---- The kernel ---- */\n");
}

void emit_c(struct kernel *kernel, struct text *out) {
    struct arena *arena = &kernel->job->scratch;
    struct text body = {.arena = arena};
    struct emitter e = {kernel,
                        arena,
                        ir_find_uses(kernel),
                        kernel->target->vector_bytes / 4,
                        NODE_TABLE(kernel, const char *),
                        .helpers = {.arena = arena},
                        .outlined = {.arena = arena},
                        .out = &body};
    text_puts(&e.helpers, "\n");
    put_block(&e, kernel->body);

    put_prelude(&e, out);
    text_append(out, e.helpers.data, e.helpers.length);
    for (int i = 0; i < kernel->tables.count; i++) {
        text_printf(out, "static const u32 table%d[] = {", i);
        ir_print_table(kernel->tables.items[i], out);
        text_puts(out, "};\n");
    }
    text_append(out, e.outlined.data, e.outlined.length);
    if (e.lines > MOST_OPTIMISED_LINES) text_puts(out, "\nUNOPTIMISED");
    text_puts(out,
              "\nvoid " CPU_ENTRY_NAME "(void *const *tensors, const u64 *params, char *scratch, "
              "i32 threads, i32 (*next)(void *), void *queue) {\n");
    e.out = out, e.depth = 1;
    declare_arguments(&e);
    if (e.uses_amx) put_line(&e, "begin_amx();");
    text_append(out, body.data, body.length);
    if (e.uses_amx) put_line(&e, "end_amx();");
    text_puts(out, "    end_streams();\n}\n");
}

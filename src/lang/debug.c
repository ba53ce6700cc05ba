/* `print` and `assert`, as atomics and stores on the log. ir/log.h has its format. */
#include "ir/log.h"
#include "lang/generator.h"

static int log_tensor(struct generator *g) {
    if (g->log >= 0) return g->log;
    struct tensor log = {.name = "log",
                         .argument = g->signature->count,
                         .elem = TILEC_U32,
                         .rank = 1,
                         .access = TILEC_PARAM_INOUT,
                         .facts = {.unit_axis = 0, .aligned = true, .whole = true, .small = true},
                         .extents = {ir_i32(&g->b, LOG_WORDS)}};
    return g->log = ir_add_tensor(g->kernel, log);
}

/* For a word, or for a row of them. */
static struct attrs log_attrs(struct generator *g, const struct node *words) {
    return (struct attrs){.tensor = (uint8_t)log_tensor(g),
                          .along = {words->type.rank ? 0 : -1, -1, -1, -1, -1, -1}};
}

static struct node *word_of(struct generator *g, int value) {
    return ir_integer(&g->b, TILEC_U32, value);
}

/* A compare-and-swap expects 0. */
static struct node *log_atomic(struct generator *g, enum atomic atomic, struct node *index,
                               int value) {
    struct node *operands[] = {index, ir_i32(&g->b, LOG_WORDS), word_of(g, value), word_of(g, 0)};
    struct attrs at = log_attrs(g, operands[2]);
    at.atomic = atomic;
    return ir_node(&g->b, OP_ATOMIC, scalar_type(TILEC_U32), at, 3 + (atomic == ATOMIC_CAS),
                   operands);
}

/* Writes the words at *offset in the record, and moves past them. `printed`: see struct attrs. */
static void log_store(struct generator *g, struct node *record, int *offset, struct node *words,
                      int printed) {
    struct builder *b = &g->b;
    struct node *index = ir_binary_imm(b, OP_ADD, record, *offset), *limit = ir_i32(b, LOG_WORDS);
    words = ir_cast(b, TILEC_U32, words);
    struct attrs at = log_attrs(g, words);
    at.printed = printed;
    ir_effect(b, OP_STORE, at, ARGS(index, limit, words));
    *offset += type_count(words->type);
}

/* Returns the record's first word. The count of used words is held down, or it would wrap. */
static struct node *claim_record(struct generator *g, int words) {
    struct builder *b = &g->b;
    struct node *used = log_atomic(g, ATOMIC_ADD, ir_i32(b, LOG_USED), words);
    log_atomic(g, ATOMIC_MIN, ir_i32(b, LOG_USED), LOG_WORDS);
    log_atomic(g, ATOMIC_ADD, ir_i32(b, LOG_PRINTS), 1);
    used = ir_cast(b, TILEC_I32, ir_binary_imm(b, OP_MIN, used, LOG_WORDS));
    return ir_binary_imm(b, OP_ADD, used, LOG_HEADER);
}

static int add_site(struct generator *g, const struct invocation *call, struct value text,
                    struct type type) {
    if (text.kind != VALUE_TEXT) value_refuse(g, text, "the label", "a string");
    struct log_site site = {call->place, text.text, type.elem, type.rank, {0}};
    for (int axis = 0; axis < type.rank; axis++) site.extents[axis] = type_extent(type, axis);
    gen_effect(g, call->place, type.elem ? "a 'print'" : "an 'assert'");
    LIST_PUSH(&g->job->kept, g->kernel->plan->log_sites, site);
    return g->kernel->plan->log_sites.count - 1;
}

static struct node *flatten(struct generator *g, struct node *x) {
    return x->type.rank ? ir_reshape(&g->b, x, vector_type(TILEC_U32, type_count(x->type))) : x;
}

static struct value print(struct generator *g, const struct invocation *call) {
    struct builder *b = &g->b;
    const struct plan *plan = g->kernel->plan;
    struct node *x = value_node(g, call->args[1], "what is printed");
    if (type_count(x->type) > MAX_PRINTED)
        gen_fail(g, call->args[1].place, "the limit for 'print' is %d elements, and this is %s",
                 MAX_PRINTED, value_text(g, call->args[1]));
    int site = add_site(g, call, call->args[0], x->type), offset = 0;

    struct node *record = claim_record(g, log_record_words(plan, &plan->log_sites.items[site]));
    log_store(g, record, &offset, word_of(g, site), 0);
    for (int axis = 0; axis < plan->grid_axes; axis++)
        log_store(g, record, &offset, gen_program(g, axis), 0);

    int bytes = elem_bytes(x->type.elem);
    struct node *bits = flatten(g, x);
    if (x->type.elem != TILEC_BOOL) bits = ir_bitcast(b, elem_unsigned(bytes), bits);
    log_store(g, record, &offset, bits, site + 1);
    if (bytes == 8) log_store(g, record, &offset, ir_binary_imm(b, OP_SHR, bits, 32), site + 1);
    return no_value();
}

/* Where the condition holds, the atomic goes to index -1 and is dropped. */
static struct value check(struct generator *g, const struct invocation *call) {
    struct builder *b = &g->b;
    struct node *holds = value_as(g, call->args[0], TILEC_BOOL, "the condition of 'assert'");
    int site = add_site(g, call, call->args[1], scalar_type(TILEC_NO_TYPE));
    if (holds->type.rank)
        holds = ir_reshape(b, gen_reduce(g, OP_AND, flatten(g, holds), 0), scalar_type(TILEC_BOOL));
    struct node *nowhere = ir_i32(b, -1), *failure = ir_i32(b, LOG_FAILURE);
    log_atomic(g, ATOMIC_CAS, ir_select(b, holds, nowhere, failure), site + 1);
    return no_value();
}

const struct builtin debug_builtins[] = {
    {"print", "\"label\", x", 2, 2, .generate = print},
    {"assert", "condition, \"text\"", 2, 2, .generate = check},
    {0},
};

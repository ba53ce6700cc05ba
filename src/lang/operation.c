/* Elementwise operators and functions. One path serves them all: find the operands' common type and
 * shape, widen to a type that has arithmetic, build, and round a narrow float back. */
#include "lang/generator.h"

#include <string.h>

enum takes {
    BOOLS = 1 << 0,
    INTEGERS = 1 << 1,
    SMALL_FLOATS = 1 << 2, /* f32 and narrower */
    DOUBLES = 1 << 3,
    FLOATS = SMALL_FLOATS | DOUBLES,
    NUMBERS = INTEGERS | FLOATS,
};

struct operation {
    const char *name;
    int arity;
    enum takes takes;
    enum op op;
    /* Gets operands of one arithmetic type. NULL where the op says it all. */
    struct node *(*make)(struct builder *b, enum op op, struct node **x);
};

/* ---- Those that are made of others ---- */

static struct node *make_same(struct builder *b, enum op op, struct node **x) {
    (void)b, (void)op;
    return x[0];
}

static struct node *make_swapped(struct builder *b, enum op op, struct node **x) {
    return ir_binary(b, op, x[1], x[0]);
}

static struct node *make_with_itself(struct builder *b, enum op op, struct node **x) {
    return ir_binary(b, op, x[0], x[0]);
}

static struct node *make_equality(struct builder *b, enum op op, struct node **x) {
    if (x[0]->type.elem != TILEC_BOOL) return ir_binary(b, op, x[0], x[1]);
    struct node *differ = ir_binary(b, OP_XOR, x[0], x[1]);
    return op == OP_NE ? differ : ir_unary(b, OP_NOT, differ);
}

static struct node *make_clamp(struct builder *b, enum op op, struct node **x) {
    return ir_binary(b, op, ir_binary(b, OP_MAX, x[0], x[1]), x[2]);
}

static struct node *both_below(struct builder *b, struct node *x, struct node *y, struct node *u,
                               struct node *v) {
    struct node *first = ir_binary(b, OP_LT, x, y);
    return ir_binary(b, OP_AND, first, ir_binary(b, OP_LT, u, v));
}

/* Not (a + b - 1) / b, which overflows. Truncation has rounded down just where the remainder has
 * the divisor's sign. */
static struct node *make_cdiv(struct builder *b, enum op op, struct node **x) {
    tilec_type type = x[0]->type.elem;
    struct node *zero = ir_integer(b, type, 0);
    struct node *quotient = ir_binary(b, op, x[0], x[1]);
    struct node *rest = ir_binary(b, OP_REM, x[0], x[1]);
    struct node *positive = both_below(b, zero, rest, zero, x[1]);
    struct node *low = ir_binary(b, OP_OR, positive, both_below(b, rest, zero, x[1], zero));
    return ir_binary(b, OP_ADD, quotient, ir_cast(b, type, low));
}

/* Fills the bits below the highest of x - 1. It stops at the type's largest power of two, so that
 * min(pow2(N), 4096) is right for every extent. */
static struct node *make_pow2(struct builder *b, enum op op, struct node **x) {
    tilec_type type = x[0]->type.elem;
    int width = 8 * elem_bytes(type);
    struct node *largest = ir_const(b, type, 1ull << (width - 1 - elem_is_signed(type)));
    struct node *bits = ir_binary(b, OP_MIN, ir_binary_imm(b, OP_MAX, x[0], 1), largest);
    bits = ir_binary_imm(b, OP_SUB, bits, 1);
    for (int shift = 1; shift < width; shift *= 2)
        bits = ir_binary(b, op, bits, ir_binary_imm(b, OP_SHR, bits, shift));
    return ir_binary_imm(b, OP_ADD, bits, 1);
}

/* Long multiplication in two digits of half the width, whose products fit one word. */
static struct node *upper_half_by_digits(struct builder *b, struct node *x, struct node *y) {
    int half = 4 * elem_bytes(x->type.elem);
    int64_t mask = (INT64_C(1) << half) - 1;
    struct node *x0 = ir_binary_imm(b, OP_AND, x, mask), *x1 = ir_binary_imm(b, OP_SHR, x, half);
    struct node *y0 = ir_binary_imm(b, OP_AND, y, mask), *y1 = ir_binary_imm(b, OP_SHR, y, half);
    struct node *carry = ir_binary_imm(b, OP_SHR, ir_binary(b, OP_MUL, x0, y0), half);
    carry = ir_binary_imm(b, OP_AND, carry, mask); /* that product has no sign */
    struct node *first = ir_binary(b, OP_ADD, ir_binary(b, OP_MUL, x1, y0), carry);
    struct node *second = ir_binary(b, OP_MUL, x0, y1);
    second = ir_binary(b, OP_ADD, second, ir_binary_imm(b, OP_AND, first, mask));
    struct node *upper = ir_binary(b, OP_MUL, x1, y1);
    upper = ir_binary(b, OP_ADD, upper, ir_binary_imm(b, OP_SHR, first, half));
    return ir_binary(b, OP_ADD, upper, ir_binary_imm(b, OP_SHR, second, half));
}

static struct node *make_mulhi(struct builder *b, enum op op, struct node **x) {
    tilec_type type = x[0]->type.elem, wide = elem_is_signed(type) ? TILEC_I64 : TILEC_U64;
    if (type == wide || !target_has(b->kernel->target, HAS_I64))
        return upper_half_by_digits(b, x[0], x[1]);
    struct node *left = ir_cast(b, wide, x[0]);
    struct node *product = ir_binary(b, op, left, ir_cast(b, wide, x[1]));
    return ir_cast(b, type, ir_binary_imm(b, OP_SHR, product, 32));
}

/* The coefficients are those of x^0 and up. */
static struct node *polynomial(struct builder *b, struct node *x, int count,
                               const double *coefficients) {
    struct node *sum = ir_real(b, TILEC_F32, coefficients[--count]);
    while (count) sum = ir_fma(b, sum, x, ir_real(b, TILEC_F32, coefficients[--count]));
    return sum;
}

static struct node *is_between(struct builder *b, double low, struct node *x, double high) {
    return both_below(b, ir_real(b, TILEC_F32, low), x, x, ir_real(b, TILEC_F32, high));
}

static struct node *make_sigmoid(struct builder *b, enum op op, struct node **x) {
    struct node *decay = ir_unary(b, op, ir_unary(b, OP_NEG, x[0]));
    return ir_binary(b, OP_DIV, ir_real(b, TILEC_F32, 1), ir_binary_imm(b, OP_ADD, decay, 1));
}

/* Near 0, where 1 + x would lose x, this is the series of 2 atanh(s) with s = x / (2 + x). */
static struct node *make_log1p(struct builder *b, enum op op, struct node **x) {
    static const double series[] = {2, 2. / 3, 2. / 5, 2. / 7, 2. / 9, 2. / 11};
    struct node *inverse =
        ir_binary(b, OP_DIV, ir_real(b, TILEC_F32, 1), ir_binary_imm(b, OP_ADD, x[0], 2));
    struct node *s = ir_binary(b, OP_MUL, x[0], inverse);
    struct node *sum = polynomial(b, ir_binary(b, OP_MUL, s, s), COUNT_OF(series), series);
    struct node *near = ir_binary(b, OP_MUL, x[0], ir_binary(b, OP_MUL, inverse, sum));
    struct node *far = ir_unary(b, op, ir_binary_imm(b, OP_ADD, x[0], 1));
    return ir_select(b, is_between(b, -0.5, x[0], 1), near, far);
}

/* Near 0, where subtracting 1 would cancel, this is Taylor's series. */
static struct node *make_expm1(struct builder *b, enum op op, struct node **x) {
    static const double series[] = {1, 1. / 2, 1. / 6, 1. / 24, 1. / 120, 1. / 720, 1. / 5040};
    struct node *near = ir_binary(b, OP_MUL, x[0], polynomial(b, x[0], COUNT_OF(series), series));
    struct node *far = ir_binary_imm(b, OP_SUB, ir_unary(b, op, x[0]), 1);
    return ir_select(b, is_between(b, -0.5, x[0], 0.5), near, far);
}

/* ---- The tables ---- */

static const struct operation unary_operators[TOKEN_COUNT] = {
    [TOKEN_PLUS] = {"+", 1, NUMBERS, OP_ADD, make_same},
    [TOKEN_MINUS] = {"-", 1, NUMBERS, OP_NEG, NULL},
    [TOKEN_TILDE] = {"~", 1, INTEGERS, OP_NOT, NULL},
    [TOKEN_NOT] = {"!", 1, BOOLS, OP_NOT, NULL},
};

static const struct operation binary_operators[TOKEN_COUNT] = {
    [TOKEN_PLUS] = {"+", 2, NUMBERS, OP_ADD, NULL},
    [TOKEN_MINUS] = {"-", 2, NUMBERS, OP_SUB, NULL},
    [TOKEN_STAR] = {"*", 2, NUMBERS, OP_MUL, NULL},
    [TOKEN_SLASH] = {"/", 2, NUMBERS, OP_DIV, NULL},
    [TOKEN_PERCENT] = {"%", 2, INTEGERS | SMALL_FLOATS, OP_REM, NULL},
    [TOKEN_SHIFT_LEFT] = {"<<", 2, INTEGERS, OP_SHL, NULL},
    [TOKEN_SHIFT_RIGHT] = {">>", 2, INTEGERS, OP_SHR, NULL},
    [TOKEN_AMPERSAND] = {"&", 2, INTEGERS | BOOLS, OP_AND, NULL},
    [TOKEN_BAR] = {"|", 2, INTEGERS | BOOLS, OP_OR, NULL},
    [TOKEN_CARET] = {"^", 2, INTEGERS | BOOLS, OP_XOR, NULL},
    [TOKEN_AND] = {"&&", 2, BOOLS, OP_AND, NULL},
    [TOKEN_OR] = {"||", 2, BOOLS, OP_OR, NULL},
    [TOKEN_EQUAL] = {"==", 2, NUMBERS | BOOLS, OP_EQ, make_equality},
    [TOKEN_NOT_EQUAL] = {"!=", 2, NUMBERS | BOOLS, OP_NE, make_equality},
    [TOKEN_LESS] = {"<", 2, NUMBERS, OP_LT, NULL},
    [TOKEN_LESS_EQUAL] = {"<=", 2, NUMBERS, OP_LE, NULL},
    [TOKEN_GREATER] = {">", 2, NUMBERS, OP_LT, make_swapped},
    [TOKEN_GREATER_EQUAL] = {">=", 2, NUMBERS, OP_LE, make_swapped},
};

static const struct operation functions[] = {
    {"abs", 1, NUMBERS, OP_ABS, NULL},
    {"min", 2, NUMBERS, OP_MIN, NULL},
    {"max", 2, NUMBERS, OP_MAX, NULL},
    {"clamp", 3, NUMBERS, OP_MIN, make_clamp},
    {"isnan", 1, NUMBERS, OP_NE, make_with_itself},
    {"popcount", 1, INTEGERS, OP_POPCOUNT, NULL},
    {"mulhi", 2, INTEGERS, OP_MUL, make_mulhi},
    {"cdiv", 2, INTEGERS, OP_DIV, make_cdiv},
    {"pow2", 1, INTEGERS, OP_OR, make_pow2},
    {"fma", 3, FLOATS, OP_FMA, NULL},
    {"sqrt", 1, FLOATS, OP_SQRT, NULL},
    {"floor", 1, FLOATS, OP_FLOOR, NULL},
    {"ceil", 1, FLOATS, OP_CEIL, NULL},
    {"round", 1, FLOATS, OP_ROUND, NULL},
    {"rsqrt", 1, SMALL_FLOATS, OP_RSQRT, NULL},
    {"exp", 1, SMALL_FLOATS, OP_EXP, NULL},
    {"exp2", 1, SMALL_FLOATS, OP_EXP2, NULL},
    {"expm1", 1, SMALL_FLOATS, OP_EXP, make_expm1},
    {"sigmoid", 1, SMALL_FLOATS, OP_EXP, make_sigmoid},
    {"log1p", 1, SMALL_FLOATS, OP_LOG, make_log1p},
    {"log", 1, SMALL_FLOATS, OP_LOG, NULL},
    {"log2", 1, SMALL_FLOATS, OP_LOG2, NULL},
    {"sin", 1, SMALL_FLOATS, OP_SIN, NULL},
    {"cos", 1, SMALL_FLOATS, OP_COS, NULL},
    {"tanh", 1, SMALL_FLOATS, OP_TANH, NULL},
    {"erf", 1, SMALL_FLOATS, OP_ERF, NULL},
    {"pow", 2, SMALL_FLOATS, OP_POW, NULL},
};

const struct operation *operation_named(const char *name) {
    for (int i = 0; i < COUNT_OF(functions); i++)
        if (strcmp(functions[i].name, name) == 0) return &functions[i];
    return NULL;
}

int operation_arity(const struct operation *operation) { return operation->arity; }

static bool takes(const struct operation *operation, tilec_type type) {
    return operation->takes & (type == TILEC_BOOL      ? BOOLS
                               : elem_is_integer(type) ? INTEGERS
                               : type == TILEC_F64     ? DOUBLES
                                                       : SMALL_FLOATS);
}

static struct node *make(struct builder *b, const struct operation *operation, struct node **x) {
    if (operation->make) return operation->make(b, operation->op, x);
    if (operation->arity == 3) return ir_fma(b, x[0], x[1], x[2]);
    if (operation->arity == 2) return ir_binary(b, operation->op, x[0], x[1]);
    return ir_unary(b, operation->op, x[0]);
}

/* ---- Types and shapes of operands ---- */

static const char *operands_text(struct generator *g, int count, const struct value *values) {
    struct text text = {.arena = gen_arena(g)};
    for (int i = 0; i < count; i++)
        text_printf(&text, "%s%s",
                    i == 0          ? ""
                    : i < count - 1 ? ", "
                                    : " and ",
                    value_text(g, values[i]));
    return text.data;
}

static _Noreturn void refuse_operands(struct generator *g, const struct operation *operation,
                                      const struct place *place, const struct value *operands) {
    static const char *const classes[] = {
        [BOOLS] = "bools",
        [INTEGERS] = "integers",
        [INTEGERS | BOOLS] = "integers or bools",
        [SMALL_FLOATS] = "floats no wider than f32",
        [INTEGERS | SMALL_FLOATS] = "integers, or floats no wider than f32",
        [FLOATS] = "floats",
        [NUMBERS] = "numbers",
        [NUMBERS | BOOLS] = "numbers or bools",
    };
    gen_fail(g, place, "'%s' takes %s, but is given %s", operation->name, classes[operation->takes],
             operands_text(g, operation->arity, operands));
}

tilec_type gen_common_type(struct generator *g, const char *name, const struct place *place,
                           int count, const struct value *values) {
    tilec_type type = TILEC_NO_TYPE;
    bool real = false;
    for (int i = 0; i < count; i++) {
        if (!value_is_data(values[i]))
            gen_fail(g, values[i].place, "'%s' takes scalars and tiles, but is given %s", name,
                     value_text(g, values[i]));
        if (values[i].kind == VALUE_LITERAL) {
            real |= values[i].literal->real;
            continue;
        }
        type = elem_join(type ? type : values[i].node->type.elem, values[i].node->type.elem);
        if (!type)
            gen_fail(g, place, "'%s' cannot mix %s; convert one side", name,
                     operands_text(g, count, values));
    }
    return type ? type : real ? TILEC_F32 : TILEC_I32;
}

struct type gen_common_shape(struct generator *g, const char *name, const struct place *place,
                             int count, const struct value *values) {
    struct type shape = {0};
    for (int i = 0; i < count; i++)
        if (values[i].kind == VALUE_NODE && !shape_join(shape, values[i].node->type, &shape))
            gen_fail(g, place, "'%s' cannot broadcast %s to one shape", name,
                     operands_text(g, count, values));
    shape_check_size(g, shape, place);
    return shape;
}

/* Scalars are left to the builder, which keeps them visible as such. */
static struct node *stretch(struct generator *g, struct node *x, struct type shape) {
    return x->type.rank ? ir_broadcast(&g->b, x, shape) : x;
}

static enum stage latest_stage(int count, const struct value *values) {
    enum stage stage = STAGE_COMPILE;
    for (int i = 0; i < count; i++) stage = later_stage(stage, values[i].stage);
    return stage;
}

/* ---- Literals ---- */

static struct node *make_of_literals(struct generator *g, const struct operation *operation,
                                     const struct literal *literals, tilec_type type) {
    struct node *x[3] = {0};
    for (int i = 0; i < operation->arity; i++) {
        if (!literal_has(&literals[i], type)) return NULL;
        x[i] = ir_const(&g->b, type, literals[i].bits[type]);
    }
    if (takes(operation, type)) return make(&g->b, operation, x);
    if (type != TILEC_F64) return NULL;

    /* An f64 gets what a run would: the f32 result, widened. */
    for (int i = 0; i < operation->arity; i++) x[i] = ir_cast(&g->b, TILEC_F32, x[i]);
    return ir_cast(&g->b, TILEC_F64, make(&g->b, operation, x));
}

static bool leaves_remainder(const struct operation *operation, const struct value *operands) {
    if (operation != &binary_operators[TOKEN_SLASH]) return false;
    uint64_t bits[3] = {operands[0].literal->bits[TILEC_I64], operands[1].literal->bits[TILEC_I64]};
    return ir_evaluate(OP_REM, TILEC_I64, TILEC_I64, bits) != 0;
}

static struct value fold_literals(struct generator *g, const struct operation *operation,
                                  const struct place *place, const struct value *operands) {
    struct literal result = {.real = !(operation->takes & INTEGERS)}, literals[3] = {0};
    for (int i = 0; i < operation->arity; i++) result.real |= operands[i].literal->real;
    if (result.real && !(operation->takes & FLOATS)) refuse_operands(g, operation, place, operands);
    if (!result.real && leaves_remainder(operation, operands)) result.truncated = place;
    for (int i = 0; i < operation->arity; i++) {
        const struct literal *literal = operands[i].literal;
        literals[i] = result.real ? literal_as_real(literal) : *literal;
        if (result.real)
            warn_of_truncation(g, literal);
        else if (literal->truncated)
            result.truncated = literal->truncated;
    }

    static const tilec_type types[] = {TILEC_I32, TILEC_I64, TILEC_U64,
                                       TILEC_U32, TILEC_F32, TILEC_F64};
    for (int i = 0; i < COUNT_OF(types); i++) {
        struct node *node = make_of_literals(g, operation, literals, types[i]);
        uint64_t bits;
        if (!node || !ir_is_constant(node, &bits)) continue;
        /* A comparison gives no type to its sides, so the most usual one decides. */
        if (node->type.elem == TILEC_BOOL) return value_of_node(node, STAGE_COMPILE);
        literal_set(&result, types[i], bits);
    }
    if (!result.types)
        gen_fail(g, place, "no type fits %s", operands_text(g, operation->arity, operands));
    return value_of_literal(g, result);
}

/* ---- Applying them ---- */

/* A shift has the type of its left side, and any integer as its count. */
static void convert_shift_count(struct generator *g, const struct operation *operation,
                                const struct place *place, struct value *operands) {
    struct value x = operands[0], count = operands[1];
    if (x.kind != VALUE_NODE || !value_is_data(count)) return;
    bool whole =
        count.kind == VALUE_NODE ? elem_is_integer(count.node->type.elem) : !count.literal->real;
    if (!whole || !elem_is_integer(x.node->type.elem))
        refuse_operands(g, operation, place, operands);
    operands[1] = gen_cast(g, elem_widened(x.node->type.elem), count);
}

struct value gen_operation(struct generator *g, const struct operation *operation,
                           const struct place *place, const struct value *operands) {
    int count = operation->arity, literals = 0;
    g->b.place = place;
    for (int i = 0; i < count; i++) literals += operands[i].kind == VALUE_LITERAL;
    if (literals == count) return fold_literals(g, operation, place, operands);

    tilec_type type = gen_common_type(g, operation->name, place, count, operands);
    if (!takes(operation, type)) refuse_operands(g, operation, place, operands);
    struct type shape = gen_common_shape(g, operation->name, place, count, operands);
    tilec_type wide = elem_widened(type);
    if (!elem_is_float(type)) type = wide;

    struct node *x[3] = {0};
    for (int i = 0; i < count; i++) {
        bool literal = operands[i].kind == VALUE_LITERAL;
        x[i] = literal ? value_as(g, operands[i], type, "an operand") : operands[i].node;
        x[i] = stretch(g, ir_cast(&g->b, wide, x[i]), shape);
    }
    struct node *result = make(&g->b, operation, x);
    if (result->type.elem != TILEC_BOOL) result = ir_cast(&g->b, type, result);
    return value_of_node(result, latest_stage(count, operands));
}

struct value gen_unary(struct generator *g, enum token_kind token, const struct place *place,
                       struct value x) {
    return gen_operation(g, &unary_operators[token], place, &x);
}

static bool same_member(struct generator *g, struct value member, struct value other) {
    const char *what = "what is compared with a member of an enum";
    return member.member.index == value_member(g, other, member.member.of, what);
}

struct value gen_binary(struct generator *g, enum token_kind token, const struct place *place,
                        struct value x, struct value y) {
    if (token == TOKEN_EQUAL || token == TOKEN_NOT_EQUAL) {
        bool equal = token == TOKEN_EQUAL;
        if (x.kind == VALUE_TYPE && y.kind == VALUE_TYPE)
            return value_of_bool(g, (x.type == y.type) == equal);
        if (x.kind == VALUE_MEMBER) return value_of_bool(g, same_member(g, x, y) == equal);
        if (y.kind == VALUE_MEMBER) return value_of_bool(g, same_member(g, y, x) == equal);
    }
    struct value operands[] = {x, y};
    if (token == TOKEN_SHIFT_LEFT || token == TOKEN_SHIFT_RIGHT)
        convert_shift_count(g, &binary_operators[token], place, operands);
    return gen_operation(g, &binary_operators[token], place, operands);
}

/* Narrow integers are computed as i32, and here wrap back, since no cast could be written. */
struct value gen_update(struct generator *g, const struct stmt *assignment, struct value old,
                        struct value x) {
    enum token_kind token = assignment->update;
    tilec_type type = old.node->type.elem;
    struct value result = gen_binary(g, token, &assignment->place, old, x);
    if (x.kind == VALUE_NODE && token != TOKEN_SHIFT_LEFT && token != TOKEN_SHIFT_RIGHT)
        value_as(g, x, type,
                 arena_printf(gen_arena(g), "the right side of '%s='", token_table[token].text));
    result.node = ir_cast(&g->b, type, result.node);
    result.place = &assignment->place;
    return result;
}

struct value gen_select(struct generator *g, const struct place *place, struct value condition,
                        struct value x, struct value y) {
    struct value operands[] = {condition, x, y};
    g->b.place = place;
    tilec_type type = gen_common_type(g, "?:", place, 2, operands + 1);
    struct type shape = gen_common_shape(g, "?:", place, 3, operands);
    struct node *nodes[3];
    for (int i = 0; i < 3; i++)
        nodes[i] = stretch(g, value_as(g, operands[i], i ? type : TILEC_BOOL, "an operand"), shape);
    return value_of_node(ir_select(&g->b, nodes[0], nodes[1], nodes[2]), latest_stage(3, operands));
}

/* A literal takes the type if it can. Otherwise it is cast as a value of its own type would be. */
struct value gen_cast(struct generator *g, tilec_type type, struct value x) {
    uint64_t bits;
    struct node *node;
    if (x.kind == VALUE_MEMBER)
        node = ir_i32(&g->b, x.member.index);
    else if (x.kind != VALUE_LITERAL)
        node = value_node(g, x, "what is converted");
    else if (literal_convert(x.literal, type, &bits))
        node = ir_const(&g->b, type, bits);
    else
        node = value_as(g, x, literal_narrowest(x.literal), "what is converted");
    x.kind = VALUE_NODE;
    x.node = ir_cast(&g->b, type, node);
    return x;
}

/* Operations on scalars, as the pass `expand` leaves them. */
#include "emit/msl/printer.h"

#include <inttypes.h>
#include <math.h>

/* ---- Literals ---- */

static struct expression number(const char *text, tilec_type elem) {
    return (struct expression){text, *text == '-' ? UNARY : PRIMARY, elem, false};
}

static struct expression converted(struct printer *p, tilec_type elem, const char *text) {
    return msl_primary(FORMAT(p, "%s(%s)", msl_elem_name(elem), text), elem);
}

static struct expression reinterpreted(struct printer *p, tilec_type elem, const char *text) {
    return msl_primary(FORMAT(p, "as_type<%s>(%s)", msl_elem_name(elem), text), elem);
}

static const char *digits_of(struct printer *p, uint64_t value) {
    return value < 1 << 20 ? FORMAT(p, "%" PRIu64, value) : FORMAT(p, "0x%" PRIx64, value);
}

static struct expression integer_literal(struct printer *p, tilec_type elem, uint64_t bits) {
    int bytes = elem_bytes(elem);
    int64_t value = number_to_integer(elem, bits);
    if (bytes < 4) return converted(p, elem, FORMAT(p, "%" PRId64, value));
    const char *unsigned_text = FORMAT(p, "%s%s", digits_of(p, bits), bytes == 8 ? "ul" : "u");
    if (!elem_is_signed(elem)) return number(unsigned_text, elem);
    if (bits == UINT64_C(1) << (8 * bytes - 1)) return converted(p, elem, unsigned_text);
    return number(FORMAT(p, "%" PRId64 "%s", value, bytes == 8 ? "L" : ""), elem);
}

/* NaNs and subnormals go by their bits, which no compiler's setting changes. */
static struct expression float_literal(struct printer *p, tilec_type elem, uint64_t bits) {
    double value = number_to_real(elem, bits);
    if (isnan(value) || (value != 0 && fabs(value) < (elem == TILEC_F16 ? 0x1p-14 : 0x1p-126)))
        return reinterpreted(p, elem,
                             integer_literal(p, elem_unsigned(elem_bytes(elem)), bits).text);
    char digits[NUMBER_TEXT_BYTES];
    number_format(digits, TILEC_F32, number_cast(TILEC_F32, elem, bits));
    const char *text = isinf(value) ? FORMAT(p, "%sINFINITY", value < 0 ? "-" : "")
                                    : FORMAT(p, "%s%sf", digits, strpbrk(digits, ".e") ? "" : ".0");
    return elem == TILEC_F32 ? number(text, elem) : converted(p, elem, text);
}

struct expression msl_literal(struct printer *p, tilec_type elem, uint64_t bits) {
    if (elem == TILEC_BOOL) return msl_primary(bits ? "true" : "false", elem);
    if (elem_is_integer(elem)) return integer_literal(p, elem, bits);
    if (elem_bytes(elem) > 1) return float_literal(p, elem, bits);
    return msl_primary(integer_literal(p, TILEC_U8, bits).text, elem);
}

/* ---- Operators ---- */

/* The type in which an operation takes its operands. */
enum spelling { OWN, WRAPPING, EITHER };

/* clang-format off */
static const struct infix {
    const char *symbol;
    enum spelling spelling;
    enum grip grip, left, right; /* its own, and what it needs of its operands */
} operators[] = {
    [OP_ADD] = {"+",  WRAPPING, SUM,        SUM,     PRODUCT},
    [OP_SUB] = {"-",  WRAPPING, SUM,        SUM,     PRODUCT},
    [OP_MUL] = {"*",  WRAPPING, PRODUCT,    PRODUCT, UNARY},
    [OP_DIV] = {"/",  OWN,      PRODUCT,    PRODUCT, UNARY},
    [OP_REM] = {"%",  OWN,      PRODUCT,    PRODUCT, UNARY},
    [OP_AND] = {"&",  EITHER,   BITWISE,    UNARY,   UNARY},
    [OP_OR]  = {"|",  EITHER,   BITWISE,    UNARY,   UNARY},
    [OP_XOR] = {"^",  EITHER,   BITWISE,    UNARY,   UNARY},
    [OP_SHL] = {"<<", WRAPPING, BITWISE,    UNARY,   UNARY},
    [OP_SHR] = {">>", OWN,      BITWISE,    UNARY,   UNARY},
    [OP_EQ]  = {"==", EITHER,   COMPARISON, SUM,     SUM},
    [OP_NE]  = {"!=", EITHER,   COMPARISON, SUM,     SUM},
    [OP_LT]  = {"<",  OWN,      COMPARISON, SUM,     SUM},
    [OP_LE]  = {"<=", OWN,      COMPARISON, SUM,     SUM},
}, bool_operators[] = {
    [OP_AND] = {"&&", OWN,      LOGICAL,    COMPARISON, COMPARISON},
    [OP_OR]  = {"||", OWN,      LOGICAL,    COMPARISON, COMPARISON},
    [OP_XOR] = {"!=", OWN,      COMPARISON, UNARY,      UNARY},
};
/* clang-format on */

static tilec_type spelled(struct printer *p, enum spelling spelling, const struct node *x,
                          const struct node *y) {
    tilec_type elem = x->type.elem;
    if (spelling == OWN || !elem_is_integer(elem)) return elem;
    if (spelling == WRAPPING) return elem_unsigned(elem_bytes(elem));
    return msl_value(p, x->op == OP_CONST ? y : x).elem;
}

/* A small constant on the right needs no suffix, as it takes the type of what is on the left. */
static struct expression infix(struct printer *p, const struct node *node) {
    const struct node *x = node->args[0], *y = node->args[1];
    const struct infix *form = &(x->type.elem == TILEC_BOOL ? bool_operators : operators)[node->op];
    tilec_type elem = spelled(p, form->spelling, x, y);
    const char *right = msl_text(p, msl_value_as(p, y, elem), form->right);
    if (y->op == OP_CONST && elem_is_integer(elem)) {
        int64_t value = number_to_integer(y->type.elem, y->at.imm);
        if (node->op == OP_ADD && INT32_MIN < value && value < 0)
            form = &operators[OP_SUB], value = -value;
        if (0 <= value && value <= INT32_MAX) right = digits_of(p, (uint64_t)value);
    }
    const char *left = msl_text(p, msl_value_as(p, x, elem), form->left);
    return (struct expression){FORMAT(p, "%s %s %s", left, form->symbol, right), form->grip,
                               form->grip == COMPARISON ? TILEC_BOOL : elem, false};
}

static struct expression prefix(struct printer *p, const char *symbol, enum spelling spelling,
                                const struct node *x) {
    tilec_type elem = spelled(p, spelling, x, x);
    const char *operand = msl_text(p, msl_value_as(p, x, elem), PRIMARY);
    return (struct expression){FORMAT(p, "%s%s", symbol, operand), UNARY, elem, false};
}

static struct expression choice(struct printer *p, const char *condition, struct expression x,
                                struct expression y) {
    const char *text =
        FORMAT(p, "%s ? %s : %s", condition, msl_text(p, x, LOGICAL), msl_text(p, y, LOGICAL));
    return (struct expression){text, CHOICE, x.elem, false};
}

/* The cast means nothing to Metal. Where bfloat is a class, as in our tests, it keeps a choice
 * between a variable and a temporary from turning into a float. */
static struct expression arm(struct printer *p, const struct node *node, tilec_type elem) {
    struct expression value = msl_value_as(p, node, elem);
    return elem == TILEC_BF16 && node->op != OP_CONST ? converted(p, elem, value.text) : value;
}

static struct expression select_of(struct printer *p, const struct node *node) {
    const struct node *x = node->args[1], *y = node->args[2];
    tilec_type elem = spelled(p, EITHER, x, y);
    return choice(p, msl_text(p, msl_value(p, node->args[0]), LOGICAL), arm(p, x, elem),
                  arm(p, y, elem));
}

/* ---- Functions ---- */

static struct expression call(struct printer *p, const char *function, const struct node *node) {
    const char *operands = msl_operand(p, node->args[0]);
    for (int i = 1; i < node->arg_count; i++)
        operands = FORMAT(p, "%s, %s", operands, msl_operand(p, node->args[i]));
    return msl_primary(FORMAT(p, "%s(%s)", function, operands), node->type.elem);
}

/* abs() of the least integer would overflow. */
static struct expression integer_abs(struct printer *p, const struct node *x) {
    tilec_type elem = x->type.elem;
    struct expression bits = msl_value_as(p, x, elem_unsigned(elem_bytes(elem)));
    if (!elem_is_signed(elem)) return bits;
    return choice(p, FORMAT(p, "%s < 0", msl_text(p, msl_value_as(p, x, elem), SUM)),
                  prefix(p, "-", WRAPPING, x), bits);
}

/* ---- Casts ---- */

/* The bf16 that the pass `expand` widens by these folded steps, or NULL. */
static const struct node *widened_bfloat(const struct printer *p, const struct node *node) {
    static const enum op steps[] = {OP_SHL, OP_CAST, OP_BITCAST};
    for (int i = 0; i < COUNT_OF(steps); i++) {
        node = node->args[0];
        if (node->op != steps[i] || p->values[node->id].keeping != FOLDED) return NULL;
        if (node->op == OP_SHL && !ir_equals(node->args[1], 16)) return NULL;
    }
    return node->args[0]->type.elem == TILEC_BF16 ? node->args[0] : NULL;
}

static struct expression bitcast(struct printer *p, const struct node *node) {
    tilec_type to = node->type.elem;
    const struct node *narrow = to == TILEC_F32 ? widened_bfloat(p, node) : NULL;
    if (narrow) return converted(p, to, msl_operand(p, narrow));
    struct expression x = msl_value(p, node->args[0]);
    if (elem_is_integer(to) && elem_is_integer(x.elem)) return x;
    if (elem_bytes(to) > 1) return reinterpreted(p, to, x.text);
    if (x.elem == TILEC_I8) x = converted(p, TILEC_U8, x.text);
    x.elem = elem_is_integer(to) ? TILEC_U8 : to;
    return x;
}

static struct expression cast(struct printer *p, const struct node *node) {
    tilec_type to = node->type.elem, from = node->args[0]->type.elem;
    if (!elem_is_integer(to) || !elem_is_integer(from) || elem_bytes(to) > elem_bytes(from))
        return converted(p, to, msl_operand(p, node->args[0]));
    struct expression x = msl_value(p, node->args[0]);
    return elem_bytes(to) == elem_bytes(from) ? x : converted(p, to, x.text);
}

static struct expression look_up(struct printer *p, const struct node *node) {
    const char *word =
        FORMAT(p, "table%d[%s]", node->at.table->number, msl_value(p, node->args[0]).text);
    return node->type.elem == TILEC_F32 ? reinterpreted(p, TILEC_F32, word)
                                        : msl_primary(word, TILEC_U32);
}

struct expression msl_arithmetic(struct printer *p, const struct node *node) {
    const struct node *x = node->args[0], *summand = p->values[node->id].summand;
    bool real = elem_is_float(node->type.elem);
    if (summand) {
        struct expression part = msl_value_as(p, summand, spelled(p, WRAPPING, summand, summand));
        return msl_primary(FORMAT(p, "simd_sum(%s)", part.text), part.elem);
    }
    switch (node->op) {
    case OP_MIN: return call(p, real ? "fmin" : "min", node);
    case OP_MAX: return call(p, real ? "fmax" : "max", node);
    case OP_NEG: return prefix(p, "-", WRAPPING, x);
    case OP_ABS: return real ? call(p, "fabs", node) : integer_abs(p, x);
    case OP_NOT: return prefix(p, x->type.elem == TILEC_BOOL ? "!" : "~", EITHER, x);
    case OP_POPCOUNT: return call(p, "popcount", node);
    case OP_FMA: return call(p, "fma", node);
    case OP_SQRT: return call(p, "precise::sqrt", node);
    case OP_RSQRT: return call(p, "precise::rsqrt", node);
    case OP_FLOOR: return call(p, "floor", node);
    case OP_CEIL: return call(p, "ceil", node);
    case OP_ROUND: return call(p, "rint", node);
    case OP_EXP2: return call(p, "exp2", node);
    case OP_SELECT: return select_of(p, node);
    case OP_CAST: return cast(p, node);
    case OP_BITCAST: return bitcast(p, node);
    case OP_HALVES:
        return msl_primary(FORMAT(p, "as_type<half2>(%s)", msl_operand(p, x)), TILEC_F16);
    case OP_LOOKUP: return look_up(p, node);
    default: return infix(p, node);
    }
}

struct expression msl_shuffle(struct printer *p, const struct node *node) {
    struct expression x = msl_value(p, node->args[0]);
    const char *text = node->op == OP_SHUFFLE_XOR
                           ? FORMAT(p, "simd_shuffle_xor(%s, %d)", x.text, (int)node->at.imm)
                           : FORMAT(p, "simd_shuffle(%s, %s)", x.text,
                                    msl_value_as(p, node->args[1], TILEC_U16).text);
    return msl_primary(text, x.elem);
}

/* The C for types, constants and single operations, on scalars and on vectors alike. */
#include "emit/c/c.h"

#include <math.h>
#include <string.h>

const char *c_type(struct emitter *e, struct type type) {
    const char *name = type.elem == TILEC_BOOL ? "mask" : tilec_type_name(type.elem);
    if (!type.rank) return name;
    if (type_count(type) == e->lanes) return FORMAT(e, "%sv", name);
    c_need(e, "DEFINE_VECTOR", FORMAT(e, "%s, %d", name, type_count(type)));
    return FORMAT(e, "%sx%d", name, type_count(type));
}

static const char *real_text(struct emitter *e, tilec_type elem, uint64_t bits) {
    if (!isfinite(number_to_real(elem, bits)))
        return FORMAT(e, "BITCAST(%s, u%d, 0x%llx)", tilec_type_name(elem), 8 * elem_bytes(elem),
                      (unsigned long long)bits);
    char digits[NUMBER_TEXT_BYTES];
    number_format(digits, elem, bits);
    return FORMAT(e, digits[0] == '-' ? "(%s%s%s)" : "%s%s%s", digits,
                  strpbrk(digits, ".e") ? "" : ".0", elem == TILEC_F32 ? "f" : "");
}

const char *c_constant(struct emitter *e, tilec_type elem, uint64_t bits) {
    if (elem == TILEC_BOOL) return bits ? "(-1)" : "0";
    if (elem == TILEC_F32 || elem == TILEC_F64) return real_text(e, elem, bits);
    if (elem == TILEC_I32 && bits <= INT32_MAX) return FORMAT(e, "%d", (int)bits);
    if (elem == TILEC_I32 && bits > 0x80000000) return FORMAT(e, "(%d)", (int32_t)bits);
    if (elem == TILEC_U64 && bits <= INT32_MAX) return FORMAT(e, "%dUL", (int)bits);
    return FORMAT(e, bits < 256 ? "(%s)%llu" : "(%s)0x%llx", tilec_type_name(elem),
                  (unsigned long long)bits);
}

/* In a pattern, $0 to $4 are the operands, $A is the first plus [imm], and $* all of them. $T is
 * the result's type, $F the last operand's and $U the unsigned type of that size. Lower-case
 * letters give the element types of those. */

/* Signed integers wrap by way of the unsigned type. */
static const char *integer_pattern(enum op op, tilec_type elem, bool vector) {
    bool wraps = !elem_is_signed(elem);
    switch (op) {
    case OP_ADD: return wraps ? "$0 + $1" : "($T)(($U)$0 + ($U)$1)";
    case OP_SUB: return wraps ? "$0 - $1" : "($T)(($U)$0 - ($U)$1)";
    case OP_MUL: return wraps ? "$0 * $1" : "($T)(($U)$0 * ($U)$1)";
    case OP_SHL: return wraps ? "$0 << $1" : "($T)(($U)$0 << ($U)$1)";
    case OP_NEG: return "($T)-($U)$0";
    case OP_ABS: return wraps ? "$0" : "max_$T($0, ($T)-($U)$0)";
    case OP_SHR: return "$0 >> $1";
    case OP_DIV: return "$0 / $1";
    case OP_REM: return "$0 % $1";
    case OP_MIN: return "min_$T($0, $1)";
    case OP_MAX: return "max_$T($0, $1)";
    case OP_AND: return "$0 & $1";
    case OP_OR: return "$0 | $1";
    case OP_XOR: return "$0 ^ $1";
    case OP_NOT: return "~$0";
    case OP_POPCOUNT:
        return vector ? "MAP($t, ($t)__builtin_popcountll, ($U)$0)"
                      : "__builtin_popcountll(($U)$0)";
    default: return NULL;
    }
}

static const char *real_pattern(const struct node *node, bool vector) {
    switch (node->op) {
    case OP_ADD: return "$0 + $1";
    case OP_SUB: return "$0 - $1";
    case OP_MUL: return "$0 * $1";
    case OP_DIV: return "$0 / $1";
    case OP_NEG: return "-$0";
    case OP_ABS: return vector ? "($T)(($U)$0 & ($u)-1 >> 1)" : "($T)__builtin_fabs($0)";
    case OP_MIN: return "min_$T($0, $1)";
    case OP_MAX: return "max_$T($0, $1)";
    case OP_FMA:
        return node->at.imm == ACCUMULATING ? "accumulate_$T($*)"
               : node->at.imm               ? "mad_$T($*)"
                                            : "fma_$T($*)";
    case OP_SQRT: return "sqrt_$T($0)";
    case OP_RSQRT: return "1.0f / sqrt_$T($0)";
    case OP_FLOOR: return "floor_$T($0)";
    case OP_CEIL: return "ceil_$T($0)";
    case OP_ROUND: return "round_$T($0)";
    case OP_EXP2: return "exp2_$T($0)";
    default: return NULL;
    }
}

static const char *cast_pattern(tilec_type to, tilec_type from, bool vector) {
    if (to == TILEC_F16 || from == TILEC_F16) return "$T_of_$F($0)";
    if (to == TILEC_BF16 || from == TILEC_BF16) return "$T_of_$F($0)"; /* in an atomic alone */
    if (!vector) return "($T)$0";
    if (elem_bytes(from) < 4 && elem_bytes(to) == 4) return "($T)i32v_of_$F($0)";
    if (elem_bytes(from) == 4 && elem_bytes(to) == 1) return "($T)u8v_of_i32v((i32v)$0)";
    return "CONVERT($T, $0)";
}

static const char *comparison_pattern(enum op op, struct type x) {
    bool wide = elem_bytes(x.elem) == 8;
    switch (op) {
    case OP_EQ: return !x.rank ? "-($0 == $1)" : wide ? "eq_$F($0, $1)" : "$0 == $1";
    case OP_NE: return !x.rank ? "-($0 != $1)" : wide ? "~eq_$F($0, $1)" : "$0 != $1";
    case OP_LT: return !x.rank ? "-($0 < $1)" : wide ? "lt_$F($0, $1)" : "$0 < $1";
    default: return !x.rank ? "-($0 <= $1)" : wide ? "le_$F($0, $1)" : "$0 <= $1";
    }
}

static const char *each_pattern(struct emitter *e, const struct node *node) {
    struct type last = node->args[node->arg_count - 1]->type;
    struct node *uniform = ir_splat_of(node->args[0]);
    if (op_table[node->op].rule == RULE_COMPARE) return comparison_pattern(node->op, last);
    uint64_t factor;
    if (node->op == OP_MUL && last.elem == TILEC_U32 && last.rank &&
        ir_is_constant(node->args[1], &factor) && count_ones((uint32_t)factor) > 2)
        return "$0 * hidden($1)";
    switch (node->op) {
    case OP_SELECT: return uniform ? FORMAT(e, "%s ? $1 : $2", c_term(e, uniform)) : "SELECT($*)";
    case OP_CAST: return cast_pattern(node->type.elem, last.elem, last.rank);
    case OP_BITCAST: return last.rank ? "($T)$0" : "BITCAST($T, $F, $0)";
    case OP_LOOKUP:
        return FORMAT(e,
                      last.rank ? "($T)look_up_u32v(table%d, %d, $0)"
                                : "BITCAST($T, u32, look_up_u32(table%d, %d, $0))",
                      node->at.table->number, node->at.table->count);
    default:
        return elem_is_float(last.elem) ? real_pattern(node, last.rank)
                                        : integer_pattern(node->op, last.elem, last.rank);
    }
}

/* ---- The vector level ---- */

static const char *list_of(struct emitter *e, int count, const int32_t *numbers) {
    struct text list = {.arena = e->arena};
    for (int i = 0; i < count; i++) text_printf(&list, i ? ", %d" : "%d", numbers[i]);
    return list.data;
}

static const char *memory_pattern(struct emitter *e, const struct node *node) {
    struct type moved = node->type.elem ? node->type : node->args[node->arg_count - 1]->type;
    if (node->op == OP_READ_EDGE || node->op == OP_WRITE_EDGE)
        c_need(e, "DEFINE_EDGES", c_type(e, scalar_type(moved.elem)));
    switch (node->op) {
    case OP_READ: return "AT($T, $A)";
    case OP_WRITE: return "AT($F, $A) = $1";
    case OP_WRITE_THROUGH: return "STREAM($F, $0, $1)";
    case OP_READ_STRIDED: return "LOAD_STRIDED($t, $*)";
    case OP_WRITE_STRIDED: return "STORE_STRIDED($f, $*)";
    case OP_READ_EDGE:
        return node->at.imm ? "is_past($2, $3) ? SPLAT($t, $4) : load_edge_$t($*)"
                            : "load_edge_$t($*)";
    case OP_WRITE_EDGE: return "store_edge_$f($*)";
    case OP_GATHER: return moved.rank ? "GATHER($t, $*)" : "$1 ? AT($T, $0) : $2";
    case OP_SCATTER: return moved.rank ? "SCATTER($f, $*)" : "if ($1) AT($F, $0) = $2";
    case OP_PREFETCH:
        return node->at.imm == 1 ? "__builtin_prefetch((void *)$0)"
                                 : "__builtin_prefetch((void *)$0, 0, 2)";
    case OP_READ_ATOMIC: return "__atomic_load_n(($T *)$0, __ATOMIC_RELAXED)";
    case OP_UPDATE:
        return node->at.atomic == ATOMIC_CAS ? "COMPARE_AND_SWAP($T, $*)"
               : node->at.atomic == ATOMIC_SWAP
                   ? "__atomic_exchange_n(($T *)$0, $1, __ATOMIC_RELAXED)"
                   : "__atomic_fetch_add(($T *)$0, $1, __ATOMIC_RELAXED)";
    default: return NULL;
    }
}

static const char *pattern_of(struct emitter *e, const struct node *node) {
    const struct attrs *at = &node->at;
    int count = type_count(node->type);
    switch (node->op) {
    case OP_BROADCAST: return count == e->lanes ? "SPLAT($t, $0)" : "$0 - ($T){0}";
    case OP_VECTOR: return "($T){$*}";
    case OP_EXTRACT: return FORMAT(e, "$0[%d]", (int)at->imm);
    case OP_PERMUTE: return FORMAT(e, "PERMUTE($*, %s)", list_of(e, count, at->steps));
    case OP_JOIN: return FORMAT(e, "JOIN%d($*)", node->arg_count);
    case OP_LESSER: return "lesser_f32v($*)";
    case OP_GREATER: return "greater_f32v($*)";
    case OP_DOT_BYTES: return "dot_bytes($*)";
    case OP_DOT_HALVES: return node->type.elem == TILEC_F32 ? "dot_bf16($*)" : "dot_i16($*)";
    case OP_DOT_SQUARE: return "dot_square($*)";
    case OP_DOT_PAIRS: return "dot_pairs($*)";
    case OP_SHUFFLE_BYTES: return FORMAT(e, "shuffle_bytes(table%d, $0)", at->table->number);
    case OP_AMX_ZERO: e->uses_amx = true; return FORMAT(e, "AMX_ZERO(%d)", at->first);
    case OP_AMX_LOAD: e->uses_amx = true; return FORMAT(e, "AMX_LOAD(%d, $*)", at->first);
    case OP_AMX_STORE: return FORMAT(e, "AMX_STORE(%d, $*)", at->first);
    case OP_AMX_DOT:
        return FORMAT(e, "AMX_DOT(%s, %d, %d, %d)", at->imm == BF16_HALVES ? "bf16ps" : "bssd",
                      at->first, at->split[0], at->split[1]);
    case OP_NEXT_PROGRAM: return "next(queue)";
    case OP_GET: return "$0";
    case OP_SET: return "$0 = $1";
    case OP_TEST: return "if (!$0) break";
    default: return op_is(node->op, EACH) ? each_pattern(e, node) : memory_pattern(e, node);
    }
}

static void put_placeholder(struct emitter *e, struct text *text, const struct node *node,
                            char code) {
    if (code == '*') {
        for (int i = 0; i < node->arg_count; i++)
            text_printf(text, "%s%s", i ? ", " : "", c_term(e, node->args[i]));
    } else if (code == 'A') {
        text_printf(text, node->at.imm ? "%s + %lld" : "%s", c_term(e, node->args[0]),
                    (long long)node->at.imm);
    } else if (code <= '9') {
        text_puts(text, c_term(e, node->args[code - '0']));
    } else {
        struct type type =
            code == 'T' || code == 't' ? node->type : node->args[node->arg_count - 1]->type;
        if (code == 'U' || code == 'u') type.elem = elem_unsigned(elem_bytes(type.elem));
        text_puts(text, c_type(e, code <= 'Z' ? type : scalar_type(type.elem)));
    }
}

const char *c_expression(struct emitter *e, const struct node *node) {
    const char *pattern = pattern_of(e, node);
    if (!pattern)
        fail(e->kernel->job, TILEC_INTERNAL_ERROR, node->place, "no C for `%s`",
             op_table[node->op].text);
    struct text text = {.arena = e->arena};
    for (const char *at = pattern; *at; at++) {
        if (*at == '$')
            put_placeholder(e, &text, node, *++at);
        else
            text_append(&text, at, 1);
    }
    return text.data;
}

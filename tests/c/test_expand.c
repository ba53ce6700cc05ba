/* What the pass `expand` makes of single operations, against libm and the unexpanded operation.
 * Each evaluation also checks that no step leans on something that passes.h promises to be gone. */
#include "check.h"
#include "ir/rewrite.h"
#include "passes/passes.h"

#include <float.h>
#include <math.h>
#include <stddef.h>

/* Last: it needs the three above, and its macro `fail` hides the function of job.h. */

enum { MOST_NODES = 1024, SWEEP = 6000 };

struct expansion {
    struct job job;
    struct target target;
    enum op op;
    tilec_type type, from;
    const uint64_t *constant; /* the second operand, if it is known at compile time */
    struct kernel *kernel;
    uint64_t values[MOST_NODES];
};

static void build(struct job *job, void *data) {
    struct expansion *e = data;
    e->kernel = ir_new_kernel(job, &e->target, "expansion", NULL);
    struct builder b = ir_begin_body(e->kernel);
    struct node *x = ir_param(&b, (struct param){PARAM_SCALAR, e->from, 0, 0});
    struct node *y = e->constant ? ir_const(&b, e->from, *e->constant)
                                 : ir_param(&b, (struct param){PARAM_SCALAR, e->from, 1, 0});
    ir_variable(&b, ir_node(&b, e->op, scalar_type(e->type), NO_ATTRS, op_table[e->op].operands,
                            (struct node *[]){x, y}));
    ir_end_body(&b);
    pass_expand(e->kernel);
}

static void make(struct expansion *e, const char *target) {
    assert_int_equal(target_find(target, &e->target), TILEC_OK);
    assert_int_equal(job_run(&e->job, build, e), TILEC_OK);
    assert_true(e->kernel->node_count <= MOST_NODES);
}

static void expand(struct expansion *e, const char *target, enum op op, tilec_type type,
                   tilec_type from) {
    *e = (struct expansion){.op = op, .type = type, .from = from};
    make(e, target);
}

static bool target_casts(const struct target *target, tilec_type narrow, tilec_type other) {
    unsigned feature = narrow == TILEC_F16    ? HAS_F16_CASTS
                       : narrow == TILEC_BF16 ? HAS_BF16_CASTS
                                              : HAS_F8_CASTS;
    return other == TILEC_F32 && target_has(target, feature);
}

static bool is_plain_cast(const struct target *target, tilec_type to, tilec_type from, uint64_t x) {
    if (to == TILEC_BOOL || from == TILEC_BOOL) return false;
    if (elem_is_integer(to) && elem_is_integer(from)) return true;
    if (elem_bytes(to) < 4)
        return elem_is_float(to) && to != TILEC_F8E5M2 && target_casts(target, to, from);
    if (elem_bytes(from) < 4)
        return elem_is_float(from) && from != TILEC_BF16 && target_casts(target, from, to);
    if (elem_is_float(to)) return true;
    double value = number_to_real(from, x), end = ldexp(1, 8 * elem_bytes(to) - elem_is_signed(to));
    return value < end && value >= (elem_is_signed(to) ? -end : 0);
}

static bool is_plain(const struct expansion *e, const struct node *node, const uint64_t *operands) {
    tilec_type type = node->type.elem;
    uint64_t width = 8 * tilec_type_size(type);
    if (width == 64 && elem_bytes(e->type) < 8 && elem_bytes(e->from) < 8) return false;
    if (type == TILEC_F64 && e->type != TILEC_F64 && e->from != TILEC_F64) return false;
    switch (node->op) {
    case OP_DIV:
    case OP_REM:
        if (elem_is_float(type)) return node->op == OP_DIV;
        return operands[1] && !(elem_is_signed(type) && operands[0] == UINT64_C(1) << (width - 1) &&
                                number_to_integer(type, operands[1]) == -1);
    case OP_SHL:
    case OP_SHR: return operands[1] < width;
    case OP_CAST: return is_plain_cast(&e->target, type, node->args[0]->type.elem, operands[0]);
    default:
        return op_table[node->op].rule != RULE_F32 || node->op == OP_EXP2 || node->op == OP_RSQRT;
    }
}

static uint64_t run(struct expansion *e, uint64_t x, uint64_t y) {
    EACH_NODE(node, e->kernel->body) {
        uint64_t operands[3] = {0};
        for (int i = 0; i < node->arg_count; i++) {
            const struct node *arg = node->args[i];
            operands[i] = arg->op == OP_CONST   ? arg->at.imm
                          : arg->op == OP_PARAM ? (arg->at.imm ? y : x)
                                                : e->values[arg->id];
        }
        if (node->op == OP_SET) return operands[1];
        if (node->op == OP_VARIABLE) continue;
        if (!is_plain(e, node, operands))
            fail_msg("%s from %s to %s leaves a %s that is not plain for %#jx, %#jx",
                     op_table[e->op].text, tilec_type_name(e->from), tilec_type_name(e->type),
                     op_table[node->op].text, (uintmax_t)x, (uintmax_t)y);
        tilec_type from = node->args[node->arg_count - 1]->type.elem;
        e->values[node->id] = ir_evaluate(node->op, node->type.elem, from, operands);
    }
    fail_msg("the result is never set");
    return 0;
}

static bool is_nan(tilec_type type, uint64_t bits) {
    return elem_is_float(type) && isnan(number_to_real(type, bits));
}

static void check_exact(struct expansion *e, uint64_t x, uint64_t y) {
    uint64_t got = run(e, x, y), want = ir_evaluate(e->op, e->type, e->from, (uint64_t[3]){x, y});
    if (got == want || (is_nan(e->type, got) && is_nan(e->type, want))) return;
    fail_msg("%s from %s to %s on %s of %#jx, %#jx gives %#jx, not %#jx", op_table[e->op].text,
             tilec_type_name(e->from), tilec_type_name(e->type), e->target.name, (uintmax_t)x,
             (uintmax_t)y, (uintmax_t)got, (uintmax_t)want);
}

/* ---- Inputs ---- */

static uint64_t next_random(uint64_t *state) {
    *state = *state * 6364136223846793005 + 1442695040888963407;
    return (*state ^ *state >> 29) * 0x9e3779b97f4a7c15 ^ *state >> 32;
}

static double uniform(uint64_t *state, double low, double high) {
    return low + (high - low) * ldexp((double)(next_random(state) >> 11), -53);
}

static uint64_t wrapped(tilec_type type, uint64_t bits) {
    return type == TILEC_BOOL ? bits & 1 : bits & UINT64_MAX >> (64 - 8 * elem_bytes(type));
}

/* A short odd number at any scale, or a neighbour: most ties and range ends are among these. */
static uint64_t near_tie(tilec_type type, uint64_t *state) {
    int digits = 1 + (int)(next_random(state) % 13);
    uint64_t odd = next_random(state) >> (64 - digits) | 1, nudge = next_random(state) % 3 - 1;
    bool negative = next_random(state) >> 63;
    if (!elem_is_float(type)) {
        uint64_t size = odd << next_random(state) % (8 * tilec_type_size(type));
        return wrapped(type, (negative ? -size : size) + nudge);
    }
    int reach = next_random(state) % 4 ? 40 : 150;
    double size = ldexp((double)odd, (int)uniform(state, -reach, reach));
    return wrapped(type, number_from_real(type, negative ? -size : size) + nudge);
}

/* Each is tried with both signs. */
static const double edges[] = {
    0,          0x1p-149, 0x1p-140, FLT_MIN, 1e-20,  1e-5,   0.3,   0.5,     1,        1.5,
    2,          3,        4,        7.5,     10,     44,     50,    88,      89,       127,
    128,        255.5,    448,      464,     1000,   57344,  61440, 65504,   65520,    0x1p20,
    0x1p24 - 1, 0x1p24,   0x1p31,   0x1p32,  0x1p63, 0x1p64, 1e30,  FLT_MAX, INFINITY, NAN};
enum { EDGES = 2 * COUNT_OF(edges) };

static uint64_t edge(tilec_type type, int index) {
    return number_from_real(type, index % 2 ? -edges[index / 2] : edges[index / 2]);
}

static uint64_t f32(double x) { return number_from_real(TILEC_F32, x); }

/* ---- Functions ---- */

/* The error may be `tolerance` times the larger of the result and `floor`. */
static void check_close(struct expansion *e, uint64_t x, uint64_t y, double want, double tolerance,
                        double floor) {
    double got = number_to_real(TILEC_F32, run(e, x, y)), rounded = (float)want;
    bool exact = isinf(rounded) || want == 0;
    bool right = isnan(want) ? isnan(got)
                 : exact     ? got == rounded && !signbit(got) == !signbit(rounded)
                             : fabs(got - want) <= tolerance * fmax(fabs(want), floor);
    if (!right)
        fail_msg("%s(%a, %a) gives %.9g, not %.9g", op_table[e->op].text,
                 number_to_real(TILEC_F32, x), number_to_real(TILEC_F32, y), got, want);
}

/* The tolerances are tighter than the language's, to leave room for a device's exp2 and division.
 */
TEST(test_functions_of_one_operand) {
    static const struct {
        enum op op;
        double (*exact)(double);
        double tolerance, floor, limit;
    } functions[] = {
        {OP_EXP, exp, 5e-6, FLT_MIN, INFINITY},   {OP_LOG, log, 3e-7, FLT_MIN, INFINITY},
        {OP_LOG2, log2, 3e-7, FLT_MIN, INFINITY}, {OP_TANH, tanh, 5e-7, 1, INFINITY},
        {OP_TANH, tanh, 3e-5, FLT_MIN, INFINITY}, {OP_ERF, erf, 5e-7, FLT_MIN, INFINITY},
        {OP_SIN, sin, 5e-7, 1, 0x1p20},           {OP_COS, cos, 5e-7, 1, 0x1p20},
    };
    for (int f = 0; f < COUNT_OF(functions); f++) {
        struct expansion e;
        expand(&e, "ref", functions[f].op, TILEC_F32, TILEC_F32);
        uint64_t seed = 1;
        for (int i = 0; i < EDGES + SWEEP; i++) {
            static const double ranges[] = {1.5, 5, 88, 0x1p20};
            uint64_t x = i < EDGES   ? edge(TILEC_F32, i)
                         : i % 5 < 4 ? f32(uniform(&seed, -ranges[i % 5], ranges[i % 5]))
                                     : wrapped(TILEC_F32, next_random(&seed));
            double value = number_to_real(TILEC_F32, x);
            if (isfinite(value) && fabs(value) > functions[f].limit)
                assert_true(fabs(number_to_real(TILEC_F32, run(&e, x, 0))) <= 1);
            else
                check_close(&e, x, 0, functions[f].exact(value), functions[f].tolerance,
                            functions[f].floor);
        }
        job_free(&e.job);
    }
}

static void check_pow(struct expansion *e, uint64_t x, uint64_t y) {
    double want = pow(number_to_real(TILEC_F32, x), number_to_real(TILEC_F32, y));
    if (fabs(want / FLT_MAX - 1) < 1e-4 || fabs(want / FLT_MAX + 1) < 1e-4) return; /* a toss-up */
    check_close(e, x, y, want, 3e-5, FLT_MIN);
}

TEST(test_pow) {
    struct expansion e;
    expand(&e, "ref", OP_POW, TILEC_F32, TILEC_F32);
    for (int i = 0; i < EDGES * EDGES; i++)
        check_pow(&e, edge(TILEC_F32, i / EDGES), edge(TILEC_F32, i % EDGES));
    uint64_t seed = 2;
    for (int i = 0; i < SWEEP; i++) { /* results over the whole range, from bases near 1 too */
        double exponent = ldexp(uniform(&seed, -1, 1), (int)uniform(&seed, -20, 7));
        check_pow(&e, f32(exp2(exponent)), f32(uniform(&seed, -125, 125) / exponent));
    }
    job_free(&e.job);
}

/* ---- What is exact ---- */

static void check_pairs(enum op op, tilec_type type) {
    struct expansion e;
    expand(&e, "ref", op, type, type);
    for (int i = 0; i < EDGES * EDGES; i++)
        check_exact(&e, edge(type, i / EDGES), edge(type, i % EDGES));
    uint64_t seed = 3;
    for (int i = 0; i < SWEEP; i++) {
        uint64_t x = i & 1 ? near_tie(type, &seed) : wrapped(type, next_random(&seed));
        check_exact(&e, x, i & 2 ? near_tie(type, &seed) : wrapped(type, next_random(&seed)));
    }
    job_free(&e.job);
}

TEST(test_float_remainder) { check_pairs(OP_REM, TILEC_F32); }

static void check_constants(enum op op, tilec_type type) {
    for (int i = 0; i < EDGES; i++) {
        uint64_t y = edge(type, i), seed = 5;
        struct expansion e = {.op = op, .type = type, .from = type, .constant = &y};
        make(&e, "ref");
        for (int j = 0; j < 2 * EDGES; j++)
            check_exact(&e, j < EDGES ? edge(type, j) : near_tie(type, &seed), y);
        job_free(&e.job);
    }
}

TEST(test_integer_division_and_shifts) {
    static const enum op ops[] = {OP_DIV, OP_REM, OP_SHL, OP_SHR};
    for (tilec_type type = TILEC_I32; type <= TILEC_U64; type++)
        for (int i = 0; i < COUNT_OF(ops); i++) {
            check_pairs(ops[i], type);
            check_constants(ops[i], type);
        }
}

TEST(test_every_cast) {
    static const char *const targets[] = {"x86-64", "sm_90a"};
    for (int t = 0; t < COUNT_OF(targets); t++)
        for (tilec_type from = TILEC_BOOL; from <= TILEC_F64; from++)
            for (tilec_type to = TILEC_BOOL; to <= TILEC_F64; to++) {
                struct expansion e;
                expand(&e, targets[t], OP_CAST, to, from);
                for (int i = 0; i < EDGES; i++) check_exact(&e, edge(from, i), 0);
                uint64_t seed = 4, count = elem_bytes(from) >= 4 ? SWEEP / 2 : 256;
                for (uint64_t i = 0; i < count; i++)
                    check_exact(&e, count == 256 ? wrapped(from, i * 257) : near_tie(from, &seed),
                                0);
                job_free(&e.job);
            }
}

/* Every narrow value to f32; and back from each value, each tie and the ties' neighbours. */
TEST(test_narrow_floats_by_bits) {
    for (tilec_type type = TILEC_F8E4M3; type <= TILEC_BF16; type++) {
        struct expansion widen, narrow;
        expand(&widen, "x86-64", OP_CAST, TILEC_F32, type);
        expand(&narrow, "x86-64", OP_CAST, type, TILEC_F32);
        for (uint64_t x = 0; x == wrapped(type, x); x++) {
            check_exact(&widen, x, 0);
            double here = number_to_real(type, x),
                   next = number_to_real(type, wrapped(type, x + 1));
            check_exact(&narrow, f32(here), 0);
            for (uint64_t i = 0; i < 3; i++)
                check_exact(&narrow, wrapped(TILEC_F32, f32((here + next) / 2) + i - 1), 0);
        }
        check_exact(&narrow, 0x7f800001, 0); /* a NaN whose payload is all cut off */
        job_free(&widen.job);
        job_free(&narrow.job);
    }
}

TEST(test_hot_operations_stay_short) {
    static const struct {
        enum op op;
        tilec_type type, from;
        int steps;
    } cases[] = {
        {OP_EXP, TILEC_F32, TILEC_F32, 2},
        {OP_CAST, TILEC_F16, TILEC_F32, 1},
        {OP_CAST, TILEC_F32, TILEC_F16, 1},
        {OP_CAST, TILEC_BF16, TILEC_F32, 1},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        struct expansion e;
        expand(&e, "sm_80", cases[i].op, cases[i].type, cases[i].from);
        int steps = 0;
        EACH_NODE(node, e.kernel->body) steps += op_is(node->op, EACH);
        assert_int_equal(steps, cases[i].steps);
        job_free(&e.job);
    }
}

/* The instructions that a thread runs by itself. */
#include "ptx.h"

#include <math.h>
#include <string.h>

#define STEP(name) static void name(struct thread *t, const struct instruction *in)
#define GET(operand) ptx_get(t, in, operand)
#define SET(operand, bits) ptx_set(t, in, operand, bits)

/* clang-format off */
enum { ADD, SUB, MUL, MAD, DIV, REM, MIN, MAX, NEG, ABS, AND, OR, XOR, NOT, SHL, SHR, POPC, BFE,
       SQRT, RSQRT, EX2, SWAP, CAS };
/* clang-format on */

/* ---- Numbers ---- */

union native {
    uint64_t bits;
    double f64;
    float f32;
};

static int exponent_bias(struct type type) { return (1 << (type.bits - type.fraction - 2)) - 1; }

static uint64_t widened(struct type type, uint64_t bits) {
    int spare = 64 - type.bits;
    return type.kind == 's' ? (uint64_t)((int64_t)(bits << spare) >> spare)
                            : bits << spare >> spare;
}

/* e4m3 has no infinity, and numbers in its place. */
double ptx_real(struct type type, uint64_t bits) {
    union native native = {bits};
    if (type.bits >= 32) return type.bits == 32 ? native.f32 : native.f64;
    int size = (int)bits & ((1 << (type.bits - 1)) - 1), one = 1 << type.fraction;
    int exponent = size / one, fraction = size % one, bias = exponent_bias(type);
    double x = ldexp(exponent ? one + fraction : 2 * fraction, exponent - bias - type.fraction);
    if (type.fraction == 3 ? size == 0x7f : exponent > 2 * bias) x = fraction ? NAN : INFINITY;
    return bits >> (type.bits - 1) & 1 ? -x : x;
}

/* To nearest. 8-bit floats saturate, as the only conversions to them do. */
uint64_t ptx_round(struct type type, long double x) {
    union native native = {0};
    if (type.bits == 32) return native.f32 = (float)x, native.bits;
    if (type.bits == 64) return native.f64 = (double)x, native.bits;
    uint64_t sign = UINT64_C(1) << (type.bits - 1);
    if (isnan(x)) return sign - 1;
    int bias = exponent_bias(type), exponent = ilogbl(fmaxl(fabsl(x), ldexpl(1, 1 - bias)));
    uint64_t size = sign - (UINT64_C(1) << type.fraction), most = size;
    if (type.bits == 8) most = type.fraction == 3 ? 0x7e : size - 1;
    if (exponent <= bias + 1)
        size = ((uint64_t)(exponent + bias - 1) << type.fraction) +
               (uint64_t)rintl(ldexpl(fabsl(x), type.fraction - exponent));
    return (signbit(x) ? sign : 0) | (exponent <= bias + 1 && size < most ? size : most);
}

/* A double has enough bits that one more rounding of its result changes nothing, but for fma. */
static uint64_t real_result(int variant, struct type type, const uint64_t *bits) {
    double x = ptx_real(type, bits[0]), y = ptx_real(type, bits[1]), z = ptx_real(type, bits[2]);
    switch (variant) {
    case ADD: x += y; break;
    case SUB: x -= y; break;
    case MUL: x *= y; break;
    case DIV: x /= y; break;
    case MAD: x = type.bits == 32 ? fmaf((float)x, (float)y, (float)z) : fma(x, y, z); break;
    case MIN: x = isnan(x) || y < x ? y : x; break;
    case MAX: x = isnan(x) || y > x ? y : x; break;
    case NEG: x = -x; break;
    case ABS: x = fabs(x); break;
    case SQRT: x = sqrt(x); break;
    case RSQRT: x = 1 / sqrt(x); break;
    default: x = x < -126 ? 0 : exp2(x);
    }
    return ptx_round(type, x);
}

/* A shift's count is not taken modulo anything, and a division by 0 may give anything. */
static uint64_t integer_result(int variant, struct type type, const uint64_t *bits) {
    uint64_t x = widened(type, bits[0]), y = widened(type, bits[1]), count = (uint32_t)bits[1];
    bool has_sign = type.kind == 's', less = has_sign ? (int64_t)x < (int64_t)y : x < y;
    switch (variant) {
    case ADD: return x + y;
    case SUB: return x - y;
    case MUL: return x * y;
    case MAD: return x * y + bits[2];
    case DIV: return !y ? 0xdead : has_sign ? (uint64_t)((int64_t)x / (int64_t)y) : x / y;
    case REM: return !y ? 0xdead : has_sign ? (uint64_t)((int64_t)x % (int64_t)y) : x % y;
    case MIN: return less ? x : y;
    case MAX: return less ? y : x;
    case NEG: return -x;
    case AND: return x & y;
    case OR: return x | y;
    case XOR: return x ^ y;
    case NOT: return ~x;
    case SHL: return count < 64 ? x << count : 0;
    case SHR:
        if (has_sign) return (uint64_t)((int64_t)x >> (count < 64 ? count : 63));
        return count < 64 ? x >> count : 0;
    case POPC: return (uint64_t)__builtin_popcountll(x);
    case BFE: return x >> count & ((UINT64_C(1) << bits[2]) - 1);
    case SWAP: return y;
    default: return x == y ? bits[2] : x;
    }
}

static uint64_t result(const struct instruction *in, const uint64_t *bits) {
    return (in->types[0].kind == 'f' ? real_result : integer_result)(in->variant, in->types[0],
                                                                     bits);
}

STEP(compute) {
    uint64_t bits[3] = {0}, upper = 0;
    for (int i = 1; i < in->count; i++) bits[i - 1] = GET(i);
    if (ptx_has(in, "16x2."))
        upper = result(in, (uint64_t[3]){bits[0] >> 16, bits[1] >> 16, bits[2] >> 16});
    SET(0, upper << 16 | result(in, bits));
}

/* Bit 4a + 2b + c of the last operand is the result where the others have the bits a, b and c. */
STEP(logic) {
    uint64_t bits = 0;
    for (int row = 0; row < 8; row++)
        if (GET(4) >> row & 1)
            bits |= (row & 4 ? GET(1) : ~GET(1)) & (row & 2 ? GET(2) : ~GET(2)) &
                    (row & 1 ? GET(3) : ~GET(3));
    SET(0, bits);
}

/* A selector's highest bit asks for copies of the byte's sign. */
STEP(permute) {
    uint64_t bytes = GET(2) << 32 | (uint32_t)GET(1), bits = 0;
    for (int i = 0; i < 4; i++) {
        uint64_t selector = GET(3) >> 4 * i, byte = bytes >> 8 * (selector & 7) & 0xff;
        bits |= (selector & 8 ? (byte >> 7) * 0xff : byte) << 8 * i;
    }
    SET(0, bits);
}

STEP(dot_bytes) {
    int64_t sum = (int32_t)GET(3);
    for (int shift = 0; shift < 32; shift += 8) {
        uint8_t a = (uint8_t)(GET(1) >> shift);
        sum += (int64_t)(in->variant ? (int8_t)a : a) * (int8_t)(GET(2) >> shift);
    }
    SET(0, (uint32_t)sum);
}

enum { LESS = 1, EQUAL = 2, GREATER = 4, UNORDERED = 8 };

static long double number(struct type type, uint64_t bits) {
    if (type.kind == 'f') return ptx_real(type, bits);
    return type.kind == 's' ? (long double)(int64_t)widened(type, bits) : widened(type, bits);
}

STEP(compare) {
    long double x = number(in->types[0], GET(1)), y = number(in->types[0], GET(2));
    SET(0, (in->variant & (x < y ? LESS : x == y ? EQUAL : x > y ? GREATER : UNORDERED)) != 0);
}

STEP(choose) { SET(0, GET(GET(3) ? 1 : 2)); }

static uint64_t converted(const struct instruction *in, uint64_t bits) {
    struct type to = in->types[0], from = in->types[1];
    if (to.kind != 'f' && from.kind != 'f') return widened(to, widened(from, bits));
    static long double (*const whole[])(long double) = {NULL, rintl, truncl, floorl, ceill};
    long double x = number(from, bits);
    if (in->variant) x = whole[in->variant](x);
    if (to.kind == 'f') return ptx_round(to, x);
    long double end = ldexpl(1, to.bits - (to.kind == 's'));
    x = isnan(x) ? 0 : fminl(fmaxl(x, to.kind == 's' ? -end : 0), end - 1);
    return x < 0 ? (uint64_t)(int64_t)x : (uint64_t)x;
}

/* The first of a pair is the upper. */
STEP(convert) {
    uint64_t x = GET(1);
    if (in->count == 3)
        SET(0, converted(in, x) << in->types[0].bits | converted(in, GET(2)));
    else if (in->types[1].kind == 'f' && in->types[1].bits == 8)
        SET(0, converted(in, x >> 8) << 16 | converted(in, x));
    else
        SET(0, converted(in, x));
}

/* It also joins two halves, or parts them. */
STEP(move) {
    int half = in->types[0].bits / 2;
    if (in->count == 2) {
        SET(0, GET(1));
    } else if (in->operands[0].reg && in->operands[0].bits > half) {
        SET(0, GET(2) << half | GET(1));
    } else {
        SET(0, GET(2));
        SET(1, GET(2) >> half);
    }
}

/* ---- Memory ---- */

static uint8_t *locate(struct thread *t, const struct instruction *in, int operand, size_t bytes) {
    if (ptx_has(in, ".param.")) return t->group->launch->parameters[GET(operand)];
    return (ptx_has(in, ".shared") ? ptx_shared : ptx_global)(t, in, GET(operand), bytes);
}

STEP(load) {
    size_t size = (size_t)in->types[0].bits / 8;
    const uint8_t *from = locate(t, in, in->count - 1, size * (size_t)(in->count - 1));
    for (int i = 0; i < in->count - 1; i++, from += size) {
        uint64_t bits = 0;
        memcpy(&bits, from, size);
        SET(i, bits);
    }
}

STEP(store) {
    size_t size = (size_t)in->types[0].bits / 8;
    uint8_t *to = locate(t, in, 0, size * (size_t)(in->count - 1));
    for (int i = 1; i < in->count; i++, to += size) memcpy(to, &(uint64_t){GET(i)}, size);
}

STEP(atomic) {
    size_t size = (size_t)in->types[0].bits / 8;
    uint8_t *cell = locate(t, in, 1, size);
    uint64_t bits[3] = {0, GET(2), GET(in->count - 1)};
    memcpy(bits, cell, size);
    memcpy(cell, &(uint64_t){result(in, bits)}, size);
    SET(0, bits[0]);
}

STEP(copy) {
    uint64_t from = GET(1), bytes = GET(in->count - 1);
    uint8_t *to = memset(ptx_shared(t, in, GET(0), 16), 0, 16);
    if (bytes > 16 || from % 16)
        ptx_fault(t, in, "the source is too long, or misaligned");
    else
        for (uint64_t i = 0; i < bytes; i++) to[i] = *ptx_global(t, in, from + i, 1);
}

/* ---- mbarriers and tensor maps ---- */

struct signal {
    int32_t bytes;
    uint8_t arrivals, missing, parity, unused;
};

static struct signal *signal_at(struct thread *t, const struct instruction *in, int operand) {
    return (struct signal *)ptx_shared(t, in, GET(operand), sizeof(struct signal));
}

static void count_down(struct signal *signal, int arrivals, int64_t bytes) {
    signal->missing -= arrivals, signal->bytes -= (int32_t)bytes;
    if (!signal->missing && !signal->bytes) signal->missing = signal->arrivals, signal->parity ^= 1;
}

STEP(signal_init) { *signal_at(t, in, 0) = (struct signal){0, GET(1), GET(1), 0, 0}; }
STEP(signal_arrive) { count_down(signal_at(t, in, 1), 1, in->count == 3 ? -(int64_t)GET(2) : 0); }

STEP(signal_wait) {
    SET(0, 1);
    if (signal_at(t, in, 1)->parity == GET(2)) t->next--;
}

STEP(map_address) { SET(0, (uintptr_t)t->group->launch->parameters[GET(1)]); }

/* A load has (shared, map, coordinates, signal), and a store (map, coordinates, shared). */
STEP(copy_box) {
    bool loads = ptx_has(in, ".mbarrier");
    const struct tensor_map *map = (const void *)(uintptr_t)GET(loads);
    uint64_t start = GET(loads ? 0 : in->count - 1), size = map->strides[0], count = 1;
    for (unsigned axis = 0; axis < map->rank; axis++) count *= map->box[axis];
    if (start % 128 || GET(loads + 1) * size % 16) ptx_fault(t, in, "the box is misaligned");
    for (uint64_t i = 0; i < count; i++) {
        uint64_t address = map->address, left = i;
        bool inside = true;
        for (unsigned axis = 0; axis < map->rank; left /= map->box[axis++]) {
            int64_t first = (int32_t)GET(loads + 1 + (int)axis);
            uint64_t place = (uint64_t)first + left % map->box[axis];
            if (first < 0 && !loads) ptx_fault(t, in, "the store starts below 0");
            inside &= place < map->extents[axis];
            address += place * map->strides[axis];
        }
        uint8_t *near = ptx_shared(t, in, ptx_swizzled(start + i * size, map->swizzle), size);
        uint8_t *far = inside ? ptx_global(t, in, address, size) : (uint8_t *)&(uint64_t){0};
        if (in->variant)
            *(float *)far += *(float *)near;
        else
            memcpy(loads ? near : far, loads ? far : near, size);
    }
    if (loads) count_down(signal_at(t, in, 2 + (int)map->rank), 0, (int64_t)(count * size));
}

/* ---- Control ---- */

STEP(branch) { t->next = (int)GET(0); }
STEP(end) { (void)in, t->state = ENDED; }
STEP(nothing) { (void)t, (void)in; }

const struct row ptx_thread_rows[] = {
    {"add.", compute, ADD},
    {"sub.", compute, SUB},
    {"mul.", compute, MUL},
    {"mad.lo.", compute, MAD},
    {"mad.wide.u32.", compute, MAD},
    {"fma.", compute, MAD},
    {"lop3.", logic, 0},
    {"prmt.b32.", permute, 0},
    {"dp4a.u32.s32.", dot_bytes, 0},
    {"dp4a.s32.s32.", dot_bytes, 1},
    {"div.", compute, DIV},
    {"rem.", compute, REM},
    {"min.", compute, MIN},
    {"max.", compute, MAX},
    {"neg.", compute, NEG},
    {"abs.f", compute, ABS},
    {"and.", compute, AND},
    {"or.", compute, OR},
    {"xor.", compute, XOR},
    {"not.", compute, NOT},
    {"shl.", compute, SHL},
    {"shr.", compute, SHR},
    {"popc.", compute, POPC},
    {"bfe.u", compute, BFE},
    {"sqrt.", compute, SQRT},
    {"rsqrt.", compute, RSQRT},
    {"ex2.approx.ftz.", compute, EX2},
    {"setp.eq.", compare, EQUAL},
    {"setp.ne.", compare, LESS | GREATER},
    {"setp.neu.", compare, LESS | GREATER | UNORDERED},
    {"setp.lt.", compare, LESS},
    {"setp.le.", compare, LESS | EQUAL},
    {"setp.gt.", compare, GREATER},
    {"setp.ge.", compare, GREATER | EQUAL},
    {"selp.", choose, 0},
    {"cvt.rni.", convert, 1},
    {"cvt.rzi.", convert, 2},
    {"cvt.rmi.", convert, 3},
    {"cvt.rpi.", convert, 4},
    {"cvt.", convert, 0},
    {"mov.", move, 0},
    {"cvta.to.global.", move, 0},
    {"cvta.param.", map_address, 0},
    {"ld.", load, 0},
    {"st.", store, 0},
    {"atom.global.add.", atomic, ADD},
    {"atom.global.min.", atomic, MIN},
    {"atom.global.max.", atomic, MAX},
    {"atom.global.exch.", atomic, SWAP},
    {"atom.global.cas.", atomic, CAS},
    {"atom.acq_rel.gpu.global.add.", atomic, ADD},
    {"atom.acq_rel.gpu.global.cas.", atomic, CAS},
    {"atom.shared.add.", atomic, ADD},
    {"atom.shared.min.", atomic, MIN},
    {"atom.shared.max.", atomic, MAX},
    {"atom.shared.exch.", atomic, SWAP},
    {"atom.shared.cas.", atomic, CAS},
    {"cp.async.cg.", copy, 0},
    {"cp.async.bulk.tensor.", copy_box, 0},
    {"cp.reduce.async.bulk.tensor.", copy_box, 1},
    {"cp.async.", nothing, 0},
    {"mbarrier.init.", signal_init, 0},
    {"mbarrier.arrive.", signal_arrive, 0},
    {"mbarrier.try_wait.parity.", signal_wait, 0},
    {"fence.", nothing, 0},
    {"prefetch.", nothing, 0},
    {"griddepcontrol.", nothing, 0},
    {"createpolicy.", nothing, 0},
    {"bra.", branch, 0},
    {"ret.", end, 0},
    {0},
};

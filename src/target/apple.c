#include "target/apple.h"

#include "base/bits.h"
#include "base/error.h"

#include <string.h>

enum { FIRST_TENSOR_FAMILY = 10 };

/* clang-format off */

/* A lane holds two neighbours in a row. */
#define PAIRS {1, {{0, 1}}, {{0, 2}, {1, 0}, {2, 0}, {0, 4}, {4, 0}}}
#define SIMDGROUP(type) {type, TILEC_F32, .m = 8, .n = 8, .k = 8, .max_n = 8, .subgroups = 1,           \
    .a = PAIRS, .b = PAIRS, .c = PAIRS, .row_alignment = 4}

/* In each block of 16 x 16, a lane holds four neighbours in each of two rows. */
#define QUAD_LANES {{0, 4}, {1, 0}, {2, 0}, {0, 8}, {4, 0}}
#define ONE_BLOCK  {3, {{0, 1}, {0, 2}, {8, 0}},          QUAD_LANES}
#define TWO_BLOCKS {4, {{0, 1}, {0, 2}, {8, 0}, {0, 16}}, QUAD_LANES}
#define MATMUL2D(type) {type, TILEC_F32, .m = 16, .n = 32, .k = 16, .max_n = 32, .subgroups = 1,        \
    .a = ONE_BLOCK, .b = TWO_BLOCKS, .c = TWO_BLOCKS}

/* clang-format on */

static const struct matrix_unit simdgroup_units[] = {SIMDGROUP(TILEC_F16), SIMDGROUP(TILEC_BF16),
                                                     SIMDGROUP(TILEC_F32)};

/* matmul2d would round f32 operands to fewer bits. */
static const struct matrix_unit tensor_units[] = {MATMUL2D(TILEC_F16), MATMUL2D(TILEC_BF16)};

static bool is_suffix(const char *text, const char *name) {
    return strcspn(text, "+") == strlen(name) && strncmp(text, name, strlen(name)) == 0;
}

static tilec_status read_suffixes(struct target *target) {
    bool may_use_tensors = target->apple.family >= FIRST_TENSOR_FAMILY;
    for (const char *at = strchr(target->name, '+'); at; at = strchr(at, '+')) {
        if (is_suffix(++at, "opaque"))
            target->apple.opaque = true;
        else if (is_suffix(at, "tensor_ops") && may_use_tensors)
            target->apple.tensor_ops = true;
        else if (!target_read_cores(target, at))
            return error_set(TILEC_INVALID_ARGUMENT,
                             "apple%d has no feature '%.*s'; the choices are coresN opaque%s",
                             target->apple.family, (int)strcspn(at, "+"), at,
                             may_use_tensors ? " tensor_ops" : "");
    }
    return TILEC_OK;
}

tilec_status apple_add_features(struct target *target) {
    TRY(read_suffixes(target));
    target->native_units = target->apple.tensor_ops;
    for (int i = 0; target->apple.tensor_ops && i < COUNT_OF(tensor_units); i++)
        target->units[target->unit_count++] = tensor_units[i];
    for (int i = 0; i < COUNT_OF(simdgroup_units); i++) {
        struct matrix_unit *unit = &target->units[target->unit_count++];
        *unit = simdgroup_units[i];
        if (target->apple.opaque) unit_make_opaque(unit, target->subgroup);
    }
    return TILEC_OK;
}

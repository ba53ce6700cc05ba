#include "target/fragments.h"

#include "base/bits.h"

/* clang-format off */

/* AMD's matrices are 16 x 16, in subgroups of 32. Sixteen lanes lie along a row. */
#define ALONG_A_ROW {0, 1}, {0, 2}, {0, 4}, {0, 8}
static const struct fragment
    rdna3_sums  = {3, {{2, 0}, {4, 0}, {8, 0}}, {ALONG_A_ROW, {1, 0}}},
    rdna4_sums  = {3, {{1, 0}, {2, 0}, {4, 0}}, {ALONG_A_ROW, {8, 0}}},
    rdna4_left  = {3, {{0, 1}, {0, 2}, {0, 4}}, {{1, 0}, {2, 0}, {4, 0}, {8, 0}, {0, 8}}};

/* clang-format on */

/* Neighbours along k share a word. The words are dealt to the lanes row by row. */
static struct fragment intel_fragment(int rows, int columns, struct cell word, int subgroup) {
    struct fragment fragment = {0};
    int lanes = 0;
    for (int step = 1; step < word.row * word.column; step *= 2)
        fragment.registers[fragment.register_bits++] =
            word.row > 1 ? (struct cell){(uint8_t)step, 0} : (struct cell){0, (uint8_t)step};
    for (int step = 1, across = columns / word.column; step < across * rows / word.row; step *= 2)
        *(step < subgroup ? &fragment.threads[lanes++]
                          : &fragment.registers[fragment.register_bits++]) = (struct cell){
            (uint8_t)(step / across * word.row), (uint8_t)(step % across * word.column)};
    return fragment;
}

bool unit_take_maps(struct matrix_unit *unit, int subgroup, enum fragment_maps maps) {
    if (maps == UNKNOWN_MAPS) return true;
    uint8_t in_word = (uint8_t)(4 / elem_bytes(unit->input));
    if (maps == INTEL_MAPS) {
        if (unit->m != 8 || unit->n != subgroup || unit->k != 8 * in_word || subgroup > 16)
            return false;
        unit->a = intel_fragment(unit->m, unit->k, (struct cell){1, in_word}, subgroup);
        unit->b = intel_fragment(unit->k, unit->n, (struct cell){in_word, 1}, subgroup);
        unit->c = intel_fragment(unit->m, unit->n, (struct cell){1, 1}, subgroup);
    } else {
        if (unit->m != 16 || unit->n != 16 || unit->k != 16 || subgroup != 32) return false;
        unit->c = maps == RDNA3_MAPS ? rdna3_sums : rdna4_sums;
        if (maps == RDNA4_MAPS) unit->a = rdna4_left, unit->b = rdna4_sums;
    }
    unit->opaque = false;
    unit->opaque_operands = maps == RDNA3_MAPS; /* two threads hold each of their elements */
    unit_prefer_rows(unit);
    return true;
}

static struct fragment transposed(struct fragment fragment) {
    for (int i = 0; i < COUNT_OF(fragment.registers); i++)
        fragment.registers[i] =
            (struct cell){fragment.registers[i].column, fragment.registers[i].row};
    for (int i = 0; i < COUNT_OF(fragment.threads); i++)
        fragment.threads[i] = (struct cell){fragment.threads[i].column, fragment.threads[i].row};
    return fragment;
}

void unit_prefer_rows(struct matrix_unit *unit) {
    if (unit->opaque || !unit->c.registers[0].row) return;
    struct matrix_unit plain = *unit;
    unit->m = plain.n;
    unit->n = unit->max_n = plain.m;
    unit->a = transposed(plain.b);
    unit->b = transposed(plain.a);
    unit->c = transposed(plain.c);
    unit->swapped = true;
}

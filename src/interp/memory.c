#include "interp/memory.h"

static uint64_t updated(enum atomic atomic, tilec_type type, uint64_t old, uint64_t value,
                        uint64_t expected) {
    const uint64_t operands[3] = {old, value};
    switch (atomic) {
    case ATOMIC_ADD: return ir_evaluate(OP_ADD, type, type, operands);
    case ATOMIC_MIN: return ir_evaluate(OP_MIN, type, type, operands);
    case ATOMIC_MAX: return ir_evaluate(OP_MAX, type, type, operands);
    case ATOMIC_SWAP: break;
    case ATOMIC_CAS: return old == expected ? value : old;
    }
    return value;
}

#define UPDATE_AS(Word)                                                                            \
    do {                                                                                           \
        Word old = __atomic_load_n((Word *)element, __ATOMIC_RELAXED);                             \
        while (!__atomic_compare_exchange_n((Word *)element, &old,                                 \
                                            (Word)updated(atomic, type, old, value, expected),     \
                                            true, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {           \
        }                                                                                          \
        return old;                                                                                \
    } while (0)

uint64_t apply_atomic(enum atomic atomic, tilec_type type, void *element, uint64_t value,
                      uint64_t expected) {
    if (elem_bytes(type) == 2) UPDATE_AS(uint16_t);
    if (elem_bytes(type) == 4) UPDATE_AS(uint32_t);
    UPDATE_AS(uint64_t);
}

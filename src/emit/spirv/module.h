/* Writes a SPIR-V module in any order, and knows nothing of the IR. It declares each type and
 * constant once, collects the capabilities that its instructions need, and derives the extensions
 * from those. */
#pragma once

#include "base/text.h"
#include "emit/spirv/khronos.h"

#include <stdint.h>

typedef uint32_t spv; /* an id; 0 is none */

struct words {
    LIST(uint32_t) list;
};

/* In the order in which a module has them. */
enum section {
    SECTION_CAPABILITIES,
    SECTION_EXTENSIONS,
    SECTION_IMPORTS,
    SECTION_ENTRY, /* the memory model, the entry point and its modes */
    SECTION_STRINGS,
    SECTION_NAMES,
    SECTION_DECORATIONS,
    SECTION_DECLARATIONS,
    SECTION_FUNCTIONS,
    SECTION_COUNT,
};

struct spirv_module {
    struct arena *arena;
    int minor; /* of its version */
    spv last_id;
    struct words sections[SECTION_COUNT];
    struct words *code;     /* where spirv_op and spirv_do write */
    spv label;              /* of the block that they are in */
    struct words interface; /* the variables that the entry point must list */
    struct memo *memos[1024];
};

/* Operands for the calls here that end in a count and an array. */
#define IDS(...) (int)(sizeof((uint32_t[]){__VA_ARGS__}) / 4), ((uint32_t[]){__VA_ARGS__})
#define NO_IDS 0, NULL

static inline spv spirv_id(struct spirv_module *m) { return ++m->last_id; }

/* A cell for each list of words, which starts as 0 and never moves. Lists that start with an opcode
 * are the module's own. */
spv *spirv_memo(struct spirv_module *m, int count, const uint32_t *key);
enum { SPIRV_FIRST_FREE_MEMO = 1 << 16 };

void spirv_append(struct spirv_module *m, struct words *to, int count, const uint32_t *words);
void spirv_write(struct spirv_module *m, struct words *to, int op, int count,
                 const uint32_t *operands);

/* With a string after the operands. */
void spirv_write_text(struct spirv_module *m, enum section section, int op, const char *text,
                      int count, const uint32_t *operands);

/* For a capability that depends on an instruction's operands, and not only on its opcode. */
void spirv_need(struct spirv_module *m, uint32_t capability);

/* ---- Declarations. `type` is 0 for an instruction that has none, such as a type. ---- */

spv spirv_declare(struct spirv_module *m, int op, spv type, int count, const uint32_t *operands);

/* One that is never shared, so that it can be decorated. */
spv spirv_declare_new(struct spirv_module *m, int op, spv type, int count,
                      const uint32_t *operands);

spv spirv_bool_type(struct spirv_module *m);
spv spirv_word_type(struct spirv_module *m);
spv spirv_words_type(struct spirv_module *m, int count); /* a vector, unless there is one */
spv spirv_pointer_type(struct spirv_module *m, uint32_t storage, spv type);
spv spirv_word(struct spirv_module *m, uint32_t value);
spv spirv_global(struct spirv_module *m, uint32_t storage, spv type);

/* The operands are the target, the decoration and its own operands. */
void spirv_decorate(struct spirv_module *m, int count, const uint32_t *operands);
void spirv_decorate_member(struct spirv_module *m, int count, const uint32_t *operands);

/* ---- Code ---- */

enum instruction_set { SET_GLSL, SET_PRINTF, SET_DEBUG_INFO };

spv spirv_op(struct spirv_module *m, int op, spv type, int count, const uint32_t *operands);
void spirv_do(struct spirv_module *m, int op, int count, const uint32_t *operands);
spv spirv_extended(struct spirv_module *m, enum instruction_set set, uint32_t instruction, spv type,
                   int count, const uint32_t *operands);
void spirv_label(struct spirv_module *m, spv label);

/* An operation on two words. */
spv spirv_word_op(struct spirv_module *m, int op, spv x, spv y);

/* Declares the entry point, whose function is finished. Execution modes come after this. */
void spirv_entry(struct spirv_module *m, spv function, const char *name);

void spirv_finish(const struct spirv_module *m, struct text *out);

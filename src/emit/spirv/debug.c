/* What TILEC_DEBUG_INFO adds for a GPU's own tools: names and source lines; and where the target
 * takes non-semantic instructions, those for the lines, and for what `print` prints. */
#include "emit/spirv/emitter.h"

/* Of a source that is included; an instruction holds twice that. */
enum { MAX_TEXT_BYTES = 1 << 17 };

static bool is_wanted(const struct emitter *e) {
    return e->kernel->options.flags & TILEC_DEBUG_INFO;
}

static bool is_non_semantic(const struct emitter *e) {
    return is_wanted(e) && vulkan_has(e->target, VULKAN_NON_SEMANTIC);
}

void spirv_name(struct emitter *e, spv id, const char *name) {
    if (is_wanted(e)) spirv_write_text(e->m, SECTION_NAMES, SpvOpName, name, IDS(id));
}

void spirv_name_member(struct emitter *e, spv type, int member, const char *name) {
    if (is_wanted(e))
        spirv_write_text(e->m, SECTION_NAMES, SpvOpMemberName, name, IDS(type, (spv)member));
}

static spv string(struct spirv_module *m, const char *text) {
    spv id = spirv_id(m);
    spirv_write_text(m, SECTION_STRINGS, SpvOpString, text, IDS(id));
    return id;
}

static spv void_type(struct spirv_module *m) { return spirv_declare(m, SpvOpTypeVoid, 0, NO_IDS); }

static spv mark(struct spirv_module *m, uint32_t instruction, int count, const spv *operands) {
    return spirv_extended(m, SET_DEBUG_INFO, instruction, void_type(m), count, operands);
}

static spv describe(struct spirv_module *m, uint32_t instruction, int count, const spv *operands) {
    struct words *code = m->code;
    m->code = &m->sections[SECTION_DECLARATIONS];
    spv id = mark(m, instruction, count, operands);
    m->code = code;
    return id;
}

/* The library's kernels have no file that a tool could open, so the text goes along. */
static spv source_of(struct emitter *e, const struct source *source) {
    struct spirv_module *m = e->m;
    uint64_t key = (uintptr_t)source;
    spv *id = spirv_memo(m, IDS(MEMO_SOURCE, (uint32_t)key, (uint32_t)(key >> 32)));
    if (*id) return *id;
    spv operands[2] = {string(m, source->path)};
    if (!is_non_semantic(e)) return *id = operands[0];
    if (source->length <= MAX_TEXT_BYTES) operands[1] = string(m, source->text);
    return *id = describe(m, NonSemanticShaderDebugInfo100DebugSource, 1 + !!operands[1], operands);
}

void spirv_describe_entry(struct emitter *e) {
    enum { FORMAT_VERSION = 100, DWARF_VERSION = 4 };
    struct spirv_module *m = e->m;
    const struct place *place = e->kernel->place;
    spirv_name(e, e->entry, e->kernel->plan->name);
    if (!is_non_semantic(e) || !place) return;

    spv source = source_of(e, place->source), name = string(m, e->kernel->plan->name);
    spv none = spirv_word(m, 0), line = spirv_word(m, (spv)place->line);
    spv unit = describe(m, NonSemanticShaderDebugInfo100DebugCompilationUnit,
                        IDS(spirv_word(m, FORMAT_VERSION), spirv_word(m, DWARF_VERSION), source,
                            spirv_word(m, SpvSourceLanguageUnknown)));
    spv type = describe(m, NonSemanticShaderDebugInfo100DebugTypeFunction, IDS(none, void_type(m)));
    e->debug_scope = describe(m, NonSemanticShaderDebugInfo100DebugFunction,
                              IDS(name, type, source, line, none, unit, name, none, line));
    mark(m, NonSemanticShaderDebugInfo100DebugFunctionDefinition, IDS(e->debug_scope, e->entry));
}

/* A line lasts to the end of its block, so it is given again in each. */
void spirv_mark_place(struct emitter *e, const struct place *place) {
    struct spirv_module *m = e->m;
    if (!is_wanted(e) || !place || (place == e->place && m->label == e->marked_label)) return;
    spv source = source_of(e, place->source), line = (spv)place->line;
    spv column = (spv)place->column;
    if (e->debug_scope) {
        if (m->label != e->marked_label)
            mark(m, NonSemanticShaderDebugInfo100DebugScope, IDS(e->debug_scope));
        line = spirv_word(m, line), column = spirv_word(m, column);
        mark(m, NonSemanticShaderDebugInfo100DebugLine, IDS(source, line, line, column, column));
    } else {
        spirv_do(m, SpvOpLine, IDS(source, line, column));
    }
    e->place = place;
    e->marked_label = m->label;
}

/* ---- `print` ---- */

/* The label stays text. */
static spv format_of(struct spirv_module *m, const char *label, const char *conversion) {
    struct text format = {.arena = m->arena};
    text_puts(&format, "(group %u, thread %u) ");
    for (const char *at = label; *at; at++)
        text_append(&format, *at == '%' ? "%%" : at, 1 + (*at == '%'));
    text_printf(&format, ": %s\n", conversion);
    return string(m, format.data);
}

/* Turns a word of the log into what the returned conversion takes. Floats of 8 bits, and each half
 * of a value of 64, are shown as bits. */
static const char *convert_for_printing(struct emitter *e, tilec_type type, spv *word) {
    struct spirv_module *m = e->m;
    int bytes = elem_bytes(type);
    if (bytes == 8 || (bytes == 1 && elem_is_float(type))) return "0x%x";
    if (elem_is_signed(type))
        *word = spirv_op(m, SpvOpBitFieldSExtract, spirv_word_type(m),
                         IDS(*word, spirv_word(m, 0), spirv_word(m, 8 * (spv)bytes)));
    if (!elem_is_float(type)) return elem_is_signed(type) ? "%d" : "%u";

    spv f32 = spirv_plain_type(e, TILEC_F32);
    if (type == TILEC_F16) {
        spv two = spirv_declare(m, SpvOpTypeVector, 0, IDS(f32, 2));
        *word = spirv_extended(m, SET_GLSL, GLSLstd450UnpackHalf2x16, two, 1, word);
        *word = spirv_op(m, SpvOpCompositeExtract, f32, IDS(*word, 0));
    } else {
        if (bytes == 2) *word = spirv_word_op(m, SpvOpShiftLeftLogical, *word, spirv_word(m, 16));
        *word = spirv_op(m, SpvOpBitcast, f32, 1, word);
    }
    return "%g";
}

void spirv_print(struct emitter *e, const struct node *store, const spv *words) {
    struct spirv_module *m = e->m;
    if (!store->at.printed || !is_non_semantic(e)) return;
    const struct log_site *site = &e->kernel->plan->log_sites.items[store->at.printed - 1];
    for (int i = 0; i < type_count(store->args[2]->type); i++) {
        spv value = words[i];
        const char *conversion = convert_for_printing(e, site->type, &value);
        spirv_extended(m, SET_PRINTF, NonSemanticDebugPrintfDebugPrintf, void_type(m),
                       IDS(format_of(m, site->text, conversion), spirv_number(e, OP_GROUP),
                           spirv_number(e, OP_THREAD), value));
    }
}

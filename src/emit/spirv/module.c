#include "emit/spirv/module.h"

#include "base/bits.h"

#include <string.h>

enum { MAGIC = 0x07230203, MAX_INSTRUCTION_WORDS = 0xffff, MAX_ID = 0x3ffffe };

struct memo {
    struct memo *next;
    spv value;
    int count;
    const uint32_t *key;
};

spv *spirv_memo(struct spirv_module *m, int count, const uint32_t *key) {
    uint32_t hash = 0;
    for (int i = 0; i < count; i++) hash = (hash ^ key[i]) * 0x9e3779b1;
    struct memo **bucket = &m->memos[(hash >> 16) % COUNT_OF(m->memos)];
    size_t bytes = (size_t)count * sizeof *key;
    for (struct memo *memo = *bucket; memo; memo = memo->next)
        if (memo->count == count && memcmp(memo->key, key, bytes) == 0) return &memo->value;

    struct memo memo = {*bucket, 0, count, arena_copy(m->arena, key, 1, bytes)};
    *bucket = arena_copy(m->arena, &memo, 1, sizeof memo);
    return &(*bucket)->value;
}

static bool is_first_time(struct spirv_module *m, int count, const uint32_t *key) {
    return !(*spirv_memo(m, count, key))++;
}

void spirv_append(struct spirv_module *m, struct words *to, int count, const uint32_t *words) {
    for (int i = 0; i < count; i++) LIST_PUSH(m->arena, to->list, words[i]);
}

/* The first byte goes in the lowest bits, and at least one 0 follows the last. */
static void append_text(struct spirv_module *m, struct words *to, const char *text) {
    size_t length = strlen(text);
    for (size_t at = 0; at <= length; at += 4) {
        uint32_t word = 0;
        for (size_t i = 0; i < 4 && at + i < length; i++)
            word |= (uint32_t)(unsigned char)text[at + i] << 8 * i;
        spirv_append(m, to, 1, &word);
    }
}

/* ---- Capabilities and extensions ---- */

struct extension {
    uint32_t key;
    const char *name;
    int core_minor;
};

static void need_extension(struct spirv_module *m, const char *name) {
    struct words key = {0};
    spirv_append(m, &key, IDS(SpvOpExtension));
    append_text(m, &key, name);
    if (is_first_time(m, key.list.count, key.list.items))
        spirv_write_text(m, SECTION_EXTENSIONS, SpvOpExtension, name, NO_IDS);
}

static void need_extension_of(struct spirv_module *m, uint32_t key, int count,
                              const struct extension *table) {
    for (int i = 0; i < count; i++)
        if (table[i].key == key && m->minor < table[i].core_minor) need_extension(m, table[i].name);
}

void spirv_need(struct spirv_module *m, uint32_t capability) {
    static const struct extension extensions[] = {SPIRV_CAPABILITY_EXTENSIONS};
    if (!is_first_time(m, IDS(SpvOpCapability, capability))) return;
    spirv_write(m, &m->sections[SECTION_CAPABILITIES], SpvOpCapability, IDS(capability));
    need_extension_of(m, capability, COUNT_OF(extensions), extensions);
}

static void enable_instruction(struct spirv_module *m, uint32_t op) {
    static const uint32_t enabling[][2] = {SPIRV_ENABLING_CAPABILITIES};
    static const struct extension extensions[] = {SPIRV_INSTRUCTION_EXTENSIONS};
    if (!is_first_time(m, IDS(SpvOpNop, op))) return;
    for (int i = 0; i < COUNT_OF(enabling); i++)
        if (enabling[i][0] == op) spirv_need(m, enabling[i][1]);
    need_extension_of(m, op, COUNT_OF(extensions), extensions);
}

/* ---- Instructions ---- */

/* `type` and `result` are left out where they are 0. */
static spv write_whole(struct spirv_module *m, struct words *to, int op, spv type, spv result,
                       int count, const uint32_t *operands) {
    int length = 1 + !!type + !!result + count;
    if (length > MAX_INSTRUCTION_WORDS || m->last_id > MAX_ID)
        fail(m->arena->job, TILEC_TOO_LARGE, NULL,
             "the kernel passes SPIR-V's limit of %d words in an instruction, or of %d values",
             MAX_INSTRUCTION_WORDS, MAX_ID);
    enable_instruction(m, (uint32_t)op);
    spirv_append(m, to, IDS((uint32_t)length << 16 | (uint32_t)op));
    spirv_append(m, to, !!type, &type);
    spirv_append(m, to, !!result, &result);
    spirv_append(m, to, count, operands);
    return result;
}

void spirv_write(struct spirv_module *m, struct words *to, int op, int count,
                 const uint32_t *operands) {
    write_whole(m, to, op, 0, 0, count, operands);
}

void spirv_write_text(struct spirv_module *m, enum section section, int op, const char *text,
                      int count, const uint32_t *operands) {
    struct words all = {0};
    spirv_append(m, &all, count, operands);
    append_text(m, &all, text);
    spirv_write(m, &m->sections[section], op, all.list.count, all.list.items);
}

/* ---- Declarations ---- */

spv spirv_declare_new(struct spirv_module *m, int op, spv type, int count,
                      const uint32_t *operands) {
    return write_whole(m, &m->sections[SECTION_DECLARATIONS], op, type, spirv_id(m), count,
                       operands);
}

spv spirv_declare(struct spirv_module *m, int op, spv type, int count, const uint32_t *operands) {
    uint32_t nearby[8];
    uint32_t *key = count + 2 <= COUNT_OF(nearby) ? nearby : NEW_ARRAY(m->arena, spv, count + 2);
    key[0] = (uint32_t)op, key[1] = type;
    for (int i = 0; i < count; i++) key[i + 2] = operands[i];
    spv *id = spirv_memo(m, count + 2, key);
    if (!*id) *id = spirv_declare_new(m, op, type, count, operands);
    return *id;
}

spv spirv_bool_type(struct spirv_module *m) { return spirv_declare(m, SpvOpTypeBool, 0, NO_IDS); }
spv spirv_word_type(struct spirv_module *m) {
    return spirv_declare(m, SpvOpTypeInt, 0, IDS(32, 0));
}

spv spirv_words_type(struct spirv_module *m, int count) {
    spv word = spirv_word_type(m);
    return count == 1 ? word : spirv_declare(m, SpvOpTypeVector, 0, IDS(word, (uint32_t)count));
}

spv spirv_pointer_type(struct spirv_module *m, uint32_t storage, spv type) {
    return spirv_declare(m, SpvOpTypePointer, 0, IDS(storage, type));
}

spv spirv_word(struct spirv_module *m, uint32_t value) {
    return spirv_declare(m, SpvOpConstant, spirv_word_type(m), IDS(value));
}

/* Before version 1.4 an entry point lists only its inputs. */
spv spirv_global(struct spirv_module *m, uint32_t storage, spv type) {
    spv id =
        spirv_declare_new(m, SpvOpVariable, spirv_pointer_type(m, storage, type), IDS(storage));
    if (m->minor >= 4 || storage == SpvStorageClassInput) spirv_append(m, &m->interface, 1, &id);
    return id;
}

void spirv_decorate(struct spirv_module *m, int count, const uint32_t *operands) {
    spirv_write(m, &m->sections[SECTION_DECORATIONS], SpvOpDecorate, count, operands);
}

void spirv_decorate_member(struct spirv_module *m, int count, const uint32_t *operands) {
    spirv_write(m, &m->sections[SECTION_DECORATIONS], SpvOpMemberDecorate, count, operands);
}

static spv import_set(struct spirv_module *m, enum instruction_set set) {
    static const char *const names[] = {[SET_GLSL] = "GLSL.std.450",
                                        [SET_PRINTF] = "NonSemantic.DebugPrintf",
                                        [SET_DEBUG_INFO] = "NonSemantic.Shader.DebugInfo.100"};
    spv *id = spirv_memo(m, IDS(SpvOpExtInstImport, set));
    if (*id) return *id;
    if (set != SET_GLSL && m->minor < 6) need_extension(m, "SPV_KHR_non_semantic_info");
    *id = spirv_id(m);
    spirv_write_text(m, SECTION_IMPORTS, SpvOpExtInstImport, names[set], IDS(*id));
    return *id;
}

/* ---- Code ---- */

spv spirv_op(struct spirv_module *m, int op, spv type, int count, const uint32_t *operands) {
    return write_whole(m, m->code, op, type, spirv_id(m), count, operands);
}

void spirv_do(struct spirv_module *m, int op, int count, const uint32_t *operands) {
    spirv_write(m, m->code, op, count, operands);
}

spv spirv_extended(struct spirv_module *m, enum instruction_set set, uint32_t instruction, spv type,
                   int count, const uint32_t *operands) {
    struct words all = {0};
    spirv_append(m, &all, IDS(import_set(m, set), instruction));
    spirv_append(m, &all, count, operands);
    return spirv_op(m, SpvOpExtInst, type, all.list.count, all.list.items);
}

void spirv_label(struct spirv_module *m, spv label) {
    spirv_do(m, SpvOpLabel, IDS(label));
    m->label = label;
}

spv spirv_word_op(struct spirv_module *m, int op, spv x, spv y) {
    return spirv_op(m, op, spirv_word_type(m), IDS(x, y));
}

/* ---- The whole ---- */

void spirv_entry(struct spirv_module *m, spv function, const char *name) {
    struct words *section = &m->sections[SECTION_ENTRY], all = {0};
    spirv_need(m, SpvCapabilityShader);
    spirv_need(m, SpvCapabilityPhysicalStorageBufferAddresses);
    spirv_need(m, SpvCapabilityVulkanMemoryModel);
    spirv_write(m, section, SpvOpMemoryModel,
                IDS(SpvAddressingModelPhysicalStorageBuffer64, SpvMemoryModelVulkan));
    spirv_append(m, &all, IDS(SpvExecutionModelGLCompute, function));
    append_text(m, &all, name);
    spirv_append(m, &all, m->interface.list.count, m->interface.list.items);
    spirv_write(m, section, SpvOpEntryPoint, all.list.count, all.list.items);
}

void spirv_finish(const struct spirv_module *m, struct text *out) {
    uint32_t header[] = {MAGIC, 1 << 16 | (uint32_t)m->minor << 8, 0, m->last_id + 1, 0};
    text_append(out, (const char *)header, sizeof header);
    for (const struct words *words = m->sections; words < m->sections + SECTION_COUNT; words++)
        if (words->list.count)
            text_append(out, (const char *)words->list.items, 4 * (size_t)words->list.count);
}

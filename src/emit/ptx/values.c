/* Lines, registers, and how values lie in them. */
#include "emit/ptx/printer.h"

#include <inttypes.h>

static const struct {
    const char *type, *prefix;
} banks[] = {{"pred", "%p"}, {"b16", "%h"}, {"b32", "%r"}, {"b64", "%d"}};

/* ---- Lines ---- */

static void indent(struct text *out, int depth) {
    for (int i = 0; i < depth; i++) text_append(out, "    ", 4);
}

PRINTF_LIKE(3, 0)
static void print_line(struct text *out, int depth, const char *format, va_list args) {
    indent(out, depth);
    text_vprintf(out, format, args);
    text_append(out, ";\n", 2);
}

void ptx_line(struct printer *p, const char *format, ...) {
    va_list args;
    va_start(args, format);
    print_line(&p->body, p->depth, format, args);
    va_end(args);
}

void ptx_prologue_line(struct printer *p, const char *format, ...) {
    va_list args;
    va_start(args, format);
    print_line(&p->prologue, 1, format, args);
    va_end(args);
}

void ptx_label(struct printer *p, const char *word, const struct node *node) {
    indent(&p->body, p->depth);
    text_printf(&p->body, "$%s%d:\n", word, node->id);
}

/* ---- Registers ---- */

const char *ptx_register(struct printer *p, enum bank bank) {
    return arena_printf(p->arena, "%s%d", banks[bank].prefix, p->registers[bank]++);
}

void ptx_declare_registers(const struct printer *p, struct text *out) {
    for (int i = 0; i < BANK_COUNT; i++)
        if (p->registers[i])
            text_printf(out, "    .reg .%s %s<%d>;\n", banks[i].type, banks[i].prefix,
                        p->registers[i]);
}

static enum bank bank_of(struct type type) {
    if (type.elem == TILEC_BOOL) return PREDICATES;
    return type_bytes(type) <= 2 ? HALVES : elem_bytes(type.elem) == 8 ? DOUBLE_WORDS : WORDS;
}

int ptx_part_count(struct type type) {
    return max_int(1, type_bytes(type) / max_int(4, elem_bytes(type.elem)));
}

const char *ptx_part_type(struct type type) { return banks[bank_of(type)].type; }

const char *ptx_number_type(tilec_type type) {
    static const char *const names[ELEM_COUNT] = {
        [TILEC_BOOL] = "pred",   [TILEC_I8] = "s8",       [TILEC_U8] = "u8",
        [TILEC_I16] = "s16",     [TILEC_U16] = "u16",     [TILEC_I32] = "s32",
        [TILEC_U32] = "u32",     [TILEC_I64] = "s64",     [TILEC_U64] = "u64",
        [TILEC_F8E4M3] = "e4m3", [TILEC_F8E5M2] = "e5m2", [TILEC_F16] = "f16",
        [TILEC_BF16] = "bf16",   [TILEC_F32] = "f32",     [TILEC_F64] = "f64"};
    return names[type];
}

/* ---- Values ---- */

static const char **new_parts(struct printer *p, const struct node *node) {
    return p->values[node->id].parts =
               NEW_ARRAY(p->arena, const char *, ptx_part_count(node->type));
}

const char *ptx_define(struct printer *p, const struct node *node) {
    struct value *value = &p->values[node->id];
    if (value->reserved) return (value->parts = value->reserved)[0];
    const char **parts = new_parts(p, node);
    for (int i = 0; i < ptx_part_count(node->type); i++)
        parts[i] = ptx_register(p, bank_of(node->type));
    return parts[0];
}

void ptx_rename(struct printer *p, const struct node *node, const char *name) {
    new_parts(p, node)[0] = name;
}

/* Few instructions take a literal for a predicate or a narrow float. */
static void define_constant(struct printer *p, const struct node *node) {
    tilec_type type = node->type.elem;
    uint64_t bits = node->at.imm;
    if (elem_bytes(type) < 4)
        ptx_prologue_line(p, "mov.%s %s, %" PRIu64, ptx_part_type(node->type), ptx_define(p, node),
                          bits);
    else if (type == TILEC_F32)
        ptx_rename(p, node, arena_printf(p->arena, "0f%08" PRIX64, bits));
    else if (type == TILEC_F64)
        ptx_rename(p, node, arena_printf(p->arena, "0d%016" PRIX64, bits));
    else if (type == TILEC_I32 || bits <= INT32_MAX)
        ptx_rename(p, node, arena_printf(p->arena, "%" PRId64, number_to_integer(type, bits)));
    else
        ptx_rename(p, node, arena_printf(p->arena, "0x%" PRIx64, bits));
}

static void define_param(struct printer *p, const struct node *node) {
    bool is_bool = node->type.elem == TILEC_BOOL;
    const char *result = ptx_define(p, node), *loaded = is_bool ? ptx_register(p, HALVES) : result;
    ptx_prologue_line(p, "ld.param.u%d %s, [param%d]", 8 * type_bytes(node->type), loaded,
                      (int)node->at.imm);
    if (is_bool) ptx_prologue_line(p, "setp.ne.u16 %s, %s, 0", result, loaded);
}

const char **ptx_parts(struct printer *p, const struct node *node) {
    if (!p->values[node->id].parts)
        (node->op == OP_CONST ? define_constant : define_param)(p, node);
    return p->values[node->id].parts;
}

const char *ptx_list(struct printer *p, const struct node *node) {
    const char **parts = ptx_parts(p, node);
    struct text list = {.arena = p->arena};
    for (int i = 0; i < ptx_part_count(node->type); i++) {
        text_puts(&list, i ? ", " : "{");
        text_puts(&list, parts[i]);
    }
    text_puts(&list, "}");
    return list.data;
}

void ptx_move(struct printer *p, const struct node *to, const struct node *from) {
    const char **targets = ptx_parts(p, to), **sources = ptx_parts(p, from);
    for (int i = 0; i < ptx_part_count(to->type); i++)
        if (targets[i] != sources[i])
            ptx_line(p, "mov.%s %s, %s", ptx_part_type(to->type), targets[i], sources[i]);
}

/* ---- Vectors ---- */

static int elements_in_part(struct type type) { return type_count(type) / ptx_part_count(type); }

static bool is_converted_pair(const struct printer *p, const struct node *vector, int first) {
    tilec_type type = vector->type.elem;
    return p->architecture >= 80 && (type == TILEC_F16 || type == TILEC_BF16) &&
           vector->args[first]->op == OP_CAST && vector->args[first + 1]->op == OP_CAST;
}

static bool is_part_of_another(const struct node *vector, int first) {
    int count = elements_in_part(vector->type);
    struct node *const *elements = vector->args + first;
    for (int i = 0; i < count; i++)
        if (elements[i]->op != OP_EXTRACT || elements[i]->args[0] != elements[0]->args[0] ||
            elements[i]->at.imm != elements[0]->at.imm + (uint64_t)i)
            return false;
    return elements_in_part(elements[0]->args[0]->type) == count &&
           elements[0]->at.imm % (uint64_t)count == 0;
}

bool ptx_is_made_whole(const struct printer *p, const struct node *vector, int index) {
    int first = index - index % elements_in_part(vector->type);
    return is_converted_pair(p, vector, first) || is_part_of_another(vector, first);
}

/* The register that holds what an EXTRACT takes. */
static const char *part_around(struct printer *p, const struct node *extract) {
    const struct node *vector = extract->args[0];
    return ptx_parts(p, vector)[(int)extract->at.imm / elements_in_part(vector->type)];
}

/* The 16 bits of a VECTOR that start with this element. */
static const char *pack_half(struct printer *p, const struct node *vector, int first) {
    const char *low = ptx_operand(p, vector, first);
    if (elem_bytes(vector->type.elem) == 2) return low;
    const char *byte = ptx_register(p, HALVES), *half = ptx_register(p, HALVES);
    ptx_line(p, "and.b16 %s, %s, 255", byte, low);
    ptx_line(p, "mad.lo.u16 %s, %s, 256, %s", half, ptx_operand(p, vector, first + 1), byte);
    return half;
}

/* If two elements of f16 are widened from neighbouring 8-bit floats, the EXTRACT of the first. */
static const struct node *widened_neighbours(struct node *const elements[2]) {
    const struct node *bytes[2];
    for (int i = 0; i < 2; i++) {
        const struct node *wide = elements[i]->args[0];
        if (wide->op != OP_CAST || wide->args[0]->op != OP_EXTRACT) return NULL;
        bytes[i] = wide->args[0];
    }
    bool suits = elements[0]->type.elem == TILEC_F16 && elem_is_float(bytes[0]->type.elem) &&
                 elem_bytes(bytes[0]->type.elem) == 1;
    return suits && bytes[0]->args[0] == bytes[1]->args[0] && bytes[0]->at.imm % 2 == 0 &&
                   bytes[1]->at.imm == bytes[0]->at.imm + 1
               ? bytes[0]
               : NULL;
}

static void convert_pair(struct printer *p, const char *part, struct node *const elements[2]) {
    const struct node *byte = widened_neighbours(elements);
    if (byte) {
        const char *half = part_around(p, byte), *word = half;
        bool low = byte->at.imm % 4 == 0;
        if (bank_of(byte->args[0]->type) != HALVES) {
            half = ptx_register(p, HALVES);
            ptx_line(p, "mov.b32 {%s, %s}, %s", low ? half : "_", low ? "_" : half, word);
        }
        ptx_line(p, "cvt.rn.f16x2.%sx2 %s, %s", ptx_number_type(byte->type.elem), part, half);
        return;
    }
    const char *low = ptx_operand(p, elements[0], 0), *high = ptx_operand(p, elements[1], 0);
    ptx_line(p, "cvt.rn.%sx2.f32 %s, %s, %s", ptx_number_type(elements[0]->type.elem), part, high,
             low);
}

/* Always a register, since matrix instructions take no literals. */
static const char *pack_part(struct printer *p, const struct node *vector, int first) {
    int count = elements_in_part(vector->type);
    struct node *const *elements = vector->args + first;
    if (is_part_of_another(vector, first)) return part_around(p, elements[0]);
    if (bank_of(vector->type) == HALVES) return pack_half(p, vector, first);
    if (count == 1 && elements[0]->op != OP_CONST) return ptx_operand(p, vector, first);

    const char *part = ptx_register(p, bank_of(vector->type));
    if (count == 1) {
        ptx_line(p, "mov.%s %s, %s", ptx_part_type(vector->type), part,
                 ptx_operand(p, vector, first));
    } else if (is_converted_pair(p, vector, first)) {
        convert_pair(p, part, elements);
    } else {
        const char *low = pack_half(p, vector, first);
        ptx_line(p, "mov.b32 %s, {%s, %s}", part, low, pack_half(p, vector, first + count / 2));
    }
    return part;
}

void ptx_vector(struct printer *p, const struct node *node) {
    const char **parts = new_parts(p, node);
    for (int i = 0; i < ptx_part_count(node->type); i++)
        parts[i] = pack_part(p, node, i * elements_in_part(node->type));
}

void ptx_extract(struct printer *p, const struct node *node) {
    struct type vector = node->args[0]->type;
    const char *name = part_around(p, node);
    int byte = (int)node->at.imm % elements_in_part(vector) * elem_bytes(vector.elem);
    if (bank_of(vector) != bank_of(node->type)) {
        const char *half = ptx_register(p, HALVES);
        ptx_line(p, "mov.b32 {%s, %s}, %s", byte < 2 ? half : "_", byte < 2 ? "_" : half, name);
        name = half;
    }
    if (byte % 2)
        ptx_line(p, "shr.u16 %s, %s, 8", ptx_define(p, node), name);
    else
        ptx_rename(p, node, name);
}

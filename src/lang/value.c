/* Values, the conversions that need no cast, and the rules for shapes. */
#include "lang/generator.h"

#include <inttypes.h>

struct value value_of_literal(struct generator *g, struct literal literal) {
    return (struct value){VALUE_LITERAL,
                          .literal = arena_copy(gen_arena(g), &literal, 1, sizeof literal)};
}

struct value value_of_bool(struct generator *g, bool truth) {
    return value_of_node(ir_bool(&g->b, truth), STAGE_COMPILE);
}

/* ---- Messages ---- */

const char *shape_text(struct generator *g, struct type shape) {
    struct text text = {.arena = gen_arena(g)};
    text_puts(&text, "[");
    for (int axis = 0; axis < shape.rank; axis++)
        text_printf(&text, "%s%d", axis ? ", " : "", type_extent(shape, axis));
    text_puts(&text, "]");
    return text.data;
}

const char *value_text(struct generator *g, struct value value) {
    struct arena *arena = gen_arena(g);
    char number[NUMBER_TEXT_BYTES];
    switch (value.kind) {
    case VALUE_NODE: return type_text(arena, value.node->type);
    case VALUE_LITERAL:
        return arena_printf(arena, "the %sliteral %s", value.literal->real ? "float " : "",
                            literal_format(number, value.literal));
    case VALUE_TYPE: return arena_printf(arena, "the type %s", tilec_type_name(value.type));
    case VALUE_TENSOR:
        return arena_printf(arena, "the tensor '%s'", g->kernel->tensors.items[value.tensor].name);
    case VALUE_SHARED: return arena_printf(arena, "the shared array '%s'", value.shared->name);
    case VALUE_TABLE: return table_text(g, value.table);
    case VALUE_NONE:
        return value.text ? arena_printf(arena, "'%s', which is left out", value.text) : "none";
    case VALUE_TEXT: return "a string";
    case VALUE_MEMBER:
        return arena_printf(arena, "%s.%s", value.member.of->function.name,
                            value.member.of->members.items[value.member.index]);
    case VALUE_FUNCTION: return arena_printf(arena, "the function '%s'", value.callee.name);
    case VALUE_UNBOUND:
    case VALUE_RESULTS: break; /* gen_expression gives neither */
    }
    return "no value";
}

void value_refuse(struct generator *g, struct value value, const char *what, const char *wanted) {
    gen_fail(g, value.place, "%s must be %s, but is %s", what, wanted, value_text(g, value));
}

/* ---- Element types ---- */

bool elem_holds(tilec_type wide, tilec_type narrow) {
    if (wide == narrow) return true;
    if (elem_bytes(wide) <= elem_bytes(narrow)) return false;
    if (elem_is_float(narrow)) return elem_is_float(wide);
    return elem_is_integer(narrow) && elem_is_integer(wide) &&
           (elem_is_signed(wide) || !elem_is_signed(narrow));
}

tilec_type elem_join(tilec_type a, tilec_type b) {
    if (elem_holds(a, b)) return a;
    if (elem_holds(b, a)) return b;
    for (tilec_type type = TILEC_I8; type <= TILEC_F64; type++)
        if (elem_holds(type, a) && elem_holds(type, b)) return type;
    return TILEC_NO_TYPE;
}

/* ---- Conversions ---- */

static struct node *literal_as(struct generator *g, struct value value, tilec_type type) {
    uint64_t bits;
    if (literal_convert(value.literal, type, &bits)) {
        warn_of_conversion(g, value, type, bits);
        return ir_const(&g->b, type, bits);
    }
    const char *text = value_text(g, value), *name = tilec_type_name(type);
    if (type == TILEC_BOOL) gen_fail(g, value.place, "%s meets bool; write true or false", text);
    if (value.literal->real && !elem_is_float(type))
        gen_fail(g, value.place, "%s meets the integer type %s; convert one side", text, name);
    gen_fail(g, value.place, "%s does not fit %s", text, name);
}

struct node *value_node(struct generator *g, struct value value, const char *what) {
    if (value.kind == VALUE_LITERAL)
        return literal_as(g, value, value.literal->real ? TILEC_F32 : TILEC_I32);
    if (value.kind != VALUE_NODE) value_refuse(g, value, what, "a scalar or a tile");
    return value.node;
}

struct node *value_as(struct generator *g, struct value value, tilec_type type, const char *what) {
    if (value.kind == VALUE_LITERAL) return literal_as(g, value, type);
    struct node *node = value_node(g, value, what);
    if (elem_holds(type, node->type.elem)) return ir_cast(&g->b, type, node);
    const char *name = tilec_type_name(type);
    gen_fail(g, value.place, "%s must be %s, but is %s; %s", what, name, value_text(g, value),
             type == TILEC_BOOL ? "compare it with something"
                                : arena_printf(gen_arena(g), "convert it with %s(...)", name));
}

struct value value_scalar(struct generator *g, struct value value, const char *what) {
    if (value.kind == VALUE_LITERAL) return value;
    if (value.kind != VALUE_NODE || type_bits(value.node->type))
        value_refuse(g, value, what, "a scalar");
    value.node = ir_reshape(&g->b, value.node, scalar_type(TILEC_NO_TYPE));
    return value;
}

struct node *value_tile(struct generator *g, struct value value, const char *what) {
    if (value.kind != VALUE_NODE || !value.node->type.rank) value_refuse(g, value, what, "a tile");
    return value.node;
}

tilec_type value_type(struct generator *g, struct value value, const char *what) {
    if (value.kind != VALUE_TYPE) value_refuse(g, value, what, "a type");
    return value.type;
}

const struct tensor *value_array(const struct generator *g, struct value value) {
    if (value.kind == VALUE_TENSOR) return &g->kernel->tensors.items[value.tensor];
    if (value.kind == VALUE_TABLE) return &value.table->array;
    return value.kind == VALUE_SHARED ? value.shared : NULL;
}

int value_member(struct generator *g, struct value value, const struct definition *enumeration,
                 const char *what) {
    if (value.kind != VALUE_MEMBER || value.member.of != enumeration)
        value_refuse(g, value, what,
                     arena_printf(gen_arena(g), "a member of %s, such as %s",
                                  enumeration->function.name,
                                  value_text(g, value_of_member(enumeration, 0))));
    return value.member.index;
}

/* ---- Compile-time values ---- */

void value_require_stage(struct generator *g, struct value value, enum stage stage,
                         const char *what) {
    static const char *const reasons[] = {
        [STAGE_EXTENTS] = "depends on an extent; give it a name with 'const' first",
        [STAGE_LAUNCH] = "depends on a scalar parameter that is not 'const'",
        [STAGE_RUN] = "is known only at run time",
    };
    if (value.stage <= stage) return;
    gen_fail(g, value.place, "%s must be known %s, but this %s %s", what,
             stage == STAGE_LAUNCH ? "to the host at launch" : "at compile time",
             value_text(g, value), reasons[value.stage]);
}

bool value_truth(struct value value) { return ir_equals(value.node, true); }

int64_t value_integer(struct generator *g, struct value value, const char *what) {
    tilec_type type = value.kind == VALUE_LITERAL ? literal_widest(value.literal)
                      : value.kind == VALUE_NODE  ? value.node->type.elem
                                                  : TILEC_NO_TYPE;
    if (!elem_is_integer(type)) value_refuse(g, value, what, "an integer");
    value_require_stage(g, value, STAGE_COMPILE, what);
    uint64_t bits = 0;
    ir_is_constant(value_as(g, value, type, what), &bits);
    if (type == TILEC_U64 && bits > INT64_MAX)
        gen_fail(g, value.place, "%s is too large: %" PRIu64, what, bits);
    return (int64_t)number_cast(TILEC_I64, type, bits);
}

int value_axis(struct generator *g, struct value value, struct type tile) {
    int64_t axis = value_integer(g, value, "the axis");
    if (axis < -tile.rank || axis >= tile.rank)
        gen_fail(g, value.place, "%s has no axis %" PRId64, type_text(gen_arena(g), tile), axis);
    return (int)(axis < 0 ? axis + tile.rank : axis);
}

/* ---- Shapes ---- */

void shape_check_size(struct generator *g, struct type shape, const struct place *place) {
    if (type_bits(shape) <= MAX_TILE_BITS) return;
    error_at(TILEC_TOO_LARGE, place, "a tile of shape %s is larger than the limit of %d elements%s",
             shape_text(g, shape), 1 << MAX_TILE_BITS,
             type_has_padding(shape) ? ", in which each extent counts as a power of two" : "");
    gen_exit(g, TILEC_TOO_LARGE);
}

void shape_add_axis(struct generator *g, struct type *shape, int64_t length,
                    const struct place *place) {
    if (shape->rank == MAX_RANK) gen_fail(g, place, "a tile has at most %d axes", MAX_RANK);
    if (length < 1) gen_fail(g, place, "a tile's extent must be positive, but is %" PRId64, length);
    bool is_odd = !is_power_of_two((uint64_t)length);
    if (length > (is_odd ? MAX_ODD_EXTENT : 1 << MAX_TILE_BITS)) {
        error_at(TILEC_TOO_LARGE, place,
                 "a tile of extent %" PRId64 " is larger than the limit of %d elements%s", length,
                 is_odd ? MAX_ODD_EXTENT : 1 << MAX_TILE_BITS,
                 is_odd ? " for one that is no power of two" : "");
        gen_exit(g, TILEC_TOO_LARGE);
    }
    shape->rank++;
    *shape = type_resized(*shape, shape->rank - 1, (int)length);
    shape_check_size(g, *shape, place);
}

void shape_add_extent(struct generator *g, struct type *shape, struct value extent) {
    shape_add_axis(g, shape, value_integer(g, extent, "a tile's extent"), extent.place);
}

struct type shape_resized(struct generator *g, struct type shape, int axis, int64_t length,
                          const struct place *place) {
    struct type resized = {.elem = shape.elem};
    for (int i = 0; i < shape.rank; i++)
        shape_add_axis(g, &resized, i == axis ? length : type_length(shape, i), place);
    return resized;
}

bool shape_join(struct type a, struct type b, struct type *joined) {
    struct type longer = a.rank >= b.rank ? a : b;
    struct type other = type_placed(a.rank >= b.rank ? b : a, longer.rank, longer.rank);
    for (int axis = 0; axis < longer.rank; axis++) {
        if (!longer.bits[axis]) longer = type_resized(longer, axis, type_length(other, axis));
        if (other.bits[axis] && type_length(other, axis) != type_length(longer, axis)) return false;
    }
    *joined = longer;
    return true;
}

bool shape_stretches(struct type from, struct type to) {
    struct type joined;
    return shape_join(from, to, &joined) && same_shape(joined, to);
}

struct type shape_trimmed(struct type shape, int rank) {
    while (shape.rank > rank && !shape.bits[0])
        shape = type_placed(shape, shape.rank - 1, shape.rank - 1);
    return shape;
}

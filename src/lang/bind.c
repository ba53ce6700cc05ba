/* Matches a caller's arguments to a signature. This runs at every launch, so it works on the syntax
 * tree as it is, and formats nothing until something is wrong. */
#include "lang/syntax.h"

#include <inttypes.h>
#include <string.h>

enum {
    SAMPLE_EXTENT = 128,
    SAMPLE_INTEGER = 32, /* serves as a tile's size, a count or a divisor of the extents */
};

/* A type parameter or the name of an extent. */
struct bound {
    enum { UNBOUND, BY_NAME, BY_TENSOR } how;
    int tensor, axis;
    int64_t value;
};

struct binder {
    const struct signature *signature;
    const struct kernel_syntax *syntax;
    enum bind_mode mode;
    struct binding *binding;
    const tilec_arg *given[MAX_PARAMETERS];
    struct bound types[MAX_TYPE_PARAMS], *extents;
};

PRINTF_LIKE(2, 3) static tilec_status refuse(const struct binder *b, const char *format, ...) {
    va_list args;
    va_start(args, format);
    error_vset(TILEC_INVALID_ARGUMENT, format, args);
    va_end(args);
    return error_set(TILEC_INVALID_ARGUMENT, "%s: %s", b->signature->name, tilec_error());
}

#define ADD_TO_MESSAGE(format, ...)                                                                \
    error_set(TILEC_INVALID_ARGUMENT, "%s" format, tilec_error(), __VA_ARGS__)

static const char *parameter_name(const struct binder *b, int index) {
    return b->signature->parameters[index].name;
}
static const char *type_parameter_name(const struct binder *b, int index) {
    return slot_name(&b->syntax->function, index);
}
static const char *extent_name(const struct binder *b, int name) {
    return slot_name(&b->syntax->function, extent_slot(b->syntax, name));
}

static tilec_status refuse_kind(const struct binder *b, const char *name, const char *wanted,
                                const tilec_arg *arg) {
    static const char *const kinds[] = {
        [0] = "an argument of no known kind", [TILEC_ARG_TENSOR] = "a tensor",
        [TILEC_ARG_INTEGER] = "an integer",   [TILEC_ARG_UNSIGNED] = "an integer",
        [TILEC_ARG_REAL] = "a float",         [TILEC_ARG_TYPE] = "a type",
    };
    const char *kind = kinds[(unsigned)arg->kind <= TILEC_ARG_TYPE ? arg->kind : 0];
    return refuse(b, "'%s' must be %s, but is given %s", name, wanted, kind);
}

static bool is_type(tilec_type type) { return type >= TILEC_BOOL && type <= TILEC_F64; }
static bool is_extent(int64_t value) { return value >= 0 && value <= INT32_MAX; }

/* ---- Sorting the arguments ---- */

static tilec_status take_integer(const struct binder *b, const tilec_arg *arg, int64_t *value) {
    if (arg->kind != TILEC_ARG_INTEGER && arg->kind != TILEC_ARG_UNSIGNED)
        return refuse_kind(b, arg->name, "an integer", arg);
    if (arg->kind == TILEC_ARG_UNSIGNED && arg->value.unsigned_integer > INT64_MAX)
        return refuse(b, "'%s' is too large: %" PRIu64, arg->name, arg->value.unsigned_integer);
    *value = arg->value.integer;
    return TILEC_OK;
}

static tilec_status refuse_twice(const struct binder *b, const char *name) {
    return refuse(b, "'%s' is given twice", name);
}

static tilec_status take_type(struct binder *b, struct bound *type, const tilec_arg *arg) {
    if (type->how) return refuse_twice(b, arg->name);
    if (arg->kind != TILEC_ARG_TYPE) return refuse_kind(b, arg->name, "a type", arg);
    if (!is_type(arg->value.type)) return refuse(b, "'%s' is given no valid type", arg->name);
    *type = (struct bound){.how = BY_NAME, .value = arg->value.type};
    return TILEC_OK;
}

static tilec_status take_extent(struct binder *b, struct bound *extent, const tilec_arg *arg) {
    if (extent->how) return refuse_twice(b, arg->name);
    extent->how = BY_NAME;
    TRY(take_integer(b, arg, &extent->value));
    if (is_extent(extent->value)) return TILEC_OK;
    return refuse(b, "an extent is from 0 to 2^31 - 1, but %s is given as %" PRId64, arg->name,
                  extent->value);
}

static tilec_status take_tune(struct binder *b, struct chosen *tune, const tilec_arg *arg) {
    if (tune->given) return refuse_twice(b, arg->name);
    tune->given = true;
    return take_integer(b, arg, &tune->value);
}

/* The index-th of the names that an argument may have, or NULL past the last. */
static const char *argument_name(const struct kernel_syntax *syntax, int index) {
    int slots = extent_slot(syntax, syntax->extent_count);
    if (index < slots) return slot_name(&syntax->function, index);
    return index - slots < syntax->tunes.count ? syntax->tunes.items[index - slots]->text : NULL;
}

static int count_names(const struct kernel_syntax *syntax, int kind) {
    return kind == NAME_TYPE        ? syntax->type_count
           : kind == NAME_PARAMETER ? syntax->parameters.count
           : kind == NAME_EXTENT    ? syntax->extent_count
                                    : syntax->tunes.count;
}

struct meaning lang_find_name(const struct signature *signature, const char *name) {
    const struct kernel_syntax *syntax = signature->syntax;
    for (int kind = NAME_TYPE, next = 0; kind <= NAME_TUNE; kind++) {
        for (int i = 0, count = count_names(syntax, kind); i < count; i++) {
            const char *own = argument_name(syntax, next++);
            if (*own == *name && strcmp(own, name) == 0) return (struct meaning){kind, i};
        }
    }
    return (struct meaning){NAME_UNKNOWN, 0};
}

const char *lang_name(const struct signature *signature, struct meaning meaning) {
    const struct kernel_syntax *syntax = signature->syntax;
    int index = meaning.index;
    for (int kind = NAME_TYPE; kind < (int)meaning.kind; kind++) index += count_names(syntax, kind);
    return argument_name(syntax, index);
}

static tilec_status refuse_name(const struct binder *b, const char *name) {
    const char *own;
    refuse(b, "there is no argument '%s'", name);
    for (int i = 0; (own = argument_name(b->syntax, i)); i++)
        ADD_TO_MESSAGE("%s%s", i ? ", " : "; the names are ", own);
    return TILEC_INVALID_ARGUMENT;
}

static tilec_status take_named(struct binder *b, const tilec_arg *arg) {
    const struct kernel_syntax *syntax = b->syntax;
    for (int i = 0; i < b->signature->count; i++) {
        if (strcmp(arg->name, parameter_name(b, i)) != 0) continue;
        if (b->given[i]) return refuse_twice(b, arg->name);
        b->given[i] = arg;
        return TILEC_OK;
    }
    for (int i = 0; i < syntax->type_count; i++)
        if (strcmp(arg->name, type_parameter_name(b, i)) == 0)
            return take_type(b, &b->types[i], arg);
    for (int i = 0; i < syntax->extent_count; i++)
        if (strcmp(arg->name, extent_name(b, i)) == 0) return take_extent(b, &b->extents[i], arg);
    for (int i = 0; i < syntax->tunes.count; i++)
        if (strcmp(arg->name, syntax->tunes.items[i]->text) == 0)
            return take_tune(b, &b->binding->tunes[i], arg);
    return refuse_name(b, arg->name);
}

static tilec_status take_arguments(struct binder *b, const tilec_arg *args, size_t count) {
    size_t i = 0;
    for (; i < count && !args[i].name; i++) {
        if (i == (size_t)b->signature->count)
            return refuse(b, "too many arguments: the kernel takes %d", b->signature->count);
        b->given[i] = &args[i];
    }
    for (; i < count; i++) {
        if (!args[i].name) return refuse(b, "an argument with no name follows one with a name");
        TRY(take_named(b, &args[i]));
    }
    return TILEC_OK;
}

/* ---- Tensors that are given bind types and names ---- */

static tilec_status bind_element(struct binder *b, int index, tilec_type type) {
    const struct parameter *parameter = &b->signature->parameters[index];
    if (!is_type(type)) return refuse(b, "'%s' has no valid element type", parameter->name);
    if (parameter->type) {
        if (type == parameter->type) return TILEC_OK;
        return refuse(b, "'%s' must have elements of type %s, but has %s", parameter->name,
                      tilec_type_name(parameter->type), tilec_type_name(type));
    }
    int which = b->syntax->details.items[index].type_parameter;
    struct bound *bound = &b->types[which];
    if (!bound->how) *bound = (struct bound){.how = BY_TENSOR, .tensor = index, .value = type};
    if (bound->value == type) return TILEC_OK;
    refuse(b, "%s is %s in '%s', but ", type_parameter_name(b, which), tilec_type_name(type),
           parameter->name);
    const char *other = tilec_type_name((tilec_type)bound->value);
    if (bound->how == BY_NAME) return ADD_TO_MESSAGE("is given as %s", other);
    return ADD_TO_MESSAGE("%s in '%s'", other, parameter_name(b, bound->tensor));
}

static tilec_status add_origin(const struct binder *b, const struct bound *extent) {
    if (extent->how == BY_NAME) return ADD_TO_MESSAGE("given as %" PRId64, extent->value);
    return ADD_TO_MESSAGE("%" PRId64 " in '%s' (axis %d)", extent->value,
                          parameter_name(b, extent->tensor), extent->axis);
}

static tilec_status bind_extent(struct binder *b, int index, int axis, int64_t value) {
    if (!is_extent(value))
        return refuse(b, "an extent is from 0 to 2^31 - 1, but '%s' has %" PRId64 " on axis %d",
                      parameter_name(b, index), value, axis);
    int name = b->syntax->details.items[index].extents[axis].name;
    if (name < 0) return TILEC_OK;
    struct bound *bound = &b->extents[name];
    if (!bound->how) *bound = (struct bound){BY_TENSOR, index, axis, value};
    if (bound->value == value) return TILEC_OK;
    refuse(b, "%s is %" PRId64 " in '%s' (axis %d), but ", extent_name(b, name), value,
           parameter_name(b, index), axis);
    return add_origin(b, bound);
}

static tilec_status bind_tensor(struct binder *b, int index) {
    const struct parameter *parameter = &b->signature->parameters[index];
    const tilec_arg *arg = b->given[index];
    if (arg && arg->kind != TILEC_ARG_TENSOR)
        return refuse_kind(b, parameter->name, "a tensor", arg);
    if (!arg || !arg->value.tensor) {
        bool made = b->mode == BIND_SAMPLE ||
                    (b->mode == BIND_SHAPES && parameter->kind == TILEC_PARAM_OUT);
        if (made || parameter->optional) return TILEC_OK;
        return refuse(b, "the tensor '%s' is missing", parameter->name);
    }
    const tilec_tensor *view = arg->value.tensor;
    if (view->rank != parameter->rank)
        return refuse(b, "'%s' must have rank %d, but has rank %d", parameter->name,
                      parameter->rank, view->rank);
    TRY(bind_element(b, index, view->type));
    for (int axis = 0; axis < view->rank; axis++)
        TRY(bind_extent(b, index, axis, view->extents[axis]));
    b->binding->call.arguments[index].present = true;
    b->binding->call.arguments[index].view = *view;
    return TILEC_OK;
}

/* Whether a launch can do without the extent, as only optional tensors have it. */
static bool is_optional_extent(const struct binder *b, int name) {
    bool named = false;
    for (int i = 0; i < b->signature->count; i++) {
        const struct parameter *parameter = &b->signature->parameters[i];
        for (int axis = 0; parameter_is_tensor(parameter) && axis < parameter->rank; axis++) {
            if (b->syntax->details.items[i].extents[axis].name != name) continue;
            if (!parameter->optional) return false;
            named = true;
        }
    }
    return named;
}

static void sample_the_unbound(struct binder *b) {
    for (int i = 0; i < b->syntax->type_count; i++)
        if (!b->types[i].how) {
            b->types[i] = (struct bound){.how = BY_NAME, .value = TILEC_F32};
            b->binding->sampled_constants = true;
        }
    for (int i = 0; i < b->syntax->extent_count; i++)
        if (!b->extents[i].how) {
            b->extents[i] = (struct bound){.how = BY_NAME, .value = SAMPLE_EXTENT};
            b->binding->sampled_values = true;
            b->binding->sampled_extents |= !is_optional_extent(b, i);
        }
}

/* ---- Scalars ---- */

static tilec_status element_type(const struct binder *b, int index, tilec_type *type) {
    int which = b->syntax->details.items[index].type_parameter;
    *type = which < 0 ? b->signature->parameters[index].type : (tilec_type)b->types[which].value;
    if (*type) return TILEC_OK;
    return refuse(b, "no argument decides %s, the type of '%s'; give it by name",
                  type_parameter_name(b, which), parameter_name(b, index));
}

static tilec_status convert(const struct binder *b, int index, const struct literal *literal) {
    struct argument *argument = &b->binding->call.arguments[index];
    tilec_type type = argument->view.type;
    if (type == TILEC_BOOL) {
        if (literal_convert(literal, TILEC_U64, &argument->bits) && argument->bits <= 1)
            return TILEC_OK;
    } else if (literal_convert(literal, type, &argument->bits)) {
        return TILEC_OK;
    }
    char text[NUMBER_TEXT_BYTES];
    return refuse(b, "'%s' is %s%s, which does not fit %s", parameter_name(b, index),
                  literal->real && !elem_is_float(type) ? "the float " : "",
                  literal_format(text, literal), tilec_type_name(type));
}

static tilec_status convert_argument(const struct binder *b, int index, const tilec_arg *arg) {
    struct literal literal;
    if (arg->kind == TILEC_ARG_REAL) {
        literal = literal_real(arg->value.real, (float)arg->value.real);
    } else if (arg->kind == TILEC_ARG_INTEGER || arg->kind == TILEC_ARG_UNSIGNED) {
        bool negative = arg->kind == TILEC_ARG_INTEGER && arg->value.integer < 0;
        uint64_t bits = arg->value.unsigned_integer;
        literal = literal_integer(negative, negative ? -bits : bits);
    } else {
        return refuse_kind(b, parameter_name(b, index), "a scalar", arg);
    }
    return convert(b, index, &literal);
}

static tilec_status bind_member(const struct binder *b, int index, const tilec_arg *arg) {
    const struct definition *enumeration = b->syntax->details.items[index].enumeration;
    TRY(convert_argument(b, index, arg));
    if (b->binding->call.arguments[index].bits < (uint64_t)enumeration->members.count)
        return TILEC_OK;
    refuse(b, "'%s' is %" PRId64 "; the choices are", parameter_name(b, index), arg->value.integer);
    for (int i = 0; i < enumeration->members.count; i++)
        ADD_TO_MESSAGE("%s %s (%d)", i ? "," : "", enumeration->members.items[i], i);
    return TILEC_INVALID_ARGUMENT;
}

tilec_arg lang_default(const struct signature *signature, int index) {
    const struct parameter *parameter = &signature->parameters[index];
    const struct parameter_syntax *detail = &signature->syntax->details.items[index];
    tilec_type type = parameter->type ? parameter->type : literal_widest(&detail->fallback_literal);
    uint64_t bits = parameter->type ? detail->fallback_bits : detail->fallback_literal.bits[type];
    if (elem_is_float(type)) return tilec_real_arg(parameter->name, number_to_real(type, bits));
    tilec_arg arg = tilec_integer_arg(parameter->name, number_to_integer(type, bits));
    if (type == TILEC_U64) arg.kind = TILEC_ARG_UNSIGNED;
    return arg;
}

static tilec_status bind_scalar(struct binder *b, int index) {
    const struct parameter *parameter = &b->signature->parameters[index];
    const struct parameter_syntax *detail = &b->syntax->details.items[index];
    struct argument *argument = &b->binding->call.arguments[index];
    argument->present = true;
    TRY(element_type(b, index, &argument->view.type));
    if (b->given[index])
        return (detail->enumeration ? bind_member : convert_argument)(b, index, b->given[index]);
    if (parameter->optional) {
        argument->bits = detail->fallback_bits;
        return parameter->type ? TILEC_OK : convert(b, index, &detail->fallback_literal);
    }
    if (b->mode != BIND_SAMPLE) return refuse(b, "the scalar '%s' is missing", parameter->name);

    tilec_type type = argument->view.type;
    int sample = elem_is_integer(type) ? SAMPLE_INTEGER : elem_is_float(type);
    argument->bits = detail->enumeration ? 0 : number_from_integer(type, sample);
    b->binding->sampled_values = true;
    b->binding->sampled_constants |= parameter->kind == TILEC_PARAM_CONST;
    return TILEC_OK;
}

/* ---- Extents that are expressions ---- */

enum extent_function extent_function(const struct expr *callee) {
    static const char *const names[EXTENT_FUNCTIONS] = {
        [EXTENT_MIN] = "min", [EXTENT_MAX] = "max", [EXTENT_CDIV] = "cdiv", [EXTENT_POW2] = "pow2"};
    if (callee->kind != EXPR_NAME) return EXTENT_FUNCTIONS;
    enum extent_function function = 0;
    while (function < EXTENT_FUNCTIONS && strcmp(callee->symbol->text, names[function]) != 0)
        function++;
    return function;
}

/* Extents are worked out in 64 bits, and one that overflows is refused: wrapped, it could match. */
struct reckoning {
    const struct binder *b;
    int unbound; /* a name with no value, or -1 */
    bool overflowed;
};

static int64_t reckon_op(enum op op, int64_t x, int64_t y) {
    uint64_t operands[3] = {(uint64_t)x, (uint64_t)y};
    return (int64_t)ir_evaluate(op, TILEC_I64, TILEC_I64, operands);
}

static int64_t reckon_binary(struct reckoning *r, enum token_kind token, int64_t x, int64_t y) {
    int64_t result = 0;
    switch (token) {
    case TOKEN_PLUS: r->overflowed |= __builtin_add_overflow(x, y, &result); return result;
    case TOKEN_MINUS: r->overflowed |= __builtin_sub_overflow(x, y, &result); return result;
    case TOKEN_STAR: r->overflowed |= __builtin_mul_overflow(x, y, &result); return result;
    case TOKEN_SHIFT_LEFT:
        r->overflowed |= y < 0 || y > 62;
        return reckon_binary(r, TOKEN_STAR, x, reckon_op(OP_SHL, 1, y));
    case TOKEN_SHIFT_RIGHT: return reckon_op(OP_SHR, x, y);
    case TOKEN_SLASH: return reckon_op(OP_DIV, x, y);
    case TOKEN_PERCENT: return reckon_op(OP_REM, x, y);
    case TOKEN_AMPERSAND: return x & y;
    case TOKEN_BAR: return x | y;
    case TOKEN_CARET: return x ^ y;
    case TOKEN_AND: return x && y;
    case TOKEN_OR: return x || y;
    case TOKEN_LESS: return x < y;
    case TOKEN_LESS_EQUAL: return x <= y;
    case TOKEN_GREATER: return x > y;
    case TOKEN_GREATER_EQUAL: return x >= y;
    case TOKEN_EQUAL: return x == y;
    default: return x != y;
    }
}

static int64_t reckon_function(struct reckoning *r, const struct expr *callee, int64_t x,
                               int64_t y) {
    switch (extent_function(callee)) {
    case EXTENT_MIN: return x < y ? x : y;
    case EXTENT_MAX: return x > y ? x : y;
    case EXTENT_CDIV: {
        int64_t rest = reckon_op(OP_REM, x, y);
        return reckon_op(OP_DIV, x, y) + ((rest > 0 && y > 0) || (rest < 0 && y < 0));
    }
    default: return x <= 1 ? 1 : reckon_binary(r, TOKEN_SHIFT_LEFT, 2, log2_of((uint64_t)x - 1));
    }
}

static int64_t reckon_name(struct reckoning *r, int slot) {
    const struct binder *b = r->b;
    int name = slot - extent_slot(b->syntax, 0);
    if (name >= 0) {
        if (!b->extents[name].how) r->unbound = name;
        return b->extents[name].value;
    }
    const struct argument *scalar =
        &b->binding->call.arguments[slot - parameter_slot(b->syntax, 0)];
    r->overflowed |= scalar->view.type == TILEC_U64 && scalar->bits > INT64_MAX;
    return (int64_t)number_cast(TILEC_I64, scalar->view.type, scalar->bits);
}

static int64_t reckon(struct reckoning *r, const struct expr *expr) {
    if (expr->kind == EXPR_LITERAL) return (int64_t)expr->literal->bits[TILEC_I64];
    if (expr->kind == EXPR_NAME) return reckon_name(r, expr->slot);
    struct expr *const *parts = expr->parts;
    if (expr->kind == EXPR_CALL) {
        int64_t first = reckon(r, parts[1]);
        return reckon_function(r, parts[0], first, expr->count > 2 ? reckon(r, parts[2]) : 0);
    }
    int64_t x = reckon(r, parts[0]);
    if (expr->kind == EXPR_CHOICE) return reckon(r, parts[x ? 1 : 2]);
    if (expr->kind == EXPR_UNARY && expr->token == TOKEN_NOT) return !x;
    if (expr->kind == EXPR_UNARY && expr->token == TOKEN_TILDE) return ~x;
    if (expr->kind == EXPR_UNARY) return reckon_binary(r, expr->token, 0, x);
    for (int i = 1; i < expr->count; i++)
        x = reckon_binary(r, parts[i]->token, x, reckon(r, parts[i]->parts[0]));
    return x;
}

/* Adds the value and origin of each name in the expression to the message. */
static tilec_status add_names(const struct binder *b, const struct expr *expr, bool *shown) {
    if (expr->kind == EXPR_NAME && !shown[expr->slot]) {
        shown[expr->slot] = true;
        int name = expr->slot - extent_slot(b->syntax, 0);
        if (name < 0) {
            int64_t value = reckon_name(&(struct reckoning){.b = b}, expr->slot);
            ADD_TO_MESSAGE("; '%s' is %" PRId64, expr->symbol->text, value);
        } else if (b->extents[name].how) {
            ADD_TO_MESSAGE("; %s is ", expr->symbol->text);
            add_origin(b, &b->extents[name]);
        }
    }
    for (int i = expr->kind == EXPR_CALL; i < expr->count; i++) add_names(b, expr->parts[i], shown);
    return TILEC_INVALID_ARGUMENT;
}

/* Works out what an axis's extent must be. If the tensor is there, checks that it is. */
static tilec_status settle_extent(const struct binder *b, int index, int axis) {
    const struct extent_syntax *extent = &b->syntax->details.items[index].extents[axis];
    struct argument *argument = &b->binding->call.arguments[index];
    int64_t *actual = &argument->view.extents[axis];
    const char *name = parameter_name(b, index);
    struct reckoning r = {.b = b, .unbound = -1};
    int64_t value = reckon(&r, extent->expr);
    if (r.unbound >= 0)
        return refuse(b, "no argument decides %s, which the shape of '%s' needs; give it by name",
                      extent_name(b, r.unbound), name);

    if (r.overflowed) {
        refuse(b, "the extent %s of '%s' overflows", extent->text, name);
    } else if (!is_extent(value)) {
        refuse(b, "an extent is from 0 to 2^31 - 1, but %s in '%s' is %" PRId64, extent->text, name,
               value);
    } else if (argument->present && value != *actual) {
        refuse(b, "'%s' has extent %" PRId64 " on axis %d, but must have %" PRId64, name, *actual,
               axis, value);
        if (extent->expr->kind != EXPR_LITERAL) ADD_TO_MESSAGE(", which is %s", extent->text);
    } else {
        *actual = value;
        return TILEC_OK;
    }
    bool shown[MAX_TYPE_PARAMS + MAX_PARAMETERS + MAX_EXTENT_NAMES] = {0};
    return add_names(b, extent->expr, shown);
}

/* ---- Tensors that are left out ---- */

static tilec_status make_dense_view(const struct binder *b, int index) {
    struct argument *argument = &b->binding->call.arguments[index];
    tilec_tensor *view = &argument->view;
    view->rank = b->signature->parameters[index].rank;
    TRY(element_type(b, index, &view->type));
    int64_t stride = 1;
    for (int axis = view->rank - 1; axis >= 0; axis--) {
        TRY(settle_extent(b, index, axis));
        view->strides[axis] = stride;
        if (view->extents[axis] && __builtin_mul_overflow(stride, view->extents[axis], &stride))
            return refuse(b, "'%s' would have more than 2^63 elements", parameter_name(b, index));
    }
    argument->present = true;
    return TILEC_OK;
}

static tilec_status settle_tensor(const struct binder *b, int index) {
    const struct parameter *parameter = &b->signature->parameters[index];
    if (b->binding->call.arguments[index].present) {
        for (int axis = 0; axis < parameter->rank; axis++)
            if (b->syntax->details.items[index].extents[axis].name < 0)
                TRY(settle_extent(b, index, axis));
        return TILEC_OK;
    }
    if (!parameter->optional) return make_dense_view(b, index);
    /* The caller may be asking for an optional output's shape; if it has none, it stays out. */
    if (b->mode == BIND_SHAPES && parameter->kind == TILEC_PARAM_OUT)
        (void)make_dense_view(b, index);
    return TILEC_OK;
}

tilec_status lang_bind(const struct signature *signature, const tilec_arg *args, size_t count,
                       enum bind_mode mode, struct binding *binding) {
    struct bound extents[MAX_EXTENT_NAMES]; /* large, so only the part in use is cleared */
    memset(extents, 0, (size_t)signature->syntax->extent_count * sizeof *extents);
    struct binder b = {signature, signature->syntax, mode, binding, .extents = extents};
    binding->call.count = signature->count;
    memset(binding->call.arguments, 0, (size_t)signature->count * sizeof(struct argument));
    memset(binding->tunes, 0, sizeof binding->tunes);
    binding->sampled_constants = binding->sampled_values = binding->sampled_extents = false;

    TRY(take_arguments(&b, args, count));
    for (int i = 0; i < signature->count; i++)
        if (parameter_is_tensor(&signature->parameters[i])) TRY(bind_tensor(&b, i));
    if (mode == BIND_SAMPLE) sample_the_unbound(&b);
    for (int i = 0; i < signature->count; i++)
        if (!parameter_is_tensor(&signature->parameters[i])) TRY(bind_scalar(&b, i));
    for (int i = 0; i < signature->count; i++)
        if (parameter_is_tensor(&signature->parameters[i])) TRY(settle_tensor(&b, i));
    for (int i = 0; i < MAX_TYPE_PARAMS; i++) binding->types[i] = (tilec_type)b.types[i].value;
    return TILEC_OK;
}

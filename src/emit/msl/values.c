/* Lines, names, types and values. Every name of the user's gets a prefix, as MSL has taken many. */
#include "emit/msl/printer.h"

enum { INDENT = 4, COLUMNS = 100, LONGEST_FOLDED = 56, LONGEST_QUOTE = 80 };

/* ---- Lines ---- */

static bool is_line_end(char c) { return !c || c == '\n' || c == '\r'; }

/* Only printable ASCII is quoted, and no ending that would join the next line to the comment. */
static void quote_source(struct printer *p) {
    const char *at = p->place->source->text + p->place->line_start;
    if (at == p->quoted_line) return;
    p->quoted_line = at;

    char quote[LONGEST_QUOTE];
    int length = 0;
    for (at += strspn(at, " \t"); length < LONGEST_QUOTE && !is_line_end(*at); at++)
        if (*at >= ' ' && *at <= '~') quote[length++] = *at;
    while (length && strchr(" \\/", quote[length - 1])) length--;
    text_printf(&p->body, "%*s// %d: %.*s\n", INDENT * p->depth, "", p->place->line, length, quote);
}

/* The length of what goes on this line. It ends after a comma, or else after an operator. */
static int first_part(const char *text, int room) {
    static const char *const endings[] = {",", "=?:+-&|"};
    int length = (int)strlen(text);
    for (int i = 0; length > room && i < COUNT_OF(endings); i++)
        for (int part = room; part > room / 3; part--)
            if (text[part] == ' ' && strchr(endings[i], text[part - 1]) &&
                (text[part + 1] < '0' || text[part + 1] > '9'))
                return part;
    return length;
}

void msl_line(struct printer *p, const char *format, ...) {
    if (p->place) quote_source(p);
    p->place = NULL;

    struct text line = {.arena = p->arena};
    va_list args;
    va_start(args, format);
    text_vprintf(&line, format, args);
    va_end(args);
    for (const char *rest = line.data; *rest; rest += *rest == ' ') {
        int indent = INDENT * (p->depth + (rest != line.data));
        int length = first_part(rest, max_int(COLUMNS - indent, COLUMNS / 2));
        text_printf(&p->body, "%*s%.*s\n", indent, "", length, rest);
        rest += length;
    }
}

/* ---- Names ---- */

const char *msl_new_name(struct printer *p, char letter) {
    return FORMAT(p, "%c%d", letter, ++p->names);
}

const char *msl_elem_name(tilec_type elem) {
    static const char *const names[ELEM_COUNT] = {
        [TILEC_BOOL] = "bool",    [TILEC_I8] = "char",    [TILEC_U8] = "uchar",
        [TILEC_I16] = "short",    [TILEC_U16] = "ushort", [TILEC_I32] = "int",
        [TILEC_U32] = "uint",     [TILEC_I64] = "long",   [TILEC_U64] = "ulong",
        [TILEC_F16] = "half",     [TILEC_F32] = "float",  [TILEC_F8E4M3] = "uchar",
        [TILEC_F8E5M2] = "uchar", [TILEC_BF16] = "bfloat"};
    return names[elem];
}

const char *msl_type_name(struct printer *p, struct type type, bool matrix) {
    const char *elem = msl_elem_name(type.elem);
    int count = type_count(type);
    if (matrix) return FORMAT(p, "simdgroup_%s8x8", elem);
    if (count <= 4) return count == 1 ? elem : FORMAT(p, "%s%d", elem, count);
    p->helpers |= HELPER_WIDE;
    return FORMAT(p, "wide<%s, %d>", elem, count);
}

static const struct derived_view *view_of(const struct printer *p, int argument) {
    const struct plan *plan = p->kernel->plan;
    for (int i = 0; i < plan->views.count; i++)
        if (plan->views.items[i].argument == argument) return &plan->views.items[i];
    return NULL;
}

int msl_pointer_of(const struct printer *p, int argument) {
    const struct derived_view *view = view_of(p, argument);
    const struct tensor *tensor = p->kernel->tensors.items;
    while (tensor->argument != (view ? view->base : argument)) tensor++;
    return tensor->facts.twins ? tensor->facts.twins - 1 : tensor->argument;
}

const char *msl_tensor_name(const struct printer *p, int argument) {
    const char *name = p->kernel->argument_names[argument];
    const struct derived_view *view = view_of(p, argument);
    if (view) return FORMAT(p, "view%td", view - p->kernel->plan->views.items);
    return name ? FORMAT(p, "t_%s", name) : "messages";
}

const char *msl_param_name(const struct printer *p, const struct param *param) {
    const char *tensor = msl_tensor_name(p, param->argument);
    switch (param->kind) {
    case PARAM_SCALAR: return FORMAT(p, "s_%s", p->kernel->argument_names[param->argument]);
    case PARAM_EXTENT: return FORMAT(p, "%s_extent%d", tensor, param->axis);
    case PARAM_STRIDE: return FORMAT(p, "%s_stride%d", tensor, param->axis);
    case PARAM_GRID_START: return FORMAT(p, "grid_start%d", param->axis);
    case PARAM_GRID_COUNT: return FORMAT(p, "grid_count%d", param->axis);
    case PARAM_MISALIGNMENT: return FORMAT(p, "%s_misalignment", tensor);
    case PARAM_SHARES: break;
    }
    return NULL;
}

/* ---- Values ---- */

struct expression msl_value(struct printer *p, const struct node *node) {
    if (node->op == OP_CONST) return msl_literal(p, node->type.elem, node->at.imm);
    if (node->op != OP_PARAM) return p->values[node->id].expression;
    const struct param *param = &p->kernel->plan->params.items[node->at.imm];
    return msl_primary(FORMAT(p, "args.%s", msl_param_name(p, param)), param->type);
}

struct expression msl_value_as(struct printer *p, const struct node *node, tilec_type elem) {
    if (node->op == OP_CONST)
        return msl_literal(p, elem,
                           elem == node->type.elem
                               ? node->at.imm
                               : number_cast(elem, node->type.elem, node->at.imm));
    struct expression value = msl_value(p, node);
    if (value.elem == elem) return value;
    return msl_primary(FORMAT(p, "%s(%s)", msl_elem_name(elem), value.text), elem);
}

const char *msl_text(const struct printer *p, struct expression expression, enum grip grip) {
    return expression.grip >= grip ? expression.text : FORMAT(p, "(%s)", expression.text);
}

const char *msl_operand(struct printer *p, const struct node *node) {
    if (node->type.rank) return msl_vector_as(p, node, false);
    return msl_value_as(p, node, node->type.elem).text;
}

const char *msl_declare(struct printer *p, const struct node *node, struct expression expression) {
    const char *type = msl_type_name(p, type_with(node->type, expression.elem), expression.matrix);
    const char *name = msl_new_name(p, node->op == OP_VARIABLE ? 'r' : 'v');
    if (expression.text)
        msl_line(p, "%s %s = %s;", type, name, expression.text);
    else
        msl_line(p, "%s %s;", type, name);
    p->values[node->id].expression =
        (struct expression){name, PRIMARY, expression.elem, expression.matrix};
    return name;
}

void msl_define(struct printer *p, const struct node *node, struct expression expression) {
    struct value *value = &p->values[node->id];
    if (value->keeping == IN_PLACE ||
        (value->keeping == FOLDED && strlen(expression.text) <= LONGEST_FOLDED))
        value->expression = expression;
    else
        msl_declare(p, node, expression);
}

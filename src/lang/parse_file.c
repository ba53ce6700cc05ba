/* The grammar of a file's top level. */
#include "lang/parser.h"

static struct symbol *begin_function(struct parser *p, struct function *function) {
    struct token name = parse_name(p);
    function->name = name.symbol->text;
    function->place = name.place;
    function->file = p->file;
    p->function = function;
    return name.symbol;
}

static _Noreturn void refuse_second(struct parser *p, const char *what,
                                    const struct function *first) {
    parse_fail(p, &p->function->place, "%s '%s' is already defined, on line %d", what, first->name,
               first->place.line);
}

static struct definition *begin_definition(struct parser *p, enum definition_kind kind) {
    static const char *const kinds[] = {
        [DEFINES_FUNCTION] = "function", [DEFINES_CONSTANT] = "constant", [DEFINES_ENUM] = "enum"};
    struct definition *definition = NEW(&p->job->kept, struct definition);
    struct symbol *symbol = begin_function(p, &definition->function);
    struct definition *last = symbol->definitions;
    if (last && last->function.file == p->file)
        refuse_second(p, kinds[last->kind], &last->function);
    definition->kind = kind;
    definition->index = p->lexer.symbols->definition_count++;
    definition->namesake = last;
    return symbol->definitions = definition;
}

/* function = "fn" NAME "(" list(NAME ["=" expression]) ")" block
 * A default sees the parameters before its own. */
static void function(struct parser *p) {
    struct function *function = &begin_definition(p, DEFINES_FUNCTION)->function;
    parse_expect(p, TOKEN_OPEN_PAREN);
    while (parse_more(p, function->parameter_count, TOKEN_CLOSE_PAREN)) {
        if (function->parameter_count++ == MAX_PARAMETERS)
            parse_fail(p, &p->token.place, "the limit is %d parameters", MAX_PARAMETERS);
        struct token name = parse_name(p);
        if (p->token.kind == TOKEN_COLON)
            parse_fail(p, &p->token.place, "a function is generic: its parameters have no types");
        LIST_PUSH(&p->job->kept, function->defaults,
                  parse_accept(p, TOKEN_ASSIGN) ? parse_expression(p) : NULL);
        parse_declare_parameter(p, name);
    }
    parse_body(p);
}

/* constant = "const" NAME "=" expression ";" */
static void constant(struct parser *p) {
    struct definition *constant = begin_definition(p, DEFINES_CONSTANT);
    parse_expect(p, TOKEN_ASSIGN);
    constant->value = parse_expression(p);
    parse_expect(p, TOKEN_SEMICOLON);
}

/* enum = "enum" NAME "{" list(WORD) "}" */
static void enumeration(struct parser *p) {
    struct definition *e = begin_definition(p, DEFINES_ENUM);
    parse_expect(p, TOKEN_OPEN_BRACE);
    do {
        if (e->members.count == MAX_MEMBERS)
            parse_fail(p, &p->token.place, "the limit is %d members in an enum", MAX_MEMBERS);
        struct token member = parse_member(p);
        for (int i = 0; i < e->members.count; i++)
            if (e->members.items[i] == member.symbol->text)
                parse_fail(p, &member.place, "'%s' is declared twice", member.symbol->text);
        LIST_PUSH(&p->job->kept, e->members, member.symbol->text);
    } while (parse_more(p, e->members.count, TOKEN_CLOSE_BRACE));
    LIST_PUSH(&p->job->kept, e->members, NULL);
    e->members.count--;
}

/* kernel = "kernel" NAME signature ["threads" "(" expression ")"] body */
static void kernel(struct parser *p) {
    p->kernel = NEW(&p->job->kept, struct kernel_syntax);
    struct symbol *symbol = begin_function(p, &p->kernel->function);
    if (symbol->kernel && symbol->kernel->file == p->file)
        refuse_second(p, "kernel", symbol->kernel);
    symbol->kernel = p->function;
    parse_signature(p);
    if (parse_accept_word(p, "threads")) {
        parse_expect(p, TOKEN_OPEN_PAREN);
        p->kernel->threads = parse_expression(p);
        parse_expect(p, TOKEN_CLOSE_PAREN);
    }
    parse_body(p);
    LIST_PUSH(&p->job->scratch, p->kernels, p->kernel);
    p->kernel = NULL;
}

/* import = "import" STRING ";" */
static void import(struct parser *p) {
    if (p->token.kind != TOKEN_TEXT) parse_expected(p, "a file's path in quotes");
    struct token path = parse_take(p);
    LIST_PUSH(&p->job->scratch, p->imports, (struct import){path.text, path.place});
    parse_expect(p, TOKEN_SEMICOLON);
}

/* file = {import | constant | enum | function | kernel} */
void parse_file(struct parser *p) {
    while (p->token.kind != TOKEN_END) {
        if (parse_accept(p, TOKEN_IMPORT))
            import(p);
        else if (parse_accept(p, TOKEN_CONST))
            constant(p);
        else if (parse_accept_word(p, "enum"))
            enumeration(p);
        else if (parse_accept(p, TOKEN_FN))
            function(p);
        else if (parse_accept(p, TOKEN_KERNEL))
            kernel(p);
        else
            parse_expected(p, "'kernel', 'fn', 'const', 'enum' or 'import'");
    }
}

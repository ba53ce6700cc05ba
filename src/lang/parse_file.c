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

/* function = "fn" NAME "(" list(NAME) ")" body */
static void function(struct parser *p) {
    struct function *function = NEW(&p->job->kept, struct function);
    struct symbol *symbol = begin_function(p, function);
    if (symbol->functions && symbol->functions->file == p->file)
        refuse_second(p, "function", symbol->functions);
    function->namesake = symbol->functions;
    symbol->functions = function;

    parse_expect(p, TOKEN_OPEN_PAREN);
    while (parse_more(p, function->parameter_count, TOKEN_CLOSE_PAREN)) {
        if (function->parameter_count++ == MAX_PARAMETERS)
            parse_fail(p, &p->token.place, "the limit is %d parameters", MAX_PARAMETERS);
        parse_declare_parameter(p, parse_name(p));
        if (p->token.kind == TOKEN_COLON)
            parse_fail(p, &p->token.place, "a function is generic: its parameters have no types");
    }
    parse_body(p);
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

/* file = {import | function | kernel} */
void parse_file(struct parser *p) {
    while (p->token.kind != TOKEN_END) {
        if (parse_accept(p, TOKEN_IMPORT))
            import(p);
        else if (parse_accept(p, TOKEN_FN))
            function(p);
        else if (parse_accept(p, TOKEN_KERNEL))
            kernel(p);
        else
            parse_expected(p, "'kernel', 'fn' or 'import'");
    }
}

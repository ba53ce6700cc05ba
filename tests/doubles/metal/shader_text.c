/* Reads MSL as a row of tokens, which is enough for the rules that clang does not know, and for
 * the kernels' signatures. Macros are not expanded, so none may stand for part of a signature. */
#include "shader_parts.h"

#include <ctype.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

struct token {
    const char *text; /* "" after the last */
    int length;
};

struct reader {
    const char *text;
    char *copy; /* for clang: the same lines and columns, without Metal's attributes */
    struct token *tokens;
    const struct token **types; /* the names that the text gives to types */
    int type_count;
    struct shader_library *library;
    FILE *entries;
    char *error;
    jmp_buf exit;
};

static _Noreturn void refuse(struct reader *r, const struct token *at, const char *message) {
    int line = 1;
    for (const char *c = r->text; c < at->text; c++) line += *c == '\n';
    r->error = format_text("program_source:%d: error: at '%.*s': %s\n", line, at->length, at->text,
                           message);
    longjmp(r->exit, 1);
}

/* ---- Tokens ---- */

static bool is_word_part(char c) { return isalnum((unsigned char)c) || c == '_'; }

static const char *skip_blanks(const char *at) {
    for (;;) {
        at += strspn(at, " \t\r\n");
        if (*at == '#' || strncmp(at, "//", 2) == 0) {
            while (*at && (*at != '\n' || at[-1] == '\\')) at++;
        } else if (strncmp(at, "/*", 2) == 0) {
            const char *end = strstr(at + 2, "*/");
            at = end ? end + 2 : at + strlen(at);
        } else {
            return at;
        }
    }
}

/* A few empty tokens stand at both ends, so that a rule may look around. */
enum { MARGIN = 8 };

static struct token *split(const char *text) {
    size_t length = strlen(text);
    struct token *tokens = checked(calloc(length + 2 * (size_t)MARGIN, sizeof *tokens));
    struct token *next = tokens;
    while (next < tokens + MARGIN) *next++ = (struct token){text, 0};
    for (const char *at = skip_blanks(text); *at; next++) {
        const char *end = at + 1;
        while (is_word_part(*at) && is_word_part(*end)) end++;
        if (*at == '"') end += strcspn(end, "\""), end += *end == '"';
        if (*at == '&' && *end == '&') end++;
        *next = (struct token){at, (int)(end - at)};
        at = skip_blanks(end);
    }
    for (int i = 0; i < MARGIN; i++) next[i] = (struct token){text + length, 0};
    return tokens;
}

/* Whether the token is one of the words, which have spaces between them. */
static bool is(const struct token *token, const char *words) {
    for (size_t length; *words; words += length + (words[length] == ' ')) {
        length = strcspn(words, " ");
        if ((int)length == token->length && memcmp(words, token->text, length) == 0) return true;
    }
    return false;
}

static const struct token *past_brackets(const struct token *at, const char *open,
                                         const char *close) {
    for (int depth = 0; at->length && (depth || is(at, open));) {
        depth += is(at, open) - is(at, close);
        at++;
        if (!depth) break;
    }
    return at;
}

/* ---- Rules ---- */

#define SPACES "device constant threadgroup thread"

/* The length of a vector type, 1 for a scalar, or 0; `scalars` are the element types that count. */
static int width_of(const struct token *token, const char *scalars) {
    if (!token->length || is(token, scalars)) return token->length > 0;
    int width = token->text[token->length - 1] - '0';
    struct token element = {token->text, token->length - 1};
    return width >= 2 && width <= 4 && is(&element, scalars) ? width : 0;
}

static bool names_type(const struct reader *r, const struct token *token) {
    for (int i = 0; i < r->type_count; i++)
        if (r->types[i]->length == token->length &&
            memcmp(r->types[i]->text, token->text, (size_t)token->length) == 0)
            return true;
    return width_of(token, "bool char uchar short ushort int uint long ulong half bfloat float") ||
           is(token, "void vec atomic atomic_int atomic_uint atomic_float simdgroup_matrix "
                     "simdgroup_half8x8 simdgroup_bfloat8x8 simdgroup_float8x8");
}

static void check_pointer(struct reader *r, const struct token *type) {
    const struct token *after = past_brackets(type + 1, "<", ">"), *before = type - 1;
    while (is(after, "const volatile")) after++;
    while (is(before, "const volatile unsigned metal :")) before--;
    if (is(after, "* &") && !is(before, SPACES))
        refuse(r, type, "a pointer or a reference must name its address space");
}

static bool ends_with_two_ls(const struct token *number) {
    for (int i = 1; i < number->length; i++)
        if (tolower(number->text[i - 1]) == 'l' && tolower(number->text[i]) == 'l') return true;
    return false;
}

static void check_token(struct reader *r, const struct token *at) {
    if ((is(at, "long") && is(at + 1, "long")) ||
        (isdigit((unsigned char)*at->text) && ends_with_two_ls(at)))
        refuse(r, at, "'long long' is not supported");
    if (is(at, "goto union virtual new delete try throw")) refuse(r, at, "this is not supported");
    if (strncmp(at->text, "shader_", 7) == 0 || is(at, "__global __local __private __generic"))
        refuse(r, at, "this belongs to the stand-in, and not to MSL");
    if (is(at - 1, "struct class typename") && !is(at + 1, ":")) r->types[r->type_count++] = at;
    if (names_type(r, at)) check_pointer(r, at);
}

/* Once compiled, a static variable would pass for threadgroup memory. */
static void check_body(struct reader *r, const struct token *at) {
    for (const struct token *end = past_brackets(at, "{", "}"); at < end; at++)
        if (is(at, "static") && !is(at + 1, "constant"))
            refuse(r, at, "a static variable must be in the constant space");
}

/* ---- Signatures ---- */

struct parameter {
    const struct token *first, *name, *attribute; /* the last may be NULL */
    int index;                                    /* in the attribute, or -1 */
};

struct signature {
    struct kernel *kernel;
    int position_width; /* of the attributes that have axes; 0 until there is one */
};

static bool opens_attribute(const struct token *at) { return is(at, "[") && is(at + 1, "["); }

/* Takes the attributes out of the copy, and returns what follows them. */
static const struct token *blank_attributes(struct reader *r, const struct token *at) {
    const struct token *end = past_brackets(at, "[", "]");
    for (; at < end; at++) memset(r->copy + (at->text - r->text), ' ', (size_t)at->length);
    return end;
}

static int number_after(const struct token *name) {
    return is(name + 1, "(") && isdigit((unsigned char)*name[2].text)
               ? (int)strtol(name[2].text, NULL, 0)
               : -1;
}

static void pass_buffer(struct reader *r, struct kernel *kernel, struct parameter parameter) {
    bool shared = false, addressed = false, written = true;
    const struct token *mark = parameter.name - 1;
    while (is(mark, "const __restrict")) mark--;
    for (const struct token *at = parameter.first; at < mark; at++) {
        shared |= is(at, "threadgroup");
        addressed |= is(at, "device constant threadgroup");
        written &= !is(at, "const constant");
    }
    if (!addressed || !is(mark, "* &") ||
        (parameter.attribute && shared != is(parameter.attribute, "threadgroup")))
        refuse(r, parameter.name, "a buffer is a pointer or a reference, to device or constant");

    uint32_t *slots = shared ? &kernel->threadgroup_slots : &kernel->function.slots;
    int slot = parameter.attribute ? parameter.index : __builtin_ctz(~*slots);
    if (slot < 0 || slot >= SHADER_SLOTS) refuse(r, parameter.name, "slots are from 0 to 30");
    if (*slots >> slot & 1) refuse(r, parameter.name, "its slot is taken");
    *slots |= 1U << slot;
    if (written && !shared) kernel->written_slots |= 1U << slot;
    fprintf(r->entries, "%s(%.*s *)shader_%sbuffer(%d)", is(mark, "&") ? "*" : "",
            (int)(mark->text - parameter.first->text), parameter.first->text,
            shared ? "threadgroup_" : "", slot);
}

static void pass_attribute(struct reader *r, struct signature *signature,
                           struct parameter parameter) {
#define NAME_OF(name) #name,
    static const char *const names[] = {SHADER_ATTRIBUTES(NAME_OF)};
    int which = 0;
    while (which < COUNT_OF(names) && !is(parameter.attribute, names[which])) which++;
    if (which == COUNT_OF(names)) refuse(r, parameter.attribute, "unknown attribute");

    const struct token *type = parameter.name - 1;
    int width = width_of(type, "uint ushort");
    bool has_axes = which <= SHADER_threadgroups_per_grid;
    if (!width || width > (has_axes ? 3 : 1)) refuse(r, type, "the attribute takes no such type");
    if (has_axes && signature->position_width && signature->position_width != width)
        refuse(r, type, "positions and sizes must all be scalars, or vectors of one length");
    if (has_axes) signature->position_width = width;

    fprintf(r->entries, "%.*s(", type->length, type->text);
    for (int axis = 0; axis < width; axis++)
        fprintf(r->entries, "%sshader_attribute(%d, %d)", axis ? ", " : "", which, axis);
    fputs(")", r->entries);
}

/* Returns the comma or the parenthesis after it. */
static const struct token *read_parameter(struct reader *r, struct signature *signature,
                                          const struct token *at) {
    struct parameter parameter = {at, .index = -1};
    while (at->length && !is(at, ", ) [")) at = past_brackets(at + 1, "<", ">");
    parameter.name = at - 1;
    if (opens_attribute(at)) {
        parameter.attribute = at + 2;
        parameter.index = number_after(at + 2);
        at = blank_attributes(r, at);
    }
    if (!is(at, ", )")) refuse(r, at, "expected the end of a parameter");
    if (!parameter.attribute || is(parameter.attribute, "buffer threadgroup"))
        pass_buffer(r, signature->kernel, parameter);
    else
        pass_attribute(r, signature, parameter);
    return at;
}

/* `at` is the first of the words and attributes before `void`. Returns the start of the body. */
static const struct token *read_kernel(struct reader *r, const struct token *at) {
    struct shader_library *library = r->library;
    library->kernels =
        checked(realloc(library->kernels, (size_t)++library->count * sizeof *library->kernels));
    struct kernel *kernel = &library->kernels[library->count - 1];
    *kernel = (struct kernel){.function.max_threads = SHADER_MAX_THREADS};

    const struct token *first = at;
    while (is(at, "kernel") || opens_attribute(at))
        at = is(at, "kernel") ? at + 1 : blank_attributes(r, at);
    for (; first < at; first++) {
        if (is(first, "kernel")) memcpy(r->copy + (first->text - r->text), "kernel", 6);
        if (!is(first, "max_total_threads_per_threadgroup")) continue;
        kernel->function.max_threads = number_after(first);
        if (kernel->function.max_threads < 1 || kernel->function.max_threads > SHADER_MAX_THREADS)
            refuse(r, first, "a threadgroup has from 1 to 1024 threads");
    }
    if (!is(at, "void") || !is(at + 2, "(") || at[1].length >= MAX_NAME)
        refuse(r, at, "expected a kernel function that returns void");
    memcpy(kernel->name, at[1].text, (size_t)at[1].length);

    struct signature signature = {kernel, 0};
    fprintf(r->entries, "extern \"C\" void shader_entry_%s() { %s(", kernel->name, kernel->name);
    for (at += 2; !is(at, ")") && !is(at + 1, ")");) {
        if (is(at, ",")) fputs(", ", r->entries);
        at = read_parameter(r, &signature, at + 1);
    }
    fputs("); }\n", r->entries);
    at += is(at, ")") ? 1 : 2;
    if (!is(at, "{")) refuse(r, at, "expected the kernel's body");
    check_body(r, at);
    return at;
}

static bool starts_kernel(const struct token *at) {
    const struct token *end = at;
    while (opens_attribute(end)) end = past_brackets(end, "[", "]");
    while (at < end && !is(at, "kernel")) at++;
    return is(at, "kernel");
}

static void read_text(struct reader *r) {
    const struct token *first = r->tokens + MARGIN;
    if (!strstr(r->text, "<metal_stdlib>")) refuse(r, first, "<metal_stdlib> is not included");
    for (const struct token *at = first; at->length; at++) check_token(r, at);
    for (const struct token *at = first; at->length;) {
        if (starts_kernel(at)) at = read_kernel(r, at);
        at = is(at, "{") ? past_brackets(at, "{", "}") : at + 1;
    }
}

static bool reads_well(struct reader *r) {
    if (setjmp(r->exit)) return false;
    read_text(r);
    return true;
}

/* The first comment names the GPU's family, which should not make the cache compile again. */
static const char *past_heading(const char *text) {
    size_t length = strcspn(text, "\\\n");
    return strncmp(text, "//", 2) == 0 && text[length] == '\n' ? text + length : text;
}

char *translate(const char *text, struct shader_library *library, FILE *out) {
    char *entries = NULL;
    size_t bytes = 0;
    struct reader r = {text,
                       checked(strdup(text)),
                       split(text),
                       checked(calloc(strlen(text) + 1, sizeof(void *))),
                       .library = library,
                       .entries = checked(open_memstream(&entries, &bytes))};
    bool good = reads_well(&r);
    fclose(r.entries);
    if (good) fprintf(out, "#line 1 \"program_source\"\n%s\n%s", past_heading(r.copy), entries);
    free(entries);
    free(r.copy);
    free(r.tokens);
    free((void *)r.types);
    return r.error;
}

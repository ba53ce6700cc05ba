#include "values.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "claims.h"
#include "conversion.h"
#include "files.h"
#include "npy.h"
#include "report.h"

static const char decimal_digits[] = "0123456789";

size_t name_length(const char *text) {
    size_t length = 0;
    while (isalnum((unsigned char)text[length]) || text[length] == '_') length++;
    return isdigit((unsigned char)text[0]) ? 0 : length;
}

static tilec_type find_type(const char *name) {
    for (tilec_type type = TILEC_BOOL; tilec_type_name(type); type++)
        if (strcmp(name, tilec_type_name(type)) == 0) return type;
    return TILEC_NO_TYPE;
}

static const char *skip_sign(const char *text) { return text + (*text == '-' || *text == '+'); }

static bool is_made_of(const char *text, const char *letters) {
    return *text && text[strspn(text, letters)] == '\0';
}

/* integer = [sign] (digits | "0x" hex-digits) */
static bool parse_integer(const char *name, const char *text, tilec_arg *arg) {
    const char *digits = skip_sign(text);
    bool hex = digits[0] == '0' && (digits[1] == 'x' || digits[1] == 'X');
    if (hex ? !is_made_of(digits + 2, "0123456789abcdefABCDEF")
            : !is_made_of(digits, decimal_digits))
        return false;

    errno = 0;
    if (*text == '-') {
        *arg = tilec_integer_arg(name, strtoll(text, NULL, hex ? 16 : 10));
    } else {
        uint64_t value = strtoull(text, NULL, hex ? 16 : 10);
        *arg = (tilec_arg){.name = name,
                           .kind = value > INT64_MAX ? TILEC_ARG_UNSIGNED : TILEC_ARG_INTEGER,
                           .value.unsigned_integer = value};
    }
    if (errno) fail_usage("%s=%s: the integer does not fit in 64 bits", name, text);
    return true;
}

/* real = [sign] ("inf" | "nan" | decimal [exponent]). strtod alone would accept more. */
static bool parse_real(const char *name, const char *text, tilec_type type, tilec_arg *arg) {
    const char *digits = skip_sign(text);
    bool is_word = strcmp(digits, "inf") == 0 || strcmp(digits, "nan") == 0;
    if (!is_word && !is_made_of(digits, "0123456789.eE+-")) return false;
    char *end;
    errno = 0;
    double value = strtod(text, &end);
    if (*end) return false;
    if ((value != 0 || errno == ERANGE) && round_to(type, value) == 0)
        fail_usage("%s=%s: the number would become 0 in %s", name, text, tilec_type_name(type));
    if (isinf(value) && !is_word) fail_usage("%s=%s: the number is too large", name, text);
    *arg = tilec_real_arg(name, value);
    return true;
}

bool parse_scalar(const char *name, const char *text, tilec_type expected, tilec_arg *arg) {
    if (strcmp(text, "true") == 0 || strcmp(text, "false") == 0) {
        *arg = tilec_integer_arg(name, text[0] == 't');
        return expected == TILEC_BOOL || expected == TILEC_NO_TYPE;
    }
    if (find_type(text)) {
        *arg = tilec_type_arg(name, find_type(text));
        return expected == TILEC_NO_TYPE;
    }
    /* As an integer, -0 would lose its sign and a long number would not fit. */
    if (is_float_type(expected) && parse_real(name, text, expected, arg)) return true;
    return parse_integer(name, text, arg) || parse_real(name, text, TILEC_F64, arg);
}

static tilec_type expect_type(const char *name, const char *text, const char *suffix) {
    tilec_type type = find_type(suffix);
    if (!type) fail_usage("%s=%s: there is no type '%s'", name, text, suffix);
    return type;
}

/* shape = [digits {"x" digits}] [":" type] */
static struct array parse_random(const char *name, const char *text, const char *shape,
                                 bool with_data) {
    struct array array = {.view.type = TILEC_F32};
    tilec_tensor *view = &array.view;
    for (; *shape && *shape != ':'; view->rank++) {
        bool separated = view->rank == 0 || *shape++ == 'x';
        size_t digits = strspn(shape, decimal_digits);
        if (!separated || !digits)
            fail_usage("%s=%s: expected extents, as in random:64x128", name, text);
        if (view->rank == TILEC_MAX_RANK)
            fail_usage("%s=%s: a tensor has at most %d axes", name, text, TILEC_MAX_RANK);
        view->extents[view->rank] = strtoll(shape, NULL, 10); /* saturates, to be refused below */
        shape += digits;
    }
    tilec_type type = *shape ? expect_type(name, text, shape + 1) : TILEC_F32;
    array_lay_out(&array, text);
    if (with_data) array_fill_random(&array, name);
    array_convert(&array, type);
    return array;
}

static struct array read_tensor_file(const char *name, const char *path, tilec_type type,
                                     bool with_data) {
    char *role = allocate_text("the input '%s'", name);
    claim_input(path, role);
    free(role);
    struct array array = npy_read(path, with_data);
    if (!type) return array;
    struct conversion conversion = {path, array.view.type, .to = type};
    if (with_data && conversion_may_lose(&conversion)) {
        conversion_see(&conversion, array.data, NULL, (int64_t)array.count, 1);
        conversion_judge(&conversion);
    }
    array_convert(&array, type);
    return array;
}

struct array parse_tensor(const char *name, const char *text, bool with_data) {
    static const char prefix[] = "random:";
    if (strncmp(text, prefix, strlen(prefix)) == 0)
        return parse_random(name, text, text + strlen(prefix), with_data);
    if (!*text) fail_usage("%s=: expected FILE.npy or random:EXTENTS", name);

    /* A path may hold colons too. The last one brings in a type only if that reading is better. */
    tilec_type type = TILEC_NO_TYPE;
    char *path = allocate_text("%s", text), *colon = strrchr(path, ':');
    if (colon && !file_exists(text)) {
        *colon = '\0';
        if (find_type(colon + 1) || file_exists(path))
            type = expect_type(name, text, colon + 1);
        else
            *colon = ':';
    }
    struct array array = read_tensor_file(name, path, type, with_data);
    free(path);
    return array;
}

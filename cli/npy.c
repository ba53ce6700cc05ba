/* A .npy file is a magic string, a version, the header's length, the header and the elements. The
 * header is a Python literal: {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), } */
#include "npy.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

#include "files.h"
#include "report.h"

static const char magic[] = "\x93NUMPY";

enum { MAGIC_BYTES = sizeof magic - 1, MOST_HEADER_BYTES = 1 << 24, DATA_ALIGNMENT = 64 };

/* NumPy's kind and size for each type that it shares with us. */
static const char *const type_codes[TILEC_F64 + 1] = {
    [TILEC_BOOL] = "b1", [TILEC_I8] = "i1",  [TILEC_U8] = "u1",  [TILEC_I16] = "i2",
    [TILEC_U16] = "u2",  [TILEC_I32] = "i4", [TILEC_U32] = "u4", [TILEC_I64] = "i8",
    [TILEC_U64] = "u8",  [TILEC_F16] = "f2", [TILEC_F32] = "f4", [TILEC_F64] = "f8",
};

static const char host_order = __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ ? '<' : '>';

struct reader {
    const char *path;
    const char *formats; /* that the caller reads, for a message */
    FILE *file;
    char *at;     /* in the header's text */
    bool swapped; /* the file's byte order is not the host's */
    struct array array;
};

/* ---- The header ---- */

static _Noreturn void fail_header(const struct reader *r, const char *expected) {
    fail("%s: the .npy header is damaged: expected %s", r->path, expected);
}

static char peek(struct reader *r) {
    r->at += strspn(r->at, " \t\r\n");
    return *r->at;
}

static bool accept(struct reader *r, const char *token) {
    if (!peek(r) || strncmp(r->at, token, strlen(token)) != 0) return false;
    r->at += strlen(token);
    return true;
}

static void expect(struct reader *r, const char *token, const char *description) {
    if (!accept(r, token)) fail_header(r, description);
}

static const char *parse_string(struct reader *r) {
    char quote = peek(r);
    if (quote != '\'' && quote != '"') fail_header(r, "a string");
    char *start = ++r->at;
    while (*r->at != quote && isprint((unsigned char)*r->at)) r->at++;
    if (*r->at != quote) fail_header(r, "the end of a string");
    *r->at++ = '\0';
    return start;
}

static const char *describe_foreign_type(const char *code) {
    switch (code[0]) {
    case 'c': return "complex numbers";
    case 'O': return "pickled Python objects";
    case 'S':
    case 'U': return "strings";
    case 'M':
    case 'm': return "dates or times";
    case 'V': return "raw bytes (save bf16 or fp8 as f32, and convert with FILE.npy:TYPE)";
    default: return "elements of an unknown type";
    }
}

static void parse_type(struct reader *r) {
    if (peek(r) == '[') fail("%s: cannot read a structured array; save each field alone", r->path);
    const char *text = parse_string(r), *code = text;
    if (*code && strchr("<>|=", *code)) code++;
    r->swapped = (*text == '<' || *text == '>') && *text != host_order;
    for (tilec_type type = TILEC_BOOL; type <= TILEC_F64; type++) {
        if (!type_codes[type] || strcmp(code, type_codes[type]) != 0) continue;
        r->array.view.type = type;
        return;
    }
    fail("%s: cannot read dtype '%.32s': %s", r->path, text, describe_foreign_type(code));
}

static void parse_order(struct reader *r) {
    r->array.column_major = accept(r, "True");
    if (!r->array.column_major) expect(r, "False", "True or False");
}

static void parse_shape(struct reader *r) {
    tilec_tensor *view = &r->array.view;
    expect(r, "(", "a shape");
    for (view->rank = 0; !accept(r, ")"); view->rank++) {
        if (!isdigit((unsigned char)peek(r))) fail_header(r, "an extent");
        if (view->rank == TILEC_MAX_RANK)
            fail("%s: the array has more than %d axes", r->path, TILEC_MAX_RANK);
        view->extents[view->rank] = strtoll(r->at, &r->at, 10); /* saturates, to be refused later */
        accept(r, "L");                                         /* as Python 2 wrote it */
        if (peek(r) != ')') expect(r, ",", "a comma in the shape");
    }
}

static void parse_header(struct reader *r) {
    enum { KEYS = 3 };
    static const char *const keys[KEYS] = {"descr", "fortran_order", "shape"};
    static void (*const parsers[KEYS])(struct reader *) = {parse_type, parse_order, parse_shape};
    bool seen[KEYS] = {false};

    expect(r, "{", "a dictionary");
    for (int entry = 0; entry < KEYS; entry++) {
        if (entry) expect(r, ",", "descr, fortran_order and shape");
        const char *key = peek(r) == '}' ? "" : parse_string(r);
        int k = 0;
        while (k < KEYS && strcmp(key, keys[k]) != 0) k++;
        if (k == KEYS || seen[k]) fail_header(r, "descr, fortran_order and shape, once each");
        seen[k] = true;
        expect(r, ":", "a colon");
        parsers[k](r);
    }
    accept(r, ",");
    expect(r, "}", "the end of the dictionary");
    if (peek(r)) fail_header(r, "nothing after the dictionary");
}

/* ---- Reading ---- */

static size_t read_some(const struct reader *r, void *to, size_t bytes) {
    size_t got = fread(to, 1, bytes, r->file);
    if (ferror(r->file)) fail("cannot read %s: %s", r->path, strerror(errno));
    return got;
}

static void read_header_part(const struct reader *r, void *to, size_t bytes) {
    if (read_some(r, to, bytes) < bytes) fail("%s: the file is truncated in its header", r->path);
}

/* The name says more than the first bytes do, which in many formats are a count or the data. */
static _Noreturn void fail_format(const struct reader *r, const char start[MAGIC_BYTES]) {
    static const char *const known[][2] = {
        {".npz ", "a .npz archive of .npy files, which unzip takes out"},
        {".pt .pth ", "a PyTorch file, whose tensors numpy.save can write as .npy"},
        {".fbin .f16bin .ibin .u8bin .i8bin ", "in the binary format of big-ann-benchmarks"},
    };
    const char *suffix = strrchr(r->path, '.'), *kind = NULL;
    for (size_t i = 0; suffix && i < sizeof known / sizeof *known; i++)
        for (const char *at = known[i][0]; *at; at = strchr(at, ' ') + 1)
            if (strncasecmp(at, suffix, strlen(suffix)) == 0 && at[strlen(suffix)] == ' ')
                kind = known[i][1];
    if (!kind && memcmp(start, "PK\3\4", 4) == 0) kind = "a zip archive, as .npz and .pt files are";
    if (!kind && start[0] == '\x80' && start[1] >= 2 && start[1] <= 5 && start[2])
        kind = "pickled data";
    fail("%s: this is not a .npy file%s%s; the formats that are read: %s", r->path,
         kind ? ", but " : "", kind ? kind : "", r->formats);
}

static void read_header(struct reader *r) {
    char start[MAGIC_BYTES] = {0};
    size_t got = read_some(r, start, sizeof start);
    if (got == 0) fail("%s: the file is empty", r->path);
    if (memcmp(start, magic, got) != 0) fail_format(r, start);

    unsigned char version[2], digits[4] = {0};
    read_header_part(r, version, sizeof version);
    if (version[0] < 1 || version[0] > 3 || version[1] != 0)
        fail("%s: cannot read .npy version %d.%d, only 1 to 3", r->path, version[0], version[1]);
    read_header_part(r, digits, version[0] == 1 ? 2 : 4);
    size_t length = 0;
    for (int i = 3; i >= 0; i--) length = length << 8 | digits[i];
    if (length > MOST_HEADER_BYTES) fail("%s: a header of %zu bytes is too long", r->path, length);

    char *text = allocate(length + 1, 1);
    read_header_part(r, text, length);
    r->at = text;
    parse_header(r);
    r->at = NULL;
    free(text);
}

static void check_data_size(const struct reader *r, uint64_t found) {
    size_t needed = array_bytes(&r->array);
    if (found < needed)
        fail("%s: the file is truncated: its shape needs %zu bytes of data, and it has %" PRIu64,
             r->path, needed, found);
    if (found > needed)
        fail(
            "%s: the file is too long: it goes on after the %zu bytes of data that its shape needs",
            r->path, needed);
}

static void reverse_each(unsigned char *element, size_t count, size_t size) {
    for (; count; count--, element += size) {
        for (size_t low = 0, high = size - 1; low < high; low++, high--) {
            unsigned char byte = element[low];
            element[low] = element[high];
            element[high] = byte;
        }
    }
}

enum wanted { HEADER, DATA, DATA_OR_ITS_PLACE };

static struct array read_array(const char *path, const char *formats, enum wanted wanted) {
    struct reader r = {path, formats, .file = fopen(path, "rb")};
    if (!r.file) fail("cannot read %s: %s", path, strerror(errno));
    read_header(&r);
    struct array *array = &r.array;
    array_lay_out(array, path);

    /* Before allocating what the header claims. A pipe shows its size only once it is read. */
    struct stat found;
    bool regular = fstat(fileno(r.file), &found) == 0 && S_ISREG(found.st_mode);
    uint64_t start = regular ? (uint64_t)ftello(r.file) : 0;
    if (regular) check_data_size(&r, (uint64_t)found.st_size - start);
    bool usable = regular && !r.swapped && start % tilec_type_size(array->view.type) == 0;
    if (wanted == DATA_OR_ITS_PLACE && usable) {
        array->view.offset = start;
    } else if (wanted != HEADER) {
        char beyond;
        array_fill_zeros(array);
        size_t got = read_some(&r, array->data, array_bytes(array));
        check_data_size(&r, got + read_some(&r, &beyond, 1));
        if (r.swapped) reverse_each(array->data, array->count, tilec_type_size(array->view.type));
    }
    fclose(r.file);
    return *array;
}

struct array npy_read(const char *path, bool with_data) {
    return read_array(path, ".npy", with_data ? DATA : HEADER);
}

struct array npy_locate(const char *path, const char *formats) {
    return read_array(path, formats, DATA_OR_ITS_PLACE);
}

/* ---- Writing ---- */

void npy_write(const char *path, struct array *array) {
    const tilec_tensor *view = &array->view;
    if (!type_codes[view->type]) array_convert(array, TILEC_F32);

    enum { PREFIX_BYTES = MAGIC_BYTES + 4, EXTENT_BYTES = sizeof "9223372036854775807, " };
    char head[2 * DATA_ALIGNMENT + TILEC_MAX_RANK * EXTENT_BYTES + DATA_ALIGNMENT];
    size_t end = PREFIX_BYTES;
    end += (size_t)snprintf(head + end, sizeof head - end,
                            "{'descr': '%c%s', 'fortran_order': %s, 'shape': (",
                            tilec_type_size(view->type) == 1 ? '|' : host_order,
                            type_codes[view->type], array->column_major ? "True" : "False");
    for (int axis = 0; axis < view->rank; axis++)
        end += (size_t)snprintf(head + end, sizeof head - end, "%s%" PRId64, axis ? ", " : "",
                                view->extents[axis]);
    end += (size_t)snprintf(head + end, sizeof head - end, "%s), }", view->rank == 1 ? "," : "");
    while ((end + 1) % DATA_ALIGNMENT != 0) head[end++] = ' ';
    head[end++] = '\n';

    size_t length = end - PREFIX_BYTES;
    const unsigned char version_and_length[4] = {1, 0, length & 0xff, (length >> 8) & 0xff};
    memcpy(head, magic, MAGIC_BYTES);
    memcpy(head + MAGIC_BYTES, version_and_length, sizeof version_and_length);
    draft_file(path, head, end, array->data, array_bytes(array));
}

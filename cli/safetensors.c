#include "safetensors.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "report.h"

enum { LENGTH_BYTES = sizeof(uint64_t), LISTED_NAMES = 8, NAME_CAPACITY = 1024 };

struct header {
    const char *path, *at, *end;
};

struct name {
    char text[NAME_CAPACITY]; /* a longer one is cut */
};

/* ---- As much JSON as the format has ---- */

static _Noreturn void damaged(const struct header *h) {
    fail("%s: the file is damaged: its header is not that of safetensors", h->path);
}

static bool take(struct header *h, const char *word) {
    size_t length = strlen(word);
    while (h->at < h->end && *h->at && strchr(" \t\r\n", *h->at)) h->at++;
    if ((size_t)(h->end - h->at) < length || memcmp(h->at, word, length) != 0) return false;
    h->at += length;
    return true;
}

static void expect(struct header *h, const char *word) {
    if (!take(h, word)) damaged(h);
}

/* Whether a list has another item, after the `index` items so far. */
static bool has_item(struct header *h, const char *closer, int64_t index) {
    if (take(h, closer)) return false;
    if (index) expect(h, ",");
    return true;
}

/* An escape only loses its backslash, which suffices for quotes and for paths. */
static struct name read_string(struct header *h) {
    struct name name = {""};
    expect(h, "\"");
    for (size_t length = 0; h->at < h->end && *h->at != '"'; h->at++) {
        if (*h->at == '\\' && h->at + 1 < h->end) h->at++;
        if (length < NAME_CAPACITY - 1) name.text[length++] = *h->at;
    }
    expect(h, "\"");
    return name;
}

static int64_t read_integer(struct header *h) {
    take(h, "");
    const char *start = h->at;
    int64_t value = 0;
    for (; h->at < h->end && *h->at >= '0' && *h->at <= '9' && value < INT64_MAX / 10; h->at++)
        value = 10 * value + (*h->at - '0');
    if (h->at == start) damaged(h);
    return value;
}

/* Gives how many there are, and keeps as many as fit. */
static int64_t read_integers(struct header *h, int64_t *values, int room) {
    int64_t count = 0;
    for (expect(h, "["); has_item(h, "]", count); count++) {
        int64_t value = read_integer(h);
        if (count < room) values[count] = value;
    }
    return count;
}

/* ---- Entries ---- */

struct entry {
    struct name type;
    int64_t rank, extents[TILEC_MAX_RANK], offsets[2];
};

/* The metadata has this form too, with only strings for values. */
static struct entry read_entry(struct header *h, bool is_tensor) {
    struct entry entry = {.rank = 0};
    if (take(h, "null")) return entry;
    expect(h, "{");
    for (int64_t i = 0; has_item(h, "}", i); i++) {
        struct name key = read_string(h);
        expect(h, ":");
        if (is_tensor && strcmp(key.text, "shape") == 0)
            entry.rank = read_integers(h, entry.extents, TILEC_MAX_RANK);
        else if (is_tensor && strcmp(key.text, "data_offsets") == 0)
            read_integers(h, entry.offsets, 2);
        else if (strcmp(key.text, "dtype") == 0)
            entry.type = read_string(h);
        else
            read_string(h);
    }
    return entry;
}

static struct entry find_entry(struct header *h, const char *wanted) {
    struct entry found = {.rank = 0};
    char names[(LISTED_NAMES + 1) * (NAME_CAPACITY + 2)] = "";
    int64_t tensors = 0, matches = 0;
    expect(h, "{");
    for (int64_t i = 0; has_item(h, "}", i); i++) {
        struct name name = read_string(h);
        bool is_tensor = strcmp(name.text, "__metadata__") != 0;
        expect(h, ":");
        struct entry entry = read_entry(h, is_tensor);
        if (!is_tensor) continue;
        if (!wanted || strcmp(name.text, wanted) == 0) found = entry, matches++;
        if (tensors++ <= LISTED_NAMES)
            snprintf(names + strlen(names), sizeof names - strlen(names), "%s%s",
                     tensors > 1 ? ", " : "", tensors > LISTED_NAMES ? "..." : name.text);
    }
    if (matches == 1) return found;
    if (!tensors) fail("%s: the file has no tensors", h->path);
    if (wanted && !matches) fail("%s has no tensor '%s'; it has %s", h->path, wanted, names);
    fail("%s has %" PRId64 " tensors, so name one, as in %s:NAME; it has %s", h->path, tensors,
         h->path, names);
}

static tilec_type type_named(const char *path, const char *name) {
    for (tilec_type type = TILEC_I8; type <= TILEC_F64; type++)
        if (strcasecmp(name, tilec_type_name(type)) == 0) return type;
    fail("%s: the tensor's type is '%s', which cannot be read", path, name);
}

tilec_tensor safetensors_locate(const char *path, const char *memory, size_t bytes,
                                const char *name) {
    uint64_t length = 0;
    if (bytes >= LENGTH_BYTES) memcpy(&length, memory, LENGTH_BYTES);
    if (bytes > LENGTH_BYTES && memory[LENGTH_BYTES] != '{')
        damaged(&(struct header){.path = path});
    if (bytes < LENGTH_BYTES || length > bytes - LENGTH_BYTES)
        fail("%s: the file is truncated in its header", path);
    struct header header = {path, memory + LENGTH_BYTES, memory + LENGTH_BYTES + length};
    struct entry entry = find_entry(&header, name);
    if (entry.rank > TILEC_MAX_RANK) fail("%s: the tensor has %" PRId64 " axes", path, entry.rank);

    struct array array = {
        .view = {.type = type_named(path, entry.type.text), .rank = (int)entry.rank}};
    memcpy(array.view.extents, entry.extents, sizeof entry.extents);
    array_lay_out(&array, path);
    uint64_t start = LENGTH_BYTES + length, end = start + (uint64_t)entry.offsets[1];
    if (entry.offsets[1] < entry.offsets[0] ||
        (uint64_t)(entry.offsets[1] - entry.offsets[0]) != array_bytes(&array))
        fail("%s: the file is damaged: the tensor's shape and its bytes do not agree", path);
    if (end > bytes)
        fail("%s: the file is truncated: it has %zu bytes, but the tensor ends at %" PRIu64, path,
             bytes, end);
    array.view.offset = start + (uint64_t)entry.offsets[0];
    return array.view;
}

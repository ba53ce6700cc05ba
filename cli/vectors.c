#include "vectors.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "npy.h"
#include "report.h"
#include "safetensors.h"

enum { PREFIX_BYTES = sizeof(int32_t), HEADER_BYTES = 2 * sizeof(uint32_t) };

static void on_lost_page(int number) {
    static const char text[] = "tilec: an input file was cut short or failed while it was read\n";
    (void)number;
    (void)!write(STDERR_FILENO, text, sizeof text - 1);
    _Exit(EXIT_FAILURE);
}

static void map_file(struct vectors *v) {
    struct stat found;
    int file = open(v->path, O_RDONLY | O_NONBLOCK); /* a pipe might never get a writer */
    if (file < 0 || fstat(file, &found) != 0) fail("cannot read %s: %s", v->path, strerror(errno));
    if (!S_ISREG(found.st_mode)) fail("cannot map %s: it is not a regular file", v->path);
    if (found.st_size == 0) fail("%s: the file is empty", v->path);

    v->bytes = (size_t)found.st_size;
    v->memory = mmap(NULL, v->bytes, PROT_READ, MAP_SHARED, file, 0);
    if (v->memory == MAP_FAILED) fail("cannot map %s: %s", v->path, strerror(errno));
    v->mapped = true;
    close(file);
    signal(SIGBUS, on_lost_page);
}

/* ---- .fvecs and its kin ---- */

static size_t record_bytes(const struct vectors *v) {
    return (size_t)v->view.strides[0] * tilec_type_size(v->view.type);
}

static int32_t dimension_of(const struct vectors *v, int64_t index) {
    int32_t dimension;
    memcpy(&dimension, v->memory + (size_t)index * record_bytes(v), sizeof dimension);
    return dimension;
}

static void check_dimensions(struct vectors *v, int64_t count) {
    for (; v->checked < count; v->checked++)
        if (dimension_of(v, v->checked) != v->view.extents[1])
            fail("%s: vector %" PRId64 " has dimension %" PRId32 ", but the first has %" PRId64,
                 v->path, v->checked, dimension_of(v, v->checked), v->view.extents[1]);
}

static void open_prefixed(struct vectors *v, tilec_type type) {
    map_file(v);
    if (v->bytes < PREFIX_BYTES) fail("%s: the file is truncated in its first vector", v->path);
    v->prefixed = true;
    int64_t dimension = dimension_of(v, 0);
    if (dimension < 1)
        fail("%s: the file is damaged: its first vector has dimension %" PRId64, v->path,
             dimension);
    int64_t stride = dimension + (int64_t)(PREFIX_BYTES / tilec_type_size(type));
    v->view = (tilec_tensor){NULL, PREFIX_BYTES, type, 2, {0, dimension}, {stride, 1}};
    v->view.extents[0] = (int64_t)(v->bytes / record_bytes(v));

    /* One vector of another length puts the last out of step, which saves a pass over them all. */
    int64_t last = (int64_t)((v->bytes - PREFIX_BYTES) / record_bytes(v));
    if (dimension_of(v, last) != dimension) check_dimensions(v, last + 1);
    if (v->bytes % record_bytes(v))
        fail("%s: the file is truncated: vector %" PRId64 ", of dimension %" PRId64
             ", has %zu of its %zu bytes",
             v->path, v->view.extents[0], dimension, v->bytes % record_bytes(v), record_bytes(v));
}

/* ---- .fbin and its kin: the count and the dimension, and then the vectors ---- */

static void open_counted(struct vectors *v, tilec_type type) {
    map_file(v);
    uint32_t header[2];
    if (v->bytes < HEADER_BYTES) fail("%s: the file is truncated in its header", v->path);
    memcpy(header, v->memory, HEADER_BYTES);
    struct array array = {.view = {.type = type, .rank = 2, .extents = {header[0], header[1]}}};
    array_lay_out(&array, v->path);
    size_t held = v->bytes - HEADER_BYTES, needed = array_bytes(&array);
    bool has_distances =
        type == TILEC_I32 && held % 2 == 0 && held / 2 == needed; /* after true ids */
    if (held != needed && !has_distances)
        fail("%s: the file is %s: %" PRIu32 " vectors of dimension %" PRIu32
             " in %s take %zu bytes, but it has %zu after its header",
             v->path, held < needed ? "truncated" : "too long", header[0], header[1],
             tilec_type_name(type), needed, held);
    v->view = array.view;
    v->view.offset = HEADER_BYTES;
}

/* ---- Arrays of any shape ---- */

static void open_npy(struct vectors *v) {
    struct array array = npy_locate(
        v->path, ".npy, .fvecs, .bvecs, .ivecs, .fbin, .u8bin, .i8bin, .ibin and .safetensors");
    v->view = array.view;
    v->memory = array.data;
    v->bytes = array_bytes(&array);
    if (!array.data) map_file(v);
}

static void open_safetensors(struct vectors *v, const char *name) {
    map_file(v);
    v->view = safetensors_locate(v->path, v->memory, v->bytes, name);
    if (v->view.offset % tilec_type_size(v->view.type) == 0) return;

    size_t bytes = v->bytes - v->view.offset; /* early writers did not align the tensors */
    char *aligned = memcpy(allocate(bytes, 1), v->memory + v->view.offset, bytes);
    munmap(v->memory, v->bytes);
    v->memory = aligned, v->bytes = bytes, v->mapped = false, v->view.offset = 0;
}

/* ---- Any of them ---- */

static const struct format {
    const char *suffix;
    void (*open)(struct vectors *v, tilec_type type);
    tilec_type type;
} formats[] = {
    {".fvecs", open_prefixed, TILEC_F32}, {".bvecs", open_prefixed, TILEC_U8},
    {".ivecs", open_prefixed, TILEC_I32}, {".fbin", open_counted, TILEC_F32},
    {".u8bin", open_counted, TILEC_U8},   {".i8bin", open_counted, TILEC_I8},
    {".ibin", open_counted, TILEC_I32},   {NULL, NULL, TILEC_NO_TYPE},
};

/* Where ".safetensors" ends, if that is at the end of the path or before a colon. */
static char *end_of_safetensors(char *path) {
    static const char suffix[] = ".safetensors";
    for (char *dot = path; (dot = strchr(dot, '.')); dot++)
        if (strncasecmp(dot, suffix, strlen(suffix)) == 0 && strchr(":", dot[strlen(suffix)]))
            return dot + strlen(suffix);
    return NULL;
}

struct vectors vectors_open(const char *path, bool may_be_one) {
    struct vectors v = {.path = allocate_text("%s", path)};
    const char *suffix = strrchr(path, '.');
    const struct format *format = formats;
    while (format->suffix && (!suffix || strcasecmp(suffix, format->suffix) != 0)) format++;
    char *end = end_of_safetensors(v.path);
    if (end) {
        const char *name = *end ? end + 1 : NULL;
        *end = '\0';
        open_safetensors(&v, name);
    } else if (format->open) {
        format->open(&v, format->type);
    } else {
        open_npy(&v);
    }

    tilec_tensor *view = &v.view;
    if (view->rank == 1 && may_be_one)
        *view = (tilec_tensor){NULL, view->offset, view->type, 2, {1, view->extents[0]}, {0, 1}};
    if (view->rank != 2)
        fail("%s: the array has %d ax%cs, but must have 2: a row for each vector", path, view->rank,
             view->rank == 1 ? 'i' : 'e');
    return v;
}

void vectors_close(struct vectors *vectors) {
    if (vectors->mapped)
        munmap(vectors->memory, vectors->bytes);
    else
        free(vectors->memory);
    free(vectors->path);
}

void vectors_copy(const struct vectors *vectors, int64_t first, int64_t count, tilec_type type,
                  void *to) {
    const tilec_tensor *view = &vectors->view;
    int64_t run = view->strides[1] == 1 ? view->extents[1] : 1; /* elements that lie together */
    for (int64_t row = first; row < first + count; row++) {
        for (int64_t column = 0; column < view->extents[1]; column += run) {
            size_t at = (size_t)(row * view->strides[0] + column * view->strides[1]);
            const char *from = vectors->memory + view->offset + at * tilec_type_size(view->type);
            must(tilec_convert(type, to, view->type, from, (size_t)run));
            to = (char *)to + (size_t)run * tilec_type_size(type);
        }
    }
}

void vectors_pass(struct vectors *vectors, int64_t count) {
    if (vectors->prefixed) check_dimensions(vectors, count);
    if (vectors->mapped) madvise(vectors->memory, vectors->bytes, MADV_DONTNEED);
}

/* tilec search: the nearest rows of one file to each row of another.
 *
 * The queries go to the device in batches, and the base streams past each batch, so only the
 * results take memory that grows with the files. For an index, the whole base goes to the device.
 */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tilec_ops.h>
#include <time.h>
#include <unistd.h>

#include "call.h"
#include "claims.h"
#include "conversion.h"
#include "files.h"
#include "index.h"
#include "npy.h"
#include "profile.h"
#include "recall.h"
#include "report.h"
#include "vectors.h"

enum { USUAL_K = 10, MOST_BATCH_QUERIES = 16384, MOST_BATCH_BYTES = 64 << 20 };
enum { IDS, SCORES, RESULTS };

static const char *const result_names[RESULTS] = {"ids", "scores"};

struct search {
    struct vectors base, queries;
    tilec_type type; /* to which both are converted, if any */
    int64_t k;
    tilec_arg metric;
    struct array results[RESULTS];

    tilec_device *device;
    tilec_stream *stream;
    const struct request *request;
    struct index index;
    int64_t first, count; /* the batch of queries that is under way */

    bool has_shown;
    struct timespec start;
};

/* ---- What is asked ---- */

static tilec_arg find_metric(const char *name) {
    tilec_kernel *knn;
    tilec_param_info param = {.size = sizeof param, .name = ""};
    must(tilec_module_kernel(NULL, "knn", &knn));
    for (size_t i = 0; strcmp(param.name, "metric") != 0; i++)
        must(tilec_kernel_param(knn, i, &param));

    char known[128] = "";
    for (int i = 0; param.choices[i]; i++) {
        if (strcmp(name, param.choices[i]) == 0) return tilec_integer_arg("metric", i);
        snprintf(known + strlen(known), sizeof known - strlen(known), "%s%s", i ? ", " : "",
                 param.choices[i]);
    }
    fail_usage("there is no metric '%s'; the choices are %s", name, known);
}

static const tilec_type searchable[] = {TILEC_F32, TILEC_F16, TILEC_BF16, TILEC_I8, TILEC_U8, 0};

static tilec_type find_searchable(const char *name) {
    const tilec_type *type = searchable;
    while (*type && strcmp(name, tilec_type_name(*type)) != 0) type++;
    return *type;
}

static void check_type(const struct search *search, const struct vectors *file) {
    const char *name = tilec_type_name(file->view.type);
    if (search->metric.value.integer == TILEC_HAMMING && file->view.type != TILEC_U8)
        fail("%s: the type is %s, but hamming needs bits that are packed in u8", file->path, name);
    if (!search->type && !find_searchable(name))
        fail("%s: the type is %s, but must be f32, f16, i8 or u8; --type f32 converts it",
             file->path, name);
}

static void open_files(struct search *search, const struct request *request) {
    struct vectors *base = &search->base, *queries = &search->queries;
    *base = vectors_open(request->subjects[0], false);
    *queries = vectors_open(request->subjects[1], true);
    claim_input(base->path, "the base");
    claim_input(queries->path, "the queries");
    check_type(search, base);
    check_type(search, queries);
    if (base->view.extents[1] != queries->view.extents[1])
        fail("%s has vectors of dimension %" PRId64 ", but %s of dimension %" PRId64, base->path,
             base->view.extents[1], queries->path, queries->view.extents[1]);
    if (request->lists > base->view.extents[0] || (request->lists && !base->view.extents[1]))
        fail("%s has %" PRId64 " vectors of dimension %" PRId64 ", which cannot fill %" PRId32
             " lists",
             base->path, base->view.extents[0], base->view.extents[1], request->lists);
}

static tilec_type type_for(const struct search *search, const struct vectors *file) {
    return search->type ? search->type : file->view.type;
}

static void check_index_options(const struct request *request, tilec_arg metric) {
    if (!request->lists && (request->probes || request->codes))
        fail_usage("%s needs --lists", request->probes ? "--probes" : "--codes");
    if (request->candidates && !request->codes) fail_usage("--candidates needs --codes");
    if (request->candidates && request->candidates < (request->k ? request->k : USUAL_K))
        fail_usage("--candidates must be at least k");
    if (request->lists && metric.value.integer == TILEC_HAMMING)
        fail_usage("--lists does not work with the metric hamming");
}

/* Reads the whole file, so that no result comes of data that the type cannot hold. */
static void check_conversion(const struct search *search, struct vectors *file) {
    const tilec_tensor *view = &file->view;
    int64_t metric = search->metric.value.integer, size = (int64_t)tilec_type_size(view->type);
    struct conversion conversion = {file->path, view->type, type_for(search, file),
                                    .each_vector = metric == TILEC_COSINE ||
                                                   metric == TILEC_COSINE_SIMILARITY};
    if (!conversion_may_lose(&conversion) || !view->extents[1]) return;

    const char *first = file->memory + view->offset;
    int64_t rows_at_once = 1 + MOST_BATCH_BYTES / (view->extents[1] * size);
    for (int64_t row = 0; row < view->extents[0]; row++) {
        conversion_see(&conversion, first + row * view->strides[0] * size,
                       file == &search->base ? first : NULL, view->extents[1], view->strides[1]);
        if ((row + 1) % rows_at_once == 0) vectors_pass(file, row + 1);
    }
    vectors_pass(file, view->extents[0]);
    conversion_judge(&conversion);
}

/* ---- Progress ---- */

static double seconds_since(struct timespec start) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)(now.tv_sec - start.tv_sec) + 1e-9 * (double)(now.tv_nsec - start.tv_nsec);
}

static int on_progress(void *user, int64_t done, int64_t rows) {
    struct search *search = user;
    vectors_pass(&search->base, done);
    double queries = (double)search->first + (double)search->count * (double)done / (double)rows;
    double share = queries / (double)search->queries.view.extents[0];
    if (share >= 1) return 0;

    char text[64];
    snprintf(text, sizeof text, "searched %d%%, about %.0f s left", (int)(100 * share),
             seconds_since(search->start) * (1 - share) / share);
    show_progress(text);
    search->has_shown = true;
    return 0;
}

/* ---- Searching ---- */

static bool is_on_cpu(const struct search *search) {
    tilec_device_info info = {.size = sizeof info};
    must(tilec_device_describe(search->device, &info));
    return strncmp(info.name, "cpu", strlen("cpu")) == 0;
}

static void borrow_base(struct search *search) {
    tilec_device *host = NULL;
    if (!is_on_cpu(search)) must(tilec_device_open("cpu", &host));

    struct vectors *base = &search->base;
    tilec_memory mapped = {.address = (uintptr_t)base->memory};
    tilec_buffer_options options = {.size = sizeof options, .borrowed = &mapped};
    must(tilec_buffer_create(host ? host : search->device, base->bytes, &options,
                             &base->view.buffer));
    tilec_device_release(host);
}

static tilec_tensor create_matrix(const struct search *search, tilec_type type, int64_t rows,
                                  int64_t width) {
    tilec_tensor tensor;
    must(tilec_tensor_create(search->device, type, 2, (int64_t[]){rows, width}, &tensor));
    return tensor;
}

static tilec_tensor upload(struct search *search, struct vectors *file, int64_t first,
                           int64_t count) {
    tilec_tensor tensor =
        create_matrix(search, type_for(search, file), count, file->view.extents[1]);
    size_t row = (size_t)tensor.extents[1] * tilec_type_size(tensor.type);
    int64_t step = 1 + (int64_t)(MOST_BATCH_BYTES / (row + 1));
    void *dense = allocate((size_t)(count < step ? count : step), row);
    for (int64_t done = 0; done < count; done += step) {
        int64_t rows = count - done < step ? count - done : step;
        vectors_copy(file, first + done, rows, tensor.type, dense);
        vectors_pass(file, first + done + rows);
        must(tilec_buffer_write(search->stream, tensor.buffer, (size_t)done * row, dense,
                                (size_t)rows * row));
    }
    free(dense);
    return tensor;
}

/* A CPU reads the base where it is mapped. */
static void build_index(struct search *search) {
    tilec_tensor *base = &search->base.view;
    show_progress("building the index");
    if (is_on_cpu(search) && base->type == type_for(search, &search->base)) {
        vectors_pass(&search->base, base->extents[0]);
    } else {
        tilec_buffer_release(base->buffer);
        *base = upload(search, &search->base, 0, base->extents[0]);
    }
    search->index = index_build(search->device, search->stream, base, search->request->lists,
                                search->request->codes, search->metric);
    show_progress("");
}

static void find_neighbours(struct search *search, const tilec_tensor *queries,
                            const tilec_tensor found[RESULTS]) {
    const struct request *request = search->request;
    if (request->lists) {
        tilec_arg more[3] = {search->metric};
        size_t count = 1;
        if (request->probes) more[count++] = tilec_integer_arg("probes", request->probes);
        if (request->candidates)
            more[count++] = tilec_integer_arg("candidates", request->candidates);
        index_search(&search->index, search->stream, queries, &found[IDS], &found[SCORES], more,
                     count);
        return;
    }
    tilec_streamed_options options = {.size = sizeof options,
                                      .convert_to = search->type,
                                      .progress = on_progress,
                                      .progress_user = search};
    must(tilec_knn_streamed(search->stream, queries, &search->base.view, &found[IDS],
                            &found[SCORES], &search->metric, 1, &options));
}

static void search_batch(struct search *search) {
    tilec_tensor queries = upload(search, &search->queries, search->first, search->count);
    tilec_tensor found[RESULTS];
    for (int i = 0; i < RESULTS; i++)
        found[i] = create_matrix(search, search->results[i].view.type, search->count, search->k);
    find_neighbours(search, &queries, found);
    for (int i = 0; i < RESULTS; i++) {
        size_t row = (size_t)search->k * tilec_type_size(found[i].type);
        char *to = (char *)search->results[i].data + (size_t)search->first * row;
        must(
            tilec_buffer_read(search->stream, found[i].buffer, 0, to, (size_t)search->count * row));
        tilec_buffer_release(found[i].buffer);
    }
    tilec_buffer_release(queries.buffer);
}

static void search_all(struct search *search) {
    const int64_t *extents = search->queries.view.extents;
    for (int i = 0; i < RESULTS; i++) {
        struct array *result = &search->results[i];
        result->view = (tilec_tensor){.type = i == IDS ? TILEC_I64 : TILEC_F32,
                                      .rank = 2,
                                      .extents = {extents[0], search->k}};
        array_lay_out(result, result_names[i]);
        array_fill_zeros(result);
    }
    size_t each = (size_t)extents[1] * tilec_type_size(type_for(search, &search->queries)) +
                  (size_t)search->k * (sizeof(int64_t) + sizeof(float));
    int64_t batch = each < MOST_BATCH_BYTES ? (int64_t)(MOST_BATCH_BYTES / each) : 1;
    if (batch > MOST_BATCH_QUERIES) batch = MOST_BATCH_QUERIES;

    clock_gettime(CLOCK_MONOTONIC, &search->start);
    for (; search->first < extents[0]; search->first += batch) {
        search->count = extents[0] - search->first < batch ? extents[0] - search->first : batch;
        search_batch(search);
    }
    if (search->has_shown) show_progress("");
}

/* ---- The results ---- */

static int column_width(const char *title, int64_t largest) {
    int digits = snprintf(NULL, 0, "%" PRId64, largest);
    return digits > (int)strlen(title) ? digits : (int)strlen(title);
}

static void print_table(const struct search *search) {
    const int64_t *ids = search->results[IDS].data, k = search->k;
    const float *scores = search->results[SCORES].data;
    int query = column_width("query", search->queries.view.extents[0] - 1);
    int rank = column_width("rank", k), id = column_width("id", search->base.view.extents[0] - 1);
    printf("%*s  %*s  %*s  score\n", query, "query", rank, "rank", id, "id");
    for (int64_t at = 0; at < (int64_t)search->results[IDS].count && !ferror(stdout); at++) {
        char score[NUMBER_CAPACITY];
        format_real(score, scores[at], false);
        printf("%*" PRId64 "  %*" PRId64 "  %*" PRId64 "  %s\n", query, at / k, rank, at % k + 1,
               id, ids[at], score);
    }
}

static void print_recall(const struct search *search, int64_t *true_ids) {
    int64_t queries = search->queries.view.extents[0];
    double seconds = seconds_since(search->start);
    printf("recall@%" PRId64 ": %.4f\n", search->k,
           recall_of(search->results[IDS].data, true_ids, queries, search->k));
    printf("%" PRId64 " queries in %s\n", queries, duration_text(seconds).text);
}

/* Comes before the search, so that a long one is not lost to a folder that cannot be used. */
static char *prepare_path(const struct request *request, const char *name) {
    if (!request->out_folder) return NULL;
    make_folder(request->out_folder);
    char *path = allocate_text("%s/%s.npy", request->out_folder, name);
    if (access(request->out_folder, W_OK | X_OK) != 0)
        fail("cannot write %s: %s", path, strerror(errno));
    claim_output(path, name);
    return path;
}

int command_search(const struct request *request) {
    struct search search = {.request = request,
                            .k = request->k ? request->k : USUAL_K,
                            .metric = find_metric(request->metric ? request->metric : "l2"),
                            .type = request->type ? find_searchable(request->type) : TILEC_NO_TYPE};
    if (request->type && !search.type)
        fail_usage("--type must be f32, f16, bf16, i8 or u8, not '%s'", request->type);
    check_index_options(request, search.metric);
    load_tuning(NULL, request->tuning);
    open_files(&search, request);
    int64_t *true_ids = request->truth
                            ? read_true_ids(request->truth, &search.queries, &search.base, search.k)
                            : NULL;
    must(tilec_device_open(request->device, &search.device));
    profile_start(request, search.device);
    must(tilec_stream_create(search.device, NULL, &search.stream));
    char *paths[RESULTS];
    for (int i = 0; i < RESULTS; i++) paths[i] = prepare_path(request, result_names[i]);
    profile_claim(request);
    check_conversion(&search, &search.queries);
    check_conversion(&search, &search.base);

    borrow_base(&search);
    if (request->lists) build_index(&search);
    search_all(&search);
    if (true_ids)
        print_recall(&search, true_ids);
    else if (!request->out_folder)
        print_table(&search);
    free(true_ids);
    for (int i = 0; i < RESULTS; i++) {
        if (paths[i]) npy_write(paths[i], &search.results[i]);
        free(paths[i]);
        free(search.results[i].data);
    }
    publish_drafts();
    index_release(&search.index);
    tilec_buffer_release(search.base.view.buffer);
    tilec_stream_release(search.stream);
    profile_finish(request, search.device);
    tilec_device_release(search.device);
    vectors_close(&search.base);
    vectors_close(&search.queries);
    return EXIT_SUCCESS;
}

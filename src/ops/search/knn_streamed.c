/* tilec_knn_streamed: knn on one chunk of the base after another, and knn_merge of each chunk's
 * answer with the best so far.
 *
 * A chunk in host memory goes to one of two buffers of the device, on a stream of its own, while
 * the chunk in the other buffer is being searched. If the caller follows the progress, many queries
 * meet each chunk in several batches, with a report after each. */
#include "ops/core/operation.h"
#include "ops/search/search.h"
#include "plan/views.h"

#include <inttypes.h>
#include <math.h>

enum {
    USUAL_CHUNK_BYTES = 64 << 20,
    ALIGNMENT = 256, /* of rows and of bytes, so that all chunks suit the same compiled variants */
    MOST_FEEDS = 3,
    BATCH_WORK = 1 << 30, /* in multiply-adds for each core, which take a CPU some 50 ms */
    SELECTION_WORK = 32,  /* that is as much as choosing costs for a query and a row */
};

/* A tensor with an entry for each row of the base: the base itself, `allow` or `norms`. */
struct feed {
    const char *name;
    tilec_tensor whole;
    int axis;           /* that has the entries */
    int64_t rows_each;  /* 8 where they are bits */
    tilec_tensor chunk; /* what knn gets */

    /* These are made only if they are needed. */
    tilec_tensor packed;      /* a chunk made dense and converted, on the feed's device */
    tilec_stream *packer;     /* for that device, if it is not the one that searches */
    tilec_buffer *uploads[2]; /* on the device that searches */
};

/* Three places for ids or for scores. A chunk's answer goes to the middle one, and the best so far
 * changes sides at each merge. The two that are merged are then always neighbours. */
struct answers {
    tilec_tensor first;
    uint64_t step; /* in bytes */
};

struct search {
    tilec_stream *stream, *uploader;
    tilec_streamed_options options;
    const tilec_tensor *queries, *ids, *scores;
    int64_t rows, chunk_rows, rows_reported;
    int64_t start; /* the first row of the chunk that is being searched */
    bool has_bits, has_own_filters;
    int batch_axis; /* of the queries and the results; -1 if they make one batch */
    int64_t batch_length;

    struct feed feeds[MOST_FEEDS]; /* the base comes first */
    int feed_count;
    tilec_arg args[MAX_ARGUMENTS]; /* the rest of knn's */
    size_t arg_count;
    tilec_arg metric;

    struct answers best_ids, best_scores;
    tilec_tensor offsets;
};

#define REFUSE(...) error_set(TILEC_INVALID_ARGUMENT, "tilec_knn_streamed: " __VA_ARGS__)

/* ---- Checking the call ---- */

static bool is_elsewhere(const struct search *search, const tilec_tensor *tensor) {
    return !view_is_empty(tensor) && tensor->buffer->device != search->stream->device;
}

static tilec_status add_feed(struct search *search, const char *name, const tilec_tensor *whole) {
    bool is_base = search->feed_count == 0;
    if (search->feed_count == MOST_FEEDS) return REFUSE("'%s' is given twice", name);
    TRY(view_check_form(name, whole));
    int axis = is_base ? 0 : whole->rank - 1;
    int64_t rows_each = !is_base && whole->type == TILEC_U8 ? 8 : 1;
    if (is_base ? whole->rank != 2
                : axis < 0 || whole->extents[axis] != ceiling(search->rows, rows_each))
        return REFUSE("'%s' is %s, but must %s", name, view_text(whole).text,
                      is_base ? "be a matrix"
                              : "have one element for each row of the base, or one bit");
    search->has_bits |= rows_each > 1;
    search->has_own_filters |= axis > 0;
    if (!view_is_empty(whole) && !whole->buffer) return REFUSE("'%s' has no buffer", name);
    if (is_elsewhere(search, whole) && whole->buffer->device->driver != &cpu_driver)
        return REFUSE("'%s' is on %s, which is neither the stream's device nor a cpu", name,
                      whole->buffer->device->name);

    struct feed *feed = &search->feeds[search->feed_count++];
    *feed = (struct feed){name, *whole, axis, rows_each, .chunk = *whole};
    if (is_base && search->options.convert_to) feed->chunk.type = search->options.convert_to;
    return view_check_form(name, &feed->chunk);
}

static tilec_status sort_arguments(struct search *search, const tilec_arg *more, size_t count) {
    if (count > MAX_ARGUMENTS - 5) return REFUSE("too many arguments");
    for (const tilec_arg *arg = more; count; arg++, count--) {
        if (!arg->name) return REFUSE("each argument in 'more' needs a name");
        bool by_row = strcmp(arg->name, "allow") == 0 || strcmp(arg->name, "norms") == 0;
        if (by_row && arg->kind == TILEC_ARG_TENSOR && arg->value.tensor)
            TRY(add_feed(search, arg->name, arg->value.tensor));
        else
            search->args[search->arg_count++] = *arg;
        if (strcmp(arg->name, "metric") == 0) search->metric = *arg;
        if (strcmp(arg->name, "exclude") == 0 && arg->value.tensor) search->has_own_filters = true;
    }
    return TILEC_OK;
}

static int64_t choose_chunk_rows(const struct search *search) {
    uint64_t bytes = search->options.chunk_bytes;
    if (!bytes) {
        uint64_t share = search->stream->device->opened->memory_bytes / 8;
        bytes = share && share < USUAL_CHUNK_BYTES ? share : USUAL_CHUNK_BYTES;
    }
    const tilec_tensor *base = &search->feeds[0].chunk;
    uint64_t rows = bytes / tilec_type_size(base->type);
    if (base->extents[1]) rows /= (uint64_t)base->extents[1];
    if (rows > INT32_MAX) rows = INT32_MAX;
    if (search->has_bits) rows = rows < 8 ? 8 : rows - rows % 8;
    if (rows >= (uint64_t)search->rows) return search->rows;
    return (int64_t)(rows > ALIGNMENT ? rows - rows % ALIGNMENT : rows ? rows : 1);
}

/* Batches lie along the longest axis. knn takes KNN_QUERIES at a time anyway, so multiples of that
 * cost it nothing. */
static void choose_batches(struct search *search) {
    const tilec_tensor *queries = search->queries;
    int last = queries->rank - 1, axis = 0;
    search->batch_axis = -1;
    if (!search->options.progress || last == 0 || search->has_own_filters) return;

    double all = 1;
    for (int i = 0; i < last; i++) {
        all *= (double)queries->extents[i];
        if (queries->extents[i] > queries->extents[axis]) axis = i;
    }
    double each = (double)search->chunk_rows * ((double)queries->extents[last] + SELECTION_WORK);
    double work = (double)BATCH_WORK * search->stream->device->opened->target.cores;
    double batch = KNN_QUERIES * ceil(work / (each + 1) / KNN_QUERIES);
    if (batch >= all) return;
    search->batch_axis = axis;
    search->batch_length = (int64_t)ceil(batch / (all / (double)queries->extents[axis]));
}

/* Gives the number of arguments. */
static size_t knn_arguments(const struct search *search, const tilec_tensor *queries,
                            const tilec_tensor *ids, const tilec_tensor *scores,
                            tilec_arg args[MAX_ARGUMENTS]) {
    size_t count = 0;
    args[count++] = tilec_tensor_arg("queries", queries);
    args[count++] = tilec_tensor_arg("ids", ids);
    args[count++] = tilec_tensor_arg("scores", scores);
    args[count++] = tilec_integer_arg("FIRST_ID", search->start);
    for (int i = 0; i < search->feed_count; i++)
        args[count++] = tilec_tensor_arg(search->feeds[i].name, &search->feeds[i].chunk);
    memcpy(args + count, search->args, search->arg_count * sizeof *args);
    return count + search->arg_count;
}

/* Only the last chunk touches the outputs, and by then a mistake in them would have cost dear. */
static tilec_status check_call(struct search *search, tilec_kernel *knn) {
    for (struct feed *s = search->feeds; s < search->feeds + search->feed_count; s++) {
        s->chunk.buffer = NULL;
        s->chunk.offset = 0;
        s->chunk.extents[s->axis] = ceiling(search->chunk_rows, s->rows_each);
        TRY(view_make_dense(&s->chunk, NULL));
    }
    tilec_arg args[MAX_ARGUMENTS];
    uint64_t scratch;
    size_t count = knn_arguments(search, search->queries, search->ids, search->scores, args);
    TRY(tilec_kernel_scratch(search->stream, knn, args, count, &scratch));
    if (search->ids->rank == TILEC_MAX_RANK)
        return REFUSE("'queries' may have at most %d axes", TILEC_MAX_RANK - 1);
    return TILEC_OK;
}

/* ---- Bringing a chunk to the device ---- */

static bool has_gaps(const tilec_tensor *tensor) {
    tilec_tensor dense = *tensor;
    if (view_make_dense(&dense, NULL) != TILEC_OK) return true;
    for (int axis = 0; axis < dense.rank; axis++)
        if (dense.extents[axis] > 1 && dense.strides[axis] != tensor->strides[axis]) return true;
    return false;
}

static tilec_status open_feed(struct search *search, struct feed *feed) {
    const tilec_tensor *whole = &feed->whole, *chunk = &feed->chunk;
    if (view_is_empty(whole)) return TILEC_OK;
    bool elsewhere = is_elsewhere(search, whole);
    if (chunk->type != whole->type || (elsewhere && (feed->axis || has_gaps(whole)))) {
        tilec_device *device = whole->buffer->device;
        TRY(tilec_tensor_create(device, chunk->type, chunk->rank, chunk->extents, &feed->packed));
        if (elsewhere) TRY(tilec_stream_create(device, NULL, &feed->packer));
    }
    if (!elsewhere) return TILEC_OK;

    tilec_device *device = search->stream->device;
    uint64_t bytes;
    TRY(view_make_dense(&feed->chunk, &bytes));
    for (int i = 0; i < (search->chunk_rows < search->rows ? 2 : 1); i++)
        TRY(tilec_buffer_create(device, bytes, NULL, &feed->uploads[i]));
    return search->uploader ? TILEC_OK : tilec_stream_create(device, NULL, &search->uploader);
}

static void close_feed(struct feed *feed) {
    tilec_buffer_release(feed->packed.buffer);
    tilec_stream_release(feed->packer);
    tilec_buffer_release(feed->uploads[0]);
    tilec_buffer_release(feed->uploads[1]);
}

/* Moves a dense chunk from a cpu's memory to that buffer. */
static tilec_status upload(const struct search *search, struct feed *feed, tilec_buffer *to) {
    tilec_tensor *chunk = &feed->chunk;
    uint64_t bytes, size = chunk->buffer->bytes;
    TRY(view_make_dense(chunk, &bytes));
    if (chunk->offset > size || bytes > size - chunk->offset)
        return REFUSE("'%s' (%s) passes the end of its buffer of %" PRIu64 " bytes", feed->name,
                      view_text(&feed->whole).text, size);
    const void *from = (const void *)(uintptr_t)(chunk->buffer->memory.address + chunk->offset);
    chunk->buffer = to;
    chunk->offset = 0;
    return tilec_buffer_write(search->uploader, to, 0, from, bytes);
}

static tilec_status fetch(const struct search *search, struct feed *feed, int64_t start,
                          int64_t count) {
    int64_t length = ceiling(count, feed->rows_each);
    feed->chunk.extents[feed->axis] = feed->packed.extents[feed->axis] = length;
    if (view_is_empty(&feed->whole)) return TILEC_OK;

    tilec_tensor part = view_slice(feed->whole, feed->axis, start / feed->rows_each, length);
    if (feed->packed.buffer) TRY(view_make_dense(&feed->packed, NULL));
    feed->chunk = feed->packed.buffer ? feed->packed : part;
    if (feed->packed.buffer)
        TRY(tilec_copy(feed->packer ? feed->packer : search->stream, &part, &feed->packed, NULL,
                       0));
    tilec_buffer *to = feed->uploads[start / search->chunk_rows % 2];
    return to ? upload(search, feed, to) : TILEC_OK;
}

/* ---- Keeping the best so far ---- */

static tilec_status open_answers(tilec_device *device, const tilec_tensor *like,
                                 struct answers *answers) {
    answers->first = *like;
    answers->first.buffer = NULL;
    answers->first.offset = 0;
    TRY(view_make_dense(&answers->first, &answers->step));
    answers->step += -answers->step % ALIGNMENT;
    return tilec_buffer_create(device, 3 * answers->step, NULL, &answers->first.buffer);
}

static tilec_tensor answer_at(const struct answers *answers, int place) {
    tilec_tensor answer = answers->first;
    answer.offset = (uint64_t)place * answers->step;
    return answer;
}

/* This place and the next, as the shards [..., 2, K]. */
static tilec_tensor pair_at(const struct answers *answers, int place) {
    tilec_tensor pair = answer_at(answers, place);
    int last = pair.rank++;
    pair.extents[last] = pair.extents[last - 1];
    pair.strides[last] = 1;
    pair.extents[last - 1] = 2;
    pair.strides[last - 1] = (int64_t)(answers->step / tilec_type_size(pair.type));
    return pair;
}

/* ---- Searching a chunk ---- */

/* Waits for the work so far, which is worth `done` rows, and tells the caller if that is news. */
static tilec_status reach(struct search *search, int64_t done) {
    const tilec_streamed_options *options = &search->options;
    TRY(tilec_stream_wait(search->stream));
    if (!options->progress || done == search->rows_reported) return TILEC_OK;
    search->rows_reported = done;
    if (!options->progress(options->progress_user, done, search->rows)) return TILEC_OK;
    return error_set(TILEC_CANCELLED,
                     "the search was cancelled after %" PRId64 " of %" PRId64 " rows", done,
                     search->rows);
}

static tilec_status launch_knn(const struct search *search, tilec_kernel *knn, tilec_tensor queries,
                               tilec_tensor ids, tilec_tensor scores) {
    tilec_arg args[MAX_ARGUMENTS];
    size_t count = knn_arguments(search, &queries, &ids, &scores, args);
    return tilec_launch(search->stream, knn, args, count, NULL);
}

/* The last batch is not waited for. It takes the remainder too, so that it is long enough to hide
 * the next upload. */
static tilec_status search_batches(struct search *search, tilec_kernel *knn, int64_t start,
                                   tilec_tensor ids, tilec_tensor scores) {
    int axis = search->batch_axis;
    if (axis < 0) return launch_knn(search, knn, *search->queries, ids, scores);
    int64_t total = ids.extents[axis], rows = search->feeds[0].chunk.extents[0];
    for (int64_t done = 0, count; done < total; done += count) {
        if (done)
            TRY(reach(search, start + (int64_t)((double)rows * (double)done / (double)total)));
        count = total - done < 2 * search->batch_length ? total - done : search->batch_length;
        TRY(launch_knn(search, knn, view_slice(*search->queries, axis, done, count),
                       view_slice(ids, axis, done, count), view_slice(scores, axis, done, count)));
    }
    return TILEC_OK;
}

static tilec_status search_chunk(struct search *search, tilec_kernel *knn, int64_t start) {
    search->start = start;
    bool last = search->rows - start <= search->chunk_rows;
    int side = start ? (int)(start / search->chunk_rows % 2) : 0; /* where the best will be */
    tilec_tensor ids = last ? *search->ids : answer_at(&search->best_ids, 2 * side);
    tilec_tensor scores = last ? *search->scores : answer_at(&search->best_scores, 2 * side);
    if (start == 0) return search_batches(search, knn, start, ids, scores);

    /* A write waits for the stream, so it comes before the launch that the next upload overlaps. */
    int64_t offsets[2] = {0, 0};
    offsets[side] = start;
    TRY(tilec_buffer_write(search->stream, search->offsets.buffer, 0, offsets, sizeof offsets));

    tilec_tensor new_ids = answer_at(&search->best_ids, 1);
    tilec_tensor new_scores = answer_at(&search->best_scores, 1);
    TRY(search_batches(search, knn, start, new_ids, new_scores));

    tilec_tensor pair_ids = pair_at(&search->best_ids, 1 - side);
    tilec_tensor pair_scores = pair_at(&search->best_scores, 1 - side);
    tilec_arg more[] = {search->metric, tilec_tensor_arg("offsets", &search->offsets)};
    return tilec_knn_merge(search->stream, &pair_ids, &pair_scores, &ids, &scores, more,
                           COUNT_OF(more));
}

/* ---- The whole search ---- */

static tilec_status open_search(struct search *search) {
    for (int i = 0; i < search->feed_count; i++) TRY(open_feed(search, &search->feeds[i]));
    if (search->chunk_rows == search->rows) return TILEC_OK;
    tilec_device *device = search->stream->device;
    TRY(open_answers(device, search->ids, &search->best_ids));
    TRY(open_answers(device, search->scores, &search->best_scores));
    return tilec_tensor_create(device, TILEC_I64, 1, (int64_t[]){2}, &search->offsets);
}

static void close_search(struct search *search) {
    for (int i = 0; i < search->feed_count; i++) close_feed(&search->feeds[i]);
    tilec_stream_release(search->uploader);
    tilec_buffer_release(search->best_ids.first.buffer);
    tilec_buffer_release(search->best_scores.first.buffer);
    tilec_buffer_release(search->offsets.buffer);
}

static tilec_status run_search(struct search *search, tilec_kernel *knn) {
    TRY(open_search(search));
    int64_t start = 0;
    do {
        int64_t left = search->rows - start;
        int64_t count = left < search->chunk_rows ? left : search->chunk_rows;
        for (int i = 0; i < search->feed_count; i++)
            TRY(fetch(search, &search->feeds[i], start, count));
        TRY(reach(search, start));
        TRY(search_chunk(search, knn, start));
        start += count;
    } while (start < search->rows);
    return reach(search, search->rows);
}

tilec_status tilec_knn_streamed(tilec_stream *stream, const tilec_tensor *queries,
                                const tilec_tensor *base, const tilec_tensor *ids,
                                const tilec_tensor *scores, const tilec_arg *more, size_t count,
                                const tilec_streamed_options *options) {
    NEED_TO_RUN(stream);
    NEED(queries);
    NEED(base);
    NEED(ids);
    NEED(scores);
    if (count) NEED(more);
    struct search search = {stream,
                            .queries = queries,
                            .ids = ids,
                            .scores = scores,
                            .rows = base->extents[0],
                            .metric = tilec_integer_arg("metric", TILEC_L2)};
    tilec_kernel *knn;
    TRY(READ_SIZED(tilec_streamed_options, &search.options, options));
    TRY(tilec_module_kernel(NULL, "knn", &knn));
    TRY(add_feed(&search, "base", base));
    TRY(sort_arguments(&search, more, count));
    search.chunk_rows = choose_chunk_rows(&search);
    TRY(check_call(&search, knn));
    if (view_is_empty(ids)) return TILEC_OK;
    choose_batches(&search);

    tilec_status status = run_search(&search, knn);
    close_search(&search);
    return status;
}

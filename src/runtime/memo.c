/* What a stream's recent launches came to, so that the next one like them is only dispatched.
 *
 * Checking the arguments, choosing a route and finding each variant cost more than the driver's
 * launch. None of that looks at where the tensors are, except for their alignment to 16 bytes,
 * the distances between those whose spans meet, and whether they lie inside their buffers. So a
 * call with the same key, which has all else, makes the same dispatches at other addresses. A call
 * that is at all odd takes the long way, so every error comes from there. */
#include "runtime/runtime.h"

#include <stdlib.h>
#include <string.h>

enum {
    SETS = 32,
    WAYS = 4,
    KEY_WORDS = 128,
    MOST_TENSORS = 12,
    MOST_DISPATCHES = 4,
    IN_SCRATCH = MOST_TENSORS,
};

/* A call, cut into what must be the same and what may differ. */
struct sketch {
    int length, tensor_count;
    uint64_t key[KEY_WORDS];
    const tilec_tensor *tensors[MOST_TENSORS];
    uint64_t starts[MOST_TENSORS], spans[MOST_TENSORS];
};

struct kept_dispatch {
    const struct loaded *loaded;
    int patch_count;
    struct patch {
        int argument, tensor; /* that one lies at a distance from this one's start */
        uint64_t distance;
    } patches[MAX_ARGUMENTS];
    struct call call;
};

struct entry {
    int length;
    uint64_t key[KEY_WORDS], scratch_bytes;
    int count;
    struct kept_dispatch *dispatches[MOST_DISPATCHES]; /* each stays for the entry's next use */
};

struct memo {
    struct set {
        uint64_t hashes[WAYS]; /* 0 where there is nothing */
        struct entry *entries[WAYS];
        uint64_t missed[WAYS];
        unsigned turn, misses;
    } sets[SETS];

    /* While a launch is being watched; `making` becomes NULL if it cannot be kept. */
    struct entry *making;
    const struct sketch *sketch;
};

/* ---- Keys ---- */

static uint64_t address_of(const tilec_tensor *tensor) {
    return tensor->buffer->memory.address + tensor->offset;
}

static bool add_name(struct sketch *sketch, const char *name) {
    size_t length = name ? strlen(name) + 1 : 0, words = (length + 7) / 8;
    if (words + 1 > (size_t)(KEY_WORDS - sketch->length)) return false;
    sketch->key[sketch->length + (int)words] = 0;
    sketch->key[sketch->length++] = length;
    if (name) memcpy(sketch->key + sketch->length, name, length);
    sketch->length += (int)words;
    return true;
}

/* The buffer of an empty tensor may be anything, so it is looked at last. */
static bool add_tensor(struct sketch *sketch, const tilec_device *device,
                       const tilec_tensor *tensor) {
    if (tensor->rank < 0 || tensor->rank > TILEC_MAX_RANK || sketch->tensor_count == MOST_TENSORS ||
        2 * tensor->rank + 2 > KEY_WORDS - sketch->length)
        return false;
    uint64_t *word = sketch->key + sketch->length, elements = 1;
    *word++ = (uint64_t)tensor->type << 32 | (uint64_t)tensor->rank;
    for (int axis = 0; axis < tensor->rank; axis++) {
        if (tensor->extents[axis] <= 0) return false;
        *word++ = (uint64_t)tensor->extents[axis];
        *word++ = (uint64_t)tensor->strides[axis];
        elements += (uint64_t)(tensor->extents[axis] - 1) * (uint64_t)tensor->strides[axis];
    }
    if (!tensor->buffer || tensor->buffer->device != device) return false;
    uint64_t start = address_of(tensor), span = elements * tilec_type_size(tensor->type);
    uint64_t bytes = tensor->buffer->bytes;
    if (!start || tensor->offset > bytes || span > bytes - tensor->offset) return false;

    int index = sketch->tensor_count++;
    uint64_t *neighbours = word++;
    *neighbours = start % 16;
    for (int i = 0; i < index; i++) {
        if (!spans_meet(start, span, sketch->starts[i], sketch->spans[i])) continue;
        if (word == sketch->key + KEY_WORDS) return false;
        *neighbours |= UINT64_C(16) << i;
        *word++ = start - sketch->starts[i];
    }
    sketch->tensors[index] = tensor;
    sketch->starts[index] = start;
    sketch->spans[index] = span;
    sketch->length = (int)(word - sketch->key);
    return true;
}

static bool add_argument(struct sketch *sketch, const tilec_device *device, const tilec_arg *arg) {
    if (!add_name(sketch, arg->name) || KEY_WORDS - sketch->length < 2) return false;
    bool is_tensor = arg->kind == TILEC_ARG_TENSOR && arg->value.tensor;
    sketch->key[sketch->length++] = (uint64_t)arg->kind << 1 | is_tensor;
    if (is_tensor) return add_tensor(sketch, device, arg->value.tensor);
    sketch->key[sketch->length++] =
        arg->kind == TILEC_ARG_TYPE ? (uint64_t)arg->value.type : arg->value.unsigned_integer;
    return true;
}

static bool draw(struct sketch *sketch, const tilec_device *device, const tilec_kernel *kernel,
                 const tilec_arg *args, size_t count, const tilec_compile_options *options) {
    const uint64_t head[] = {(uintptr_t)kernel, kernels_epoch(), options->zeroed,
                             (uint64_t)options->threads << 32 | (uint32_t)options->stages,
                             (uint64_t)options->flags << 32 | (uint32_t)options->optimization};
    memcpy(sketch->key, head, sizeof head);
    sketch->length = COUNT_OF(head);
    sketch->tensor_count = 0;
    for (size_t i = 0; i < count; i++)
        if (!add_argument(sketch, device, &args[i])) return false;
    return true;
}

static uint64_t hash_of(const struct sketch *sketch) {
    uint64_t hash = 0;
    for (int i = 0; i < sketch->length; i++) hash = (hash << 7 | hash >> 57) + sketch->key[i];
    return hash * UINT64_C(0x9e3779b97f4a7c15) | 1;
}

/* ---- Doing it again ---- */

static bool suits(const struct entry *entry, const struct sketch *sketch) {
    return entry->length == sketch->length &&
           memcmp(entry->key, sketch->key, (size_t)entry->length * sizeof *entry->key) == 0;
}

static tilec_status repeat(tilec_stream *stream, struct entry *entry, const struct sketch *sketch) {
    const tilec_tensor scratch = {.buffer = &stream->scratch.buffer};
    for (int i = 0; i < entry->count; i++) {
        struct kept_dispatch *kept = entry->dispatches[i];
        for (const struct patch *at = kept->patches; at < kept->patches + kept->patch_count; at++) {
            const tilec_tensor *from =
                at->tensor == IN_SCRATCH ? &scratch : sketch->tensors[at->tensor];
            kept->call.arguments[at->argument].memory = from->buffer->memory.handle;
            kept->call.arguments[at->argument].address = address_of(from) + at->distance;
        }
        TRY(stream_take(stream, kept->loaded, &kept->call));
    }
    return TILEC_OK;
}

/* ---- Watching ---- */

/* An address inside several tensors may go with any of them, since their distances are fixed. */
static bool add_patch(const tilec_stream *stream, struct kept_dispatch *kept, int index) {
    const struct sketch *sketch = stream->memo->sketch;
    const struct argument *argument = &kept->call.arguments[index];
    if (!argument->address) return true;
    struct patch *patch = &kept->patches[kept->patch_count++];
    *patch = (struct patch){index, IN_SCRATCH,
                            argument->address - stream->scratch.buffer.memory.address};
    if (argument->view.buffer == &stream->scratch.buffer) return true;

    for (int i = 0; i < sketch->tensor_count; i++) {
        *patch = (struct patch){index, i, argument->address - sketch->starts[i]};
        if (patch->distance < sketch->spans[i] &&
            argument->view.buffer == sketch->tensors[i]->buffer)
            return true;
    }
    return false;
}

static bool keep(tilec_stream *stream, const struct loaded *loaded, const struct call *call) {
    struct entry *entry = stream->memo->making;
    if (entry->count == MOST_DISPATCHES) return false;
    struct kept_dispatch **place = &entry->dispatches[entry->count++];
    struct kept_dispatch *kept = *place = *place ? *place : malloc(sizeof *kept);
    if (!kept) return false;
    const struct plan *plan = loaded->program.plan;
    kept->loaded = loaded;
    kept->patch_count = 0;
    call_copy(plan, call, &kept->call);
    for (int i = 0; i < call->count; i++)
        if (!add_patch(stream, kept, i)) return false;
    for (int i = 0; i < plan->views.count; i++)
        if (!add_patch(stream, kept, plan->views.items[i].argument)) return false;
    return true;
}

void memo_note(tilec_stream *stream, const struct loaded *loaded, const struct call *call) {
    struct memo *memo = stream->memo;
    if (memo && memo->making && !keep(stream, loaded, call)) memo->making = NULL;
}

static void begin_entry(struct memo *memo, struct entry **place, const struct sketch *sketch) {
    struct entry *entry = memo->making = *place = *place ? *place : calloc(1, sizeof *entry);
    if (!entry) return;
    memo->sketch = sketch;
    entry->length = sketch->length;
    entry->count = 0;
    memcpy(entry->key, sketch->key, (size_t)sketch->length * sizeof *sketch->key);
}

/* A launch is kept when it comes for the second time, so ever new scalars push nothing out. */
static bool was_missed(struct set *set, uint64_t hash) {
    for (int i = 0; i < WAYS; i++)
        if (set->missed[i] == hash) return true;
    set->missed[set->misses++ % WAYS] = hash;
    return false;
}

/* ---- The way in ---- */

tilec_status memo_launch(tilec_stream *stream, tilec_kernel *kernel, const tilec_arg *args,
                         size_t count, const tilec_compile_options *options) {
    struct sketch sketch;                          /* too large to clear at every launch */
    if (stream->memo) stream->memo->making = NULL; /* a fork may have cut a launch short */
    if (stream->detour || !draw(&sketch, stream->device, kernel, args, count, options) ||
        !(stream->memo || (stream->memo = calloc(1, sizeof *stream->memo))))
        return kernel->functions->launch(stream, kernel, args, count, options);

    struct memo *memo = stream->memo;
    uint64_t hash = hash_of(&sketch);
    struct set *set = &memo->sets[hash / (UINT64_MAX / SETS + 1)];
    for (int way = 0; way < WAYS; way++) {
        struct entry *entry = set->hashes[way] == hash ? set->entries[way] : NULL;
        if (entry && suits(entry, &sketch) &&
            scratch_take(&stream->scratch, entry->scratch_bytes) == TILEC_OK)
            return repeat(stream, entry, &sketch);
    }

    if (!was_missed(set, hash))
        return kernel->functions->launch(stream, kernel, args, count, options);
    unsigned way = set->turn % WAYS;
    set->hashes[way] = stream->scratch.most_taken = 0;
    begin_entry(memo, &set->entries[way], &sketch);
    tilec_status status = kernel->functions->launch(stream, kernel, args, count, options);
    if (status == TILEC_OK && memo->making) {
        memo->making->scratch_bytes = stream->scratch.most_taken;
        set->hashes[way] = hash;
        set->turn++;
    }
    memo->making = NULL;
    return status;
}

void memo_free(struct memo *memo) {
    for (int i = 0; memo && i < SETS * WAYS; i++) {
        struct entry *entry = memo->sets[i / WAYS].entries[i % WAYS];
        for (int j = 0; entry && j < MOST_DISPATCHES; j++) free(entry->dispatches[j]);
        free(entry);
    }
    free(memo);
}

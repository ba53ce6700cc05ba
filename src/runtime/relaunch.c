/* The launches that an operation's route makes, at less cost than binding each anew.
 *
 * The memo serves calls that repeat exactly, but a decode step has a new length every time. So a
 * stream also keeps the bindings of its routes' recent launches. A launch with the same names,
 * scalars and types reuses one: it puts in its tensors, checks the extents that have changed, and
 * keeps the variant and the grid unless they depend on those. The operation has already checked
 * that its tensors lie in their buffers and overlap, if at all, only by being the same view.
 * Whatever is at all odd is bound anew, so every error comes from there. */
#include "compile/table.h"
#include "lang/syntax.h"
#include "plan/formula.h"
#include "plan/views.h"
#include "runtime/runtime.h"

#include <stdlib.h>
#include <string.h>

enum {
    KEPT = 16,
    KEY_WORDS = 5 + 2 * MOST_ROUTE_ARGUMENTS,
    NAMED_EXTENTS = 64, /* of a kernel whose bindings are reused */
};

struct key {
    int length;
    uint64_t hash, words[KEY_WORDS];
};

struct kept_launch {
    struct key key;
    tilec_kernel *kernel;
    int tensor_count;
    struct {
        int argument, parameter;
    } tensors[MAX_PARAMETERS];
    uint64_t given_extents; /* a bit for each that an argument gives by name */

    struct binding binding;
    const struct row *row;
    const struct loaded *loaded;
    int32_t grid[MAX_GRID_AXES];
    uint8_t planned_axes[MAX_ARGUMENTS]; /* see plan_note_reads */
};

struct relaunches {
    uint64_t hashes[KEPT]; /* 0 where there is nothing */
    struct kept_launch *kept[KEPT];
    unsigned turn;
};

static void make_key(const struct route_step *step, struct key *key) {
    const tilec_compile_options *options = step->options;
    uint64_t *word = key->words, hash = 0;
    *word++ = (uintptr_t)step->module;
    *word++ = (uintptr_t)step->kernel;
    *word++ = kernels_epoch();
    *word++ = (uint64_t)options->threads << 32 | (uint32_t)options->stages;
    *word++ = (uint64_t)options->flags << 32 | (uint32_t)options->optimization;
    for (const tilec_arg *arg = step->args; arg < step->args + step->count; arg++) {
        const tilec_tensor *tensor = arg->value.tensor;
        *word++ = (uintptr_t)arg->name ^ (uint64_t)arg->kind << 60;
        *word++ = arg->kind == TILEC_ARG_TYPE     ? arg->value.type
                  : arg->kind != TILEC_ARG_TENSOR ? arg->value.unsigned_integer
                  : tensor                        ? (uint64_t)tensor->rank << 32 | tensor->type
                                                  : 0;
        hash = (hash << 7 | hash >> 57) + word[-2] + word[-1];
    }
    key->length = (int)(word - key->words);
    key->hash = (hash + key->words[0] + key->words[1]) << 1 | 1;
}

/* ---- Binding anew ---- */

static bool is_among(const char *name, const tilec_arg *args, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (strcmp(args[i].name, name) == 0) return true;
    return false;
}

/* Notes in `kept`, unless that is NULL, where the arguments go. */
static size_t select_arguments(const struct route_step *step, const struct signature *signature,
                               tilec_arg *args, struct kept_launch *kept) {
    size_t count = 0;
    for (size_t i = 0; i < step->count; i++) {
        const tilec_arg *arg = &step->args[i];
        struct meaning meaning = lang_find_name(signature, arg->name);
        if (i >= step->own && (!meaning.kind || is_among(arg->name, step->args, step->own)))
            continue;
        args[count++] = *arg;
        if (!kept) continue;
        if (meaning.kind == NAME_EXTENT)
            kept->given_extents |= UINT64_C(1) << meaning.index % NAMED_EXTENTS;
        if (arg->kind == TILEC_ARG_TENSOR && arg->value.tensor) {
            kept->tensors[kept->tensor_count].argument = (int)i;
            kept->tensors[kept->tensor_count++].parameter = meaning.index;
        }
    }
    return count;
}

size_t route_step_arguments(const struct route_step *step, const struct signature *signature,
                            tilec_arg args[MOST_ROUTE_ARGUMENTS]) {
    return select_arguments(step, signature, args, NULL);
}

static tilec_status bind_anew(const tilec_device *device, const struct route_step *step,
                              struct kept_launch *kept) {
    tilec_arg args[MOST_ROUTE_ARGUMENTS];
    TRY(module_find(step->module, step->kernel, &kept->kernel));
    const struct signature *signature = kept->kernel->signature;
    kept->tensor_count = 0;
    kept->given_extents = 0;
    size_t count = select_arguments(step, signature, args, kept);
    TRY(lang_bind(signature, args, count, BIND_LAUNCH, &kept->binding));
    return views_resolve(device, signature, &kept->binding.call);
}

/* ---- Reusing a binding ---- */

struct changes {
    bool plan;                     /* it may no longer hold */
    uint64_t names;                /* a bit for each of those extents */
    int64_t values[NAMED_EXTENTS]; /* that they now have */
};

static bool same_facts(struct facts a, struct facts b) {
    return a.unit_axis == b.unit_axis && a.aligned == b.aligned && a.whole == b.whole &&
           a.small == b.small && a.aliased == b.aliased;
}

static bool put_tensor(struct kept_launch *kept, int index, const tilec_tensor *view,
                       struct changes *changes) {
    const struct parameter_syntax *detail = &kept->kernel->signature->syntax->details.items[index];
    struct argument *argument = &kept->binding.call.arguments[index];
    if (view_is_empty(view)) return false;
    uint64_t address = view->buffer->memory.address + view->offset;
    bool alike = (address ^ argument->address) % 16 == 0;
    for (int axis = 0; axis < view->rank; axis++) {
        int64_t extent = view->extents[axis];
        if (extent > INT32_MAX) return false;
        alike &= extent == 1 || view->strides[axis] == argument->view.strides[axis];
        if (extent == argument->view.extents[axis]) continue;
        alike = false;
        int name = detail->extents[axis].name;
        if (name < 0 || name >= NAMED_EXTENTS || kept->given_extents >> name & 1) return false;
        changes->plan |= kept->planned_axes[index] >> axis & 1;
        changes->names |= UINT64_C(1) << name;
        changes->values[name] = extent;
    }
    argument->view.buffer = view->buffer;
    argument->view.offset = view->offset;
    argument->memory = view->buffer->memory.handle;
    argument->address = address;
    if (alike && !argument->facts.aliased) return true;
    struct facts before = argument->facts;
    argument->view = *view;
    argument_find_facts(argument);
    changes->plan |= !same_facts(before, argument->facts);
    return true;
}

/* An extent that is an expression might depend on any that has changed. */
static bool extents_agree(const struct kept_launch *kept, const struct changes *changes) {
    for (int i = 0; i < kept->tensor_count; i++) {
        int index = kept->tensors[i].parameter;
        const struct extent_syntax *extents =
            kept->kernel->signature->syntax->details.items[index].extents;
        const tilec_tensor *view = &kept->binding.call.arguments[index].view;
        for (int axis = 0; axis < view->rank; axis++) {
            int name = extents[axis].name;
            if (name < 0 && extents[axis].expr->kind != EXPR_LITERAL) return false;
            if (name >= 0 && name < NAMED_EXTENTS && changes->names >> name & 1 &&
                view->extents[axis] != changes->values[name])
                return false;
        }
    }
    return true;
}

static bool works_in_place(const struct kept_launch *kept) {
    const struct argument *arguments = kept->binding.call.arguments;
    for (int i = 0; i < kept->tensor_count; i++) {
        int index = kept->tensors[i].parameter;
        if (kept->kernel->signature->parameters[index].kind == TILEC_PARAM_IN) continue;
        for (int j = 0; j < kept->tensor_count; j++)
            if (j != i && arguments[kept->tensors[j].parameter].address == arguments[index].address)
                return true;
    }
    return false;
}

static bool rebind(const struct route_step *step, struct kept_launch *kept,
                   struct changes *changes) {
    changes->plan = false;
    changes->names = 0;
    for (int i = 0; i < kept->tensor_count; i++)
        if (!put_tensor(kept, kept->tensors[i].parameter,
                        step->args[kept->tensors[i].argument].value.tensor, changes))
            return false;
    return (!changes->names || extents_agree(kept, changes)) && !works_in_place(kept);
}

static bool plan_holds(const struct kept_launch *kept, const struct target *target,
                       const struct changes *changes) {
    if (changes->plan || kept->loaded->program.plan->views.count) return false;
    return !changes->names || table_find(kept->kernel->table, target, &kept->binding) == kept->row;
}

static tilec_status plan_anew(tilec_device *device, const tilec_compile_options *options,
                              struct kept_launch *kept) {
    kept->row = table_find(kept->kernel->table, &device->opened->target, &kept->binding);
    TRY(variant_get(device, kept->kernel, &kept->binding, options, TO_RUN, &kept->loaded));
    memset(kept->planned_axes, 0, sizeof kept->planned_axes);
    plan_note_reads(kept->loaded->program.plan, kept->planned_axes);
    return call_complete(kept->kernel->signature, kept->loaded->program.plan, &kept->binding.call,
                         kept->grid);
}

/* ---- The way in ---- */

/* The place that has this key, or -1. */
static int find_kept(const struct relaunches *all, const struct key *key) {
    for (int i = 0; i < KEPT; i++)
        if (all->hashes[i] == key->hash && all->kept[i] &&
            all->kept[i]->key.length == key->length &&
            !memcmp(all->kept[i]->key.words, key->words, (size_t)key->length * sizeof *key->words))
            return i;
    return -1;
}

tilec_status relaunch(tilec_stream *stream, const struct route_step *step) {
    if (!stream->relaunches) stream->relaunches = calloc(1, sizeof *stream->relaunches);
    struct relaunches *all = stream->relaunches;
    if (!all) return out_of_memory();
    struct key key;
    make_key(step, &key);
    int found = find_kept(all, &key), place = found >= 0 ? found : (int)(all->turn++ % KEPT);
    if (!all->kept[place]) all->kept[place] = malloc(sizeof *all->kept[place]);
    struct kept_launch *kept = all->kept[place];
    if (!kept) return out_of_memory();

    struct changes changes;
    all->hashes[place] = 0; /* until it is whole again */
    bool reused = found >= 0 && rebind(step, kept, &changes);
    if (found < 0) kept->key = key;
    if (!reused) TRY(bind_anew(stream->device, step, kept));
    if (!reused || !plan_holds(kept, &stream->device->opened->target, &changes))
        TRY(plan_anew(stream->device, step->options, kept));
    TRY(call_dispatch(stream, kept->loaded, &kept->binding.call, kept->grid));
    all->hashes[place] = key.hash;
    return TILEC_OK;
}

void relaunches_free(struct relaunches *all) {
    for (int i = 0; all && i < KEPT; i++) free(all->kept[i]);
    free(all);
}

/* The cache of compiled kernels.
 *
 * A variant is on its kernel's list, for launches to find, and on its device's. It keeps neither
 * alive, since the library's kernels last for ever and a program may make any number of modules.
 * The lists are shared state (see lock.h). Compiling, loading and unloading are done outside the
 * lock, so two threads may make the same variant; the later one is then thrown away. */
#include "compile/table.h"
#include "plan/formula.h"
#include "plan/views.h"
#include "runtime/runtime.h"

#include <stdlib.h>
#include <string.h>

/* All that a variant was compiled for, but for its device and its guards. */
struct key {
    int count;
    uint64_t words[5 + MAX_TUNES + MAX_ARGUMENTS];
};

enum list { OF_KERNEL, OF_DEVICE };

struct variant {
    struct link {
        struct variant *next, **from;
    } links[2];
    tilec_device *device;
    enum purpose purpose;
    struct key key;
    struct loaded loaded;
};

/* ---- Keys ---- */

static uint64_t facts_word(struct facts facts) {
    return (uint64_t)(facts.twins << 8 | (facts.unit_axis + 2) << 4 | facts.aligned << 3 |
                      facts.whole << 2 | facts.small << 1 | facts.aliased);
}

static void make_key(const struct signature *signature, const struct binding *binding,
                     const tilec_compile_options *options, const struct row *row, struct key *key) {
    _Static_assert(MAX_TYPE_PARAMS <= 8 && MAX_TUNES <= 64, "each must fit one word");
    uint64_t *word = key->words, types = 0, tunes_given = 0;
    for (int i = 0; i < MAX_TYPE_PARAMS; i++) types = types << 8 | binding->types[i];
    for (int i = 0; i < MAX_TUNES; i++) {
        if (!binding->tunes[i].given) continue;
        tunes_given |= UINT64_C(1) << i;
        *word++ = (uint64_t)binding->tunes[i].value;
    }
    *word++ = tunes_given;
    *word++ = types;
    *word++ = row ? row->digest : 0;
    *word++ = (uint64_t)options->threads << 32 | (uint32_t)options->stages;
    *word++ = (uint64_t)options->flags << 32 | (uint32_t)options->optimization;

    for (int i = 0; i < signature->count; i++) {
        const struct argument *argument = &binding->call.arguments[i];
        if (parameter_is_tensor(&signature->parameters[i]))
            *word++ = argument->present ? facts_word(argument->facts) : 0;
        else if (signature->parameters[i].kind == TILEC_PARAM_CONST)
            *word++ = argument->bits;
    }
    key->count = (int)(word - key->words);
}

static bool suits(const struct variant *variant, const struct key *key, const struct call *call) {
    if (variant->key.count != key->count ||
        memcmp(variant->key.words, key->words, (size_t)key->count * sizeof *key->words) != 0)
        return false;
    const struct plan *plan = variant->loaded.program.plan;
    if (!guards_hold(plan, call)) return false;
    for (int i = 0; i < plan->views.count; i++) {
        const struct derived_view *view = &plan->views.items[i];
        struct argument derived;
        if (view_derive(view, call, &derived) != TILEC_OK) return false;
        if (facts_word(derived.facts) != facts_word(view->facts)) return false;
    }
    return true;
}

/* ---- The lists, under the lock ---- */

static void put_first(struct variant *variant, enum list list, struct variant **head) {
    variant->links[list] = (struct link){*head, head};
    if (*head) (*head)->links[list].from = &variant->links[list].next;
    *head = variant;
}

static void take_off(struct variant *variant, enum list list) {
    struct link link = variant->links[list];
    if (!link.from) return;
    *link.from = link.next;
    if (link.next) link.next->links[list].from = link.from;
    variant->links[list] = (struct link){0};
}

/* What is found moves to the front, where the next launch will most likely look for it. */
static struct variant *find(tilec_kernel *kernel, const tilec_device *device, const struct key *key,
                            enum purpose purpose, const struct call *call) {
    struct variant *variant = kernel->variants;
    while (variant &&
           !(variant->device == device && (variant->purpose == TO_RUN || purpose == TO_CHECK) &&
             suits(variant, key, call)))
        variant = variant->links[OF_KERNEL].next;
    if (variant && variant != kernel->variants) {
        take_off(variant, OF_KERNEL);
        put_first(variant, OF_KERNEL, &kernel->variants);
    }
    return variant;
}

/* ---- Making and dropping ---- */

static void count_variant(tilec_device *device, struct program *program) {
    bool interpreted = !device->driver->runs_ir && !program->code;
    if (!device->driver->runs_ir && !interpreted) {
        arena_free(&program->job.scratch);
        program->kernel = NULL;
    }
    if (interpreted)
        device->interpreted++;
    else if (program->reused)
        device->loads++;
    else
        device->compilations++;
}

static tilec_status make(tilec_device *device, const struct request *request, enum purpose purpose,
                         struct variant **variant) {
    struct variant *made = calloc(1, sizeof *made);
    if (!made) return out_of_memory();
    struct program *program = &made->loaded.program;
    tilec_status status = purpose == TO_CHECK ? compile(request, program)
                                              : variant_load(device, request->kernel->module,
                                                             *request, &made->loaded);
    if (status != TILEC_OK) {
        job_free(&program->job);
        free(made);
        return status;
    }
    program_warn(program, &request->options);
    if (purpose == TO_RUN)
        count_variant(device, program);
    else
        arena_free(&program->job.scratch);
    made->device = device;
    made->purpose = purpose;
    *variant = made;
    return TILEC_OK;
}

static void destroy(struct variant *variant) {
    const tilec_device *device = variant->device;
    if (variant->purpose == TO_RUN) device->driver->unload(device->opened, variant->loaded.code);
    job_free(&variant->loaded.program.job);
    free(variant);
}

tilec_status variant_get(tilec_device *device, tilec_kernel *kernel, const struct binding *binding,
                         const tilec_compile_options *options, enum purpose purpose,
                         const struct loaded **loaded) {
    struct key key;
    const struct table *table = kernel->table;
    make_key(kernel->signature, binding, options,
             table_find(table, &device->opened->target, binding), &key);
    lock_shared_state();
    struct variant *found = find(kernel, device, &key, purpose, &binding->call);
    unlock_shared_state();

    if (!found) {
        struct request request = {kernel->signature,
                                  binding,
                                  &device->opened->target,
                                  *options,
                                  .table = table,
                                  .kernel = kernel,
                                  .for_all_sizes = kernel->module->prebuilt.count > 0};
        struct variant *made = NULL;
        TRY(make(device, &request, purpose, &made));
        made->key = key;

        lock_shared_state();
        found = find(kernel, device, &key, purpose, &binding->call);
        if (!found) {
            put_first(made, OF_KERNEL, &kernel->variants);
            put_first(made, OF_DEVICE, &device->variants);
            found = made;
        }
        unlock_shared_state();
        if (found != made) destroy(made);
    }
    *loaded = &found->loaded;
    return TILEC_OK;
}

/* Code that may still be running stays, out of any launch's reach, until the device closes. */
static void destroy_when_idle(struct variant *variant) {
    if (memory_await_work(variant->device)) {
        destroy(variant);
        return;
    }
    lock_shared_state();
    put_first(variant, OF_DEVICE, &variant->device->variants);
    unlock_shared_state();
}

/* Each of these first puts the variants where no other thread can reach them. A variant whose
 * device another thread is closing just now is left for that thread. */
void variants_drop_for_kernel(tilec_kernel *kernel) {
    struct variant *dropped = NULL;
    lock_shared_state();
    for (struct variant *variant = kernel->variants, *next; variant; variant = next) {
        next = variant->links[OF_KERNEL].next;
        take_off(variant, OF_KERNEL);
        if (!device_try_retain(variant->device)) continue;
        take_off(variant, OF_DEVICE);
        put_first(variant, OF_DEVICE, &dropped);
    }
    unlock_shared_state();

    for (struct variant *variant = dropped, *next; variant; variant = next) {
        tilec_device *device = variant->device;
        next = variant->links[OF_DEVICE].next;
        destroy_when_idle(variant);
        tilec_device_release(device);
    }
}

void variants_drop_for_device(tilec_device *device) {
    lock_shared_state();
    for (struct variant *variant = device->variants; variant;
         variant = variant->links[OF_DEVICE].next)
        take_off(variant, OF_KERNEL);
    unlock_shared_state();

    memory_await_work(device);
    for (struct variant *variant = device->variants, *next; variant; variant = next) {
        next = variant->links[OF_DEVICE].next;
        destroy(variant);
    }
}

/* The search for the best choices that fit. */
#include "compile/compile.h"

#include "compile/explain.h"
#include "compile/pipeline.h"
#include "compile/planner.h"
#include "compile/table.h"
#include "plan/estimate.h"
#include "plan/formula.h"
#include "target/vulkan.h"

struct attempt {
    const struct request *request;
    struct program *program;
    const struct ranking *ranking;
    int rank; /* of the choices, or the count of candidates if they are none of those */
    struct tuning tuning;
    enum { WHOLE_TILES, FITS_WELL, NO_LOADS_AHEAD, ANYHOW } demand;
    bool generated;              /* some choices have got through the front end */
    const struct kernel *kernel; /* if these have, and else NULL */
    int work;                    /* of the latest search */
    int threads;                 /* if the usual number had too few registers, and else 0 */
    int wanted_registers;
    /* Of those that failed for lack of registers. NULL when that one is made again. */
    struct attempt *nearest;
};

/* A `require` may be false only because of choices that were made for it. Such a call must not be
 * refused by their code, but come back here. */
static void guard_requirements(struct job *job, void *data) {
    struct plan *plan = ((struct program *)data)->kernel->plan;
    for (int i = 0; i < plan->requirements.count; i++)
        LIST_PUSH(&job->kept, plan->guards,
                  (struct guard){plan->requirements.items[i].formula, true});
}

/* The candidates before this one do not fit, so they are no rivals. */
static void guard_rank(struct job *job, const struct attempt *attempt, struct plan *plan) {
    const struct ranking *ranking = attempt->ranking;
    if (attempt->rank >= ranking->candidates.count) return;
    guard_requirements(job, attempt->program);
    if (!ranking->follows_extents || attempt->rank + 1 == ranking->candidates.count) return;
    plan->rivalry = NEW(&job->kept, struct rivalry);
    for (int i = attempt->rank; i < ranking->candidates.count; i++)
        add_rival(&job->kept, plan->rivalry, &ranking->candidates.items[i].estimate);
}

static void try_choices(struct job *job, void *data) {
    struct attempt *attempt = data;
    const struct request *request = attempt->request;
    struct offer offers[MAX_TUNES];
    attempt->tuning.offers = request->explains ? offers : request->offers;
    struct kernel *kernel = generate_with(job, request, &attempt->tuning);
    attempt->kernel = kernel;
    attempt->generated = true;
    if (request->explains) kernel->notes = arena_alloc(&job->scratch, 1, sizeof *kernel->notes);
    kernel->lenient = attempt->demand == ANYHOW;
    kernel->backed_off = attempt->rank > 0;
    for (int i = 0; !attempt->ranking->candidates.count && i < attempt->tuning.count; i++)
        kernel->backed_off |= attempt->tuning.picked[i] > 0;
    kernel->may_add_threads = !kernel->options.threads && !kernel->lenient;
    kernel->may_spill = !attempt->nearest;
    if (attempt->threads) kernel->options.threads = attempt->threads;
    if (attempt->demand == NO_LOADS_AHEAD) kernel->options.stages = 1;

    struct text code = {.arena = &job->scratch};
    run_passes(kernel, attempt->demand == WHOLE_TILES, request->ir_after, &code);
    if (request->explains) {
        code.length = 0;
        explain_choices(request, offers, attempt->ranking, attempt->rank, &code);
        explain_kernel(request, &attempt->tuning, kernel, &code);
    }

    struct program *program = attempt->program;
    program->plan = kernel->plan;
    program->kernel = kernel;
    program->code = code.data ? arena_copy(&job->kept, code.data, code.length + 1, 1) : NULL;
    program->code_bytes = code.length;
    guard_rank(job, attempt, kernel->plan);
}

static tilec_status check_request(const struct request *request) {
    const tilec_compile_options *options = &request->options;
    if (options->threads < 0 || (options->threads && !is_power_of_two((uint64_t)options->threads)))
        return error_set(TILEC_INVALID_ARGUMENT, "threads must be a power of two, not %d",
                         options->threads);
    if (options->stages < 0 || options->stages > MAX_STAGES)
        return error_set(TILEC_INVALID_ARGUMENT, "stages must be from 1 to %d, not %d", MAX_STAGES,
                         options->stages);
    if (options->flags & ~(uint32_t)(TILEC_DEBUG_INFO | TILEC_FAST_MATH | TILEC_TRUNCATE_BF16 |
                                     TILEC_REPORT_DROPPED_STORES | TILEC_TF32))
        return error_set(TILEC_INVALID_ARGUMENT, "unknown compile flags %#x", options->flags);
    if ((unsigned)options->optimization > TILEC_OPTIMIZE_SIZE)
        return error_set(TILEC_INVALID_ARGUMENT, "unknown optimization %d", options->optimization);
    return request->ir_after ? check_pass_name(request->target, request->ir_after) : TILEC_OK;
}

/* Earlier choices are better, so a later one must save a tenth. */
static void note_near_miss(const struct attempt *attempt) {
    struct attempt *nearest = attempt->nearest;
    int wanted = attempt->kernel->wanted_registers;
    if (!wanted || !nearest || (nearest->request && wanted > 0.9 * nearest->wanted_registers))
        return;
    *nearest = *attempt;
    nearest->wanted_registers = wanted;
    nearest->nearest = NULL;
}

static tilec_status run_attempt(struct attempt *attempt) {
    job_free(&attempt->program->job);
    attempt->kernel = NULL;
    tilec_status status = job_run(&attempt->program->job, try_choices, attempt);
    attempt->work += WORK_OF_EXPRESSION * attempt->tuning.size;
    attempt->work += attempt->kernel ? attempt->kernel->node_count : 0;
    if (status == TILEC_TOO_LARGE && attempt->kernel) note_near_miss(attempt);
    bool again = status == TILEC_TOO_LARGE && attempt->kernel && attempt->kernel->wants_threads;
    attempt->threads = again ? 2 * attempt->kernel->workers : 0;
    return again ? run_attempt(attempt) : status;
}

/* The ranked combinations come first, and then all in their order. It leaves the last that it tried
 * in the attempt. */
static tilec_status search(struct attempt *attempt) {
    const struct ranking *ranking = attempt->ranking;
    attempt->work = 0;
    for (attempt->rank = 0; attempt->rank < ranking->candidates.count && attempt->work <= MAX_WORK;
         attempt->rank++) {
        attempt->tuning = ranking->candidates.items[attempt->rank].tuning;
        tilec_status status = run_attempt(attempt);
        if (status != TILEC_TOO_LARGE) return status;
    }
    attempt->rank = ranking->candidates.count;
    attempt->tuning = (struct tuning){.general = attempt->request->general};
    for (int tries = 1;; tries++) {
        tilec_status status = run_attempt(attempt);
        struct tuning next = attempt->tuning;
        if (status != TILEC_TOO_LARGE || !next_choices(&next, false)) return status;
        if (tries == MAX_ATTEMPTS || attempt->work > MAX_WORK)
            return error_set(status, "%s\nThe search through 'tune' gave up after %d combinations.",
                             tilec_error(), tries);
        attempt->tuning = next;
    }
}

/* The kernel may not suit, nor may this call's strides, which the pass `whole` guards. */
static tilec_status compile_whole(struct attempt attempt) {
    attempt.demand = WHOLE_TILES;
    TRY(search(&attempt));
    return guards_hold(attempt.program->plan, &attempt.request->binding->call) ? TILEC_OK
                                                                               : TILEC_UNSUPPORTED;
}

/* Demands concern only a GPU's passes, and do little to the length of the code. */
static bool may_fit_on_lower_demands(const struct attempt *attempt) {
    return attempt->request->target->kind == TARGET_GPU && attempt->generated &&
           !(attempt->kernel && attempt->kernel->node_count == MAX_NODES);
}

/* The demands fall until some choices meet them. At the lowest, the last choices go first, since
 * they are usually the smallest. */
static tilec_status search_with_falling_demands(struct attempt attempt) {
    const struct request *request = attempt.request;
    if (vulkan_has(request->target, VULKAN_MATRIX_2) && !request->ir_after) {
        tilec_status status = compile_whole(attempt);
        if (status != TILEC_UNSUPPORTED && status != TILEC_TOO_LARGE) return status;
    }
    tilec_status status = search(&attempt);
    if (!may_fit_on_lower_demands(&attempt)) return status;
    attempt.demand = NO_LOADS_AHEAD;
    if (status == TILEC_TOO_LARGE && !request->options.stages) status = search(&attempt);
    if (status == TILEC_TOO_LARGE && attempt.nearest->request)
        status = run_attempt(attempt.nearest);
    attempt.demand = ANYHOW;
    if (status == TILEC_TOO_LARGE) status = run_attempt(&attempt);
    return status == TILEC_TOO_LARGE && attempt.tuning.count ? search(&attempt) : status;
}

static tilec_status compile_what_fits(const struct request *request, struct program *program) {
    struct ranking ranking = {0};
    tilec_status status = rank_choices(request, &ranking);
    if (status == TILEC_OK)
        status = search_with_falling_demands((struct attempt){
            request, program, &ranking, .demand = FITS_WELL, .nearest = &(struct attempt){0}});
    job_free(&ranking.job);
    return status;
}

static tilec_status compile_general(struct request request, struct program *program) {
    const struct signature *signature = request.signature;
    struct binding binding = *request.binding;
    uint64_t aliased = 0;
    for (int i = 0; i < signature->count; i++) {
        uint64_t others = signature->parameters[i].may_alias;
        aliased |= others ? others | UINT64_C(1) << i : 0;
    }
    for (int i = 0; i < signature->count; i++)
        binding.call.arguments[i].facts = (struct facts){-1, .aliased = aliased >> i & 1};
    request.binding = &binding;
    TRY(compile_what_fits(&request, program));
    return job_run(&program->job, guard_requirements, program);
}

/* A row was made for other extents, with which its choices may not fit or not even be offered. */
tilec_status compile(const struct request *request, struct program *program) {
    TRY(check_request(request));
    if (request->general) return compile_general(*request, program);
    const struct row *row = table_find(request->table, request->target, request->binding);
    if (row) {
        struct binding binding;
        struct request advised = choices_applied(&row->choices, *request, &binding);
        advised.advised = true;
        tilec_status status = compile_what_fits(&advised, program);
        if (status == TILEC_OK) return job_run(&program->job, guard_requirements, program);
        if (status != TILEC_TOO_LARGE && status != TILEC_INVALID_ARGUMENT) return status;
    }
    return compile_what_fits(request, program);
}

void program_warn(const struct program *program, const tilec_compile_options *options) {
    for (const struct warning *it = program->job.warnings; it && options->warn; it = it->next)
        options->warn(options->warn_user, it->message);
}

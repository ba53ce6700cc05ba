/* The pipeline, and the search for tile sizes that fit. */
#include "compile/compile.h"

#include "compile/table.h"
#include "cpu/passes.h"
#include "emit/emit.h"
#include "gpu/passes.h"
#include "ir/threads.h"
#include "passes/passes.h"
#include "plan/formula.h"
#include "target/vulkan.h"

#include <stdlib.h>
#include <string.h>

enum { REF = 1 << TARGET_REFERENCE, CPU = 1 << TARGET_CPU, GPU = 1 << TARGET_GPU };
enum { WHOLE = GPU << 1 }; /* a GPU that keeps tiles whole */

/* The reference interpreter runs tiles as the front end made them, to check every other pass. */
/* clang-format off */
static const struct pass {
    const char *name;
    void (*run)(struct kernel *);
    unsigned targets;
} pipeline[] = {
    {"generate",   pass_prune,      REF | CPU | GPU | WHOLE},
    {"cover",      pass_cover,      REF | CPU | GPU | WHOLE},
    {"serialise",  pass_serialise,  REF | CPU},
    {"members",    pass_members,    GPU},
    {"truncate",   pass_truncate,   CPU | GPU | WHOLE},
    {"accumulate", pass_accumulate, CPU | GPU | WHOLE},
    {"skip_masks", pass_skip_masks, GPU | WHOLE},
    {"widen",      pass_widen,      CPU},
    {"turn",       pass_turn,       CPU},
    {"whole",      pass_whole,      WHOLE},
    {"narrow",     pass_narrow,     GPU},
    {"decode",     pass_decode,     GPU},
    {"stream",     pass_stream,     GPU},
    {"divide",     pass_divide,     GPU},
    {"split",      pass_split,      GPU},
    {"order",      pass_order,      GPU | WHOLE},
    {"persist",    pass_persist,    GPU},
    {"specialise", pass_specialise, GPU},
    {"pipeline",   pass_pipeline,   GPU},
    {"stage",      pass_stage,      GPU},
    {"tma_stores", pass_tma_stores, GPU},
    {"lower",      pass_lower,      GPU},
    {"pack",       pass_pack,       GPU},
    {"barriers",   pass_barriers,   GPU},
    {"batch",      pass_batch,      GPU},
    {"delay",      pass_delay,      GPU},
    {"overlap",    pass_overlap,    GPU},
    {"expand",     pass_expand,     CPU | GPU | WHOLE},
    {"prune",      pass_prune,      CPU | GPU | WHOLE},
    {"vectorise",  pass_vectorise,  CPU},
};
/* clang-format on */

/* A search for choices that fit gives up after so many, or so much work. That is counted in
 * nodes, of which an expression is worth several, so that it ends alike on every machine. */
enum { MAX_ATTEMPTS = 256, MAX_WORK = 1 << 22, WORK_OF_EXPRESSION = 16 };

struct attempt {
    const struct request *request;
    struct program *program;
    struct tuning tuning;
    enum { WHOLE_TILES, FITS_WELL, NO_LOADS_AHEAD, ANYHOW } demand;
    bool generated;              /* some choices have got through the front end */
    const struct kernel *kernel; /* if these have, and else NULL */
    int work;                    /* of the latest search */
};

static bool applies(const struct pass *pass, const struct target *target) {
    return pass->targets & 1U << target->kind;
}

/* Even when only one pass's IR is wanted the rest must run, to tell whether the tiles fit. */
static void run_passes(struct kernel *kernel, bool whole, const char *shown, struct text *out) {
    bool verify = getenv("TILEC_VERIFY");
    if (verify) ir_verify(kernel, "the front end");
    for (const struct pass *pass = pipeline; pass < pipeline + COUNT_OF(pipeline); pass++) {
        if (whole ? !(pass->targets & WHOLE) : !applies(pass, kernel->target)) continue;
        pass->run(kernel);
        if (shown && strcmp(shown, pass->name) == 0) ir_print(kernel, out);
        if (verify) ir_verify(kernel, pass->name);
    }
}

static void try_choices(struct job *job, void *data) {
    struct attempt *attempt = data;
    const struct request *request = attempt->request;
    struct kernel *kernel =
        lang_generate(job, request->signature, request->binding, request->target,
                      request->options.flags, &attempt->tuning);
    attempt->kernel = kernel;
    attempt->generated = true;
    kernel->options = request->options;
    kernel->hints = request->hints;
    kernel->lenient = attempt->demand == ANYHOW;
    for (int i = 0; i < attempt->tuning.count; i++)
        kernel->backed_off |= attempt->tuning.picked[i] > 0;
    if (attempt->demand == NO_LOADS_AHEAD) kernel->options.stages = 1;

    struct text code = {.arena = &job->scratch};
    run_passes(kernel, attempt->demand == WHOLE_TILES, request->ir_after, &code);
    switch (request->ir_after ? CODE_NONE : request->target->format) {
    case CODE_C: emit_c(kernel, &code); break;
    case CODE_SPIRV: emit_spirv(kernel, &code); break;
    case CODE_PTX: emit_ptx(kernel, &code); break;
    case CODE_MSL: emit_msl(kernel, &code); break;
    default: break;
    }

    struct program *program = attempt->program;
    program->plan = kernel->plan;
    program->kernel = kernel;
    program->code = code.data ? arena_copy(&job->kept, code.data, code.length + 1, 1) : NULL;
    program->code_bytes = code.length;
}

/* Counts through the combinations, the last choice fastest. Returns false after the last. */
static bool next_choices(struct tuning *tuning) {
    for (int i = tuning->count - 1; i >= 0; i--) {
        if (++tuning->picked[i] < tuning->choices[i]) return true;
        tuning->picked[i] = 0;
    }
    return false;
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
    if (!request->ir_after) return TILEC_OK;

    error_set(TILEC_INVALID_ARGUMENT, "%s has no pass '%s'; its passes are", request->target->name,
              request->ir_after);
    for (const struct pass *pass = pipeline; pass < pipeline + COUNT_OF(pipeline); pass++) {
        if (!applies(pass, request->target)) continue;
        if (strcmp(request->ir_after, pass->name) == 0) return TILEC_OK;
        error_set(TILEC_INVALID_ARGUMENT, "%s %s", tilec_error(), pass->name);
    }
    return TILEC_INVALID_ARGUMENT;
}

static tilec_status run_attempt(struct attempt *attempt) {
    job_free(&attempt->program->job);
    attempt->kernel = NULL;
    tilec_status status = job_run(&attempt->program->job, try_choices, attempt);
    attempt->work += WORK_OF_EXPRESSION * attempt->tuning.size;
    attempt->work += attempt->kernel ? attempt->kernel->node_count : 0;
    return status;
}

/* Leaves the last combination that it tried in the attempt. */
static tilec_status search(struct attempt *attempt) {
    const struct request *request = attempt->request;
    attempt->tuning = (struct tuning){.offers = request->offers, .general = request->general};
    attempt->work = 0;
    for (int tries = 1;; tries++) {
        tilec_status status = run_attempt(attempt);
        struct tuning next = attempt->tuning;
        if (status != TILEC_TOO_LARGE || !next_choices(&next)) return status;
        if (tries == MAX_ATTEMPTS || attempt->work > MAX_WORK)
            return error_set(status, "%s\nThe search through 'tune' gave up after %d combinations.",
                             tilec_error(), tries);
        attempt->tuning = next;
    }
}

/* The kernel may not suit, nor may this call's strides, which the pass `whole` guards. */
static tilec_status compile_whole(const struct request *request, struct program *program) {
    struct attempt attempt = {request, program, .demand = WHOLE_TILES};
    TRY(search(&attempt));
    return guards_hold(program->plan, &request->binding->call) ? TILEC_OK : TILEC_UNSUPPORTED;
}

/* Demands concern only a GPU's passes, and do little to the length of the code. */
static bool may_fit_on_lower_demands(const struct attempt *attempt) {
    return attempt->request->target->kind == TARGET_GPU && attempt->generated &&
           !(attempt->kernel && attempt->kernel->node_count == MAX_NODES);
}

/* The demands fall until some choices meet them. At the lowest, the last choices go first, since
 * they are usually the smallest. */
static tilec_status compile_what_fits(const struct request *request, struct program *program) {
    if (vulkan_has(request->target, VULKAN_MATRIX_2) && !request->ir_after) {
        tilec_status status = compile_whole(request, program);
        if (status != TILEC_UNSUPPORTED && status != TILEC_TOO_LARGE) return status;
    }
    struct attempt attempt = {request, program, .demand = FITS_WELL};
    tilec_status status = search(&attempt);
    if (!may_fit_on_lower_demands(&attempt)) return status;
    attempt.demand = NO_LOADS_AHEAD;
    if (status == TILEC_TOO_LARGE && !request->options.stages) status = search(&attempt);
    attempt.demand = ANYHOW;
    if (status == TILEC_TOO_LARGE) status = run_attempt(&attempt);
    return status == TILEC_TOO_LARGE && attempt.tuning.count ? search(&attempt) : status;
}

/* A `require` may be false only because of choices that were made for it. Such a call must not be
 * refused by their code, but come back here. */
static void guard_requirements(struct job *job, void *data) {
    struct plan *plan = ((struct program *)data)->kernel->plan;
    for (int i = 0; i < plan->requirements.count; i++)
        LIST_PUSH(&job->kept, plan->guards,
                  (struct guard){plan->requirements.items[i].formula, true});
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

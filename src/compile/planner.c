#include "compile/planner.h"

#include "compile/cost.h"
#include "compile/explain.h"
#include "compile/pipeline.h"
#include "lang/syntax.h"
#include "plan/estimate.h"

/* For each first choice that is left. An estimate is rough, so a small gain does not overrule the
 * author, nor earn another variant. A CPU's is rougher, and its variants take longer to make. */
static double handicap_on(const struct target *target) {
    return target->kind == TARGET_GPU ? 1.02 : 1.08;
}

struct trial {
    const struct request *request;
    struct ranking *ranking;
    struct tuning tuning;
    int tries, work;
};

struct kernel *generate_with(struct job *job, const struct request *request,
                             struct tuning *tuning) {
    struct kernel *kernel = lang_generate(job, request->signature, request->binding,
                                          request->target, request->options.flags, tuning);
    kernel->options = request->options;
    kernel->hints = request->hints;
    kernel->of_library = request->signature->of_library;
    return kernel;
}

bool next_choices(struct tuning *tuning, bool only_ranked) {
    for (int i = tuning->count - 1; i >= 0; i--) {
        if (++tuning->picked[i] < (only_ranked ? tuning->ranked : tuning->choices)[i]) return true;
        tuning->picked[i] = 0;
    }
    return false;
}

static void weigh(struct job *job, void *data) {
    struct trial *trial = data;
    struct ranking *ranking = trial->ranking;
    struct offer offers[MAX_TUNES];
    trial->tuning.offers = trial->request->explains ? offers : NULL;
    struct kernel *kernel = generate_with(job, trial->request, &trial->tuning);
    struct tuning next = trial->tuning;
    if (!trial->tries && !next_choices(&next, true)) return;

    run_early_passes(kernel);
    trial->work += kernel->node_count;
    struct candidate made = {trial->tuning, .estimate = cost_of(kernel)};
    made.estimate.handicap += 1e-9 * trial->tries; /* so that no two tie */
    for (int i = 0; i < made.tuning.count; i++)
        if (made.tuning.picked[i]) made.estimate.handicap *= handicap_on(kernel->target);
    made.cycles = estimate_cycles(&made.estimate,
                                  ranking->follows_extents ? &trial->request->binding->call : NULL);
    if (made.tuning.offers)
        made.choices = offers_text(&job->kept, trial->request->signature, offers);

    LIST_PUSH(&job->kept, ranking->candidates, made);
    struct candidate *place = &ranking->candidates.items[ranking->candidates.count - 1];
    for (; place > ranking->candidates.items && place[-1].cycles > made.cycles; place--)
        *place = place[-1];
    *place = made;
}

tilec_status rank_choices(const struct request *request, struct ranking *ranking) {
    if (request->general || request->target->kind == TARGET_REFERENCE ||
        !request->signature->syntax->has_ranked_tunes)
        return TILEC_OK;
    ranking->follows_extents = !request->for_all_sizes && !request->binding->sampled_extents;
    struct trial trial = {request, ranking, .tuning.for_one_call = ranking->follows_extents};
    do {
        tilec_status status = job_run(&ranking->job, weigh, &trial);
        arena_free(&ranking->job.scratch);
        if (status == TILEC_OUT_OF_MEMORY || status == TILEC_INTERNAL_ERROR) return status;
        if (status == TILEC_COMPILE_ERROR && !trial.tries) break;
        trial.work += WORK_OF_EXPRESSION * trial.tuning.size;
    } while (++trial.tries < MAX_ATTEMPTS && trial.work < MAX_WORK / 4 &&
             next_choices(&trial.tuning, true));
    return TILEC_OK;
}

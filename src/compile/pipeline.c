#include "compile/pipeline.h"

#include "cpu/passes.h"
#include "emit/emit.h"
#include "gpu/passes.h"
#include "ir/threads.h"
#include "passes/passes.h"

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
    {"accumulate", pass_accumulate, CPU | GPU | WHOLE},
    {"flip",       pass_flip,       GPU},
    {"cut",        pass_cut,        REF | CPU | GPU | WHOLE},
    {"serialise",  pass_serialise,  REF | CPU},
    {"members",    pass_members,    GPU},
    {"truncate",   pass_truncate,   CPU | GPU | WHOLE},
    {"skip_masks", pass_skip_masks, GPU | WHOLE},
    {"widen",      pass_widen,      CPU},
    {"turn",       pass_turn,       CPU},
    {"whole",      pass_whole,      WHOLE},
    {"promote",    pass_promote,    GPU},
    {"narrow",     pass_narrow,     GPU},
    {"decode",     pass_decode,     GPU},
    {"stream",     pass_stream,     GPU},
    {"divide",     pass_divide,     GPU},
    {"join",       pass_join,       GPU},
    {"split",      pass_split,      GPU},
    {"flatten",    pass_flatten,    GPU},
    {"order",      pass_order,      GPU | WHOLE},
    {"persist",    pass_persist,    GPU},
    {"specialise", pass_specialise, GPU},
    {"pipeline",   pass_pipeline,   GPU},
    {"stage",      pass_stage,      GPU},
    {"tma_stores", pass_tma_stores, GPU},
    {"lower",      pass_lower,      GPU},
    {"pack",       pass_pack,       GPU},
    {"tables",     pass_tables,     GPU},
    {"barriers",   pass_barriers,   GPU},
    {"batch",      pass_batch,      GPU},
    {"delay",      pass_delay,      GPU},
    {"overlap",    pass_overlap,    GPU},
    {"expand",     pass_expand,     CPU | GPU | WHOLE},
    {"prune",      pass_prune,      CPU | GPU | WHOLE},
    {"addresses",  pass_addresses,  GPU},
    {"liveness",   pass_liveness,   GPU},
    {"hoist",      pass_hoist,      GPU},
    {"vectorise",  pass_vectorise,  CPU},
};
/* clang-format on */

static bool applies(const struct pass *pass, const struct target *target) {
    return pass->targets & 1U << target->kind;
}

tilec_status check_pass_name(const struct target *target, const char *name) {
    error_set(TILEC_INVALID_ARGUMENT, "%s has no pass '%s'; its passes are", target->name, name);
    for (const struct pass *pass = pipeline; pass < pipeline + COUNT_OF(pipeline); pass++) {
        if (!applies(pass, target)) continue;
        if (strcmp(name, pass->name) == 0) return TILEC_OK;
        error_set(TILEC_INVALID_ARGUMENT, "%s %s", tilec_error(), pass->name);
    }
    return TILEC_INVALID_ARGUMENT;
}

void run_early_passes(struct kernel *kernel) {
    for (const struct pass *pass = pipeline; pass->run != pass_split; pass++)
        if (applies(pass, kernel->target)) pass->run(kernel);
}

void run_passes(struct kernel *kernel, bool whole, const char *shown, struct text *code) {
    bool verify = getenv("TILEC_VERIFY");
    if (verify) ir_verify(kernel, "the front end");
    for (const struct pass *pass = pipeline; pass < pipeline + COUNT_OF(pipeline); pass++) {
        if (whole ? !(pass->targets & WHOLE) : !applies(pass, kernel->target)) continue;
        pass->run(kernel);
        if (shown && strcmp(shown, pass->name) == 0) ir_print(kernel, code);
        if (verify) ir_verify(kernel, pass->name);
    }
    switch (shown ? CODE_NONE : kernel->target->format) {
    case CODE_C: emit_c(kernel, code); break;
    case CODE_SPIRV: emit_spirv(kernel, code); break;
    case CODE_PTX: emit_ptx(kernel, code); break;
    case CODE_MSL: emit_msl(kernel, code); break;
    default: break;
    }
}

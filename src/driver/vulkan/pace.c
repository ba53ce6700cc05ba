/* How long a kernel's programs take, so that no submission outlasts a watchdog.
 *
 * A kernel's first launch is timed. Later ones are taken to be slower in proportion to each length
 * that has grown since: each extent or scalar that a loop's bounds depend on. One that then seems
 * too long for a batch is timed too, unless one much like it has been. So a fast GPU times each
 * kernel once or twice, and then never cuts a launch up. */
#include "driver/vulkan/vulkan.h"
#include "plan/formula.h"

#include <math.h>

enum { MAX_CHANGE = 4 }; /* between launches that are much alike */

struct trace {
    const struct kernel *kernel;
    struct pace *pace;
    unsigned *lengths; /* for each node's id: a bit for each of the pace's that it depends on */
    unsigned bounding;
};

static unsigned lengths_in(struct trace *trace, const struct node *node) {
    struct pace *pace = trace->pace;
    if (node->op == OP_PARAM && !trace->lengths[node->id] && pace->length_count < MAX_LENGTHS) {
        const struct param *param = &trace->kernel->plan->params.items[node->at.imm];
        if (param->kind == PARAM_EXTENT ||
            (param->kind == PARAM_SCALAR && elem_is_integer(param->type))) {
            trace->lengths[node->id] = 1U << pace->length_count;
            pace->lengths[pace->length_count++] = param;
        }
    }
    return trace->lengths[node->id];
}

static void trace_node(struct node *node, void *data) {
    struct trace *trace = data;
    unsigned lengths = 0;
    for (int i = 0; i < node->arg_count; i++) lengths |= lengths_in(trace, node->args[i]);
    trace->lengths[node->op == OP_SET ? node->args[0]->id : node->id] |= lengths;
    if (node->op == OP_FOR || node->op == OP_TEST) trace->bounding |= lengths;
}

static void find_lengths(struct job *job, void *data) {
    struct trace *trace = data;
    struct pace *pace = trace->pace;
    trace->lengths = NEW_ARRAY(&job->scratch, unsigned, trace->kernel->node_count);
    ir_walk(trace->kernel->body, trace_node, trace);
    int kept = 0;
    for (int i = 0; i < pace->length_count; i++)
        if (trace->bounding >> i & 1) pace->lengths[kept++] = pace->lengths[i];
    pace->length_count = kept;
}

tilec_status pace_start(const struct kernel *kernel, struct pace *pace) {
    struct job job = {0};
    tilec_status status = job_run(&job, find_lengths, &(struct trace){kernel, .pace = pace});
    job_free(&job);
    return status;
}

static double length_in(const struct param *param, const struct call *call) {
    return fmax(1, fabs(number_to_real(param->type, param_value(param, call))));
}

/* The first measurement is not trusted to end a batch: a driver may have compiled during it. */
bool pace_is_unknown(const struct pace *pace, const struct call *call, int programs, double queued,
                     double *seconds) {
    if (!pace->measurements) return true;
    double growth = 1, change = fmax(1, (double)programs / pace->programs);
    for (int i = 0; i < pace->length_count; i++) {
        double ratio = length_in(pace->lengths[i], call) / pace->measured[i];
        growth *= fmax(ratio, 1);
        change *= fmax(ratio, 1 / ratio);
    }
    *seconds = pace->seconds * growth;
    if (pace->measurements == 1) return queued + *seconds * programs > BATCH_SECONDS;
    return *seconds * programs > BATCH_SECONDS && change > MAX_CHANGE;
}

void pace_learn(struct pace *pace, const struct call *call, int programs, double seconds) {
    pace->measurements = min_int(pace->measurements + 1, 2);
    pace->programs = programs;
    pace->seconds = seconds;
    for (int i = 0; i < pace->length_count; i++)
        pace->measured[i] = length_in(pace->lengths[i], call);
}

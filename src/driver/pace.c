/* A kernel's first launch is timed. Later ones are taken to be slower in proportion to each length
 * that has grown since: each extent or scalar that a loop's bounds depend on. One that then seems
 * too long for a batch is timed too, unless one much like it has been. So a fast GPU times each
 * kernel once or twice, and then never cuts a launch up. */
#include "driver/pace.h"

#include "base/clock.h"
#include "plan/formula.h"

#include <math.h>

enum {
    MAX_CHANGE = 4,  /* between launches that are much alike */
    MAX_GROWTH = 64, /* from one timed slice to the next, as later programs may be slower */
};

/* ---- Estimates ---- */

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
    if (!pace->measurements || pace->doubted) return true;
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

static void learn(struct pace *pace, const struct call *call, int programs, double seconds) {
    pace->measurements = min_int(pace->measurements + 1, 2);
    pace->doubted = false;
    pace->programs = programs;
    pace->seconds = seconds;
    for (int i = 0; i < pace->length_count; i++)
        pace->measured[i] = length_in(pace->lengths[i], call);
}

/* ---- Slices ---- */

/* Makes `box` the largest part of the grid that starts at the next program, in row-major order, and
 * has no more than `most`. */
static void next_box(const struct paced_launch *launch, int most, struct call *box) {
    int programs = 1, position = launch->done;
    for (int axis = MAX_GRID_AXES - 1; axis >= 0; axis--) {
        int extent = launch->call->grid_count[axis], start = position % extent;
        int count = min_int(extent - start, most / programs);
        box->grid_start[axis] = launch->call->grid_start[axis] + start;
        box->grid_count[axis] = count;
        programs *= count;
        position /= extent;
        if (count < extent) most = programs;
    }
}

static tilec_status dispatch(struct paced_launch *launch, const struct call *part,
                             double seconds_each) {
    TRY(launch->dispatch(launch, part,
                         weight_of(launch->target, programs_in(part)) * seconds_each));
    launch->done += programs_in(part);
    return TILEC_OK;
}

static tilec_status run_slice(struct paced_launch *launch, int programs, double seconds_each) {
    if (programs == programs_in(launch->call)) return dispatch(launch, launch->call, seconds_each);
    struct call box = *launch->call;
    for (int end = launch->done + programs; launch->done < end;) {
        next_box(launch, end - launch->done, &box);
        TRY(dispatch(launch, &box, seconds_each));
    }
    return TILEC_OK;
}

/* No slice leaves a core idle. */
static int slice_size(const struct paced_launch *launch, double wanted) {
    int least = launch->target->cores, left = programs_in(launch->call) - launch->done;
    wanted = fmax(wanted, least);
    return wanted + least > left ? left : (int)wanted;
}

static tilec_status run_paced(struct paced_launch *launch, double seconds_each) {
    while (launch->done < programs_in(launch->call))
        TRY(run_slice(launch, slice_size(launch, BATCH_SECONDS / seconds_each), seconds_each));
    return TILEC_OK;
}

/* The first slice bears the costs of starting, so it counts only if it is the only one. */
static tilec_status run_timed(struct paced_launch *launch) {
    TRY(launch->drain(launch));
    int all = programs_in(launch->call), first = slice_size(launch, 0);
    double total = 0;
    for (int programs = first; programs;) {
        double start = seconds_now();
        TRY(run_slice(launch, programs, 0));
        TRY(launch->drain(launch));
        double seconds = fmax(seconds_now() - start, 1e-6);
        total = launch->done - programs == first ? seconds : total + seconds;
        programs = slice_size(launch, programs * fmin(BATCH_SECONDS / seconds, MAX_GROWTH));
    }
    int counted = first < all ? all - first : first;
    learn(launch->pace, launch->call, weight_of(launch->target, all),
          total / weight_of(launch->target, counted));
    return TILEC_OK;
}

tilec_status pace_launch(struct paced_launch *launch, double queued) {
    int weight = weight_of(launch->target, programs_in(launch->call));
    double seconds_each = 0;
    bool unknown = pace_is_unknown(launch->pace, launch->call, weight, queued, &seconds_each);
    return unknown ? run_timed(launch) : run_paced(launch, seconds_each);
}

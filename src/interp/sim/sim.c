/* Runs a call's groups in the simulator, and words what goes wrong. */
#include "interp/sim/sim.h"
#include "plan/formula.h"

/* ---- Reports ---- */

void sim_fault(const struct machine *m, const struct node *node, const char *format, ...) {
    struct text text = {.arena = &m->job->scratch};
    va_list args;
    va_start(args, format);
    text_vprintf(&text, format, args);
    va_end(args);
    fail(m->job, TILEC_DEVICE_ERROR, node->place, "%s (in group %d on sim:%s, at `%s` %%%d)",
         text.data, m->group, m->kernel->target->name, op_table[node->op].text, node->id);
}

/* By the target's own numbers. */
static const char *subgroups_text(const struct subgroup *from, const struct subgroup *to) {
    struct arena *arena = &from->machine->job->scratch;
    int size = from->machine->kernel->target->subgroup;
    int first = from->first_thread / size, last = (to->first_thread + to->thread_count - 1) / size;
    if (first == last) return arena_printf(arena, "subgroup %d", first);
    return arena_printf(arena, "subgroups %d to %d", first, last);
}

const char *sim_actor_text(const struct machine *m, int actor) {
    if (actor < m->thread_count) return arena_printf(&m->job->scratch, "thread %d", actor);
    const struct subgroup *s = &m->subgroups[actor - m->thread_count];
    return subgroups_text(s, s);
}

const char *sim_node_text(const struct machine *m, const struct node *node) {
    struct text text = {.arena = &m->job->scratch};
    text_printf(&text, "`%s` %%%d", op_table[node->op].text, node->id);
    if (node->place)
        text_printf(&text, " at %s:%d:%d", node->place->source->path, node->place->line,
                    node->place->column);
    return text.data;
}

bool sim_is_whole(const struct subgroup *s, const struct instruction *in) {
    return in->mask == ALL_LANES ||
           memcmp(row(s, in->mask), row(s, ALL_LANES), (size_t)s->width * sizeof(uint32_t)) == 0;
}

static void require_agreement(const struct subgroup *s, const struct instruction *in, int lanes) {
    if (sim_is_whole(s, in)) return;
    const uint32_t *mask = row(s, in->mask);
    for (int lane = 0; lane < s->thread_count; lane++) {
        int first = lane / lanes * lanes;
        if (mask[lane] != mask[first])
            sim_fault(s->machine, in->node,
                      "divergence: thread %d gets here, and thread %d does not",
                      s->first_thread + (mask[lane] ? lane : first),
                      s->first_thread + (mask[lane] ? first : lane));
    }
}

void sim_require_whole(const struct subgroup *s, const struct instruction *in) {
    require_agreement(s, in, s->width);
}

void sim_require_converged(const struct subgroup *s, const struct instruction *in) {
    require_agreement(s, in, s->machine->kernel->target->subgroup);
}

static const struct node *waiting_node(const struct subgroup *s) {
    return s->state == FINISHED ? NULL : s->next[s->state == AT_BARRIER ? -1 : 0].node;
}

static void describe_wait(const struct subgroup *s, struct text *text) {
    const struct machine *m = s->machine;
    const struct node *node = waiting_node(s);
    if (!node) {
        text_puts(text, "ended");
    } else if (s->state == AT_BARRIER) {
        const struct barrier *barrier = &m->barriers[node->at.imm];
        text_printf(text, "%s, which has %d of its %d threads", sim_node_text(m, node),
                    barrier->arrived, barrier->expected);
    } else {
        text_printf(text, "%s, whose phase %u lacks %d arrivals and %lld bytes",
                    sim_node_text(m, node), s->awaited->phase, s->awaited->missing_arrivals,
                    (long long)s->awaited->missing_bytes);
    }
}

static _Noreturn void report_deadlock(const struct machine *m, const struct subgroup *stuck) {
    struct text text = {.arena = &m->job->scratch};
    for (int first = 0, last; first < m->subgroup_count; first = last + 1) {
        const struct subgroup *s = &m->subgroups[first];
        last = first;
        while (last + 1 < m->subgroup_count &&
               waiting_node(&m->subgroups[last + 1]) == waiting_node(s))
            last++;
        text_printf(&text, "%s%s: ", first ? "; " : "", subgroups_text(s, &m->subgroups[last]));
        describe_wait(s, &text);
    }
    sim_fault(m, waiting_node(stuck), "deadlock: %s", text.data);
}

/* ---- The run ---- */

static void run_subgroup(struct subgroup *s) {
    while (s->state == RUNNING) {
        const struct instruction *in = s->next++;
        in->run(s, in);
    }
}

static void run_group(struct machine *m) {
    sim_reset_clocks(m);
    sim_reset_history(m);
    struct subgroup *end = m->subgroups + m->subgroup_count;
    for (struct subgroup *s = m->subgroups; s < end; s++) {
        s->state = RUNNING;
        s->next = m->code->instructions.items;
    }
    for (bool moved = true; moved;) {
        moved = false;
        for (struct subgroup *s = m->subgroups; s < end; s++) {
            moved |= s->state == RUNNING;
            run_subgroup(s);
        }
    }
    for (struct subgroup *s = m->subgroups; s < end; s++)
        if (s->state != FINISHED) report_deadlock(m, s);
    sim_check_background_is_over(m);
}

static struct subgroup new_subgroup(struct machine *m, int index) {
    int width = m->code->width;
    struct subgroup s = {m,
                         index,
                         index * width,
                         min_int(width, m->thread_count - index * width),
                         width,
                         .registers = NEW_ARRAY(&m->job->scratch, uint32_t, m->code->words)};
    for (int lane = 0; lane < s.thread_count; lane++) row(&s, ALL_LANES)[lane] = true;
    for (int i = 0; i < m->code->leaves.count; i++) {
        const struct leaf *leaf = &m->code->leaves.items[i];
        uint64_t bits = leaf->node->at.imm;
        int bytes = elem_bytes(leaf->node->type.elem);
        if (leaf->node->op == OP_PARAM)
            bits = param_value(&m->kernel->plan->params.items[bits], m->call);
        for (int lane = 0; lane < width; lane++) lane_set(&s, leaf->result, bytes, 0, lane, bits);
    }
    return s;
}

static int64_t span_of(const tilec_tensor *view) {
    int64_t last = 0;
    for (int axis = 0; axis < view->rank; axis++)
        if (view->extents[axis] == 0) return 0;
    for (int axis = 0; axis < view->rank; axis++)
        last += (view->extents[axis] - 1) * view->strides[axis];
    return (last + 1) * elem_bytes(view->type);
}

static void run_call(struct job *job, void *data) {
    struct machine *m = data;
    const struct plan *plan = m->kernel->plan;
    int width = m->code->width;
    for (int i = 0; i < plan->tensors.count; i++) {
        int argument = plan->tensors.items[i];
        m->spans[argument] = span_of(&m->call->arguments[argument].view);
    }
    m->shared = NEW_ARRAY(&job->scratch, uint8_t, plan->shared_bytes);
    m->thread_count = plan->threads;
    m->subgroup_count = round_up(plan->threads, width) / width;
    m->subgroups = NEW_ARRAY(&job->scratch, struct subgroup, m->subgroup_count);
    for (int i = 0; i < m->subgroup_count; i++) m->subgroups[i] = new_subgroup(m, i);
    sim_create_clocks(m);
    sim_create_history(m);

    m->groups = plan_groups(plan, m->call, m->kernel->target->cores);
    /* With stream-K the odd groups go first, so that a program's parts arrive in either order. */
    int step = plan->stream_k.steps ? 2 : 1;
    for (int first = step - 1; first >= 0; first--)
        for (m->group = first; m->group < m->groups; m->group += step) run_group(m);
}

tilec_status sim_run(const struct sim_code *code, const struct call *call) {
    struct job job = {0};
    struct machine machine = {&job, code, code->kernel, .call = call};
    tilec_status status = job_run(&job, run_call, &machine);
    job_free(&job);
    return status;
}

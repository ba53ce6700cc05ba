/* A core's units work side by side, so a block occupies it for about as long as its busiest unit. A
 * group by itself goes through the block in turn, and waits at each product, reduction and load.
 * Other groups fill those gaps, as far as shared memory and registers let them in.
 *
 * The constants were fitted to the times of all combinations of thirteen kernels, and of the
 * library's products, on an H200. */
#include "gpu/cost.h"

#include "gpu/schedule/mail.h"
#include "gpu/schedule/schedule.h"
#include "gpu/schedule/stream_k.h"

#include <math.h>

enum { /* cycles */
       LAUNCH = 6000,
       GROUP_START = 1000,
       GROUP_RATE = 240, /* between two groups' starts on a core */
       LOAD_WAIT = 1000,
       COPY_LATENCY = 950,
       PRODUCT_WAIT = 135,
       REDUCTION_WAIT = 100,
       BARRIER_WAIT = 50,
       CUT = 2800,  /* by stream-K, besides moving the sums */
       PART = 1100, /* and for each further part */
};

enum {
    LOOP_INSTRUCTIONS = 16,
    WORKING_REGISTERS = 48,
    SHARED_RATE = 110, /* bytes in a cycle */
    PARKING_RATE = 9,
    PART_RATE = 18,
    SCHEDULERS = 4, /* on a core */
    MOST_RESIDENT = 32,
};

static const double INSTRUCTIONS_FOR_EACH = 1.3; /* element of plain arithmetic */
static const double NARROW_SHARE = 0.6;      /* of that, as narrow elements go several at a time */
static const double LACK_OF_OVERLAP = 0.7;   /* between products and other arithmetic */
static const double POWER_FOR_SHARED = 0.02; /* the clock slows with traffic in shared memory */
static const double MEMORY_SLACK = 1.2;      /* over the time at its peak rate */

/* How a load reaches a product, and the shortest step of a loop that hides its latency. */
enum feeding { NO_OPERAND, BY_TMA = 280, BY_COPIES = 500, BY_REGISTERS = 900 };

struct survey {
    const struct kernel *kernel;
    const struct uses *uses;
    const uint8_t *needs_workers;
    const bool *from_product;
    double threads;
    int chained; /* the warpgroups, if a product waits for another's result */

    double matrix, memory, peak; /* cycles */
    double instructions;         /* of all threads */
    double shared;               /* bytes */
    double waits, latency, least_step;
};

static int threads_of(const struct kernel *kernel) {
    return kernel->group_size ? kernel->group_size : kernel->workers;
}

/* ---- A block ---- */

static double instructions_for(const struct node *node) {
    switch (node->op) {
    case OP_EXP2:
    case OP_LOG2:
    case OP_RSQRT:
    case OP_EXP:
    case OP_LOG: return 3;
    case OP_DIV:
    case OP_REM:
    case OP_SQRT:
    case OP_TANH: return 8;
    case OP_SIN:
    case OP_COS:
    case OP_ERF:
    case OP_POW: return 16;
    default:
        return op_is(node->op, EACH)
                   ? INSTRUCTIONS_FOR_EACH * (elem_bytes(node->type.elem) < 4 ? NARROW_SHARE : 1)
                   : 0;
    }
}

/* Each warpgroup or subgroup reads its part of both operands from shared memory. */
static void add_product(struct survey *s, const struct node *dot) {
    const struct target *target = s->kernel->target;
    const struct matrix_unit *unit = dot->at.unit;
    struct type left = dot->args[0]->type;
    double terms = (double)type_count(dot->type) * type_extent(left, 1);
    double peak = unit ? terms * elem_bytes(left.elem) / 2 / target->rates.matrix
                       : terms / target->rates.lanes;
    s->peak += peak;
    s->waits += dot->at.joins ? 0 : PRODUCT_WAIT;
    if (!unit) {
        s->instructions += terms;
        s->shared += 4 * terms / sqrt(larger(type_count(dot->type) / s->threads, 1));
        return;
    }
    double rows = 1 << dot->at.split[0], columns = 1 << dot->at.split[1];
    double repeats = s->threads / unit->subgroups / target->subgroup / rows / columns;
    double slowness = unit->subgroups < target->units[0].subgroups ? 1.75 : 1;
    if (unit->subgroups > 1 && s->from_product[dot->args[0]->id]) s->chained = (int)rows;
    s->matrix += repeats * slowness * peak;
    if (unit->subgroups > 1)
        rows = (double)type_extent(left, 0) / unit->m;
    else
        s->instructions += terms / unit->m / unit->n / unit->k * target->subgroup;
    s->shared += repeats * rows * type_bytes(dot->args[1]->type);
    if (operand_needs_shared(dot, 0, s->from_product))
        s->shared += repeats * columns * type_bytes(left);
}

static enum feeding feeding_of(const struct survey *s, const struct node *load) {
    if (load->op != OP_LOAD) return NO_OPERAND;
    const struct node *tile = load, *user = s->uses[load->id].users.items[0];
    if (user->op == OP_RESHAPE || user->op == OP_CAST) tile = user;
    struct consumers consumers = find_consumers(s->uses, tile);
    if (!consumers.only_products) return NO_OPERAND;
    if (tile->op != OP_CAST && consumers.only_for_tma &&
        !obstacle_to_producer(s->kernel, s->needs_workers, load))
        return BY_TMA;
    bool whole = window_vector_bits(s->kernel, load) == full_vector_bits(load->type.elem);
    return tile == load && whole && target_has(s->kernel->target, HAS_ASYNC_COPY) ? BY_COPIES
                                                                                  : BY_REGISTERS;
}

/* Memory comes in sectors, and a short row costs a request all the same. Operands are likely to be
 * in the cache, since other programs load them too. */
static void add_access(struct survey *s, const struct node *access) {
    const struct rates *rates = &s->kernel->target->rates;
    struct type tile = access_type(s->kernel, access);
    int fast = window_fast_axis(s->kernel, access);
    int row = elem_bytes(tile.elem) << (fast < 0 ? 0 : tile.bits[fast]);
    double bytes = (double)type_bytes(tile) / row * (max_int(row, 32) + (row < 128 ? 24 : 0));
    enum feeding feeding = feeding_of(s, access);
    s->memory += bytes / (feeding ? rates->cache : rates->memory);
    if (feeding != BY_TMA) s->instructions += 2.5 * larger(bytes / 16, s->threads);
    if (feeding && ir_loop_depth(access)) {
        s->least_step = larger(s->least_step, feeding);
        s->waits += feeding == BY_TMA ? 0 : BARRIER_WAIT;
    } else if (access->op == OP_LOAD && tile.rank) {
        s->latency = LOAD_WAIT;
    }
}

static void add_node(struct survey *s, const struct node *node) {
    const struct kernel *kernel = s->kernel;
    double count = node->type.rank ? larger(type_count(node->type), s->threads) : s->threads / 2;
    s->instructions += instructions_for(node) * count;
    if (node->op == OP_REDUCE || node->op == OP_CUMSUM) {
        s->instructions += type_count(node->args[0]->type) + 8 * count;
        s->waits += REDUCTION_WAIT;
    }
    if (node->op == OP_DOT) add_product(s, node);
    if (node->op == OP_REGION)
        s->memory += (double)box_bytes(&kernel->plan->boxes.items[node->at.imm]) /
                     kernel->target->rates.memory;
    if (op_is(node->op, IN_TENSOR) && op_is(node->op, TILES)) add_access(s, node);
}

struct pass_cycles gpu_block_cycles(struct kernel *kernel, const struct block *block) {
    const struct target *target = kernel->target;
    struct survey s = {kernel, ir_find_uses(kernel), plan_mail(kernel).needs_workers,
                       find_products_results(kernel), .threads = threads_of(kernel)};
    s.instructions = s.threads * LOOP_INSTRUCTIONS;
    EACH_NODE(node, block) add_node(&s, node);

    double lanes = s.instructions / target->rates.lanes, shared = s.shared / SHARED_RATE;
    double lack = LACK_OF_OVERLAP * 2 / max_int(s.chained, 2); /* only others can fill its waits */
    double arithmetic = larger(s.matrix, lanes) + fmin(s.matrix, lanes) * lack;
    if (!target_has(target, HAS_ASYNC_COPY))
        arithmetic += (shared + s.memory) / 2; /* the threads stage */
    double turn = (larger(s.matrix, shared) + lanes) * SCHEDULERS * target->subgroup / s.threads;
    return (struct pass_cycles){larger(arithmetic, larger(shared, s.memory)) +
                                    POWER_FOR_SHARED * shared,
                                larger(turn + s.waits, s.least_step) + s.latency, s.peak};
}

/* ---- A program ---- */

struct footprint { /* in bytes */
    int carried, largest;
    int ahead; /* operands that are loaded in loops */
};

static void measure(struct node *node, void *data) {
    struct footprint *it = data;
    if (node->op == OP_DOT || op_is(node->op, EACH))
        it->largest = max_int(it->largest, type_bytes(node->type));
    int carried = 0;
    for (int i = 0; ir_is_loop(node) && i < node->control->result_count; i++)
        carried += type_bytes(node->control->results[i]->type);
    it->carried = max_int(it->carried, carried);
    for (int side = 0; node->op == OP_DOT && side < 2; side++) {
        const struct node *operand = untransposed(node->args[side]);
        if (operand->op == OP_LOAD && ir_loop_depth(operand))
            it->ahead += type_bytes(operand->type);
    }
}

static double shared_bytes_of(const struct kernel *kernel, const struct footprint *footprint) {
    double bytes = (double)(kernel->target->shared_bytes - spare_shared_bytes(kernel));
    int stage = tma_stage_bytes(kernel);
    if (stage) return bytes + (double)stage * (preferred_tma_stages(stage, true) - 1);
    return bytes + 2.0 * target_has(kernel->target, HAS_ASYNC_COPY) * footprint->ahead;
}

void gpu_finish_estimate(struct kernel *kernel, struct estimate *estimate) {
    const struct target *target = kernel->target;
    struct footprint footprint = {0};
    ir_walk(kernel->body, measure, &footprint);
    double threads = threads_of(kernel);
    double registers =
        (footprint.carried + 0.8 * footprint.largest) / 4 + threads * WORKING_REGISTERS;
    double resident = fmin(target->group_registers / registers,
                           fmin(2 * target->max_threads / threads, MOST_RESIDENT));
    resident = fmin(resident,
                    max_int(target->shared_bytes, 96 << 10) / shared_bytes_of(kernel, &footprint));
    estimate->resident = max_int((int)resident, 1);
    estimate->fixed = LAUNCH;
    int stage = tma_stage_bytes(kernel);
    for (int i = 1; stage && i < estimate->passages.count; i++) {
        double stages = fmin(1 + floor((double)spare_shared_bytes(kernel) / stage), MAX_STAGES);
        struct pass_cycles *step = &estimate->passages.items[i].cycles;
        if (step->peak > 0)
            step->alone = larger(step->alone, (COPY_LATENCY + step->busy) / larger(stages, 1));
    }
    estimate->byte_cycles = MEMORY_SLACK / target->rates.memory / target->cores;

    struct pass_cycles *body = &estimate->passages.items[0].cycles;
    bool persists = should_persist(kernel);
    body->busy = larger(body->busy, GROUP_RATE);
    body->alone = persists
                      ? body->busy
                      : larger(body->alone, body->busy) + GROUP_START + (stage ? COPY_LATENCY : 0);
    estimate->in_pairs = persists;
    if (persists && find_divisible_loop(kernel)) {
        estimate->cutting = CUT + (double)footprint.carried / PARKING_RATE;
        estimate->part_cycles = PART + (double)footprint.carried / PART_RATE;
    }
    for (int i = 0; i < estimate->passages.count; i++) /* spills */
        estimate->passages.items[i].cycles.busy *= larger(registers / target->group_registers, 1);
}

/* The matrix instructions. Products gather their operands into row-major matrices of f32, by the
 * fragment maps of the target's unit. Each subgroup of a warpgroup computes its own band of rows.
 */
#include "interp/sim/sim.h"

enum { MAX_ELEMENTS = 32 * 256 }; /* in any matrix of one subgroup's product */

static int32_t uniform_operand(const struct subgroup *s, const struct instruction *in, int index) {
    for (int lane = 1; lane < s->width; lane++)
        if (operand_i32(s, in, index, lane) != operand_i32(s, in, index, 0))
            sim_fault(s->machine, in->node, "divergence: operand %d differs within subgroup %d",
                      index, s->index);
    return operand_i32(s, in, index, 0);
}

/* ---- ldmatrix and stmatrix ---- */

enum { BLOCK_ROWS = 8, BLOCK_LANES = 32 };

/* Where in a block of 8 rows of 16 bytes each byte of a lane's word lies. */
static int block_byte(bool transposed, int lane, int byte) {
    if (!transposed) return 4 * lane + byte;
    return (2 * (lane % 4) + byte / 2) * CHUNK_BYTES + lane / 4 * 2 + byte % 2;
}

static int64_t row_offset(const struct subgroup *s, const struct instruction *in, int lane) {
    return operand_i32(s, in, 0, lane) + (int64_t)in->node->at.imm;
}

/* Moves word `word` of every lane's vector to or from a block. */
static void exchange(const struct subgroup *s, const struct instruction *in, int word,
                     uint8_t block[BLOCK_ROWS * CHUNK_BYTES]) {
    const struct node *node = in->node;
    bool loads = node->op == OP_MATRIX_LOAD;
    int at = loads ? in->result : in->operands[1];
    int bytes = elem_bytes((loads ? node : node->args[1])->type.elem), piece = min_int(bytes, 2);
    for (int byte = 0; byte < 4; byte += piece) {
        int element = (4 * word + byte) / bytes, shift = (4 * word + byte) % bytes * 8;
        for (int lane = 0; lane < BLOCK_LANES; lane++) {
            uint8_t *memory = &block[block_byte(node->at.transposed, lane, byte)];
            uint64_t bits = loads && !shift ? 0 : lane_get(s, at, bytes, element, lane);
            if (loads) {
                bits |= (uint64_t)(piece == 2 ? memory[0] | memory[1] << 8 : memory[0]) << shift;
                lane_set(s, at, bytes, element, lane, bits);
            } else {
                for (int i = 0; i < piece; i++) memory[i] = (uint8_t)(bits >> (shift + 8 * i));
            }
        }
    }
}

void sim_matrix_load(struct subgroup *s, const struct instruction *in) {
    sim_require_whole(s, in);
    struct accessor by = sim_accessor(s, in, ACCESSING, subgroup_actor(s));
    uint8_t block[BLOCK_ROWS][CHUNK_BYTES] = {0};
    for (int word = 0; word < type_bytes(in->node->type) / 4; word++) {
        for (int r = 0; r < BLOCK_ROWS; r++) {
            int64_t offset = row_offset(s, in, word * BLOCK_ROWS + r);
            memcpy(block[r], sim_read_shared(&by, offset, CHUNK_BYTES), CHUNK_BYTES);
        }
        exchange(s, in, word, (uint8_t *)block);
    }
}

void sim_matrix_store(struct subgroup *s, const struct instruction *in) {
    sim_require_whole(s, in);
    struct accessor by = sim_accessor(s, in, ACCESSING, subgroup_actor(s));
    uint8_t block[BLOCK_ROWS][CHUNK_BYTES] = {0};
    for (int word = 0; word < type_bytes(in->node->args[1]->type) / 4; word++) {
        exchange(s, in, word, (uint8_t *)block);
        for (int r = 0; r < BLOCK_ROWS; r++) {
            int64_t offset = row_offset(s, in, word * BLOCK_ROWS + r);
            memcpy(sim_write_shared(&by, offset, CHUNK_BYTES), block[r], CHUNK_BYTES);
        }
    }
}

/* ---- Fragments ---- */

enum { A, B, C }; /* as in a fragment access's `axis` */

/* For each word of a register, the index of its element in the matrix. */
struct placement {
    int rows, columns, count;
    uint16_t index[MAX_ELEMENTS];
};

static void add_bit(struct placement *p, struct cell cell) {
    int index = cell.row * p->columns + cell.column;
    for (int i = 0; i < p->count; i++) p->index[p->count + i] = (uint16_t)(p->index[i] ^ index);
    p->count *= 2;
}

static void place(struct placement *p, const struct subgroup *s, const struct node *node,
                  int which) {
    const struct matrix_unit *unit = node->at.unit;
    const struct fragment *fragment = which == A ? &unit->a : which == B ? &unit->b : &unit->c;
    p->rows = which == B ? unit->k : unit->m / unit->subgroups;
    p->columns = which == A ? unit->k : node->at.product ? node->at.product->n : unit->n;
    if (p->rows * p->columns > MAX_ELEMENTS)
        sim_fault(s->machine, node, "the simulator has no room for so large a fragment");

    p->count = 1;
    p->index[0] = 0;
    for (int bit = 0; 1 << bit < s->width; bit++) add_bit(p, fragment->threads[bit]);
    for (int bit = 0; bit < fragment->register_bits; bit++) add_bit(p, fragment->registers[bit]);
    for (int column = unit->n; which == C && column < p->columns; column *= 2)
        add_bit(p, (struct cell){0, (uint8_t)column});

    /* Scrambled, each in its own way, so that code which trusts the stand-in maps goes wrong. */
    for (int i = 0; fragment_is_opaque(unit, which) && i < p->count; i++)
        p->index[i] = (uint16_t)((p->index[i] * (2 * which + 3) + which + 1) % p->count);
}

static void move_fragment(struct subgroup *s, const struct instruction *in, bool loads) {
    const struct attrs *at = &in->node->at;
    tilec_type elem = at->axis == C ? at->unit->accumulator : at->unit->input;
    struct placement p;
    place(&p, s, in->node, at->axis);
    int bytes = elem_bytes(elem), line = (at->transposed ? p.rows : p.columns) * bytes;
    int alignment = min_int(at->unit->row_alignment, line);
    sim_require_whole(s, in);
    struct accessor by = sim_accessor(s, in, ACCESSING, subgroup_actor(s));
    int64_t start = uniform_operand(s, in, 0) + (int64_t)at->imm;
    if ((s->machine->kernel->arrays.items[at->array].offset + start) % alignment)
        sim_fault(s->machine, in->node,
                  "misaligned access: a fragment starts at %lld, not at a multiple of %d bytes",
                  (long long)start, alignment);

    /* `dense` has the order of shared memory, without the gaps between its lines. */
    uint8_t dense[MAX_ELEMENTS * sizeof(uint32_t)];
    for (int i = 0; at->transposed && i < p.count; i++)
        p.index[i] = (uint16_t)(p.index[i] % p.columns * p.rows + p.index[i] / p.columns);
    for (int i = 0; !loads && i < p.count; i++)
        number_store(elem, &dense[p.index[i] * (size_t)bytes], row(s, in->operands[1])[i]);

    int piece = max_int(bytes, min_int(alignment, CHUNK_BYTES));
    for (int done = 0; done < p.count * bytes; done += piece) {
        int64_t offset = start + (int64_t)(done / line) * at->count * bytes + done % line;
        if (loads)
            memcpy(&dense[done], sim_read_shared(&by, offset, piece), (size_t)piece);
        else
            memcpy(sim_write_shared(&by, offset, piece), &dense[done], (size_t)piece);
    }
    for (int i = 0; loads && i < p.count; i++)
        row(s, in->result)[i] = (uint32_t)number_load(elem, &dense[p.index[i] * (size_t)bytes]);
}

void sim_fragment_load(struct subgroup *s, const struct instruction *in) {
    move_fragment(s, in, true);
}

void sim_fragment_store(struct subgroup *s, const struct instruction *in) {
    move_fragment(s, in, false);
}

/* ---- Products. An f32 holds every input exactly, the narrow integers included. ---- */

static void gather(const struct placement *p, const uint32_t *words, tilec_type type,
                   float *matrix) {
    if (type == TILEC_F32) {
        for (int i = 0; i < p->count; i++) memcpy(&matrix[p->index[i]], &words[i], sizeof *matrix);
    } else if (elem_bytes(type) == 2) {
        uint16_t halves[MAX_ELEMENTS];
        for (int i = 0; i < p->count; i++) halves[p->index[i]] = (uint16_t)words[i];
        tilec_convert(TILEC_F32, matrix, type, halves, (size_t)p->count);
    } else {
        for (int i = 0; i < p->count; i++)
            matrix[p->index[i]] = (float)number_to_real(type, words[i]);
    }
}

static void gather_input(const struct subgroup *s, const struct instruction *in, int operand,
                         int which, float *matrix) {
    struct placement p;
    place(&p, s, in->node, which);
    gather(&p, row(s, in->operands[operand]), in->node->at.unit->input, matrix);
}

/* Both add a * b to the sums, which are registers with this placement. */
static void multiply_integers(const struct placement *p, int depth, const float *a, const float *b,
                              uint32_t *sums) {
    for (int i = 0; i < p->count; i++) {
        int m = p->index[i] / p->columns, n = p->index[i] % p->columns;
        for (int k = 0; k < depth; k++)
            sums[i] +=
                (uint32_t)(int32_t)a[m * depth + k] * (uint32_t)(int32_t)b[k * p->columns + n];
    }
}

static void multiply_floats(const struct placement *p, int depth, const float *a, const float *b,
                            uint32_t *sums) {
    float c[MAX_ELEMENTS];
    int columns = p->columns;
    gather(p, sums, TILEC_F32, c);
    for (float *line = c; line < c + p->count; line += columns)
        for (int k = 0; k < depth; k++, a++)
            for (int n = 0; n < columns; n++) line[n] += *a * b[k * columns + n];
    for (int i = 0; i < p->count; i++) memcpy(&sums[i], &c[p->index[i]], sizeof *sums);
}

static void multiply(const struct subgroup *s, const struct node *node, const float *a,
                     const float *b, uint32_t *sums) {
    const struct matrix_unit *unit = node->at.unit;
    struct placement p;
    place(&p, s, node, C);

    (elem_is_float(unit->accumulator) ? multiply_floats : multiply_integers)(&p, unit->k, a, b,
                                                                             sums);
}

void sim_mma(struct subgroup *s, const struct instruction *in) {
    float a[MAX_ELEMENTS], b[MAX_ELEMENTS];
    sim_require_whole(s, in);
    gather_input(s, in, 0, A, a);
    gather_input(s, in, 1, B, b);
    memcpy(row(s, in->result), row(s, in->operands[2]), register_bytes(s, in->node->type));
    multiply(s, in->node, a, b, row(s, in->result));
}

/* ---- Warpgroups ---- */

/* The words of a variable's status: the batch of its last product, and how many fences the subgroup
 * had passed when anything else last touched it. */
enum { LAST_BATCH, FENCES_AT_TOUCH };

/* `outer` is an m or an n. */
static int operand_byte(const struct shared_operand *operand, int bytes, int outer, int k) {
    if (!operand->transposed)
        return outer / 8 * operand->block_bytes + outer % 8 * operand->swizzle + k * bytes;
    int along = outer * bytes;
    return along / operand->swizzle * operand->panel_bytes + along % operand->swizzle +
           k / 8 * operand->block_bytes + k % 8 * operand->swizzle;
}

/* Reads operand 1, a[m, k], or operand 2, b[k, n], for `count` values of m or n from `first`. */
static void read_operand(struct accessor by, const struct instruction *in, int index, int first,
                         int count, float *matrix) {
    const struct matrix_unit *unit = in->node->at.unit;
    const struct product *product = in->node->at.product;
    const struct shared_operand *operand = index == 1 ? &product->a : &product->b;
    int outer_step = index == 1 ? unit->k : 1, k_step = index == 1 ? 1 : count;
    int chunk_step = operand->transposed ? outer_step : k_step;
    int64_t start = uniform_operand(by.subgroup, in, index);
    by.access.array = (int16_t)operand->array;

    int bytes = elem_bytes(unit->input), in_chunk = CHUNK_BYTES / bytes;
    for (int outer = 0; outer < count; outer += operand->transposed ? in_chunk : 1) {
        for (int k = 0; k < unit->k; k += operand->transposed ? 1 : in_chunk) {
            int64_t offset = start + operand_byte(operand, bytes, first + outer, k);
            offset = sim_swizzled(&by, offset, operand->swizzle);
            float chunk[CHUNK_BYTES];
            tilec_convert(TILEC_F32, chunk, unit->input, sim_read_shared(&by, offset, CHUNK_BYTES),
                          (size_t)in_chunk);
            for (int i = 0; unit->permission == TILEC_TF32 && i < in_chunk; i++)
                chunk[i] = f32_value(f32_bits(chunk[i]) & ~UINT32_C(0x1fff));
            for (int i = 0; i < in_chunk; i++)
                matrix[outer * outer_step + k * k_step + i * chunk_step] = chunk[i];
        }
    }
}

void sim_wgmma(struct subgroup *s, const struct instruction *in) {
    const struct matrix_unit *unit = in->node->at.unit;
    const struct product *product = in->node->at.product;
    struct accessor by = sim_accessor(s, in, MULTIPLYING, subgroup_actor(s));
    uint32_t *status = row(s, in->status), *variable = row(s, in->operands[0]);
    sim_require_whole(s, in);
    if (status[FENCES_AT_TOUCH] == s->wgmma_fences)
        sim_fault(
            s->machine, in->node,
            "missing fence: subgroup %d has touched the variable since its last `wgmma_fence`",
            s->index);

    float a[MAX_ELEMENTS] = {0}, b[MAX_ELEMENTS] = {0};
    int rows = unit->m / unit->subgroups;
    if (product->a.array < 0)
        gather_input(s, in, 1, A, a);
    else
        read_operand(by, in, 1, s->index % unit->subgroups * rows, rows, a);
    read_operand(by, in, 2, 0, product->n, b);
    if (!uniform_operand(s, in, 3)) memset(variable, 0, register_bytes(s, in->node->args[0]->type));
    multiply(s, in->node, a, b, variable);
    status[LAST_BATCH] = by.access.time;
    sim_start_background(&by);
}

void sim_wgmma_fence(struct subgroup *s, const struct instruction *in) {
    sim_require_whole(s, in);
    s->wgmma_fences++;
}

void sim_touch_accumulator(struct subgroup *s, const struct instruction *in) {
    const struct machine *m = s->machine;
    uint32_t *status = row(s, in->status);
    int entry = entry_of(m, MULTIPLYING, subgroup_actor(s));
    if (in->node->op == OP_VARIABLE) status[LAST_BATCH] = 0;
    if (status[LAST_BATCH] > m->retired[entry])
        sim_fault(m, in->node, "data race: subgroup %d touches a variable, with no wait for %s",
                  s->index, sim_node_text(m, m->latest[entry].node));
    status[FENCES_AT_TOUCH] = s->wgmma_fences;
}

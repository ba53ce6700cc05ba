/* The matrix instructions. Products gather their operands into row-major matrices of f32, by the
 * fragment maps of the target's unit. Each subgroup of a team computes its own band of rows. */
#include "interp/sim.h"

enum { MAX_ELEMENTS = 16 * 256 }; /* in any matrix of one subgroup's product */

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
    uint8_t block[BLOCK_ROWS][CHUNK_BYTES];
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
    uint8_t block[BLOCK_ROWS][CHUNK_BYTES];
    for (int word = 0; word < type_bytes(in->node->args[1]->type) / 4; word++) {
        exchange(s, in, word, (uint8_t *)block);
        for (int r = 0; r < BLOCK_ROWS; r++) {
            int64_t offset = row_offset(s, in, word * BLOCK_ROWS + r);
            memcpy(sim_write_shared(&by, offset, CHUNK_BYTES), block[r], CHUNK_BYTES);
        }
    }
}

/* ---- Fragments ---- */

/* For each word of a register, the index of its element in the matrix. */
struct placement {
    int count;
    uint16_t index[MAX_ELEMENTS];
};

static void add_bit(struct placement *p, int index) {
    for (int i = 0; i < p->count; i++) p->index[p->count + i] = (uint16_t)(p->index[i] ^ index);
    p->count *= 2;
}

/* The fragment describes `own_columns`; further registers repeat it up to `columns`. */
static void place(struct placement *p, const struct subgroup *s, const struct fragment *fragment,
                  int own_columns, int columns) {
    p->count = 1;
    p->index[0] = 0;
    for (int bit = 0; 1 << bit < s->width; bit++)
        add_bit(p, fragment->threads[bit].row * columns + fragment->threads[bit].column);
    for (int bit = 0; bit < fragment->register_bits; bit++)
        add_bit(p, fragment->registers[bit].row * columns + fragment->registers[bit].column);
    for (int column = own_columns; column < columns; column *= 2) add_bit(p, column);
}

static void gather(const struct placement *p, const uint32_t *words, tilec_type type,
                   float *matrix) {
    if (type == TILEC_F32) {
        for (int i = 0; i < p->count; i++) matrix[p->index[i]] = f32_value(words[i]);
        return;
    }
    uint16_t halves[MAX_ELEMENTS];
    for (int i = 0; i < p->count; i++) halves[p->index[i]] = (uint16_t)words[i];
    tilec_convert(TILEC_F32, matrix, type, halves, (size_t)p->count);
}

static void gather_input(const struct subgroup *s, const struct instruction *in, int operand,
                         const struct fragment *fragment, int columns, float *matrix) {
    struct placement p;
    place(&p, s, fragment, columns, columns);
    gather(&p, row(s, in->operands[operand]), in->node->at.unit->input, matrix);
}

/* result = a * b + addend, over `n` columns. The addend may be NULL, or the result itself. */
static void multiply(const struct subgroup *s, const struct matrix_unit *unit, int n,
                     const float *a, const float *b, const uint32_t *addend, uint32_t *result) {
    struct placement p;
    float c[MAX_ELEMENTS];
    place(&p, s, &unit->c, unit->n, n);
    if (addend)
        gather(&p, addend, TILEC_F32, c);
    else
        memset(c, 0, (size_t)p.count * sizeof *c);
    for (float *sums = c; sums < c + p.count; sums += n)
        for (int k = 0; k < unit->k; k++, a++)
            for (int column = 0; column < n; column++) sums[column] += *a * b[k * n + column];
    for (int i = 0; i < p.count; i++) result[i] = f32_bits(c[p.index[i]]);
}

void sim_mma(struct subgroup *s, const struct instruction *in) {
    const struct matrix_unit *unit = in->node->at.unit;
    float a[MAX_ELEMENTS], b[MAX_ELEMENTS];
    sim_require_whole(s, in);
    gather_input(s, in, 0, &unit->a, unit->k, a);
    gather_input(s, in, 1, &unit->b, unit->n, b);
    multiply(s, unit, unit->n, a, b, row(s, in->operands[2]), row(s, in->result));
}

/* ---- Teams ---- */

enum { HALF_BYTES = 2, HALVES_IN_CHUNK = CHUNK_BYTES / HALF_BYTES };

/* The words of a variable's status: the batch of its last product, and how many fences the subgroup
 * had passed when anything else last touched it. */
enum { LAST_BATCH, FENCES_AT_TOUCH };

static int32_t uniform_operand(const struct subgroup *s, const struct instruction *in, int index) {
    for (int lane = 1; lane < s->width; lane++)
        if (operand_i32(s, in, index, lane) != operand_i32(s, in, index, 0))
            sim_fault(s->machine, in->node, "divergence: operand %d differs within subgroup %d",
                      index, s->index);
    return operand_i32(s, in, index, 0);
}

/* `outer` is an m or an n. */
static int operand_byte(const struct shared_operand *operand, int outer, int k) {
    if (!operand->transposed)
        return outer / 8 * operand->block_bytes + outer % 8 * operand->swizzle + k * HALF_BYTES;
    int along = outer * HALF_BYTES;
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

    uint16_t halves[MAX_ELEMENTS], chunk[HALVES_IN_CHUNK];
    for (int outer = 0; outer < count; outer += operand->transposed ? HALVES_IN_CHUNK : 1) {
        for (int k = 0; k < unit->k; k += operand->transposed ? 1 : HALVES_IN_CHUNK) {
            int64_t offset = start + operand_byte(operand, first + outer, k);
            offset = sim_swizzled(&by, offset, operand->swizzle);
            memcpy(chunk, sim_read_shared(&by, offset, CHUNK_BYTES), CHUNK_BYTES);
            for (int i = 0; i < HALVES_IN_CHUNK; i++)
                halves[outer * outer_step + k * k_step + i * chunk_step] = chunk[i];
        }
    }
    tilec_convert(TILEC_F32, matrix, unit->input, halves, (size_t)count * (size_t)unit->k);
}

void sim_team_mma(struct subgroup *s, const struct instruction *in) {
    const struct matrix_unit *unit = in->node->at.unit;
    const struct product *product = in->node->at.product;
    struct accessor by = sim_accessor(s, in, MULTIPLYING, subgroup_actor(s));
    uint32_t *status = row(s, in->status), *variable = row(s, in->operands[0]);
    sim_require_whole(s, in);
    if (status[FENCES_AT_TOUCH] == s->team_fences)
        sim_fault(s->machine, in->node,
                  "missing fence: subgroup %d has touched the variable since its last `team_fence`",
                  s->index);

    float a[MAX_ELEMENTS], b[MAX_ELEMENTS];
    int rows = unit->m / unit->team;
    if (product->a.array < 0)
        gather_input(s, in, 1, &unit->a, unit->k, a);
    else
        read_operand(by, in, 1, s->index % unit->team * rows, rows, a);
    read_operand(by, in, 2, 0, product->n, b);
    multiply(s, unit, product->n, a, b, uniform_operand(s, in, 3) ? variable : NULL, variable);
    status[LAST_BATCH] = by.access.time;
    sim_start_background(&by);
}

void sim_team_fence(struct subgroup *s, const struct instruction *in) {
    sim_require_whole(s, in);
    s->team_fences++;
}

void sim_touch_accumulator(struct subgroup *s, const struct instruction *in) {
    const struct machine *m = s->machine;
    uint32_t *status = row(s, in->status);
    int entry = entry_of(m, MULTIPLYING, subgroup_actor(s));
    if (in->node->op == OP_VARIABLE) status[LAST_BATCH] = 0;
    if (status[LAST_BATCH] > m->retired[entry])
        sim_fault(m, in->node, "data race: subgroup %d touches a variable, with no wait for %s",
                  s->index, sim_node_text(m, m->latest[entry].node));
    status[FENCES_AT_TOUCH] = s->team_fences;
}

/* What a SIMD-group does together. The maps from lanes to elements are written out here, apart from
 * the compiler's own description of them, so that each checks the other. */
#include "shader_parts.h"

#include <stdlib.h>
#include <string.h>

enum { WIDTH = SHADER_SIMD_WIDTH, LARGEST_VALUE = 16 };

/* ---- Shuffles ---- */

struct exchange {
    void *value;
    size_t bytes;
    unsigned lane;
    char *all;
    int lanes;
};

/* What a missing lane gives is undefined. */
static void shuffle(void *requests[WIDTH]) {
    char values[WIDTH][LARGEST_VALUE];
    for (int lane = 0; lane < WIDTH; lane++) {
        const struct exchange *own = requests[lane];
        memset(values[lane], 0xff, LARGEST_VALUE);
        if (own) memcpy(values[lane], own->value, own->bytes);
    }
    for (int lane = 0; lane < WIDTH && requests[lane]; lane++) {
        const struct exchange *own = requests[lane];
        if (own->lane >= WIDTH) fault("lane %d shuffles from lane %u", lane, own->lane);
        memcpy(own->value, values[own->lane], own->bytes);
    }
}

void shader_shuffle(int site, unsigned long value, int bytes, unsigned lane) {
    meet_lanes(site, shuffle, &(struct exchange){(void *)value, (size_t)bytes, .lane = lane});
}

static void gather(void *requests[WIDTH]) {
    for (int lane = 0; lane < WIDTH && requests[lane]; lane++) {
        struct exchange *own = requests[lane];
        for (; own->lanes < WIDTH && requests[own->lanes]; own->lanes++) {
            const struct exchange *other = requests[own->lanes];
            memcpy(own->all + own->lanes * own->bytes, other->value, own->bytes);
        }
    }
}

int shader_gather(int site, unsigned long value, int bytes, unsigned long all) {
    struct exchange own = {(void *)value, (size_t)bytes, .all = (char *)all};
    meet_lanes(site, gather, &own);
    return own.lanes;
}

/* ---- Matrices ---- */

struct cell {
    int row, column;
};

static struct cell apple_cell(int lane, int element) {
    return (struct cell){lane / 16 * 4 + lane / 2 % 4, lane / 8 % 2 * 4 + lane % 2 * 2 + element};
}

static struct cell transposed_cell(int lane, int element) {
    struct cell cell = apple_cell(lane, element);
    return (struct cell){cell.column, cell.row};
}

/* Blocks of 16 x 16, side by side. */
static struct cell tensor_cell(int lane, int element) {
    struct cell first = apple_cell(lane, 0);
    return (struct cell){first.row + element / 4 % 2 * 8,
                         2 * first.column + element % 4 + element / 8 * 16};
}

typedef struct cell lane_map(int lane, int element);
static lane_map *matrix_cell;

void choose_lanes(void) {
    const char *lanes = getenv("TILEC_METAL_LANES");
    matrix_cell = lanes && strcmp(lanes, "transposed") == 0 ? transposed_cell : apple_cell;
}

static void need_all_lanes(void *requests[WIDTH]) {
    if (!requests[WIDTH - 1]) fault("a matrix needs a SIMD-group of 32 threads");
}

struct move {
    char *pair, *memory;
    size_t bytes, pitch;
    bool transposed, stores;
};

static void move_matrix(void *requests[WIDTH]) {
    need_all_lanes(requests);
    const struct move *first = requests[0];
    int first_thread = running_thread() / WIDTH * WIDTH;
    size_t bytes = first->bytes;
    if ((uintptr_t)first->memory % bytes) fault("a matrix is not aligned to its elements");
    for (int lane = 0; lane < WIDTH; lane++) {
        const struct move *own = requests[lane];
        if (own->memory != first->memory || own->pitch != first->pitch ||
            own->transposed != first->transposed)
            fault("lanes 0 and %d differ on where a matrix lies", lane);
        for (int i = 0; i < 2; i++) {
            struct cell cell = matrix_cell(lane, i);
            if (own->transposed) cell = (struct cell){cell.column, cell.row};
            char *element = own->pair + i * bytes;
            char *there = own->memory + (cell.row * own->pitch + cell.column) * bytes;
            memory_access(first_thread + lane, (uintptr_t)there, bytes, own->stores);
            memcpy(own->stores ? there : element, own->stores ? element : there, bytes);
        }
    }
}

void shader_move_matrix(int site, unsigned long pair, int bytes, unsigned long memory,
                        unsigned long pitch, int transposed, int stores) {
    struct move own = {(char *)pair, (char *)memory, (size_t)bytes, pitch, transposed, stores};
    meet_lanes(site, move_matrix, &own);
}

/* Each lane has `count` elements of b and of c. */
static inline void multiply(void *requests[WIDTH], lane_map *map, int depth, int a_count,
                            int count) {
    float a[16][16], b[16][32];
    need_all_lanes(requests);
    for (int lane = 0; lane < WIDTH; lane++) {
        const float *elements = requests[lane];
        for (int i = 0; i < count; i++) {
            struct cell cell = map(lane, i);
            if (i < a_count) a[cell.row][cell.column] = elements[i];
            b[cell.row][cell.column] = elements[a_count + i];
        }
    }
    for (int lane = 0; lane < WIDTH; lane++) {
        float *sums = (float *)requests[lane] + a_count + count;
        for (int i = 0; i < count; i++) {
            struct cell cell = map(lane, i);
            for (int k = 0; k < depth; k++) sums[i] += a[cell.row][k] * b[k][cell.column];
        }
    }
}

static void multiply_matrices(void *requests[WIDTH]) { multiply(requests, matrix_cell, 8, 2, 2); }
static void multiply_tensors(void *requests[WIDTH]) { multiply(requests, tensor_cell, 16, 8, 16); }

void shader_multiply_8x8x8(int site, unsigned long elements) {
    meet_lanes(site, multiply_matrices, (void *)elements);
}

void shader_multiply_16x32x16(int site, unsigned long elements) {
    meet_lanes(site, multiply_tensors, (void *)elements);
}

/* What compiled MSL asks of the stand-in. Both sides include this, so addresses are integers, and
 * a `site` is where in the text a call stands. */
#pragma once

#ifdef __cplusplus
extern "C" {
#else
#pragma GCC visibility push(default)
#endif

enum { SHADER_COLUMN_BITS = 8 }; /* of a site; the line is above them */
enum { SHADER_FENCE_DEVICE = 1, SHADER_FENCE_THREADGROUP = 2 };

/* The values of a kernel's attributes. The first six have three axes. */
#define SHADER_ATTRIBUTES(X)                                                                       \
    X(thread_position_in_grid)                                                                     \
    X(thread_position_in_threadgroup)                                                              \
    X(threadgroup_position_in_grid)                                                                \
    X(threads_per_grid)                                                                            \
    X(threads_per_threadgroup)                                                                     \
    X(threadgroups_per_grid)                                                                       \
    X(thread_index_in_threadgroup)                                                                 \
    X(thread_index_in_simdgroup)                                                                   \
    X(simdgroup_index_in_threadgroup)                                                              \
    X(simdgroups_per_threadgroup)                                                                  \
    X(threads_per_simdgroup)

#define SHADER_ENUMERATOR(name) SHADER_##name,
enum { SHADER_ATTRIBUTES(SHADER_ENUMERATOR) SHADER_ATTRIBUTE_COUNT };

unsigned shader_attribute(int attribute, int axis);
unsigned long shader_buffer(int slot);
unsigned long shader_threadgroup_buffer(int slot);

void shader_barrier(int site, int whole_threadgroup, int fences);

/* Checks an atomic's address. Returns whether a weak operation fails for no reason this time. */
int shader_atomic(unsigned long address);

/* The rest are run by a whole SIMD-group. Values of `bytes` bytes are replaced where they lie. */
void shader_shuffle(int site, unsigned long value, int bytes, unsigned lane);

/* Returns how many lanes there are, and puts the value of each in `all`. */
int shader_gather(int site, unsigned long value, int bytes, unsigned long all);

void shader_move_matrix(int site, unsigned long pair, int bytes, unsigned long memory,
                        unsigned long pitch, int transposed, int stores);

/* Each lane's elements of a, b and c, one after the other, as floats. */
void shader_multiply_8x8x8(int site, unsigned long elements);
void shader_multiply_16x32x16(int site, unsigned long elements);

#ifdef __cplusplus
}
#else
#pragma GCC visibility pop
#endif

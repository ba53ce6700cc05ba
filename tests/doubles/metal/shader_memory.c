/* Checks each access: that it lies in a buffer or in threadgroup memory, and that a barrier with
 * the right flag stands between it and another thread's conflicting one. Different threadgroups are
 * not compared, and in a buffer two writes do not conflict, since a scatter may repeat an index. */
#include "shader_parts.h"

#include <string.h>
#include <sys/mman.h>

enum { SIMDGROUPS = SHADER_MAX_THREADS / SHADER_SIMD_WIDTH, POISON = 0xff /* NaN, or -1 */ };
enum space { DEVICE, THREADGROUP, SPACES };

/* Who last read or wrote a byte. Readers that no barrier has come between are merged. */
struct visit {
    uint32_t time;
    uint16_t thread;
    enum __attribute__((packed)) { ONE, SIMDGROUP, SEVERAL } company;
};

struct history {
    struct visit read, write;
};

struct region {
    struct span span;
    enum space space;
    bool written;
    struct history *bytes; /* if it is written */
};

static struct {
    const struct shader_dispatch *dispatch;
    struct region regions[MAX_VARIABLES + 2 * SHADER_SLOTS + 1];
    int count;
    char *threadgroup_buffers[SHADER_SLOTS];
    _Alignas(16) char pool[SHADER_MAX_THREADGROUP_BYTES + 32 * SHADER_SLOTS];

    /* What was done before a fence's time is ordered before all that follows. */
    uint32_t now, group_fences[SPACES], simd_fences[SPACES][SIMDGROUPS];
    unsigned atomics;
} memory;

/* ---- Regions ---- */

static void add_region(struct span span, enum space space, bool written) {
    struct region *region = memory.regions;
    while (region < memory.regions + memory.count && region->span.start != span.start) region++;
    if (region == memory.regions + memory.count)
        memory.regions[memory.count++] = (struct region){span, space, false, NULL};
    if (span.bytes > region->span.bytes) region->span = span;
    region->written |= written && span.bytes;
}

void memory_begin(const struct kernel *kernel, const struct shader_dispatch *dispatch) {
    memory.dispatch = dispatch;
    memory.count = 0;
    memory.now = 0;
    memset(memory.simd_fences, 0, sizeof memory.simd_fences);
    for (int i = 0; i < kernel->variable_count; i++)
        add_region(kernel->variables[i], THREADGROUP, true);
    char *spare = memory.pool;
    for (int slot = 0; slot < SHADER_SLOTS; slot++) {
        const struct shader_binding *binding = &dispatch->slots[slot];
        size_t length = dispatch->threadgroup_lengths[slot];
        if (kernel->function.slots >> slot & 1)
            add_region((struct span){binding->memory, binding->bytes}, DEVICE,
                       kernel->written_slots >> slot & 1);
        if (length) add_region((struct span){spare, length}, THREADGROUP, true);
        memory.threadgroup_buffers[slot] = spare;
        spare += (length + 31) / 16 * 16;
    }
    add_region(kernel->constants, DEVICE, false);

    for (struct region *region = memory.regions; region < memory.regions + memory.count; region++) {
        if (!region->written) continue;
        void *bytes = mmap(NULL, region->span.bytes * sizeof *region->bytes, PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        region->bytes = checked(bytes == MAP_FAILED ? NULL : bytes);
    }
}

void memory_end(void) {
    for (struct region *region = memory.regions; region < memory.regions + memory.count; region++)
        if (region->bytes) munmap(region->bytes, region->span.bytes * sizeof *region->bytes);
}

void memory_begin_threadgroup(void) {
    for (struct region *region = memory.regions; region < memory.regions + memory.count; region++)
        if (region->space == THREADGROUP) memset(region->span.start, POISON, region->span.bytes);
    memory_fence(-1, SHADER_FENCE_DEVICE | SHADER_FENCE_THREADGROUP);
}

unsigned long shader_buffer(int slot) {
    const struct shader_binding *binding = &memory.dispatch->slots[slot];
    return (uintptr_t)binding->memory + binding->offset;
}

unsigned long shader_threadgroup_buffer(int slot) {
    return (uintptr_t)memory.threadgroup_buffers[slot];
}

static struct region *region_of(int thread, uintptr_t address, size_t bytes, bool writes) {
    for (struct region *region = memory.regions; region < memory.regions + memory.count; region++) {
        size_t offset = address - (uintptr_t)region->span.start;
        if (offset < region->span.bytes && bytes <= region->span.bytes - offset &&
            (region->written || !writes))
            return region;
    }
    fault("thread %d %s %zu bytes outside the buffers and the threadgroup memory", thread,
          writes ? "writes" : "reads", bytes);
}

/* ---- Races ---- */

void memory_fence(int simdgroup, int fences) {
    memory.now++;
    for (int space = 0; space < SPACES; space++) {
        if (!(fences & (space == DEVICE ? SHADER_FENCE_DEVICE : SHADER_FENCE_THREADGROUP)))
            continue;
        *(simdgroup < 0 ? &memory.group_fences[space] : &memory.simd_fences[space][simdgroup]) =
            memory.now;
    }
}

static bool is_in_simdgroup(struct visit visit, int thread) {
    return visit.company != SEVERAL &&
           visit.thread / SHADER_SIMD_WIDTH == thread / SHADER_SIMD_WIDTH;
}

static bool is_ordered(struct visit visit, int thread, enum space space) {
    return visit.time < memory.group_fences[space] ||
           (visit.company == ONE && visit.thread == thread) ||
           (is_in_simdgroup(visit, thread) &&
            visit.time < memory.simd_fences[space][thread / SHADER_SIMD_WIDTH]);
}

static _Noreturn void race(const struct region *region, const struct history *byte, int thread,
                           bool writes, const struct visit *other) {
    fault("a race in %s memory: thread %d %s byte %td, which %s %d %s, with no barrier between",
          region->space == DEVICE ? "device" : "threadgroup", thread, writes ? "writes" : "reads",
          byte - region->bytes, other->company == ONE ? "thread" : "others and thread",
          other->thread, other == &byte->read ? "read" : "wrote");
}

void memory_access(int thread, uintptr_t address, size_t bytes, bool writes) {
    const struct region *region = region_of(thread, address, bytes, writes);
    if (!region->written) return;
    enum space space = region->space;
    struct history *first = region->bytes + (address - (uintptr_t)region->span.start);
    for (struct history *byte = first; byte < first + bytes; byte++) {
        struct visit own = {memory.now, (uint16_t)thread, ONE};
        bool read_is_past = is_ordered(byte->read, thread, space);
        if (!is_ordered(byte->write, thread, space) && (!writes || space == THREADGROUP))
            race(region, byte, thread, writes, &byte->write);
        if (writes && !read_is_past) race(region, byte, thread, writes, &byte->read);
        if (!read_is_past) own.company = is_in_simdgroup(byte->read, thread) ? SIMDGROUP : SEVERAL;
        *(writes ? &byte->write : &byte->read) = own;
    }
}

int shader_atomic(unsigned long address) {
    if (address % 4) fault("thread %d has a misaligned atomic", running_thread());
    region_of(running_thread(), address, 4, true);
    return ++memory.atomics % 5 == 0;
}

/* ---- What clang's instrumentation calls. The names are its own and the linker's. ---- */

static void touch(const void *address, size_t bytes, bool writes) {
    if (bytes && !is_on_stack((uintptr_t)address))
        memory_access(running_thread(), (uintptr_t)address, bytes, writes);
}

#define HOOK(result, name, parameters, ...)                                                        \
    EXPORTED result hook_##name parameters __asm__("__" #name);                                    \
    result hook_##name parameters { __VA_ARGS__; }
#define ACCESS_HOOKS(bytes)                                                                        \
    HOOK(void, tsan_read##bytes, (void *at), touch(at, bytes, false))                              \
    HOOK(void, tsan_write##bytes, (void *at), touch(at, bytes, true))                              \
    HOOK(void, tsan_unaligned_read##bytes, (void *at), touch(at, bytes, false))                    \
    HOOK(void, tsan_unaligned_write##bytes, (void *at), touch(at, bytes, true))
#define COPY_HOOK(name)                                                                            \
    HOOK(void *, name, (void *to, const void *from, size_t bytes), touch(from, bytes, false);      \
         touch(to, bytes, true); return memmove(to, from, bytes))
#define FILL_HOOK(name)                                                                            \
    HOOK(void *, name, (void *to, int value, size_t bytes), touch(to, bytes, true);                \
         return memset(to, value, bytes))

HOOK(void, tsan_init, (void), return )
ACCESS_HOOKS(1)
ACCESS_HOOKS(2)
ACCESS_HOOKS(4)
ACCESS_HOOKS(8)
ACCESS_HOOKS(16)
COPY_HOOK(wrap_memcpy)
COPY_HOOK(wrap_memmove)
COPY_HOOK(tsan_memcpy)
COPY_HOOK(tsan_memmove)
FILL_HOOK(wrap_memset)
FILL_HOOK(tsan_memset)

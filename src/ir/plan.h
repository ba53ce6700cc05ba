/* What the host needs to launch a compiled kernel. A plan lies in its job's kept arena and has no
 * pointer into the IR, so it outlives it. src/plan/ works out its values for a call. */
#pragma once

#include "base/job.h"
#include "base/number.h"

enum {
    MAX_AXES = 6, /* of a tensor */
    MAX_GRID_AXES = 4,
    MAX_ARGUMENTS = 64, /* the log included */
};

/* The coarse facts about a tensor for which a kernel is compiled. All false is always true. */
struct facts {
    int8_t unit_axis; /* an axis whose stride is 1, or -1 */
    bool aligned;     /* not empty; the start and the other strides are multiples of 16 bytes */
    bool whole;       /* so is the length of the unit axis */
    bool small;       /* every extent is below 2^28, and every stride below 2^36 */
    bool aliased;     /* it is the same view as another argument, by `may_alias` */
    uint8_t twins;    /* if so, 1 + the first of those arguments; 0 where that is not known */
};

/* The value of one of a kernel's parameters. */
struct argument {
    bool present;
    uint64_t bits;     /* a scalar, of type view.type */
    tilec_tensor view; /* a tensor */
    void *memory;      /* the driver's handle for the tensor's buffer */
    uint64_t address;  /* of its first element, on the device */
    struct facts facts;
};

/* One dispatch: the arguments in the signature's order, and the part of the grid to run. */
struct call {
    int count;
    struct argument arguments[MAX_ARGUMENTS];
    int32_t grid_start[MAX_GRID_AXES], grid_count[MAX_GRID_AXES]; /* unused axes count 1 */
    struct shares {
        int32_t cut;          /* how many of the last programs are cut along their loop, or 0 */
        int32_t first, later; /* the steps in the first part of each, and at most in the others */
        int32_t parts;        /* of each */
    } shares;                 /* see struct stream_k */
};

/* A scalar that the host passes to the code. Each tensor's address is passed too. */
struct param {
    enum param_kind {
        PARAM_SCALAR,
        PARAM_EXTENT,       /* i32 */
        PARAM_STRIDE,       /* i64, in elements */
        PARAM_GRID_START,   /* i32 */
        PARAM_GRID_COUNT,   /* i32 */
        PARAM_MISALIGNMENT, /* i32: a tensor's address modulo 4 */
        PARAM_SHARES,       /* u32: the member of struct shares that `axis` numbers */
    } kind;
    tilec_type type;
    int argument, axis;
};

/* A scalar that the host works out from a call: an extent, a scalar, or arithmetic on them. */
struct formula;

/* A `const` that was computed from extents. The code suits only calls that give the same value. */
struct guard {
    const struct formula *formula;
    uint64_t value;
};

/* A name in a `require`, whose value is shown when that is false. */
struct mention {
    const char *name;
    tilec_type type;
    const struct formula *formula;
};

/* A `require`. */
struct requirement {
    const struct formula *formula;
    const struct place *place;
    LIST(struct mention) mentions;
};

/* A `view`: a tensor that the host makes from an argument, and passes as another. These take the
 * call's last places, past its count. The code suits only calls in which it has these facts. */
struct derived_view {
    const struct place *place;
    const char *name; /* of the base */
    int base, argument;
    tilec_type type;
    int count;                               /* of the axes that stand for the base's last */
    const struct formula *extents[MAX_AXES]; /* i64 */
    struct facts facts;
};

/* A TMA tensor map: how the copy engine sees a tensor, with the unit axis first. In shared memory a
 * box is dense in that order, and then each 16 bytes move as swizzle_offset says. */
struct box {
    int argument;
    int rank;
    int axes[5];       /* the tensor's axes */
    int sizes[5];      /* in elements */
    int element_bytes; /* the tensor's own, or more if its rows are whole numbers of those */
    int swizzle;       /* the bytes in a row of the box if they are 32, 64 or 128, else 0 */
    int streamed;      /* 1 if its bytes are likely to be read once, and need no place in a cache */
    int adds;          /* 1 if a store adds its f32 elements to the tensor's, atomically */
};

static inline int box_bytes(const struct box *box) {
    int bytes = box->element_bytes;
    for (int i = 0; i < box->rank; i++) bytes *= box->sizes[i];
    return bytes;
}

static inline uint32_t swizzle_offset(uint32_t offset, int swizzle) {
    return swizzle ? offset ^ (offset >> 3 & (uint32_t)(swizzle - 16)) : offset;
}

/* A `print` or an `assert`. Kernels report these through a hidden last argument: see log.h. */
struct log_site {
    const struct place *place;
    const char *text;
    tilec_type type; /* of what is printed; TILEC_NO_TYPE for an assertion */
    int rank, extents[5];
};

/* A store that may fill an `out` tensor. Its index on each axis is a sum of terms, each of which
 * takes the values 0, `stride`, 2 * `stride`... whatever the others do. */
struct cover {
    int argument, count;
    const struct progression {
        int axis; /* or -1 if it only repeats the store */
        int64_t stride;
        int64_t count;             /* of its values; or else they are those of a range: */
        const struct formula *end; /* from 0 to this i32 or i64, by `step` */
        tilec_type type;
        int64_t step;
    } * terms; /* the shortest stride first */
};

/* The programs of a persistent kernel that would leave cores idle in the last wave may be cut along
 * their one loop. Groups then leave partial sums in two hidden arguments, past the call's count. */
struct stream_k {
    const struct formula *steps; /* u32: the loop's iterations; NULL if it cannot be cut */
    int part_bytes;              /* of a program's sums */
    int arrivals;                /* u32[cut], which are 0 before and after */
    int parts;                   /* room for all the parts */

    double step_cycles; /* of an iteration, on a core by itself */
    double step_bytes;  /* that it loads */
    uint64_t reads;     /* a bit for each argument that those are from */
};

struct pass_cycles {
    double busy;  /* for which one pass through some code occupies a core */
    double alone; /* that it takes, with the core to itself */
    double peak;  /* that its products take at the core's full rate */
};

/* How long one combination of `tune` choices takes, as a function of a call's extents. */
struct estimate {
    int grid_axes;
    const struct formula *grid[MAX_GRID_AXES];

    /* The first is a program's body, and the others are its loops', each after the one around it.
     */
    LIST(struct passage {
        int outer;
        const struct formula *range[3]; /* low, high and step; NULL for a `while` */
        struct pass_cycles cycles;
    })
    passages;

    int cores, resident; /* so many programs run at once on each */
    bool in_pairs;       /* if programs are uneven, a core takes a long and a short one together */
    double cutting;      /* cycles, if stream-K evens out the last wave; 0 if it cannot */
    double part_cycles;  /* and for each part but the first */
    double byte_cycles;  /* for each byte of the tensors, which bounds the time from below */
    const struct formula *bytes;
    double fixed;    /* cycles, for the launch */
    double handicap; /* a factor, for its distance from the author's first choices */
};

/* The combinations that the planner weighed against this code's own, which is the first. The code
 * suits only calls for which that is the quickest. */
struct rivalry {
    LIST(struct estimate) estimates;
    uint8_t axes[MAX_ARGUMENTS];   /* a bit for each extent that they read */
    _Atomic uint64_t verdicts[16]; /* on recent classes of extents: a hash, and in bit 0 a win */
};

struct plan {
    const char *name; /* letters, digits and underscores */
    LIST(struct guard) guards;
    struct rivalry *rivalry; /* or NULL */
    LIST(struct requirement) requirements;
    LIST(struct derived_view) views;
    int grid_axes;
    const struct formula *grid[MAX_GRID_AXES]; /* i64: the programs on each axis, 0 or more */
    LIST(struct log_site) log_sites;
    LIST(struct cover) covers;
    struct stream_k stream_k;

    /* What the code receives, in this order. */
    LIST(int) tensors; /* the address of each of these arguments */
    LIST(struct param) params;
    LIST(struct box) boxes;

    int threads;          /* on a GPU: in a group */
    int shared_bytes;     /* on a GPU: for a group */
    bool has_loops;       /* so that a group may run for long; only PTX sets this */
    bool persistent;      /* on a GPU: any number of groups share the programs among them */
    size_t scratch_bytes; /* on a CPU: for a thread */
};

static inline int32_t call_programs(const struct call *call) {
    int32_t programs = 1;
    for (int axis = 0; axis < MAX_GRID_AXES; axis++) programs *= call->grid_count[axis];
    return programs;
}

/* How many groups a GPU starts for a dispatch. */
static inline int32_t plan_groups(const struct plan *plan, const struct call *call, int cores) {
    int32_t programs = call_programs(call);
    if (plan->stream_k.steps && call->shares.cut == programs) programs *= call->shares.parts;
    return plan->persistent && cores < programs ? cores : programs;
}

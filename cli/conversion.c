#include "conversion.h"

#include <math.h>

#include "report.h"

enum { PIECE = 512 };

/* The bits of a float's significand. */
static const int precisions[TILEC_F64 + 1] = {
    [TILEC_F8E4M3] = 4, [TILEC_F8E5M2] = 3, [TILEC_F16] = 11,
    [TILEC_BF16] = 8,   [TILEC_F32] = 24,   [TILEC_F64] = 53};

double round_to(tilec_type type, double value) {
    uint64_t converted;
    must(tilec_convert(type, &converted, TILEC_F64, &value, 1));
    must(tilec_convert(TILEC_F64, &value, type, &converted, 1));
    return value;
}

static _Noreturn void refuse(const struct conversion *c, double value) {
    fail("%s: converting to %s would destroy the data: %.9g would become %.9g; %s", c->path,
         tilec_type_name(c->to), value, round_to(c->to, value),
         is_float_type(c->to) ? "scale the values first, or take a wider type"
                              : "scale and round the values first, or take a float type");
}

bool conversion_may_lose(const struct conversion *c) {
    if (c->from == c->to || c->from == TILEC_BOOL || c->to == TILEC_F64) return false;
    if (c->to == TILEC_F32) return tilec_type_size(c->from) > 2;
    return true;
}

/* tilec_convert would take longer over a file of floats than the search does. */
static void widen(tilec_type type, const char *from, int64_t count, int64_t stride, double *to) {
    int64_t step = stride * (int64_t)tilec_type_size(type), run = stride == 1 ? count : 1;
    if (type == TILEC_F32)
        for (int64_t i = 0; i < count; i++) to[i] = ((const float *)from)[i * stride];
    else if (type == TILEC_F64)
        for (int64_t i = 0; i < count; i++) to[i] = ((const double *)from)[i * stride];
    else
        for (int64_t i = 0; i < count; i += run)
            must(tilec_convert(TILEC_F64, to + i, type, from + i * step, (size_t)run));
}

static void see_value(struct conversion *c, double value, bool to_float) {
    if (!isfinite(value)) {
        if (!to_float || (isinf(value) && round_to(c->to, value) != value)) refuse(c, value);
        return;
    }
    if (!to_float && value != trunc(value)) refuse(c, value);
    if (value < c->least) c->least = value;
    if (value > c->greatest) c->greatest = value;
}

/* An integer type must hold both ends. A float type must hold the larger to its full precision,
 * which rules out overflow, and the underflow of all but what is negligible beside that. */
static void judge_range(const struct conversion *c) {
    if (is_float_type(c->to)) {
        double largest = -c->least > c->greatest ? c->least : c->greatest;
        if (!(fabs(round_to(c->to, largest) - largest) <=
              ldexp(fabs(largest), 1 - precisions[c->to])))
            refuse(c, largest);
    } else if (c->to != TILEC_BOOL) {
        if (round_to(c->to, c->least) != c->least) refuse(c, c->least);
        if (round_to(c->to, c->greatest) != c->greatest) refuse(c, c->greatest);
    }
}

void conversion_see(struct conversion *c, const void *vector, const void *first, int64_t count,
                    int64_t stride) {
    bool to_float = is_float_type(c->to);
    double values[PIECE], firsts[PIECE];
    if (c->each_vector) c->least = c->greatest = 0;
    for (int64_t at = 0; at < count; at += PIECE) {
        int64_t length = count - at < PIECE ? count - at : PIECE;
        int64_t offset = at * stride * (int64_t)tilec_type_size(c->from);
        widen(c->from, (const char *)vector + offset, length, stride, values);
        for (int64_t i = 0; i < length; i++) see_value(c, values[i], to_float);
        if (!first || !to_float) continue;

        widen(c->from, (const char *)first + offset, length, stride, firsts);
        double widest = fabs(c->far - c->near);
        for (int64_t i = 0; i < length; i++) {
            double gap = fabs(values[i] - firsts[i]);
            if (gap > widest && isfinite(gap))
                widest = gap, c->far = values[i], c->near = firsts[i];
        }
    }
    if (c->each_vector) judge_range(c);
}

/* Vectors far from the origin may each keep their value, and lose all that tells them apart. */
void conversion_judge(const struct conversion *c) {
    judge_range(c);
    double far = round_to(c->to, c->far), near = round_to(c->to, c->near);
    if (fabs(far - c->far) + fabs(near - c->near) <= fabs(c->far - c->near) / 8) return;
    fail("%s: converting to %s would destroy the data: no vectors differ by much more than %.17g "
         "and %.17g, which would become %.9g and %.9g; subtract the mean first, or take a wider "
         "type",
         c->path, tilec_type_name(c->to), c->near, c->far, near, far);
}

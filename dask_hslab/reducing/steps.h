/* The steps of each accumulator, as plain loops that the compiler vectorises. Callers check all bounds.
 *
 * A cell has one to three fields. Each field has an array of its own, `plane` elements after the last.
 * Element i goes to cell i alone, so vectors of any width give the same bits.
 */
#ifndef HSLAB_STEPS_H
#define HSLAB_STEPS_H

#include "bytewise.h"

/* Add `n` values to `n` cells. With `skip`, NaN is left out. */
#define HS_ADD(name) \
    void name(void *cells, int64_t plane, const void *data, const double *weights, int64_t n, int skip)

/* Add to `n` cells all that `n` others have seen. */
#define HS_MERGE(name) \
    void name(void *cells, int64_t plane, const void *others, int64_t other_plane, int64_t n, int skip)

#define HS_EACH HS_NO_OVERLAP for (int64_t i = 0; i < n; i++)

/* An element that is left out becomes 0, and counts as 0. A branch would make the compiler store twice. */
#define HS_TAKE(Value)                                 \
    int present = !skip | (values[i] == values[i]);    \
    Value value = present ? values[i] : 0;             \
    Value one = present ? 1 : 0;

/* Fields: the total, and the count. */
#define HS_SUM(name, Value)                              \
    HS_VECTORISED HS_ADD(name) {                         \
        const Value *values = data;                      \
        double *total = cells, *count = total + plane;   \
        HS_EACH {                                        \
            HS_TAKE(Value)                               \
            total[i] += value;                           \
            count[i] += one;                             \
        }                                                \
    }

/* Fields: the weighted total, and the total of the weights. */
#define HS_WEIGHTED_SUM(name, Value)                          \
    HS_VECTORISED HS_ADD(name) {                              \
        const Value *values = data;                           \
        double *total = cells, *weight = total + plane;       \
        HS_EACH {                                             \
            HS_TAKE(Value)                                    \
            total[i] += value * weights[i];                   \
            weight[i] += one * weights[i];                    \
        }                                                     \
    }

HS_VECTORISED HS_MERGE(merge_sums) {
    double *total = cells, *count = total + plane;
    const double *other_total = others, *other_count = other_total + other_plane;
    HS_EACH {
        total[i] += other_total[i];
        count[i] += other_count[i];
    }
}

/* Fields: the total, and the count. Unsigned numbers wrap round as NumPy's do, with or without a sign. */
HS_VECTORISED HS_ADD(integer_sum) {
    const uint64_t *values = data;
    uint64_t *total = cells, *count = total + plane;
    HS_EACH {
        total[i] += values[i];
        count[i] += 1;
    }
}

HS_VECTORISED HS_MERGE(merge_integer_sums) {
    uint64_t *total = cells, *count = total + plane;
    const uint64_t *other_total = others, *other_count = other_total + other_plane;
    HS_EACH {
        total[i] += other_total[i];
        count[i] += other_count[i];
    }
}

/* Fields: the mean, the count, and the sum of squared deviations. This is Welford's update (1962). */
#define HS_MOMENTS(name, Value)                                                  \
    HS_VECTORISED HS_ADD(name) {                                                 \
        const Value *values = data;                                              \
        double *mean = cells, *count = mean + plane, *squares = count + plane;   \
        HS_EACH {                                                                \
            HS_TAKE(Value)                                                       \
            double deviation = value - one * mean[i];                            \
            double step = deviation / (count[i] + 1.0);                          \
            mean[i] += step;                                                     \
            squares[i] += deviation * (step * count[i]);                         \
            count[i] += one;                                                     \
        }                                                                        \
    }

/* The formula of Chan, Golub and LeVeque (1979). */
HS_VECTORISED HS_MERGE(merge_moments) {
    double *mean = cells, *count = mean + plane, *squares = count + plane;
    const double *other_mean = others, *other_count = other_mean + other_plane;
    const double *other_squares = other_count + other_plane;
    HS_EACH {
        double both = count[i] + other_count[i];
        double deviation = other_mean[i] - mean[i];
        double step = deviation * (other_count[i] / (both > 0.0 ? both : 1.0));
        mean[i] += step;
        squares[i] += other_squares[i] + deviation * (step * count[i]);
        count[i] = both;
    }
}

/* One field. With `skip`, any value replaces NaN; without, NaN replaces any value. */
#define HS_EXTREME(name, Value, beats)                                 \
    HS_VECTORISED HS_ADD(name) {                                       \
        const Value *values = data;                                    \
        Value *best = cells;                                           \
        HS_EACH {                                                      \
            Value value = values[i], old = best[i];                    \
            int replaces = skip ? old != old : value != value;         \
            best[i] = (replaces | (value beats old)) ? value : old;    \
        }                                                              \
    }                                                                  \
    static HS_MERGE(merge_##name) { name(cells, plane, others, NULL, n, skip); }

HS_SUM(sum_float, float)
HS_SUM(sum_double, double)
HS_WEIGHTED_SUM(weighted_sum_float, float)
HS_WEIGHTED_SUM(weighted_sum_double, double)
HS_MOMENTS(moments_float, float)
HS_MOMENTS(moments_double, double)
HS_EXTREME(min_float, float, <)
HS_EXTREME(max_float, float, >)
HS_EXTREME(min_double, double, <)
HS_EXTREME(max_double, double, >)
HS_EXTREME(min_long_double, long double, <)
HS_EXTREME(max_long_double, long double, >)
HS_EXTREME(min_signed, int64_t, <)
HS_EXTREME(max_signed, int64_t, >)
HS_EXTREME(min_unsigned, uint64_t, <)
HS_EXTREME(max_unsigned, uint64_t, >)

typedef struct {
    const char *name;
    char value_kind; /* as NumPy names it */
    int64_t value_size, field_size, fields;
    int is_weighted;
    HS_ADD((*add));
    HS_MERGE((*merge));
} hs_steps;

static const hs_steps HS_STEPS[] = {
    {"sum", 'f', 4, 8, 2, 0, sum_float, merge_sums},
    {"sum", 'f', 8, 8, 2, 0, sum_double, merge_sums},
    {"sum", 'i', 8, 8, 2, 0, integer_sum, merge_integer_sums},
    {"sum", 'u', 8, 8, 2, 0, integer_sum, merge_integer_sums},
    {"weighted sum", 'f', 4, 8, 2, 1, weighted_sum_float, merge_sums},
    {"weighted sum", 'f', 8, 8, 2, 1, weighted_sum_double, merge_sums},
    {"moments", 'f', 4, 8, 3, 0, moments_float, merge_moments},
    {"moments", 'f', 8, 8, 3, 0, moments_double, merge_moments},
    {"min", 'f', 4, 4, 1, 0, min_float, merge_min_float},
    {"max", 'f', 4, 4, 1, 0, max_float, merge_max_float},
    {"min", 'f', 8, 8, 1, 0, min_double, merge_min_double},
    {"max", 'f', 8, 8, 1, 0, max_double, merge_max_double},
    {"min", 'f', sizeof(long double), sizeof(long double), 1, 0, min_long_double, merge_min_long_double},
    {"max", 'f', sizeof(long double), sizeof(long double), 1, 0, max_long_double, merge_max_long_double},
    {"min", 'i', 8, 8, 1, 0, min_signed, merge_min_signed},
    {"max", 'i', 8, 8, 1, 0, max_signed, merge_max_signed},
    {"min", 'u', 8, 8, 1, 0, min_unsigned, merge_min_unsigned},
    {"max", 'u', 8, 8, 1, 0, max_unsigned, merge_max_unsigned},
    {NULL},
};

#endif

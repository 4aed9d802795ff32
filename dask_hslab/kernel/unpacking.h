/* Masking, unpacking and casting numbers, as plain loops that the compiler vectorises.
 *
 * The results are NumPy's, bit for bit. That needs -ffp-contract=off: a fused multiply-add rounds once.
 */
#ifndef HSLAB_UNPACKING_H
#define HSLAB_UNPACKING_H

#include <math.h>

#include "bytewise.h"
#include "encoding.h"

/* Neither buffer need be aligned. Conditions are joined with | so that no branch stops the vectoriser. */
#define HS_UNPACK_EACH(Stored, Result, unpacked)                                           \
    for (int64_t i = 0; i < count; i++) {                                                  \
        Stored x;                                                                          \
        memcpy(&x, in + i * sizeof x, sizeof x);                                           \
        int missing = (has_placeholders & ((x == first) | (x == second))) | (x < minimum) | \
                      (x > maximum) | (nan_is_missing & (x != x));                         \
        Result value = unpacked;                                                           \
        value = missing ? (Result)NAN : value;                                             \
        memcpy(out + i * sizeof value, &value, sizeof value);                              \
    }

#define HS_UNPACK(Stored, Result)                                                                      \
    HS_VECTORISED void unpack_##Stored##_##Result(uint8_t *restrict out, const uint8_t *restrict in,   \
                                                  int64_t count, const hs_encoding *encoding) {        \
        Stored tests[4];                                                                               \
        memcpy(tests, encoding->tests, sizeof tests);                                                  \
        const Stored first = tests[0], second = tests[1], minimum = tests[2], maximum = tests[3];      \
        const int has_placeholders = encoding->has_placeholders;                                       \
        const int nan_is_missing = encoding->nan_is_missing;                                           \
        const Result factor = encoding->factor, offset = encoding->offset;                             \
        if (encoding->scales)                                                                          \
            HS_UNPACK_EACH(Stored, Result, (Result)x * factor + offset)                                \
        else                                                                                           \
            HS_UNPACK_EACH(Stored, Result, (Result)x)                                                  \
    }

#define HS_STORED_TYPES(each) \
    each(int8_t) each(uint8_t) each(int16_t) each(uint16_t) each(int32_t) each(uint32_t) \
    each(int64_t) each(uint64_t) each(float) each(double)
#define HS_DEFINE_LOOPS(Stored) HS_UNPACK(Stored, float) HS_UNPACK(Stored, double)
#define HS_LIST_LOOPS(Stored) {unpack_##Stored##_float, unpack_##Stored##_double},

HS_STORED_TYPES(HS_DEFINE_LOOPS)

/* `stored` counts through the types above. */
static hs_unpack_loop hs_unpack_loop_for(int stored, int to_double) {
    const hs_unpack_loop loops[][2] = {HS_STORED_TYPES(HS_LIST_LOOPS)};
    return loops[stored][to_double];
}

#endif

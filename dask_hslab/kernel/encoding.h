/* What the loops of unpacking.h take. It stands apart so that they are compiled only once. */
#ifndef HSLAB_ENCODING_H
#define HSLAB_ENCODING_H

#include <stdint.h>

typedef struct {
    uint8_t tests[4 * 8]; /* four elements: two placeholders, the minimum and the maximum */
    int has_placeholders, nan_is_missing, scales;
    double factor, offset;
} hs_encoding;

typedef void (*hs_unpack_loop)(uint8_t *restrict out, const uint8_t *restrict in, int64_t count,
                               const hs_encoding *encoding);

#endif

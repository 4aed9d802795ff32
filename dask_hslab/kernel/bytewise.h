/* Byte rearrangements, as plain loops that the compiler vectorises. Callers check all bounds. */
#ifndef HSLAB_BYTEWISE_H
#define HSLAB_BYTEWISE_H

#include <stdint.h>
#include <string.h>

/* The loader picks a clone for the processor at hand. Elsewhere the baseline (SSE2, NEON) is used. */
#if defined(__x86_64__) && defined(__GLIBC__)
#define HS_VECTORISED static __attribute__((target_clones("avx2", "default"), unused))
#else
#define HS_VECTORISED static __attribute__((unused))
#endif

/* Before a loop that writes several rows of one array: the compiler cannot see that they are apart. */
#ifdef __clang__
#define HS_NO_OVERLAP _Pragma("clang loop vectorize(assume_safety)")
#else
#define HS_NO_OVERLAP _Pragma("GCC ivdep")
#endif

/* Inlined with a constant `size`, a loop over the bytes of an element unrolls. */
#define HS_INLINE static inline __attribute__((always_inline))
#define HS_BY_SIZE(size, loop, ...)          \
    switch (size) {                          \
    case 1: loop(__VA_ARGS__, 1); break;     \
    case 2: loop(__VA_ARGS__, 2); break;     \
    case 4: loop(__VA_ARGS__, 4); break;     \
    case 8: loop(__VA_ARGS__, 8); break;     \
    case 16: loop(__VA_ARGS__, 16); break;   \
    default: loop(__VA_ARGS__, size);        \
    }

HS_INLINE void unshuffle_loop(uint8_t *restrict out, const uint8_t *restrict planes, int64_t plane_step,
                              int64_t count, int64_t size) {
    for (int64_t i = 0; i < count; i++)
        for (int64_t byte = 0; byte < size; byte++)
            out[i * size + byte] = planes[byte * plane_step + i];
}

/* Byte b of element i is at planes[b * plane_step + i]. A negative step also reverses the byte order. */
HS_VECTORISED void hs_unshuffle(uint8_t *restrict out, const uint8_t *restrict planes, int64_t plane_step,
                                int64_t count, int64_t size) {
    HS_BY_SIZE(size, unshuffle_loop, out, planes, plane_step, count)
}

HS_INLINE void shuffle_loop(uint8_t *restrict planes, const uint8_t *restrict in, int64_t count,
                            int64_t size) {
    HS_NO_OVERLAP
    for (int64_t i = 0; i < count; i++)
        for (int64_t byte = 0; byte < size; byte++)
            planes[byte * count + i] = in[i * size + byte];
}

HS_VECTORISED void hs_shuffle(uint8_t *restrict planes, const uint8_t *restrict in, int64_t count,
                              int64_t size) {
    HS_BY_SIZE(size, shuffle_loop, planes, in, count)
}

HS_INLINE void copy_loop(uint8_t *restrict out, int64_t out_step, const uint8_t *restrict in, int64_t in_step,
                         int64_t count, int64_t size) {
    for (int64_t i = 0; i < count; i++)
        memcpy(out + i * out_step, in + i * in_step, size);
}

/* Copy `count` elements; the steps are in bytes. */
static inline void hs_copy(uint8_t *restrict out, int64_t out_step, const uint8_t *restrict in,
                           int64_t in_step, int64_t count, int64_t size) {
    if (out_step == size && in_step == size)
        memcpy(out, in, count * size);
    else
        HS_BY_SIZE(size, copy_loop, out, out_step, in, in_step, count)
}

HS_INLINE void swap_loop(uint8_t *data, int64_t count, int64_t size) {
    for (int64_t i = 0; i < count; i++)
        for (int64_t byte = 0; byte < size / 2; byte++) {
            uint8_t low = data[i * size + byte];
            data[i * size + byte] = data[i * size + size - 1 - byte];
            data[i * size + size - 1 - byte] = low;
        }
}

HS_VECTORISED void hs_swap(uint8_t *data, int64_t count, int64_t size) {
    HS_BY_SIZE(size, swap_loop, data, count)
}

/* HDF5's Fletcher-32: big-endian words, sums modulo 65535, and 0xffff for a non-zero multiple of that. */
HS_VECTORISED uint32_t hs_fletcher32(const uint8_t *data, int64_t size) {
    enum { WORDS = 256 }; /* the weighted sum of this many words fits 32 bits */
    uint64_t sum = 0, sum_of_sums = 0, any = 0;
    for (int64_t left = size / 2; left > 0; left -= WORDS) {
        uint32_t count = left < WORDS ? (uint32_t)left : WORDS, plain = 0, weighted = 0;
        for (uint32_t i = 0; i < count; i++, data += 2) {
            uint32_t word = (uint32_t)data[0] << 8 | data[1];
            plain += word;
            weighted += (count - i) * word;
        }
        sum_of_sums = (sum_of_sums + count * sum + weighted) % 65535;
        sum = (sum + plain) % 65535;
        any |= plain;
    }
    if (size % 2) {
        sum = (sum + ((uint32_t)data[0] << 8)) % 65535;
        sum_of_sums = (sum_of_sums + sum) % 65535;
        any |= data[0];
    }
    return any ? (uint32_t)((sum_of_sums ? sum_of_sums : 65535) << 16 | (sum ? sum : 65535)) : 0;
}

/* Trade the bits of `high` under `mask` for those of `low` under `mask << shift`. */
#define HS_TRADE_BITS(low, high, shift, mask)                  \
    {                                                          \
        uint8_t differ = ((low >> shift) ^ high) & mask;       \
        high ^= differ;                                        \
        low ^= (uint8_t)(differ << shift);                     \
    }

/* Transpose a square of 8 by 8 bits. */
HS_INLINE void transpose_bits(uint8_t r[8]) {
    for (int k = 0; k < 4; k++) HS_TRADE_BITS(r[k], r[k + 4], 4, 0x0f)
    for (int k = 0; k < 4; k++) HS_TRADE_BITS(r[k + (k & 2)], r[k + (k & 2) + 2], 2, 0x33)
    for (int k = 0; k < 4; k++) HS_TRADE_BITS(r[2 * k], r[2 * k + 1], 1, 0x55)
}

/* Row k holds bit k of 8 * `length` bytes, eight to a byte. Put the bytes together again. */
HS_INLINE void gather_bits(uint8_t *restrict out, const uint8_t *restrict rows, int64_t length) {
    for (int64_t i = 0; i < length; i++) {
        uint8_t r[8];
        for (int k = 0; k < 8; k++) r[k] = rows[k * length + i];
        transpose_bits(r);
        for (int k = 0; k < 8; k++) out[8 * i + k] = r[k];
    }
}

/* The reverse of gather_bits. */
HS_INLINE void scatter_bits(uint8_t *restrict rows, const uint8_t *restrict in, int64_t length) {
    HS_NO_OVERLAP
    for (int64_t i = 0; i < length; i++) {
        uint8_t r[8];
        for (int k = 0; k < 8; k++) r[k] = in[8 * i + k];
        transpose_bits(r);
        for (int k = 0; k < 8; k++) rows[k * length + i] = r[k];
    }
}

/* Bitshuffle one block of `count` elements, a multiple of 8. `planes` is scratch of its size. */
HS_VECTORISED void hs_bitshuffle(uint8_t *restrict out, const uint8_t *restrict in, uint8_t *restrict planes,
                                 int64_t count, int64_t size) {
    HS_BY_SIZE(size, shuffle_loop, planes, in, count)
    for (int64_t byte = 0; byte < size; byte++)
        scatter_bits(out + byte * count, planes + byte * count, count / 8);
}

/* Undo bitshuffle on one block of `count` elements, a multiple of 8. `planes` is scratch of its size. */
HS_VECTORISED void hs_bitunshuffle(uint8_t *restrict out, const uint8_t *restrict in, uint8_t *restrict planes,
                                   int64_t count, int64_t size) {
    for (int64_t byte = 0; byte < size; byte++)
        gather_bits(planes + byte * count, in + byte * count, count / 8);
    HS_BY_SIZE(size, unshuffle_loop, out, planes, count, count)
}

#endif

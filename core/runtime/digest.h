/* 128-bit hashes, which name kernels and check binaries. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct Digest {
    uint64_t low, high;
} Digest;

enum { DIGEST_DIGITS = 32 };

typedef struct DigestName {
    char at[DIGEST_DIGITS + 1];
} DigestName;

/* The hash of `bytes` following whatever `before` is the hash of. Start from a zeroed digest. */
Digest digest_bytes(Digest before, const void *bytes, size_t size);
Digest digest_string(Digest before, const char *string);
DigestName digest_name(Digest digest); /* in hexadecimal */

static inline bool digest_equal(Digest a, Digest b) { return a.low == b.low && a.high == b.high; }

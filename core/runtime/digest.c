/* SipHash-2-4 with its 128-bit output, keyed by the digest so far. It is also the checksum of a saved
 * recording, and so cannot change. Words are read in the machine's own byte order. */
#include "runtime/digest.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static uint64_t rotate(uint64_t word, int bits) { return word << bits | word >> (64 - bits); }

static inline void mix(uint64_t v[4], int rounds) {
    while (rounds--) {
        v[0] += v[1], v[1] = rotate(v[1], 13) ^ v[0], v[0] = rotate(v[0], 32);
        v[2] += v[3], v[3] = rotate(v[3], 16) ^ v[2];
        v[0] += v[3], v[3] = rotate(v[3], 21) ^ v[0];
        v[2] += v[1], v[1] = rotate(v[1], 17) ^ v[2], v[2] = rotate(v[2], 32);
    }
}

static inline void absorb(uint64_t v[4], uint64_t word) {
    v[3] ^= word;
    mix(v, 2);
    v[0] ^= word;
}

static uint64_t squeeze(uint64_t v[4]) {
    mix(v, 4);
    return v[0] ^ v[1] ^ v[2] ^ v[3];
}

Digest digest_bytes(Digest before, const void *bytes, size_t size) {
    uint64_t v[4] = {before.low ^ 0x736F6D6570736575, before.high ^ 0x646F72616E646F6D ^ 0xEE,
                     before.low ^ 0x6C7967656E657261, before.high ^ 0x7465646279746573};
    const unsigned char *at = bytes;
    for (size_t i = 0; i < size / 8; i++, at += 8) {
        uint64_t word;
        memcpy(&word, at, sizeof word);
        absorb(v, word);
    }
    uint64_t last = (uint64_t)size << 56;
    for (size_t i = 0; i < size % 8; i++) last |= (uint64_t)at[i] << 8 * i;
    absorb(v, last);

    v[2] ^= 0xEE;
    uint64_t low = squeeze(v);
    v[1] ^= 0xDD;
    return (Digest){low, squeeze(v)};
}

Digest digest_string(Digest before, const char *string) {
    return digest_bytes(before, string, strlen(string));
}

DigestName digest_name(Digest digest) {
    DigestName name;
    snprintf(name.at, sizeof name.at, "%016" PRIx64 "%016" PRIx64, digest.high, digest.low);
    return name;
}

// Sorting compares many short keys, and in WebAssembly a call costs more than comparing one.
#include <stddef.h>

static inline __attribute__((always_inline)) int inline_memcmp(const void *left, const void *right, size_t length) {
    const unsigned char *a = left, *b = right;
    for (; length >= 4; a += 4, b += 4, length -= 4) {
        unsigned x, y;
        __builtin_memcpy(&x, a, 4);
        __builtin_memcpy(&y, b, 4);
        if (x != y) break;
    }
    for (; length > 0; a++, b++, length--) {
        if (*a != *b) return *a - *b;
    }
    return 0;
}

#define memcmp inline_memcmp

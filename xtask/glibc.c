// The symbols of newer versions of glibc that Debian's LLVM and Ferro's dependencies refer to, for linking against glibc
// 2.28. The definitions are hidden, so no other library binds to them.

#include <stddef.h>
#include <stdint.h>
#include <sys/random.h>
#include <sys/syscall.h>
#include <unistd.h>

#pragma GCC visibility push(hidden)

// LLVM names temporary files with this.
uint32_t arc4random(void) {
    uint32_t value;
    if (getentropy(&value, sizeof value) != 0) {
        __builtin_trap();
    }
    return value;
}

pid_t gettid(void) { return syscall(SYS_gettid); }

// Only LLVM's pass timers, which Ferro never enables, read the allocator's statistics.
struct mallinfo2 {
    size_t fields[10];
};
struct mallinfo2 mallinfo2(void) { return (struct mallinfo2){0}; }

// 0 makes libstdc++'s reference counts atomic, which is always correct.
char __libc_single_threaded = 0;

// Runs a GPU kernel's threads on the host, each as a fibre that stops at a barrier or a shuffle.
//
// The order is an unkind one: blocks and warps go backwards, and each warp runs as far as it can before the next starts.
// So a missing barrier, or a result that depends on the order of threads, shows.
#undef _FORTIFY_SOURCE
#include <setjmp.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

enum { MOST_THREADS = 256, WARP = 32, STACK_BYTES = 1 << 18 };
enum state { AT_SHUFFLE, AT_BARRIER, AT_LOOK, DONE };

static struct thread {
    jmp_buf place;
    enum state state;
    int offered, source, received;
} threads[MOST_THREADS];
static jmp_buf scheduler;
static void (*kernel)(void **);
static void **parameters;
static int current, block, blocks;
long long shared_memory[16];

static void stop(enum state state) {
    threads[current].state = state;
    if (!_setjmp(threads[current].place)) _longjmp(scheduler, 1);
}

static void resume(int thread) {
    current = thread;
    if (!_setjmp(scheduler)) _longjmp(threads[thread].place, 1);
}

static void live(void) {
    for (;;) {
        stop(DONE);
        kernel(parameters);
    }
}

static void start(int thread) {
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = (stack_t){.ss_sp = malloc(STACK_BYTES), .ss_size = STACK_BYTES};
    makecontext(&context, live, 0);
    current = thread;
    if (!_setjmp(scheduler)) setcontext(&context);
}

void start_threads(void) {
    for (int thread = 0; thread < MOST_THREADS; thread++) start(thread);
}

int read_ptx_sreg_tid_x(void) { return current; }
int read_ptx_sreg_ctaid_x(void) { return block; }
int read_ptx_sreg_nctaid_x(void) { return blocks; }
void barrier0(void) { stop(AT_BARRIER); }

// A thread that looks for a failed check lets the rest of its warp run first, since one of those may be about to fail.
int look(int *word) { return stop(AT_LOOK), *word; }

int shfl_sync_idx_i32(int mask, int value, int source, int last) {
    if (mask != -1 || last != WARP - 1 || source < 0 || source > last) abort();
    threads[current].offered = value;
    threads[current].source = source;
    stop(AT_SHUFFLE);
    return threads[current].received;
}

static int count(enum state state, int first, int end) {
    int found = 0;
    for (int thread = first; thread < end; thread++) found += threads[thread].state == state;
    return found;
}

// Whether all of the warp's threads came to each shuffle.
static int run_warp(int first, int end) {
    for (;;) {
        for (int thread = end - 1; thread >= first; thread--) resume(thread);
        while (count(AT_LOOK, first, end))
            for (int thread = end - 1; thread >= first; thread--)
                if (threads[thread].state == AT_LOOK) resume(thread);
        int waiting = count(AT_SHUFFLE, first, end);
        if (waiting != WARP) return !waiting;
        for (int thread = first; thread < end; thread++)
            threads[thread].received = threads[first + threads[thread].source].offered;
    }
}

// Whether all of the block's threads came to each barrier too.
static int run_block(int size) {
    memset(shared_memory, 0xA5, sizeof shared_memory);
    do {
        for (int first = (size - 1) / WARP * WARP; first >= 0; first -= WARP)
            if (!run_warp(first, first + WARP < size ? first + WARP : size)) return 0;
    } while (count(AT_BARRIER, 0, size) == size);
    return count(DONE, 0, size) == size;
}

// Whether the threads kept in step. If not, some are left in the middle of the kernel, so all start anew.
int run_grid(void (*function)(void **), void **given, int block_count, int block_size) {
    kernel = function, parameters = given, blocks = block_count;
    for (block = blocks - 1; block >= 0; block--)
        if (!run_block(block_size)) return start_threads(), 0;
    return 1;
}

/* One-sided access of every kind, with each value checked. Each rank works on the next one's memory,
 * and all share a counter and a lock at rank 0. It sends no message of more than a word, so the
 * bytes that bml reports are those of the windows.
 *
 * After each round, rank 0 appends a byte to the file "rounds". It ends once "stop" exists.
 * `windows passive` instead shows that a window works while its owner stays out of MPI. */
#include <fcntl.h>
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CHECK(condition) check(condition, #condition, __LINE__)
#define WORD MPI_INT64_T

enum { WORDS = 32 << 10, PUT_OF_17_KB = 17000 / 8, SUMS = 64, TURNS = 4, PATIENCE_MS = 30000 };
enum { COUNTER, LOCK, GUARDED, CELLS };

static int rank, size, next, previous;
static int64_t rounds, out[WORDS], in[WORDS];

static void check(int holds, const char *condition, int line) {
    if (holds) return;
    fprintf(stderr, "rank %d, round %ld, line %d: %s\n", rank, (long)rounds, line, condition);
    MPI_Abort(MPI_COMM_WORLD, 1);
}

/* No two words are alike, so one that is stale or misplaced shows. */
static int64_t word(int writer, int at) { return (rounds * size + writer) * WORDS + at + 1; }

static int is_from(int writer, const int64_t *words, int count) {
    for (int at = 0; at < count; at++)
        if (words[at] != word(writer, at)) return 0;
    return 1;
}

static void under_fences(MPI_Win window, int64_t *own) {
    MPI_Win_fence(0, window);
    MPI_Put(out, WORDS, WORD, next, 0, WORDS, WORD, window);
    MPI_Win_fence(0, window);
    CHECK(is_from(previous, own, WORDS));
    MPI_Get(in, WORDS, WORD, next, 0, WORDS, WORD, window);
    MPI_Win_fence(0, window);
    CHECK(is_from(rank, in, WORDS));

    /* Each is just above what MPICH sends in one active message. */
    memset(own, 0, sizeof out);
    MPI_Win_fence(0, window);
    for (int at = 0; at < 2 * PUT_OF_17_KB; at += PUT_OF_17_KB)
        MPI_Put(out + at, PUT_OF_17_KB, WORD, next, at, PUT_OF_17_KB, WORD, window);
    MPI_Win_fence(0, window);
    CHECK(is_from(previous, own, 2 * PUT_OF_17_KB) && own[2 * PUT_OF_17_KB] == 0);

    memset(own, 0, sizeof out);
    MPI_Win_fence(0, window);
    double halves[SUMS], sums[SUMS];
    for (int at = 0; at < SUMS; at++) halves[at] = at + 0.5;
    for (int target = 0; target < size; target++) {
        MPI_Accumulate(out, SUMS, WORD, target, 0, SUMS, WORD, MPI_SUM, window);
        MPI_Accumulate(halves, SUMS, MPI_DOUBLE, target, SUMS, SUMS, MPI_DOUBLE, MPI_SUM, window);
    }
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
    memcpy(sums, own + SUMS, sizeof sums);
    for (int at = 0; at < SUMS; at++) {
        int64_t sum = 0;
        for (int writer = 0; writer < size; writer++) sum += word(writer, at);
        CHECK(own[at] == sum && sums[at] == size * halves[at]);
    }
}

static void under_a_lock(MPI_Win window, MPI_Aint start) {
    memset(in, 0, sizeof in);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, next, 0, window);
    MPI_Put(out, WORDS, WORD, next, start, WORDS, WORD, window);
    MPI_Win_flush(next, window);
    MPI_Get(in, WORDS, WORD, next, start, WORDS, WORD, window);
    MPI_Win_unlock(next, window);
    CHECK(is_from(rank, in, WORDS));
}

static void in_attached_memory(MPI_Win window) {
    MPI_Aint here, there;
    int64_t *own = calloc(1, sizeof out);
    MPI_Win_attach(window, own, sizeof out);
    MPI_Get_address(own, &here);
    MPI_Sendrecv(&here, 1, MPI_AINT, previous, 0, &there, 1, MPI_AINT, next, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    under_a_lock(window, there);
    MPI_Barrier(MPI_COMM_WORLD);
    CHECK(is_from(previous, own, WORDS));
    MPI_Win_detach(window, own);
    free(own);
}

static int64_t fetch_and(MPI_Op op, int64_t operand, int target, int cell, MPI_Win window) {
    int64_t old;
    MPI_Fetch_and_op(&operand, &old, WORD, target, cell, op, window);
    MPI_Win_flush(target, window);
    return old;
}

static int swap_lock(int64_t from, int64_t to, MPI_Win window) {
    int64_t old;
    MPI_Compare_and_swap(&to, &from, &old, WORD, 0, LOCK, window);
    MPI_Win_flush(0, window);
    return old == from;
}

/* An addition that is lost or counts twice leaves a ticket out, and a lock that two hold loses a turn. */
static void count_and_take_turns(MPI_Win window) {
    int64_t first = rounds * size * TURNS, end = first + size * TURNS, tickets = 0, value;
    for (int turn = 0; turn < TURNS; turn++) {
        int64_t ticket = fetch_and(MPI_SUM, 1, 0, COUNTER, window);
        CHECK(ticket >= first && ticket < end);
        tickets |= 1LL << (ticket - first);

        while (!swap_lock(0, rank + 1, window)) usleep(200);
        MPI_Get(&value, 1, WORD, 0, GUARDED, 1, WORD, window);
        MPI_Win_flush(0, window);
        value++;
        MPI_Put(&value, 1, WORD, 0, GUARDED, 1, WORD, window);
        MPI_Win_flush(0, window);
        CHECK(swap_lock(rank + 1, 0, window));
    }
    MPI_Allreduce(MPI_IN_PLACE, &tickets, 1, WORD, MPI_BOR, MPI_COMM_WORLD);
    CHECK(tickets == (1LL << size * TURNS) - 1);
    CHECK(fetch_and(MPI_NO_OP, 0, 0, COUNTER, window) == end);
    CHECK(fetch_and(MPI_NO_OP, 0, 0, GUARDED, window) == end);
    MPI_Barrier(MPI_COMM_WORLD);
}

static MPI_Win allocate(int words, const char *operations, int64_t **own) {
    MPI_Win window;
    MPI_Info hints;
    /* Without these, MPICH sends its atomics as messages, which wait for the owner to call MPI.
     * It takes a provider's atomics only if that has every operation that the window might see, and
     * none has MPICH's own MPIX_EQUAL. */
    MPI_Info_create(&hints);
    MPI_Info_set(hints, "disable_shm_accumulate", "true");
    MPI_Info_set(hints, "which_accumulate_ops", operations);
    MPI_Win_allocate(words * sizeof **own, sizeof **own, hints, MPI_COMM_WORLD, own, &window);
    MPI_Info_free(&hints);
    memset(*own, 0, words * sizeof **own);
    MPI_Barrier(MPI_COMM_WORLD);
    return window;
}

static void play(void) {
    static int64_t fenced[WORDS];
    int64_t *locked, *cells;
    MPI_Win created, dynamic, allocated = allocate(WORDS, "replace", &locked);
    MPI_Win shared = allocate(CELLS, "sum,no_op,cswap", &cells);
    MPI_Win_create(fenced, sizeof fenced, sizeof *fenced, MPI_INFO_NULL, MPI_COMM_WORLD, &created);
    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &dynamic);
    MPI_Win_lock_all(0, shared);
    int file = rank == 0 ? open("rounds", O_WRONLY | O_CREAT | O_APPEND, 0644) : -1;
    for (int stop = 0; !stop; rounds++) {
        for (int at = 0; at < WORDS; at++) out[at] = word(rank, at);
        under_fences(created, fenced);
        under_a_lock(allocated, 0);
        in_attached_memory(dynamic);
        CHECK(is_from(previous, locked, WORDS));
        count_and_take_turns(shared);
        if (rank == 0) stop = write(file, ".", 1) != 1 || access("stop", F_OK) == 0;
        MPI_Bcast(&stop, 1, MPI_INT, 0, MPI_COMM_WORLD);
    }
    MPI_Win_unlock_all(shared);
    MPI_Win_free(&created);
    MPI_Win_free(&dynamic);
    MPI_Win_free(&allocated);
    MPI_Win_free(&shared);
    if (rank == 0) printf("%ld rounds, all correct\n", (long)rounds);
}

/* Odd ranks only watch their memory, until the rank before them has put, got and added there. */
static void stay_passive(void) {
    int64_t *own;
    MPI_Win window = allocate(WORDS + 1, "sum", &own);
    /* Nobody takes another lock, and a runtime need not ask the owner for this one. */
    MPI_Win_lock_all(MPI_MODE_NOCHECK, window);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank % 2 == 0) {
        /* The owner has left the barrier by then. */
        usleep(300000);
        for (int at = 0; at < WORDS; at++) out[at] = word(rank, at);
        MPI_Put(out, WORDS, WORD, next, 0, WORDS, WORD, window);
        MPI_Win_flush(next, window);
        MPI_Get(in, WORDS, WORD, next, 0, WORDS, WORD, window);
        MPI_Win_flush(next, window);
        CHECK(is_from(rank, in, WORDS));
        for (int turn = 0; turn < TURNS; turn++) CHECK(fetch_and(MPI_SUM, 1, next, WORDS, window) == turn);
    } else {
        for (int ms = 0; ms < PATIENCE_MS && __atomic_load_n(own + WORDS, __ATOMIC_ACQUIRE) < TURNS; ms++) usleep(1000);
        CHECK(is_from(previous, own, WORDS));
        CHECK(own[WORDS] == TURNS);
        puts("reached while passive");
    }
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    CHECK(size % 2 == 0 && size * TURNS < 63);
    next = (rank + 1) % size;
    previous = (rank + size - 1) % size;
    if (argc > 1) stay_passive();
    else play();
    return MPI_Finalize();
}

/* Under MPI_THREAD_MULTIPLE, each thread puts, gets and adds in the rank half the job away, while
 * the ranks of a host share a window in memory. Its messages hold a word at most. */
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#define CHECK(condition) check(condition, #condition)

enum { THREADS = 2, ROUNDS = 8, WORDS = 32 << 10, COUNTER = THREADS * WORDS };

static int rank, target;
static long exposed[COUNTER + 1], out[THREADS][WORDS], in[THREADS][WORDS], tickets[THREADS];
static MPI_Win window;

static void check(int holds, const char *condition) {
    if (holds) return;
    fprintf(stderr, "rank %d: %s\n", rank, condition);
    MPI_Abort(MPI_COMM_WORLD, 1);
}

static void *work(void *argument) {
    long thread = (long)argument, one = 1, ticket;
    for (long round = 0; round < ROUNDS; round++) {
        for (int at = 0; at < WORDS; at++) out[thread][at] = (round * THREADS + thread) * WORDS + at;
        MPI_Put(out[thread], WORDS, MPI_LONG, target, thread * WORDS, WORDS, MPI_LONG, window);
        MPI_Fetch_and_op(&one, &ticket, MPI_LONG, target, COUNTER, MPI_SUM, window);
        MPI_Win_flush(target, window);
        MPI_Get(in[thread], WORDS, MPI_LONG, target, thread * WORDS, WORDS, MPI_LONG, window);
        MPI_Win_flush(target, window);
        CHECK(memcmp(in[thread], out[thread], sizeof *in) == 0);
        CHECK(ticket >= 0 && ticket < THREADS * ROUNDS);
        tickets[thread] += 1L << ticket;
    }
    return NULL;
}

static void share_memory(void) {
    MPI_Comm host;
    MPI_Win shared;
    MPI_Aint length;
    int place, count, unit;
    long *own, *neighbours;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    MPI_Comm_rank(host, &place);
    MPI_Comm_size(host, &count);
#ifdef OPEN_MPI
    /* MPICH is told that no two ranks share a host. */
    CHECK(count > 1);
#endif
    MPI_Win_allocate_shared(sizeof *own, sizeof *own, MPI_INFO_NULL, host, &own, &shared);
    MPI_Win_shared_query(shared, (place + 1) % count, &length, &unit, &neighbours);
    MPI_Win_fence(0, shared);
    *neighbours = 100 + place;
    MPI_Win_fence(0, shared);
    CHECK(*own == 100 + (place + count - 1) % count);
    MPI_Win_free(&shared);
    MPI_Comm_free(&host);
}

int main(int argc, char **argv) {
    int level, size;
    long all = 0;
    pthread_t threads[THREADS];
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &level);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    CHECK(level == MPI_THREAD_MULTIPLE);
    target = (rank + size / 2) % size;

    MPI_Win_create(exposed, sizeof exposed, sizeof *exposed, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    MPI_Win_lock_all(0, window);
    for (long thread = 0; thread < THREADS; thread++)
        CHECK(pthread_create(&threads[thread], NULL, work, (void *)thread) == 0);
    share_memory();
    for (int thread = 0; thread < THREADS; thread++) {
        pthread_join(threads[thread], NULL);
        all += tickets[thread];
    }
    CHECK(all == (1L << THREADS * ROUNDS) - 1);
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);
    if (rank == 0) puts("all correct");
    return MPI_Finalize();
}

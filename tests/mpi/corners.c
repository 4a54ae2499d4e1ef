/* What other projects' tests have shown a runtime to get wrong once it is put on libfabric, in brief.
 * `corners NAME [threaded]` checks one of them on two ranks, since a failure may be a crash. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition) check(condition, #condition, __LINE__)

enum { SKIPPED = 16, MOST = 8 << 10, INTS = SKIPPED + MOST };

static _Alignas(long long) int own[INTS];
static int rank, out[INTS], in[INTS];

static void check(int holds, const char *condition, int line) {
    if (holds) return;
    fprintf(stderr, "rank %d, line %d: %s\n", rank, line, condition);
    MPI_Abort(MPI_COMM_WORLD, 1);
}

static int counts_from(int first, const int *values, int count) {
    for (int at = 0; at < count; at++)
        if (values[at] != first + at) return 0;
    return 1;
}

/* Contiguous, but not from the start of its buffer, like one row of an array. */
static MPI_Datatype row(int count) {
    MPI_Datatype type;
    MPI_Type_indexed(1, &count, &(int){SKIPPED}, MPI_INT, &type);
    MPI_Type_commit(&type);
    return type;
}

static MPI_Win open_window(MPI_Comm ranks) {
    MPI_Win window;
    MPI_Win_create(own, sizeof own, sizeof *own, MPI_INFO_NULL, ranks, &window);
    MPI_Win_fence(0, window);
    return window;
}

static void close_window(MPI_Win window) {
    MPI_Win_fence(0, window);
    MPI_Win_free(&window);
}

static void persistent_row(void) {
    MPI_Request request;
    MPI_Send_init(out, 1, row(8), !rank, 0, MPI_COMM_WORLD, &request);
    MPI_Start(&request);
    MPI_Recv(in, 8, MPI_INT, !rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Request_free(&request);
    CHECK(counts_from(SKIPPED, in, 8));
}

static void rows(void) {
    MPI_Win window = open_window(MPI_COMM_WORLD);
    for (int count = 1; count <= MOST; count *= 2) {
        MPI_Datatype type = row(count);
        MPI_Put(out, 1, type, !rank, 0, 1, type, window);
        MPI_Win_fence(0, window);
        MPI_Get(in, count, MPI_INT, !rank, 0, 1, type, window);
        MPI_Win_fence(0, window);
        CHECK(counts_from(SKIPPED, in, count));
        memset(in, 0, sizeof in);
        MPI_Get_accumulate(out, 1, type, in, 1, type, !rank, 0, 1, type, MPI_REPLACE, window);
        MPI_Win_fence(0, window);
        CHECK(counts_from(SKIPPED, in + SKIPPED, count));
    }
    close_window(window);
}

/* Every other word, on both sides. */
static void columns(void) {
    MPI_Win window = open_window(MPI_COMM_WORLD);
    for (int count = 1; count <= MOST / 2; count *= 2) {
        MPI_Datatype type;
        MPI_Type_vector(count, 1, 2, MPI_INT, &type);
        MPI_Type_commit(&type);
        for (int at = 0; at < INTS; at++) own[at] = 3 * at, in[at] = -1;
        MPI_Win_fence(0, window);
        MPI_Get_accumulate(out, 1, type, in, 1, type, !rank, 0, 1, type, MPI_SUM, window);
        MPI_Win_fence(0, window);
        for (int at = 0; at < INTS; at++) {
            int touched = at % 2 == 0 && at < 2 * count;
            CHECK(in[at] == (touched ? 3 * at : -1) && own[at] == (touched ? 4 : 3) * at);
        }
    }
    close_window(window);
}

/* One rank counts with swaps while the other counts with sums, as the locks of some libraries do. */
static void swaps_among_sums(void) {
    enum { EACH = 200 };
    long long one = 1, seen = 0, old, next;
    MPI_Win window = open_window(MPI_COMM_WORLD);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
    MPI_Win_lock_all(0, window);
    for (int done = 0; done < EACH; seen = old) {
        next = seen + 1;
        if (rank == 0) MPI_Compare_and_swap(&next, &seen, &old, MPI_LONG_LONG, 1, 0, window);
        else MPI_Fetch_and_op(&one, &old, MPI_LONG_LONG, 1, 0, MPI_SUM, window);
        MPI_Win_flush(1, window);
        done += rank == 1 || old == seen;
    }
    MPI_Win_unlock_all(window);
    MPI_Barrier(MPI_COMM_WORLD);
    close_window(window);
    memcpy(&old, own, sizeof old);
    CHECK(rank == 0 || old == 2 * EACH);
}

/* A flush of one target, while an operation on the other has not left. */
static void local_flush(void) {
    own[0] = 40 + rank;
    MPI_Win window = open_window(MPI_COMM_WORLD);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
    MPI_Win_lock_all(0, window);
    if (rank == 0) {
        MPI_Get_accumulate(out + 2, 1, MPI_INT, in, 1, MPI_INT, 1, 0, 1, MPI_INT, MPI_SUM, window);
        MPI_Win_flush_local(0, window);
        MPI_Win_flush(1, window);
    }
    MPI_Win_unlock_all(window);
    MPI_Barrier(MPI_COMM_WORLD);
    close_window(window);
    CHECK(rank == 0 ? in[0] == 41 : own[0] == 43);
}

static void unchecked_locks(void) {
    MPI_Win window = open_window(MPI_COMM_WORLD);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
    MPI_Win_lock(MPI_LOCK_SHARED, !rank, MPI_MODE_NOCHECK, window);
    MPI_Put(out, MOST / 2, MPI_INT, !rank, 0, MOST / 2, MPI_INT, window);
    MPI_Win_unlock(!rank, window);
    MPI_Win_lock_all(MPI_MODE_NOCHECK, window);
    MPI_Put(out + MOST / 2, MOST / 2, MPI_INT, !rank, MOST / 2, MOST / 2, MPI_INT, window);
    MPI_Win_unlock_all(window);
    MPI_Barrier(MPI_COMM_WORLD);
    close_window(window);
    CHECK(counts_from(0, own, MOST));
}

static void operations(void) {
    MPI_Op ops[] = {MPI_SUM, MPI_MAX, MPI_MIN, MPI_BOR, MPI_BAND, MPI_BXOR, MPI_PROD, MPI_LOR, MPI_REPLACE};
    int operands[] = {3, 12, 10, 5, 6, 3, 2, 0, 7}, before[] = {0, 3, 12, 10, 15, 6, 5, 10, 1};
    MPI_Win window = open_window(MPI_COMM_WORLD);
    for (int at = 0; at < 9; at++) {
        MPI_Fetch_and_op(operands + at, in, MPI_INT, !rank, 0, ops[at], window);
        MPI_Win_fence(0, window);
        CHECK(in[0] == before[at]);
    }
    close_window(window);
}

static void swap_on_one_host(void) {
    MPI_Win window = open_window(MPI_COMM_SELF);
    long long old = -1, zero = 0, five = 5, now;
    MPI_Compare_and_swap(&five, &zero, &old, MPI_LONG_LONG, 0, 0, window);
    close_window(window);
    memcpy(&now, own, sizeof now);
    CHECK(old == 0 && now == 5);
}

/* The standard forbids it, but programs do it, MPICH's tests among them. */
static void early_free(void) {
    MPI_Win window;
    void *memory = malloc(4 << 20);
    MPI_Win_create(memory, 4 << 20, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    free(memory);
    MPI_Win_free(&window);
}

int main(int argc, char **argv) {
    int level;
    MPI_Init_thread(&argc, &argv, argc > 2 ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &level);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int at = 0; at < INTS; at++) out[at] = at;
    CHECK(argc >= 2);
    if (strcmp(argv[1], "persistent_row") == 0) persistent_row();
    else if (strcmp(argv[1], "rows") == 0) rows();
    else if (strcmp(argv[1], "columns") == 0) columns();
    else if (strcmp(argv[1], "swaps_among_sums") == 0) swaps_among_sums();
    else if (strcmp(argv[1], "local_flush") == 0) local_flush();
    else if (strcmp(argv[1], "unchecked_locks") == 0) unchecked_locks();
    else if (strcmp(argv[1], "operations") == 0) operations();
    else if (strcmp(argv[1], "swap_on_one_host") == 0) swap_on_one_host();
    else if (strcmp(argv[1], "early_free") == 0) early_free();
    else CHECK(!"there is such a check");
    MPI_Allreduce(out, in, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    return MPI_Finalize();
}

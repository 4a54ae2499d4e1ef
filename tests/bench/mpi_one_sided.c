/* One-sided figures for any MPI library, and those of the messages that they are compared with.
 *
 *   mpi_one_sided windows|messages      two ranks
 *
 * Prints one JSON object a line, each the median over about a tenth of a second:
 *   round_trip_us                  a ping-pong, there and back
 *   put_us, get_us, fetch_add_us   one operation and a flush, under MPI_Win_lock_all
 *   hinted_fetch_add_us            the same, on a window whose info says that only single sums are used
 *   put_mbps, get_mbps             10^6 bytes a second, in bursts of 32 closed by a flush
 *   windowed_mbps, blocking_mbps   the same for bursts of MPI_Isend or MPI_Send, closed by a reply
 * The target of a window waits in a broadcast, so a library that needs its help gets it.
 */
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { BURST = 32, LARGEST = 1 << 20, MOST_STEPS = 20000 };
static const double WARM_UP = 0.02, MEASURING = 0.1;

static int rank;
static char *buffer;
static MPI_Win window;
static int64_t additions;

static void put(int size, int count) {
    if (rank != 0) return;
    for (int i = 0; i < count; i++) MPI_Put(buffer, size, MPI_BYTE, 1, (MPI_Aint)i * size, size, MPI_BYTE, window);
    MPI_Win_flush(1, window);
}

static void get(int size, int count) {
    if (rank != 0) return;
    for (int i = 0; i < count; i++)
        MPI_Get(buffer + i * size, size, MPI_BYTE, 1, (MPI_Aint)i * size, size, MPI_BYTE, window);
    MPI_Win_flush(1, window);
}

static void fetch_add(int size, int count) {
    int64_t one = 1, old;
    (void)size, (void)count;
    if (rank != 0) return;
    MPI_Fetch_and_op(&one, &old, MPI_INT64_T, 1, BURST * LARGEST, MPI_SUM, window);
    MPI_Win_flush(1, window);
    if (old != additions++) MPI_Abort(MPI_COMM_WORLD, 1);
}

static void reply(int size) {
    if (rank == 0) MPI_Recv(buffer, size, MPI_BYTE, 1, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    else MPI_Send(buffer, size, MPI_BYTE, 0, 1, MPI_COMM_WORLD);
}

static void blocking(int size, int count) {
    for (int i = 0; i < count; i++) {
        if (rank == 0) MPI_Send(buffer, size, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
        else MPI_Recv(buffer, size, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    reply(count == 1 ? size : 1);
}

static void windowed(int size, int count) {
    MPI_Request requests[BURST];
    MPI_Status statuses[BURST];
    for (int i = 0; i < count; i++) {
        if (rank == 0) MPI_Isend(buffer, size, MPI_BYTE, 1, 0, MPI_COMM_WORLD, &requests[i]);
        else MPI_Irecv(buffer + i * size, size, MPI_BYTE, 0, 0, MPI_COMM_WORLD, &requests[i]);
    }
    MPI_Waitall(count, requests, statuses);
    reply(1);
}

static int ascending(const void *a, const void *b) {
    double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

static double median_seconds(void (*step)(int, int), int size, int count, int steps) {
    static double seconds[MOST_STEPS];
    for (int i = 0; i < steps; i++) {
        double start = MPI_Wtime();
        step(size, count);
        seconds[i] = MPI_Wtime() - start;
    }
    qsort(seconds, steps, sizeof *seconds, ascending);
    double median = seconds[steps / 2];
    MPI_Bcast(&median, 1, MPI_DOUBLE, 0, MPI_COMM_WORLD);
    return median;
}

static int steps_in(double seconds, double each) {
    double steps = seconds / each;
    return steps < 3 ? 3 : steps > MOST_STEPS ? MOST_STEPS : (int)steps;
}

/* A single operation gives a latency, and a burst a bandwidth. */
static void measure(const char *metric, void (*step)(int, int), int size, int count) {
    double each = median_seconds(step, size, count, 3);
    each = median_seconds(step, size, count, steps_in(WARM_UP, each));
    each = median_seconds(step, size, count, steps_in(MEASURING, each));
    double value = count == 1 ? each * 1e6 : (double)size * count / each / 1e6;
    if (rank == 0) printf("{\"metric\":\"%s\",\"bytes\":%d,\"value\":%.4f}\n", metric, size, value);
}

static void open_window(MPI_Info hints) {
    char *memory;
    MPI_Aint length = BURST * LARGEST + sizeof additions;
    MPI_Win_allocate(length, 1, hints, MPI_COMM_WORLD, &memory, &window);
    memset(memory, 0, length);
    additions = 0;
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Win_lock_all(0, window);
}

static void close_window(void) {
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);
}

static void measure_windows(void) {
    MPI_Info hints;
    MPI_Info_create(&hints);
    MPI_Info_set(hints, "acc_single_intrinsic", "true");
    MPI_Info_set(hints, "disable_shm_accumulate", "true");
    MPI_Info_set(hints, "which_accumulate_ops", "sum");
    open_window(hints);
    MPI_Info_free(&hints);
    measure("hinted_fetch_add_us", fetch_add, 8, 1);
    close_window();

    open_window(MPI_INFO_NULL);
    measure("fetch_add_us", fetch_add, 8, 1);
    measure("put_us", put, 8, 1);
    measure("get_us", get, 8, 1);
    for (int size = 4096; size <= LARGEST; size *= 16) {
        measure("put_mbps", put, size, BURST);
        measure("get_mbps", get, size, BURST);
    }
    close_window();
}

static void measure_messages(void) {
    measure("round_trip_us", blocking, 4096, 1);
    for (int size = 256; size <= LARGEST; size *= 16) {
        measure("windowed_mbps", windowed, size, BURST);
        measure("blocking_mbps", blocking, size, BURST);
    }
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    buffer = memset(malloc(BURST * LARGEST), 1, BURST * LARGEST);
    measure("round_trip_us", blocking, 8, 1);
    if (argc > 1 && strcmp(argv[1], "messages") == 0) measure_messages();
    else measure_windows();
    return MPI_Finalize();
}

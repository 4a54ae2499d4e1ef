/* More figures by the method of mpi_p2p.c, as `bml bench --ring`, `--sizes` and
 * `--pipeline` take them.
 *
 *   mpi_more ring SCALE         ring_us: every rank sends 8 bytes on and receives 8
 *   mpi_more sizes SCALE N...   latency and bandwidth at each length
 *   mpi_more pipeline SCALE US  one-way delays in bursts, after which the sender computes that long
 */
#define main usual_main
#include "mpi_p2p.c"
#undef main

#include <time.h>

static void ring(int size) {
    int ranks;
    MPI_Request requests[2];
    MPI_Status statuses[2];
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    for (int i = 0; i < BATCH; i++) {
        MPI_Irecv(in, size, MPI_BYTE, (rank + ranks - 1) % ranks, 0, MPI_COMM_WORLD, &requests[0]);
        MPI_Isend(out, size, MPI_BYTE, (rank + 1) % ranks, 0, MPI_COMM_WORLD, &requests[1]);
        MPI_Waitall(2, requests, statuses);
    }
}

static double rounds(int size) {
    double long_ones = 200.0 * 65536 / size;
    return size <= 4096 ? 1000 : size <= 65536 ? 200 : long_ones < 8 ? 8 : long_ones;
}

/* MPI_Wtime may count from each rank's own start. */
static double now_us(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e6 + now.tv_nsec / 1e3;
}

static void send_burst(int burst, int answered, double compute_us) {
    double sent;
    for (int i = 0; i < burst; i++) {
        sent = now_us();
        MPI_Send(&sent, 8, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
    }
    if (answered) MPI_Recv(in, 8, MPI_BYTE, 1, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    for (double end = now_us() + compute_us; now_us() < end;) {}
}

static void receive_burst(int burst, int answered, double *delays) {
    double sent;
    for (int i = 0; i < burst; i++) {
        MPI_Recv(&sent, 8, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        delays[i] = now_us() - sent;
    }
    if (answered) MPI_Send(out, 8, MPI_BYTE, 0, 1, MPI_COMM_WORLD);
}

static void report_delay(const char *metric, int burst, double *delays, int count) {
    qsort(delays, count, sizeof *delays, ascending);
    printf("{\"metric\":\"%s\",\"bytes\":8,\"burst\":%d,\"value\":%.4f}\n", metric, burst, delays[count / 2]);
}

static void time_bursts(int burst, int answered, double wanted, double compute_us) {
    int timed = wanted < 5 ? 5 : (int)wanted;
    size_t size = (size_t)timed * burst * sizeof(double);
    double *delays = memset(malloc(size), 1, size), *tails = malloc(timed * sizeof *tails);
    for (int i = -(timed / 10 + 1); i < timed; i++) {
        if (rank == 0) send_burst(burst, answered, compute_us);
        else receive_burst(burst, answered, delays + (i < 0 ? 0 : i * burst));
    }
    if (rank == 1) {
        for (int i = 0; i < timed; i++) tails[i] = delays[i * burst + burst - 1];
        if (!answered) report_delay("delay_us", burst, delays, timed * burst);
        report_delay(answered ? "answered_us" : "tail_us", burst, tails, timed);
    }
    free(delays);
    free(tails);
    MPI_Barrier(MPI_COMM_WORLD);
}

static void pipeline(double scale, double compute_us) {
    const int bursts[] = {1, 2, 8, 64};
    for (int i = 0; i < 4; i++)
        for (int answered = 0; answered < 2; answered++) time_bursts(bursts[i], answered, 500 * scale, compute_us);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (argc < 3) MPI_Abort(MPI_COMM_WORLD, 2);
    double scale = atof(argv[2]);
    out = memset(malloc(LARGEST), 1, LARGEST);
    in = memset(malloc(LARGEST), 0, LARGEST);

    if (strcmp(argv[1], "pipeline") == 0) {
        if (argc < 4) MPI_Abort(MPI_COMM_WORLD, 2);
        pipeline(scale, atof(argv[3]));
        return MPI_Finalize();
    }
    if (strcmp(argv[1], "ring") == 0) report("ring_us", 8, median_seconds(ring, 8, 200 * scale) / BATCH * 1e6);
    for (int i = 3; i < argc; i++) {
        int size = atoi(argv[i]);
        report("latency_us", size, median_seconds(ping_pong, size, rounds(size) * scale) / BATCH / 2 * 1e6);
    }
    for (int i = 3; i < argc; i++) {
        int size = atoi(argv[i]);
        report("bandwidth_mbps", size, (double)size * WINDOW / median_seconds(window, size, rounds(size) * scale) / 1e6);
    }
    return MPI_Finalize();
}

/* After a barrier, every rank sends 8 bytes to every other. `measure all-to-all` does the same in bml.
 *
 * Each rank prints the time of day at which it started and ended that, in milliseconds.
 */
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static double now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

int main(int argc, char **argv) {
    int rank, size, started = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    int64_t out = rank, *in = calloc(size, sizeof *in);
    MPI_Request *requests = calloc(2 * size, sizeof *requests);

    MPI_Barrier(MPI_COMM_WORLD);
    double start = now_ms();
    for (int step = 1; step < size; step++)
        MPI_Irecv(&in[step], 8, MPI_BYTE, (rank + step) % size, 0, MPI_COMM_WORLD, &requests[started++]);
    for (int step = 1; step < size; step++)
        MPI_Isend(&out, 8, MPI_BYTE, (rank + step) % size, 0, MPI_COMM_WORLD, &requests[started++]);
    MPI_Waitall(started, requests, MPI_STATUSES_IGNORE);
    double end = now_ms();
    for (int step = 1; step < size; step++)
        if (in[step] != (rank + step) % size) MPI_Abort(MPI_COMM_WORLD, 1);

    MPI_Barrier(MPI_COMM_WORLD);
    printf("{\"start_ms\":%.3f,\"end_ms\":%.3f}\n", start, end);
    return MPI_Finalize();
}

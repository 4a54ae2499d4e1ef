/* Times an in-place sum of floats at each length given in bytes, in the steps of `collectives bench`. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SECONDS 0.06

/* On the slowest rank. */
static double time_calls(float *data, int count, int calls) {
    MPI_Barrier(MPI_COMM_WORLD);
    double start = MPI_Wtime();
    for (int call = 0; call < calls; call++)
        MPI_Allreduce(MPI_IN_PLACE, data, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    double seconds = MPI_Wtime() - start;
    MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return seconds;
}

int main(int argc, char **argv) {
    int rank, size;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    for (int argument = 1; argument < argc; argument++) {
        int bytes = atoi(argv[argument]), count = bytes / 4, calls = 2;
        float *data = malloc(bytes);
        for (int i = 0; i < count; i++) data[i] = 1;
        MPI_Allreduce(MPI_IN_PLACE, data, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
        for (int i = 0; i < count; i++)
            if (data[i] != size) MPI_Abort(MPI_COMM_WORLD, 1);
        memset(data, 0, bytes);
        while (time_calls(data, count, calls) < SECONDS / 4) calls *= 2;
        double value = time_calls(data, count, 4 * calls) * 1e6 / (4 * calls);
        if (rank == 0) printf("{\"metric\":\"all_reduce_us\",\"bytes\":%d,\"value\":%f}\n", bytes, value);
        free(data);
    }
    return MPI_Finalize();
}

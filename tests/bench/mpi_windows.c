/* The `stream` program's traffic, over MPI: `mpi_windows BYTES WINDOW` sends windows of messages, each
 * followed by a reply, until a file named `stop` exists. Rank 1 keeps its count in `rank1.json`, with
 * the pauses of a millisecond or more once it has ended.
 */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum { STOP = 1, MOST_GAPS = 10000 };

static double gaps[MOST_GAPS][2];

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_REALTIME, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static void report(long messages, int count) {
    FILE *file = fopen("rank1.json.new", "w");
    if (!file) MPI_Abort(MPI_COMM_WORLD, 2);
    fprintf(file, "{\"at\": %f, \"messages\": %ld, \"gaps\": [", now(), messages);
    for (int i = 0; i < count; i++) fprintf(file, "%s[%f, %f]", i ? ", " : "", gaps[i][0], gaps[i][1]);
    fputs("]}\n", file);
    fclose(file);
    rename("rank1.json.new", "rank1.json");
}

int main(int argc, char **argv) {
    int rank, count = 0;
    MPI_Status status;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    int bytes = atoi(argv[1]), window = atoi(argv[2]);
    char *buffer = calloc(bytes + 1, 1);
    double looked = 0, last = now();
    for (long messages = 0;;) {
        double time = now();
        if (time > looked + 0.02) {
            looked = time;
            if (rank == 1) report(messages, 0);
            if (rank == 0 && access("stop", F_OK) == 0) {
                MPI_Send(buffer, 0, MPI_BYTE, 1, STOP, MPI_COMM_WORLD);
                break;
            }
        }
        if (rank == 0) {
            for (int i = 0; i < window; i++) MPI_Send(buffer, bytes, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
            MPI_Recv(buffer, 0, MPI_BYTE, 1, 0, MPI_COMM_WORLD, &status);
            continue;
        }
        MPI_Recv(buffer, bytes, MPI_BYTE, 0, MPI_ANY_TAG, MPI_COMM_WORLD, &status);
        if (status.MPI_TAG == STOP) {
            report(messages, count);
            break;
        }
        if (++messages % window == 0) MPI_Send(buffer, 0, MPI_BYTE, 0, 0, MPI_COMM_WORLD);
        time = now();
        if (time - last >= 1e-3 && count < MOST_GAPS) gaps[count][0] = time, gaps[count++][1] = (time - last) * 1e3;
        last = time;
    }
    return MPI_Finalize();
}

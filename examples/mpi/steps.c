// A plain MPI program. At each step it computes for a moment, sums a vector over all ranks and
// checks the result. It reports once a second, and ends when a file named "stop" appears.
//
//   mpicc steps.c -o steps && mpirun -n 2 ./steps

#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

enum { LENGTH = 1 << 18 };

static double mine[LENGTH], sum[LENGTH];

static void take_step(long step, int rank, int size) {
  for (int i = 0; i < LENGTH; i++) mine[i] = step + i + rank;
  usleep(10000);
  MPI_Allreduce(mine, sum, LENGTH, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
  for (int i = 0; i < LENGTH; i++) {
    if (sum[i] == size * (step + i + (size - 1) / 2.0)) continue;
    fprintf(stderr, "step %ld: rank %d has a wrong sum at %d\n", step, rank, i);
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
}

int main(int argc, char **argv) {
  int rank, size, stop = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);

  long step = 0;
  double reported = MPI_Wtime(), longest = 0;
  while (!stop) {
    double began = MPI_Wtime();
    take_step(++step, rank, size);
    stop = rank == 0 && access("stop", F_OK) == 0;
    MPI_Bcast(&stop, 1, MPI_INT, 0, MPI_COMM_WORLD);

    double now = MPI_Wtime();
    if (now - began > longest) longest = now - began;
    if (rank == 0 && now - reported >= 1) {
      printf("step %ld: sums correct, slowest step %.0f ms\n", step, longest * 1000);
      fflush(stdout);
      reported = now;
      longest = 0;
    }
  }
  if (rank == 0) printf("finished %ld steps, all sums correct\n", step);
  return MPI_Finalize();
}

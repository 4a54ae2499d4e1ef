/* Rank 0 waits for a message that rank 1 sends only once the file `hold` has gone. */
#include <mpi.h>
#include <unistd.h>

int main(int argc, char **argv) {
  int rank, value = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Barrier(MPI_COMM_WORLD);
  if (rank == 0) MPI_Recv(&value, 1, MPI_INT, 1, 42, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  while (rank == 1 && !access("hold", F_OK)) usleep(20000);
  if (rank == 1) MPI_Send(&rank, 1, MPI_INT, 0, 42, MPI_COMM_WORLD);
  MPI_Finalize();
  return rank == 0 && value != 1;
}

/* MPI_Dist_graph_create on a ring in which each rank is also its own neighbour.
 *
 * MPICH probes for the edges with MPI_ANY_SOURCE, and then receives with MPI_ANY_SOURCE again. If
 * the probe finds a peer's edges while the rank's own are still on their way through MPICH's shared
 * memory, the receive takes its own, at the length of the peer's. */
#include <mpi.h>
#include <stdio.h>

enum { TIMES = 200 };

int main(int argc, char **argv) {
    int rank, size, wrong = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    int degree = 3, ring[] = {(rank + size - 1) % size, rank, (rank + 1) % size}, weights[] = {1, 1, 1};
    for (int time = 0; time < TIMES; time++) {
        MPI_Comm graph;
        int in, out, weighted, from[3], to[3], ignored[3];
        MPI_Dist_graph_create(MPI_COMM_WORLD, 1, &rank, &degree, ring, weights, MPI_INFO_NULL, 0, &graph);
        MPI_Dist_graph_neighbors_count(graph, &in, &out, &weighted);
        int right = in == 3 && out == 3, sum = ring[0] + ring[1] + ring[2];
        if (right) MPI_Dist_graph_neighbors(graph, 3, from, ignored, 3, to, ignored);
        wrong += !right || from[0] + from[1] + from[2] != sum || to[0] + to[1] + to[2] != sum;
        MPI_Comm_free(&graph);
    }
    printf("%d of %d graphs are wrong\n", wrong, TIMES);
    return MPI_Finalize();
}

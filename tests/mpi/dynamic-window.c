/* Puts and gets in memory that the rank half the job away has attached, and then swaps a word that
 * MPI allocated. Some runtimes hang on the first, or crash on the second, with other settings. */
#include <mpi.h>
#include <stdio.h>
#include <string.h>

enum { WORDS = 32 << 10 };

static long attached[WORDS], out[WORDS], in[WORDS];

int main(int argc, char **argv) {
    int rank, size;
    long *word, zero = 0, old;
    MPI_Aint here, there;
    MPI_Win window;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    int other = (rank + size / 2) % size;
    for (int at = 0; at < WORDS; at++) out[at] = (long)rank * WORDS + at + 1;

    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    MPI_Win_attach(window, attached, sizeof attached);
    MPI_Get_address(attached, &here);
    MPI_Sendrecv(&here, 1, MPI_AINT, other, 0, &there, 1, MPI_AINT, other, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, other, 0, window);
    MPI_Put(out, WORDS, MPI_LONG, other, there, WORDS, MPI_LONG, window);
    MPI_Win_flush(other, window);
    MPI_Get(in, WORDS, MPI_LONG, other, there, WORDS, MPI_LONG, window);
    MPI_Win_unlock(other, window);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Win_detach(window, attached);
    MPI_Win_free(&window);

    MPI_Win_allocate(sizeof *word, sizeof *word, MPI_INFO_NULL, MPI_COMM_WORLD, &word, &window);
    *word = 0;
    MPI_Win_fence(0, window);
    MPI_Compare_and_swap(out, &zero, &old, MPI_LONG, other, 0, window);
    MPI_Win_fence(0, window);
    long theirs = (long)other * WORDS + 1;
    if (memcmp(in, out, sizeof in) != 0 || attached[0] != theirs || old != 0 || *word != theirs) {
        fprintf(stderr, "rank %d has wrong data\n", rank);
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
    MPI_Win_free(&window);
    if (rank == 0) puts("all correct");
    return MPI_Finalize();
}

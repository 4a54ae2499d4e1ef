/* Things that ordinary MPI programs do, on two ranks. The first argument names one, and each rank
 * prints "done" if all was right.
 *
 * -DTRAPS traps floating-point exceptions, as gfortran's -ffpe-trap does. Inexact results trap too,
 *   so that any arithmetic shows, however it was compiled.
 * -DTLS=BYTES adds that much thread-local data. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <fenv.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(condition) check(condition, #condition, __LINE__)
#define WORLD MPI_COMM_WORLD

#ifdef TLS
__thread char work_array[TLS] = {1};
#endif

static int rank, other, streams[3];
static long numbers[2];
static const char *habit = "";

static int is(const char *name) { return !strcmp(habit, name); }

static void check(int holds, const char *condition, int line) {
    if (holds) return;
    fprintf(stderr, "rank %d, line %d: %s\n", rank, line, condition);
    MPI_Abort(WORLD, 1);
}

static void swap(int count, int seed) {
    static int out[1 << 20], in[1 << 20];
    for (int i = 0; i < count; i++) out[i] = seed + i;
    MPI_Sendrecv(out, count, MPI_INT, other, 0, in, count, MPI_INT, other, 0, WORLD, MPI_STATUS_IGNORE);
    CHECK(!memcmp(in, out, count * sizeof *in));
}

static void finish(void) {
    MPI_Finalize();
    CHECK(write(1, "done\n", 5) == 5);
}

/* exchange PASSES: messages of 4 B to 4 MiB, with a pause after each pass. */
static void exchange(void) {
    for (int pass = 0; pass < numbers[0]; pass++) {
        for (int power = 0; power <= 20; power++) swap(1 << power, pass + power);
        usleep(20000);
    }
}

static void send_unreceived(long count) {
    long message[500] = {0};
    for (; message[0] < count; message[0]++) MPI_Send(message, 500, MPI_LONG, 1, 1, WORLD);
}

/* late_receiver COUNT SECONDS: rank 0 sends and finalizes while rank 1 computes. */
static void late_receiver(void) {
    long message[500];
    swap(1, 0);
    if (rank == 0) {
        send_unreceived(numbers[0]);
        return;
    }
    sleep(numbers[1]);
    for (long i = 0; i < numbers[0]; i++) {
        MPI_Recv(message, 500, MPI_LONG, 0, 1, WORLD, MPI_STATUS_IGNORE);
        CHECK(message[0] == i);
    }
    printf("received %ld\n", numbers[0]);
}

/* backlog COUNT BYTES: sends, a barrier, and only then the receives. Sends of 8 bytes do not block. */
static void backlog(void) {
    long count = numbers[0], words = numbers[1] / sizeof(long);
    long *messages = calloc(count * words, sizeof(long));
    MPI_Request *requests = malloc(count * sizeof *requests);
    for (long i = 0; rank == 0 && i < count; i++) {
        long *message = messages + i * words;
        message[0] = message[words - 1] = i + 1;
        requests[i] = MPI_REQUEST_NULL;
        if (words == 1) MPI_Isend(message, words, MPI_LONG, 1, 1, WORLD, requests + i);
        else MPI_Send(message, words, MPI_LONG, 1, 1, WORLD);
    }
    MPI_Barrier(WORLD);
    for (long i = 0; i < count; i++) {
        if (rank == 0) MPI_Wait(requests + i, MPI_STATUS_IGNORE);
        else MPI_Recv(messages, words, MPI_LONG, 0, 1, WORLD, MPI_STATUS_IGNORE);
        CHECK(rank == 0 || (messages[0] == i + 1 && messages[words - 1] == i + 1));
    }
    free(messages);
    free(requests);
}

/* Listens for a message that never comes, with receives from the start and from the end. */
static void listen_in_vain(long tenths) {
    int values[2], flag;
    MPI_Request requests[2];
    MPI_Status status;
    MPI_Irecv(values, 1, MPI_INT, other, 1, WORLD, requests);
    for (long i = 0; i < tenths; i++) {
        usleep(100000);
        MPI_Test(requests, &flag, &status);
        CHECK(!flag);
        MPI_Iprobe(other, 2, WORLD, &flag, &status);
        CHECK(!flag);
    }
    MPI_Irecv(values + 1, 1, MPI_INT, other, 2, WORLD, requests + 1);
    for (int i = 0; i < 2; i++) {
        MPI_Cancel(requests + i);
        MPI_Wait(requests + i, &status);
        MPI_Test_cancelled(&status, &flag);
        CHECK(flag);
    }
}

/* Rank 1 finishes while rank 0 listens for it. */
static void open_receive(void) {
    swap(1, 0);
    if (rank == 0) listen_in_vain(15);
}

/* unmet SECONDS SECONDS, on two ranks or eight: for those times, rank 0 listens and the others
 * compute. Of eight it listens for rank 3, which MPICH's start-up does not connect it to. */
static void unmet(void) {
    MPI_Comm_size(WORLD, &other);
    other = other == 8 ? 3 : 1;
    if (rank == 0) listen_in_vain(10 * numbers[0]);
    else sleep(numbers[1]);
}

/* Rank 0 makes the file "ready". Once "go" exists, it asks a question and waits for any answer. */
static void anyone(void) {
    int value = 0;
    swap(1, 0);
    if (rank == 0) {
        close(creat("ready", 0644));
        while (access("go", F_OK)) usleep(10000);
        MPI_Send(&value, 1, MPI_INT, 1, 0, WORLD);
    } else {
        sleep(600);
    }
    MPI_Recv(&value, 1, MPI_INT, MPI_ANY_SOURCE, 0, WORLD, MPI_STATUS_IGNORE);
}

static void finish_late(void) {
    swap(1 << 18, 1);
    finish();
}

__attribute__((destructor)) static void destructor(void) {
    if (is("destructor")) finish_late();
}

/* Descriptors 0 to 2 are closed before the first message, and the program prints all the same. */
static void closed_streams(void) {
    for (int stream = 0; stream < 3; stream++) streams[stream] = fcntl(stream, F_DUPFD, 100);
    for (int stream = 0; stream < 3; stream++) close(stream);
    for (int round = 0; round < 20; round++) {
        swap(1 << round, round);
        for (int stream = 0; stream < 3; stream++)
            if (write(stream, "some text\n", 10) > 0) usleep(1000);
    }
    for (int stream = 0; stream < 3; stream++) dup2(streams[stream], stream);
}

/* A child that ends by exit() runs every exit handler, and must leave its parent's channels alone. */
static void child(void) {
    int status;
    swap(1, 0);
    pid_t child = fork();
    if (child == 0) exit(0);
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    swap(1 << 18, 1);
}

/* MPI_Abort, while a live peer is owed messages. */
static void give_up(void) {
    swap(1, 0);
    if (rank == 1) sleep(600);
    send_unreceived(3000);
    puts("giving up");
    usleep(200000);
    MPI_Abort(WORLD, 3);
}

int main(int argc, char **argv) {
    if (argc > 1) habit = argv[1];
    for (int i = 0; i < 2 && i + 2 < argc; i++) numbers[i] = atol(argv[i + 2]);
    setvbuf(stdout, NULL, _IOLBF, 0);
    /* Before MPI_Init, so that it runs after any handler that the libraries register. */
    if (is("exit_handler")) atexit(finish_late);
    MPI_Init(&argc, &argv);
#ifdef TRAPS
    feenableexcept(FE_ALL_EXCEPT);
#endif
    MPI_Comm_rank(WORLD, &rank);
    other = 1 - rank;
    if (is("exit_handler") || is("destructor")) return swap(1, 0), 0;
    else if (is("exchange")) exchange();
    else if (is("late_receiver")) late_receiver();
    else if (is("backlog")) backlog();
    else if (is("open_receive")) open_receive();
    else if (is("unmet")) unmet();
    else if (is("anyone")) anyone();
    else if (is("closed_streams")) closed_streams();
    else if (is("child")) child();
    else if (is("give_up")) give_up();
    else CHECK(!"a known habit");
    finish();
}

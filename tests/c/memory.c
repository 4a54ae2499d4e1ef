// What bml leaves to the program around it: descriptors, memory and forked children.
// Each of two ranks runs `memory SCENARIO [NUMBER...]`. Rank 0 sends, and rank 1 receives.

#define _GNU_SOURCE
#include <bml.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(condition) check(condition, #condition, __LINE__)
#define OK(call) CHECK((call) == BML_OK)

enum { KIB = 1 << 10, MIB = 1 << 20, DESCRIPTORS = 1024 };

static bml_endpoint *endpoint;
static bml_peer peer;
static int rank, errors;

// With OLD_KERNEL set, libibverbs seems to find a kernel that does not copy registered pages.
int ibv_is_fork_initialized(void) {
  int (*real)(void) = dlsym(RTLD_NEXT, "ibv_is_fork_initialized");
  return getenv("OLD_KERNEL") || !real ? 0 : real();
}

static void check(int holds, const char *condition, int line) {
  if (holds) return;
  dprintf(errors, "memory.c:%d: %s (latest error: %s)\n", line, condition, bml_last_error());
  _exit(1);
}

static void swap_cards(void) {
  char card[BML_CARD_LEN], name[16];
  OK(bml_endpoint_card(endpoint, card, sizeof card));
  sprintf(name, "card%d", rank);
  int file = open(name, O_WRONLY | O_CREAT, 0600);
  CHECK(write(file, card, sizeof card) == sizeof card && close(file) == 0);
  sprintf(name, "card%d", 1 - rank);
  for (ssize_t got = 0; got != sizeof card; usleep(10000)) {
    if ((file = open(name, O_RDONLY)) < 0) continue;
    got = read(file, card, sizeof card);
    close(file);
  }
  OK(bml_add_peer(endpoint, card, sizeof card, &peer));
}

static void meet(void) {
  OK(bml_send(endpoint, peer, 0, NULL, 0));
  OK(bml_recv(endpoint, peer, 0, NULL, 0, NULL));
}

static char *allocate(size_t len) {
  void *memory;
  OK(bml_alloc_mem(endpoint, len, &memory));
  return memory;
}

static int all_are(const char *bytes, size_t len, char value) {
  return bytes[0] == value && memcmp(bytes, bytes + 1, len - 1) == 0;
}

// Leaves `value` in the buffer at both ranks.
static void transfer(char *buffer, size_t len, char value) {
  memset(buffer, rank == 0 ? value : ~value, len);
  if (rank == 0) OK(bml_send(endpoint, peer, 1, buffer, len));
  else OK(bml_recv(endpoint, peer, 1, buffer, len, NULL));
  CHECK(all_are(buffer, len, value));
}

static uint64_t bytes_read(void) {
  bml_rail_info rail = BML_INIT(bml_rail_info);
  OK(bml_rail_at(endpoint, peer, 0, &rail));
  return rail.bytes_read;
}

static int open_descriptors(void) {
  int count = 0;
  for (int fd = 0; fd < DESCRIPTORS; fd++) count += fcntl(fd, F_GETFD) >= 0;
  return count;
}

// The first descriptor whose name holds this text, or -1.
static int descriptor_named(const char *text) {
  for (int fd = 0; fd < DESCRIPTORS; fd++) {
    char path[32], name[256] = "";
    sprintf(path, "/proc/self/fd/%d", fd);
    if (readlink(path, name, sizeof name - 1) > 0 && strstr(name, text)) return fd;
  }
  return -1;
}

// What the system holds for this process's shareable allocations.
static size_t shareable_bytes(void) {
  struct stat file;
  CHECK(fstat(descriptor_named("bml-memory"), &file) == 0);
  return file.st_blocks * 512;
}

// How much of the peer's memory is mapped here. None of it can be made writable.
static size_t borrowed_bytes(void) {
  FILE *maps = fopen("/proc/self/maps", "r");
  char line[512];
  size_t start, end, sum = 0;
  while (maps && fgets(line, sizeof line, maps)) {
    if (!strstr(line, "bml-memory") || sscanf(line, "%zx-%zx", &start, &end) != 2) continue;
    CHECK(mprotect((void *)start, end - start, PROT_READ | PROT_WRITE) != 0);
    sum += end - start;
  }
  if (maps) fclose(maps);
  return sum;
}

// Sends from each of many allocations. Rank 1 prints how many of them it has mapped.
static void many(int count, size_t len) {
  char **all = calloc(count, sizeof *all), *target = malloc(len);
  meet();
  int before = open_descriptors();
  for (int n = 0; n < count && rank == 0; n++) all[n] = allocate(len);
  for (int n = 0; n < count; n++) {
    CHECK(rank == 1 || all_are(all[n], len, 0));
    transfer(rank == 0 ? all[n] : target, len, n);
  }
  // The last loans may still be on their way.
  for (int round = 0; round < 20; round++) meet(), usleep(10000);
  // Two for the memory, and one that the transport may have open for a moment.
  CHECK(open_descriptors() <= before + 3);
  if (rank == 1) printf("%zu\n", borrowed_bytes() / len);
  meet();
  for (int n = 0; n < count && rank == 0; n++) OK(bml_free_mem(endpoint, all[n]));
  while (borrowed_bytes() > 0) usleep(10000);
  meet();
}

// One allocation stays, while others come and go.
static void churn(void) {
  char *lasting = allocate(MIB);
  memset(lasting, 1, MIB);
  for (int n = 0; n < 40; n++) {
    size_t len = (1 + n % 3) * MIB + n;
    char *memory = allocate(len);
    CHECK(all_are(memory, len, 0));
    transfer(memory, len, 2 + n);
    CHECK(shareable_bytes() >= MIB + len);
    OK(bml_free_mem(endpoint, memory));
    CHECK(shareable_bytes() < MIB + len);
  }
  meet();
  OK(bml_endpoint_close(endpoint));
  CHECK(all_are(lasting, MIB, 1));
}

// What the system cannot back is refused.
static void too_much(size_t len) {
  void *memory;
  CHECK(rank == 1 || bml_alloc_mem(endpoint, len, &memory) == BML_ERR_EXHAUSTED);
  transfer(allocate(MIB), MIB, 1);
}

// Forks a child that waits for `finish`. It returns 0 there.
static pid_t start_child(int *gate) {
  int ends[2];
  CHECK(pipe(ends) == 0);
  pid_t child = fork();
  CHECK(child >= 0);
  close(ends[child == 0]);
  *gate = ends[child != 0];
  if (child == 0) CHECK(read(*gate, ends, 1) == 0);
  return child;
}

static void finish(pid_t child, int gate) {
  int status;
  close(gate);
  CHECK(waitpid(child, &status, 0) == child && status == 0);
}

// A child uses memory that the parent has meanwhile kept, overwritten, and freed and replaced.
static void inherit(size_t len, int copied) {
  char *kept = allocate(len), *overwritten = allocate(len), *freed = allocate(len);
  transfer(kept, len, 1);
  transfer(overwritten, len, 2);
  transfer(freed, len, 3);
  int gate;
  pid_t child = start_child(&gate);
  if (child == 0) {
    CHECK(all_are(kept, len, 1) && all_are(freed, len, 3));
    CHECK(all_are(overwritten, len, copied ? 2 : 4));
    memset(kept, 9, len);
    CHECK(all_are(kept, len, 9));
    bml_free_mem(endpoint, overwritten);
    bml_endpoint_free(endpoint);
    exit(0);
  }
  transfer(overwritten, len, 4);
  OK(bml_free_mem(endpoint, freed));
  char *fresh = allocate(len);
  CHECK(all_are(fresh, len, 0));
  transfer(fresh, len, 5);
  finish(child, gate);
  CHECK(all_are(kept, len, 1) && all_are(overwritten, len, 4) && all_are(fresh, len, 5));
  transfer(kept, len, 6);
  OK(bml_free_mem(endpoint, fresh));
  if (!copied) CHECK(shareable_bytes() < 3 * len);
}

// A child reads heap memory that is registered. Rank 1 prints how many messages it read directly.
static void registered(void) {
  size_t len = 300 * KIB;
  char *heap = malloc(len), *memory = allocate(len);
  OK(bml_register(endpoint, heap, len));
  meet();
  transfer(heap, len, 1);
  transfer(memory, len, 2);
  int gate;
  pid_t child = start_child(&gate);
  if (child == 0) _exit(!all_are(heap, len, 1) || !all_are(memory, len, 2));
  transfer(heap, len, 3);
  transfer(memory, len, 4);
  finish(child, gate);
  if (rank == 1) printf("%d\n", (int)(bytes_read() / len));
}

// The program closes its standard streams before the ranks first talk.
static void closed_streams(void) {
  for (int fd = 0; fd < 3; fd++) close(fd);
  char *memory = allocate(MIB);
  for (int n = 0; n < 4; n++) transfer(memory, MIB, n), meet();
  // bml may hold a number for a moment, with a file that cannot be read or written.
  for (int fd = 0; fd < 3; fd++) {
    int flags = fcntl(fd, F_GETFL);
    CHECK(flags < 0 || flags & O_PATH);
  }
}

// Rank 1 is killed, and leaves a child that holds nothing of the transport's.
static void orphan(void) {
  transfer(allocate(MIB), MIB, 1);
  meet();
  if (rank == 0) {
    CHECK(bml_recv(endpoint, peer, 2, NULL, 0, NULL) == BML_ERR_PEER_FAILED);
    exit(0);
  }
  OK(bml_flush(endpoint, peer));
  if (fork() == 0) {
    const char *kinds[] = {"socket:", "memfd:", "infiniband", "pidfd"};
    for (int n = 0; n < 4; n++)
      if (descriptor_named(kinds[n]) >= 0) printf("the child holds %s\n", kinds[n]);
    puts("checked");
    fflush(stdout);
    pause();
  }
  raise(SIGKILL);
}

int main(int count, char **words) {
  errors = fcntl(2, F_DUPFD, 3);
  CHECK(count > 1 && getenv("BML_RANK"));
  rank = atoi(getenv("BML_RANK"));
  OK(bml_endpoint_open(NULL, &endpoint));
  swap_cards();
  if (!strcmp(words[1], "many")) many(atoi(words[2]), atol(words[3]) * KIB);
  else if (!strcmp(words[1], "churn")) churn();
  else if (!strcmp(words[1], "too-much")) too_much(atol(words[2]) * KIB);
  else if (!strcmp(words[1], "inherit")) inherit(atol(words[2]) * KIB, atoi(words[3]));
  else if (!strcmp(words[1], "registered")) registered();
  else if (!strcmp(words[1], "closed-streams")) closed_streams();
  else if (!strcmp(words[1], "orphan")) orphan();
  else CHECK(!"a known scenario");
  if (strcmp(words[1], "churn")) meet();
  OK(bml_endpoint_free(endpoint));
  return 0;
}

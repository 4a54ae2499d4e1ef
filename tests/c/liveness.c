/* Ranks for the scenarios of slow paths, deaths and few descriptors. Each checks what it receives,
 * and prints one JSON object.
 *
 *   liveness gather COUNT BYTES   every other rank sends that many messages to rank 0
 *   liveness swap COUNT BYTES     the same, and rank 0 sends as many back at once
 *   liveness meet                 each pair of ranks exchanges a message, one pair after another
 *   liveness wait [fork]          two ranks talk, and again once there is a file `go`
 *   liveness late [TRANSPORT]     as wait, but they do not talk first; rank 1 suspends the
 *                                 transport until there is a file `resume`
 *   liveness leave                rank 1 closes at once; rank 0 asks it once there is a file `go`
 *   liveness host, liveness guest a job of one leaves its card in a file; an endpoint of no job asks it
 *   liveness listen               an endpoint of no job, which runs until it is killed
 */
#define _DEFAULT_SOURCE
#include <bml.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define MUST(call) ((call) < 0 ? fail(bml_last_error()) : (void)0)

static const bml_endpoint *endpoint;
static uint32_t rank, ranks;

static void fail(const char *why) {
  fprintf(stderr, "Error: %s\n", why);
  _exit(1);
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + time.tv_nsec / 1e9;
}

static void await_file(const char *name) {
  while (access(name, F_OK) != 0) usleep(10000);
}

static void announce(void) {
  char name[32];
  snprintf(name, sizeof name, "rank%" PRIu32 ".ready", rank);
  FILE *file = fopen(name, "w");
  if (!file || fclose(file)) fail(name);
}

/* The period is prime, so that a misplaced piece shows. */
static void fill(unsigned char *bytes, size_t len, uint32_t sender) {
  for (size_t at = 0; at < len; at++) bytes[at] = (at + sender) % 251;
}

static void transfer(size_t count, size_t len, int both_ways) {
  size_t total = count * len, started = 0;
  unsigned char *mine = malloc(total), *theirs = calloc(ranks, total);
  if (!mine || !theirs) fail("out of memory");
  int sends = rank != 0 || both_ways, receives = rank == 0 || both_ways;
  uint32_t first = rank == 0, end = rank == 0 ? ranks : 1;
  fill(mine, total, rank);
  for (uint32_t peer = first; peer < end; peer++)
    for (size_t at = 0; at < total; at += len) {
      bml_operation send = 0;
      unsigned char *room = theirs + peer * total + at;
      if (receives) MUST(bml_irecv(endpoint, peer, 1, 0, 0, room, len, 0, NULL));
      if (sends) MUST(bml_isend(endpoint, peer, 1, 0, 0, mine + at, len, 0, &send));
      started += (send != 0) + receives;
    }
  while (started--) {
    bml_completion done = BML_INIT(bml_completion);
    MUST(bml_wait(endpoint, BML_FOREVER, &done));
    MUST(done.result);
  }
  for (uint32_t peer = first; peer < end; peer++) {
    MUST(bml_flush(endpoint, peer));
    fill(mine, total, peer);
    if (receives && memcmp(mine, theirs + peer * total, total)) fail("the bytes are wrong");
  }
  free(mine);
  free(theirs);
}

static void ask(uint32_t peer) {
  uint32_t answer;
  MUST(bml_send(endpoint, peer, 2, &rank, sizeof rank));
  MUST(bml_recv(endpoint, peer, 3, &answer, sizeof answer, NULL));
  if (answer != peer) fail("the answer is wrong");
}

static uint32_t answer(bml_peer source) {
  uint32_t asker;
  MUST(bml_recv(endpoint, source, 2, &asker, sizeof asker, NULL));
  MUST(bml_send(endpoint, asker, 3, &rank, sizeof rank));
  return asker;
}

/* Each rank asks all the higher ones, and the pauses let their standbys connect. */
static void meet(void) {
  for (uint32_t asker = 0; asker < rank; asker++) answer(BML_ANY_PEER);
  for (uint32_t peer = rank + 1; peer < ranks; peer++) {
    ask(peer);
    usleep(70000);
  }
}

static void await_rails(uint32_t peer) {
  bml_rail_info rail = BML_INIT(bml_rail_info);
  for (size_t index = 0; bml_rail_at(endpoint, peer, index, &rail) == BML_OK;)
    if (rail.state == BML_RAIL_ACTIVE || rail.state == BML_RAIL_STANDBY) index++;
    else usleep(10000);
}

static void talk_twice(int forks) {
  if (rank == 0) answer(1);
  else ask(0);
  await_rails(!rank);
  /* With nothing unread, the kernel closes a killed process's sockets in good order. */
  usleep(100000);
  if (rank == 1 && forks && fork() == 0) {
    sleep(100);
    _exit(0);
  }
  announce();
  await_file("go");
  if (rank == 0) ask(1);
  else answer(0);
}

static void talk_late(const char *transport) {
  if (rank == 1 && transport) MUST(bml_suspend(endpoint, transport));
  announce();
  await_file(rank == 1 && transport ? "resume" : "go");
  if (rank == 1 && transport) MUST(bml_resume(endpoint, transport));
  if (rank == 0) ask(1);
  else answer(0);
}

static void swap_card(const char *mode, unsigned char *card) {
  FILE *file = fopen("card", mode);
  if (!file) fail("card");
  size_t len = *mode == 'w' ? fwrite(card, BML_CARD_LEN, 1, file) : fread(card, BML_CARD_LEN, 1, file);
  if (fclose(file) || len != 1) fail("card");
}

static void host(void) {
  unsigned char card[BML_CARD_LEN];
  MUST(bml_endpoint_card(endpoint, card, sizeof card));
  swap_card("w", card);
  announce();
  MUST(bml_recv(endpoint, BML_ANY_PEER, 2, NULL, 0, NULL));
}

static int guest(void) {
  unsigned char card[BML_CARD_LEN];
  bml_endpoint *lone;
  bml_peer peer;
  swap_card("r", card);
  MUST(bml_endpoint_open(NULL, &lone));
  MUST(bml_add_peer(lone, card, sizeof card, &peer));
  MUST(bml_send(lone, peer, 2, NULL, 0));
  MUST(bml_endpoint_free(lone));
  return 0;
}

static void report(double seconds) {
  bml_event event = BML_INIT(bml_event);
  bml_rail_info rail = BML_INIT(bml_rail_info);
  int faults = 0;
  while (bml_next_event(endpoint, &event) == BML_OK)
    faults += event.kind == BML_EVENT_FAILOVER || event.kind == BML_EVENT_RAIL_DOWN;
  printf("{\"seconds\": %.2f, \"faults\": %d, \"rails\": [", seconds, faults);
  const char *comma = "";
  for (uint32_t peer = 0; peer < ranks; peer++)
    for (size_t index = 0; bml_rail_at(endpoint, peer, index, &rail) == BML_OK; index++) {
      if (rail.bytes_sent + rail.bytes_received == 0) continue;
      printf("%s{\"name\": \"%s\", \"sent\": %" PRIu64 ", \"received\": %" PRIu64 "}", comma,
             rail.local, rail.bytes_sent, rail.bytes_received);
      comma = ", ";
    }
  printf("]}\n");
  fflush(stdout);
}

int main(int argc, char **argv) {
  const char *what = argc > 1 ? argv[1] : "", *option = argc > 2 ? argv[2] : NULL;
  if (!strcmp(what, "listen")) {
    bml_endpoint *lone;
    MUST(bml_endpoint_open(NULL, &lone));
    for (;;) pause();
  }
  if (!strcmp(what, "guest")) return guest();
  bml_job *job;
  bml_job_info info = BML_INIT(bml_job_info);
  MUST(bml_job_init(NULL, &job));
  MUST(bml_job_describe(job, &info));
  endpoint = bml_job_endpoint(job), rank = info.rank, ranks = info.ranks;

  double began = now();
  if (argc == 4 && (!strcmp(what, "gather") || !strcmp(what, "swap"))) {
    announce();
    await_file("go");
    began = now();
    transfer(atol(argv[2]), atol(argv[3]), !strcmp(what, "swap"));
  } else if (!strcmp(what, "meet")) meet();
  else if (!strcmp(what, "wait")) talk_twice(option != NULL);
  else if (!strcmp(what, "late")) talk_late(option);
  else if (!strcmp(what, "host")) host();
  else if (!strcmp(what, "leave")) {
    if (rank == 0) talk_late(NULL);
  } else fail("unknown arguments");
  report(now() - began);
  /* A script can mend the network first, or keep every connection open until all ranks are done. */
  while (access("stay", F_OK) == 0) usleep(10000);
  MUST(bml_job_free(job));
  return 0;
}

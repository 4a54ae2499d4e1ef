// What ordinary programs do around bml, as ranks of a job. The first argument names a habit, and
// the second is its number. Each prints what it saw as JSON.

#define _GNU_SOURCE
#include <bml.h>
#include <errno.h>
#include <fcntl.h>
#include <fenv.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define MUST(call) must((call) >= 0, #call)

#ifdef THREAD_LOCAL
_Thread_local char work_array[THREAD_LOCAL] = {1};
#endif

static bml_job *job;
static const bml_endpoint *ep;
static uint32_t rank;
static long number;
static char large[4 << 20];

static void must(int holds, const char *what) {
  if (holds) return;
  fprintf(stderr, "%s failed: %s\n", what, bml_last_error());
  exit(9);
}

static double seconds(clockid_t clock) {
  struct timespec now;
  clock_gettime(clock, &now);
  return now.tv_sec + now.tv_nsec / 1e9;
}

static int receive(bml_peer source, uint64_t tag, int timeout_ms) {
  return bml_recv_with(ep, source, tag, 0, 0, large, sizeof large, timeout_ms, NULL);
}

static void meet(void) {
  MUST(bml_job_barrier(job));
  MUST(bml_flush(ep, BML_ANY_PEER));
}

static void finish(void) {
  MUST(bml_job_barrier(job));
  MUST(bml_job_free(job));
}

// While a file `hold.NAME` exists, makes `rankN.NAME` and waits without calling bml.
static void step(const char *name) {
  char hold[64], own[64];
  snprintf(hold, sizeof hold, "hold.%s", name);
  snprintf(own, sizeof own, "rank%u.%s", rank, name);
  if (!access(hold, F_OK)) close(creat(own, 0600));
  while (!access(hold, F_OK)) usleep(20000);
}

// --- Ways to end ---

static void send_results(void) {
  for (long n = 0; n < number; n++) MUST(bml_send(ep, 1, 1, &n, sizeof n));
}

// Rank 1 takes what comes until rank 0 has ended.
static int collects(void) {
  long got = 0;
  if (rank == 0) return 0;
  step("receive");
  int end;
  while ((end = receive(0, 1, BML_FOREVER)) == BML_OK) must(*(long *)large == got++, "the order");
  printf("{\"received\": %ld, \"end\": %d}\n", got, end);
  return 1;
}

static void by_return(void) {
  if (!collects()) step("send"), send_results();
}

static void by_exit(void) { by_return(), exit(0); }
static void by_quick_exit(void) { by_return(), quick_exit(0); }
static void by_failure(void) { meet(), by_return(), exit(rank == 0 ? 3 : 0); }

// Nothing of bml's runs after the last send. Rank 1 leaves as abruptly, once it has them all.
static void by_bare_exit(void) {
  long got = 0;
  meet(), step("send");
  if (rank == 0) send_results(), _exit(0);
  step("receive");
  while (got < number && receive(0, 1, BML_FOREVER) == BML_OK) must(*(long *)large == got++, "the order");
  printf("{\"received\": %ld}\n", got);
  _exit(0);
}

static void *exit_soon(void *unused) {
  usleep(100000), send_results(), exit(0);
  return unused;
}

// The main thread is inside a receive, and would report its failure.
static void by_another_thread(void) {
  pthread_t thread;
  if (collects()) return;
  pthread_create(&thread, NULL, exit_soon, NULL);
  MUST(receive(1, 2, BML_FOREVER));
}

static void by_the_last_thread(void) {
  if (!collects()) send_results(), pthread_exit(NULL);
}

static void *listen_in_turns(void *unused) {
  for (;; pthread_testcancel()) receive(1, 2, 300);
  return unused;
}

// The thread has a small stack, too.
static void after_cancelling_a_thread(void) {
  pthread_t thread;
  pthread_attr_t small;
  if (collects()) return;
  pthread_attr_init(&small), pthread_attr_setstacksize(&small, 64 << 10);
  pthread_create(&thread, &small, listen_in_turns, NULL);
  usleep(150000);
  pthread_cancel(thread), pthread_join(thread, NULL);
  send_results();
}

static void exit_now(int signal) {
  if (signal == SIGUSR2) MUST(bml_endpoint_close(ep));
  exit(0);
}

// The script sends the signal while rank 0 is asleep in a receive.
static void by_signal_handler(void) {
  if (collects()) return;
  signal(SIGUSR1, exit_now), signal(SIGUSR2, exit_now);
  send_results();
  close(creat("rank0.asleep", 0600));
  MUST(receive(1, 2, BML_FOREVER));
}

static int uses_bml_at_exit;

// It is registered before bml starts, and so runs after any `atexit` handler of bml's would.
static void early_handler(void) {
  if (uses_bml_at_exit) send_results();
}

static void in_an_exit_handler(void) { uses_bml_at_exit = !collects(); }

static void with_a_send_unfinished(void) {
  char on_the_stack[1 << 20] = "";
  bml_operation operation;
  if (rank == 0) {
    send_results();
    MUST(bml_isend(ep, 1, 1, 0, 0, on_the_stack, sizeof on_the_stack, 0, &operation));
  }
  collects();
}

// Rank 1 closes without receiving, and rank 0 never looks at the send's completion.
static void with_a_failure_unseen(void) {
  bml_operation operation;
  if (rank == 0) MUST(bml_isend(ep, 1, 1, 0, 0, large, sizeof large, 0, &operation));
  MUST(bml_job_barrier(job));
  if (rank == 0) receive(1, 2, BML_FOREVER), sleep(2);
}

// --- Losses, deaths and forks ---

// The script freezes rank 1 before the send, and kills it before the flushes.
static void flush_twice(void) {
  meet();
  step("send");
  if (rank == 1) pause();
  MUST(bml_send(ep, 1, 1, "commit", 6));
  step("flush");
  int first = bml_flush(ep, 1), second = bml_flush(ep, 1);
  printf("[%d, %d, %d]\n", first, second, bml_endpoint_close(ep));
}

static void child_calls(void) {
  int status = 0;
  meet();
  if (rank == 0 && !fork()) {
    bml_completion done = BML_INIT(bml_completion);
    bml_endpoint *own;
    alarm(20);
    printf("[%d, %d, %d, %d, %d]\n", bml_send(ep, 1, 1, "child", 6), receive(1, 1, BML_FOREVER),
           bml_wait(ep, BML_FOREVER, &done), bml_flush(ep, 1), bml_job_barrier(job));
    MUST(bml_endpoint_open(NULL, &own));
    exit(0);
  }
  if (rank == 0) {
    must(wait(&status) > 0 && status == 0, "the child");
    MUST(bml_send(ep, 1, 1, "parent", 7));
  } else {
    MUST(receive(0, 1, BML_FOREVER));
    printf("\"%s\"\n", large);
  }
  finish();
}

// Rank 0 waits for anyone, for `number` milliseconds. The script ends the others, or lets them close.
static void wait_for_anyone(void) {
  char card[BML_CARD_LEN];
  if (getenv("MEET")) meet();
  if (getenv("GIVE_CARD")) MUST(bml_endpoint_card(ep, card, sizeof card));
  step("wait");
  if (rank > 0) exit(bml_job_free(job) < 0);
  int first = receive(BML_ANY_PEER, 1, number);
  printf("[%d, %d]\n", first, receive(BML_ANY_PEER, 1, 0));
}

// Rank 0 only peeks, at rank 1 or, with a number, at anyone.
static void peek_until_it_fails(void) {
  bml_message message = BML_INIT(bml_message);
  int result;
  step("wait");
  while ((result = bml_peek(ep, number ? BML_ANY_PEER : 1, 1, 0, 0, &message)) == BML_AGAIN) usleep(1000);
  printf("%d\n", result);
}

// Rank 0 has a receive from anyone posted, and prints the first event about a peer.
static void watch_events(void) {
  bml_event event = BML_INIT(bml_event);
  char card[BML_CARD_LEN];
  meet();
  MUST(bml_endpoint_card(ep, card, sizeof card));
  if (rank == 0) MUST(bml_irecv(ep, BML_ANY_PEER, 1, 0, 0, NULL, 0, 0, NULL));
  step("wait");
  if (rank > 0) pause();
  while (bml_next_event(ep, &event) != BML_OK || event.kind < BML_EVENT_PEER_FAILED) usleep(10000);
  printf("{\"kind\": %u, \"peer\": %u}\n", event.kind, event.peer);
}

static void both_send_first(void) { MUST(bml_send(ep, 1 - rank, 42, large, 70000)); }

// A large send stays unreceived while 2^32 small ones pass it, and another follows.
static void long_run(void) {
  const long passing = (1L << 32) - 1;
  double flushed = 0, asked;
  bml_operation operation;
  if (rank == 0) {
    MUST(bml_isend(ep, 1, 5, 0, 0, memset(large, 5, 1 << 20), 1 << 20, 1, &operation));
    for (long n = 0; n < passing; n++) MUST(bml_send(ep, 1, 1, NULL, 0));
    MUST(bml_isend(ep, 1, 6, 0, 0, memset(large + (1 << 20), 6, 1 << 20), 1 << 20, 2, &operation));
    MUST(bml_flush(ep, 1));
    flushed = seconds(CLOCK_MONOTONIC);
    MUST(bml_send(ep, 1, 2, &flushed, sizeof flushed));
  } else {
    for (long n = 0; n < passing; n++) MUST(bml_recv(ep, 0, 1, NULL, 0, NULL));
    for (int tag = 6; tag >= 5; tag--) {
      sleep(2);
      asked = seconds(CLOCK_MONOTONIC);
      MUST(receive(0, tag, 10000));
      must(large[0] == tag && large[(1 << 20) - 1] == tag, "the large message");
    }
    MUST(bml_recv(ep, 0, 2, &flushed, sizeof flushed, NULL));
    printf("{\"flushed_early\": %s}\n", flushed < asked ? "true" : "false");
  }
  finish();
}

// --- Peers that come and go ---

enum { EARLY_CLIENTS = 200 };

static long resident_bytes(void) {
  long pages;
  FILE *sizes = fopen("/proc/self/statm", "r");
  must(sizes && fscanf(sizes, "%*s %ld", &pages) == 1, "reading statm");
  fclose(sizes);
  return pages * sysconf(_SC_PAGESIZE);
}

static void come_and_go(const char *card) {
  bml_endpoint *client;
  bml_peer server;
  MUST(bml_endpoint_open(NULL, &client));
  MUST(bml_add_peer(client, card, BML_CARD_LEN, &server));
  MUST(bml_send(client, server, 3, NULL, 0));
  MUST(bml_recv(client, server, 3, NULL, 0, NULL));
  MUST(bml_endpoint_free(client));
}

// While each client waits for its answer, the numbers of the last few must lead nowhere.
static void serve_clients(void) {
  long total = EARLY_CLIENTS + number, before = 0, reused = 0, working = 0;
  bml_peer *seen = calloc(total, sizeof *seen);
  for (long n = 0; n < total; n++) {
    bml_message message = BML_INIT(bml_message);
    if (n == EARLY_CLIENTS) before = resident_bytes();
    MUST(bml_recv(ep, BML_ANY_PEER, 3, NULL, 0, &message));
    seen[n] = message.peer;
    for (long old = 0; old < n; old++) reused += seen[old] == message.peer;
    for (long old = n < 4 ? 0 : n - 4; old < n; old++) working += bml_send(ep, seen[old], 4, NULL, 0) >= 0;
    MUST(bml_send(ep, message.peer, 3, NULL, 0));
    MUST(bml_remove_peer(ep, message.peer));
    // Events that nobody takes would be kept too, up to their own limit.
    for (bml_event event = BML_INIT(bml_event); bml_next_event(ep, &event) == BML_OK;) {}
  }
  printf("{\"bytes_a_client\": %ld, \"numbers_reused\": %ld, \"old_numbers_working\": %ld}\n",
         (resident_bytes() - before) / number, reused, working);
  free(seen);
}

// Rank 1 serves clients that rank 0 opens one after another. The early ones fill its pools.
static void churn(void) {
  char card[BML_CARD_LEN];
  if (rank == 0) {
    MUST(bml_recv(ep, 1, 1, card, sizeof card, NULL));
    for (long n = 0; n < EARLY_CLIENTS + number; n++) come_and_go(card);
  } else {
    MUST(bml_endpoint_card(ep, card, sizeof card));
    MUST(bml_send(ep, 0, 1, card, sizeof card));
    serve_clients();
  }
  finish();
}

// --- What bml shares with the program ---

static void *blocked(void *unused) {
  receive(1, 9, 3000);
  return unused;
}

// An event loop beside a blocked thread, with no traffic.
static void idle(void) {
  struct pollfd watched = {.events = POLLIN};
  bml_completion done = BML_INIT(bml_completion);
  pthread_t thread;
  int timeout, rounds = 0;
  meet();
  if (rank == 0) {
    MUST(bml_descriptor(ep, &watched.fd));
    pthread_create(&thread, NULL, blocked, NULL);
    for (double end = seconds(CLOCK_MONOTONIC) + 2; seconds(CLOCK_MONOTONIC) < end; rounds++) {
      while (bml_poll(ep, &done) == BML_OK) {}
      MUST(bml_prepare_wait(ep, &timeout));
      poll(&watched, 1, timeout < 0 || timeout > 200 ? 200 : timeout);
    }
    pthread_join(thread, NULL);
    printf("{\"rounds\": %d}\n", rounds);
  }
  finish();
}

// Large and small messages both ways, with pauses in which bml's own thread works.
static void exchange(void) {
  static char out[sizeof large];
  bml_completion done = BML_INIT(bml_completion);
  bml_operation operation;
  for (long round = 0; round < number; round++) {
    size_t len = round % 2 ? sizeof out : 8;
    MUST(bml_isend(ep, 1 - rank, 1, 0, 0, memset(out, round, len), len, 0, &operation));
    usleep(20000);
    if (getenv("CHATTER")) dprintf(0, "text\n"), dprintf(1, "text\n"), dprintf(2, "text\n");
    errno = EDOM;
    MUST(receive(1 - rank, 1, BML_FOREVER));
    if (operation) MUST(bml_wait(ep, BML_FOREVER, &done));
    must(!memcmp(large, out, len), "the message");
    must(errno == EDOM || getenv("IGNORE_ERRNO"), "keeping errno");
  }
}

static void leave_all_as_it_was(void) {
  sigset_t mask;
  struct sigaction action;
  exchange();
  bml_peer_info peer = BML_INIT(bml_peer_info);
  MUST(bml_peer_describe(ep, 1 - rank, &peer));
  int standard = 0, handled = 0;
  for (int descriptor = 0; descriptor < 3; descriptor++) standard += fcntl(descriptor, F_GETFD) >= 0;
  for (int signal = 1; signal < 32; signal++)
    handled += !sigaction(signal, NULL, &action) && action.sa_handler != SIG_DFL;
  pthread_sigmask(SIG_BLOCK, NULL, &mask);
  finish();
  char name[32];
  snprintf(name, sizeof name, "rank%u.json", rank);
  fprintf(fopen(name, "w"),
          "{\"standard\": %d, \"handled\": %d, \"blocks\": %d, \"exceptions\": %d, \"failovers\": %d}\n",
          standard, handled, !sigisemptyset(&mask), fetestexcept(FE_ALL_EXCEPT), (int)peer.failovers);
}

#define HABIT(name) {#name, name}

int main(int argc, char **argv) {
  const struct {
    const char *name;
    void (*run)(void);
  } habits[] = {
      HABIT(by_return), HABIT(by_exit), HABIT(by_quick_exit), HABIT(by_failure), HABIT(by_another_thread),
      HABIT(by_signal_handler), HABIT(in_an_exit_handler), HABIT(with_a_send_unfinished), HABIT(flush_twice),
      HABIT(child_calls), HABIT(wait_for_anyone), HABIT(peek_until_it_fails), HABIT(watch_events),
      HABIT(by_the_last_thread), HABIT(after_cancelling_a_thread), HABIT(with_a_failure_unseen),
      HABIT(both_send_first), HABIT(long_run), HABIT(idle), HABIT(leave_all_as_it_was),
      HABIT(by_bare_exit), HABIT(churn),
  };
  bml_job_info info = BML_INIT(bml_job_info);
  number = argc > 2 ? atol(argv[2]) : 0;
  setvbuf(stdout, NULL, _IOLBF, 0);
  atexit(early_handler);
  for (int each = 1; each < 32; each++) signal(each, SIG_DFL);
  if (getenv("CHATTER")) close(0), close(1), close(2);
  if (getenv("TRAP")) feenableexcept(FE_ALL_EXCEPT);
  MUST(bml_job_init(NULL, &job));
  MUST(bml_job_describe(job, &info));
  ep = bml_job_endpoint(job), rank = info.rank;
  for (size_t at = 0; argc > 1 && at < sizeof habits / sizeof *habits; at++)
    if (!strcmp(argv[1], habits[at].name)) return habits[at].run(), 0;
  return 2;
}

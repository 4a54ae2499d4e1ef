// Puts, gets and atomics from C, over the one transport that BML_MCA_btl names. The argument names a
// scenario. Both endpoints are in this process, unless the scenario forks.

#define _GNU_SOURCE
#include <bml.h>
#include <fenv.h>
#include <math.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(condition) check(condition, #condition, __LINE__)
#define OK(call) CHECK((call) == BML_OK)
#define FAILS(call, code, text) CHECK((call) == (code) && strstr(bml_last_error(), text))
#define REFUSED(call, text) FAILS(call, BML_ERR_ARGUMENT, text)
#define COUNT(array) (sizeof(array) / sizeof *(array))

enum { LONG = 1 << 20, BOTH = BML_RIGHT_READ | BML_RIGHT_WRITE };

static bml_endpoint *origin, *owner;
static bml_peer peer;
static const uint64_t one = 1;

static void check(int holds, const char *condition, int line) {
  if (holds) return;
  fprintf(stderr, "one_sided.c:%d: %s (latest error: %s)\n", line, condition, bml_last_error());
  _exit(1);
}

static int is_over(const char *transport) { return !strcmp(getenv("BML_MCA_btl"), transport); }

static void open_pair(const bml_params *owners) {
  char card[BML_CARD_LEN];
  OK(bml_endpoint_open(owners, &owner));
  origin = owner;
  if (!is_over("self")) OK(bml_endpoint_open(NULL, &origin));
  OK(bml_endpoint_card(owner, card, sizeof card));
  OK(bml_add_peer(origin, card, sizeof card, &peer));
}

static void expect_carried(void) {
  bml_rail_info rail = BML_INIT(bml_rail_info);
  if (is_over("self")) return;
  OK(bml_rail_at(origin, peer, 0, &rail));
  CHECK(is_over(rail.transport) && rail.bytes_sent + rail.bytes_received > 0);
}

// The owner goes first, since it may have no progress thread to answer a goodbye.
static void close_pair(void) {
  bml_event event = BML_INIT(bml_event);
  expect_carried();
  CHECK(bml_next_event(origin, &event) == BML_AGAIN);
  OK(bml_endpoint_free(owner));
  if (origin != owner) OK(bml_endpoint_free(origin));
}

static bml_key expose(void *memory, size_t len, uint32_t rights) {
  bml_key key;
  OK(bml_expose(owner, memory, len, rights, &key));
  return key;
}

static bml_result completion_of(uint64_t token) {
  bml_completion done = BML_INIT(bml_completion);
  OK(bml_wait(origin, BML_FOREVER, &done));
  CHECK(done.token == token && (done.result == BML_OK || done.peer == peer));
  return done.result;
}

static bml_result add_one(bml_key key, uint64_t offset, uint64_t *old) {
  return bml_atomic(origin, peer, key, offset, BML_OP_ADD, BML_TYPE_UINT64, 1, &one, old);
}

static int all_are(const char *bytes, size_t len, char value) {
  return bytes[0] == value && memcmp(bytes, bytes + 1, len - 1) == 0;
}

// --- Every call ---

// Each buffer is allocated to its length, so that valgrind sees a byte too many.
static void puts_and_gets(void) {
  const size_t lengths[] = {1, 4097, 70001, LONG + 1};
  for (size_t n = 0; n < COUNT(lengths); n++) {
    size_t len = lengths[n];
    char *memory = calloc(1, len + 3), *from = malloc(len), *into = malloc(len);
    bml_key key = expose(memory, len + 3, BOTH);
    for (size_t at = 0; at < len; at++) from[at] = (char)(at % 251 + 1);
    OK(bml_put(origin, peer, key, 3, from, len));
    CHECK(all_are(memory, 3, 0) && !memcmp(memory + 3, from, len));
    OK(bml_get(origin, peer, key, 3, into, len));
    CHECK(!memcmp(into, from, len));

    OK(bml_iput(origin, peer, key, 0, from, len, 1));
    OK(bml_iget(origin, peer, key, 0, memset(into, 0, len), len, 2));
    OK(bml_flush(origin, peer));
    CHECK(!memcmp(memory, from, len) && !memcmp(into, from, len));
    OK(completion_of(1));
    OK(completion_of(2));
    OK(bml_put(origin, peer, key, len + 3, NULL, 0));
    OK(bml_get(origin, peer, key, 0, NULL, 0));
    OK(bml_revoke(owner, key));
    free(memory), free(from), free(into);
  }
}

// Each operation on four elements, in each of its forms, against C's own arithmetic.
#define EACH_FORM(type, op, result)                                                                 \
  for (int form = 0; form < 4; form++) {                                                            \
    void *into = form & 1 || op == BML_OP_LOAD ? memset(old, 0xff, sizeof old) : NULL;              \
    memcpy(cells, before, sizeof cells);                                                            \
    if (form & 2) OK(bml_iatomic(origin, peer, key, 0, op, datatype, 4, operands, into, op));       \
    OK(form & 2 ? completion_of(op) : bml_atomic(origin, peer, key, 0, op, datatype, 4, operands, into)); \
    CHECK(!into || !memcmp(old, before, sizeof old));                                               \
    for (int at = 0; at < 4; at++) {                                                                \
      type a = before[at], b = operands[at];                                                        \
      (void)a, (void)b, CHECK(cells[at] == (type)(result));                                         \
    }                                                                                               \
  }

#define BITWISE(type)                                                                               \
  EACH_FORM(type, BML_OP_AND, a & b)                                                                \
  EACH_FORM(type, BML_OP_OR, a | b)                                                                 \
  EACH_FORM(type, BML_OP_XOR, a ^ b)

#define NOT_BITWISE(type)                                                                           \
  for (bml_atomic_op op = BML_OP_AND; op <= BML_OP_XOR; op++)                                       \
    REFUSED(bml_atomic(origin, peer, key, 0, op, datatype, 4, operands, old), "no bitwise");

#define EACH_OPERATION(type, constant, MORE)                                                        \
  do {                                                                                              \
    const type before[] = {6, (type)-3, 0, 0}, operands[] = {3, 5, (type)-7, 0};                    \
    type cells[4], old[4], expected[] = {6, 3, 0, 1};                                               \
    bml_datatype datatype = constant;                                                               \
    bml_key key = expose(cells, sizeof cells, BOTH);                                                \
    EACH_FORM(type, BML_OP_LOAD, a)                                                                 \
    EACH_FORM(type, BML_OP_SWAP, b)                                                                 \
    EACH_FORM(type, BML_OP_ADD, a + b)                                                              \
    EACH_FORM(type, BML_OP_MULTIPLY, a * b)                                                         \
    EACH_FORM(type, BML_OP_MIN, b < a ? b : a)                                                      \
    EACH_FORM(type, BML_OP_MAX, b > a ? b : a)                                                      \
    EACH_FORM(type, BML_OP_LOGICAL_AND, a && b)                                                     \
    EACH_FORM(type, BML_OP_LOGICAL_OR, a || b)                                                      \
    EACH_FORM(type, BML_OP_LOGICAL_XOR, !a != !b)                                                   \
    MORE(type)                                                                                      \
    memcpy(cells, before, sizeof cells);                                                            \
    OK(bml_compare_swap(origin, peer, key, 0, datatype, 4, expected, operands, expected));          \
    CHECK(!memcmp(expected, before, sizeof before));                                                \
    CHECK(!memcmp(cells, (type[]){3, (type)-3, (type)-7, 0}, sizeof cells));                        \
    OK(bml_icompare_swap(origin, peer, key, 0, datatype, 1, operands, before, old, 1));             \
    OK(completion_of(1));                                                                           \
    CHECK(old[0] == 3 && cells[0] == 6);                                                            \
    OK(bml_compare_swap(origin, peer, key, 3 * sizeof(type), datatype, 1, before + 3, before, NULL)); \
    CHECK(cells[3] == 6);                                                                           \
    OK(bml_revoke(owner, key));                                                                     \
  } while (0)

static void atomics(void) {
  EACH_OPERATION(uint32_t, BML_TYPE_UINT32, BITWISE);
  EACH_OPERATION(int32_t, BML_TYPE_INT32, BITWISE);
  EACH_OPERATION(uint64_t, BML_TYPE_UINT64, BITWISE);
  EACH_OPERATION(int64_t, BML_TYPE_INT64, BITWISE);
  EACH_OPERATION(float, BML_TYPE_FLOAT, NOT_BITWISE);
  EACH_OPERATION(double, BML_TYPE_DOUBLE, NOT_BITWISE);
}

static void the_longest_atomic(void) {
  enum { MOST = BML_MAX_ATOMIC_LEN / sizeof(uint32_t) };
  static uint32_t cells[MOST + 1], values[MOST + 1], old[MOST];
  bml_key key = expose(cells, sizeof cells, BOTH);
  for (uint32_t at = 0; at < MOST; at++) cells[at] = at, values[at] = 2 * at;
  OK(bml_iatomic(origin, peer, key, 0, BML_OP_ADD, BML_TYPE_UINT32, MOST, values, old, 1));
  memset(values, 0, sizeof values);
  OK(completion_of(1));
  OK(bml_compare_swap(origin, peer, key, 0, BML_TYPE_UINT32, MOST, values, values, values));
  for (uint32_t at = 0; at < MOST; at++) CHECK(old[at] == at && values[at] == 3 * at);
  REFUSED(bml_atomic(origin, peer, key, 0, BML_OP_ADD, BML_TYPE_UINT32, MOST + 1, values, NULL), "16384");
  OK(bml_atomic(origin, peer, key, 0, BML_OP_ADD, BML_TYPE_UINT32, 0, NULL, NULL));
  OK(bml_revoke(owner, key));
}

static void refusals(void) {
  uint64_t words[2] = {0}, old = 7;
  bml_key key = expose(words, sizeof words, BOTH), empty = expose(NULL, 0, BOTH);
  bml_key readable = expose(words, 8, BML_RIGHT_READ), writable = expose(words, 8, BML_RIGHT_WRITE);
  FAILS(bml_put(origin, peer, key ^ 1, 0, &one, 8), BML_ERR_UNKNOWN_KEY, "no region");
  FAILS(bml_put(origin, peer, key, 9, &one, 8), BML_ERR_OUT_OF_RANGE, "8 bytes at offset 9");
  FAILS(bml_get(origin, peer, key, UINT64_MAX, &old, 8), BML_ERR_OUT_OF_RANGE, "not inside");
  FAILS(bml_put(origin, peer, empty, 0, &one, 1), BML_ERR_OUT_OF_RANGE, "not inside");
  FAILS(add_one(key, 4, &old), BML_ERR_MISALIGNED, "multiple");
  FAILS(bml_put(origin, peer, readable, 0, &one, 8), BML_ERR_DENIED, "not exposed for that");
  FAILS(add_one(readable, 0, NULL), BML_ERR_DENIED, "not exposed for that");
  FAILS(bml_get(origin, peer, writable, 0, &old, 8), BML_ERR_DENIED, "not exposed for that");
  FAILS(add_one(writable, 0, &old), BML_ERR_DENIED, "both rights");
  CHECK(words[0] == 0 && words[1] == 0 && old == 7);
  OK(add_one(writable, 0, NULL));
  OK(bml_atomic(origin, peer, readable, 0, BML_OP_LOAD, BML_TYPE_UINT64, 1, NULL, &old));
  CHECK(old == 1);

  OK(bml_iput(origin, peer, key, 9, &one, 8, 1));
  OK(bml_iput(origin, peer, key, 8, &one, 8, 2));
  OK(bml_flush(origin, BML_ANY_PEER));
  FAILS(completion_of(1), BML_ERR_OUT_OF_RANGE, "offset 9");
  CHECK(completion_of(2) == BML_OK && words[1] == 1);

  OK(bml_revoke(owner, key));
  FAILS(add_one(key, 0, NULL), BML_ERR_UNKNOWN_KEY, "revoked");
  REFUSED(bml_revoke(owner, key), "revoked already");
  OK(bml_revoke(owner, empty));
  OK(bml_revoke(owner, readable));
  OK(bml_revoke(owner, writable));
}

static void bad_arguments(void) {
  const bml_datatype type = BML_TYPE_UINT64;
  bml_completion done = BML_INIT(bml_completion);
  uint64_t word = 0, old;
  bml_key key = expose(&word, 8, BOTH), none;
  REFUSED(bml_expose(owner, NULL, 8, BOTH, &none), "`memory` is NULL");
  REFUSED(bml_expose(owner, &word, SIZE_MAX, BOTH, &none), "bytes long");
  REFUSED(bml_expose(owner, &word, 8, 0, &none), "BML_RIGHT_READ");
  REFUSED(bml_expose(owner, &word, 8, 7, &none), "0x7");
  REFUSED(bml_expose(owner, &word, 8, BOTH, NULL), "`key` is NULL");
  if (origin != owner) REFUSED(bml_revoke(origin, key), "no region");
  REFUSED(bml_put(origin, 1000, key, 0, &one, 8), "1000");
  REFUSED(bml_iput(origin, BML_ANY_PEER, key, 0, &one, 8, 0), "");
  REFUSED(bml_put(origin, peer, key, 0, NULL, 8), "`buffer` is NULL");
  REFUSED(bml_iget(origin, peer, key, 0, NULL, 8, 0), "`buffer` is NULL");
  REFUSED(bml_get(origin, peer, key, 0, &old, SIZE_MAX), "bytes long");
  REFUSED(bml_atomic(origin, peer, key, 0, 0, type, 1, &one, NULL), "`op` is 0");
  REFUSED(bml_atomic(origin, peer, key, 0, type, BML_OP_ADD, 1, &one, NULL), "BML_OP_");
  REFUSED(bml_atomic(origin, peer, key, 0, BML_OP_ADD, 0, 1, &one, NULL), "`datatype` is 0");
  REFUSED(bml_atomic(origin, peer, key, 0, BML_OP_ADD, type, SIZE_MAX / 8 + 2, &one, NULL), "`count`");
  REFUSED(bml_iatomic(origin, peer, key, 0, BML_OP_ADD, type, 1, NULL, &old, 0), "`operands` is NULL");
  REFUSED(bml_atomic(origin, peer, key, 0, BML_OP_LOAD, type, 1, NULL, NULL), "`old` is NULL");
  REFUSED(bml_compare_swap(origin, peer, key, 0, type, 1, NULL, &one, &old), "`expected` is NULL");
  REFUSED(bml_icompare_swap(origin, peer, key, 0, type, 1, &one, NULL, &old, 0), "`desired` is NULL");
  OK(bml_flush(origin, peer));
  CHECK(word == 0 && bml_poll(origin, &done) == BML_AGAIN);
  OK(bml_revoke(owner, key));
}

static void exposed_memory_is_not_released(void) {
  static char own[4096];
  void *memory, *other;
  OK(bml_alloc_mem(owner, 8192, &memory));
  OK(bml_alloc_mem(owner, 8192, &other));
  OK(bml_register(owner, own, sizeof own));
  bml_key keys[] = {expose((char *)memory + 8184, 8, BOTH), expose(own, 1, BOTH)};
  REFUSED(bml_free_mem(owner, memory), "bml_revoke");
  REFUSED(bml_deregister(owner, own), "bml_revoke");
  OK(bml_free_mem(owner, other));
  OK(add_one(keys[0], 0, NULL));
  for (int n = 0; n < 2; n++) OK(bml_revoke(owner, keys[n]));
  OK(bml_free_mem(owner, memory));
  OK(bml_deregister(owner, own));
}

// The memory is unmapped at once, so a late touch would crash.
static void revoking_is_a_fence(void) {
  enum { PARTS = 16 };
  static char bytes[PARTS][LONG];
  for (int gets = 0; gets < 2; gets++) {
    char *memory = mmap(NULL, sizeof bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    bml_key key = expose(memory, sizeof bytes, BOTH);
    bml_completion done = BML_INIT(bml_completion);
    for (size_t n = 0; n < PARTS; n++)
      OK(gets ? bml_iget(origin, peer, key, n * LONG, bytes[n], LONG, n)
              : bml_iput(origin, peer, key, n * LONG, bytes[n], LONG, n));
    CHECK(bml_wait(origin, BML_FOREVER, &done) == BML_OK && done.result == BML_OK);
    OK(bml_revoke(owner, key));
    CHECK(mprotect(memory, sizeof bytes, PROT_NONE) == 0);
    for (int n = 1; n < PARTS; n++) {
      OK(bml_wait(origin, BML_FOREVER, &done));
      CHECK(done.result == BML_OK || done.result == BML_ERR_UNKNOWN_KEY);
    }
    FAILS(bml_put(origin, peer, key, 0, bytes, LONG), BML_ERR_UNKNOWN_KEY, "revoked");
    CHECK(munmap(memory, sizeof bytes) == 0);
  }
}

static void closing(void) {
  void *memory;
  OK(bml_alloc_mem(owner, 8, &memory));
  bml_key key = expose(memory, 8, BOTH), left = expose(memory, 8, BOTH);
  OK(bml_iatomic(origin, peer, key, 0, BML_OP_ADD, BML_TYPE_UINT64, 1, &one, NULL, 1));
  expect_carried();
  OK(bml_endpoint_close(origin));
  CHECK(completion_of(1) == BML_OK && *(uint64_t *)memory == 1);
  CHECK(add_one(left, 0, NULL) == BML_ERR_CLOSED);
  OK(bml_endpoint_close(owner));
  CHECK(bml_expose(owner, memory, 8, BOTH, &left) == BML_ERR_CLOSED);
  OK(bml_revoke(owner, key));
  OK(bml_free_mem(owner, memory));
  OK(bml_endpoint_free(owner));
  if (origin != owner) OK(bml_endpoint_free(origin));
}

static void calls(void) {
  open_pair(NULL);
  puts_and_gets();
  atomics();
  the_longest_atomic();
  refusals();
  bad_arguments();
  exposed_memory_is_not_released();
  revoking_is_a_fence();
  closing();
}

// --- The owner's own atomics ---

enum { CELLS = 8 };
static struct {
  _Atomic uint64_t wide[CELLS];
  _Atomic uint32_t narrow[CELLS];
  _Atomic double real[CELLS];
} shared;
static atomic_int finished;

static void *add_locally(void *count) {
  for (; !finished; ++*(uint64_t *)count) {
    for (int at = 0; at < CELLS; at++) {
      shared.wide[at]++;
      shared.narrow[at]++;
      double seen = shared.real[at];
      while (!atomic_compare_exchange_weak(&shared.real[at], &seen, seen + 1)) continue;
    }
  }
  return NULL;
}

// It goes on until the owner's adds have often come between two of the origin's.
static void races(void) {
  uint64_t wide[CELLS], local = 0, remote = 0, old, next = 0;
  uint32_t narrow[CELLS];
  double real[CELLS];
  pthread_t thread;
  for (int at = 0; at < CELLS; at++) wide[at] = narrow[at] = 1, real[at] = 1;
  open_pair(NULL);
  bml_key key = expose(&shared, sizeof shared, BOTH);
  CHECK(pthread_create(&thread, NULL, add_locally, &local) == 0);
  for (int interleaved = 0; interleaved < 50; interleaved += old != next, next = old + 100) {
    OK(bml_atomic(origin, peer, key, 0, BML_OP_LOAD, BML_TYPE_UINT64, 1, NULL, &old));
    for (int n = 0; n < 100; n++, remote++) {
      OK(bml_iatomic(origin, peer, key, 0, BML_OP_ADD, BML_TYPE_UINT64, CELLS, wide, NULL, 0));
      OK(bml_iatomic(origin, peer, key, 8 * CELLS, BML_OP_ADD, BML_TYPE_UINT32, CELLS, narrow, NULL, 0));
      OK(bml_iatomic(origin, peer, key, 12 * CELLS, BML_OP_ADD, BML_TYPE_DOUBLE, CELLS, real, NULL, 0));
    }
    for (int n = 0; n < 300; n++) OK(completion_of(0));
  }
  finished = 1;
  CHECK(pthread_join(thread, NULL) == 0);
  for (int at = 0; at < CELLS; at++) {
    CHECK(shared.wide[at] == local + remote && shared.narrow[at] == (uint32_t)(local + remote));
    CHECK(shared.real[at] == (double)(local + remote));
  }
  close_pair();
}

// --- Floating point ---

static struct {
  double wide[3];
  float narrow[2];
} reals = {{INFINITY, 1, 1e308}, {INFINITY, 1}};

// The sums are invalid, inexact and too large.
static void *add_reals(void *key) {
  const double wide[] = {-INFINITY, 0x1p-60, 1e308};
  const float narrow[] = {-INFINITY, 0x1p-30f};
  OK(bml_atomic(origin, peer, *(bml_key *)key, 0, BML_OP_ADD, BML_TYPE_DOUBLE, 3, wide, NULL));
  OK(bml_atomic(origin, peer, *(bml_key *)key, 24, BML_OP_ADD, BML_TYPE_FLOAT, 2, narrow, NULL));
  // Even a comparison with the NaN would trap.
  OK(bml_atomic(origin, peer, *(bml_key *)key, 0, BML_OP_MIN, BML_TYPE_DOUBLE, 1, wide, NULL));
  OK(bml_send(origin, peer, 0, NULL, 0));
  return NULL;
}

// The owner has no progress thread, so the sums are made in this one, inside its receive.
static void floats(void) {
  const int traps = FE_INVALID | FE_OVERFLOW | FE_INEXACT;
  volatile double tiny = 0x1p-60, zero = 0;
  bml_params *params;
  pthread_t thread;
  OK(bml_params_new(&params));
  OK(bml_params_set(params, "bml_progress_thread", "false"));
  open_pair(params);
  bml_params_free(params);
  bml_key key = expose(&reals, sizeof reals, BML_RIGHT_WRITE);
  CHECK(pthread_create(&thread, NULL, add_reals, &key) == 0);

  CHECK(fesetround(FE_UPWARD) == 0 && feclearexcept(FE_ALL_EXCEPT) == 0);
  zero = 1 / zero;
  // Some processors cannot trap.
  int enabled = feenableexcept(traps) < 0 ? 0 : traps;
  OK(bml_recv(owner, BML_ANY_PEER, 0, NULL, 0, NULL));
  CHECK(fegetexcept() == enabled && fetestexcept(FE_ALL_EXCEPT) == FE_DIVBYZERO);
  fedisableexcept(FE_ALL_EXCEPT);
  CHECK(fegetround() == FE_UPWARD && 1 + tiny > 1);

  CHECK(isnan(reals.wide[0]) && reals.wide[1] == 1 && reals.wide[2] == INFINITY);
  CHECK(isnan(reals.narrow[0]) && reals.narrow[1] == 1);
  CHECK(pthread_join(thread, NULL) == 0);
  close_pair();
}

// --- Processes ---

static void expect_success(pid_t child) {
  int status;
  CHECK(waitpid(child, &status, 0) == child && status == 0);
}

static void forks(void) {
  static char memory[LONG], bytes[LONG];
  static uint64_t word;
  open_pair(NULL);
  bml_key key = expose(memory, LONG, BOTH), counter = expose(&word, 8, BOTH), none;
  OK(add_one(counter, 0, NULL));
  OK(bml_iput(origin, peer, key, 0, memset(bytes, 1, LONG), LONG, 1));
  pid_t child = fork();
  if (child == 0) {
    FAILS(add_one(counter, 0, NULL), BML_ERR_CLOSED, "forked child");
    FAILS(bml_put(origin, peer, key, 0, &one, 8), BML_ERR_CLOSED, "forked child");
    FAILS(bml_iget(origin, peer, key, 0, bytes, 8, 0), BML_ERR_CLOSED, "forked child");
    FAILS(bml_expose(owner, memory, 8, BOTH, &none), BML_ERR_CLOSED, "forked child");
    OK(bml_revoke(owner, key));
    OK(bml_endpoint_free(owner));
    memset(memory, 2, LONG);

    // Its own endpoints know nothing of the parent's keys.
    open_pair(NULL);
    FAILS(add_one(counter, 0, NULL), BML_ERR_UNKNOWN_KEY, "no region");
    OK(add_one(expose(&word, 8, BOTH), 0, NULL));
    CHECK(word == 2);
    exit(0);
  }
  expect_success(child);
  CHECK(completion_of(1) == BML_OK && all_are(memory, LONG, 1) && word == 1);
  OK(bml_put(origin, peer, key, 0, memset(bytes, 3, LONG), LONG));
  CHECK(add_one(counter, 0, NULL) == BML_OK && all_are(memory, LONG, 3) && word == 2);
  close_pair();
}

typedef struct {
  char card[BML_CARD_LEN];
  bml_key key;
} invitation;

// This process has one endpoint, which both owns a region and accesses the other's.
static bml_key meet(int socket, void *memory, size_t len) {
  invitation mine, theirs;
  OK(bml_endpoint_open(NULL, &owner));
  origin = owner;
  OK(bml_endpoint_card(owner, mine.card, BML_CARD_LEN));
  mine.key = expose(memory, len, BOTH);
  CHECK(write(socket, &mine, sizeof mine) == sizeof mine);
  CHECK(read(socket, &theirs, sizeof theirs) == sizeof theirs);
  OK(bml_add_peer(origin, theirs.card, BML_CARD_LEN, &peer));
  return theirs.key;
}

// The child exits while each process has operations queued on the other's region. It has no progress
// thread, so none of them can end first, and it takes its buffers away.
static void exits(void) {
  static struct {
    uint64_t word;
    char bytes[LONG];
  } memory;
  static char bytes[LONG];
  int sockets[2];
  char signal = 0;
  CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets) == 0);
  pid_t child = fork();
  if (child == 0) {
    setenv("BML_MCA_bml_progress_thread", "false", 1);
    bml_key key = meet(sockets[1], &memory, sizeof memory);
    char *own = memset(malloc(2 * LONG), 1, 2 * LONG);
    OK(add_one(key, 0, NULL));
    OK(bml_iget(origin, peer, key, 8, own + LONG, LONG, 0));
    OK(bml_iput(origin, peer, key, 8, own, LONG, 0));
    OK(bml_iatomic(origin, peer, key, 0, BML_OP_ADD, BML_TYPE_UINT64, 1, &one, own + LONG, 0));
    CHECK(write(sockets[1], &signal, 1) == 1 && read(sockets[1], &signal, 1) == 1);
    free(memset(own, 2, 2 * LONG));
    exit(0);
  }
  close(sockets[1]);
  bml_key key = meet(sockets[0], &memory, sizeof memory);
  CHECK(read(sockets[0], &signal, 1) == 1);
  OK(bml_iput(origin, peer, key, 8, bytes, LONG, 1));
  OK(bml_iatomic(origin, peer, key, 0, BML_OP_ADD, BML_TYPE_UINT64, 1, &one, NULL, 2));
  CHECK(write(sockets[0], &signal, 1) == 1);
  expect_success(child);

  bml_completion done = BML_INIT(bml_completion);
  for (int n = 0; n < 2; n++) {
    OK(bml_wait(origin, BML_FOREVER, &done));
    CHECK(done.result == BML_ERR_PEER_CLOSED || done.result == BML_ERR_UNKNOWN_KEY);
  }
  CHECK(memory.word == 1 && all_are(memory.bytes, LONG, 0));
  CHECK(add_one(key, 0, NULL) == BML_ERR_PEER_CLOSED);
  expect_carried();
}

int main(int argc, char **argv) {
  const struct {
    const char *name;
    void (*run)(void);
  } scenarios[] = {{"calls", calls}, {"races", races}, {"floats", floats}, {"forks", forks}, {"exits", exits}};
  for (size_t n = 0; argc == 2 && n < COUNT(scenarios); n++)
    if (!strcmp(argv[1], scenarios[n].name)) return scenarios[n].run(), 0;
  return 2;
}

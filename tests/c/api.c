// Calls every function of the C API, rightly and wrongly. With an argument, lists the transports.
// one_sided.c has the right uses of puts, gets and atomics.

#define _POSIX_C_SOURCE 200809L
#include <bml.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition) check(condition, #condition, __LINE__)
#define OK(call) CHECK((call) == BML_OK)
#define FAILS(call, code, text) CHECK((call) == (code) && strstr(bml_last_error(), text))
#define REFUSED(call, text) FAILS(call, BML_ERR_ARGUMENT, text)
#define NO_ENDPOINT(call) REFUSED(call, "`endpoint` is NULL")

enum { LARGE = 1 << 20 };

static bml_endpoint *a, *b;
static bml_peer to_a, to_b;
static char text[16];

static void check(int holds, const char *condition, int line) {
  if (holds) return;
  fprintf(stderr, "api.c:%d: %s (latest error: %s)\n", line, condition, bml_last_error());
  exit(1);
}

static bml_params *patient_params(void) {
  bml_params *params;
  OK(bml_params_new(&params));
  OK(bml_params_set(params, "btl", "sm,tcp"));
  OK(bml_params_set(params, "bml_suspect_timeout", "60s"));
  OK(bml_params_set(params, "bml_connect_timeout", "60s"));
  OK(bml_params_set(params, "bml_close_timeout", "60s"));
  return params;
}

static bml_peer introduce(const bml_endpoint *endpoint, const bml_endpoint *other) {
  char card[BML_CARD_LEN];
  bml_peer peer;
  OK(bml_endpoint_card(other, card, sizeof card));
  OK(bml_add_peer(endpoint, card, sizeof card, &peer));
  return peer;
}

static void parameters(void) {
  FILE *file = fopen("site.conf", "w");
  CHECK(file && fputs("\nbtl_tcp_eager_limit = 8k\n", file) >= 0 && fclose(file) == 0);
  bml_params *params = patient_params();
  OK(bml_params_tune(params, "site.conf"));
  OK(bml_params_set(params, "mpi_show_mpi_alloc_mem_leaks", "-1"));
  OK(bml_endpoint_open(params, &a));
  OK(bml_endpoint_open(params, &b));
  to_b = introduce(a, b);
  to_a = introduce(b, a);

  bml_endpoint *none = a;
  OK(bml_params_set(params, "bml_peer_timeout", "banana"));
  FAILS(bml_endpoint_open(params, &none), BML_ERR_PARAMETER, "banana");
  CHECK(none == NULL);
  REFUSED(bml_params_set(params, "btl", NULL), "`value` is NULL");
  REFUSED(bml_params_set(params, "\xff", "1"), "UTF-8");
  REFUSED(bml_params_tune(params, NULL), "`path` is NULL");
  bml_params_free(params);

  bml_param_info info = BML_INIT(bml_param_info);
  OK(bml_param_get(a, "btl_tcp_eager_limit", &info));
  CHECK(strcmp(info.value, "8192") == 0 && strstr(info.source, "site.conf:2") && info.help[0]);
  FAILS(bml_param_get(a, "btl_tcp_eager_limt", &info), BML_ERR_PARAMETER, "btl_tcp_eager_limit");
  int found = 0;
  for (size_t index = 0; bml_param_at(a, index, &info) == BML_OK; index++)
    found += strcmp(info.name, "bml_inject") == 0;
  CHECK(found == 1 && bml_param_at(a, SIZE_MAX, &info) == BML_END);
}

static void messages(void) {
  bml_message message = BML_INIT(bml_message);
  OK(bml_send_with(a, to_b, 0, 0, BML_UNTAGGED, NULL, 0));
  OK(bml_send_with(a, to_b, 0x1f, 99, BML_HAS_DATA, "hello", 6));
  OK(bml_recv_with(b, BML_ANY_PEER, 0x10, 0xf, 0, text, sizeof text, BML_FOREVER, &message));
  CHECK(message.peer == to_a && message.tag == 0x1f && message.len == 6 && !strcmp(text, "hello"));
  CHECK(message.flags == BML_HAS_DATA && message.data == 99);
  FAILS(bml_recv_with(b, to_a, 0, 0, 0, NULL, 0, 1, NULL), BML_ERR_TIMED_OUT, "deadline");
  OK(bml_recv_with(b, to_a, 0, 0, BML_UNTAGGED, NULL, 0, BML_FOREVER, NULL));

  for (int copy = 0; copy < 4; copy++) OK(bml_send(a, to_b, 2, "world", 6));
  OK(bml_flush(a, to_b));
  OK(bml_flush(a, BML_ANY_PEER));
  CHECK(bml_peek(b, to_a, 3, 0, 0, &message) == BML_AGAIN);
  OK(bml_peek(b, to_a, 2, 0, 0, &message));
  message.len = 0;
  FAILS(bml_recv(b, to_a, 2, text, 2, &message), BML_ERR_TRUNCATED, "6 bytes");
  CHECK(message.len == 6 && !strcmp(text, "wollo"));

  bml_claim claims[4];
  for (int n = 0; n < 3; n++) OK(bml_claim_message(b, to_a, 2, 0, 0, &message, &claims[n]));
  CHECK(bml_claim_message(b, to_a, 2, 0, 0, &message, &claims[3]) == BML_AGAIN);
  OK(bml_recv_claimed(b, claims[0], text, sizeof text));
  CHECK(!strcmp(text, "world"));
  REFUSED(bml_recv_claimed(b, claims[0], text, sizeof text), "used already");
  OK(bml_discard(b, claims[1]));
  bml_completion done = BML_INIT(bml_completion);
  OK(bml_irecv_claimed(b, claims[2], text, 3, 5));
  OK(bml_wait(b, BML_FOREVER, &done));
  CHECK(done.token == 5 && done.result == BML_ERR_TRUNCATED && done.len == 6);
}

static void deadlines(void) {
  static char large[LARGE];
  bml_message message = BML_INIT(bml_message);
  FAILS(bml_send_within(a, to_b, 6, 0, 0, large, LARGE, 1), BML_ERR_TIMED_OUT, "withdrawn");
  OK(bml_flush_within(a, to_b, BML_FOREVER));
  OK(bml_send_within(a, to_b, 6, 0, 0, "again", 6, BML_FOREVER));
  OK(bml_flush_within(a, BML_ANY_PEER, 60000));
  OK(bml_recv_within(b, to_a, 6, 0, 0, text, sizeof text, 60000, &message));
  CHECK(message.len == 6 && !strcmp(text, "again"));
  FAILS(bml_recv_within(b, to_a, 6, 0, 0, large, LARGE, 1, NULL), BML_ERR_TIMED_OUT, "deadline");
}

// A claim belongs to one endpoint, and outlasts a refusal.
static void claims_stand(void) {
  bml_params *params = patient_params();
  bml_endpoint *full;
  bml_message message = BML_INIT(bml_message);
  bml_completion done = BML_INIT(bml_completion);
  bml_operation filler;
  bml_claim claim;
  OK(bml_params_set(params, "bml_max_operations", "1"));
  OK(bml_endpoint_open(params, &full));
  bml_params_free(params);
  bml_peer own = introduce(full, full);
  OK(bml_send(full, own, 1, "kept", 5));
  OK(bml_claim_message(full, own, 1, 0, 0, &message, &claim));
  REFUSED(bml_recv_claimed(b, claim, text, sizeof text), "unknown to this endpoint");
  OK(bml_irecv(full, own, 2, 0, 0, NULL, 0, 0, &filler));
  FAILS(bml_recv_claimed(full, claim, text, sizeof text), BML_ERR_EXHAUSTED, "bml_max_operations");
  FAILS(bml_irecv_claimed(full, claim, text, sizeof text, 0), BML_ERR_EXHAUSTED, "bml_max_operations");
  OK(bml_cancel(full, filler));
  OK(bml_wait(full, BML_FOREVER, &done));
  OK(bml_recv_claimed(full, claim, text, sizeof text));
  CHECK(!strcmp(text, "kept"));
  OK(bml_endpoint_free(full));
}

static void event_loop(const bml_endpoint *endpoint, bml_completion *done) {
  struct pollfd watched = {.events = POLLIN};
  OK(bml_descriptor(endpoint, &watched.fd));
  while (bml_poll(endpoint, done) == BML_AGAIN) {
    int timeout;
    OK(bml_prepare_wait(endpoint, &timeout));
    poll(&watched, 1, timeout);
  }
}

static void nonblocking(void) {
  void *source, *target = calloc(1, LARGE);
  OK(bml_alloc_mem(a, LARGE, &source));
  OK(bml_register(b, target, LARGE));
  memset(source, 7, LARGE);

  bml_operation operation, second;
  bml_completion done = BML_INIT(bml_completion);
  OK(bml_irecv(b, to_a, 4, 0, 0, target, LARGE, 11, NULL));
  OK(bml_isend(a, to_b, 4, 0, 0, source, LARGE, 12, &operation));
  CHECK(operation != 0);
  event_loop(b, &done);
  CHECK(done.token == 11 && done.result == BML_OK && done.len == LARGE && done.peer == to_a);
  CHECK(memcmp(source, target, LARGE) == 0);
  OK(bml_wait(a, BML_FOREVER, &done));
  CHECK(done.token == 12 && done.result == BML_OK);

  OK(bml_irecv(b, to_a, 5, 0, 0, NULL, 0, 13, &operation));
  OK(bml_irecv(b, to_a, 5, 0, 0, NULL, 0, 14, &second));
  CHECK(bml_wait(b, 1, &done) == BML_AGAIN);
  OK(bml_cancel(b, operation));
  OK(bml_cancel(b, second));
  OK(bml_poll(b, &done));
  CHECK(done.token == 13 && done.result == BML_ERR_CANCELLED);
  for (int again = 0, timeout; again < 3; again++)
    CHECK(bml_prepare_wait(b, &timeout) == BML_OK && timeout == 0);
  CHECK(bml_poll(b, &done) == BML_OK && done.token == 14);

  REFUSED(bml_free_mem(b, target), "nothing from bml_alloc_mem");
  REFUSED(bml_deregister(a, source), "nothing from bml_register");
  OK(bml_deregister(b, target));
  OK(bml_free_mem(a, source));
  REFUSED(bml_free_mem(a, source), "nothing from bml_alloc_mem");
  free(target);
  OK(bml_alloc_mem(a, 4321, &source)); // Never freed, for the report of leaks.
}

static bml_rail_info rail_of(const char *transport) {
  bml_rail_info rail = BML_INIT(bml_rail_info);
  for (size_t index = 0; strcmp(rail.transport, transport); index++)
    OK(bml_rail_at(a, to_b, index, &rail));
  return rail;
}

static void exchange(void) {
  OK(bml_send(a, to_b, 6, "again", 6));
  OK(bml_recv(b, to_a, 6, text, sizeof text, NULL));
}

static void suspending(void) {
  bml_peer_info peer = BML_INIT(bml_peer_info);
  OK(bml_peer_describe(a, to_b, &peer));
  CHECK(peer.state == BML_PEER_CONNECTED && peer.messages_sent == 7 && peer.rails == 2);
  bml_rail_info sm = rail_of("sm");
  CHECK(sm.state == BML_RAIL_ACTIVE && sm.bytes_sent == LARGE + 30);
  CHECK(rail_of("tcp").bytes_sent == 0 && bml_rail_at(a, to_b, 2, &sm) == BML_END);

  static char metrics[1 << 16];
  size_t len = 0;
  OK(bml_metrics(a, metrics, sizeof metrics, &len));
  CHECK(len == strlen(metrics) && strstr(metrics, "\nbml_rails{module=\"sm:memory\",state=\"active\"} 1\n"));
  CHECK(bml_metrics(a, metrics, 100, NULL) == BML_ERR_TRUNCATED && !metrics[0]);
  CHECK(bml_metrics(a, NULL, 0, &len) == BML_ERR_TRUNCATED && len > 100);

  OK(bml_suspend(a, "sm"));
  exchange();
  CHECK(rail_of("tcp").bytes_sent >= 6);
  OK(bml_resume(a, "sm"));
  while (rail_of("sm").bytes_sent == sm.bytes_sent) exchange();
  REFUSED(bml_suspend(a, "pigeon"), "choose from");

  OK(bml_drain(a, "sm"));
  sm = rail_of("sm");
  exchange();
  CHECK(sm.state == BML_RAIL_DRAINED && rail_of("sm").bytes_sent == sm.bytes_sent);
  CHECK(bml_drain(a, "tcp") == BML_ERR_TRANSPORT);
  OK(bml_undrain(a, "sm"));
  while (rail_of("sm").bytes_sent == sm.bytes_sent) exchange();
  REFUSED(bml_drain(a, "tcp:pigeon"), "choose from");
}

static void bad_arguments(void) {
  bml_message message = BML_INIT(bml_message), blank = {0};
  bml_peer peer;
  bml_operation operation;
  void *memory;
  char card[BML_CARD_LEN] = {0};
  REFUSED(bml_send(a, 1000, 0, "", 0), "1000");
  REFUSED(bml_send(a, BML_ANY_PEER, 0, "", 0), "");
  REFUSED(bml_send(a, to_b, 0, NULL, 1), "`buffer` is NULL");
  REFUSED(bml_send(a, to_b, 0, "", SIZE_MAX), "bytes long");
  REFUSED(bml_send_with(a, to_b, 0, 0, 4, "", 0), "flags 0x4");
  REFUSED(bml_recv(a, to_b, 0, NULL, 1, &message), "`buffer` is NULL");
  REFUSED(bml_recv(a, to_b, 0, text, 1, &blank), "BML_INIT");
  REFUSED(bml_recv(a, 1000, 0, text, 1, NULL), "1000");
  REFUSED(bml_irecv(a, to_b, 0, 0, BML_HAS_DATA, text, 1, 0, NULL), "flags");
  REFUSED(bml_isend(a, to_b, 0, 0, 0, "", 0, 0, NULL), "`operation` is NULL");
  REFUSED(bml_peek(a, to_b, 0, 0, 0, NULL), "`message` is NULL");
  REFUSED(bml_endpoint_card(a, card, sizeof card - 1), "64 bytes");
  REFUSED(bml_add_peer(a, card, sizeof card, &peer), "not a card");
  REFUSED(bml_add_peer(a, card, 3, &peer), "64 bytes");
  REFUSED(bml_alloc_mem(a, 0, &memory), "0 bytes");
  REFUSED(bml_register(a, NULL, 0), "");
  REFUSED(bml_remove_peer(a, 1000), "1000");
  REFUSED(bml_flush(a, 1000), "1000");
  REFUSED(bml_poll(a, NULL), "`completion` is NULL");
  REFUSED(bml_descriptor(a, NULL), "`descriptor` is NULL");
  OK(bml_cancel(a, UINT64_MAX));

  REFUSED(bml_params_new(NULL), "`params` is NULL");
  REFUSED(bml_params_set(NULL, "", ""), "`params` is NULL");
  REFUSED(bml_params_tune(NULL, ""), "`params` is NULL");
  REFUSED(bml_transport_at(NULL, 0, NULL), "`info` is NULL");
  REFUSED(bml_job_init(NULL, NULL), "`job` is NULL");
  REFUSED(bml_job_describe(NULL, NULL), "`job` is NULL");
  REFUSED(bml_job_describe_rank(NULL, 0, NULL), "`job` is NULL");
  REFUSED(bml_job_fallback_at(NULL, 0, NULL), "`job` is NULL");
  REFUSED(bml_job_barrier(NULL), "`job` is NULL");
  NO_ENDPOINT(bml_endpoint_open(NULL, NULL));
  NO_ENDPOINT(bml_endpoint_close(NULL));
  NO_ENDPOINT(bml_endpoint_card(NULL, card, sizeof card));
  NO_ENDPOINT(bml_param_get(NULL, "btl", NULL));
  NO_ENDPOINT(bml_param_at(NULL, 0, NULL));
  NO_ENDPOINT(bml_add_peer(NULL, card, sizeof card, &peer));
  NO_ENDPOINT(bml_remove_peer(NULL, 0));
  NO_ENDPOINT(bml_suspend(NULL, "sm"));
  NO_ENDPOINT(bml_drain(NULL, "sm"));
  NO_ENDPOINT(bml_undrain(NULL, "sm"));
  NO_ENDPOINT(bml_resume(NULL, "sm"));
  NO_ENDPOINT(bml_send(NULL, 0, 0, "", 0));
  NO_ENDPOINT(bml_recv(NULL, 0, 0, text, 1, NULL));
  NO_ENDPOINT(bml_peek(NULL, 0, 0, 0, 0, &message));
  NO_ENDPOINT(bml_claim_message(NULL, 0, 0, 0, 0, &message, NULL));
  NO_ENDPOINT(bml_recv_claimed(NULL, 0, text, 1));
  NO_ENDPOINT(bml_discard(NULL, 0));
  NO_ENDPOINT(bml_flush(NULL, 0));
  NO_ENDPOINT(bml_isend(NULL, 0, 0, 0, 0, "", 0, 0, &operation));
  NO_ENDPOINT(bml_irecv(NULL, 0, 0, 0, 0, text, 1, 0, NULL));
  NO_ENDPOINT(bml_irecv_claimed(NULL, 0, text, 1, 0));
  NO_ENDPOINT(bml_cancel(NULL, 0));
  NO_ENDPOINT(bml_poll(NULL, NULL));
  NO_ENDPOINT(bml_wait(NULL, 0, NULL));
  NO_ENDPOINT(bml_wake(NULL));
  NO_ENDPOINT(bml_descriptor(NULL, NULL));
  NO_ENDPOINT(bml_prepare_wait(NULL, NULL));
  NO_ENDPOINT(bml_alloc_mem(NULL, 1, &memory));
  NO_ENDPOINT(bml_free_mem(NULL, NULL));
  NO_ENDPOINT(bml_register(NULL, text, 1));
  NO_ENDPOINT(bml_deregister(NULL, NULL));
  NO_ENDPOINT(bml_expose(NULL, text, 1, BML_RIGHT_READ, NULL));
  NO_ENDPOINT(bml_revoke(NULL, 0));
  NO_ENDPOINT(bml_put(NULL, 0, 0, 0, text, 1));
  NO_ENDPOINT(bml_get(NULL, 0, 0, 0, text, 1));
  NO_ENDPOINT(bml_iput(NULL, 0, 0, 0, text, 1, 0));
  NO_ENDPOINT(bml_iget(NULL, 0, 0, 0, text, 1, 0));
  NO_ENDPOINT(bml_atomic(NULL, 0, 0, 0, BML_OP_ADD, BML_TYPE_INT32, 1, text, NULL));
  NO_ENDPOINT(bml_iatomic(NULL, 0, 0, 0, BML_OP_ADD, BML_TYPE_INT32, 1, text, NULL, 0));
  NO_ENDPOINT(bml_compare_swap(NULL, 0, 0, 0, BML_TYPE_INT32, 1, text, text, NULL));
  NO_ENDPOINT(bml_icompare_swap(NULL, 0, 0, 0, BML_TYPE_INT32, 1, text, text, NULL, 0));
  NO_ENDPOINT(bml_next_event(NULL, NULL));
  NO_ENDPOINT(bml_peer_describe(NULL, 0, NULL));
  NO_ENDPOINT(bml_rail_at(NULL, 0, 0, NULL));
  NO_ENDPOINT(bml_metrics(NULL, NULL, 0, NULL));
  CHECK(!bml_job_endpoint(NULL) && !bml_job_free(NULL) && !bml_endpoint_free(NULL));
  bml_params_free(NULL);
}

static atomic_int woken;

static void *waiter(void *unused) {
  bml_completion done = BML_INIT(bml_completion);
  bml_result result;
  while ((result = bml_wait(b, BML_FOREVER, &done)) == BML_AGAIN) woken = 1;
  CHECK(result == BML_ERR_CLOSED);
  return unused;
}

static void closing(void) {
  pthread_t thread;
  CHECK(pthread_create(&thread, NULL, waiter, NULL) == 0);
  while (!woken) CHECK(bml_wake(b) == BML_OK && poll(NULL, 0, 10) <= 0);

  OK(bml_remove_peer(a, to_b));
  CHECK(bml_recv(b, to_a, 0, NULL, 0, NULL) == BML_ERR_PEER_CLOSED);
  bml_event event = BML_INIT(bml_event);
  while (event.kind != BML_EVENT_PEER_CLOSED) OK(bml_next_event(b, &event));
  CHECK(event.peer == to_a && event.at_us > 0 && event.text[0]);

  OK(bml_endpoint_close(b));
  CHECK(pthread_join(thread, NULL) == 0);
  CHECK(bml_send(b, to_a, 0, "", 0) < 0);
  OK(bml_endpoint_free(b));
  OK(bml_endpoint_free(a));
}

// A host runtime whose two ranks are threads.
static pthread_barrier_t meeting;
static const void *parts[2];
static bml_job_info views[2] = {BML_INIT(bml_job_info), BML_INIT(bml_job_info)};

static int all_gather(void *context, const void *mine, size_t len, void *all) {
  parts[(bml_job_info *)context - views] = mine;
  pthread_barrier_wait(&meeting);
  for (size_t rank = 0; rank < 2; rank++) memcpy((char *)all + rank * len, parts[rank], len);
  pthread_barrier_wait(&meeting);
  return 0;
}

static int broken_gather(void *status, const void *mine, size_t len, void *all) {
  (void)mine;
  memset(all, 0xff, len);
  return *(int *)status;
}

static void *run_rank(void *view) {
  uint32_t rank = (uint32_t)((bml_job_info *)view - views), other = 1 - rank;
  bml_params *params = patient_params();
  bml_job *job;
  OK(bml_params_set(params, "bml_inject", "sm:add_procs@1"));
  OK(bml_job_init_with(params, rank, 2, all_gather, view, &job));
  bml_params_free(params);
  OK(bml_job_describe(job, view));

  bml_fallback_info fallback = BML_INIT(bml_fallback_info);
  OK(bml_job_fallback_at(job, 0, &fallback));
  CHECK(fallback.first_rank == 1 && fallback.ranks == 1 && !strcmp(fallback.transport, "sm"));
  CHECK(bml_job_fallback_at(job, 1, &fallback) == BML_END);
  bml_rank_info info = BML_INIT(bml_rank_info);
  OK(bml_job_describe_rank(job, other, &info));
  CHECK(info.hostname[0] && strstr(info.reason, "add_procs"));
  REFUSED(bml_job_describe_rank(job, 2, &info), "no rank 2");

  const bml_endpoint *endpoint = bml_job_endpoint(job);
  bml_rail_info rail = BML_INIT(bml_rail_info);
  uint32_t heard;
  OK(bml_send(endpoint, other, 0, &rank, sizeof rank));
  OK(bml_recv(endpoint, other, 0, &heard, sizeof heard, NULL));
  OK(bml_rail_at(endpoint, other, 0, &rail));
  CHECK(heard == other && !strcmp(rail.transport, "tcp") && rail.bytes_received == sizeof heard);
  REFUSED(bml_endpoint_free((bml_endpoint *)endpoint), "bml_job_free");
  OK(bml_job_barrier(job));
  OK(bml_job_barrier_within(job, 60000));
  OK(bml_job_free(job));
  return NULL;
}

static void jobs(void) {
  pthread_t threads[2];
  CHECK(pthread_barrier_init(&meeting, NULL, 2) == 0);
  for (int rank = 0; rank < 2; rank++)
    CHECK(pthread_create(&threads[rank], NULL, run_rank, &views[rank]) == 0);
  for (int rank = 0; rank < 2; rank++) CHECK(pthread_join(threads[rank], NULL) == 0);
  CHECK(views[1].rank == 1 && views[1].ranks == 2);
  CHECK(views[0].digest[0] && !strcmp(views[0].digest, views[1].digest));

  bml_job *job;
  int seven = 7, zero = 0;
  FAILS(bml_job_init_with(NULL, 0, 1, broken_gather, &seven, &job), BML_ERR_LAUNCH, "returned 7");
  FAILS(bml_job_init_with(NULL, 0, 1, broken_gather, &zero, &job), BML_ERR_LAUNCH, "other than");
  REFUSED(bml_job_init_with(NULL, 2, 2, all_gather, NULL, &job), "rank 2");
  REFUSED(bml_job_init_with(NULL, 0, 1, NULL, NULL, &job), "`all_gather` is NULL");
}

static void contexts_and_groups(void) {
  bml_group *shared, *group, *inner;
  bml_endpoint *context;
  bml_job *job;
  bml_peer self;
  bml_claim claim;
  bml_message message = BML_INIT(bml_message);
  bml_completion done = BML_INIT(bml_completion);
  char card[BML_CARD_LEN], own[BML_CARD_LEN];
  const uint32_t ranks[] = {0, 0};

  OK(bml_job_join("library", &shared));
  OK(bml_job_init(NULL, &job));
  const bml_endpoint *top = bml_job_endpoint(job);
  OK(bml_job_card(job, 0, card, sizeof card));
  OK(bml_endpoint_card(bml_group_endpoint(shared), own, sizeof own));
  CHECK(!memcmp(card, own, sizeof card));
  REFUSED(bml_job_card(job, 1, card, sizeof card), "no rank 1");
  REFUSED(bml_job_card(job, 0, card, 1), "needs 64 bytes");

  OK(bml_job_group(job, "group", ranks, 1, &group));
  REFUSED(bml_job_group(job, "twice", ranks, 2, &inner), "listed twice");
  REFUSED(bml_job_group(job, "none", NULL, 1, &inner), "`ranks` is NULL");
  REFUSED(bml_job_group(job, "library", NULL, 0, &inner), "open already");
  REFUSED(bml_job_join(NULL, &inner), "`name` is NULL");
  OK(bml_group_subgroup(group, "inner", NULL, 0, &inner));
  CHECK(bml_group_rank(inner) == 0 && bml_group_size(inner) == 1);
  CHECK(bml_group_rank_of(inner, 0) == 0 && bml_group_rank_of(inner, 1) == BML_NO_RANK);
  REFUSED(bml_group_peer(inner, 1, &self), "no rank 1");
  OK(bml_group_peer(inner, 0, &self));
  OK(bml_group_barrier(inner, BML_FOREVER));
  REFUSED(bml_endpoint_free((bml_endpoint *)bml_group_endpoint(inner)), "bml_group_free");

  OK(bml_context_open(top, "context", &context));
  OK(bml_send(context, self, 1, "claimed", 8));
  CHECK(bml_claim_message(top, self, 1, 0, 0, &message, &claim) == BML_AGAIN);
  OK(bml_claim_message(context, self, 1, 0, 0, &message, &claim));
  OK(bml_irecv_claimed(context, claim, text, sizeof text, 5));
  CHECK(bml_poll(top, &done) == BML_AGAIN);
  CHECK(bml_wait(context, BML_FOREVER, &done) == BML_OK && done.token == 5 && !strcmp(text, "claimed"));
  OK(bml_irecv(context, self, 2, 0, 0, text, sizeof text, 6, NULL));
  OK(bml_endpoint_close(context));
  FAILS(bml_wait(context, BML_FOREVER, &done), BML_ERR_CLOSED, "closed");
  OK(bml_endpoint_free(context));

  OK(bml_irecv(bml_group_endpoint(group), self, 3, 0, 0, text, sizeof text, 7, NULL));
  OK(bml_group_revoke(group, "no luck"));
  OK(bml_wait(bml_group_endpoint(group), BML_FOREVER, &done));
  FAILS(done.result, BML_ERR_REVOKED, "no luck");
  OK(bml_send(bml_group_endpoint(inner), self, 3, "", 0));
  CHECK(bml_poll(top, &done) == BML_AGAIN);
  OK(bml_group_free(group));
  OK(bml_group_free(inner));
  OK(bml_group_free(NULL));
  OK(bml_job_free(job));
  OK(bml_group_free(shared));
}

int main(int argc, char **argv) {
  (void)argv;
  bml_transport_info transport = BML_INIT(bml_transport_info);
  if (argc > 1) {
    for (size_t index = 0; bml_transport_at(NULL, index, &transport) == BML_OK; index++)
      printf("%s: %s\n", transport.name, transport.declined);
    return 0;
  }
  parameters();
  messages();
  claims_stand();
  nonblocking();
  suspending();
  deadlines();
  bad_arguments();
  closing();
  jobs();
  contexts_and_groups();
  printf("bml %s\n", bml_version());
  return 0;
}

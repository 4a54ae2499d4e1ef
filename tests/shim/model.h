/* A preloaded library that adds an adapter's limits and costs to Soft-RoCE and Soft-iWARP, and
 * counts the calls. docs/internals/adapter-models.md has the profiles and their sources. */
#pragma once
#define _GNU_SOURCE
#include <errno.h>
#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

/* The header hides these functions behind macros. */
#undef ibv_query_port
#undef ibv_reg_mr
#undef ibv_reg_mr_iova

/* Only the wrappers are exported, so no name below can capture one of the program's. */
#pragma GCC visibility push(hidden)

/* --- settings.c --- */

enum profile {
  MLX5, SLOW_DESTROY, HELD_DESTROY, FAILING_DESTROY, NO_SRQ, LOW_INLINE, FEW_QPS, IWARP, EFA,
  SLOW_ROUTE, FATAL, PROFILES
};

struct settings {
  bool profiles[PROFILES];
  const char *folder;
  double time_scale;
  int max_qp, read_pool, route_ms;
};

const struct settings *settings(void);
static inline bool modelling(enum profile profile) { return settings()->profiles[profile]; }

static inline bool is_iwarp(const struct ibv_context *context) {
  return context->device->transport_type == IBV_TRANSPORT_IWARP;
}
static inline bool is_hardware_iwarp(const struct ibv_context *context) {
  return modelling(IWARP) && is_iwarp(context);
}
static inline bool has_slow_routes(const struct ibv_context *context) {
  return modelling(SLOW_ROUTE) && !is_iwarp(context);
}

/* The inode of the file that a test makes to give a signal, or zero while there is none. */
uint64_t signal_file(const char *name);

/* --- system.c --- */

_Noreturn void die(const char *what, const char *detail);
void *allocate(size_t size);
void start_thread(void *(*work)(void *));

/* In nanoseconds. */
int64_t now(void);
void sleep_for(int64_t time);
void spin_for(int64_t time);

/* The library's own function of that name. */
void *find_real(void **cache, const char *name);
#define REAL(name) ({ static void *cache; (__typeof__(&name))find_real(&cache, #name); })

static inline void *no_object(int error) { errno = error; return NULL; }
static inline int cm_failure(int error) { errno = error; return -1; }

/* --- counts.c: all under the lock --- */

/* The fields of verbs.RANK.json. Those whose names do not say enough:
 *   locked_*                    bytes now, in whole pages; rings count only under mlx5; `locked` is the sum
 *   qps, srqs, cqs, mrs         live objects; qps_on_N is for the device whose name ends in N
 *   source_*                    registrations with REMOTE_READ
 *   registrations_during_reads  made between the post of a read and the poll that covers it
 *   most_route_queries          the most calls of rdma_resolve_route whose events were unread at once
 *   paths_set                   successful uses of RDMA_OPTION_IB_PATH
 *   read_resources              responder_resources of the ids that are connected
 *   teardown_calls_by_posters   teardown calls by a thread that has ever posted a send or polled */
#define PUBLISHED(X) \
  X(locked) X(locked_qp) X(locked_cq) X(locked_srq) X(locked_mr) \
  X(qps) X(most_qps) X(qps_created) X(qps_destroyed) X(qps_refused) X(srqs) X(cqs) X(mrs) \
  X(registrations) X(registered_bytes) X(source_registrations) X(source_bytes) \
  X(relaxed_registrations) X(deregistrations) X(reads_posted) X(read_bytes) \
  X(registrations_during_reads) X(posts_refused) X(route_queries) X(most_route_queries) \
  X(paths_set) X(read_resources) X(teardown_calls) X(teardown_calls_by_posters) \
  X(qps_on_0) X(qps_on_1) X(qps_on_2) X(qps_on_3) X(qps_on_4) X(qps_on_5) X(qps_on_6) X(qps_on_7)

enum count {
#define X(name) n_##name,
  PUBLISHED(X)
#undef X
  PUBLISHED_COUNTS,
  n_qp_slots = PUBLISHED_COUNTS, n_reads_in_flight, n_routes_in_flight, COUNTS
};

void publish_counts(void);
void unpublish_counts(void);
int64_t counted(enum count which);
void count(enum count which, int64_t change);

/* --- objects.c --- */

enum kind { CONTEXT, CQ, SRQ, QP, MR, ID };

struct send {
  uint64_t id;
  bool signalled, read;
};

/* What the model knows of one of the libraries' objects. */
struct object {
  struct object *next;
  enum kind kind;
  struct ibv_context *context;
  /* A queue pair's number, a registration's local key, zero for a context, or else the address. */
  uintptr_t key;
  /* Its share of each count, which goes when it does. */
  int64_t held[COUNTS];
  union {
    struct {
      struct ibv_context_ops ops;
      __typeof__(((struct verbs_context *)0)->query_port) query_port;
      __typeof__(((struct verbs_context *)0)->query_device_ex) query_device_ex;
      struct ibv_cq *padding;
      struct { struct ibv_pd *pd; struct ibv_cq *cq; struct ibv_qp *qp; } alarm;
    } device;
    struct {
      struct ibv_qp_cap cap;
      bool signals_all;
      /* A ring of the sends that no polled completion covers yet. */
      struct send *sends;
      uint32_t room, first, sending, receiving;
    } qp;
    struct { unsigned access; } mr;
    struct {
      bool connected;
      struct ibv_context *device;
      int64_t route_due;
      int route_timeout;
    } id;
  };
};

void lock(void);
void unlock(void);
/* Holds the lock to the end of the block. */
static inline void unlock_at_end(int *unused) { (void)unused; unlock(); }
#define LOCKED __attribute__((cleanup(unlock_at_end))) int locked_ = (lock(), 0)

/* These take the lock, which is recursive. */
struct object *new_object(enum kind kind, struct ibv_context *context, uintptr_t key);
void enter(struct object *object);
struct object *find(enum kind kind, struct ibv_context *context, uintptr_t key);
void hold(struct object *object, enum count which, int64_t change);
void each_object(void (*visit)(struct object *, void *), void *argument);
/* An object leaves the table before the real call destroys it, since another thread may then get
 * the same key. `settle` frees it if that call's status is zero, or else puts it back. */
struct object *withdraw(enum kind kind, struct ibv_context *context, uintptr_t key);
int settle(struct object *object, int status);
void discard(struct object *object);

/* --- mlx5_rings.c: each turns a request into the grant, and gives the bytes, or -1 to refuse --- */

int64_t mlx5_qp_rings(struct ibv_qp_cap *cap, bool shared_receives);
int64_t mlx5_cq_ring(int *entries);
int64_t mlx5_srq_ring(struct ibv_srq_attr *attributes);

/* --- The rest --- */

void pad_mappings(struct ibv_context *context);     /* device.c */
void watch_posts(struct ibv_context *context);      /* posts.c */
bool thread_has_posted(void);                       /* posts.c */
struct object *id_object(struct rdma_cm_id *id);    /* connections.c */
void end_route_query(struct object *id);            /* routes.c */
struct object *withdraw_id(struct rdma_cm_id *id);  /* routes.c */
void watch_for_fatal(void);                         /* fatal.c */
void clear_alarm(struct object *device);            /* fatal.c */

#pragma GCC visibility pop

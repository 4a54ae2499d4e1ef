// bml carries messages between the processes of a parallel job, over RDMA, shared memory and TCP.
// Build with `pkg-config --cflags --libs bml`.
//
// Results   A call returns BML_OK, a positive code that is no failure, or a negative one for which
//           bml_last_error() has the cause. A rail's failure is an event, never an error.
// Pointers  NULL is refused, except where a call allows it and for a buffer of length 0. Any other
//           pointer must be valid. Text is UTF-8 and ends with a zero byte.
// Structs   Set `size` before passing one: `bml_event event = BML_INIT(bml_event);`. Later
//           releases add fields at the end, and never write past `size`. Text that does not fit
//           its field is cut.
// Threads   Any number may call an endpoint or a job at once, until one frees it. No call is a
//           cancellation point: end a wait with a timeout, bml_wake or bml_endpoint_close.
// Fork      In a child, what it inherits is closed: it may free that, and other calls fail.
// Exit      What is still open is closed after the program's own exit handlers. Completed sends are
//           delivered. Unfinished ones are not, since their buffers may be gone. Unfinished puts,
//           gets and atomics may be dropped too. Exposed memory must last until the close, so
//           revoke any that is on a stack, or that an exit handler frees.
// errno     No call changes it.
// Logging   Warnings go to standard error. The parameter btl_base_verbose sets how much, as the
//           process's first endpoint has it.
//
// This file is generated from the Rust source by `make api`.

#ifndef BML_H
#define BML_H

#include <stddef.h>
#include <stdint.h>

// Initialises a struct: `bml_message message = BML_INIT(bml_message);`.
#ifdef __cplusplus
#define BML_INIT(type) ([] { type value{}; value.size = sizeof value; return value; }())
#else
#define BML_INIT(type) {.size = sizeof(type)}
#endif

// bml_alloc_mem_at and bml_register_at, with the caller's file and line.
#define bml_alloc_mem(endpoint, len, memory) bml_alloc_mem_at(endpoint, len, __FILE__, __LINE__, memory)
#define bml_register(endpoint, memory, len) bml_register_at(endpoint, memory, len, __FILE__, __LINE__)

// The room for a name in a struct, with its final zero.
#define BML_NAME_MAX 128

// The room for other text.
#define BML_TEXT_MAX 1024

// The length of a card in bytes.
#define BML_CARD_LEN 64

// What `bml_group_rank_of` gives for a peer that is no member.
#define BML_NO_RANK 4294967295

// As a timeout, no limit.
#define BML_FOREVER -1

// A flag: the message has no tag, and only a receive with this flag matches it.
#define BML_UNTAGGED 1

// A flag: the message carries 64 bits of `data`, which play no part in matching.
#define BML_HAS_DATA 2

// A right: gets, and `BML_OP_LOAD`.
#define BML_RIGHT_READ 1

// A right: puts, and atomics that fetch nothing. Those that fetch need both rights.
#define BML_RIGHT_WRITE 2

// The most bytes that the elements of one atomic may take.
#define BML_MAX_ATOMIC_LEN 65536

// Traffic left a rail that failed, for another.
#define BML_EVENT_FAILOVER 1

// Traffic returned to a rail.
#define BML_EVENT_FAILBACK 2

// A standby was lost, or an active rail with none ready to take over.
#define BML_EVENT_RAIL_DOWN 3

// A standby is back.
#define BML_EVENT_RAIL_UP 4

// The peer was given up, and its operations failed.
#define BML_EVENT_PEER_FAILED 5

// The peer said goodbye.
#define BML_EVENT_PEER_CLOSED 6

// A rail works, but so much worse than another that traffic avoids it.
#define BML_EVENT_DEGRADED 7

// A degraded rail works well again.
#define BML_EVENT_RECOVERED 8

// Nothing has needed a connection yet.
#define BML_PEER_IDLE 1

// No rail carries traffic now, and they are being dialled.
#define BML_PEER_CONNECTING 2

// A rail carries traffic.
#define BML_PEER_CONNECTED 3

// One end has said goodbye, or is about to.
#define BML_PEER_CLOSED 4

// The peer was given up.
#define BML_PEER_FAILED 5

// Not connected yet, and no dial has failed.
#define BML_RAIL_IDLE 1

// Carries traffic.
#define BML_RAIL_ACTIVE 2

// Connected, and ready to take over.
#define BML_RAIL_STANDBY 3

// Connected, but held out until it has passed its probes.
#define BML_RAIL_PROVING 4

// Not connected.
#define BML_RAIL_DOWN 5

// Connected, but avoided since it is much slower, longer or lossier than another.
#define BML_RAIL_DEGRADED 6

// Out of use, since either end has drained its module.
#define BML_RAIL_DRAINED 7

// One end of any number of channels.
typedef struct bml_endpoint bml_endpoint;

// Some of a job's processes, with a context, ranks and a barrier of their own. Making one takes no
// communication: each member asks for it by the same name and ranks, whenever it likes. One that is
// freed and made again is a new group. Messages that reach a freed group are discarded.
typedef struct bml_group bml_group;

// One process of a parallel job. Each rank is the `bml_peer` with that number.
typedef struct bml_job bml_job;

// Parameters set in code, on top of the environment and the usual files. One thread at a time may
// change them. Wherever they are taken, NULL stands for none.
typedef struct bml_params bml_params;

// `BML_OK`, `BML_AGAIN`, `BML_END`, or a `BML_ERR_` code. Treat any negative value as a failure.
typedef int32_t bml_result;

// A parameter and its value.
typedef struct {
  // Set by the caller.
  size_t size;
  // Its name, even if it was asked for by an alias.
  char name[BML_NAME_MAX];
  // Its value. A size is a number of bytes.
  char value[BML_TEXT_MAX];
  // The value that it has unless it is set.
  char default_value[BML_TEXT_MAX];
  // Where the value came from, such as "site.conf:12".
  char source[BML_TEXT_MAX];
  // What it does.
  char help[BML_TEXT_MAX];
} bml_param_info;

// A transport, and what it finds on this host.
typedef struct {
  // Set by the caller.
  size_t size;
  // How many ports or interfaces it can use.
  uint64_t modules;
  // Its name in the parameter `btl`.
  char name[BML_NAME_MAX];
  // Why it has no modules, or "".
  char declined[BML_TEXT_MAX];
} bml_transport_info;

// A host runtime's all-gather, shaped like `MPI_Allgather`. Every rank passes the same `len`. It
// writes rank r's bytes at `all + r * len`, and returns 0 on success. The bytes hold secrets.
typedef int (*bml_all_gather_fn)(void *context, const void *mine, size_t len, void *all);

// This process's place in its job.
typedef struct {
  // Set by the caller.
  size_t size;
  // This process's rank.
  uint32_t rank;
  // The number of ranks.
  uint32_t ranks;
  // A hash of all that was agreed, which is the same on every rank.
  char digest[BML_NAME_MAX];
} bml_job_info;

// A rank, and the route to it that was agreed at start-up.
typedef struct {
  // Set by the caller.
  size_t size;
  // The host that it runs on.
  char hostname[BML_NAME_MAX];
  // Why the route is what it is.
  char reason[BML_TEXT_MAX];
} bml_rank_info;

// A transport's failure at start-up, on one rank or alike on several.
typedef struct {
  // Set by the caller.
  size_t size;
  // The lowest rank where it happened.
  uint32_t first_rank;
  // On how many ranks it happened.
  uint32_t ranks;
  // The transport.
  char transport[BML_NAME_MAX];
  // One line that says who, what failed, and what was done.
  char text[BML_TEXT_MAX];
} bml_fallback_info;

// Another endpoint, or this one: a small number. In a job it is the rank.
typedef uint32_t bml_peer;

// A message that has arrived.
typedef struct {
  // Set by the caller.
  size_t size;
  // Who sent it.
  bml_peer peer;
  // `BML_HAS_DATA`, or 0.
  uint32_t flags;
  // Its tag, or 0 if it has none.
  uint64_t tag;
  // The sender's data, or 0.
  uint64_t data;
  // The length that was sent, even if the buffer was shorter.
  uint64_t len;
} bml_message;

// Names a message that was taken out of matching. It is used once.
typedef uint64_t bml_claim;

// Names an unfinished operation, for `bml_cancel`. It is never 0.
typedef uint64_t bml_operation;

// The end of an operation. The fields from `peer` on are those of `bml_message`, for a receive
// that succeeded or was truncated.
typedef struct {
  // Set by the caller.
  size_t size;
  // The token that the operation was given.
  uint64_t token;
  // How it ended. If it failed, `bml_last_error` has the cause.
  bml_result result;
  // The sender, or the peer that a failure concerns. Otherwise `BML_ANY_PEER`.
  bml_peer peer;
  // `BML_HAS_DATA`, or 0.
  uint32_t flags;
  // The message's tag.
  uint64_t tag;
  // The sender's data.
  uint64_t data;
  // The length that was sent.
  uint64_t len;
} bml_completion;

// Names an exposed region to peers. It cannot be guessed, and whoever holds it has the rights.
typedef uint64_t bml_key;

// What an atomic does to each element: a `BML_OP_` constant.
typedef uint32_t bml_atomic_op;

// The type of an atomic's elements: a `BML_TYPE_` constant.
typedef uint32_t bml_datatype;

// A change in how a peer is reached.
typedef struct {
  // Set by the caller.
  size_t size;
  // When it happened, in microseconds since the endpoint was opened.
  uint64_t at_us;
  // The peer.
  bml_peer peer;
  // A `BML_EVENT_` constant. Later releases may add more.
  uint32_t kind;
  // The rail that was left or lost, by its local module, such as "openib:rxe0:1", or "".
  char from[BML_NAME_MAX];
  // The rail that was taken or regained, or "".
  char to[BML_NAME_MAX];
  // What happened, why and what was done, in one line.
  char text[BML_TEXT_MAX];
} bml_event;

// A peer's state and counters. Counters run for the life of the endpoint.
typedef struct {
  // Set by the caller.
  size_t size;
  // A `BML_PEER_` constant. Later releases may add more.
  uint32_t state;
  // How many rails it has.
  uint32_t rails;
  // Messages handed to the channel.
  uint64_t messages_sent;
  // Messages that have arrived, matched or not.
  uint64_t messages_received;
  // Frames sent again because their rail failed.
  uint64_t frames_replayed;
  // Frames that arrived a second time, and were dropped.
  uint64_t duplicates_dropped;
  // Bytes kept for replay now.
  uint64_t replay_bytes;
  // Bytes that wait for a receive now.
  uint64_t unexpected_bytes;
  // The number of `BML_EVENT_FAILOVER` events.
  uint64_t failovers;
} bml_peer_info;

// A rail's state and counters.
typedef struct {
  // Set by the caller.
  size_t size;
  // A `BML_RAIL_` constant. Later releases may add more.
  uint32_t state;
  // Payload sent, replays included.
  uint64_t bytes_sent;
  // Payload received, duplicates included.
  uint64_t bytes_received;
  // The part of `bytes_received` that this end read from the peer's memory.
  uint64_t bytes_read;
  // The transport, such as "tcp".
  char transport[BML_NAME_MAX];
  // The local module, such as "tcp:eth0".
  char local[BML_NAME_MAX];
  // The peer's module, or "" until it is known.
  char remote[BML_NAME_MAX];
  // The rail's latest failure, or why it was last degraded, or "".
  char last_fault[BML_TEXT_MAX];
  // The smoothed round trip of its probes in microseconds, or 0 until it is known.
  uint64_t round_trip_us;
  // What it has delivered lately, in its busier direction.
  uint64_t bytes_per_second;
  // Of a million packets, how many it has lately sent again. 0 if its transport does not say.
  uint64_t losses_per_million;
} bml_rail_info;

// Success.
#define BML_OK 0

// There is nothing to take now.
#define BML_AGAIN 1

// The index is past the end of the list.
#define BML_END 2

// A parameter, or the launcher's environment, is wrong.
#define BML_ERR_PARAMETER -1

// An argument is wrong.
#define BML_ERR_ARGUMENT -2

// The job could not start.
#define BML_ERR_LAUNCH -3

// No transport joins this process and the peer.
#define BML_ERR_UNREACHABLE -4

// The peer is dead, or no rail to it answered in time.
#define BML_ERR_PEER_FAILED -5

// The peer said goodbye, or was removed.
#define BML_ERR_PEER_CLOSED -6

// Messages were sent whose delivery was never confirmed.
#define BML_ERR_UNCONFIRMED -7

// The message was longer than the buffer, which holds its start.
#define BML_ERR_TRUNCATED -8

// The operation was cancelled.
#define BML_ERR_CANCELLED -9

// The caller's deadline passed.
#define BML_ERR_TIMED_OUT -10

// A limit was reached, or the system refused a resource.
#define BML_ERR_EXHAUSTED -11

// A transport could not be suspended or resumed, or a module could not be drained.
#define BML_ERR_TRANSPORT -12

// The endpoint is closed, as it is in a forked child.
#define BML_ERR_CLOSED -13

// A bug in bml. The endpoint can still be freed.
#define BML_ERR_INTERNAL -14

// The peer has no region with that key: it is wrong, another endpoint's, or revoked.
#define BML_ERR_UNKNOWN_KEY -15

// The range is not inside the region.
#define BML_ERR_OUT_OF_RANGE -16

// An atomic's address in the peer is no multiple of its elements' size.
#define BML_ERR_MISALIGNED -17

// The region was not exposed with the right that this needs.
#define BML_ERR_DENIED -18

// A member has revoked the group.
#define BML_ERR_REVOKED -19

// As a source, anyone. As the peer to flush, everyone.
#define BML_ANY_PEER 4294967295

// Leaves it as it is. It has no operand, and must fetch.
#define BML_OP_LOAD 1

// Replaces it with the operand.
#define BML_OP_SWAP 2

// Integers wrap. Floats round to nearest and never trap, whatever the peer's own mode.
#define BML_OP_ADD 3

// As `BML_OP_ADD`, for the product.
#define BML_OP_MULTIPLY 4

// Replaces it if the operand is less.
#define BML_OP_MIN 5

// Replaces it if the operand is greater.
#define BML_OP_MAX 6

// Bitwise, for integers.
#define BML_OP_AND 7

// Bitwise, for integers.
#define BML_OP_OR 8

// Bitwise, for integers.
#define BML_OP_XOR 9

// 1 if neither is 0, and otherwise 0.
#define BML_OP_LOGICAL_AND 10

// 0 if both are 0, and otherwise 1.
#define BML_OP_LOGICAL_OR 11

// 1 if just one is 0, and otherwise 0.
#define BML_OP_LOGICAL_XOR 12

// `uint32_t`.
#define BML_TYPE_UINT32 101

// `int32_t`.
#define BML_TYPE_INT32 102

// `uint64_t`.
#define BML_TYPE_UINT64 103

// `int64_t`.
#define BML_TYPE_INT64 104

// `float`.
#define BML_TYPE_FLOAT 105

// `double`.
#define BML_TYPE_DOUBLE 106

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// The cause of this thread's latest failure, or "". It is valid until the thread's next failure.
const char *bml_last_error(void);

// The library's version, such as "0.1.0".
const char *bml_version(void);

// Makes an empty set of parameters.
bml_result bml_params_new(bml_params **params);

// Sets a parameter, as `--mca` does. The value is checked when an endpoint or a job is opened.
bml_result bml_params_set(bml_params *params, const char *name, const char *value);

// Adds a parameter file, as `--tune` does. It is read when an endpoint or a job is opened.
bml_result bml_params_tune(bml_params *params, const char *path);

// Frees parameters, or nothing if they are NULL. What was opened with them does not need them.
void bml_params_free(bml_params *params);

// Describes one of the parameters that an endpoint was opened with.
bml_result bml_param_get(const bml_endpoint *endpoint, const char *name, bml_param_info *info);

// Describes each of them in turn, from index 0 until `BML_END`.
bml_result bml_param_at(const bml_endpoint *endpoint, size_t index, bml_param_info *info);

// Describes each transport in the library, from index 0 until `BML_END`. To find out, every call
// opens and closes those that `params` select.
bml_result bml_transport_at(const bml_params *params, size_t index, bml_transport_info *info);

// Joins the job that this process was launched in, or makes a job of one. Every rank must call
// it. If it fails on one rank it fails on all. A process has one such job open at a time: libraries share it
// through `bml_job_join`.
bml_result bml_job_init(const bml_params *params,
                        bml_job **job);

// Starts a job through a host runtime's own all-gather, instead of a launcher. That is called up
// to six times before this returns, equally often on every rank, and any deadline is its own.
bml_result bml_job_init_with(const bml_params *params,
                             uint32_t rank,
                             uint32_t ranks,
                             bml_all_gather_fn all_gather,
                             void *context,
                             bml_job **job);

// The endpoint that carries the job's messages, or NULL if `job` is. It is freed with the job.
const bml_endpoint *bml_job_endpoint(const bml_job *job);

// Tells this process's rank and the job's size.
bml_result bml_job_describe(const bml_job *job, bml_job_info *info);

// Describes a rank.
bml_result bml_job_describe_rank(const bml_job *job, uint32_t rank, bml_rank_info *info);

// As `bml_endpoint_card`, for any rank. With it, a process outside the job can reach that rank.
bml_result bml_job_card(const bml_job *job, uint32_t rank, void *card, size_t capacity);

// Describes each failure that the job started in spite of, from index 0 until `BML_END`.
bml_result bml_job_fallback_at(const bml_job *job, size_t index, bml_fallback_info *info);

// Waits until every rank has called this as often. It says nothing about messages that are still
// on their way: for that, see `bml_flush`.
bml_result bml_job_barrier(const bml_job *job);

// As `bml_job_barrier`, but returns after the timeout at the latest. After `BML_ERR_TIMED_OUT` this
// rank has still arrived, and its next call of either kind goes on with the same barrier.
bml_result bml_job_barrier_within(const bml_job *job, int timeout_ms);

// As `bml_endpoint_free`, for a job. It does not wait for other ranks, so call `bml_job_barrier`
// first if they may still send to this one.
bml_result bml_job_free(bml_job *job);

// Opens an endpoint that needs no launcher. Swap cards with other processes by any means.
bml_result bml_endpoint_open(const bml_params *params, bml_endpoint **endpoint);

// Finishes what is under way, says goodbye to every peer, and releases the transports. A live peer
// that is owed messages is waited for until it has taken none for `bml_peer_timeout`, unless
// `bml_close_timeout` is set. Unfinished operations fail, which ends other threads' waits. Counters
// can still be read. `BML_ERR_UNCONFIRMED` says that messages may not have arrived.
bml_result bml_endpoint_close(const bml_endpoint *endpoint);

// Closes an endpoint if it is open, and frees it whatever the result, with all the memory that
// `bml_alloc_mem` gave out for it. NULL is allowed.
bml_result bml_endpoint_free(bml_endpoint *endpoint);

// Writes the `BML_CARD_LEN` bytes that another endpoint needs to reach this one. Whoever holds
// them can, so pass them as you would a password.
bml_result bml_endpoint_card(const bml_endpoint *endpoint, void *card, size_t capacity);

// Makes a card's endpoint a peer, without connecting. The same card always gives the same peer,
// and it may be this endpoint's own.
bml_result bml_add_peer(const bml_endpoint *endpoint, const void *card, size_t len, bml_peer *peer);

// Finishes what is under way with a peer, says goodbye and disconnects. After
// `BML_ERR_UNCONFIRMED` the peer is removed too.
bml_result bml_remove_peer(const bml_endpoint *endpoint, bml_peer peer);

// Leaves a transport, such as "openib", and releases its devices. Traffic goes on over the others,
// or waits for `bml_resume` if there are none.
bml_result bml_suspend(const bml_endpoint *endpoint, const char *transport);

// Opens a transport again, after `bml_suspend` or the loss of a device. Peers return to it.
bml_result bml_resume(const bml_endpoint *endpoint, const char *transport);

// Takes a module, such as "tcp:eth0", out of use for maintenance, and returns once the peers have
// left it too. It fails with `BML_ERR_TRANSPORT`, and drains nothing, if a peer has no other path.
bml_result bml_drain(const bml_endpoint *endpoint, const char *module);

// Puts a module back into use, if it is drained.
bml_result bml_undrain(const bml_endpoint *endpoint, const char *module);

// Gives another handle to an endpoint, whose messages match only in the context that a peer has
// opened by the same name. It has its own completions, events and `bml_flush`, and the same peers.
// `bml_endpoint_close` and `bml_endpoint_free` flush and close only the context. If that ends in
// `BML_ERR_TIMED_OUT`, unfinished sends keep their buffers until the endpoint itself is closed.
bml_result bml_context_open(const bml_endpoint *endpoint, const char *name, bml_endpoint **context);

// For a library: a group of all ranks, in the job that the process shares. The first caller starts
// that job, unless the program has done so, and it then lasts until the process exits. Libraries may
// join in any order, and a different one on each rank.
bml_result bml_job_join(const char *name,
                        bml_group **group);

// Makes a group whose rank i is the job's `ranks[i]`, or with NULL and 0 one of all ranks. Only its
// members call this.
bml_result bml_job_group(const bml_job *job,
                         const char *name,
                         const uint32_t *ranks,
                         uint32_t count,
                         bml_group **group);

// As `bml_job_group`, within a group and by its ranks.
bml_result bml_group_subgroup(const bml_group *parent,
                              const char *name,
                              const uint32_t *ranks,
                              uint32_t count,
                              bml_group **group);

// The context that carries the group's messages, or NULL if `group` is. It is freed with the group.
const bml_endpoint *bml_group_endpoint(const bml_group *group);

// This process's rank in the group, or `BML_NO_RANK` if `group` is NULL.
uint32_t bml_group_rank(const bml_group *group);

// The number of members, or 0 if `group` is NULL.
uint32_t bml_group_size(const bml_group *group);

// Gives the peer that has this rank in the group. That is its rank in the job.
bml_result bml_group_peer(const bml_group *group, uint32_t rank, bml_peer *peer);

// A peer's rank in the group, or `BML_NO_RANK`.
uint32_t bml_group_rank_of(const bml_group *group, bml_peer peer);

// As `bml_job_barrier_within`, for the members. The timeout may be `BML_FOREVER`.
bml_result bml_group_barrier(const bml_group *group, int timeout_ms);

// Ends all waiting in the group, on every member, as `MPI_Comm_revoke` does. Receives, barriers and new
// sends fail with `BML_ERR_REVOKED` and this cause, and messages are discarded, so their sends end too.
bml_result bml_group_revoke(const bml_group *group,
                            const char *cause);

// As `bml_endpoint_free` for a context, and frees the group. NULL is allowed.
bml_result bml_group_free(bml_group *group);

// Sends a message, and returns once the buffer may be reused: at once for a small message, and
// when it has been received for a large one.
bml_result bml_send(const bml_endpoint *endpoint,
                    bml_peer peer,
                    uint64_t tag,
                    const void *buffer,
                    size_t len);

// As `bml_send`, with the flags `BML_UNTAGGED` and `BML_HAS_DATA`.
bml_result bml_send_with(const bml_endpoint *endpoint,
                         bml_peer peer,
                         uint64_t tag,
                         uint64_t data,
                         uint32_t flags,
                         const void *buffer,
                         size_t len);

// As `bml_send_with`, but returns after the timeout at the latest. After `BML_ERR_TIMED_OUT` the
// message is withdrawn, and no receive will get it. If the peer has begun to receive it by then, the
// rest goes from a copy, and the send succeeds.
bml_result bml_send_within(const bml_endpoint *endpoint,
                           bml_peer peer,
                           uint64_t tag,
                           uint64_t data,
                           uint32_t flags,
                           const void *buffer,
                           size_t len,
                           int timeout_ms);

// Waits for the oldest message from `source` with this tag. `message` may be NULL; it is filled
// after `BML_ERR_TRUNCATED` too.
bml_result bml_recv(const bml_endpoint *endpoint,
                    bml_peer source,
                    uint64_t tag,
                    void *buffer,
                    size_t capacity,
                    bml_message *message);

// As `bml_recv`, for any tag that equals `tag` outside the bits of `ignore`, or with the flag
// `BML_UNTAGGED`. The timeout limits the wait for a match, and not the transfer.
bml_result bml_recv_with(const bml_endpoint *endpoint,
                         bml_peer source,
                         uint64_t tag,
                         uint64_t ignore,
                         uint32_t flags,
                         void *buffer,
                         size_t capacity,
                         int timeout_ms,
                         bml_message *message);

// As `bml_recv_with`, but the timeout limits the transfer too. After `BML_ERR_TIMED_OUT` nothing
// touches the buffer, and a message that had begun to arrive is kept whole for the next receive.
bml_result bml_recv_within(const bml_endpoint *endpoint,
                           bml_peer source,
                           uint64_t tag,
                           uint64_t ignore,
                           uint32_t flags,
                           void *buffer,
                           size_t capacity,
                           int timeout_ms,
                           bml_message *message);

// Describes the oldest waiting message that matches and leaves it there, or returns `BML_AGAIN`.
bml_result bml_peek(const bml_endpoint *endpoint,
                    bml_peer source,
                    uint64_t tag,
                    uint64_t ignore,
                    uint32_t flags,
                    bml_message *message);

// As `bml_peek`, but only the holder of the claim can then receive the message.
bml_result bml_claim_message(const bml_endpoint *endpoint,
                             bml_peer source,
                             uint64_t tag,
                             uint64_t ignore,
                             uint32_t flags,
                             bml_message *message,
                             bml_claim *claim);

// As `bml_recv`, for a claimed message. After `BML_ERR_EXHAUSTED` the claim can be tried again.
bml_result bml_recv_claimed(const bml_endpoint *endpoint,
                            bml_claim claim,
                            void *buffer,
                            size_t capacity);

// Throws a claimed message away without fetching it. Its send succeeds.
bml_result bml_discard(const bml_endpoint *endpoint, bml_claim claim);

// Waits until a peer, or with `BML_ANY_PEER` each peer, has every message sent to it so far, and
// has carried out or refused every put, get and atomic; their completions say which. A large message
// gets there only when it is received. After `BML_ERR_UNCONFIRMED` every later flush, and the close,
// fail too, until the peer is removed or added again.
bml_result bml_flush(const bml_endpoint *endpoint,
                     bml_peer peer);

// As `bml_flush`, but returns after the timeout at the latest. After `BML_ERR_TIMED_OUT` the messages
// are still on their way.
bml_result bml_flush_within(const bml_endpoint *endpoint,
                            bml_peer peer,
                            int timeout_ms);

// Starts a `bml_send_with`. If `*operation` is then 0, the send is complete already and there is
// no completion. Otherwise leave the buffer unchanged until the completion with `token` is taken.
bml_result bml_isend(const bml_endpoint *endpoint,
                     bml_peer peer,
                     uint64_t tag,
                     uint64_t data,
                     uint32_t flags,
                     const void *buffer,
                     size_t len,
                     uint64_t token,
                     bml_operation *operation);

// Starts a `bml_recv_with`. Leave the buffer alone until the completion with `token` is taken.
// `operation` may be NULL.
bml_result bml_irecv(const bml_endpoint *endpoint,
                     bml_peer source,
                     uint64_t tag,
                     uint64_t ignore,
                     uint32_t flags,
                     void *buffer,
                     size_t capacity,
                     uint64_t token,
                     bml_operation *operation);

// As `bml_irecv`, for a claimed message. After `BML_ERR_EXHAUSTED` the claim can be tried again.
bml_result bml_irecv_claimed(const bml_endpoint *endpoint,
                             bml_claim claim,
                             void *buffer,
                             size_t capacity,
                             uint64_t token);

// Cancels a receive that has not matched, or a send of which nothing has left. Its completion
// then says `BML_ERR_CANCELLED`. If it is too late, the operation ends as it would have.
bml_result bml_cancel(const bml_endpoint *endpoint, bml_operation operation);

// Makes progress without blocking, and takes one completion or returns `BML_AGAIN`.
bml_result bml_poll(const bml_endpoint *endpoint, bml_completion *completion);

// Waits for one completion. Returns `BML_AGAIN` after the timeout or a `bml_wake`, and
// `BML_ERR_CLOSED` once the endpoint is closed and none is left.
bml_result bml_wait(const bml_endpoint *endpoint, int timeout_ms, bml_completion *completion);

// Ends each `bml_wait` that is under way, and any sleep on the descriptor.
bml_result bml_wake(const bml_endpoint *endpoint);

// Gives a descriptor for the caller's own event loop to watch for reading. It is always the same
// one, and the endpoint closes it. Only one of an endpoint's contexts can have it.
bml_result bml_descriptor(const bml_endpoint *endpoint, int *descriptor);

// Arms the descriptor, and gives the timeout for poll(2) or epoll_wait(2), which is 0 if there is
// work now. Call it before each sleep, and after each call `bml_poll` until `BML_AGAIN`.
bml_result bml_prepare_wait(const bml_endpoint *endpoint, int *timeout_ms);

// Allocates zeroed, page-aligned memory that large messages leave and enter without a copy, where
// the transport can do that. A peer that is sent part of it is able to read the rest, and one on this host
// the other allocations too. A forked child gets a copy: see `bml_fork_copy_limit`. If it is
// never freed, `mpi_show_mpi_alloc_mem_leaks` reports `file` and `line`.
bml_result bml_alloc_mem_at(const bml_endpoint *endpoint,
                            size_t len,
                            const char *file,
                            int line,
                            void **memory);

// Frees memory from `bml_alloc_mem`, on which no operation may be unfinished and no region exposed.
// NULL is allowed.
bml_result bml_free_mem(const bml_endpoint *endpoint, void *memory);

// Lets the transports keep memory of the caller's registered, as they do `bml_alloc_mem`'s. It
// must stay mapped until it is deregistered or the endpoint is closed.
bml_result bml_register_at(const bml_endpoint *endpoint,
                           void *memory,
                           size_t len,
                           const char *file,
                           int line);

// Withdraws a registration, on which no operation may be unfinished and no region exposed. NULL
// is allowed.
bml_result bml_deregister(const bml_endpoint *endpoint, void *memory);

// Lets the peers that are sent `*key` access memory of the caller's, with one right or both. They
// need no further call from this process. The memory must stay mapped until it is revoked or the
// endpoint is closed, and writable if peers may write. Their atomics are atomic with the program's
// own, if those are lock-free and of the same size.
bml_result bml_expose(const bml_endpoint *endpoint,
                      void *memory,
                      size_t len,
                      uint32_t rights,
                      bml_key *key);

// Takes a region back. Nothing touches the memory afterwards, whatever was in flight. Later
// operations fail with `BML_ERR_UNKNOWN_KEY`, as does a long one that was under way, which may have
// been carried out in part. Only RDMA reads in flight are waited for, up to `bml_suspect_timeout`.
bml_result bml_revoke(const bml_endpoint *endpoint, bml_key key);

// Writes to a peer's region, `offset` bytes from its start, and returns once the bytes are there.
//
// Each put, get and atomic takes effect exactly once, through any failover. Those of one endpoint on
// one peer do so in the order in which they were begun, and have no order with messages. The peer
// refuses one with `BML_ERR_UNKNOWN_KEY`, `BML_ERR_OUT_OF_RANGE`, `BML_ERR_MISALIGNED` or
// `BML_ERR_DENIED`, and later ones go on. If it fails or leaves, there is no telling whether an
// unfinished one took effect.
bml_result bml_put(const bml_endpoint *endpoint,
                   bml_peer peer,
                   bml_key key,
                   uint64_t offset,
                   const void *buffer,
                   size_t len);

// Fills the buffer from a peer's region.
bml_result bml_get(const bml_endpoint *endpoint,
                   bml_peer peer,
                   bml_key key,
                   uint64_t offset,
                   void *buffer,
                   size_t len);

// Starts a `bml_put`. Leave the buffer unchanged until the completion with `token` is taken. One
// always follows `BML_OK`, and says if the peer refused.
bml_result bml_iput(const bml_endpoint *endpoint,
                    bml_peer peer,
                    bml_key key,
                    uint64_t offset,
                    const void *buffer,
                    size_t len,
                    uint64_t token);

// Starts a `bml_get`. Leave the buffer alone until the completion with `token` is taken.
bml_result bml_iget(const bml_endpoint *endpoint,
                    bml_peer peer,
                    bml_key key,
                    uint64_t offset,
                    void *buffer,
                    size_t len,
                    uint64_t token);

// Updates `count` elements of a peer's region, each atomically and with its own operand. They must
// be aligned to their size there. Their old values go to `old` unless that is NULL, and it may be
// `operands` itself. `bml_put` has the order and the errors.
bml_result bml_atomic(const bml_endpoint *endpoint,
                      bml_peer peer,
                      bml_key key,
                      uint64_t offset,
                      bml_atomic_op op,
                      bml_datatype datatype,
                      size_t count,
                      const void *operands,
                      void *old);

// As `bml_atomic`, but replaces each element with `desired` if its bits are those of `expected`.
// `BML_OK` does not say whether they were: `old` does.
bml_result bml_compare_swap(const bml_endpoint *endpoint,
                            bml_peer peer,
                            bml_key key,
                            uint64_t offset,
                            bml_datatype datatype,
                            size_t count,
                            const void *expected,
                            const void *desired,
                            void *old);

// Starts a `bml_atomic`. The operands are copied at once. Leave `old` alone until the completion
// with `token` is taken.
bml_result bml_iatomic(const bml_endpoint *endpoint,
                       bml_peer peer,
                       bml_key key,
                       uint64_t offset,
                       bml_atomic_op op,
                       bml_datatype datatype,
                       size_t count,
                       const void *operands,
                       void *old,
                       uint64_t token);

// Starts a `bml_compare_swap`, on the terms of `bml_iatomic`.
bml_result bml_icompare_swap(const bml_endpoint *endpoint,
                             bml_peer peer,
                             bml_key key,
                             uint64_t offset,
                             bml_datatype datatype,
                             size_t count,
                             const void *expected,
                             const void *desired,
                             void *old,
                             uint64_t token);

// Takes the oldest event, or returns `BML_AGAIN`. The latest 4096 are kept.
bml_result bml_next_event(const bml_endpoint *endpoint, bml_event *event);

// Describes a peer.
bml_result bml_peer_describe(const bml_endpoint *endpoint, bml_peer peer, bml_peer_info *info);

// Describes each rail to a peer, best first, from index 0 until `BML_END`.
bml_result bml_rail_at(const bml_endpoint *endpoint,
                       bml_peer peer,
                       size_t index,
                       bml_rail_info *info);

// Writes the endpoint's metrics to `text` as a C string, in Prometheus's text format, and their
// length to `len`, which may be NULL. If `room` is not more than that length, it gives
// `BML_ERR_TRUNCATED` and an empty string. They take about 4 KiB, and 1 KiB more for each module.
bml_result bml_metrics(const bml_endpoint *endpoint, char *text, size_t room, size_t *len);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* BML_H */

/* How endpoints and processes end, and what the provider shares with its host. The argument names
 * a check, which prints "ok". */
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>
#include <time.h>

#include "nodes.h"

/* More than a receiver stores under limit_backlog, and less than a sender may inject. */
enum { BACKLOG = 3000, SIZE = 4096 };

static void close_endpoint(struct node *node) {
    OK(fi_close(&node->ep->fid));
    node->ep = NULL;
}

static void inject_numbered(struct node *node, int count, uint64_t tag) {
    char message[SIZE] = "";
    for (int i = 0; i < count; i++) OK(fi_tinject(node->ep, memcpy(message, &i, sizeof i), SIZE, 0, tag));
}

static void receive_numbered(int count, uint64_t tag) {
    for (int i = 0; i < count; i++) {
        OK(receive_with(tag, first, 0));
        CHECK(completion(&b, first).len == SIZE && !memcmp(in, &i, sizeof i));
    }
}

static void connect_pair(void) {
    open_pair(0);
    CHECK(fi_av_insert(b.av, a.card, 1, NULL, 0, NULL) == 1);
    OK(send_with(9, 8, FI_TRANSMIT_COMPLETE));
    completion(&a, first);
}

/* Opens b here and a in a new process, which runs `act` and exits. */
static pid_t open_apart(void (*act)(void)) {
    int up[2], down[2];
    OK(pipe(up) | pipe(down));
    pid_t child = fork();
    struct node *own = child ? &b : &a, *other = child ? &a : &b;
    open_node(own, 0);
    CHECK(write(child ? down[1] : up[1], own->card, CARD) == CARD);
    CHECK(read(child ? up[0] : down[0], other->card, CARD) == CARD);
    CHECK(fi_av_insert(own->av, other->card, 1, NULL, 0, NULL) == 1);
    if (child) return child;
    act();
    exit(0);
}

static void reap(pid_t child, int wanted) {
    int status;
    CHECK(waitpid(child, &status, 0) == child && status == wanted);
}

static void cancel(void *context) {
    OK(fi_cancel(&b.ep->fid, context));
    failure(&b, context, FI_ECANCELED);
}

/* New receives from b's peer stay posted, and searches find nothing. */
static void listen_in_vain(void) {
    struct fi_msg_tagged search = {NULL, NULL, 0, 0, 1, 0, contexts + 2, 0};
    const uint64_t searches[] = {FI_PEEK, FI_PEEK | FI_CLAIM, FI_PEEK | FI_DISCARD};
    OK(fi_trecv(b.ep, in, 8, NULL, 0, 1, 0, contexts + 3));
    OK(fi_recv(b.ep, in, 8, NULL, 0, second));
    for (int i = 0; i < 3; i++) {
        OK(fi_trecvmsg(b.ep, &search, searches[i]));
        failure(&b, contexts + 2, FI_ENOMSG);
    }
    CHECK(is_empty(&b));
    cancel(contexts + 3);
    cancel(second);
}

static void version_0(void) {
    struct fi_info *found;
    OK(fi_getinfo(0, NULL, NULL, 0, NULL, &found));
    CHECK(!strcmp(found->fabric_attr->prov_name, "bml"));
}

static void closed_peer(void) {
    connect_pair();
    OK(fi_trecv(b.ep, in, 8, NULL, 0, 1, 0, first));
    OK(fi_trecv(b.ep, in, 8, NULL, 0, 1, 0, second));
    close_endpoint(&a);
    /* This one is cancelled before a read has shown the provider that the peer is gone. */
    cancel(second);
    listen_in_vain();
    cancel(first);
    /* What came before the end can still be received. */
    OK(fi_trecv(b.ep, in, 8, NULL, 0, 9, 0, first));
    CHECK(completion(&b, first).len == 8);
    close_node(&b);
}

static void close_at_once(void) { close_node(&a); }

static void unmet_peer(void) {
    reap(open_apart(close_at_once), 0);
    OK(fi_trecv(b.ep, in, 8, NULL, 0, 1, 0, first));
    /* Much longer than the bml_refusal_timeout that this runs with. */
    CHECK(fi_cq_sread(b.cq, in, 1, NULL, 10000) == -FI_EAGAIN);
    CHECK(fi_tinject(b.ep, out, 8, 0, 1) == -FI_EHOSTUNREACH);
    listen_in_vain();
    cancel(first);
    close_node(&b);
}

static void greet_and_stop(void) {
    OK(send_with(9, 8, FI_TRANSMIT_COMPLETE));
    completion(&a, first);
    raise(SIGSTOP);
}

static pid_t open_stopped_peer(void) {
    pid_t child = open_apart(greet_and_stop);
    CHECK(waitpid(child, NULL, WUNTRACED) == child);
    return child;
}

static void killed_peer(void) {
    pid_t child = open_stopped_peer();
    OK(fi_trecv(b.ep, in, 8, NULL, 0, 1, 0, first));
    OK(kill(child, SIGKILL));
    failure(&b, first, FI_EHOSTUNREACH);
    CHECK(fi_trecv(b.ep, in, 8, NULL, 0, 1, 0, first) == -FI_EHOSTUNREACH);
    close_node(&b);
}

static void late_loss(void) {
    pid_t child = open_stopped_peer();
    OK(fi_tinject(b.ep, out, 8, 0, 1));
    OK(kill(child, SIGKILL));
    CHECK(fi_cq_sread(b.cq, in, 1, NULL, PATIENCE_MS) == -FI_EHOSTUNREACH);
    CHECK(is_empty(&b) && fi_cntr_readerr(b.sends) == 1);
    close_node(&b);
}

static void inject_a_backlog(void) { inject_numbered(&a, BACKLOG, 1); }

static void exit_without_closing(void) {
    pid_t child = open_apart(inject_a_backlog);
    usleep(500000);
    receive_numbered(BACKLOG, 1);
    reap(child, 0);
    close_node(&b);
}

static void lossy_close(void) {
    connect_pair();
    inject_a_backlog();
    CHECK(fi_close(&a.ep->fid) == -FI_EIO);
    close_node(&a);
    close_node(&b);
}

/* The sender gives up on a message whose header has arrived. */
static void lost_message(void) {
    connect_pair();
    OK(send_with(1, LARGE, 0));
    CHECK(fi_close(&a.ep->fid) == -FI_EIO);
    OK(fi_trecv(b.ep, in, LARGE, NULL, 0, 1, 0, first));
    failure(&b, first, FI_ECONNRESET);
}

static void *close_a(void *unused) {
    int closed = fi_close(&a.ep->fid);
    CHECK(closed == 0 || closed == -FI_EIO);
    return unused;
}

/* Neither will receive, so neither waits. Meanwhile the closing endpoint's domain stays usable. */
static void mutual_close(void) {
    pthread_t closer;
    struct fid_cq *queue;
    connect_pair();
    inject_numbered(&a, BACKLOG, 1);
    inject_numbered(&b, BACKLOG, 1);
    OK(fi_cq_open(a.domain, &(struct fi_cq_attr){0}, &queue, NULL));
    OK(pthread_create(&closer, NULL, close_a, NULL));
    usleep(100000);
    CHECK(fi_cq_read(queue, in, 1) == -FI_EAGAIN);
    OK(fi_close(&queue->fid));
    int closed = fi_close(&b.ep->fid);
    CHECK(closed == 0 || closed == -FI_EIO);
    OK(pthread_join(closer, NULL));
}

/* The oldest copies wait for their receives, while more than the limit passes them. */
static void stuck_inject(void) {
    connect_pair();
    inject_a_backlog();
    for (int i = 0; i < 2 * BACKLOG; i++) {
        ssize_t result;
        OK(receive_with(2, first, 0));
        while ((result = fi_tinject(a.ep, out, SIZE, 0, 2)) == -FI_EAGAIN) is_empty(&a);
        CHECK(result == 0);
        while (is_empty(&b)) is_empty(&a);
    }
    receive_numbered(BACKLOG, 1);
}

/* With room for one operation. */
static void full_endpoint(void) {
    connect_pair();
    OK(receive_with(9, first, FI_PEEK | FI_CLAIM));
    completion(&b, first);
    OK(receive_with(2, second, 0));
    CHECK(receive_with(0, first, FI_CLAIM) == -FI_EAGAIN);
    cancel(second);
    OK(receive_with(0, first, FI_CLAIM));
    CHECK(completion(&b, first).len == 8);
    /* A message for a multi-receive buffer waits for room too. */
    OK(receive_with(2, second, 0));
    OK(fi_recvmsg(b.ep, &(struct fi_msg){&(struct iovec){in, 500}, NULL, 1, FI_ADDR_UNSPEC, first, 0}, FI_MULTI_RECV));
    OK(fi_sendmsg(a.ep, &(struct fi_msg){&(struct iovec){out, 8}, NULL, 1, 0, first, 0}, FI_DELIVERY_COMPLETE));
    completion(&a, first);
    CHECK(is_empty(&b));
    cancel(second);
    CHECK(completion(&b, first).buf == in && !memcmp(in, out, 8));
}

static _Atomic int stop;

static void *keep_reading(void *unused) {
    while (!stop) CHECK(is_empty(&a));
    return unused;
}

/* Another thread is in the provider at most of these forks. */
static void forked_child(void) {
    pthread_t reader;
    connect_pair();
    OK(pthread_create(&reader, NULL, keep_reading, NULL));
    for (int i = 0; i < 20; i++) {
        pid_t child = fork();
        if (child == 0) {
            alarm(PATIENCE_MS / 1000);
            CHECK(fi_tinject(a.ep, out, 8, 0, 1) == -FI_EOPBADSTATE);
            CHECK(fi_cq_sread(a.cq, in, 1, NULL, -1) == -FI_EOPBADSTATE);
            if (i % 2) close_node(&a);
            exit(0);
        }
        reap(child, 0);
    }
    stop = 1;
    OK(pthread_join(reader, NULL));
    inject_numbered(&a, 1, 1);
    receive_numbered(1, 1);
    close_node(&a);
    close_node(&b);
}

static void *send_and_poll(void *unused) {
    /* The cancellation is pending through every call, each of which makes system calls. */
    OK(pthread_cancel(pthread_self()));
    connect_pair();
    for (int i = 0; i < 10000; i++) is_empty(&a);
    for (int round = 0; round < 20; round++) {
        /* Long enough for the receiver's progress thread to fall asleep, so that a send must wake it. */
        for (clock_t start = clock(); clock() - start < CLOCKS_PER_SEC / 100;) is_empty(&a);
        inject_numbered(&a, 100, 1);
        receive_numbered(100, 1);
    }
    stop = 1;
    pthread_testcancel();
    return unused;
}

static void *block_on_queue(void *unused) { fi_cq_sread(b.cq, in, 1, NULL, -1); return unused; }
static void *block_on_sources(void *unused) { fi_cq_sreadfrom(b.cq, in, 1, &(fi_addr_t){0}, NULL, -1); return unused; }
static void *block_on_counter(void *unused) { fi_cntr_wait(b.sends, 1, -1); return unused; }
static void *block_on_events(void *events) { fi_eq_sread(events, &(uint32_t){0}, in, 64, -1, 0); return events; }

static void cancelled_threads(void) {
    void *(*const blockers[])(void *) = {block_on_queue, block_on_sources, block_on_counter, block_on_events};
    pthread_t threads[4];
    struct fid_eq *events;
    void *end;
    OK(pthread_create(threads, NULL, send_and_poll, NULL));
    CHECK(pthread_join(*threads, &end) == 0 && end == PTHREAD_CANCELED && stop);
    OK(fi_eq_open(fabric, &(struct fi_eq_attr){.wait_obj = FI_WAIT_UNSPEC}, &events, NULL));
    for (int i = 0; i < 4; i++) OK(pthread_create(threads + i, NULL, blockers[i], events));
    usleep(100000);
    for (int i = 0; i < 4; i++) OK(pthread_cancel(threads[i]));
    for (int i = 0; i < 4; i++) CHECK(pthread_join(threads[i], &end) == 0 && end == PTHREAD_CANCELED);
    inject_numbered(&a, 1, 1);
    receive_numbered(1, 1);
    close_node(&a);
    close_node(&b);
}

static void errno_is_kept(void) {
    errno = EDOM;
    connect_pair();
    OK(receive_with(1, second, 0));
    OK(send_with(1, LARGE, 0));
    completion(&b, second);
    CHECK(fi_cq_sread(b.cq, in, 1, NULL, 10) == -FI_EAGAIN);
    close_node(&a);
    close_node(&b);
    CHECK(errno == EDOM);
}

#define NAMED(check) {#check, check}

int main(int argc, char **argv) {
    const struct { const char *name; void (*run)(void); } checks[] = {
        NAMED(version_0), NAMED(closed_peer), NAMED(unmet_peer), NAMED(killed_peer), NAMED(late_loss),
        NAMED(exit_without_closing), NAMED(lossy_close), NAMED(mutual_close), NAMED(stuck_inject),
        NAMED(full_endpoint), NAMED(forked_child), NAMED(errno_is_kept), NAMED(lost_message),
        NAMED(cancelled_threads)};
    open_fabric();
    for (size_t i = 0; argc == 2 && i < sizeof checks / sizeof *checks; i++) {
        if (strcmp(argv[1], checks[i].name)) continue;
        checks[i].run();
        return puts("ok") < 0;
    }
    return 2;
}

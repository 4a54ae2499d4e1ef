/* What libfabric's manual promises and the MPI runtimes do not exercise, between endpoints in one
 * process. Prints "ok NAME" for each check. */
#include <poll.h>
#include <pthread.h>
#include <rdma/fi_rma.h>
#include <time.h>

#include "nodes.h"

static int is_refused(struct fi_info *hints) {
    struct fi_info *found;
    int result = fi_getinfo(API, NULL, NULL, 0, hints, &found);
    fi_freeinfo(hints);
    return result == -FI_ENODATA;
}

#define REFUSES(setting) ((asked = hints(FI_MSG | FI_RMA))->setting, CHECK(is_refused(asked)))

static void post_multi(char *buffer, size_t len, void *context) {
    struct fi_msg message = {&(struct iovec){buffer, len}, NULL, 1, FI_ADDR_UNSPEC, context, 0};
    OK(fi_recvmsg(b.ep, &message, FI_MULTI_RECV));
}

static void only_what_works_is_offered(void) {
    struct fi_info *asked, *found;
    CHECK(is_refused(hints(FI_RMA | FI_HMEM)) && is_refused(hints(FI_RMA | FI_RMA_EVENT)));
    REFUSES(ep_attr->protocol_version = 99);
    REFUSES(ep_attr->max_order_waw_size = SIZE_MAX);
    REFUSES(tx_attr->msg_order = FI_ORDER_SAW);
    REFUSES(tx_attr->rma_iov_limit = 2);
    REFUSES(tx_attr->inject_size = LARGE);
    REFUSES(rx_attr->iov_limit = 5);
    REFUSES(domain_attr->mr_key_size = 9);
    REFUSES(domain_attr->mr_iov_limit = 2);
    REFUSES(domain_attr->max_err_data = 1);
    REFUSES(domain_attr->threading = 99);
    REFUSES(domain_attr->av_type = 99);
    REFUSES(addr_format = FI_SOCKADDR_IN);
    REFUSES(ep_attr->type = FI_EP_MSG);
    REFUSES(tx_attr->op_flags = FI_MATCH_COMPLETE);
    (asked = hints(FI_TAGGED))->domain_attr->threading = FI_THREAD_DOMAIN;
    OK(fi_getinfo(API, NULL, NULL, 0, asked, &found));
    CHECK(!(found->caps & (FI_MSG | FI_RMA | FI_DIRECTED_RECV)) && found->mode == 0 && found->domain_attr->mr_mode == 0);
    CHECK(found->domain_attr->threading == FI_THREAD_DOMAIN);
    fi_freeinfo(asked);
    fi_freeinfo(found);

    struct fid_cq *queue;
    open_pair(0);
    CHECK(fi_write(a.ep, out, 1, NULL, 0, 0, 0, NULL) == -FI_EOPNOTSUPP);
    CHECK(fi_cq_open(a.domain, &(struct fi_cq_attr){.wait_obj = FI_WAIT_MUTEX_COND}, &queue, NULL) == -FI_ENOSYS);
    CHECK(send_with(0, 1, FI_MATCH_COMPLETE) == -FI_EBADFLAGS);
}

static void misuse_is_refused(void) {
    size_t len = 8;
    open_pair(0);
    CHECK(fi_getname(&a.ep->fid, in, &len) == -FI_ETOOSMALL && len == CARD);
    CHECK(fi_tinject(a.ep, out, 1, 5, 0) == -FI_EINVAL);
    CHECK(fi_tinject(a.ep, out, info->tx_attr->inject_size + 1, 0, 0) == -FI_EMSGSIZE);
    CHECK(fi_tinject(a.ep, NULL, 1, 0, 0) == -FI_EINVAL);
    CHECK(fi_trecv(a.ep, NULL, 1, NULL, 0, 0, 0, first) == -FI_EINVAL);
    CHECK(receive_with(0, first, FI_CLAIM) == -FI_EINVAL);
    CHECK(fi_ep_bind(a.ep, &b.cq->fid, FI_SEND) == -FI_EDOMAIN);
    CHECK(fi_close(&a.cq->fid) == -FI_EBUSY && fi_close(&a.av->fid) == -FI_EBUSY);
    CHECK(fi_close(&a.sends->fid) == -FI_EBUSY && fi_close(&a.domain->fid) == -FI_EBUSY);
}

static void addresses(void) {
    char cards[2][CARD] = {"not a card"}, text[100];
    fi_addr_t given[2], zero = 0;
    int errors[2];
    size_t len = sizeof text;
    open_pair(0);
    memcpy(cards[1], a.card, CARD);
    CHECK(fi_av_insert(a.av, cards, 2, given, FI_SYNC_ERR, errors) == 1);
    CHECK(given[0] == FI_ADDR_NOTAVAIL && errors[0] == FI_EINVAL && given[1] == 1 && errors[1] == 0);
    CHECK(fi_av_lookup(a.av, 1, text, &len) == 0 && len == CARD && !memcmp(text, a.card, CARD));
    len = 7;
    CHECK(!strcmp(fi_av_straddr(a.av, a.card, text, &len), "bml://") && len > 7);
    OK(fi_av_remove(a.av, &zero, 1, 0));
    CHECK(fi_tinject(a.ep, out, 1, 0, 0) == -FI_EINVAL);
    CHECK(fi_av_insert(a.av, b.card, 1, given, 0, NULL) == 1 && given[0] == 0);
}

static void a_sender_inserted_late_is_the_same_peer(void) {
    open_pair(0);
    OK(send_with(5, 10, FI_TRANSMIT_COMPLETE | FI_REMOTE_CQ_DATA));
    CHECK(completion(&a, first).flags == (FI_SEND | FI_TAGGED));
    OK(receive_with(5, first, FI_PEEK));
    struct fi_cq_tagged_entry seen = completion(&b, first);
    CHECK(seen.len == 10 && seen.tag == 5 && seen.data == 77 && seen.flags & FI_REMOTE_CQ_DATA);
    CHECK(fi_av_insert(b.av, a.card, 1, NULL, 0, NULL) == 1);
    OK(fi_trecv(b.ep, in, 4, NULL, 0, 4, 1, second));
    struct fi_cq_err_entry cut = failure(&b, second, FI_ETRUNC);
    CHECK(cut.len == 4 && cut.olen == 6 && cut.tag == 5 && !memcmp(in, out, 4));
}

static void discarding(void) {
    open_pair(0);
    OK(send_with(1, LARGE, 0));
    OK(send_with(2, LARGE, 0));
    /* The two that nobody has received do not hold this one up. */
    OK(send_with(3, 1, FI_DELIVERY_COMPLETE));
    completion(&a, first);
    OK(receive_with(3, second, 0));
    completion(&b, second);
    OK(receive_with(1, first, FI_PEEK | FI_DISCARD));
    CHECK(completion(&b, first).len == LARGE);
    OK(receive_with(2, first, FI_PEEK | FI_CLAIM));
    completion(&b, first);
    OK(receive_with(0, first, FI_CLAIM | FI_DISCARD));
    completion(&b, first);
    for (int tag = 1; tag <= 3; tag++) {
        OK(receive_with(tag, first, FI_PEEK));
        failure(&b, first, FI_ENOMSG);
        if (tag < 3) completion(&a, first);
    }
}

static void selective_completion_and_counters(void) {
    open_pair(FI_SELECTIVE_COMPLETION);
    OK(send_with(1, 8, 0));
    OK(fi_tinject(a.ep, out, 8, 0, 1));
    OK(fi_cntr_wait(a.sends, 2, PATIENCE_MS));
    CHECK(is_empty(&a) && fi_cntr_wait(a.sends, 3, 1) == -FI_ETIMEDOUT);
    OK(send_with(1, 8, FI_COMPLETION));
    completion(&a, first);
    OK(fi_cntr_add(a.sends, 10));
    CHECK(fi_cntr_read(a.sends) == 13 && fi_cntr_readerr(a.sends) == 0);
    OK(fi_trecv(a.ep, in, 8, NULL, FI_ADDR_UNSPEC, 0, 0, second));
    OK(fi_cancel(&a.ep->fid, second));
    failure(&a, second, FI_ECANCELED);
}

static void multi_receive(void) {
    size_t least = 50;
    struct iovec parts[] = {{out, 30}, {NULL, 0}, {out + 30, 30}};
    open_pair(0);
    OK(fi_setopt(&b.ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &least, sizeof least));
    post_multi(in, 160, &contexts[0]);
    post_multi(in + 200, 200, &contexts[1]);
    OK(fi_recv(b.ep, in + 400, 200, NULL, FI_ADDR_UNSPEC, &contexts[2]));
    post_multi(in + 600, LARGE + 100, &contexts[3]);
    for (int i = 0; i < 3; i++) OK(fi_sendv(a.ep, parts, NULL, 3, 0, first));
    for (int i = 0; i < 3; i++) {
        struct fi_cq_tagged_entry entry = completion(&b, &contexts[i / 2]);
        CHECK(entry.buf == in + (i < 2 ? 60 * i : 200) && entry.len == 60 && !memcmp(entry.buf, out, 60));
        CHECK(entry.flags == (FI_RECV | FI_MSG | (i == 1 ? FI_MULTI_RECV : 0)));
    }
    /* This does not fit what is left of the second buffer, so it goes to the next receive. */
    OK(fi_inject(a.ep, out, 150, 0));
    CHECK(completion(&b, &contexts[1]).flags == FI_MULTI_RECV);
    CHECK(completion(&b, &contexts[2]).len == 150);
    OK(fi_send(a.ep, out, LARGE, NULL, 0, first));
    CHECK(completion(&b, &contexts[3]).len == LARGE && !memcmp(in + 600, out, LARGE));
    OK(fi_cancel(&b.ep->fid, &contexts[3]));
    CHECK(failure(&b, &contexts[3], FI_ECANCELED).flags & FI_MULTI_RECV);
}

/* Nothing is received until the sender is held back, and then nothing is missing. */
static void injecting_is_bounded(void) {
    int sent = 0;
    ssize_t result;
    open_pair(0);
    while ((result = fi_tinject(a.ep, memcpy(in, &sent, sizeof sent), 4096, 0, 1)) == 0) CHECK(++sent < 10000);
    CHECK(result == -FI_EAGAIN);
    for (int i = 0; i < sent; i++) {
        OK(receive_with(1, first, 0));
        CHECK(completion(&b, first).len == 4096 && !memcmp(in, &i, sizeof i));
    }
}

static void closing_delivers_and_then_refuses_sends(void) {
    open_pair(0);
    CHECK(fi_av_insert(b.av, a.card, 1, NULL, 0, NULL) == 1);
    OK(fi_trecv(b.ep, in, 8, NULL, 0, 1, 0, first));
    OK(fi_trecv(b.ep, in, 8, NULL, 0, 2, 0, second));
    OK(fi_tinject(a.ep, out, 8, 0, 1));
    OK(fi_close(&a.ep->fid));
    a.ep = NULL;
    completion(&b, first);
    CHECK(fi_tinject(b.ep, out, 8, 0, 1) == -FI_ECONNRESET && is_empty(&b));
    OK(fi_cancel(&b.ep->fid, second));
    failure(&b, second, FI_ECANCELED);
}

static void *wait_twice(void *signalled) {
    CHECK(fi_cq_sread(a.cq, in, 1, NULL, -1) == -FI_EAGAIN);
    CHECK(write(*(int *)signalled, "", 1) == 1);
    completion(&a, first);
    return NULL;
}

/* The send completes within its call, so only the provider can tell the waiting thread. */
static void waking(void) {
    pthread_t waiter;
    int signalled[2];
    char byte;
    open_pair(0);
    OK(send_with(1, 8, FI_TRANSMIT_COMPLETE));
    completion(&a, first);
    CHECK(fi_cq_sread(a.cq, in, 1, NULL, 1) == -FI_EAGAIN);
    OK(pipe(signalled));
    OK(pthread_create(&waiter, NULL, wait_twice, &signalled[1]));
    usleep(50000);
    OK(fi_cq_signal(a.cq));
    CHECK(read(signalled[0], &byte, 1) == 1);
    usleep(50000);
    OK(send_with(1, 8, 0));
    OK(pthread_join(waiter, NULL));
}

static struct fid_ep *open_beside(struct node *node, struct fid_cq *sends, struct fid_cq *receives) {
    struct fid_ep *ep;
    OK(fi_endpoint(node->domain, info, &ep, NULL));
    OK(fi_ep_bind(ep, &node->av->fid, 0));
    OK(fi_ep_bind(ep, &sends->fid, FI_SEND));
    OK(fi_ep_bind(ep, &receives->fid, FI_RECV));
    return ep;
}

static void insert_endpoint(struct node *node, struct fid_ep *ep) {
    char card[CARD];
    OK(fi_getname(&ep->fid, card, &(size_t){CARD}));
    CHECK(fi_av_insert(node->av, card, 1, NULL, 0, NULL) == 1);
}

static void each_direction_has_its_own_queue(void) {
    struct node receives;
    open_pair(0);
    OK(fi_cq_open(a.domain, &(struct fi_cq_attr){.format = FI_CQ_FORMAT_TAGGED}, &receives.cq, NULL));
    struct fid_ep *ep = open_beside(&a, a.cq, receives.cq);
    OK(fi_enable(ep));
    insert_endpoint(&a, ep);
    OK(fi_trecv(ep, in, 4, NULL, 1, 1, 0, second));
    OK(fi_tsend(ep, out, 8, NULL, 1, 1, first));
    /* The error in one queue holds nothing up in the other. */
    CHECK(completion(&a, first).flags == (FI_SEND | FI_TAGGED) && is_empty(&a));
    CHECK(failure(&receives, second, FI_ETRUNC).olen == 4 && is_empty(&receives));
    CHECK(fi_close(&receives.cq->fid) == -FI_EBUSY);
    OK(fi_close(&ep->fid));
    OK(fi_close(&receives.cq->fid));
}

static void endpoints_share_a_queue_and_a_counter(void) {
    struct fi_cq_tagged_entry entries[2];
    open_pair(0);
    struct fid_ep *ep = open_beside(&a, a.cq, a.cq);
    OK(fi_ep_bind(ep, &a.sends->fid, FI_SEND));
    OK(fi_enable(ep));
    for (int i = 0; i < 2; i++) {
        OK(fi_tsend(a.ep, out, 8, NULL, 0, 1, first));
        OK(fi_tsend(ep, out, 8, NULL, 0, 1, second));
    }
    OK(fi_cntr_wait(a.sends, 4, PATIENCE_MS));
    /* They take turns. */
    for (int i = 0; i < 2; i++) CHECK(fi_cq_read(a.cq, entries + i, 1) == 1);
    CHECK(entries[0].op_context != entries[1].op_context);
    /* Entries outlive their endpoint, and what was unfinished at its close gives none. */
    OK(fi_trecv(a.ep, in, 8, NULL, FI_ADDR_UNSPEC, 1, 0, contexts + 2));
    OK(fi_close(&a.ep->fid));
    a.ep = ep;
    for (int i = 0; i < 2; i++) CHECK(fi_cq_read(a.cq, entries + i, 1) == 1);
    CHECK(entries[0].op_context != entries[1].op_context && is_empty(&a));
    OK(send_with(1, 8, FI_DELIVERY_COMPLETE));
    completion(&a, first);
    CHECK(fi_cntr_read(a.sends) == 5 && fi_cntr_readerr(a.sends) == 0);
}

/* No call follows the sends, and the promise of more is broken. */
static void more_is_only_a_hint(void) {
    open_pair(0);
    OK(send_with(9, 8, FI_TRANSMIT_COMPLETE));
    completion(&a, first);
    for (int len = 1; len <= 3; len++) OK(send_with(1, len, FI_MORE));
    for (size_t len = 1; len <= 3; len++) {
        OK(receive_with(1, second, 0));
        CHECK(completion(&b, second).len == len);
    }
}

static void multi_receive_is_reported_before_a_later_tagged_message(void) {
    open_pair(0);
    post_multi(in + 100, 4000, first);
    for (int round = 0; round < 50; round++) {
        OK(fi_trecv(b.ep, in, 8, NULL, FI_ADDR_UNSPEC, 1, 0, second));
        OK(fi_send(a.ep, out, 8, NULL, 0, first));
        OK(fi_tsend(a.ep, out, 8, NULL, 0, 1, second));
        completion(&a, first), completion(&a, second);
        CHECK(completion(&b, first).flags & FI_MSG);
        CHECK(completion(&b, second).flags & FI_TAGGED);
    }
}

/* The message is too long to go before its receive, which only progress on b can start. */
static void multi_receive_needs_no_read_of_its_own_queue(void) {
    struct fi_cq_tagged_entry entry;
    ssize_t result;
    open_node(&a, 0);
    b.domain = a.domain;
    open_in_domain(&b, 0);
    CHECK(fi_av_insert(a.av, b.card, 1, NULL, 0, NULL) == 1);
    for (int way = 0; way < 4; way++) {
        time_t end = time(NULL) + PATIENCE_MS / 1000;
        post_multi(memset(in, 0, LARGE), LARGE, second);
        OK(fi_send(a.ep, out, LARGE, NULL, 0, first));
        if (way == 0) OK(fi_cntr_wait(a.sends, 1, PATIENCE_MS));
        while (way == 1 && fi_cntr_read(a.sends) < 2) CHECK(time(NULL) < end);
        if (way == 2) {
            while ((result = fi_cq_read(a.cq, &entry, 1)) == -FI_EAGAIN) CHECK(time(NULL) < end);
            CHECK(result == 1);
        } else {
            completion(&a, first);
        }
        CHECK(completion(&b, second).len == LARGE && !memcmp(in, out, LARGE));
    }
}

static fi_addr_t source_of_next_message(void) {
    struct fi_cq_tagged_entry entry;
    fi_addr_t source;
    OK(fi_tinject(a.ep, out, 8, 0, 1));
    OK(receive_with(1, first, 0));
    CHECK(fi_cq_sreadfrom(b.cq, &entry, 1, &source, NULL, PATIENCE_MS) == 1);
    return source;
}

static void sources(void) {
    struct fi_cq_tagged_entry entry;
    fi_addr_t address = 1;
    open_pair(0);
    CHECK(source_of_next_message() == FI_ADDR_NOTAVAIL);
    insert_endpoint(&b, b.ep);
    insert_endpoint(&b, a.ep);
    insert_endpoint(&b, a.ep);
    CHECK(source_of_next_message() == 1);
    OK(fi_av_remove(b.av, &address, 1, 0));
    CHECK(source_of_next_message() == 2);
    OK(send_with(1, 8, 0));
    CHECK(fi_cq_readfrom(a.cq, &entry, 1, &address) == 1 && address == FI_ADDR_NOTAVAIL);
}

static void receives_in_several_parts(void) {
    struct iovec parts[] = {{in + LARGE, 10}, {NULL, 0}, {in, LARGE - 10}, {0}, {0}};
    struct fi_msg_tagged claimed = {parts, NULL, 3, FI_ADDR_UNSPEC, 1, 0, second, 0};
    open_pair(FI_SELECTIVE_COMPLETION);
    for (size_t len = 4; len <= LARGE; len *= 8) {
        memset(in, 0, sizeof in);
        OK(fi_trecvv(b.ep, parts, NULL, 3, FI_ADDR_UNSPEC, 1, 0, second));
        OK(send_with(1, len, 0));
        size_t head = len < 10 ? len : 10;
        CHECK(completion(&b, second).len == len && !memcmp(in + LARGE, out, head) && !in[LARGE + head]);
        CHECK(!memcmp(in, out + 10, len - head) && !in[len - head]);
    }
    parts[2].iov_len = 5;
    memset(in, 0, sizeof in);
    OK(send_with(1, 20, FI_DELIVERY_COMPLETE | FI_COMPLETION));
    completion(&a, first);
    OK(fi_trecvmsg(b.ep, &claimed, FI_PEEK | FI_CLAIM));
    completion(&b, second);
    OK(fi_trecvmsg(b.ep, &claimed, FI_CLAIM));
    CHECK(failure(&b, second, FI_ETRUNC).olen == 5 && !memcmp(in, out + 10, 5) && !in[5]);
    OK(fi_recvv(b.ep, parts, NULL, 3, FI_ADDR_UNSPEC, second));
    OK(fi_cancel(&b.ep->fid, second));
    CHECK(failure(&b, second, FI_ECANCELED).flags == (FI_RECV | FI_MSG) && !memcmp(in, out + 10, 5));
    CHECK(fi_recvv(b.ep, parts, NULL, 5, FI_ADDR_UNSPEC, second) == -FI_EINVAL);
}

static int is_readable(struct fid *object, int milliseconds) {
    struct pollfd watched = {.events = POLLIN};
    OK(fi_control(object, FI_GETWAIT, &watched.fd));
    return poll(&watched, 1, milliseconds);
}

/* Nothing calls the receiver between its fi_trywait and its waking. */
static void descriptors(void) {
    struct fid_cq *sends, *receives;
    struct fid_cntr *count;
    open_pair(0);
    OK(fi_cq_open(b.domain, &(struct fi_cq_attr){.wait_obj = FI_WAIT_FD}, &sends, NULL));
    OK(fi_cq_open(b.domain, &(struct fi_cq_attr){.wait_obj = FI_WAIT_FD}, &receives, NULL));
    OK(fi_cntr_open(b.domain, &(struct fi_cntr_attr){.wait_obj = FI_WAIT_FD}, &count, NULL));
    struct fid *objects[] = {&sends->fid, &receives->fid, &count->fid}, *plain = &b.cq->fid;
    struct fid_ep *ep = open_beside(&b, sends, receives);
    OK(fi_ep_bind(ep, &count->fid, FI_RECV));
    OK(fi_enable(ep));
    insert_endpoint(&a, ep);
    CHECK(fi_trywait(fabric, &plain, 1) == -FI_EINVAL);
    for (size_t len = 1; len <= LARGE; len *= 32) {
        OK(fi_recv(ep, in, LARGE, NULL, FI_ADDR_UNSPEC, second));
        OK(fi_trywait(fabric, objects, 3));
        CHECK(!is_readable(objects[1], 10) && !is_readable(objects[2], 0));
        OK(fi_send(a.ep, out, len, NULL, 1, first));
        CHECK(is_readable(objects[1], PATIENCE_MS) && is_readable(objects[2], PATIENCE_MS));
        /* What waits in one queue keeps nobody from sleeping on the other. */
        CHECK(!is_readable(objects[0], 0) && fi_trywait(fabric, objects, 1) == 0);
        CHECK(fi_trywait(fabric, objects + 1, 1) == -FI_EAGAIN && fi_trywait(fabric, objects + 2, 1) == -FI_EAGAIN);
        CHECK(fi_cq_read(receives, in + LARGE, 1) == 1 && !memcmp(in, out, len));
        completion(&a, first);
    }
    OK(fi_cq_signal(sends));
    CHECK(is_readable(objects[0], 0));
    /* This one completes within its call. */
    insert_endpoint(&b, a.ep);
    while (fi_trywait(fabric, objects, 1)) {}
    OK(fi_send(ep, out, 8, NULL, 0, first));
    CHECK(is_readable(objects[0], PATIENCE_MS));
    OK(fi_close(&ep->fid));
    for (int i = 0; i < 3; i++) OK(fi_close(objects[i]));
}

static void a_node_and_a_service(void) {
    struct fi_info *asked = hints(FI_TAGGED), *server, *client;
    struct fid_ep *rival;
    char text[CARD];
    int error;
    fi_addr_t address;
    setenv("BML_MCA_bml_refusal_timeout", "1s", 1);
    open_node(&a, 0);
    unsetenv("BML_MCA_bml_refusal_timeout");
    OK(fi_getinfo(API, NULL, "7411", FI_SOURCE, asked, &server));
    OK(fi_getinfo(API, "127.0.0.1", "7411", 0, asked, &client));
    CHECK(fi_getinfo(API, "localhost", "7411", FI_NUMERICHOST, asked, &client->next) == -FI_ENODATA);
    CHECK(!strcmp(fi_av_straddr(a.av, client->dest_addr, text, &(size_t){CARD}), "bml://127.0.0.1:7411"));
    CHECK(fi_av_insert(a.av, client->src_addr, 1, NULL, FI_SYNC_ERR, &error) == 0 && error == FI_EINVAL);
    /* The port is free again after each close. */
    for (int life = 0; life < 2; life++) {
        struct fi_info *usual = info;
        if (life) close_node(&b);
        CHECK(fi_av_insert(a.av, client->dest_addr, 1, NULL, FI_SYNC_ERR, &error) == 0 && error == FI_EADDRNOTAVAIL);
        info = server;
        open_node(&b, 0);
        info = usual;
        CHECK(fi_endpoint(b.domain, server, &rival, NULL) == -FI_EADDRINUSE);
        if (life) CHECK(fi_av_insertsvc(a.av, "localhost", "7411", &address, 0, NULL) == 1);
        else CHECK(fi_av_insert(a.av, client->dest_addr, 1, &address, 0, NULL) == 1);
        CHECK(fi_av_lookup(a.av, address, text, &(size_t){CARD}) == 0 && !memcmp(text, b.card, CARD));
        OK(fi_tinject(a.ep, out, 8, address, 1));
        OK(receive_with(1, first, 0));
        completion(&b, first);
    }
    fi_freeinfo(asked);
    fi_freeinfo(server);
    fi_freeinfo(client);
}

/* As MPICH asks. Every send that could have left at once fits an inject, which waits for nobody. */
static void delivery_by_default(void) {
    struct fi_info *asked = hints(FI_TAGGED), *usual = info;
    asked->tx_attr->op_flags = FI_DELIVERY_COMPLETE;
    OK(fi_getinfo(API, NULL, NULL, 0, asked, &info));
    open_pair(0);
    OK(fi_tinject(a.ep, out, 65504, 0, 1));
    CHECK(info->tx_attr->inject_size == 65504 && fi_tinject(a.ep, out, 65505, 0, 1) == -FI_EMSGSIZE);
    for (int tag = 2; tag < 66; tag++) OK(fi_tsend(a.ep, out, 100, NULL, 0, tag, first));
    for (int tag = 2; tag < 66; tag++) completion(&a, first);
    for (int tag = 65; tag >= 1; tag--) {
        OK(receive_with(tag, second, FI_PEEK | FI_DISCARD));
        CHECK(completion(&b, second).len == (tag > 1 ? 100 : 65504));
    }
    fi_freeinfo(asked);
    fi_freeinfo(info);
    info = usual;
}

#define RUN(test) (test(), close_node(&a), close_node(&b), puts("ok " #test), fflush(stdout))

int main(void) {
    open_fabric();
    RUN(only_what_works_is_offered);
    RUN(misuse_is_refused);
    RUN(addresses);
    RUN(a_sender_inserted_late_is_the_same_peer);
    RUN(discarding);
    RUN(selective_completion_and_counters);
    RUN(multi_receive);
    RUN(injecting_is_bounded);
    RUN(closing_delivers_and_then_refuses_sends);
    RUN(waking);
    RUN(each_direction_has_its_own_queue);
    RUN(endpoints_share_a_queue_and_a_counter);
    RUN(more_is_only_a_hint);
    RUN(multi_receive_is_reported_before_a_later_tagged_message);
    RUN(multi_receive_needs_no_read_of_its_own_queue);
    RUN(sources);
    RUN(receives_in_several_parts);
    RUN(descriptors);
    RUN(a_node_and_a_service);
    RUN(delivery_by_default);
    OK(fi_close(&fabric->fid));
    fi_freeinfo(info);
}

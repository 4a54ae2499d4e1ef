/* Two libfabric endpoints, a and b, and short ways to use them. */
#include <rdma/fi_cm.h>
#include <rdma/fi_tagged.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CHECK(condition) check(condition, #condition, __LINE__)
#define OK(call) CHECK((call) == 0)
#ifndef API
#define API FI_VERSION(1, 9)
#endif

enum { CARD = 64, PATIENCE_MS = 60000, LARGE = 1 << 20 };

/* An endpoint in a domain of its own. Address 0 is the other one. */
struct node {
    struct fid_domain *domain;
    struct fid_av *av;
    struct fid_cq *cq;
    struct fid_cntr *sends;
    struct fid_ep *ep;
    char card[CARD];
};

static struct fid_fabric *fabric;
static struct fi_info *info;
static struct node a, b;
static char out[LARGE], in[2 * LARGE];
static struct fi_context contexts[4], *const first = contexts, *const second = contexts + 1;

static inline void check(int holds, const char *condition, int line) {
    if (holds) return;
    fprintf(stderr, "line %d: %s\n", line, condition);
    exit(1);
}

static inline struct fi_info *hints(uint64_t caps) {
    struct fi_info *hints = fi_allocinfo();
    hints->caps = caps;
    hints->fabric_attr->prov_name = strdup("bml");
    return hints;
}

/* All but enabling it. */
static inline void prepare_in_domain(struct node *node, uint64_t binding) {
    struct fi_cq_attr queue = {.format = FI_CQ_FORMAT_TAGGED, .wait_obj = FI_WAIT_UNSPEC};
    OK(fi_av_open(node->domain, &(struct fi_av_attr){.type = FI_AV_TABLE}, &node->av, NULL));
    OK(fi_cq_open(node->domain, &queue, &node->cq, NULL));
    OK(fi_cntr_open(node->domain, &(struct fi_cntr_attr){.wait_obj = FI_WAIT_UNSPEC}, &node->sends, NULL));
    OK(fi_endpoint(node->domain, info, &node->ep, NULL));
    CHECK(fi_enable(node->ep) == -FI_ENOAV);
    OK(fi_ep_bind(node->ep, &node->av->fid, 0));
    CHECK(fi_enable(node->ep) == -FI_ENOCQ);
    OK(fi_ep_bind(node->ep, &node->cq->fid, FI_SEND | FI_RECV | binding));
    OK(fi_ep_bind(node->ep, &node->sends->fid, FI_SEND));
    CHECK(fi_tinject(node->ep, out, 1, 0, 0) == -FI_EOPBADSTATE);
}

static inline void open_in_domain(struct node *node, uint64_t binding) {
    size_t len = CARD;
    prepare_in_domain(node, binding);
    OK(fi_enable(node->ep));
    OK(fi_getname(&node->ep->fid, node->card, &len));
}

static inline void open_node(struct node *node, uint64_t binding) {
    OK(fi_domain(fabric, info, &node->domain, NULL));
    open_in_domain(node, binding);
}

static inline void close_objects(struct node *node) {
    if (node->ep) OK(fi_close(&node->ep->fid));
    OK(fi_close(&node->sends->fid));
    OK(fi_close(&node->cq->fid));
    OK(fi_close(&node->av->fid));
}

static inline void close_node(struct node *node) {
    close_objects(node);
    /* A domain that the two share is closed with the second. */
    if (a.domain != b.domain) OK(fi_close(&node->domain->fid));
    node->domain = NULL;
}

/* b never learns a's address unless a check inserts it. */
static inline void open_pair(uint64_t binding) {
    open_node(&a, binding);
    open_node(&b, 0);
    CHECK(fi_av_insert(a.av, b.card, 1, NULL, 0, NULL) == 1);
}

static inline struct fi_cq_tagged_entry completion(struct node *node, void *context) {
    struct fi_cq_tagged_entry entry;
    CHECK(fi_cq_sread(node->cq, &entry, 1, NULL, PATIENCE_MS) == 1 && entry.op_context == context);
    return entry;
}

static inline struct fi_cq_err_entry failure(struct node *node, void *context, int error) {
    struct fi_cq_err_entry entry = {0};
    CHECK(fi_cq_sread(node->cq, &entry, 1, NULL, PATIENCE_MS) == -FI_EAVAIL);
    CHECK(fi_cq_readerr(node->cq, &entry, 0) == 1 && entry.op_context == context && entry.err == error);
    return entry;
}

static inline int is_empty(struct node *node) { return fi_cq_read(node->cq, in, 1) == -FI_EAGAIN; }

static inline ssize_t send_with(uint64_t tag, size_t len, uint64_t flags) {
    struct fi_msg_tagged message = {&(struct iovec){out, len}, NULL, 1, 0, tag, 0, first, 77};
    return fi_tsendmsg(a.ep, &message, flags);
}

static inline ssize_t receive_with(uint64_t tag, void *context, uint64_t flags) {
    struct fi_msg_tagged message = {&(struct iovec){in, LARGE}, NULL, 1, FI_ADDR_UNSPEC, tag, 0, context, 0};
    return fi_trecvmsg(b.ep, &message, flags);
}

static inline void open_fabric(void) {
    struct fi_info *asked = hints(FI_MSG | FI_TAGGED | FI_DIRECTED_RECV | FI_MULTI_RECV | FI_SOURCE);
    for (int at = 0; at < LARGE; at++) out[at] = at * 2654435761u >> 24;
    OK(fi_getinfo(API, NULL, NULL, 0, asked, &info));
    OK(fi_fabric(info->fabric_attr, &fabric, NULL));
    fi_freeinfo(asked);
}

/* Memory registration, RMA and atomics, from endpoint a on the memory of b, in one process. Prints
 * "ok NAME" for each check. */
#include <rdma/fi_atomic.h>
#include <rdma/fi_rma.h>
#include <sys/mman.h>

#define API FI_VERSION(1, 17)
#include "nodes.h"

enum { KEY = 7, REMOTE = FI_REMOTE_READ | FI_REMOTE_WRITE };

static struct fid_cntr *reads, *writes;
static struct fid_mr *region;
static union {
    char bytes[LARGE];
    uint64_t words[LARGE / 8];
} window;

static void offer(uint64_t caps, int mr_mode) {
    struct fi_info *asked = hints(caps);
    asked->domain_attr->mr_mode = mr_mode;
    fi_freeinfo(info);
    OK(fi_getinfo(API, NULL, NULL, 0, asked, &info));
    fi_freeinfo(asked);
}

static struct fid_mr *expose(void *start, size_t len, uint64_t access, uint64_t key) {
    struct fid_mr *mr;
    OK(fi_mr_reg(b.domain, start, len, access, 0, key, 0, &mr, NULL));
    return mr;
}

/* a counts its reads and writes, and b has the whole window registered, from before its endpoint. */
static void open_window(int mr_mode, uint64_t binding) {
    offer(FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_SOURCE, mr_mode);
    OK(fi_domain(fabric, info, &b.domain, NULL));
    region = expose(memset(&window, 0, LARGE), LARGE, REMOTE, KEY);
    open_in_domain(&b, 0);
    OK(fi_domain(fabric, info, &a.domain, NULL));
    prepare_in_domain(&a, binding);
    OK(fi_cntr_open(a.domain, &(struct fi_cntr_attr){.wait_obj = FI_WAIT_UNSPEC}, &reads, NULL));
    OK(fi_cntr_open(a.domain, &(struct fi_cntr_attr){.wait_obj = FI_WAIT_UNSPEC}, &writes, NULL));
    OK(fi_ep_bind(a.ep, &reads->fid, FI_READ));
    OK(fi_ep_bind(a.ep, &writes->fid, FI_WRITE));
    OK(fi_enable(a.ep));
    CHECK(fi_av_insert(a.av, b.card, 1, NULL, 0, NULL) == 1);
    memset(in, 0, sizeof in);
}

static void close_window(void) {
    if (region) OK(fi_close(&region->fid));
    OK(fi_close(&a.ep->fid));
    a.ep = NULL;
    OK(fi_close(&reads->fid));
    OK(fi_close(&writes->fid));
    close_node(&a);
    close_node(&b);
}

static void write_ends(size_t len, uint64_t address, uint64_t key, int error) {
    OK(fi_write(a.ep, out, len, NULL, 0, address, key, first));
    CHECK((error ? failure(&a, first, error).flags : completion(&a, first).flags) == (FI_RMA | FI_WRITE));
}

static void read_ends(size_t len, uint64_t address, uint64_t key, int error) {
    OK(fi_read(a.ep, in, len, NULL, 0, address, key, first));
    CHECK((error ? failure(&a, first, error).flags : completion(&a, first).flags) == (FI_RMA | FI_READ));
}

static int is_zero(const char *bytes, size_t len) { return !bytes[0] && !memcmp(bytes, bytes + 1, len - 1); }

/* Nothing calls b, and each write is in its memory by the time that it completes. */
static void any_length(void) {
    const size_t lengths[] = {0, 1, 4097, 17000, 70000, 300001, LARGE - 3};
    open_window(0, 0);
    for (size_t i = 0; i < sizeof lengths / sizeof *lengths; i++) {
        write_ends(lengths[i], 2, KEY, 0);
        CHECK(!memcmp(window.bytes + 2, out, lengths[i]) && !window.bytes[1] && !window.bytes[2 + lengths[i]]);
        read_ends(lengths[i], 2, KEY, 0);
        CHECK(!memcmp(in, out, lengths[i]) && !in[lengths[i]]);
    }
    CHECK(fi_cntr_read(writes) == 7 && fi_cntr_read(reads) == 7 && fi_cntr_read(a.sends) == 0);
}

static void several_parts(void) {
    struct iovec from[] = {{out, 5}, {NULL, 0}, {out + 5, LARGE - 5}}, to[] = {{in + LARGE, 9}, {in, LARGE - 9}};
    struct fi_msg_rma message = {from, NULL, 3, 0, &(struct fi_rma_iov){0, 5, KEY}, 1, second, 0};
    open_window(0, 0);
    OK(fi_writev(a.ep, from, NULL, 3, 0, 0, KEY, first));
    completion(&a, first);
    OK(fi_readv(a.ep, to, NULL, 2, 0, 0, KEY, first));
    completion(&a, first);
    CHECK(!memcmp(&window, out, LARGE) && !memcmp(in + LARGE, out, 9) && !memcmp(in, out + 9, LARGE - 9));
    CHECK(is_zero(in + LARGE - 9, 9) && !in[LARGE + 9]);
    CHECK(fi_writemsg(a.ep, &message, 0) == -FI_EINVAL);
    message.msg_iov = &(struct iovec){in + LARGE + 20, 5}, message.iov_count = 1;
    OK(fi_readmsg(a.ep, &message, 0));
    completion(&a, second);
    CHECK(!memcmp(in + LARGE + 20, out, 5) && fi_readmsg(a.ep, &message, FI_FENCE) == -FI_EBADFLAGS);
}

static void operations_keep_their_order(void) {
    uint64_t one = 1, before;
    open_window(0, FI_SELECTIVE_COMPLETION);
    OK(fi_write(a.ep, out, LARGE, NULL, 0, 0, KEY, NULL));
    OK(fi_read(a.ep, in, LARGE, NULL, 0, 0, KEY, NULL));
    OK(fi_inject_write(a.ep, &(uint64_t){41}, 8, 0, LARGE - 8, KEY));
    OK(fi_fetch_atomic(a.ep, &one, 1, NULL, &before, NULL, 0, LARGE - 8, KEY, FI_UINT64, FI_SUM, NULL));
    OK(fi_cntr_wait(writes, 2, PATIENCE_MS));
    OK(fi_cntr_wait(reads, 2, PATIENCE_MS));
    CHECK(!memcmp(in, out, LARGE) && before == 41 && window.words[LARGE / 8 - 1] == 42 && is_empty(&a));
}

/* The caller reads no CQ, and its copies must still be freed. */
static void injecting_needs_no_reads(void) {
    enum { ROUNDS = 10000 };
    open_window(0, 0);
    CHECK(fi_inject_write(a.ep, out, info->tx_attr->inject_size + 1, 0, 0, KEY) == -FI_EMSGSIZE);
    for (uint64_t round = 1; round <= ROUNDS; round++) {
        ssize_t result;
        while ((result = fi_inject_write(a.ep, memcpy(in, &round, 8), 4096, 0, 0, KEY)) == -FI_EAGAIN) usleep(100);
        OK(result);
    }
    memset(in, 0, 8);
    OK(fi_cntr_wait(writes, ROUNDS, PATIENCE_MS));
    CHECK(window.words[0] == ROUNDS && is_empty(&a));
}

static void data_reaches_the_target_after_the_bytes(void) {
    struct fi_cq_tagged_entry entry;
    fi_addr_t source;
    open_window(0, 0);
    OK(fi_getname(&a.ep->fid, a.card, &(size_t){CARD}));
    CHECK(fi_av_insert(b.av, a.card, 1, NULL, 0, NULL) == 1);
    OK(fi_writedata(a.ep, out, LARGE, NULL, 1ULL << 60, 0, 0, KEY, first));
    CHECK(fi_cq_sreadfrom(b.cq, &entry, 1, &source, NULL, PATIENCE_MS) == 1 && !memcmp(&window, out, LARGE));
    CHECK(entry.flags == (FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA) && !entry.op_context && source == 0);
    CHECK(entry.len == LARGE && entry.data == 1ULL << 60);
    completion(&a, first);
    OK(fi_writedata(a.ep, out, 8, NULL, 2, 0, LARGE - 7, KEY, first));
    failure(&a, first, FI_EACCES);
    OK(fi_inject_writedata(a.ep, NULL, 0, 3, 0, 0, KEY));
    CHECK(completion(&b, NULL).data == 3);
    OK(fi_cntr_wait(writes, 2, PATIENCE_MS));
    CHECK(is_empty(&a) && is_empty(&b) && fi_cntr_read(writes) == 2 && fi_cntr_readerr(writes) == 1);
}

static void refusals_touch_nothing(void) {
    struct fid_mr *mr;
    open_window(0, 0);
    struct fid_mr *regions[] = {expose(&window, 64, FI_REMOTE_READ, 1), expose(&window, 64, FI_REMOTE_WRITE, 2),
                                expose(&window, 64, FI_SEND | FI_WRITE, 3), expose(&window, 64, FI_RECV, KEY)};
    CHECK(fi_mr_reg(b.domain, in, 1, REMOTE, 0, KEY, 0, &mr, NULL) == -FI_ENOKEY);
    CHECK(fi_mr_reg(b.domain, in, SIZE_MAX, REMOTE, 0, 9, 0, &mr, NULL) == -FI_EINVAL);
    struct fi_mr_attr device = {.mr_iov = &(struct iovec){in, 1}, .iov_count = 1, .iface = FI_HMEM_CUDA};
    CHECK(fi_mr_regattr(b.domain, &device, 0, &mr) == -FI_ENOSYS);
    write_ends(8, 0, KEY + 1, FI_EKEYREJECTED);
    write_ends(8, 0, 3, FI_EKEYREJECTED);
    write_ends(8, 0, 1, FI_EACCES);
    write_ends(LARGE, 1, KEY, FI_EACCES);
    write_ends(8, UINT64_MAX - 3, KEY, FI_EACCES);
    read_ends(8, 0, 2, FI_EACCES);
    OK(fi_inject_atomic(a.ep, out + 8, 1, 0, 4, KEY, FI_UINT64, FI_SUM));
    CHECK(failure(&a, NULL, FI_EINVAL).flags == (FI_ATOMIC | FI_WRITE));
    CHECK(is_zero(window.bytes, LARGE) && fi_cntr_readerr(writes) == 6 && fi_cntr_readerr(reads) == 1);
    write_ends(64, 0, 2, 0);
    for (int i = 0; i < 4; i++) OK(fi_close(&regions[i]->fid));
    read_ends(64, 0, KEY, 0);
    CHECK(!memcmp(in, out, 64));
}

/* The memory is unmapped straight after the close, so a late write would be a crash. */
static void closing_is_a_fence(void) {
    enum { WRITES = 32 };
    int refused = 0;
    open_window(0, 0);
    write_ends(8, 0, KEY, 0);
    for (int round = 0; round < 8; round++) {
        char *memory = mmap(NULL, LARGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        struct fid_mr *mr = expose(memory, LARGE, REMOTE, 1);
        for (int i = 0; i < WRITES; i++) OK(fi_write(a.ep, out, LARGE, NULL, 0, 0, 1, first));
        completion(&a, first);
        OK(fi_close(&mr->fid));
        OK(mprotect(memory, LARGE, PROT_NONE));
        for (int i = 1; i < WRITES; i++) {
            struct fi_cq_tagged_entry entry;
            if (fi_cq_sread(a.cq, &entry, 1, NULL, PATIENCE_MS) == 1) continue;
            failure(&a, first, FI_EKEYREJECTED);
            refused++;
        }
        OK(munmap(memory, LARGE));
    }
    CHECK(refused > 0 && fi_close(&b.domain->fid) == -FI_EBUSY);
}

static void provider_keys_and_virtual_addresses(void) {
    open_window(FI_MR_LOCAL | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_VIRT_ADDR, 0);
    CHECK(info->domain_attr->mr_mode == (FI_MR_PROV_KEY | FI_MR_VIRT_ADDR));
    struct fid_mr *again = expose(&window, LARGE, REMOTE, KEY);
    uint64_t key = fi_mr_key(region), other = fi_mr_key(again);
    CHECK(key - other > 1000 && other - key > 1000);
    write_ends(8, (uintptr_t)&window, KEY, FI_EKEYREJECTED);
    write_ends(8, 0, key, FI_EACCES);
    write_ends(8, (uintptr_t)&window.words[1], key, 0);
    read_ends(8, (uintptr_t)&window.words[1], other, 0);
    CHECK(!memcmp(in, out, 8) && !memcmp(&window.words[1], out, 8));
    OK(fi_close(&again->fid));
}

/* MPICH does this for a dynamic window. */
static void the_whole_address_space(void) {
    open_window(0, 0);
    struct fid_mr *all = expose(NULL, SIZE_MAX, REMOTE, 1);
    write_ends(LARGE, (uintptr_t)&window, 1, 0);
    CHECK(!memcmp(&window, out, LARGE));
    OK(fi_close(&all->fid));
}

static void a_registration_serves_each_endpoint_of_its_domain(void) {
    open_window(0, 0);
    struct node later = {.domain = b.domain}, messages_only = later;
    open_in_domain(&later, 0);
    offer(FI_MSG | FI_TAGGED, 0);
    open_in_domain(&messages_only, 0);
    CHECK(fi_write(messages_only.ep, out, 8, NULL, 0, 0, KEY, first) == -FI_EOPNOTSUPP);
    CHECK(fi_av_insert(a.av, later.card, 1, NULL, 0, NULL) == 1);
    CHECK(fi_av_insert(a.av, messages_only.card, 1, NULL, 0, NULL) == 1);
    CHECK(fi_av_insert(b.av, b.card, 1, NULL, 0, NULL) == 1);
    OK(fi_write(a.ep, out, 8, NULL, 1, 0, KEY, first));
    completion(&a, first);
    OK(fi_write(b.ep, out + 8, 8, NULL, 0, 8, KEY, first));
    completion(&b, first);
    CHECK(!memcmp(&window, out, 16));
    OK(fi_write(a.ep, out, 8, NULL, 2, 0, KEY, first));
    failure(&a, first, FI_EKEYREJECTED);
    OK(fi_close(&region->fid));
    region = NULL;
    OK(fi_write(a.ep, out, 8, NULL, 1, 0, KEY, first));
    failure(&a, first, FI_EKEYREJECTED);
    close_objects(&later);
    close_objects(&messages_only);
}

/* The operation turns `old` into `new`, and fetches `old`. */
#define FETCHES(type, datatype, op, old, operand, new)                                        \
    do {                                                                                      \
        type given = operand, fetched = 0, now = old;                                         \
        memcpy(&window, &now, sizeof now);                                                    \
        OK(fi_fetch_atomic(a.ep, &given, 1, NULL, &fetched, NULL, 0, 0, KEY, datatype, op, first)); \
        CHECK(completion(&a, first).flags == (FI_ATOMIC | FI_READ) && fetched == now);        \
        CHECK(*(type *)memcpy(&now, &window, sizeof now) == (type)(new));                     \
    } while (0)

static void each_operation_and_type(void) {
    open_window(0, 0);
    FETCHES(int32_t, FI_INT32, FI_MIN, 3, -2, -2);
    FETCHES(uint32_t, FI_UINT32, FI_MAX, 3, -2, -2);
    FETCHES(int64_t, FI_INT64, FI_MAX, -5, 1LL << 40, 1LL << 40);
    FETCHES(uint64_t, FI_UINT64, FI_MIN, -5, 6, 6);
    FETCHES(float, FI_FLOAT, FI_SUM, 1.5, 2.25, 3.75);
    FETCHES(double, FI_DOUBLE, FI_PROD, 1.5, -3, -4.5);
    FETCHES(int32_t, FI_INT32, FI_LOR, 12, 10, 1);
    FETCHES(int32_t, FI_INT32, FI_LAND, 12, 0, 0);
    FETCHES(int32_t, FI_INT32, FI_LXOR, 12, 10, 0);
    FETCHES(int32_t, FI_INT32, FI_BOR, 12, 10, 14);
    FETCHES(int32_t, FI_INT32, FI_BAND, 12, 10, 8);
    FETCHES(int32_t, FI_INT32, FI_BXOR, 12, 10, 6);
    FETCHES(int32_t, FI_INT32, FI_ATOMIC_WRITE, 12, 10, 10);
    FETCHES(int32_t, FI_INT32, FI_ATOMIC_READ, 12, 10, 12);
}

static void each_atomic_call(void) {
    uint64_t values[] = {1, 2, 3}, expected[] = {4, 0, 9}, old[3];
    struct fi_ioc parts[] = {{values, 1}, {values + 1, 2}}, compared[] = {{expected, 2}, {expected + 2, 1}};
    struct fi_ioc results[] = {{old + 2, 1}, {old, 2}};
    struct fi_msg_atomic message = {parts, NULL, 2, 0, &(struct fi_rma_ioc){0, 3, KEY}, 1, FI_UINT64, FI_SUM, first, 0};
    open_window(0, 0);
    OK(fi_inject_atomic(a.ep, values, 1, 0, 0, KEY, FI_UINT64, FI_SUM));
    OK(fi_atomic(a.ep, values, 3, NULL, 0, 0, KEY, FI_UINT64, FI_SUM, first));
    OK(fi_atomicv(a.ep, parts, NULL, 2, 0, 0, KEY, FI_UINT64, FI_SUM, first));
    OK(fi_atomicmsg(a.ep, &message, 0));
    for (int i = 0; i < 3; i++) CHECK(completion(&a, first).flags == (FI_ATOMIC | FI_WRITE));
    OK(fi_fetch_atomicv(a.ep, NULL, NULL, 0, results, NULL, 2, 0, 0, KEY, FI_UINT64, FI_ATOMIC_READ, first));
    completion(&a, first);
    CHECK(old[2] == 4 && old[0] == 6 && old[1] == 9);
    OK(fi_compare_atomicv(a.ep, parts, NULL, 2, compared, NULL, 2, results, NULL, 2, 0, 0, KEY, FI_UINT64, FI_CSWAP, first));
    completion(&a, first);
    OK(fi_fetch_atomicmsg(a.ep, &message, results, NULL, 2, 0));
    completion(&a, first);
    CHECK(old[2] == 1 && old[0] == 6 && old[1] == 3);
    message.op = FI_CSWAP, expected[1] = 8;
    CHECK(fi_compare_atomicmsg(a.ep, &message, compared, NULL, 1, results, NULL, 2, 0) == -FI_EINVAL);
    OK(fi_compare_atomicmsg(a.ep, &message, compared, NULL, 2, results, NULL, 2, 0));
    completion(&a, first);
    OK(fi_compare_atomic(a.ep, values, 1, NULL, &(uint64_t){6}, NULL, old, NULL, 0, 16, KEY, FI_UINT64, FI_CSWAP, first));
    completion(&a, first);
    CHECK(old[0] == 6 && window.words[0] == 2 && window.words[1] == 2 && window.words[2] == 1);
    CHECK(fi_cntr_read(writes) == 4 && fi_cntr_read(reads) == 5);
}

static void what_is_valid_works(void) {
    struct fi_atomic_attr attr;
    size_t count;
    open_window(0, 0);
    CHECK(fi_atomicvalid(a.ep, FI_INT8, FI_SUM, &count) == -FI_EOPNOTSUPP);
    CHECK(fi_atomicvalid(a.ep, FI_INT32, FI_ATOMIC_READ, &count) == -FI_EOPNOTSUPP);
    CHECK(fi_fetch_atomicvalid(a.ep, FI_FLOAT, FI_BOR, &count) == -FI_EOPNOTSUPP);
    CHECK(fi_compare_atomicvalid(a.ep, FI_INT32, FI_MSWAP, &count) == -FI_EOPNOTSUPP);
    CHECK(fi_atomic(a.ep, out, 1, NULL, 0, 0, KEY, FI_INT8, FI_SUM, first) == -FI_EOPNOTSUPP);
    OK(fi_compare_atomicvalid(a.ep, FI_INT32, FI_CSWAP, &count));
    OK(fi_query_atomic(a.domain, FI_INT32, FI_CSWAP, &attr, FI_COMPARE_ATOMIC));
    CHECK(attr.count == count && attr.size == 4);
    CHECK(fi_atomic(a.ep, out, count + 1, NULL, 0, 0, KEY, FI_INT32, FI_SUM, first) == -FI_EMSGSIZE);
    OK(fi_compare_atomic(a.ep, out, count, NULL, in + LARGE, NULL, in, NULL, 0, 0, KEY, FI_INT32, FI_CSWAP, first));
    completion(&a, first);
    CHECK(!memcmp(&window, out, 4 * count) && !window.bytes[4 * count]);
}

/* Run it with bml_max_operations=1, which leaves no room for a write's data beside the write. */
static void data_waits_for_room(void) {
    open_window(0, 0);
    OK(fi_writedata(a.ep, out, 8, NULL, 5, 0, 0, KEY, first));
    completion(&a, first);
    CHECK(completion(&b, NULL).data == 5);
    OK(fi_writedata(a.ep, out, 8, NULL, 6, 0, 0, KEY + 1, first));
    failure(&a, first, FI_EKEYREJECTED);
    write_ends(8, 0, KEY, 0);
    CHECK(is_empty(&a) && is_empty(&b));
}

/* With bml_max_operations=1 too, so that one unread entry is all that the target keeps. */
static void unread_data_is_bounded(void) {
    open_window(0, 0);
    OK(fi_writedata(a.ep, out, 8, NULL, 1, 0, 0, KEY, first));
    completion(&a, first);
    OK(fi_writedata(a.ep, out, 8, NULL, 2, 0, 0, KEY, first));
    failure(&a, first, FI_EOVERRUN);
    CHECK(completion(&b, NULL).data == 1 && is_empty(&b));
}

#define RUN(test) (test(), close_window(), puts("ok " #test), fflush(stdout))

int main(int argc, char **argv) {
    open_fabric();
    RUN(data_waits_for_room);
    if (argc > 1 && !strcmp(argv[1], "cramped")) return RUN(unread_data_is_bounded), 0;
    RUN(any_length);
    RUN(several_parts);
    RUN(operations_keep_their_order);
    RUN(injecting_needs_no_reads);
    RUN(data_reaches_the_target_after_the_bytes);
    RUN(refusals_touch_nothing);
    RUN(closing_is_a_fence);
    RUN(provider_keys_and_virtual_addresses);
    RUN(the_whole_address_space);
    RUN(a_registration_serves_each_endpoint_of_its_domain);
    RUN(each_operation_and_type);
    RUN(each_atomic_call);
    RUN(what_is_valid_works);
    OK(fi_close(&fabric->fid));
    fi_freeinfo(info);
}

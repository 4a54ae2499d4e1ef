//! The objects that an application holds, and their tables of operations.

use std::ffi::{c_char, c_int, c_void};

use libc::iovec;

use super::data::*;

pub type Ep = *mut fid_ep;
pub type Bytes = *mut c_void;
pub type Text = *const c_char;
pub type Out<T> = *mut *mut T;
pub type Elements = *const fi_ioc;
/// A pointer that the provider has no use for, such as a memory descriptor.
pub type Unused = *const c_void;

/// An operation that is not implemented. C's callers clear their own arguments away, so one
/// function that takes none serves for all.
pub type Absent = extern "C" fn() -> isize;
pub type Bind = unsafe extern "C" fn(*mut fid, *mut fid, u64) -> c_int;
pub type Control = unsafe extern "C" fn(*mut fid, c_int, *mut u64) -> c_int;
pub type Describe = unsafe extern "C" fn(Unused, c_int, Unused, *mut u8, usize) -> Text;
pub type Open<Parent, Attr, Child> =
    unsafe extern "C" fn(*mut Parent, *mut Attr, Out<Child>, Context) -> c_int;
pub type Valid = unsafe extern "C" fn(Ep, c_int, c_int, *mut usize) -> c_int;

structs! {
    struct fi_provider {
        version: u32,
        fi_version: u32,
        context: [usize; 4],
        name: *const c_char,
        getinfo: unsafe extern "C" fn(u32, Text, Text, u64, *const fi_info, Out<fi_info>) -> c_int,
        fabric: unsafe extern "C" fn(*mut fi_fabric_attr, Out<fid_fabric>, Context) -> c_int,
        cleanup: extern "C" fn(),
    }

    struct fid {
        fclass: usize,
        context: Context,
        ops: *const fi_ops,
    }

    struct fi_ops {
        size: usize,
        close: unsafe extern "C" fn(*mut fid) -> c_int,
        bind: Bind,
        control: Control,
        ops_open: Absent,
        tostr: Option<Absent>,
        ops_set: Absent,
    }

    struct fid_fabric {
        fid: fid,
        ops: &'static fi_ops_fabric,
        api_version: u32,
    }

    struct fi_ops_fabric {
        size: usize,
        domain: Open<fid_fabric, fi_info, fid_domain>,
        passive_ep: Absent,
        eq_open: Open<fid_fabric, fi_eq_attr, fid_eq>,
        wait_open: Absent,
        trywait: unsafe extern "C" fn(*mut fid_fabric, *const *mut fid, c_int) -> c_int,
        domain2: Absent,
    }

    struct fid_domain {
        fid: fid,
        ops: &'static fi_ops_domain,
        mr: &'static fi_ops_mr,
    }

    struct fi_ops_domain {
        size: usize,
        av_open: Open<fid_domain, fi_av_attr, fid_av>,
        cq_open: Open<fid_domain, fi_cq_attr, fid_cq>,
        endpoint: Open<fid_domain, fi_info, fid_ep>,
        scalable_ep: Absent,
        cntr_open: Open<fid_domain, fi_cntr_attr, fid_cntr>,
        poll_open: Absent,
        stx_ctx: Absent,
        srx_ctx: Absent,
        query_atomic: unsafe extern "C" fn(*mut fid_domain, c_int, c_int, *mut fi_atomic_attr, u64) -> c_int,
        query_collective: Absent,
        endpoint2: Absent,
    }

    struct fi_ops_mr {
        size: usize,
        reg: unsafe extern "C" fn(*mut fid, Bytes, usize, u64, u64, u64, u64, Out<fid_mr>, Context) -> c_int,
        regv: unsafe extern "C" fn(*mut fid, *const iovec, usize, u64, u64, u64, u64, Out<fid_mr>, Context) -> c_int,
        regattr: unsafe extern "C" fn(*mut fid, *const fi_mr_attr, u64, Out<fid_mr>) -> c_int,
    }

    struct fid_mr {
        fid: fid,
        mem_desc: *mut c_void,
        key: u64,
    }

    struct fid_av {
        fid: fid,
        ops: &'static fi_ops_av,
    }

    struct fi_ops_av {
        size: usize,
        insert: unsafe extern "C" fn(*mut fid_av, *const u8, usize, *mut u64, u64, *mut c_int) -> c_int,
        insertsvc: unsafe extern "C" fn(*mut fid_av, Text, Text, *mut u64, u64, *mut c_int) -> c_int,
        insertsym: Absent,
        remove: unsafe extern "C" fn(*mut fid_av, *const u64, usize, u64) -> c_int,
        lookup: unsafe extern "C" fn(*mut fid_av, u64, *mut u8, *mut usize) -> c_int,
        straddr: unsafe extern "C" fn(*mut fid_av, *const u8, *mut u8, *mut usize) -> Text,
        av_set: Absent,
    }

    struct fid_eq {
        fid: fid,
        ops: &'static fi_ops_eq,
    }

    struct fi_ops_eq {
        size: usize,
        read: extern "C" fn(*mut fid_eq, Unused, Unused, usize, u64) -> isize,
        readerr: extern "C" fn(*mut fid_eq, Unused, u64) -> isize,
        write: Absent,
        sread: extern "C-unwind" fn(*mut fid_eq, Unused, Unused, usize, c_int, u64) -> isize,
        strerror: Describe,
    }

    struct fid_cq {
        fid: fid,
        ops: &'static fi_ops_cq,
    }

    struct fi_ops_cq {
        size: usize,
        read: unsafe extern "C" fn(*mut fid_cq, *mut u8, usize) -> isize,
        readfrom: unsafe extern "C" fn(*mut fid_cq, *mut u8, usize, *mut u64) -> isize,
        readerr: unsafe extern "C" fn(*mut fid_cq, *mut fi_cq_err_entry, u64) -> isize,
        sread: unsafe extern "C-unwind" fn(*mut fid_cq, *mut u8, usize, Unused, c_int) -> isize,
        sreadfrom: unsafe extern "C-unwind" fn(*mut fid_cq, *mut u8, usize, *mut u64, Unused, c_int) -> isize,
        signal: unsafe extern "C" fn(*mut fid_cq) -> c_int,
        strerror: Describe,
    }

    struct fid_cntr {
        fid: fid,
        ops: &'static fi_ops_cntr,
    }

    struct fi_ops_cntr {
        size: usize,
        read: unsafe extern "C" fn(*mut fid_cntr) -> u64,
        readerr: unsafe extern "C" fn(*mut fid_cntr) -> u64,
        add: unsafe extern "C" fn(*mut fid_cntr, u64) -> c_int,
        set: unsafe extern "C" fn(*mut fid_cntr, u64) -> c_int,
        wait: unsafe extern "C-unwind" fn(*mut fid_cntr, u64, c_int) -> c_int,
        adderr: unsafe extern "C" fn(*mut fid_cntr, u64) -> c_int,
        seterr: unsafe extern "C" fn(*mut fid_cntr, u64) -> c_int,
    }

    struct fid_ep {
        fid: fid,
        ops: &'static fi_ops_ep,
        cm: &'static fi_ops_cm,
        msg: &'static fi_ops_msg,
        rma: &'static fi_ops_rma,
        tagged: &'static fi_ops_tagged,
        atomic: &'static fi_ops_atomic,
        collective: &'static fi_ops_collective,
    }

    struct fi_ops_ep {
        size: usize,
        cancel: unsafe extern "C" fn(Ep, Context) -> isize,
        getopt: unsafe extern "C" fn(Ep, c_int, c_int, *mut u8, *mut usize) -> c_int,
        setopt: unsafe extern "C" fn(Ep, c_int, c_int, *const u8, usize) -> c_int,
        tx_ctx: Absent,
        rx_ctx: Absent,
        rx_size_left: Absent,
        tx_size_left: Absent,
    }

    struct fi_ops_cm {
        size: usize,
        setname: Absent,
        getname: unsafe extern "C" fn(Ep, *mut u8, *mut usize) -> c_int,
        getpeer: Absent,
        connect: Absent,
        listen: Absent,
        accept: Absent,
        reject: Absent,
        shutdown: Absent,
        join: Absent,
    }

    struct fi_ops_msg {
        size: usize,
        recv: unsafe extern "C" fn(Ep, Bytes, usize, Unused, u64, Context) -> isize,
        recvv: unsafe extern "C" fn(Ep, *const iovec, Unused, usize, u64, Context) -> isize,
        recvmsg: unsafe extern "C" fn(Ep, &fi_msg, u64) -> isize,
        send: unsafe extern "C" fn(Ep, Bytes, usize, Unused, u64, Context) -> isize,
        sendv: unsafe extern "C" fn(Ep, *const iovec, Unused, usize, u64, Context) -> isize,
        sendmsg: unsafe extern "C" fn(Ep, &fi_msg, u64) -> isize,
        inject: unsafe extern "C" fn(Ep, Bytes, usize, u64) -> isize,
        senddata: unsafe extern "C" fn(Ep, Bytes, usize, Unused, u64, u64, Context) -> isize,
        injectdata: unsafe extern "C" fn(Ep, Bytes, usize, u64, u64) -> isize,
    }

    struct fi_ops_tagged {
        size: usize,
        recv: unsafe extern "C" fn(Ep, Bytes, usize, Unused, u64, u64, u64, Context) -> isize,
        recvv: unsafe extern "C" fn(Ep, *const iovec, Unused, usize, u64, u64, u64, Context) -> isize,
        recvmsg: unsafe extern "C" fn(Ep, &fi_msg_tagged, u64) -> isize,
        send: unsafe extern "C" fn(Ep, Bytes, usize, Unused, u64, u64, Context) -> isize,
        sendv: unsafe extern "C" fn(Ep, *const iovec, Unused, usize, u64, u64, Context) -> isize,
        sendmsg: unsafe extern "C" fn(Ep, &fi_msg_tagged, u64) -> isize,
        inject: unsafe extern "C" fn(Ep, Bytes, usize, u64, u64) -> isize,
        senddata: unsafe extern "C" fn(Ep, Bytes, usize, Unused, u64, u64, u64, Context) -> isize,
        injectdata: unsafe extern "C" fn(Ep, Bytes, usize, u64, u64, u64) -> isize,
    }

    struct fi_ops_rma {
        size: usize,
        read: unsafe extern "C" fn(Ep, Bytes, usize, Unused, u64, u64, u64, Context) -> isize,
        readv: unsafe extern "C" fn(Ep, *const iovec, Unused, usize, u64, u64, u64, Context) -> isize,
        readmsg: unsafe extern "C" fn(Ep, &fi_msg_rma, u64) -> isize,
        write: unsafe extern "C" fn(Ep, Bytes, usize, Unused, u64, u64, u64, Context) -> isize,
        writev: unsafe extern "C" fn(Ep, *const iovec, Unused, usize, u64, u64, u64, Context) -> isize,
        writemsg: unsafe extern "C" fn(Ep, &fi_msg_rma, u64) -> isize,
        inject: unsafe extern "C" fn(Ep, Bytes, usize, u64, u64, u64) -> isize,
        writedata: unsafe extern "C" fn(Ep, Bytes, usize, Unused, u64, u64, u64, u64, Context) -> isize,
        injectdata: unsafe extern "C" fn(Ep, Bytes, usize, u64, u64, u64, u64) -> isize,
    }

    struct fi_ops_atomic {
        size: usize,
        write: unsafe extern "C" fn(Ep, Bytes, usize, Unused, u64, u64, u64, c_int, c_int, Context) -> isize,
        writev: unsafe extern "C" fn(Ep, Elements, Unused, usize, u64, u64, u64, c_int, c_int, Context) -> isize,
        writemsg: unsafe extern "C" fn(Ep, &fi_msg_atomic, u64) -> isize,
        inject: unsafe extern "C" fn(Ep, Bytes, usize, u64, u64, u64, c_int, c_int) -> isize,
        readwrite: unsafe extern "C" fn(Ep, Bytes, usize, Unused, Bytes, Unused, u64, u64, u64, c_int, c_int, Context) -> isize,
        readwritev: unsafe extern "C" fn(Ep, Elements, Unused, usize, Elements, Unused, usize, u64, u64, u64, c_int, c_int, Context) -> isize,
        readwritemsg: unsafe extern "C" fn(Ep, &fi_msg_atomic, Elements, Unused, usize, u64) -> isize,
        compwrite: unsafe extern "C" fn(Ep, Bytes, usize, Unused, Bytes, Unused, Bytes, Unused, u64, u64, u64, c_int, c_int, Context) -> isize,
        compwritev: unsafe extern "C" fn(Ep, Elements, Unused, usize, Elements, Unused, usize, Elements, Unused, usize, u64, u64, u64, c_int, c_int, Context) -> isize,
        compwritemsg: unsafe extern "C" fn(Ep, &fi_msg_atomic, Elements, Unused, usize, Elements, Unused, usize, u64) -> isize,
        writevalid: Valid,
        readwritevalid: Valid,
        compwritevalid: Valid,
    }

    struct fi_ops_collective {
        size: usize,
        barrier: Absent,
        broadcast: Absent,
        alltoall: Absent,
        allreduce: Absent,
        allgather: Absent,
        reduce_scatter: Absent,
        reduce: Absent,
        scatter: Absent,
        gather: Absent,
        msg: Absent,
        barrier2: Absent,
    }
}

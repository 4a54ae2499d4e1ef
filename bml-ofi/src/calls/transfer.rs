//! The eighteen calls of `fi_msg(3)` and `fi_tagged(3)`, each a way to spell a send or a receive.

use libc::iovec;

use super::{count_unshielded, operations, private, slice};
use crate::abi::*;
use crate::endpoint::{Receive, State, Transmit};

pub(super) static UNTAGGED: fi_ops_msg = operations!(fi_ops_msg {
    recv, recvv, recvmsg, send, sendv, sendmsg, inject, senddata, injectdata;
});
pub(super) static TAGGED: fi_ops_tagged = operations!(fi_ops_tagged {
    recv: trecv, recvv: trecvv, recvmsg: trecvmsg,
    send: tsend, sendv: tsendv, sendmsg: tsendmsg,
    inject: tinject, senddata: tsenddata, injectdata: tinjectdata;
});

#[inline]
pub(super) fn one(iov_base: Bytes, iov_len: usize) -> [iovec; 1] {
    [iovec { iov_base, iov_len }]
}

/// Defines calls that take an endpoint and these arguments, and pass them to that method of its
/// state. Each has a closure of its own, so that it is compiled without the tests for what it never
/// passes.
macro_rules! calls {
    ($method:ident: $(fn $name:ident($($argument:tt: $type:ty),*) = $operation:expr;)*) => {$(
        unsafe extern "C" fn $name(ep: Ep, $($argument: $type),*) -> isize {
            // SAFETY: the caller's promise.
            count_unshielded(|| unsafe {
                private(ep).endpoint.lock(|locked| State::$method(locked, $operation)).map(|()| 0)
            })
        }
    )*};
}

calls! {
    receive:

    fn recv(at: Bytes, len: usize, _: Unused, from: u64, context: Context)
        = Receive::new(&one(at, len), from, context);
    fn recvv(parts: *const iovec, _: Unused, count: usize, from: u64, context: Context)
        = Receive::new(slice(parts, count), from, context);
    fn recvmsg(msg: &fi_msg, flags: u64)
        = Receive::new(slice(msg.msg_iov, msg.iov_count), msg.addr, msg.context).flags(flags);

    fn trecv(at: Bytes, len: usize, _: Unused, from: u64, tag: u64, ignore: u64, context: Context)
        = Receive::new(&one(at, len), from, context).tag(tag, ignore);
    fn trecvv(
        parts: *const iovec, _: Unused, count: usize, from: u64, tag: u64, ignore: u64,
        context: Context
    ) = Receive::new(slice(parts, count), from, context).tag(tag, ignore);
    fn trecvmsg(msg: &fi_msg_tagged, flags: u64)
        = Receive::new(slice(msg.msg_iov, msg.iov_count), msg.addr, msg.context)
            .tag(msg.tag, msg.ignore).flags(flags);
}

calls! {
    send:

    fn send(at: Bytes, len: usize, _: Unused, to: u64, context: Context)
        = Transmit::new(&one(at, len), to, context);
    fn sendv(parts: *const iovec, _: Unused, count: usize, to: u64, context: Context)
        = Transmit::new(slice(parts, count), to, context);
    fn sendmsg(msg: &fi_msg, flags: u64)
        = Transmit::new(slice(msg.msg_iov, msg.iov_count), msg.addr, msg.context)
            .flags(flags, msg.data);
    fn senddata(at: Bytes, len: usize, _: Unused, data: u64, to: u64, context: Context)
        = Transmit::new(&one(at, len), to, context).data(data);
    fn inject(at: Bytes, len: usize, to: u64)
        = Transmit::inject(&one(at, len), to);
    fn injectdata(at: Bytes, len: usize, data: u64, to: u64)
        = Transmit::inject(&one(at, len), to).data(data);

    fn tsend(at: Bytes, len: usize, _: Unused, to: u64, tag: u64, context: Context)
        = Transmit::new(&one(at, len), to, context).tag(tag);
    fn tsendv(parts: *const iovec, _: Unused, count: usize, to: u64, tag: u64, context: Context)
        = Transmit::new(slice(parts, count), to, context).tag(tag);
    fn tsendmsg(msg: &fi_msg_tagged, flags: u64)
        = Transmit::new(slice(msg.msg_iov, msg.iov_count), msg.addr, msg.context)
            .tag(msg.tag).flags(flags, msg.data);
    fn tsenddata(at: Bytes, len: usize, _: Unused, data: u64, to: u64, tag: u64, context: Context)
        = Transmit::new(&one(at, len), to, context).tag(tag).data(data);
    fn tinject(at: Bytes, len: usize, to: u64, tag: u64)
        = Transmit::inject(&one(at, len), to).tag(tag);
    fn tinjectdata(at: Bytes, len: usize, data: u64, to: u64, tag: u64)
        = Transmit::inject(&one(at, len), to).tag(tag).data(data);
}

//! The eighteen calls of `fi_msg(3)` and `fi_tagged(3)`, each a way to spell a send or a receive.

use bml::Match;
use libc::iovec;

use super::ep::with_port;
use super::{operations, slice};
use crate::abi::*;
use crate::errno::Result;
use crate::outlets::Outlets;
use crate::port::{Port, Receive, Transmit};

pub(super) static UNTAGGED: fi_ops_msg = operations!(fi_ops_msg {
    recv, recvv, recvmsg, send, sendv, sendmsg, inject, senddata, injectdata;
});
pub(super) static TAGGED: fi_ops_tagged = operations!(fi_ops_tagged {
    recv: trecv, recvv: trecvv, recvmsg: trecvmsg,
    send: tsend, sendv: tsendv, sendmsg: tsendmsg,
    inject: tinject, senddata: tsenddata, injectdata: tinjectdata;
});

#[inline]
fn one(iov_base: Bytes, iov_len: usize) -> [iovec; 1] {
    [iovec { iov_base, iov_len }]
}

#[inline]
fn injected(parts: &[iovec], to: u64) -> Transmit<'_> {
    Transmit {
        parts,
        to,
        tag: None,
        data: None,
        context: None,
        flags: Some(FI_INJECT),
    }
}

#[inline]
fn outgoing(parts: &[iovec], to: u64, context: Context) -> Transmit<'_> {
    Transmit {
        context: Some(context),
        flags: None,
        ..injected(parts, to)
    }
}

#[inline]
fn incoming(parts: &[iovec], from: u64, context: Context) -> Receive<'_> {
    Receive {
        parts,
        from,
        wanted: None,
        context,
        flags: None,
    }
}

impl Transmit<'_> {
    #[inline]
    fn tag(mut self, tag: u64) -> Self {
        self.tag = Some(tag);
        self
    }

    #[inline]
    fn data(mut self, data: u64) -> Self {
        self.data = Some(data);
        self
    }

    #[inline]
    fn flags(mut self, flags: u64, data: u64) -> Self {
        self.flags = Some(flags);
        self.data = (flags & FI_REMOTE_CQ_DATA != 0).then_some(data);
        self
    }

    #[inline(always)]
    unsafe fn start(self, port: &mut Port, outlets: &mut Outlets) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { port.send(outlets, self) }
    }
}

impl Receive<'_> {
    #[inline]
    fn tag(mut self, tag: u64, ignore: u64) -> Self {
        self.wanted = Some(Match::masked(tag, ignore));
        self
    }

    #[inline]
    fn flags(mut self, flags: u64) -> Self {
        self.flags = Some(flags);
        self
    }

    #[inline(always)]
    unsafe fn start(self, port: &mut Port, outlets: &mut Outlets) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { port.receive(outlets, self) }
    }
}

/// Defines calls that take an endpoint, then these arguments, and start this operation on it.
/// Each has a closure of its own, so that it is compiled without the tests for what it never passes.
macro_rules! calls {
    ($(fn $name:ident($($argument:tt: $type:ty),*) = $operation:expr;)*) => {$(
        unsafe extern "C" fn $name(ep: Ep, $($argument: $type),*) -> isize {
            // SAFETY: the caller's promise.
            unsafe { with_port(ep, |port, outlets| $operation.start(port, outlets)) as isize }
        }
    )*};
}

calls! {
    fn recv(at: Bytes, len: usize, _: Unused, from: u64, context: Context)
        = incoming(&one(at, len), from, context);
    fn recvv(parts: *const iovec, _: Unused, count: usize, from: u64, context: Context)
        = incoming(slice(parts, count), from, context);
    fn recvmsg(msg: &fi_msg, flags: u64)
        = incoming(slice(msg.msg_iov, msg.iov_count), msg.addr, msg.context).flags(flags);

    fn send(at: Bytes, len: usize, _: Unused, to: u64, context: Context)
        = outgoing(&one(at, len), to, context);
    fn sendv(parts: *const iovec, _: Unused, count: usize, to: u64, context: Context)
        = outgoing(slice(parts, count), to, context);
    fn sendmsg(msg: &fi_msg, flags: u64)
        = outgoing(slice(msg.msg_iov, msg.iov_count), msg.addr, msg.context).flags(flags, msg.data);
    fn senddata(at: Bytes, len: usize, _: Unused, data: u64, to: u64, context: Context)
        = outgoing(&one(at, len), to, context).data(data);
    fn inject(at: Bytes, len: usize, to: u64)
        = injected(&one(at, len), to);
    fn injectdata(at: Bytes, len: usize, data: u64, to: u64)
        = injected(&one(at, len), to).data(data);

    fn trecv(at: Bytes, len: usize, _: Unused, from: u64, tag: u64, ignore: u64, context: Context)
        = incoming(&one(at, len), from, context).tag(tag, ignore);
    fn trecvv(
        parts: *const iovec, _: Unused, count: usize, from: u64, tag: u64, ignore: u64,
        context: Context
    ) = incoming(slice(parts, count), from, context).tag(tag, ignore);
    fn trecvmsg(msg: &fi_msg_tagged, flags: u64)
        = incoming(slice(msg.msg_iov, msg.iov_count), msg.addr, msg.context)
            .tag(msg.tag, msg.ignore).flags(flags);

    fn tsend(at: Bytes, len: usize, _: Unused, to: u64, tag: u64, context: Context)
        = outgoing(&one(at, len), to, context).tag(tag);
    fn tsendv(parts: *const iovec, _: Unused, count: usize, to: u64, tag: u64, context: Context)
        = outgoing(slice(parts, count), to, context).tag(tag);
    fn tsendmsg(msg: &fi_msg_tagged, flags: u64)
        = outgoing(slice(msg.msg_iov, msg.iov_count), msg.addr, msg.context)
            .tag(msg.tag).flags(flags, msg.data);
    fn tsenddata(at: Bytes, len: usize, _: Unused, data: u64, to: u64, tag: u64, context: Context)
        = outgoing(&one(at, len), to, context).tag(tag).data(data);
    fn tinject(at: Bytes, len: usize, to: u64, tag: u64)
        = injected(&one(at, len), to).tag(tag);
    fn tinjectdata(at: Bytes, len: usize, data: u64, to: u64, tag: u64)
        = injected(&one(at, len), to).tag(tag).data(data);
}

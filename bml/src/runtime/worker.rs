//! The part of the worker that the runtime drives. The model puts a small one in its place.

use std::task::Waker;

use bml_proto::{Operation, Rest, Worker};

/// Each method is [`Worker`]'s of the same name.
pub(crate) trait Drive {
    type Operation: Copy + PartialEq;

    fn poll_fast(&mut self) -> bool;
    fn poll_full(&mut self, readable: u32) -> bool;
    fn prepare_wait(&mut self) -> Rest;
    fn is_urgent(&self) -> bool;
    fn is_cold(&self) -> bool;
    fn is_busy(&self) -> bool;
    fn has_batch(&self) -> bool;
    fn flush_batch(&mut self);
    fn news(&self) -> u64;
    fn changes(&self) -> u64;
    fn is_over(&self, operation: Self::Operation) -> bool;
    fn set_waker(&mut self, operation: Self::Operation, waker: Option<Waker>) -> Option<Waker>;
    fn has_wakers(&self) -> bool;
    fn wake_early(&mut self, operation: Option<Self::Operation>);
    fn review_flushes(&mut self);
    fn has_woken(&self) -> bool;
    fn take_woken(&mut self) -> Vec<Waker>;
    fn drop_modules(&mut self);
}

macro_rules! delegate {
    ($(fn $name:ident($this:ty $(, $argument:ident: $kind:ty)*) $(-> $result:ty)?;)*) => {$(
        #[inline(always)]
        fn $name(self: $this $(, $argument: $kind)*) $(-> $result)? {
            Worker::$name(self $(, $argument)*)
        }
    )*};
}

#[deny(unconditional_recursion)]
impl Drive for Worker {
    type Operation = Operation;

    delegate! {
        fn poll_fast(&mut Self) -> bool;
        fn poll_full(&mut Self, readable: u32) -> bool;
        fn prepare_wait(&mut Self) -> Rest;
        fn is_urgent(&Self) -> bool;
        fn is_cold(&Self) -> bool;
        fn is_busy(&Self) -> bool;
        fn has_batch(&Self) -> bool;
        fn flush_batch(&mut Self);
        fn news(&Self) -> u64;
        fn changes(&Self) -> u64;
        fn is_over(&Self, operation: Operation) -> bool;
        fn set_waker(&mut Self, operation: Operation, waker: Option<Waker>) -> Option<Waker>;
        fn has_wakers(&Self) -> bool;
        fn wake_early(&mut Self, operation: Option<Operation>);
        fn review_flushes(&mut Self);
        fn has_woken(&Self) -> bool;
        fn take_woken(&mut Self) -> Vec<Waker>;
        fn drop_modules(&mut Self);
    }
}

//! The modules, and which of them are worth polling.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use bml_host::log_later;
use btl_core::wireup::Link;
use btl_core::{
    Class, Conn, Depth, Dial, Fault, FaultKind, Frame, Module, ModuleInfo, PortInfo, Read,
    Readiness, Region, RegionId, RemoteKey, Sent, ShortHeader, Sink, Taken,
};
use rustc_hash::FxHashSet;

use super::batch::Bursts;
use crate::bits::bits;
use crate::environment::Environment;
use crate::io::{Io, Pin, Withdrawal};
use crate::route::module_list::ModuleList;
use crate::time::{Time, earliest};

/// Cold modules that cost no system call are still polled once in this many fast polls.
const COLD_POLLS: u32 = 16;
/// A module goes cold after this many full polls without use.
const COOLING_POLLS: u32 = 8;
/// TCP may hold an acknowledgement back for 40 ms, so a shorter round trip says nothing of a path.
const SLOW: Duration = Duration::from_millis(60);

#[derive(Default)]
struct ModuleSlot {
    /// Sending and polling make no system call.
    in_memory: bool,
    /// Since the last full poll.
    used: bool,
    idle_polls: u32,
    /// When the module has asked for a full poll.
    due: Option<Time>,
    label: String,
    port_down: Option<Fault>,
    generation: u32,
    regions: FxHashSet<RegionId>,
}

/// Sets of modules are bits.
pub(crate) struct Transports {
    /// Absent when shut. Its fixed length spares the fast path a check of the index.
    modules: [Option<Box<dyn Module>>; ModuleList::MAX_MODULES],
    slots: Vec<ModuleSlot>,
    open: u32,
    in_memory: u32,
    /// Recently used, and so part of every fast poll. The others are found by their descriptors.
    hot: u32,
    /// They may hold frames back until they are flushed.
    batched: u32,
    fast_polls: u32,
    /// `None` if nothing would send a batch that the caller leaves.
    bursts: Option<Bursts>,
    warned_of_registration: bool,
}

impl Transports {
    pub fn new(count: usize, batches: bool) -> Self {
        Self {
            modules: Default::default(),
            slots: std::iter::repeat_with(ModuleSlot::default)
                .take(count)
                .collect(),
            open: 0,
            in_memory: 0,
            hot: 0,
            batched: 0,
            fast_polls: 0,
            bursts: batches.then(Bursts::default),
            warned_of_registration: false,
        }
    }

    pub fn install(
        &mut self,
        (index, label): (u8, String),
        module: Box<dyn Module>,
        environment: &dyn Environment,
    ) -> std::io::Result<()> {
        if let Some(descriptor) = module.descriptor() {
            environment.watch(index, descriptor)?;
        }
        let count = self.slots.len().max(usize::from(index) + 1);
        self.slots.resize_with(count, ModuleSlot::default);
        let slot = &mut self.slots[usize::from(index)];
        slot.in_memory = module.info().limits.polls_memory;
        slot.label = label;
        self.modules[usize::from(index)] = Some(module);
        self.open |= 1 << index;
        self.hot |= 1 << index;
        self.in_memory |= u32::from(slot.in_memory) << index;
        Ok(())
    }

    /// Activates a module that has been opened again, and puts it back in its place.
    pub fn reinstall(
        &mut self,
        place: (u8, String),
        mut module: Box<dyn Module>,
        environment: &dyn Environment,
    ) -> Result<(), Fault> {
        module.activate()?;
        (self.install(place, module, environment)).map_err(|error| Fault::call("epoll_ctl", error))
    }

    /// Shuts a module, first closing `conns` and withdrawing its registrations, so that no leak
    /// blocks its teardown. With `finalize`, it says if the device would not let go.
    pub fn remove(
        &mut self,
        index: u8,
        conns: Vec<Conn>,
        finalize: bool,
        environment: &dyn Environment,
    ) -> Result<(), Fault> {
        let slot = &mut self.slots[usize::from(index)];
        let next = ModuleSlot {
            generation: slot.generation + 1,
            ..ModuleSlot::default()
        };
        let slot = std::mem::replace(slot, next);
        for set in [
            &mut self.open,
            &mut self.in_memory,
            &mut self.hot,
            &mut self.batched,
        ] {
            *set &= !(1 << index);
        }
        let Some(mut module) = self.modules[usize::from(index)].take() else {
            return Ok(());
        };
        conns.into_iter().for_each(|conn| module.close(conn));
        slot.regions
            .into_iter()
            .for_each(|it| module.deregister(it));
        (module.descriptor().into_iter()).for_each(|it| environment.unwatch(it));
        if finalize { module.finalize() } else { Ok(()) }
    }

    /// Drops the modules without relying on any other state, so that none touches a buffer again.
    pub fn drop_all(&mut self) {
        self.modules.fill_with(|| None);
    }

    pub fn open(&self) -> u32 {
        self.open
    }

    pub fn is_open(&self, index: u8) -> bool {
        self.open & 1 << index != 0
    }

    /// The descriptor of each open module, with its index.
    pub fn descriptors(&self) -> impl Iterator<Item = (u8, BorrowedFd<'_>)> {
        let modules = (0..).zip(&self.modules);
        modules.filter_map(|(index, module)| Some((index, module.as_ref()?.descriptor()?)))
    }

    pub fn port_fault(&self, index: u8) -> Option<&Fault> {
        self.slots[usize::from(index)].port_down.as_ref()
    }

    pub fn set_port_fault(&mut self, index: u8, fault: Option<Fault>) {
        self.slots[usize::from(index)].port_down = fault;
    }

    /// A module that is called on is hot, since the call may have left it work.
    #[inline]
    fn get(&mut self, index: u8) -> Option<&mut dyn Module> {
        let module = self.modules[usize::from(index)].as_deref_mut()?;
        self.hot |= 1 << index;
        self.slots[usize::from(index)].used = true;
        Some(module)
    }

    pub fn activate(&mut self, index: u8) -> Result<(), Fault> {
        self.get(index).map_or(Ok(()), Module::activate)
    }

    /// Moves a module to its port's new name and addresses, and returns what it advertises then.
    pub fn follow(
        &mut self,
        index: u8,
        port: &PortInfo,
        label: String,
    ) -> Result<ModuleInfo, Fault> {
        let module = self.get(index).ok_or_else(|| Fault::failed("it is shut"))?;
        module.follow(port)?;
        let info = module.info().clone();
        self.slots[usize::from(index)].label = label;
        Ok(info)
    }

    pub fn reaches(&mut self, index: u8, remote: &ModuleInfo) -> bool {
        self.get(index).is_some_and(|module| module.reaches(remote))
    }

    /// `None` if the module is shut.
    pub fn connect(&mut self, index: u8, dial: Dial<'_>) -> Option<Result<Conn, Fault>> {
        Some(self.get(index)?.connect(dial))
    }

    pub fn accept(&mut self, link: Link) {
        (self.get(link.module).into_iter()).for_each(|module| module.accept(link.conn));
    }

    /// Ends a connection in good order, as a process that ends does.
    pub fn close(&mut self, link: Link) {
        self.end(link, |module, conn| module.close(conn));
    }

    /// Ends a connection that the endpoint carries on without.
    pub fn abort(&mut self, link: Link) {
        self.end(link, |module, conn| module.abort(conn));
    }

    /// Turns down a connection that was meant for another endpoint.
    pub fn disown(&mut self, link: Link) {
        self.end(link, |module, conn| module.disown(conn));
    }

    fn end(&mut self, link: Link, end: fn(&mut dyn Module, Conn)) {
        if let Some(module) = self.get(link.module) {
            module.flush();
            end(module, link.conn);
        }
    }

    pub fn withdraw(&mut self, what: Withdrawal) {
        // What is ready to go need not wait for a device.
        self.flush();
        let modules = self.modules.iter_mut().flatten();
        match what {
            Withdrawal::Pin(pin) => self.deregister(pin),
            Withdrawal::Group(group) => modules.for_each(|it| it.uncache(group)),
            Withdrawal::Reads => modules.for_each(|it| it.fence()),
        }
    }

    fn deregister(&mut self, pin: Pin) {
        let slot = &mut self.slots[usize::from(pin.module)];
        if slot.generation == pin.generation
            && slot.regions.remove(&pin.region)
            && let Some(module) = &mut self.modules[usize::from(pin.module)]
        {
            module.deregister(pin.region);
        }
    }

    /// Sends a frame that waits for no other.
    pub fn send_now(&mut self, link: Link, frame: Frame<'_>) -> bool {
        (self.get(link.module)).is_some_and(|it| it.send(link.conn, frame, false) == Sent::Yes)
    }

    /// A module for a call that leaves it no work, or whose work any later poll finds soon enough.
    #[inline(always)]
    fn direct(&mut self, index: u8) -> Option<&mut (dyn Module + 'static)> {
        self.modules[usize::from(index) % ModuleList::MAX_MODULES].as_deref_mut()
    }

    /// Sends a small message's frame through a module that makes no system call for it. The body
    /// starts with the message's tag, which is in the header, and any data word.
    #[inline(always)]
    pub fn send_short(&mut self, frame: (Link, ShortHeader, Option<u64>), payload: &[u8]) -> bool {
        let (link, header, data) = frame;
        match (self.direct(link.module), data) {
            (Some(module), None) => module.send_short(link.conn, header, payload) == Sent::Yes,
            (Some(module), Some(_)) => send_joined(module, frame, payload, false),
            (None, _) => false,
        }
    }

    /// The same through any module, which may batch it. `more` says that the caller will send
    /// another at once.
    #[inline]
    pub fn send_in_burst(
        &mut self,
        frame: (Link, ShortHeader, Option<u64>),
        payload: &[u8],
        more: bool,
        environment: &dyn Environment,
    ) -> bool {
        let link = frame.0;
        let batch = self.begin_send(link, more, environment);
        self.batched |= (u32::from(batch) << link.module) & self.open;
        let sent = (self.get(link.module)).is_some_and(|it| send_joined(it, frame, payload, batch));
        self.end_send(environment);
        sent
    }

    /// Whether what the application is about to send on the link should wait for its next send.
    #[inline]
    pub fn begin_send(&mut self, link: Link, more: bool, environment: &dyn Environment) -> bool {
        let bursts = (self.bursts.as_mut()).filter(|_| self.in_memory & 1 << link.module == 0);
        bursts.is_some_and(|bursts| bursts.admit(link, || environment.now()) || more)
    }

    /// Follows the send that [`begin_send`](Self::begin_send) was asked about.
    #[inline]
    pub fn end_send(&mut self, environment: &dyn Environment) {
        if let Some(bursts) = &mut self.bursts {
            bursts.note_sent(|| environment.now());
        }
    }

    /// Copies out the payload of the link's next frame, if the module has one with this header.
    #[inline(always)]
    pub fn receive_short(
        &mut self,
        link: Link,
        expected: ShortHeader,
        room: &mut [u8],
    ) -> Option<Taken> {
        match &mut self.modules[usize::from(link.module) % ModuleList::MAX_MODULES] {
            Some(module) => module.receive_short(link.conn, expected, room),
            None => None,
        }
    }

    /// Looks up to `tries` times for the link's next frame, which must come through shared memory,
    /// and gives how it starts.
    #[inline(always)]
    pub fn await_frame(&mut self, link: Link, tries: u32) -> Option<ShortHeader> {
        let module = self.direct(link.module)?;
        for _ in 0..tries {
            match module.peek(link.conn) {
                Some(frame) => return Some(ShortHeader::split(frame)?.0),
                // Without it, the reads take the line back from the sender again and again.
                None => std::hint::spin_loop(),
            }
        }
        None
    }

    #[inline(always)]
    pub fn has_batch(&self) -> bool {
        self.batched != 0
    }

    /// Sends what was batched.
    #[inline(always)]
    pub fn flush(&mut self) {
        if self.has_batch() {
            self.flush_some(u32::MAX);
        }
    }

    /// The same, but leaves this link's module for the application's next send to add to.
    pub fn flush_all_but(&mut self, link: Link) {
        self.flush_some(!(1 << link.module));
    }

    #[inline(never)]
    fn flush_some(&mut self, set: u32) {
        let chosen = self.batched & set;
        self.batched &= !set;
        for index in bits(chosen) {
            self.modules[index].iter_mut().for_each(|it| it.flush());
        }
    }

    /// The application has stopped sending, to poll or to wait.
    #[inline(always)]
    pub fn end_burst(&mut self) {
        self.bursts.iter_mut().for_each(Bursts::end);
        self.flush();
    }

    pub fn is_cold(&self) -> bool {
        self.hot == 0
    }

    /// The modules for the next fast poll.
    #[inline(always)]
    pub fn next_fast_poll(&mut self) -> u32 {
        self.fast_polls = self.fast_polls.wrapping_add(1);
        match self.hot == 0 || self.fast_polls.is_multiple_of(COLD_POLLS) {
            true => self.hot | self.in_memory,
            false => self.hot,
        }
    }

    /// How a full poll treats a module, whose descriptor is `readable` or not.
    pub fn depth_for(&mut self, index: usize, readable: bool, now: Time) -> Option<Depth> {
        let slot = &mut self.slots[index];
        if slot.due.take_if(|due| *due <= now).is_some() || readable {
            // The poll may disarm it. If it stays unused it is armed again at once.
            self.hot |= 1 << index & self.open;
            return Some(Depth::Full);
        }
        (slot.in_memory || self.hot & 1 << index != 0).then_some(Depth::Busy)
    }

    /// True if the module delivered anything.
    #[inline(always)]
    pub fn poll(&mut self, index: usize, sink: &mut dyn Sink, depth: Depth) -> bool {
        let active = (self.direct(index as u8)).is_some_and(|module| module.poll(sink, depth));
        if active {
            self.slots[index].used = true;
            self.hot |= 1 << index;
        }
        active
    }

    /// Ends a full poll. Modules that have long been idle are left to their descriptors.
    pub fn cool(&mut self, now: Time) {
        for index in bits(self.open) {
            let slot = &mut self.slots[index];
            if std::mem::take(&mut slot.used) {
                slot.idle_polls = 0;
                self.hot |= 1 << index;
            } else if self.hot & 1 << index != 0 {
                slot.idle_polls = slot.idle_polls.saturating_add(1);
                if slot.idle_polls >= COOLING_POLLS && (slot.in_memory || self.arm(index, now)) {
                    self.hot &= !(1 << index);
                }
            }
        }
    }

    /// Arms every module's descriptor, which also flushes it. False if one has work now.
    pub fn arm_all(&mut self, now: Time) -> bool {
        bits(self.open).all(|index| self.arm(index, now))
    }

    fn arm(&mut self, index: usize, now: Time) -> bool {
        let slot = &mut self.slots[index];
        let readiness =
            (self.modules[index].as_mut()).map_or(Readiness::Idle, |it| it.prepare_wait());
        slot.due = match readiness {
            Readiness::Ready => Some(now),
            Readiness::Idle => None,
            Readiness::IdleFor(time) => Some(now + time),
        };
        readiness != Readiness::Ready
    }

    /// When a module has asked to be polled.
    pub fn poll_timeout(&self) -> Option<Time> {
        earliest(self.slots.iter().map(|slot| slot.due))
    }
}

#[inline(always)]
fn send_joined(
    module: &mut dyn Module,
    (link, header, data): (Link, ShortHeader, Option<u64>),
    payload: &[u8],
    batch: bool,
) -> bool {
    let words = [header.first, header.second, data.unwrap_or(0)].map(u64::to_le_bytes);
    let frame = Frame {
        header: words[..2 + usize::from(data.is_some())].as_flattened(),
        payload,
        class: Class::Kept(header.number()),
    };
    module.send(link.conn, frame, batch) == Sent::Yes
}

impl Io for Transports {
    fn port_fault(&self, module: u8) -> Option<&Fault> {
        self.slots.get(usize::from(module))?.port_down.as_ref()
    }

    fn send(&mut self, link: Link, frame: Frame<'_>) -> bool {
        self.batched |= 1 << link.module & self.open;
        (self.get(link.module)).is_some_and(|it| it.send(link.conn, frame, true) == Sent::Yes)
    }

    fn send_all(&mut self, link: Link, frames: &[Frame<'_>]) -> usize {
        (self.get(link.module)).map_or(0, |module| module.send_batch(link.conn, frames))
    }

    fn release(&mut self, link: Link, next: u32) {
        (self.get(link.module).into_iter()).for_each(|module| module.release(link.conn, next));
    }

    fn salvage(&mut self, link: Link, each: &mut dyn FnMut(u32, &[u8])) {
        (self.get(link.module).into_iter()).for_each(|module| module.salvage(link.conn, each));
    }

    fn read(&mut self, link: Link, read: Read) -> bool {
        (self.get(link.module)).is_some_and(|module| module.read(link.conn, read) == Sent::Yes)
    }

    fn register(&mut self, module: u8, region: Region<'_>) -> Option<(Pin, RemoteKey)> {
        // The peer can then read one piece while the next is registered.
        if self.get(module)?.info().limits.piece.is_some() {
            self.flush();
        }
        let result = self.get(module)?.register(region);
        let slot = &mut self.slots[usize::from(module)];
        let (region, key) = result
            .inspect_err(|fault| {
                if fault.kind() != FaultKind::Absent
                    && !std::mem::replace(&mut self.warned_of_registration, true)
                {
                    log_later!(
                        WARN,
                        "{} could not register memory ({fault}); copying such messages instead",
                        slot.label
                    );
                }
            })
            .ok()?;
        slot.regions.insert(region);
        let pin = Pin {
            module,
            generation: slot.generation,
            region,
        };
        Some((pin, key))
    }

    fn is_registered(&self, pin: Pin) -> bool {
        self.slots[usize::from(pin.module)].generation == pin.generation
    }

    fn slowness(&self, link: Link) -> Duration {
        let module = self.modules[usize::from(link.module)].as_ref();
        let round_trip = module.map(|module| module.round_trip(link.conn));
        round_trip.filter(|time| *time >= SLOW).unwrap_or_default()
    }

    fn losses(&self, link: Link) -> Option<btl_core::Losses> {
        (self.modules[usize::from(link.module)].as_ref())?.losses(link.conn)
    }

    fn host_answers(&self, link: Link) -> Option<bool> {
        let module = self.modules[usize::from(link.module)].as_ref()?;
        module.host_answers(link.conn)
    }
}

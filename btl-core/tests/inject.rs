//! The grammar of `bml_inject`, and the points that need no connection. The conformance suite
//! covers `reset` and `stall` over each transport.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use btl_core::{
    Address, Component, Conn, Depth, Dial, EndpointId, Event, Fault, Frame, Injections, Limits,
    Module, ModuleInfo, OpenContext, Ranking, Readiness, Sent, Sink,
};
use mca_params::Params;

struct Inert;

btl_core::register!(Inert);

impl Component for Inert {
    fn name(&self) -> &'static str {
        "inert"
    }

    fn open(&self, _: &OpenContext<'_>) -> Result<Vec<Box<dyn Module>>, Fault> {
        let port = |name: &str| {
            let (ranking, limits) = (Ranking::new(1, 1, 1), Limits::new(4096, 0));
            let info = ModuleInfo::new(name.into(), vec![Address::Opaque(vec![])], ranking, limits);
            Box::new(Port(info)) as Box<dyn Module>
        };
        Ok(["dev1:1", "dev1:2", "dev10:1"].map(port).into())
    }

    fn injection_points(&self) -> &'static [&'static str] {
        &["create_cq"]
    }
}

struct Port(ModuleInfo);

impl Module for Port {
    fn info(&self) -> &ModuleInfo {
        &self.0
    }
    fn connect(&mut self, _: Dial<'_>) -> Result<Conn, Fault> {
        Ok(Conn(0))
    }
    fn accept(&mut self, _: Conn) {}
    fn close(&mut self, _: Conn) {}
    fn send(&mut self, _: Conn, _: Frame<'_>, _: bool) -> Sent {
        Sent::Busy
    }
    fn release(&mut self, _: Conn, _: u32) {}
    fn salvage(&mut self, _: Conn, _: &mut dyn FnMut(u32, &[u8])) {}
    fn poll(&mut self, _: &mut dyn Sink, _: Depth) -> bool {
        false
    }
    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        None
    }
    fn prepare_wait(&mut self) -> Readiness {
        Readiness::Idle
    }
}

struct Events(Vec<Event>);

impl Sink for Events {
    fn frame(&mut self, _: Conn, _: &[u8]) {}
    fn bulk_buffer(&mut self, _: Conn, _: &[u8; 24], _: usize) -> Option<&mut [u8]> {
        None
    }
    fn bulk_filled(&mut self, _: Conn, _: &[u8; 24], _: usize, _: usize) {}
    fn event(&mut self, event: Event) {
        self.0.push(event);
    }
}

fn load(text: &str) -> Result<Params, mca_params::Error> {
    Params::builder().isolated().set("bml_inject", text).load()
}

fn held(text: &str, rank: Option<u32>) -> Injections {
    let faults = btl_core::read_injections(&load(text).unwrap(), rank);
    faults.hold_clock();
    faults
}

fn open(faults: &Injections) -> Result<Vec<Box<dyn Module>>, Fault> {
    let params = Params::default();
    let mut context = OpenContext::new(&params, EndpointId::new(1));
    context.faults = faults.clone();
    btl_core::open_injected(&Inert, &context)
}

#[test]
fn mistakes_are_explained() {
    for (text, words) in [
        ("inert", "expected COMPONENT"),
        ("inert/:init", "expected COMPONENT"),
        ("inret:init", "did you mean `inert`?"),
        ("inert:init;inert:creat_cq", "did you mean `create_cq`?"),
        (
            "inert:explode",
            "init, add_procs, reset, stall, slow, lossy, corrupt, create_cq",
        ),
        ("inert:stall=1%", "`stall` takes no amount"),
        ("inert:slow=10", "expected a rate"),
        ("inert:slow=0mbit", "expected a rate"),
        ("inert:slow=99999999999gbit", "expected a rate"),
        ("inert:lossy=0.01", "expected a share"),
        ("inert:corrupt=101%", "expected a share"),
        ("inert:corrupt=%", "expected a share"),
        ("inert:init@", "expected RANKS"),
        ("inert:init@3-1", "expected RANKS"),
        ("inert:stall+5", "START"),
        ("inert:stall+1s..", "END"),
        ("inert:stall+2s..1s", "END must come after START"),
    ] {
        let error = load(text).unwrap_err().to_string();
        assert!(error.contains(words), "{text}: {error}");
    }
}

#[test]
fn entries_apply_to_their_ranks_but_warn_everywhere() {
    let text = "inert:create_cq@1, 4-6";
    for rank in (0..8).map(Some).chain([None]) {
        let (faults, named) = (held(text, rank), matches!(rank, Some(1 | 4..=6)));
        assert_eq!(faults.fires("inert", "dev1:1", "create_cq"), named);
        assert_eq!(faults.is_empty(), !named);
        assert!(faults.warning().unwrap().contains(text));
    }
    assert_eq!(held("", None).warning(), None);
}

#[test]
fn init_removes_the_modules_that_it_names() {
    let left = |text| {
        let modules = open(&held(text, None)).ok()?;
        let names: Vec<_> = modules.iter().map(|m| m.info().name.as_str()).collect();
        Some(names.join(" "))
    };
    assert_eq!(left("inert/dev1:init").unwrap(), "dev10:1");
    assert_eq!(left("inert/dev1:2:init").unwrap(), "dev1:1 dev10:1");
    assert_eq!(left("inert/dev1:init; inert/dev10:init;"), None);
    assert_eq!(left("inert:init"), None);
}

#[test]
fn add_procs_fails_after_opening() {
    let mut modules = open(&held("inert/dev10:add_procs", None)).unwrap();
    let activated: Vec<_> = modules.iter_mut().map(|m| m.activate().is_ok()).collect();
    assert_eq!(activated, [true, true, false]);
}

#[test]
fn clones_share_the_clock() {
    let faults = held(
        "inert/dev1:create_cq+0s..1ms;inert/dev10:create_cq+1ms",
        None,
    );
    let firing = || ["dev1:1", "dev10:1"].map(|port| faults.fires("inert", port, "create_cq"));
    assert_eq!(firing(), [true, false]);
    faults.clone().restart_clock();
    std::thread::sleep(Duration::from_millis(2));
    assert_eq!(firing(), [false, true]);
}

#[test]
fn a_reset_wakes_a_sleeper_and_is_not_missed_between_polls() {
    let faults = held("inert:reset+1ms..2ms", None);
    let mut module = open(&faults).unwrap().remove(0);
    let address = Address::Opaque(vec![]);
    let dial = Dial::new(EndpointId::new(2), &address, [0; 32]);
    let conn = module.connect(dial).unwrap();
    let until_start = Readiness::IdleFor(Duration::from_millis(1));
    assert_eq!(module.prepare_wait(), until_start);
    faults.restart_clock();
    std::thread::sleep(Duration::from_millis(3));
    let mut events = Events(Vec::new());
    module.poll(&mut events, Depth::Busy);
    assert!(matches!(events.0[..], [Event::Broken(broken, _)] if broken == conn));
    assert!(module.connect(dial).is_ok());
}

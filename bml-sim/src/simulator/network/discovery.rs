//! Tells a worker which of its node's ports are there.

use std::ops::Range;
use std::os::fd::BorrowedFd;

use bml_proto::Discovery;
use btl_core::{Fault, Module, ModuleInfo, PortInfo};

use super::fabric::SharedNetwork;
use super::module::SimulatedModule;
use super::port::{Flavour, Port};
use crate::simulator::tally::Count;

pub struct SimulatedDiscovery {
    pub network: SharedNetwork,
    pub node: usize,
    pub ports: Range<usize>,
}

impl Discovery for SimulatedDiscovery {
    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        Vec::new()
    }

    fn take_news(&mut self) -> bool {
        self.network.lock().take_notice(self.node)
    }

    fn components(&self) -> Vec<&'static str> {
        [Flavour::Rdma, Flavour::Stream]
            .map(Flavour::component)
            .to_vec()
    }

    fn ports(&mut self, component: &str, _: &[ModuleInfo]) -> Result<Vec<PortInfo>, Fault> {
        let ports = &self.network.lock().ports[self.ports.clone()];
        let own = ports
            .iter()
            .filter(|it| it.hardware.flavour.component() == component);
        Ok(own.filter_map(Port::describe).collect())
    }

    fn open(
        &mut self,
        _: &str,
        port: &PortInfo,
        _: &[ModuleInfo],
    ) -> Result<Box<dyn Module>, Fault> {
        let mut net = self.network.lock();
        let found =
            (self.ports.clone()).find(|at| net.ports[*at].describe().as_ref() == Some(port));
        let at = found.filter(|at| !net.ports[*at].is_open());
        require!(
            Contract,
            at.is_some(),
            "{port:?} is not there, or has a module"
        );
        net.tally.note(Count::LateModule);
        drop(net);
        Ok(SimulatedModule::open(&self.network, at.unwrap_or_default()))
    }
}

//! What the provider keeps behind the structs of the objects that a domain opens.

use std::ffi::c_int;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use bml::card_service::CardService;

use super::Class;
use crate::abi::*;
use crate::bindings::Bindings;
use crate::counter::Counter;
use crate::domain::Domain;
use crate::endpoint::Endpoint;

pub(super) struct AvObject {
    pub domain: Arc<Domain>,
    pub key: usize,
}

pub(super) struct CqObject {
    pub domain: Arc<Domain>,
    pub bindings: Arc<Bindings>,
    pub format: c_int,
    pub size: usize,
    /// `fi_cq_signal` was called, and no wait has ended for it yet.
    pub signalled: AtomicBool,
}

pub(super) struct CounterObject {
    pub domain: Arc<Domain>,
    pub bindings: Arc<Bindings>,
    pub counter: Arc<Counter>,
}

pub(super) struct EndpointObject {
    pub domain: Arc<Domain>,
    pub key: usize,
    pub endpoint: Arc<Endpoint>,
    /// Only if the program has named a service to listen at.
    pub _service: Option<CardService>,
}

pub(super) struct RegionObject {
    pub domain: Arc<Domain>,
    /// `None` if it allows no remote access.
    pub key: Option<u64>,
}

macro_rules! classes {
    ($($public:ty => $private:ty,)*) => {$(
        impl Class for $public {
            type Private = $private;

            fn domain(private: &$private) -> Option<&Domain> {
                Some(&private.domain)
            }
        }
    )*};
}

classes! {
    fid_av => AvObject,
    fid_cq => CqObject,
    fid_cntr => CounterObject,
    fid_ep => EndpointObject,
    fid_mr => RegionObject,
}

impl Class for fid_domain {
    type Private = Arc<Domain>;

    fn domain(domain: &Arc<Domain>) -> Option<&Domain> {
        Some(domain)
    }
}

//! A domain: its registered memory, and which of its AVs, CQs and counters each endpoint is bound to.
//!
//! Only the calls that open, bind and close objects, or edit an AV, come here and take its lock.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};

use bml::locked::QueueId;
use bml::{Card, Params, RegionKey};
use bml_host::Process;
use slab::Slab;

use crate::abi::*;
use crate::av::AddressVector;
use crate::bindings::Bindings;
use crate::endpoint::{Endpoint, State};
use crate::errno::{Errno, Result, require};
use crate::region::{Naming, Region};

pub struct Domain {
    params: Params,
    /// The release of libfabric that the application was written for.
    api: u32,
    naming: Naming,
    process: Process,
    objects: Mutex<Objects>,
}

#[derive(Default)]
pub struct Objects {
    endpoints: Slab<OpenEndpoint>,
    avs: Slab<AddressVector>,
    /// By key. `None` keeps a key in use while its region is being revoked.
    regions: HashMap<u64, Option<Region>>,
}

struct OpenEndpoint {
    endpoint: Arc<Endpoint>,
    av: Option<usize>,
    /// Those of its CQs and counters.
    readers: Vec<Arc<Bindings>>,
}

impl Domain {
    pub fn new(params: Params, api: u32, naming: Naming) -> Self {
        Self {
            params,
            api,
            naming,
            process: Process::current(),
            objects: Mutex::default(),
        }
    }

    pub fn params(&self) -> &Params {
        &self.params
    }

    pub fn api(&self) -> u32 {
        self.api
    }

    pub fn naming(&self) -> Naming {
        self.naming
    }

    /// The key for a new registration.
    pub fn choose_key(&self, requested: u64) -> Result<u64> {
        match self.naming.provider_keys {
            true => Ok(RegionKey::random()?.into()),
            false => Ok(requested),
        }
    }

    /// Exposes a region through each endpoint, now and later.
    pub fn register(&self, key: u64, region: Region) -> Result<()> {
        let mut objects = self.objects()?;
        require(!objects.regions.contains_key(&key), FI_ENOKEY)?;
        objects.regions.insert(key, Some(region));
        let exposed =
            (objects.endpoints.iter()).try_for_each(|(_, it)| it.endpoint.expose(key, &region));
        drop(objects);
        exposed.or_else(|errno| self.deregister(key).and(Err(errno)))
    }

    /// Returns once no peer can touch the region. The domain stays unlocked meanwhile.
    pub fn deregister(&self, key: u64) -> Result<()> {
        let mut objects = self.objects()?;
        objects.regions.insert(key, None);
        let endpoints = Vec::from_iter(
            objects
                .endpoints
                .iter()
                .map(|(_, it)| Arc::clone(&it.endpoint)),
        );
        drop(objects);
        endpoints.iter().try_for_each(|it| it.revoke(key))?;
        self.objects()?.regions.remove(&key);
        Ok(())
    }

    /// True in a forked child of the process that opened it.
    pub fn is_inherited(&self) -> bool {
        !self.process.is_current()
    }

    /// Fails once a call has panicked with it, since the objects are then in doubt. Fails in a forked
    /// child too, where the lock may belong to a thread that is not there.
    pub fn objects(&self) -> Result<MutexGuard<'_, Objects>> {
        require(!self.is_inherited(), FI_EOPBADSTATE)?;
        self.objects.lock().map_err(|_| Errno(FI_EOTHER))
    }
}

impl Objects {
    pub fn add_endpoint(&mut self, endpoint: &Arc<Endpoint>) -> Result<usize> {
        for (key, region) in &self.regions {
            region.iter().try_for_each(|it| endpoint.expose(*key, it))?;
        }
        Ok(self.endpoints.insert(OpenEndpoint {
            endpoint: Arc::clone(endpoint),
            av: None,
            readers: Vec::new(),
        }))
    }

    /// Unbinds an endpoint that is about to close, and gives the readers that still list it.
    pub fn unbind_endpoint(&mut self, key: usize) -> Vec<Arc<Bindings>> {
        let open = &mut self.endpoints[key];
        open.av = None;
        std::mem::take(&mut open.readers)
    }

    /// Only once it has closed, since its peers can reach the regions until then.
    pub fn remove_endpoint(&mut self, key: usize) {
        self.endpoints.remove(key);
    }

    pub fn enable(&self, key: usize) -> Result<()> {
        let OpenEndpoint { endpoint, av, .. } = &self.endpoints[key];
        require(av.is_some(), FI_ENOAV)?;
        endpoint.with(|_, state| state.enable())
    }

    /// Binds a CQ or a counter. `bind` gets the queue that it reads already, and gives the new one.
    pub fn bind_reader(
        &mut self,
        key: usize,
        reader: &Arc<Bindings>,
        bind: impl FnOnce(&mut State, Option<QueueId>) -> Result<QueueId>,
    ) -> Result<()> {
        let open = &mut self.endpoints[key];
        let known = reader.queue_of(&open.endpoint);
        let queue = open.endpoint.with(|_, state| bind(state, known))?;
        if known.is_none() {
            reader.add(&open.endpoint, queue);
            open.readers.push(Arc::clone(reader));
        }
        Ok(())
    }

    /// Refuses to let a CQ or a counter close while an endpoint is bound to it.
    pub fn check_unbound(&self, reader: &Arc<Bindings>) -> Result<()> {
        let mut readers = self.endpoints.iter().flat_map(|(_, it)| &it.readers);
        require(!readers.any(|it| Arc::ptr_eq(it, reader)), FI_EBUSY)
    }

    pub fn add_av(&mut self) -> usize {
        self.avs.insert(AddressVector::default())
    }

    pub fn remove_av(&mut self, av: usize) -> Result<()> {
        require(self.users_of(av).next().is_none(), FI_EBUSY)?;
        self.avs.remove(av);
        Ok(())
    }

    pub fn bind_av(&mut self, key: usize, av: usize) -> Result<()> {
        let open = &mut self.endpoints[key];
        open.endpoint.with(|core, state| {
            state.check_bindable()?;
            require(open.av.is_none(), FI_EINVAL)?;
            open.av = Some(av);
            (self.avs[av].iter()).try_for_each(|(at, card)| state.insert_address(core, at, card))
        })
    }

    pub fn address(&self, av: usize, index: usize) -> Option<Card> {
        self.avs[av].get(index)
    }

    pub fn insert_address(&mut self, av: usize, card: Card) -> Result<usize> {
        let index = self.avs[av].insert(card);
        for endpoint in self.users_of(av) {
            endpoint.with(|core, state| state.insert_address(core, index, &card))?;
        }
        Ok(index)
    }

    /// The connection stays: runtimes remove addresses one by one as they finalise, and a goodbye
    /// to each in turn would wait for each in turn.
    pub fn remove_address(&mut self, av: usize, index: usize) -> Result<()> {
        self.avs[av].remove(index).ok_or(Errno(FI_EINVAL))?;
        self.users_of(av).try_for_each(|endpoint| {
            endpoint.with(|_, state| {
                state.remove_address(index);
                Ok(())
            })
        })
    }

    fn users_of(&self, av: usize) -> impl Iterator<Item = &Endpoint> {
        let users = (self.endpoints.iter()).filter(move |(_, it)| it.av == Some(av));
        users.map(|(_, it)| &*it.endpoint)
    }
}

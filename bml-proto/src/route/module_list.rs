//! An endpoint's modules, as it tells them to its peers.
//!
//! On the wire a module list is a version byte and then the [`ModuleList`] in postcard's format.

#[cfg(test)]
mod tests;

use btl_core::{Address, Host, Limits, ModuleInfo};
use serde::{Deserialize, Serialize};

use super::address::{ip, is_loopback};
use super::text::{neutralise, shorten};

const VERSION: u8 = 8;
/// The length to which names are cut when a module list has no room for them.
const SHORT_NAME: usize = 16;
/// The room for all that the modules say was left out.
const LEFT_OUT: usize = 256;

/// All that a peer needs to know of an endpoint to plan rails to it.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ModuleList {
    /// The host that the endpoint runs on.
    pub host: Host,
    /// The endpoint's bound on what it keeps for replay to one peer.
    pub replay_limit: u32,
    /// Rises with each change, so that a late copy cannot undo a newer one.
    pub revision: u32,
    /// A module's id is its index here. The list never gets shorter.
    pub modules: Vec<ModuleDescriptor>,
    /// What people call the endpoint. A job's agreement leaves it out, since it has the names already.
    pub identity: Identity,
}

/// How people know an endpoint. It serves messages to them, and proves nothing.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Identity {
    /// Its host's name, or nothing.
    pub hostname: String,
    /// The rank that its launcher gave it.
    pub rank: Option<u32>,
}

impl Identity {
    /// Linux's limit.
    const LONGEST_HOSTNAME: usize = 64;

    /// Makes the name safe to print, and no longer than a module list has room for.
    pub fn new(mut hostname: String, rank: Option<u32>) -> Self {
        neutralise(&mut hostname);
        shorten(&mut hostname, Self::LONGEST_HOSTNAME);
        Self { hostname, rank }
    }
}

/// One module in a [`ModuleList`].
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ModuleDescriptor {
    /// The transport that it belongs to, such as `tcp`.
    pub component: String,
    /// Its addresses, ranking and limits.
    pub info: ModuleInfo,
    /// Whether it can carry traffic.
    pub state: ModuleState,
    /// The revision in which it got its id. It tells a module from an earlier one with that id.
    pub since: u32,
    /// Whether it is drained. That outlasts any change of state.
    pub service: Service,
}

/// Whether the operator wants a module used.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub enum Service {
    /// Yes.
    #[default]
    Normal,
    /// It is about to be drained. It still carries traffic, and both ends ready the other paths.
    Leaving,
    /// It is used only while no other path works.
    Drained,
}

/// Whether a module can carry traffic, and if not, why.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum ModuleState {
    /// It works, as far as its endpoint knows.
    Up,
    /// The application has suspended it. It keeps its rails, since it will be resumed.
    Suspended,
    /// Failed mid-run, with the cause. It keeps its rails, since it may come back.
    Lost(String),
    /// Failed in `add_procs`, with the cause. It has no rails.
    Failed(String),
    /// Its port has gone, and may return. It keeps its rails, below those of a port that is there.
    Away,
    /// Its port has gone for good. It has no rails, and a new module may take its id.
    Retired,
}

/// Why some bytes are not a [`ModuleList`].
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ModuleListError {
    /// They begin with this unknown version.
    #[error(
        "its module list has version {0} and this bml reads version {VERSION}; \
         run one release everywhere"
    )]
    Version(u8),
    /// They break the format in this way.
    #[error("its module list is malformed: {0}")]
    Malformed(&'static str),
}

impl ModuleDescriptor {
    /// A working module that the endpoint has had from the start.
    pub fn new(component: String, info: ModuleInfo) -> Self {
        Self {
            component,
            info,
            state: ModuleState::Up,
            since: 0,
            service: Service::Normal,
        }
    }

    /// The module's name for people, such as `openib:rxe0:1`.
    pub fn label(&self) -> String {
        format!("{}:{}", self.component, self.info.name)
    }

    /// The cause, if the module failed in `add_procs`.
    pub fn failure(&self) -> Option<&str> {
        match &self.state {
            ModuleState::Failed(cause) => Some(cause),
            _ => None,
        }
    }

    /// Whether it has this address and port, with any prefix.
    pub(crate) fn listens_at(&self, address: &Address) -> bool {
        self.info.addresses.iter().any(|own| match (own, address) {
            (Address::Ip { socket: a, .. }, Address::Ip { socket: b, .. }) => a == b,
            _ => own == address,
        })
    }

    fn cause_mut(&mut self) -> Option<&mut String> {
        match &mut self.state {
            ModuleState::Lost(cause) | ModuleState::Failed(cause) => Some(cause),
            _ => None,
        }
    }

    fn check(&self) -> Result<(), &'static str> {
        let ModuleInfo {
            addresses, limits, ..
        } = &self.info;
        let prefix_too_long = |address: &Address| match address {
            Address::Ip { socket, prefix } => *prefix > if socket.is_ipv4() { 32 } else { 128 },
            _ => false,
        };
        if self.component.is_empty() {
            Err("a module has no component")
        } else if addresses.is_empty() {
            Err("a module has no address")
        } else if addresses.iter().any(prefix_too_long) {
            Err("a subnet prefix is longer than its address")
        } else if !(Limits::MIN_FRAME..=Limits::MAX_FRAME).contains(&limits.max_frame) {
            Err("a module's largest frame is out of range")
        } else if limits.most_rails == 0 {
            Err("a module allows no rails")
        } else if limits.chunk == 0 {
            Err("a module's chunk size is zero")
        } else {
            Ok(())
        }
    }
}

impl ModuleList {
    /// The most modules that an endpoint may have.
    pub const MAX_MODULES: usize = 32;
    /// The longest encoding. It leaves room for a handshake's other fields in the smallest frame.
    pub const MAX_ENCODED: usize = 3500;

    /// The modules that get rails, with their ids.
    pub fn usable(&self) -> impl Iterator<Item = (u8, &ModuleDescriptor)> {
        (0..Self::MAX_MODULES as u8)
            .zip(&self.modules)
            .filter(|(_, it)| it.failure().is_none() && it.state != ModuleState::Retired)
    }

    /// What the components had no room for.
    pub(crate) fn left_out(&self) -> impl Iterator<Item = &str> {
        let notes = self.modules.iter().map(|it| it.info.left_out.as_str());
        notes.filter(|note| !note.is_empty())
    }

    /// Whether dialling `address` from here would leave this host. It would not if this host has
    /// the same address, as all hosts with Docker have 172.17.0.1. The address of a port that has
    /// gone may be another host's by now.
    pub(crate) fn can_dial_elsewhere(&self, address: &Address) -> bool {
        use ModuleState::{Away, Lost, Retired};
        let present =
            (self.modules.iter()).filter(|m| !matches!(m.state, Away | Lost(_) | Retired));
        let mut own = present.flat_map(|m| &m.info.addresses);
        ip(address).is_none_or(|far| !is_loopback(address) && !own.any(|a| ip(a) == Some(far)))
    }

    /// Drops what could not be encoded: spare addresses, then the ends of long names, then the
    /// last modules. An endpoint does this to its own module list once, so that it plans from what
    /// its peers see. The result still fits after any change of state or revision.
    pub fn trim(&mut self) {
        self.modules.truncate(Self::MAX_MODULES);
        let share = LEFT_OUT / self.left_out().count().max(1);
        (self.modules.iter_mut()).for_each(|module| shorten(&mut module.info.left_out, share));
        while self.len_without_causes() > Self::MAX_ENCODED {
            let infos = self.modules.iter_mut().map(|module| &mut module.info);
            let richest = infos.max_by_key(|info| (info.addresses.len(), info.name.len()));
            match richest {
                Some(info) if info.addresses.len() > 1 => drop(info.addresses.pop()),
                Some(info) if info.name.len() > SHORT_NAME => shorten(&mut info.name, SHORT_NAME),
                _ => drop(self.modules.pop()),
            }
        }
    }

    /// Whether [`trim`](Self::trim) would leave it as it is.
    pub fn fits(&self) -> bool {
        self.modules.len() <= Self::MAX_MODULES && self.len_without_causes() <= Self::MAX_ENCODED
    }

    /// At most [`MAX_ENCODED`](Self::MAX_ENCODED) bytes. Causes are shortened to fit.
    pub fn encode(&self) -> Vec<u8> {
        let mut sent = self.clone();
        sent.trim();
        let mut limit = Self::MAX_ENCODED;
        loop {
            let bytes = sent.to_wire();
            if bytes.len() <= Self::MAX_ENCODED {
                return bytes;
            }
            limit = limit * 7 / 8;
            let causes = sent
                .modules
                .iter_mut()
                .filter_map(ModuleDescriptor::cause_mut);
            causes.for_each(|cause| shorten(cause, limit));
        }
    }

    /// Reads what [`encode`](Self::encode) wrote, and makes its text safe to print.
    ///
    /// # Errors
    /// If the version is another, or the bytes are malformed.
    pub fn decode(bytes: &[u8]) -> Result<Self, ModuleListError> {
        use ModuleListError::Malformed;
        let body = match bytes {
            [] => return Err(Malformed("it is empty")),
            [VERSION, body @ ..] => body,
            [version, ..] => return Err(ModuleListError::Version(*version)),
        };
        if bytes.len() > Self::MAX_ENCODED {
            return Err(Malformed("it is too long"));
        }
        let (mut module_list, rest) = postcard::take_from_bytes::<Self>(body)
            .map_err(|_| Malformed("it is cut short or garbled"))?;
        if !rest.is_empty() {
            return Err(Malformed("bytes follow its end"));
        }
        if module_list.modules.len() > Self::MAX_MODULES {
            return Err(Malformed("it has too many modules"));
        }
        let Identity { hostname, rank } = std::mem::take(&mut module_list.identity);
        module_list.identity = Identity::new(hostname, rank);
        for module in &mut module_list.modules {
            module.check().map_err(Malformed)?;
            neutralise(&mut module.component);
            neutralise(&mut module.info.name);
            neutralise(&mut module.info.left_out);
            module.cause_mut().map(neutralise);
        }
        Ok(module_list)
    }

    fn to_wire(&self) -> Vec<u8> {
        super::wire::append(vec![VERSION], self)
    }

    /// The longest that the encoding can be, in any state, once every cause is cut to nothing.
    fn len_without_causes(&self) -> usize {
        let mut worst = self.clone();
        worst.revision = u32::MAX;
        worst.identity = Identity::new("x".repeat(Identity::LONGEST_HOSTNAME), Some(u32::MAX));
        for module in &mut worst.modules {
            module.state = ModuleState::Failed(String::new());
        }
        worst.to_wire().len()
    }
}

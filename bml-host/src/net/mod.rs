//! This host's network interfaces, addresses and routes, as netlink gives them.
//!
//! Unlike sysfs, netlink always describes the caller's network namespace. [`netdevs`] lists the
//! interfaces once, and a [`Monitor`] keeps such a list up to date.

mod arp;
mod devices;
mod monitor;
mod netdev;
mod record;
mod route;
mod socket;
mod survey;
mod table;
#[cfg(test)]
mod tests;

pub use arp::settings_for_a_shared_subnet;
pub use devices::DeviceNotices;
pub use monitor::Monitor;
pub use netdev::{Netdev, NetdevAddress};
pub use route::{exit_for, has_route};
pub use survey::{Signs, Survey};
pub use table::netdevs;

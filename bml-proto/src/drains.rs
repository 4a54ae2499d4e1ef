//! Which of the host's ports are drained. They are known by name, since a port that vanishes and
//! returns may get another module.

use crate::route::module_list::{ModuleDescriptor, Service};

struct Entry {
    /// What the operator called it, and its module's labels then and now.
    asked: String,
    first_label: String,
    label: String,
    service: Service,
    /// It belongs to the drain that is under way, and goes if that is called off.
    is_tentative: bool,
}

#[derive(Default)]
pub(crate) struct Drains(Vec<Entry>);

impl Drains {
    pub fn service_of(&self, label: &str) -> Service {
        let entries = self.0.iter().filter(|it| it.label == label);
        entries.map(|it| it.service).max().unwrap_or_default()
    }

    /// The labels of the drained modules that this name stands for.
    pub fn named(&self, name: &str) -> impl Iterator<Item = &String> {
        let is_named =
            move |it: &&Entry| [&it.asked, &it.first_label, &it.label].contains(&&name.to_owned());
        self.0.iter().filter(is_named).map(|it| &it.label)
    }

    /// Every drained module's label.
    pub fn labels(&self) -> impl Iterator<Item = &String> {
        self.0.iter().map(|it| &it.label)
    }

    /// Begins a drain of the module, unless it has one.
    pub fn add(&mut self, asked: &str, label: &str) {
        if self.service_of(label) == Service::Normal {
            self.0.push(Entry {
                asked: asked.to_owned(),
                first_label: label.to_owned(),
                label: label.to_owned(),
                service: Service::Leaving,
                is_tentative: true,
            });
        }
    }

    /// The drain that is under way now moves the traffic.
    pub fn apply(&mut self) {
        (self.0.iter_mut()).for_each(|it| it.service = Service::Drained);
    }

    /// Keeps that drain, if it got so far, or calls it off.
    pub fn settle(&mut self, keep: bool) {
        self.0.retain_mut(|it| {
            !std::mem::take(&mut it.is_tentative) || (keep && it.service == Service::Drained)
        });
    }

    pub fn remove(&mut self, labels: &[String]) {
        self.0.retain(|it| !labels.contains(&it.label));
    }

    /// Gives a module that is new, back or renamed its service. `old` is what had its id.
    pub fn follow(&mut self, old: Option<&ModuleDescriptor>, new: &mut ModuleDescriptor) {
        if let Some(old) = old.filter(|it| it.since == new.since).map(|it| it.label()) {
            let renamed = self.0.iter_mut().filter(|it| it.label == old);
            renamed.for_each(|it| it.label = new.label());
        }
        new.service = self.service_of(&new.label());
    }
}

//! The verbs calls that `bml_inject` can make fail.

use btl_core::Injections;

/// The injections that apply to one module.
#[derive(Clone)]
pub(crate) struct FailPoints {
    injections: Injections,
    module: String,
}

impl FailPoints {
    pub(crate) fn new(injections: &Injections, module: &str) -> Self {
        Self {
            injections: injections.clone(),
            module: module.to_owned(),
        }
    }

    /// Whether the call of this name is to fail now. The caller then gives the device an argument
    /// that it refuses, so that the failure is a real one.
    pub(crate) fn fires(&self, point: &str) -> bool {
        self.injections.fires("openib", &self.module, point)
    }
}

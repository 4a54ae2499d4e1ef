//! One result, as text or JSON.

use crate::output;

#[derive(Clone, Copy)]
pub enum Metric {
    Latency,
    Rate,
    Bandwidth,
    Ring,
    Delay,
    Tail,
    Answered,
}

impl Metric {
    /// The name in JSON, the name in text, and the unit.
    fn names(self) -> [&'static str; 3] {
        match self {
            Self::Latency => ["latency_us", "latency", "us"],
            Self::Rate => ["rate_mps", "rate", "million messages/s"],
            Self::Bandwidth => ["bandwidth_mbps", "bandwidth", "MB/s"],
            Self::Ring => ["ring_us", "ring", "us an exchange"],
            Self::Delay => ["delay_us", "delay", "us"],
            Self::Tail => ["tail_us", "tail", "us"],
            Self::Answered => ["answered_us", "answered", "us"],
        }
    }
}

pub struct Figure {
    pub metric: Metric,
    pub len: usize,
    pub burst: Option<u32>,
    pub value: f64,
}

impl Figure {
    pub fn line(&self, json: bool) -> String {
        let (len, value) = (self.len, self.value);
        let [key, name, unit] = self.metric.names();
        let burst = match (self.burst, json) {
            (None, _) => String::new(),
            (Some(burst), true) => format!(",\"burst\":{burst}"),
            (Some(burst), false) => format!(" in bursts of {burst}"),
        };
        match json {
            true => {
                format!("{{\"metric\":\"{key}\",\"bytes\":{len}{burst},\"value\":{value:.4}}}\n")
            }
            false => format!(
                "{name:<10}{:>9}{value:>12.2} {unit}{burst}\n",
                output::bytes(len as u64)
            ),
        }
    }
}

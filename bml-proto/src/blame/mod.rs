//! Names the ports that explain what the ends of the rails have seen.
//!
//! Ports are the nodes of a graph, and rails its edges. Each bad rail is put down to one of its ports,
//! or to both if nothing tells them apart. The surest rules go first, and a rail that one of them has
//! explained is no evidence against its other end.

mod evidence;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

pub use self::evidence::{Degraded, Finding, Observation, Port};
use crate::route::text::neutral;
use crate::trouble::{End, Trouble};

/// The ports to blame, sorted by host and module. The order of the observations does not matter,
/// and the time is about linear in their number.
pub fn blame<'a>(observations: impl IntoIterator<Item = Observation<'a>>) -> Vec<Degraded> {
    let mut graph = Graph::default();
    observations.into_iter().for_each(|it| graph.add(it));
    graph.note_what_works();
    graph.blame_the_confessed();
    graph.blame_the_isolated(true);
    graph.blame_the_isolated(false);
    graph.blame_the_rest();
    graph.verdicts()
}

struct Node<'a> {
    /// Its host and its module.
    name: [Cow<'a, str>; 2],
    /// Some rail between it and another host carries bytes, and some does so well.
    answers: bool,
    is_sound: bool,
    /// What its own host says is wrong with it.
    confession: Option<&'a Trouble>,
    is_blamed: bool,
    is_certain: bool,
}

impl Node<'_> {
    /// Whether it has done on another rail what it fails to do on this one.
    fn has_alibi(&self, trouble: &Trouble) -> bool {
        match trouble.kind.is_outage() {
            true => self.answers,
            false => self.is_sound,
        }
    }
}

#[derive(Default)]
struct Graph<'a> {
    nodes: Vec<Node<'a>>,
    /// By host and module. A port's own end knows its name as it is, and its peers made safe to print.
    ids: FxHashMap<[Cow<'a, str>; 2], usize>,
    /// The worst that any rank has seen between two ports, the lower id first.
    rails: FxHashMap<[usize; 2], Finding<'a>>,
    bad: Vec<([usize; 2], &'a Trouble)>,
}

fn gravity(trouble: &Trouble) -> impl Ord {
    (Reverse(trouble.kind), Reverse(&trouble.cause))
}

fn graver<'a>(old: Option<&'a Trouble>, new: &'a Trouble) -> &'a Trouble {
    old.filter(|old| gravity(old) >= gravity(new))
        .unwrap_or(new)
}

/// One fault at the busier end is a far simpler story than one at each of its far ends.
fn outweighs(rails: usize, other: usize) -> bool {
    rails >= 2 * other
}

impl<'a> Graph<'a> {
    fn node(&mut self, port: Port<'a>) -> usize {
        let name = [port.host, port.module].map(neutral);
        *self.ids.entry(name.clone()).or_insert_with(|| {
            self.nodes.push(Node {
                name,
                answers: false,
                is_sound: false,
                confession: None,
                is_blamed: false,
                is_certain: false,
            });
            self.nodes.len() - 1
        })
    }

    fn add(&mut self, observation: Observation<'a>) {
        let local = self.node(observation.local);
        let remote = observation.remote.map(|port| self.node(port));
        if let Finding::Trouble(trouble) = observation.finding {
            let culprit = match trouble.end {
                End::Remote => remote,
                End::Unknown if remote.is_some() => None,
                _ => Some(local),
            };
            if let Some(node) = culprit.map(|id| &mut self.nodes[id]) {
                node.confession = Some(graver(node.confession, trouble));
            }
        }
        let Some(remote) = remote else { return };
        let known = (self.rails.entry([local.min(remote), local.max(remote)]))
            .or_insert(observation.finding);
        *known = match (*known, observation.finding) {
            (Finding::Trouble(old), Finding::Trouble(new)) => {
                Finding::Trouble(graver(Some(old), new))
            }
            (old @ Finding::Trouble(_), _) | (old, Finding::Answers) => old,
            (_, new) => new,
        };
    }

    fn note_what_works(&mut self) {
        for (&ends, &finding) in &self.rails {
            let mut answers = true;
            if let Finding::Trouble(trouble) = finding {
                self.bad.push((ends, trouble));
                answers = !trouble.kind.is_outage();
            }
            // Within a host the bytes never reach the port.
            if self.nodes[ends[0]].name[0] != self.nodes[ends[1]].name[0] {
                for id in ends {
                    self.nodes[id].answers |= answers;
                    self.nodes[id].is_sound |= finding == Finding::Sound;
                }
            }
        }
    }

    fn convict(&mut self, id: usize, is_certain: bool) {
        self.nodes[id].is_blamed = true;
        self.nodes[id].is_certain |= is_certain;
    }

    /// The bad rails that no blamed port explains, and how many of them each port has.
    fn unexplained(
        &self,
        wanted: impl Fn(&Trouble) -> bool,
    ) -> (Vec<([usize; 2], &'a Trouble)>, Vec<usize>) {
        let mut rails = self.bad.clone();
        rails.retain(|(ends, it)| wanted(it) && !ends.iter().any(|id| self.nodes[*id].is_blamed));
        let mut counts = vec![0; self.nodes.len()];
        (rails.iter().flat_map(|(ends, _)| ends)).for_each(|id| counts[*id] += 1);
        (rails, counts)
    }

    /// A port that says it is down, or one whose rail has it at both ends.
    fn blame_the_confessed(&mut self) {
        let confessed = (0..self.nodes.len()).filter(|id| self.nodes[*id].confession.is_some());
        let loops = self.bad.iter().filter(|([a, b], _)| a == b);
        for id in Vec::from_iter(confessed.chain(loops.map(|(ends, _)| ends[0]))) {
            self.convict(id, true);
        }
    }

    /// A port that fails on several rails, and has no alibi. When a switch dies, all on it are such.
    fn blame_the_isolated(&mut self, outages: bool) {
        let (rails, counts) = self.unexplained(|it| it.kind.is_outage() == outages);
        let (mut blamed, mut certain) = (Vec::new(), Vec::new());
        for ([a, b], trouble) in rails {
            let is_isolated = |id: usize| counts[id] > 1 && !self.nodes[id].has_alibi(trouble);
            for (id, other) in [(a, b), (b, a)].into_iter().filter(|it| is_isolated(it.0)) {
                if !is_isolated(other) || outweighs(counts[id], counts[other]) {
                    certain.push(id);
                } else if !outweighs(counts[other], counts[id]) {
                    blamed.push(id);
                }
            }
        }
        blamed.into_iter().for_each(|id| self.convict(id, false));
        certain.into_iter().for_each(|id| self.convict(id, true));
    }

    fn blame_the_rest(&mut self) {
        let (rails, counts) = self.unexplained(|_| true);
        for ([a, b], trouble) in rails {
            for (id, other) in [(a, b), (b, a)] {
                let alibis = [id, other].map(|it| self.nodes[it].has_alibi(trouble));
                let is_clear = match alibis {
                    // A sickness can escape notice on some rails of the port that has it.
                    [false, true] => {
                        trouble.kind.is_outage() || !outweighs(counts[other], counts[id])
                    }
                    [true, false] => false,
                    _ => outweighs(counts[id], counts[other]),
                };
                if is_clear {
                    self.convict(id, true);
                }
            }
        }
        for (ends, _) in self.unexplained(|_| true).0 {
            ends.into_iter().for_each(|id| self.convict(id, false));
        }
    }

    fn verdicts(&self) -> Vec<Degraded> {
        let blamed = (0..self.nodes.len()).filter(|id| self.nodes[*id].is_blamed);
        let mut charges: FxHashMap<_, _> = blamed.map(|id| (id, Vec::new())).collect();
        for &([a, b], trouble) in &self.bad {
            for (id, other) in [(a, b), (b, a)] {
                (charges.get_mut(&id).into_iter()).for_each(|it| it.push((other, trouble)));
            }
        }
        let sorted = charges
            .iter()
            .filter_map(|(id, rails)| Some((&self.nodes[*id].name, self.verdict(*id, rails)?)));
        BTreeMap::from_iter(sorted).into_values().collect()
    }

    fn verdict(&self, id: usize, rails: &[(usize, &'a Trouble)]) -> Option<Degraded> {
        let node = &self.nodes[id];
        // A rail to another bad port may show that one's trouble.
        let telling = (rails.iter()).max_by_key(|(other, it)| {
            let other = &self.nodes[*other];
            (!other.is_blamed, !other.is_certain, gravity(it))
        });
        let trouble = node.confession.or(telling.map(|it| it.1))?;
        let mut peers = Vec::from_iter(rails.iter().map(|it| &*self.nodes[it.0].name[0]));
        peers.sort_unstable();
        peers.dedup();
        Some(Degraded {
            host: node.name[0].to_string(),
            module: node.name[1].to_string(),
            peers: peers.into_iter().map(str::to_owned).collect(),
            cause: trouble.cause.clone(),
            kind: trouble.kind,
            certain: node.is_certain,
        })
    }
}

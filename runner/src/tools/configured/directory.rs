//! Which source has each tool. An MCP server's tools may come late, change and go.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::sync::watch;

use super::{command, http, mcp};
use crate::tools::spec::ToolSpec;

/// What makes a tool's calls.
#[derive(Clone)]
pub enum Target {
    Command(Arc<command::Command>),
    Mcp(Arc<mcp::RemoteTool>),
    Http(Arc<http::Fetcher>),
}

/// The tools of one table under `[tools]`.
#[derive(Clone)]
pub enum Offer {
    One(ToolSpec, Target),
    Server(watch::Receiver<Option<mcp::Listed>>),
}

#[derive(Default)]
pub struct Directory {
    /// Each with its table's key.
    offers: Vec<(String, Offer)>,
    specs: Arc<[ToolSpec]>,
    /// A name stays with the offer that first had it, even once the tool has gone. Otherwise a run
    /// under way could call one server's tool on the terms of another's.
    by_name: HashMap<String, (usize, Option<Target>)>,
    clashes: Vec<String>,
}

impl Directory {
    /// The error names a tool that two offers have.
    pub fn new(offers: Vec<(String, Offer)>) -> Result<Self, String> {
        let mut directory = Self { offers, ..Self::default() };
        directory.gather().into_iter().next().map_or(Ok(directory), Err)
    }

    /// The same allocation for as long as nothing has changed.
    pub fn specs(&mut self) -> Arc<[ToolSpec]> {
        if self.listings().any(|listed| listed.has_changed().unwrap_or(false)) {
            let clashes = self.gather();
            for problem in clashes.iter().filter(|clash| !self.clashes.contains(clash)) {
                tracing::warn!(problem, "an MCP server's new tool was left out");
            }
            self.clashes = clashes;
        }
        self.specs.clone()
    }

    /// Whether some server has not been reached yet.
    pub fn is_incomplete(&self) -> bool {
        self.listings().any(|listed| listed.borrow().is_none())
    }

    /// The tool, and the place of its offer.
    pub fn find(&self, name: &str) -> Option<(usize, Target)> {
        let (place, target) = self.by_name.get(name)?;
        Some((*place, target.clone()?))
    }

    fn listings(&self) -> impl Iterator<Item = &watch::Receiver<Option<mcp::Listed>>> {
        self.offers.iter().filter_map(|(_, offer)| match offer {
            Offer::Server(listed) => Some(listed),
            Offer::One(..) => None,
        })
    }

    /// Reads every offer, and returns the clashes of names.
    fn gather(&mut self) -> Vec<String> {
        let (mut specs, mut clashes) = (Vec::new(), Vec::new());
        self.by_name.values_mut().for_each(|(_, target)| *target = None);
        for place in 0..self.offers.len() {
            let tools = match &mut self.offers[place].1 {
                Offer::One(spec, target) => vec![(spec.clone(), target.clone())],
                Offer::Server(listed) => {
                    let listed = listed.borrow_and_update().clone().into_iter().flatten();
                    listed.map(|(spec, tool)| (spec, Target::Mcp(tool))).collect()
                }
            };
            for (spec, target) in tools {
                let (owner, slot) = self.by_name.entry(spec.name.clone()).or_insert((place, None));
                if *owner == place {
                    *slot = Some(target);
                    specs.push(spec);
                } else {
                    clashes.push(format!(
                        "the tool name {:?} comes from both {} and {}: rename one, or give an MCP \
                         server a `prefix` or an `allow` list",
                        spec.name, self.offers[*owner].0, self.offers[place].0
                    ));
                }
            }
        }
        if *self.specs != specs {
            self.specs = specs.into();
        }
        clashes
    }
}

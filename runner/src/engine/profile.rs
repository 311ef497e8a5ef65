//! What a run is given: an interpreter with its environment and mounts, limits, policies and tools.

use std::sync::Arc;

use super::rulebook::Rulebook;
use crate::config::Limits;
use crate::worker::Pool;

#[derive(Clone)]
pub struct Profile {
    pub rulebook: Rulebook,
    pub pool: Arc<Pool>,
    pub limits: Arc<Limits>,
}

//! Who a request comes from. On HTTP its token alone decides that; on stdio it is the owner.

use std::collections::BTreeMap;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};

use crate::Request;
use crate::capacity::Claimant;

#[derive(Clone, Default)]
pub struct Identity {
    pub caller: Option<String>,
    pub profile: Option<String>,
    pub labels: BTreeMap<String, String>,
    revocation: Option<Shared<BoxFuture<'static, ()>>>,
}

impl Identity {
    pub fn new(caller: String, profile: Option<String>, labels: BTreeMap<String, String>) -> Self {
        Self { caller: Some(caller), profile, labels, revocation: None }
    }

    /// The same, until `revocation` resolves.
    pub fn until(self, revocation: impl Future<Output = ()> + Send + 'static) -> Self {
        Self { revocation: Some(revocation.boxed().shared()), ..self }
    }

    pub fn claimant(&self) -> Claimant {
        Claimant::new(self.caller.as_deref())
    }

    /// A request in its name, with nothing to run yet.
    pub fn request(&self) -> Request {
        let Self { caller, profile, labels, .. } = self.clone();
        Request { caller, profile, labels, ..Request::default() }
    }

    /// Whether it may carry on with what `other` began.
    pub fn continues(&self, other: &Self) -> bool {
        (&self.caller, &self.profile) == (&other.caller, &other.profile)
    }

    /// Resolves once the configuration no longer lets this caller use this profile.
    pub async fn revoked(&self) {
        match self.revocation.clone() {
            Some(revocation) => revocation.await,
            None => std::future::pending().await,
        }
    }
}

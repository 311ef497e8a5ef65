//! Whom a token names.

use crate::config::{Role, Token};
use crate::mcp::identity::Identity;
use crate::{Approver, Remit};

/// Each has endpoints of its own, and can use no other's.
pub enum Bearer {
    Caller(Identity),
    Approver(Approver),
    /// With the name of the token.
    Operator(String),
}

impl Bearer {
    pub fn of_static(name: String, Token { role, operator, profile, labels, .. }: Token) -> Self {
        match role {
            _ if operator => Self::Operator(name),
            Role::Approver => {
                Self::Approver(Approver { name, remits: vec![Remit { profile, labels }] })
            }
            Role::Caller => Self::Caller(Identity::new(name, profile, labels)),
        }
    }
}

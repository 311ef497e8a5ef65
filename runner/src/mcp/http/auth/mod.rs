//! Who may speak to the server: the holders of static tokens, and of an issuer's JWTs.

mod bearer;
pub mod challenge;
mod claims;
mod gate;
mod jwt;
mod keys;
mod refusal;
mod signature;
mod tokens;

pub use bearer::Bearer;
pub use gate::Gate;
pub use refusal::Refusal;

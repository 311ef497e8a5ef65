//! A say in what becomes of each file, before it is returned or saved.

use std::io::Read;

use crate::outcome::ReturnedFile;

/// Sees each file on its way to the caller. It may block.
pub trait Inspector: Send {
    /// May change the file's `path`, or give a reason to leave it out.
    fn name(&mut self, file: &mut ReturnedFile);

    /// What goes on of the file's content. The error is a reason to leave it out.
    fn content(&mut self, file: &ReturnedFile, from: Box<dyn Read>) -> Result<Inspected, String>;
}

/// The content that goes on.
pub enum Inspected {
    /// The very bytes that were inspected.
    Kept(Box<dyn Read>),
    /// Others in their place.
    Replaced(Vec<u8>),
}

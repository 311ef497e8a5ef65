//! Identifiers that nobody can guess and no other runner will repeat.

/// 128 random bits, in hexadecimal.
pub fn id() -> Result<String, getrandom::Error> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes)?;
    Ok(format!("{:032x}", u128::from_le_bytes(bytes)))
}

/// For a name that only has to be hard to guess, where there is no way to report a failure.
pub fn sure_id() -> String {
    id().expect("the system provides random numbers")
}

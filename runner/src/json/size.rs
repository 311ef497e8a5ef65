//! How long text is once it is inside a JSON string, which is how limits count it.

fn escaped_width(byte: u8) -> usize {
    match byte {
        b'"' | b'\\' | b'\n' | b'\r' | b'\t' | 0x08 | 0x0c => 2,
        ..0x20 => 6,
        _ => 1,
    }
}

/// The bytes that `text` takes between the quotes.
pub fn escaped_len(text: &str) -> usize {
    text.bytes().map(escaped_width).sum()
}

/// The longest start of `text` that takes at most `room` bytes.
pub fn prefix_within(text: &str, room: usize) -> &str {
    &text[..text.floor_char_boundary(fitting(text.bytes(), room))]
}

/// The longest end of `text` that takes at most `room` bytes.
pub fn suffix_within(text: &str, room: usize) -> &str {
    &text[text.ceil_char_boundary(text.len() - fitting(text.bytes().rev(), room))..]
}

fn fitting(bytes: impl ExactSizeIterator<Item = u8>, room: usize) -> usize {
    if bytes.len() <= room / 6 {
        return bytes.len();
    }
    let left = bytes.scan(room, |room, byte| {
        *room = room.checked_sub(escaped_width(byte))?;
        Some(())
    });
    left.count()
}

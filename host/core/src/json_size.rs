//! Refuses JSON that is short as text and huge once parsed: a `0,` becomes some hundred bytes.

/// The most values that one message may hold.
pub const MAX_VALUES: usize = 500_000;

/// Whether `json` holds over [`MAX_VALUES`]. It takes no memory, and the text need not be valid.
pub fn has_too_many_values(json: &[u8]) -> bool {
    if json.len() <= MAX_VALUES {
        return false;
    }
    let mut values = 0;
    let mut is_in_string = false;
    let mut bytes = json.iter();
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => is_in_string = !is_in_string,
            b'\\' => _ = bytes.next(),
            b',' | b'[' | b'{' if !is_in_string => values += 1,
            _ => {}
        }
    }
    values > MAX_VALUES
}

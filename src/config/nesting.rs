//! Finds brackets that nest too deeply before the YAML parser does, whose time grows with the square of the depth.

/// The parser's own limit.
pub const MAX_DEPTH: usize = 128;

/// The line on which `[` and `{` pass the limit. Those in quotes, comments and other text do not count.
pub fn too_deep(text: &str) -> Option<u32> {
    let mut depth = 0;
    let mut starts_value = true;
    let mut quote = None;
    let mut block_indent = None;
    for (line, number) in text.lines().zip(1..) {
        let indent = line.len() - line.trim_start().len();
        if block_indent.is_some_and(|outer| indent > outer || indent == line.len()) {
            continue;
        }
        block_indent = None;
        starts_value |= depth == 0;
        let mut bytes = line.bytes().peekable();
        let mut previous = b' ';
        while let Some(byte) = bytes.next() {
            match byte {
                b'\\' if quote == Some(b'"') => _ = bytes.next(),
                _ if quote.is_some() => quote = quote.filter(|open| *open != byte),
                b' ' | b'\t' => {}
                b'#' if previous.is_ascii_whitespace() => break,
                b'"' | b'\'' if starts_value => quote = Some(byte),
                b'&' | b'!' if starts_value => {
                    while bytes.next_if(|byte| !b" \t,[]{}".contains(byte)).is_some() {}
                }
                b'|' | b'>' if starts_value && depth == 0 => block_indent = Some(indent),
                b'[' | b'{' if depth == MAX_DEPTH => return Some(number),
                b'[' | b'{' if starts_value || depth > 0 => {
                    depth += 1;
                    starts_value = true;
                }
                b']' | b'}' if depth > 0 => depth -= 1,
                b',' if depth > 0 => starts_value = true,
                b':' if bytes.peek().is_none_or(u8::is_ascii_whitespace) => starts_value = true,
                b':' | b'-' | b'?' => {}
                _ => starts_value = false,
            }
            previous = byte;
        }
    }
    None
}

//! The form in which a code is stored.
//!
//! An imported code can be any text. Its stored form fits the column, and has none of the characters that separate codes
//! in names, lists and the log of changes. Generated and custom codes are their own stored form.

use std::borrow::Cow;
use std::fmt::Write;

use percent_encoding::percent_decode_str;
use unicode_normalization::UnicodeNormalization;

use super::Link;

const MAX_STORED_LENGTH: usize = 100;
/// Comes between the start of a longer code and its hash. No escape looks like it.
const HASH_MARK: &str = "%~";
const HASH_LENGTH: usize = 32;

pub fn stored_code(code: &str) -> Cow<'_, str> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_');
    if code.len() <= MAX_STORED_LENGTH && code.bytes().all(is_plain) {
        return code.into();
    }
    let mut stored = String::with_capacity(code.len());
    // `é` can be sent as one character or as two.
    for character in code.nfc() {
        if "%/,".contains(character) || character.is_whitespace() || character.is_control() {
            for byte in character.encode_utf8(&mut [0; 4]).bytes() {
                write!(stored, "%{byte:02X}").ok();
            }
        } else {
            stored.push(character);
        }
    }
    if stored.len() > MAX_STORED_LENGTH {
        let hash = blake3::hash(stored.as_bytes()).to_hex();
        let room = MAX_STORED_LENGTH - HASH_MARK.len() - HASH_LENGTH;
        stored.truncate(stored.floor_char_boundary(room));
        stored.extend([HASH_MARK, &hash[..HASH_LENGTH]]);
    }
    stored.into()
}

impl Link {
    /// The code as people know it.
    pub fn shown_code(&self) -> Cow<'_, str> {
        match &self.options.full_code {
            Some(code) => code.into(),
            None => percent_decode_str(&self.code).decode_utf8_lossy(),
        }
    }

    pub fn set_code(&mut self, code: &str) {
        self.code = stored_code(code).into();
        self.options.full_code = self.code.contains(HASH_MARK).then(|| code.to_owned());
    }
}

//! The index of a head: where each line lies, with a tag that rules most names out.

/// Where one line lies in the text.
#[derive(Clone, Copy)]
pub(super) struct Field {
    pub tag: Tag,
    pub start: u32,
    pub name_end: u32,
    pub value_start: u32,
    pub value_end: u32,
    pub end: u32,
}

/// The length and three letters of a name. Names that differ only in case have the same tag.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Tag(u32);

impl Tag {
    #[inline]
    pub fn of(name: &[u8]) -> Self {
        let Some(&last) = name.last() else {
            return Self(0);
        };
        let sample = [name.len() as u8, name[0], name[name.len() / 2], last];
        Self(u32::from_le_bytes(sample) | 0x2020_2000)
    }

    #[inline]
    pub fn bit(self) -> u64 {
        1 << (self.0.wrapping_mul(0x9e37_79b1) >> 26)
    }
}

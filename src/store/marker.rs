//! A gateway's note of which database it found at a URL, so that it does not take an emptied one for a new one.

use super::{DatabaseUrl, parameters};
use crate::state_file::StateFile;

/// For the names of files about the database at this URL, which is known before it answers.
pub fn place_tag(url: &DatabaseUrl) -> String {
    let mut place = url.to_string();
    if let DatabaseUrl::Server(dialect, url) = url {
        for name in ["host", "port", "dbname", "options", "socket"] {
            place.extend(parameters::value(*dialect, url, name));
        }
    }
    blake3::hash(place.as_bytes()).to_hex()[..12].to_owned()
}

/// It holds the database's [`file_tag`](super::Store::file_tag).
pub fn file(url: &DatabaseUrl) -> StateFile {
    let name = format!("database-{}.json", place_tag(url));
    StateFile::new(&name, "which database this gateway has used")
}

pub fn refusal(file: &StateFile) -> String {
    format!(
        "it is empty, though this gateway has used it before, and starting it anew would repeat IDs and drop shared \
         routes; restore it, or remove {} to start anew",
        file.path().display()
    )
}

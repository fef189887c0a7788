//! Writes a file so that a crash leaves all of it or none.

use std::fs::{self, File};
use std::io::{self, BufWriter, Read};
use std::path::Path;

/// Writes `contents` as `unfinished`, and then renames that to `name`, both in `folder`.
pub fn write(
    folder: &Path,
    unfinished: &str,
    name: &str,
    mut contents: impl Read,
) -> io::Result<()> {
    let unfinished = folder.join(unfinished);
    let mut file = BufWriter::with_capacity(256 << 10, File::create(&unfinished)?);
    io::copy(&mut contents, &mut file)?;
    file.into_inner()?.sync_all()?;
    fs::rename(unfinished, folder.join(name))?;
    File::open(folder)?.sync_all()
}

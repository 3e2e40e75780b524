//! Checks an archive's records against their CRC-32, which libtorch never does.

use std::fs::File;
use std::io::{self, BufReader};
use std::os::unix::fs::FileExt;
use std::path::Path;

use torchscope_torch::{Result, bail};
use zip::ZipArchive;
use zip::read::{ArchiveOffset, Config};

/// Where a record's name starts in its own header.
const NAME_OFFSET: u64 = 30;
/// Where its DOS attributes are in its entry of the directory.
const ATTRIBUTES_OFFSET: u64 = 38;
const FOLDER: u8 = 0x10;
const BUFFER: usize = 256 << 10;

pub(super) fn verify(path: &Path) -> Result<()> {
    read_all(path).or_else(|error| bail!(Load, "the file is damaged: {error}. Copy it again."))
}

fn read_all(path: &Path) -> io::Result<()> {
    let file = File::open(path)?;
    // The file starts with its first record. Left to guess, the reader skips a first entry of 76 bytes.
    let config = Config { archive_offset: ArchiveOffset::Known(0) };
    let mut archive = ZipArchive::with_config(config, BufReader::new(&file))?;
    for index in 0..archive.len() {
        let mut record = archive.by_index(index)?;
        let name = record.name_raw().to_vec();
        let damaged =
            |what: &str| io::Error::other(format!("{:?} {what}", String::from_utf8_lossy(&name)));
        // No checksum covers the directory, but each name stands a second time before its record.
        let mut second_name = vec![0; name.len()];
        file.read_exact_at(&mut second_name, record.header_start() + NAME_OFFSET)?;
        if second_name != name {
            return Err(damaged("has two names"));
        }
        // libtorch reads nothing of a record that is marked as a folder, and reports success.
        let mut attributes = [0];
        file.read_exact_at(&mut attributes, record.central_header_start() + ATTRIBUTES_OFFSET)?;
        if attributes[0] & FOLDER != 0 && record.size() > 0 {
            return Err(damaged("is marked as a folder"));
        }
        // PyTorch writes 0 when it has been told to compute no checksums.
        if record.crc32() != 0 {
            io::copy(&mut BufReader::with_capacity(BUFFER, &mut record), &mut io::sink())
                .map_err(|error| damaged(&format!("does not match its checksum ({error})")))?;
        }
    }
    Ok(())
}

//! Tells the files that we run from the other files that people try to load.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use torchscope_torch::{Archive, Result, bail};

use super::checksums;
use crate::passes::SavedOn;
use crate::{export, package};

const EXPORT: &str = "Build the model in Python, load the weights into it, and save it with \
                      torch.export.save(torch.export.export(model, inputs), \"model.pt2\").";

pub(super) struct Contents {
    pub extra_files: BTreeMap<String, Vec<u8>>,
    pub format: Format,
}

pub(super) enum Format {
    Script(SavedOn),
    Export(Archive),
    Package(Archive),
}

pub(super) fn inspect(path: &Path) -> Result<Contents> {
    let mut head = Vec::new();
    if let Err(error) = File::open(path).and_then(|file| file.take(64).read_to_end(&mut head)) {
        bail!(Load, "{error}.");
    }
    if !head.starts_with(b"PK\x03\x04") {
        bail!(Load, "{}", other_format(&head));
    }
    let mut archive = Archive::open(path).or_else(|error| {
        if ["central directory", "not a ZIP archive"]
            .iter()
            .any(|sign| error.message.contains(sign))
        {
            bail!(
                Load,
                "the file is truncated or damaged: its zip directory is missing. Copy it again."
            );
        }
        bail!(Load, "it is a zip file that PyTorch cannot read: {error}")
    })?;
    checksums::verify(path)?;
    let mut extra_files = BTreeMap::new();
    for record in archive.names.clone() {
        if let Some(name) = record.strip_prefix("extra/") {
            extra_files.insert(name.into(), archive.read(&record)?);
        }
    }
    let format = if archive.has("constants.pkl") {
        let names_gpu = |pickle: Vec<u8>| pickle.windows(5).any(|text| text == b"cuda:");
        let on_gpu =
            names_gpu(archive.read("data.pkl")?) || names_gpu(archive.read("constants.pkl")?);
        Format::Script(if on_gpu { SavedOn::Gpu } else { SavedOn::Cpu })
    } else if !package::models_in(&archive).is_empty() {
        Format::Package(archive)
    } else if archive.has("data.pkl") {
        bail!(
            Load,
            "it is a state_dict or checkpoint from torch.save, which holds no code. {EXPORT}"
        );
    } else if export::is_in(&archive) {
        Format::Export(archive)
    } else {
        bail!(Load, "it is a PyTorch archive that holds no model. {EXPORT}");
    };
    Ok(Contents { extra_files, format })
}

fn other_format(head: &[u8]) -> String {
    match head {
        [] => "the file is empty.".into(),
        _ if head.starts_with(b"version https://git-lfs") => {
            "it is a Git LFS pointer, not the model itself. Run `git lfs pull`.".into()
        }
        [_, _, _, _, b'P', b'T', b'M', b'F', ..] => {
            "it is a flatbuffer for PyTorch Mobile. Save the TorchScript model with its save method instead.".into()
        }
        [_, _, _, _, 0, 0, 0, 0, b'{', ..] => {
            format!("it is a safetensors file, which holds no code. {EXPORT}")
        }
        [0x80, 2..=5, ..] => {
            format!("it is a Python pickle, such as an old torch.save state_dict. {EXPORT}")
        }
        // Protocol buffers: the IR version, then the producer's name or a later field.
        [0x08, 1..=31, 0x12 | 0x1a | 0x22 | 0x28 | 0x3a, ..] => {
            "it is an ONNX model. Run it with ONNX Runtime, or save the model with torch.export.save."
                .into()
        }
        [0x1f, 0x8b, ..] => "it is compressed with gzip. Unpack it first.".into(),
        _ if b"PK\x03\x04".starts_with(head) => "the file is truncated. Copy it again.".into(),
        _ => {
            "it is not a torch.export, TorchScript or AOTInductor file, which would be a zip archive."
                .into()
        }
    }
}

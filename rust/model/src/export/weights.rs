//! Reads an archive's parameters, buffers and constants into a module's attributes.

use std::collections::HashMap;

use torchscope_torch::{Archive, DType, Device, IValue, Result, Tensor, Value, bail};

use super::schema::{Payload, Payloads, Size, TensorMeta};
use super::{Devices, EXPORT_AGAIN, parse, read_bounded};

/// Each folder of records, and its index.
const FOLDERS: [(&str, &str); 2] = [
    ("data/weights/", "model_weights_config.json"),
    ("data/constants/", "model_constants_config.json"),
];

/// Submodules are freed by recursion.
const MOST_NAMES_IN_A_PATH: usize = 64;

pub(super) fn attach(archive: &mut Archive, root: &IValue, devices: Devices) -> Result<()> {
    let mut modules = Modules { root, by_path: HashMap::new() };
    for (folder, index) in FOLDERS {
        let index = format!("{folder}{index}");
        if !archive.has(&index) {
            bail!(
                Load,
                "it lacks {index}, as an archive with pickled weights does. {EXPORT_AGAIN}."
            );
        }
        let Payloads { config } = parse(&index, &read_bounded(archive, &index)?)?;
        // The first tensor on each record. Tied weights are one tensor, as they were in Python.
        let mut records: HashMap<&str, (&Payload, Tensor)> = HashMap::new();
        for (path, payload) in &config {
            let Some(meta) = payload.tensor_meta.as_ref().filter(|_| !payload.use_pickle) else {
                bail!(
                    Load,
                    "{path:?} is pickled, as a tensor subclass or a script object is. Export plain tensors."
                );
            };
            let tensor = match records.get(&*payload.path_name) {
                Some((first, tensor)) if *first == payload => tensor.clone(),
                Some((_, tensor)) => view(path, tensor, meta)?,
                None => {
                    let record = format!("{folder}{}", payload.path_name);
                    let elements = read_elements(archive, &record, meta.dtype.dtype()?)?;
                    let tensor =
                        view(path, &elements.on_device(devices.follow(&meta.device.kind)?)?, meta)?;
                    records.insert(&payload.path_name, (payload, tensor.clone()));
                    tensor
                }
            };
            modules.add(path, &tensor)?;
        }
    }
    Ok(())
}

fn read_elements(archive: &mut Archive, record: &str, dtype: DType) -> Result<Tensor> {
    let (bytes, size) = (archive.size_of(record)?, dtype.size()?);
    let Some(count) = i64::try_from(bytes / size).ok().filter(|_| bytes % size == 0) else {
        bail!(Load, "{record:?} has {bytes} bytes, which are not whole elements of {size}.");
    };
    let elements = Tensor::empty(&[count], dtype, Device::CPU)?;
    let memory = elements.memory(0..bytes)?;
    archive.read_into(record, memory)?;
    if dtype == DType::BOOL {
        memory.normalize_bools();
    }
    Ok(elements)
}

/// The tensor that `meta` describes, on the storage of `elements`.
fn view(path: &str, elements: &Tensor, meta: &TensorMeta) -> Result<Tensor> {
    let fixed = |size: &Size| match *size {
        Size::Fixed(size) => Ok(size),
        Size::Dynamic { .. } => bail!(Load, "{path:?} has no fixed size."),
    };
    let all = |sizes: &[Size]| sizes.iter().map(fixed).collect::<Result<Vec<_>>>();
    if meta.dtype.dtype()? != elements.dtype() {
        bail!(Load, "{path:?} shares its storage with a weight of another dtype.");
    }
    match elements.f_as_strided(
        all(&meta.sizes)?,
        all(&meta.strides)?,
        fixed(&meta.storage_offset)?,
    ) {
        Ok(tensor) => Ok(tensor.into()),
        Err(error) => {
            bail!(Load, "{path:?} does not fit its data: {}", torchscope_torch::Error::from(error))
        }
    }
}

/// The submodules that the weights' paths call for.
struct Modules<'m> {
    root: &'m IValue,
    by_path: HashMap<String, Value>,
}

impl Modules<'_> {
    fn add(&mut self, path: &str, tensor: &Tensor) -> Result<()> {
        if path.split('.').count() > MOST_NAMES_IN_A_PATH {
            bail!(Load, "{path:?} nests more than {MOST_NAMES_IN_A_PATH} deep.");
        }
        let (owner, name) = self.owner_of(path)?;
        owner.add_attribute(name, tensor)
    }

    /// The module that has `path` as an attribute, and that attribute's name.
    fn owner_of<'p>(&mut self, path: &'p str) -> Result<(Value, &'p str)> {
        let Some((owner, name)) = path.rsplit_once('.') else {
            return Ok((self.root.into(), path));
        };
        if !self.by_path.contains_key(owner) {
            let (parent, own_name) = self.owner_of(owner)?;
            self.by_path.insert(owner.into(), parent.add_submodule(own_name)?);
        }
        Ok(((&*self.by_path[owner]).into(), name))
    }
}

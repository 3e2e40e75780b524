//! AOTInductor packages: models that PyTorch has compiled into a shared library.

mod contract;
mod hazards;
mod source;
mod writes;

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use torchscope_platform as platform;
use torchscope_torch::{Archive, Device, Result, Runner, Stack, Tag, Tensor, Value, bail};

use crate::cuda::StreamChoice;
use crate::export::{Inputs, Record};
use crate::structure::{FieldNames, Leaf, Structure};
use contract::Contract;

const FOLDER: &str = "data/aotinductor/";
const RECOMPILE: &str = "Compile it again with torch._inductor.aoti_compile_and_package";
const RECORD: &str =
    "Compile it with the record of its program, as the documentation on models shows";

pub(crate) struct Package {
    runner: Runner,
    device: Device,
    pub contract: Contract,
    pub stream: StreamChoice,
    /// The name and structure of each argument: positional ones, then keywords.
    pub parameters: Vec<(String, Structure)>,
    pub result: Structure,
    /// From the package's record. These then name and check the arguments.
    pub inputs: Option<Inputs>,
}

/// The names of the compiled models in an archive.
pub(crate) fn models_in(archive: &Archive) -> BTreeSet<String> {
    let model = |record: &String| Some(record.strip_prefix(FOLDER)?.split_once('/')?.0.to_owned());
    archive.names.iter().filter_map(model).collect()
}

impl Package {
    pub fn load(
        path: &Path,
        archive: &mut Archive,
        model: &str,
        device: Device,
        trusts_inputs: bool,
        concurrent_calls: usize,
    ) -> Result<Self> {
        let folder = format!("{FOLDER}{model}/");
        let find = |ending: &str| {
            archive
                .names
                .iter()
                .find(|name| name.starts_with(&folder) && name.ends_with(ending))
                .cloned()
        };
        let [Some(_), Some(source), Some(metadata)] =
            ["wrapper.so", "wrapper.cpp", "wrapper_metadata.json"].map(find)
        else {
            bail!(
                Load,
                "the package lacks its library, source or metadata. {RECOMPILE}, with PyTorch 2.16's default settings."
            );
        };
        if archive.has("archive_version") && archive.read("archive_version")? != b"0" {
            bail!(
                Load,
                "the package is from a PyTorch that is newer than this libtorch. {RECOMPILE}."
            );
        }
        let source = String::from_utf8_lossy(&archive.read(&source)?).into_owned();
        if archive.names.iter().any(|name| name.starts_with("data/weights/"))
            || lacks_weights(&source)
        {
            bail!(
                Load,
                "the package keeps its weights outside its library. {RECOMPILE}, with its default settings."
            );
        }
        let metadata: HashMap<String, String> =
            serde_json::from_slice(&archive.read(&metadata)?)
                .or_else(|error| bail!(Load, "the package's metadata is damaged: {error}"))?;
        check_target(&metadata, device)?;
        let record = metadata.get("program").map(|json| Record::parse(json)).transpose()?;
        let contract = Contract::read(&source, record.as_ref().map(|record| &record.layouts[..]))?;
        if !trusts_inputs {
            require_safe(&all_sources(archive, &folder)?, record.as_ref(), &contract, device)?;
        }

        let runner = Runner::load(path, model, concurrent_calls, device).or_else(|error| {
            if error.message.contains("undefined symbol") || error.message.contains("GLIBC") {
                bail!(Load, "the package was built for an incompatible PyTorch or a newer system: {error}. {RECOMPILE}.");
            }
            Err(error)
        })?;
        let [parameters, result] = runner.call_spec()?;
        Ok(Self {
            runner,
            inputs: record.map(|record| record.inputs),
            device,
            stream: if contract.calls_extensions {
                StreamChoice::Default
            } else {
                StreamChoice::PerCall
            },
            contract,
            parameters: Structure::of_parameters(&parameters, &[], &FieldNames::new())?,
            result: Structure::parse(&result, &FieldNames::new())?,
        })
    }

    /// Takes `self` and the arguments, and leaves the result.
    pub fn run(&self, stack: &mut Stack) -> Result<()> {
        let leaves = match &self.inputs {
            Some(recorded) => recorded.admit(stack)?,
            None => Structure::flatten_all(&self.parameters, stack.iter().skip(1))?,
        };
        let mut inputs = Vec::new();
        for Leaf { path, value } in leaves {
            match value.as_tensor() {
                Some(tensor) => inputs.push((path.into_owned(), tensor)),
                None if value.tag() == Tag::None => {}
                None => bail!(
                    Argument,
                    "'{path}' expects a Tensor, or null for a value that was fixed when the package was exported"
                ),
            }
        }
        let mut tensors = self.contract.admit(inputs, self.device)?;
        self.runner.run(&mut tensors)?;
        let outputs = tensors.iter().map(|output| output.as_tensor().map(owned).transpose());
        let mut outputs = outputs.collect::<Result<Vec<_>>>()?.into_iter().map(Value::from);
        *stack = Stack::from_iter([self.result.fill(&mut outputs)?]);
        Ok(())
    }
}

/// Fails unless every request that the input checks let through is one that the code can handle.
fn require_safe(
    sources: &str,
    record: Option<&Record>,
    contract: &Contract,
    device: Device,
) -> Result<()> {
    let problem = match (hazards::find(sources, device), record) {
        (Some(hazard), _) => format!("a request could end the JVM, because the package's code {hazard}"),
        (_, Some(record)) if record.rounds_up_a_dynamic_size => {
            "the package pools a dynamic size with ceil_mode, which is compiled right only for sizes like its example's".into()
        }
        (_, None) if contract.has_dynamic_sizes() => {
            format!("the package does not say which sizes its code can handle. {RECORD}")
        }
        _ => return Ok(()),
    };
    bail!(
        Load,
        "{problem}. You can load the plain archive from torch.export.save instead, or validate \
         requests yourself and load this with ModelOptions.withTrustedInputs(true)."
    )
}

/// Whether the code has weights, and was told not to load them from its library.
fn lacks_weights(source: &str) -> bool {
    !source::all::<0>(r"std::move\(cubin_dir\),\s*false", source).is_empty()
        && source.contains("constants_info_[0]")
}

/// The wrapper, the kernels, and the list of the operators that are called by name.
fn all_sources(archive: &mut Archive, folder: &str) -> Result<String> {
    let is_source = |name: &&String| {
        name.starts_with(folder)
            && (name.ends_with(".cpp")
                || (name.ends_with(".json") && !name.ends_with("metadata.json")))
    };
    let names: Vec<_> = archive.names.iter().filter(is_source).cloned().collect();
    let files = names.iter().map(|name| archive.read(name)).collect::<Result<Vec<_>>>()?;
    Ok(String::from_utf8_lossy(&files.concat()).into_owned())
}

/// An output may be a view of the package's own memory, which does not keep that alive.
fn owned(output: Tensor) -> Result<Tensor> {
    if output.storage().is_some_and(|storage| storage.is_ours() || storage.is_from_gpu_cache()) {
        return Ok(output);
    }
    output.duplicate()
}

/// Running code for another processor would end the JVM with an illegal instruction.
fn check_target(metadata: &HashMap<String, String>, device: Device) -> Result<()> {
    let fact = |key: &str| metadata.get(key).map(|value| value.to_lowercase());
    let (Some(system), Some(machine), Some(extensions), Some(target)) = (
        fact("AOTI_PLATFORM"),
        fact("AOTI_MACHINE"),
        fact("AOTI_CPU_ISA"),
        fact("AOTI_DEVICE_KEY"),
    ) else {
        bail!(
            Load,
            "the package is from an incompatible PyTorch, too old to record its processor. {RECOMPILE}."
        );
    };
    if (system.as_str(), machine.as_str()) != (std::env::consts::OS, std::env::consts::ARCH) {
        bail!(
            Load,
            "the package was built for another processor or system: {machine} {system}. {RECOMPILE} on this kind of machine."
        );
    }

    // The compiler builds for all that its machine has, even if it was told to use shorter vectors.
    let of_compiler = fact("capability");
    if let Some(missing) =
        platform::missing_extension(extensions.split(' ').chain(of_compiler.as_deref()))
    {
        bail!(
            Load,
            "the package was built for another processor: it needs {missing}, which this one lacks. {RECOMPILE} on this kind of machine."
        );
    }
    if (target == "cpu") == device.is_cuda() {
        bail!(
            Load,
            "the package was compiled for {target}, and cannot run on {device}. See ModelOptions.withDevice."
        );
    }
    Ok(())
}

//! One thin function for each native method. `Native.java` documents them.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::time::Duration;

use jni::objects::{
    JByteArray, JByteBuffer, JClass, JIntArray, JLongArray, JObject, JPrimitiveArray, TypeArray,
};
use jni::{EnvUnowned, jni_mangle};
use torchscope_model::{ModelOptions, Origin, Precision, cuda};
use torchscope_runtime::call::{Caller, CallerKind};
use torchscope_runtime::transfer::{self, Direction};
use torchscope_runtime::{
    self as runtime, Handle, Scope, ScopeOptions, holding, metrics, models, report,
};
use torchscope_torch::{DType, Device};

use crate::host::{self, JavaData};
use crate::java::{Java, Result};
use crate::{boundary, completion, logging};

/// Exports each function under its JNI name, and runs its body inside the boundary.
macro_rules! natives {
    ($boundary:path, $local:lifetime: $(fn $name:ident($java:pat_param $(, $argument:ident: $type:ty)* $(,)?) -> $result:ty $body:block)+) => {$(
        #[allow(unsafe_code, reason = "exporting a symbol counts as unsafe")]
        #[jni_mangle("dev.torchscope.Native")]
        pub fn $name<$local>(env: EnvUnowned<$local>, class: JClass<$local>, $($argument: $type),*) -> $result {
            $boundary(env, &class, |$java| $body)
        }
    )+};
}

natives! { boundary::enter, 'local:
    fn start(_, max_heap: i64, processors: i32) -> () {
        logging::install();
        Ok(runtime::start(runtime::Host { max_heap: max_heap as usize, processors: processors as usize })?)
    }

    fn set_site(java, handle: i64, site: JByteArray<'local>) -> () {
        Handle(handle).set_site(&java.text(&site)?);
        Ok(())
    }

    fn site_of(java, handle: i64) -> JByteArray<'local> {
        java.reply(report::site_of(Handle(handle)).unwrap_or_default())
    }

    fn open_scope(java, parent: i64, name: JByteArray<'local>, limit: i64, timeout_nanos: i64) -> i64 {
        let options = ScopeOptions {
            name: (!name.is_null()).then(|| java.text(&name)).transpose()?.map(Into::into),
            limit: usize::try_from(limit).ok(),
            timeout: u64::try_from(timeout_nanos).ok().map(Duration::from_nanos),
        };
        Ok(Scope::open(Handle(parent), options)?.0)
    }

    fn threads_per_call(_) -> i32 {
        Ok(runtime::threads_per_call() as i32)
    }

    fn set_threads_per_call(_, threads: i32) -> () {
        runtime::set_threads_per_call(threads as usize);
        Ok(())
    }
}

natives! { boundary::runtime, 'local:
    fn close(_, handle: i64) -> () {
        Handle(handle).close();
        Ok(())
    }

    fn bytes_of(_, handle: i64) -> i64 {
        Ok(report::bytes_of(Handle(handle))? as i64)
    }

    fn figure(_, which: i32, device: i8) -> i64 {
        Ok(i64::try_from(report::figure(which as usize, Device(device))?).unwrap_or(i64::MAX))
    }

    fn report(java) -> JByteArray<'local> {
        java.reply(report::write()?)
    }

    fn set_limit(_, device: i8, bytes: i64) -> () {
        Ok(cuda::set_limit(Device(device), bytes as usize)?)
    }

    fn reset_peak(_) -> () {
        Ok(cuda::reset_peaks()?)
    }

    fn trim(_) -> () {
        Ok(cuda::trim()?)
    }

    fn open_model(java, name: JByteArray<'local>, text: JByteArray<'local>, is_source: bool, device: i8, optimize: bool, precision: i32, trusts_inputs: bool, max_queued: i32) -> i64 {
        let origin = if is_source { Origin::Source(java.text(&text)?) } else { Origin::File(path(java, &text)?) };
        let precision = [Precision::Full, Precision::BFloat16, Precision::Int8][precision as usize];
        let (device, concurrent_calls) = (Device(device), runtime::most_concurrent_calls(Device(device)));
        Ok(models::open(&java.text(&name)?, origin, ModelOptions { device, optimize, precision, trusts_inputs, concurrent_calls }, max_queued as usize)?.0)
    }

    fn load_operators(java, library: JByteArray<'local>) -> () {
        Ok(torchscope_model::load_operators(&path(java, &library)?)?)
    }

    fn keep_model(_, scope: i64, model: i64) -> i64 {
        Ok(models::keep(Handle(scope), Handle(model))?.0)
    }

    fn describe(java, model: i64) -> JByteArray<'local> {
        java.reply(models::describe(Handle(model))?)
    }

    fn extra_file(java, model: i64, name: JByteArray<'local>) -> JByteArray<'local> {
        let name = java.text(&name)?;
        java.reply(models::extra_file(Handle(model), &name)?)
    }

    fn call(java, model: i64, scope: i64, request: JByteArray<'local>, call: JObject<'local>, kind: i32) -> JByteArray<'local> {
        let kind = [CallerKind::PlatformThread, CallerKind::VirtualThread, CallerKind::Async, CallerKind::Profiler][kind as usize];
        let request = java.bytes(&request)?;
        reply(java, &call, |caller| runtime::call::call(Handle(model), Handle(scope), &request, Caller { kind, ..caller }))
    }

    fn attribute(java, model: i64, scope: i64, path: JByteArray<'local>, call: JObject<'local>) -> JByteArray<'local> {
        let path = java.text(&path)?;
        reply(java, &call, |caller| runtime::call::attribute(Handle(model), Handle(scope), path, caller))
    }

    fn fields(java, handle: i64, leaf: i32, call: JObject<'local>) -> JByteArray<'local> {
        reply(java, &call, |caller| runtime::call::fields(Handle(handle), leaf as usize, caller))
    }

    fn call_metrics(java, name: JByteArray<'local>) -> JByteArray<'local> {
        let name = (!name.is_null()).then(|| java.text(&name)).transpose()?;
        java.reply(metrics::write(name.as_deref()))
    }

    fn keep(java, scope: i64, handle: i64, leaves: JIntArray<'local>) -> i64 {
        Ok(holding::keep(Handle(scope), Handle(handle), leaf_numbers(java, &leaves)?)?.0)
    }

    fn release(java, handle: i64, leaves: JIntArray<'local>) -> () {
        holding::release(Handle(handle), leaf_numbers(java, &leaves)?);
        Ok(())
    }

    fn create(java, scope: i64, shape: JLongArray<'local>, dtype: i8, data: JObject<'local>, carrier: i32, data_dtype: i8) -> i64 {
        let sizes = elements(java, &shape)?;
        let mut source = JavaData { java, data: &data, carrier, dtype: DType(data_dtype), direction: Direction::FromHost };
        Ok(transfer::create_from(Handle(scope), &sizes, DType(dtype), &mut source)?.0)
    }

    fn zeros(java, scope: i64, shape: JLongArray<'local>, dtype: i8) -> i64 {
        Ok(transfer::zeros(Handle(scope), &elements(java, &shape)?, DType(dtype))?.0)
    }

    fn wrap(java, scope: i64, shape: JLongArray<'local>, dtype: i8, buffer: JByteBuffer<'local>) -> i64 {
        let tensor = host::wrap(java, &buffer, &elements(java, &shape)?, DType(dtype))?;
        Ok(transfer::adopt(Handle(scope), tensor)?.0)
    }

    fn convert(_, scope: i64, handle: i64, leaf: i32, dtype: i8, device: i8) -> i64 {
        let tensor = holding::tensor_of(Handle(handle), leaf as usize)?;
        Ok(transfer::convert(Handle(scope), tensor, DType(dtype), Device(device))?.0)
    }

    fn transfer(java, handle: i64, leaf: i32, first: i64, count: i64, data: JObject<'local>, carrier: i32, data_dtype: i8, to_tensor: bool) -> () {
        let tensor = holding::tensor_of(Handle(handle), leaf as usize)?;
        let direction = if to_tensor { Direction::FromHost } else { Direction::ToHost };
        let mut other_side = JavaData { java, data: &data, carrier, dtype: DType(data_dtype), direction };
        transfer::copy(&tensor, first as usize..first as usize + count as usize, &mut other_side)
    }
}

/// Returns what `start` replies. If that is a pending call, its outcome will complete `call`.
fn reply<'local>(
    java: &mut Java<'_, 'local>,
    call: &JObject,
    start: impl FnOnce(Caller) -> torchscope_torch::Result<Vec<u8>>,
) -> Result<JByteArray<'local>> {
    let reply = start(Caller {
        kind: CallerKind::PlatformThread,
        completion: &mut || completion::of(java, call),
    })?;
    java.reply(reply)
}

fn path(java: &mut Java, bytes: &JByteArray) -> Result<std::path::PathBuf> {
    Ok(OsString::from_vec(java.bytes(bytes)?).into())
}

fn elements<T: TypeArray + Default>(java: &Java, array: &JPrimitiveArray<T>) -> Result<Vec<T>> {
    let mut elements = vec![T::default(); array.len(java.env)?];
    array.get_region(java.env, 0, &mut elements)?;
    Ok(elements)
}

fn leaf_numbers(java: &Java, leaves: &JIntArray) -> Result<Vec<usize>> {
    Ok(elements(java, leaves)?.into_iter().map(|number| number as usize).collect())
}

//! Hands a pending call's reply to its `Call.java`, from whichever thread ends the call.
#![allow(unsafe_code, reason = "the jni crate cannot attach a thread as a daemon")]

use std::cell::OnceCell;
use std::time::Duration;
use std::{ptr, thread};

use jni::objects::{Global, JObject};
use jni::{JValue, JavaVM, jni_sig, jni_str, sys};
use torchscope_runtime::call::Completion;
use torchscope_runtime::report;
use torchscope_torch::{Error, Kind};

use crate::java::{Failure, Java, Result};

/// Stands for success where `Call.complete` takes a kind of error.
const NO_ERROR: i32 = -1;

/// Keeps `call`, and so its class loader, reachable until it has been completed.
pub fn of(java: &Java, call: &JObject) -> torchscope_torch::Result<Completion> {
    let call = java.env.new_global_ref(call).map_err(|error| Failure::Jni(error).into_error())?;
    Ok(Box::new(move |reply| {
        let reply = reply.map_err(report::name_holders);
        if deliver(&call, &reply).is_err() {
            // This thread's stack or the Java heap is full. The caller would wait for ever, so another thread keeps trying.
            let keep_trying = move || {
                let mut reply = reply;
                while let Err(failure) = deliver(&call, &reply) {
                    reply = Err(failure.into_error());
                    thread::sleep(Duration::from_millis(10));
                }
            };
            drop(thread::Builder::new().name("torchscope-reply".into()).spawn(keep_trying));
        }
    }))
}

fn deliver(
    call: &Global<JObject<'static>>,
    reply: &std::result::Result<Vec<u8>, Error>,
) -> Result<()> {
    let (bytes, kind) = match reply {
        Ok(bytes) => (&bytes[..], NO_ERROR),
        Err(error) => (error.message.as_bytes(), error.kind as i32),
    };
    let vm = JavaVM::singleton()?;
    if !vm.is_thread_attached()? {
        attach_as_daemon(&vm)?;
    }
    vm.attach_current_thread_for_scope(|env| {
        let arguments =
            [JValue::Object(&env.byte_array_from_slice(bytes)?.into()), JValue::Int(kind)];
        env.call_method(call, jni_str!("complete"), jni_sig!("([BI)V"), &arguments)?;
        Ok(())
    })
}

/// Detaches its thread when that ends.
struct Attachment(*mut sys::JavaVM);

impl Drop for Attachment {
    fn drop(&mut self) {
        // SAFETY: this thread attached itself to this JVM, and has no Java frame left.
        unsafe { ((**self.0).v1_4.DetachCurrentThread)(self.0) };
    }
}

/// Any other kind of thread would keep the JVM from exiting.
fn attach_as_daemon(vm: &JavaVM) -> Result<()> {
    thread_local!(static ATTACHMENT: OnceCell<Attachment> = const { OnceCell::new() });
    let (vm, mut env) = (vm.get_raw(), ptr::null_mut());
    let name = c"torchscope-native".as_ptr().cast_mut();
    let mut options =
        sys::JavaVMAttachArgs { version: sys::JNI_VERSION_1_8, name, group: ptr::null_mut() };
    // SAFETY: the JVM outlives this library, and the pointers are valid for the call.
    let status = unsafe {
        ((**vm).v1_4.AttachCurrentThreadAsDaemon)(vm, &raw mut env, (&raw mut options).cast())
    };
    if status != sys::JNI_OK {
        return Err(Error::new(
            Kind::Internal,
            format!("The JVM refused a thread, with status {status}."),
        )
        .into());
    }
    ATTACHMENT.with(|attachment| _ = attachment.get_or_init(|| Attachment(vm)));
    Ok(())
}

//! The part of ONNX Runtime's C interface that the provider uses, at API version 24.
//!
//! `OrtApi` and `OrtEpApi` are tables of functions that only ever grow, so each function is declared
//! by its place. `python/tests` calls every one through the real library.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null_mut;
use std::sync::OnceLock;

use crate::Result;

pub const VERSION: u32 = 24;

/// Any object of ONNX Runtime's, which only its functions look into.
pub type Handle = *const c_void;
/// An `OrtStatus`: null for success.
pub type Status = *mut c_void;
type Text = *const c_char;
type Table = *const usize;

const ORT_FAIL: c_int = 1;
pub const LOG_INFO: c_int = 1;
pub const LOG_WARNING: c_int = 2;
pub const DEVICE_CPU: c_int = 0;

#[repr(C)]
pub struct ApiBase {
    get_api: unsafe extern "C" fn(u32) -> Table,
}

#[repr(C)]
pub struct FusionOptions {
    pub version: u32,
    pub drop_constant_initializers: bool,
}

/// The addresses of `OrtApi` and `OrtEpApi`.
static TABLES: OnceLock<[usize; 2]> = OnceLock::new();

/// Finds the tables. Gives an error status if this ONNX Runtime is too old.
///
/// # Safety
/// `base` is ONNX Runtime's `OrtApiBase`.
pub unsafe fn start(base: &ApiBase) -> Status {
    const GET_EP_API: usize = 317;
    // SAFETY: Version 1 always exists, and starts with `CreateStatus`. Version 24 has `GetEpApi`.
    unsafe {
        let api = (base.get_api)(VERSION);
        if api.is_null() {
            let create: unsafe extern "C" fn(c_int, Text) -> Status =
                std::mem::transmute(*(base.get_api)(1));
            return create(ORT_FAIL, c"xdna-accel needs ONNX Runtime 1.24 or later".as_ptr());
        }
        let get_ep_api: unsafe extern "C" fn() -> Table = std::mem::transmute(*api.add(GET_EP_API));
        TABLES.get_or_init(|| [api as usize, get_ep_api() as usize]);
    }
    null_mut()
}

macro_rules! functions {
    ($table:literal: $($place:literal $name:ident($($argument:ident: $kind:ty),*) -> $result:ty;)+) => {$(
        pub unsafe fn $name($($argument: $kind),*) -> $result {
            let table = TABLES.get().expect("the plugin has been started")[$table] as Table;
            // SAFETY: The table has this function at this place. The caller answers for the arguments.
            unsafe { std::mem::transmute::<usize, unsafe extern "C" fn($($kind),*) -> $result>(*table.add($place))($($argument),*) }
        }
    )+};
}

functions! { 0:
    0 create_status(code: c_int, message: Text) -> Status;
    2 error_message(status: Status) -> Text;
    51 tensor_data_mut(value: Handle, data: *mut *mut u8) -> Status;
    55 tensor_info(type_info: Handle, info: *mut Handle) -> Status;
    60 element_type(info: Handle, code: *mut c_int) -> Status;
    61 rank(info: Handle, rank: *mut usize) -> Status;
    62 dimensions(info: Handle, sizes: *mut i64, rank: usize) -> Status;
    63 dimension_names(info: Handle, names: *mut Text, rank: usize) -> Status;
    65 new_value_info(value: Handle, info: *mut Handle) -> Status;
    90 kernel_input(context: Handle, index: usize, value: *mut Handle) -> Status;
    91 kernel_output(context: Handle, index: usize, sizes: *const i64, rank: usize, value: *mut Handle) -> Status;
    93 release_status(status: Status) -> ();
    96 release_value(value: Handle) -> ();
    99 release_info(info: Handle) -> ();
    237 has_config_entry(options: Handle, key: Text, has: *mut c_int) -> Status;
    238 config_entry(options: Handle, key: Text, value: *mut c_char, size: *mut usize) -> Status;
    247 log_message(logger: Handle, level: c_int, message: Text, file: Text, line: c_int, function: Text) -> Status;
    272 read_attribute(attribute: Handle, kind: c_int, data: *mut u8, room: usize, size: *mut usize) -> Status;
    289 value_name(value: Handle, name: *mut Text) -> Status;
    290 value_type(value: Handle, type_info: *mut Handle) -> Status;
    307 hardware_type(device: Handle) -> c_int;
    318 tensor_bytes(value: Handle, bytes: *mut usize) -> Status;
    326 initializer(value: Handle, tensor: *mut Handle) -> Status;
    331 is_constant(value: Handle, is_constant: *mut bool) -> Status;
    336 opset_count(graph: Handle, count: *mut usize) -> Status;
    337 opsets(graph: Handle, domains: *mut Text, versions: *mut i64, count: usize) -> Status;
    344 node_count(graph: Handle, count: *mut usize) -> Status;
    345 nodes(graph: Handle, nodes: *mut Handle, count: usize) -> Status;
    346 parent_node(graph: Handle, node: *mut Handle) -> Status;
    350 operator(node: Handle, name: *mut Text) -> Status;
    351 domain(node: Handle, name: *mut Text) -> Status;
    353 input_count(node: Handle, count: *mut usize) -> Status;
    354 inputs(node: Handle, values: *mut Handle, count: usize) -> Status;
    355 output_count(node: Handle, count: *mut usize) -> Status;
    356 outputs(node: Handle, values: *mut Handle, count: usize) -> Status;
    357 implicit_input_count(node: Handle, count: *mut usize) -> Status;
    358 implicit_inputs(node: Handle, values: *mut Handle, count: usize) -> Status;
    359 attribute_count(node: Handle, count: *mut usize) -> Status;
    360 attributes(node: Handle, attributes: *mut Handle, count: usize) -> Status;
    362 new_attribute_tensor(attribute: Handle, value: *mut Handle) -> Status;
    363 attribute_kind(attribute: Handle, kind: *mut c_int) -> Status;
    364 attribute_name(attribute: Handle, name: *mut Text) -> Status;
    368 assigned_provider(node: Handle, name: *mut Text) -> Status;
    378 tensor_data(value: Handle, data: *mut *const u8) -> Status;
    390 has_shape(info: Handle) -> bool;
}

functions! { 1:
    0 create_device(factory: Handle, hardware: Handle, metadata: Handle, options: Handle, device: *mut Handle) -> Status;
    2 add_nodes_to_fuse(support: Handle, nodes: *const Handle, count: usize, options: *const FusionOptions) -> Status;
}

/// Takes a status that a function has just given.
pub unsafe fn check(status: Status) -> Result<()> {
    if status.is_null() {
        return Ok(());
    }
    // SAFETY: The status is live, and ours to release.
    unsafe {
        let message = text(error_message(status));
        release_status(status);
        Err(message)
    }
}

/// What a function writes through its last argument.
pub unsafe fn get<T: Default>(call: impl FnOnce(*mut T) -> Status) -> Result<T> {
    let mut value = T::default();
    // SAFETY: `call` gives a fresh status.
    unsafe { check(call(&raw mut value)) }.map(|()| value)
}

/// Copies a C string, which may be null.
pub unsafe fn text(text: Text) -> String {
    if text.is_null() {
        return String::new();
    }
    // SAFETY: The caller has it from ONNX Runtime.
    unsafe { CStr::from_ptr(text) }.to_string_lossy().into()
}

/// A C array, which may be null if it is empty.
pub unsafe fn slice<'a, T>(first: *const T, count: usize) -> &'a [T] {
    // SAFETY: The caller has both from ONNX Runtime, and keeps the slice no longer than its call.
    if count == 0 { &[] } else { unsafe { std::slice::from_raw_parts(first, count) } }
}

pub fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\\0")).unwrap_or_default()
}

/// Does the work of a call from ONNX Runtime. A panic becomes an error, and never crosses into C.
pub fn answer(work: impl FnOnce() -> Result<()>) -> Status {
    match catching(work) {
        Ok(()) => null_mut(),
        // SAFETY: The message is copied before the call returns.
        Err(message) => unsafe {
            create_status(ORT_FAIL, c_string(&format!("xdna-accel: {message}")).as_ptr())
        },
    }
}

pub fn catching(work: impl FnOnce() -> Result<()>) -> Result<()> {
    catch_unwind(AssertUnwindSafe(work))
        .unwrap_or_else(|_| Err("the provider panicked; please report this".into()))
}

/// A session's logger, which outlives its providers.
#[derive(Clone, Copy)]
pub struct Logger(Handle);

impl Logger {
    pub unsafe fn new(logger: Handle) -> Self {
        Self(logger)
    }

    pub fn log(self, level: c_int, message: &str) {
        if !self.0.is_null() {
            // SAFETY: The logger is live, and copies the strings. A failure to log is not worth an error.
            _ = unsafe {
                check(log_message(
                    self.0,
                    level,
                    c_string(message).as_ptr(),
                    c"xdna-accel".as_ptr(),
                    0,
                    c"provider".as_ptr(),
                ))
            };
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_panic_becomes_an_error() {
        assert!(super::catching(|| panic!("planted")).unwrap_err().contains("panicked"));
    }
}

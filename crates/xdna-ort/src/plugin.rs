//! The objects that ONNX Runtime calls: a factory, a provider for each session, and a kernel for
//! each claimed subgraph.
//!
//! Each starts with the C struct that ONNX Runtime knows, so a pointer to one is a pointer to both.
//! ONNX Runtime passes live handles, and lists with the room that it states.

use std::ffi::{CStr, c_char, c_void};
use std::ptr::{null, null_mut};
use std::sync::Mutex;

use xdna_runtime::{Model, Options};

use crate::abi::{
    self, ApiBase, FusionOptions, Handle, Logger, Status, VERSION, answer, c_string, catching,
    check, get, slice,
};
use crate::graph::{self, Tensor};
use crate::{Result, partition};

const NAME: &CStr = c"XdnaExecutionProvider";
/// ONNX Runtime puts a provider's options into the session's, under its name in lower case.
const OPTION_PREFIX: &str = "ep.xdnaexecutionprovider.";
const PCI_VENDOR: u32 = 0x1022;

/// An optional function that we do not have.
type Absent = Option<unsafe extern "C" fn()>;

/// `OrtEpFactory`.
#[repr(C)]
struct Factory {
    version: u32,
    name: extern "C" fn(Handle) -> *const c_char,
    vendor: extern "C" fn(Handle) -> *const c_char,
    devices: unsafe extern "C" fn(
        Handle,
        *const Handle,
        usize,
        *mut Handle,
        usize,
        *mut usize,
    ) -> Status,
    create: unsafe extern "C" fn(
        Handle,
        Handle,
        Handle,
        usize,
        Handle,
        Handle,
        *mut *mut Provider,
    ) -> Status,
    release: unsafe extern "C" fn(Handle, *mut Provider),
    vendor_id: extern "C" fn(Handle) -> u32,
    plugin_version: extern "C" fn(Handle) -> *const c_char,
    validate_compatibility: Absent,
    create_allocator: unsafe extern "C" fn(Handle, Handle, Handle, *mut Handle) -> Status,
    release_allocator: extern "C" fn(Handle, Handle),
    create_data_transfer: unsafe extern "C" fn(Handle, *mut Handle) -> Status,
    is_stream_aware: extern "C" fn(Handle) -> bool,
    absent: [Absent; 5],
}

/// `OrtEp`, and then our own fields.
#[repr(C)]
struct Provider {
    version: u32,
    name: extern "C" fn(Handle) -> *const c_char,
    claim: unsafe extern "C" fn(&Provider, Handle, Handle) -> Status,
    compile: unsafe extern "C" fn(
        &Provider,
        *const Handle,
        *const Handle,
        usize,
        *mut *mut Kernel,
        Handle,
    ) -> Status,
    release_kernels: unsafe extern "C" fn(Handle, *const *mut Kernel, usize),
    absent: [Absent; 10],
    options: Options,
    may_fall_back: bool,
    /// An error while claiming is only logged, so it waits here for `compile`.
    refusal: Mutex<Option<String>>,
    logger: Logger,
}

/// `OrtNodeComputeInfo`, and then our own fields.
#[repr(C)]
struct Kernel {
    version: u32,
    create_state: unsafe extern "C" fn(Handle, Handle, *mut Handle) -> Status,
    compute: unsafe extern "C" fn(&Kernel, Handle, Handle) -> Status,
    release_state: extern "C" fn(Handle, Handle),
    model: Model,
    logger: Logger,
}

extern "C" fn name(_: Handle) -> *const c_char {
    NAME.as_ptr()
}

extern "C" fn vendor(_: Handle) -> *const c_char {
    c"xdna-accel".as_ptr()
}

extern "C" fn vendor_id(_: Handle) -> u32 {
    PCI_VENDOR
}

extern "C" fn plugin_version(_: Handle) -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

extern "C" fn is_stream_aware(_: Handle) -> bool {
    false
}

extern "C" fn release_nothing(_: Handle, _: Handle) {}

/// Tensors arrive in the CPU's memory, so there is no allocator or transfer. A kernel needs no state.
unsafe extern "C" fn create_nothing(_: Handle, made: *mut Handle) -> Status {
    // SAFETY: It is the caller's place for the result.
    unsafe { made.write(null()) };
    null_mut()
}

unsafe extern "C" fn create_no_allocator(
    factory: Handle,
    _: Handle,
    _: Handle,
    made: *mut Handle,
) -> Status {
    // SAFETY: As there.
    unsafe { create_nothing(factory, made) }
}

unsafe extern "C" fn create_no_state(kernel: Handle, _: Handle, made: *mut Handle) -> Status {
    // SAFETY: As there.
    unsafe { create_nothing(kernel, made) }
}

/// Frees a box that was handed to ONNX Runtime.
unsafe fn release<T>(boxed: *mut T) {
    if !boxed.is_null() {
        // SAFETY: ONNX Runtime hands each back once.
        let boxed = unsafe { Box::from_raw(boxed) };
        _ = catching(|| {
            drop(boxed);
            Ok(())
        });
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn CreateEpFactories(
    _name: *const c_char,
    base: &ApiBase,
    _logger: Handle,
    factories: *mut *mut c_void,
    room: usize,
    count: *mut usize,
) -> Status {
    let factory = Factory {
        version: VERSION,
        name,
        vendor,
        devices,
        create,
        release: release_provider,
        vendor_id,
        plugin_version,
        validate_compatibility: None,
        create_allocator: create_no_allocator,
        release_allocator: release_nothing,
        create_data_transfer: create_nothing,
        is_stream_aware,
        absent: [None; 5],
    };
    // SAFETY: The list has `room` places.
    unsafe {
        let status = abi::start(base);
        let is_made = status.is_null() && room > 0;
        if is_made {
            factories.write(Box::into_raw(Box::new(factory)).cast());
        }
        count.write(is_made.into());
        status
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ReleaseEpFactory(factory: *mut c_void) -> Status {
    // SAFETY: It came from `CreateEpFactories`.
    unsafe { release(factory.cast::<Factory>()) };
    null_mut()
}

/// The provider is attached to the CPU's entry, which every machine has. Its `device` option chooses.
unsafe extern "C" fn devices(
    factory: Handle,
    hardware: *const Handle,
    hardware_count: usize,
    ours: *mut Handle,
    room: usize,
    count: *mut usize,
) -> Status {
    // SAFETY: At most `room` devices are written.
    answer(|| unsafe {
        count.write(0);
        let cpu = slice(hardware, hardware_count)
            .iter()
            .find(|&&one| abi::hardware_type(one) == abi::DEVICE_CPU);
        if let Some(&cpu) = cpu.filter(|_| room > 0) {
            check(abi::create_device(factory, cpu, null(), null(), ours))?;
            count.write(1);
        }
        Ok(())
    })
}

unsafe fn option(session: Handle, name: &str) -> Result<Option<String>> {
    let key = c_string(&format!("{OPTION_PREFIX}{name}"));
    // SAFETY: A call with no buffer gives the size, which the second then has.
    unsafe {
        if get(|out| abi::has_config_entry(session, key.as_ptr(), out))? == 0 {
            return Ok(None);
        }
        let mut size = get(|out| abi::config_entry(session, key.as_ptr(), null_mut(), out))?;
        let mut value = vec![0; size + 1];
        check(abi::config_entry(session, key.as_ptr(), value.as_mut_ptr(), &raw mut size))?;
        Ok(Some(abi::text(value.as_ptr())))
    }
}

unsafe extern "C" fn create(
    _: Handle,
    _: Handle,
    _: Handle,
    _: usize,
    session: Handle,
    logger: Handle,
    made: *mut *mut Provider,
) -> Status {
    // SAFETY: The session's options are live, and its logger outlives the provider.
    answer(|| unsafe {
        let mut options = Options::default();
        for name in Options::NAMES {
            if let Some(value) = option(session, name)? {
                options.set(name, &value).map_err(|error| error.to_string())?;
            }
        }
        let may_fall_back = match option(session, "fallback")?.as_deref() {
            None | Some("1") => true,
            Some("0") => false,
            Some(other) => return Err(format!("fallback is {other:?}, not 0 or 1")),
        };
        let (refusal, logger, absent) = (Mutex::new(None), Logger::new(logger), [None; 10]);
        let provider = Provider {
            version: VERSION,
            name,
            claim,
            compile,
            release_kernels,
            absent,
            options,
            may_fall_back,
            refusal,
            logger,
        };
        made.write(Box::into_raw(Box::new(provider)));
        Ok(())
    })
}

unsafe extern "C" fn release_provider(_: Handle, provider: *mut Provider) {
    // SAFETY: It came from `create`.
    unsafe { release(provider) }
}

impl Provider {
    /// The groups of nodes to claim. It logs the rest, or notes them as an error.
    fn choose(&self, graph: &graph::Graph, is_nested: bool) -> Result<Vec<Vec<usize>>> {
        let nodes = &graph.model.body.nodes;
        let verdicts = partition::survey(graph.model.clone(), &graph.values)?;
        let free = || verdicts.iter().zip(&graph.taken).map(|(verdict, &taken)| (verdict, !taken));
        let mut is_claimed: Vec<bool> =
            free().map(|(verdict, is_free)| is_free && verdict.is_none()).collect();
        let (mut reasons, mut left) = (xdna_onnx::Error::default(), 0);
        for error in free().filter_map(|(verdict, is_free)| verdict.clone().filter(|_| is_free)) {
            reasons.add(error);
            left += 1;
        }
        let reasons: String = reasons.reasons().map(|reason| format!("\n  {reason}")).collect();
        let message = format!("{left} of {} nodes are left to the CPU:{reasons}", nodes.len());
        if left > 0 && self.may_fall_back {
            self.logger.log(if is_nested { abi::LOG_INFO } else { abi::LOG_WARNING }, &message);
        } else if left > 0 && !is_nested {
            *self.refusal.lock().map_err(|error| error.to_string())? =
                Some(format!("fallback is off, and {message}"));
            is_claimed = graph.taken.iter().map(|taken| !taken).collect();
        }
        Ok(partition::groups(nodes, &is_claimed))
    }
}

unsafe extern "C" fn claim(provider: &Provider, graph: Handle, support: Handle) -> Status {
    // SAFETY: The nodes are the graph's own, and the lists are copied.
    answer(|| unsafe {
        let is_nested = !get(|out| abi::parent_node(graph, out))?.is_null();
        let graph = graph::read(graph)?;
        for group in provider.choose(&graph, is_nested)? {
            let nodes: Vec<Handle> = group.into_iter().map(|index| graph.nodes[index]).collect();
            let options = FusionOptions { version: VERSION, drop_constant_initializers: true };
            check(abi::add_nodes_to_fuse(
                support,
                nodes.as_ptr(),
                nodes.len(),
                &raw const options,
            ))?;
        }
        Ok(())
    })
}

unsafe extern "C" fn compile(
    provider: &Provider,
    graphs: *const Handle,
    nodes: *const Handle,
    count: usize,
    kernels: *mut *mut Kernel,
    _: Handle,
) -> Status {
    // SAFETY: All three lists have `count` places.
    answer(|| unsafe {
        provider.refusal.lock().map_err(|error| error.to_string())?.clone().map_or(Ok(()), Err)?;
        let mut made = Vec::new();
        for (&graph, &node) in slice(graphs, count).iter().zip(slice(nodes, count)) {
            let model = Model::from_onnx(graph::fused(graph, node)?, provider.options.clone());
            let (model, logger) = (model.map_err(|error| error.to_string())?, provider.logger);
            made.push(Kernel {
                version: VERSION,
                create_state: create_no_state,
                compute,
                release_state: release_nothing,
                model,
                logger,
            });
        }
        for (index, kernel) in made.into_iter().enumerate() {
            kernels.add(index).write(Box::into_raw(Box::new(kernel)));
        }
        Ok(())
    })
}

unsafe extern "C" fn release_kernels(_: Handle, kernels: *const *mut Kernel, count: usize) {
    // SAFETY: They came from `compile`.
    unsafe { slice(kernels, count).iter().for_each(|&kernel| release(kernel)) }
}

unsafe extern "C" fn compute(kernel: &Kernel, _: Handle, context: Handle) -> Status {
    // SAFETY: The tensors outlive this call. Each output is memory of its own, of the size that is checked.
    answer(|| unsafe {
        let input = |index| Tensor::of(get(|out| abi::kernel_input(context, index, out))?);
        let tensors = (0..kernel.model.inputs().len()).map(input).collect::<Result<Vec<_>>>()?;
        let inputs: Vec<_> = tensors.iter().map(Tensor::array).collect();
        let compiled = kernel.model.compiled(&inputs).map_err(|error| error.to_string())?;
        let mut outputs: Vec<&mut [u8]> = Vec::new();
        for (index, port) in compiled.outputs.iter().enumerate() {
            let sizes: Vec<i64> = port.shape.iter().map(|&size| size as i64).collect();
            let value =
                get(|out| abi::kernel_output(context, index, sizes.as_ptr(), sizes.len(), out))?;
            outputs.push(match get(|out| abi::tensor_bytes(value, out))? {
                0 => &mut [],
                bytes => std::slice::from_raw_parts_mut(
                    get(|out| abi::tensor_data_mut(value, out))?,
                    bytes,
                ),
            });
        }
        let report =
            compiled.run(&inputs, &mut outputs, || true).map_err(|error| error.to_string())?;
        let time = match &report.simulated {
            Some(simulated) => format!("{:.0} µs simulated", simulated.warm_seconds * 1e6),
            None if report.host_device == Some("sim") => {
                format!("{:.0} µs for the host to simulate", report.wall_seconds * 1e6)
            }
            None => format!("{:.0} µs measured", report.wall_seconds * 1e6),
        };
        kernel
            .logger
            .log(abi::LOG_INFO, &format!("ran a subgraph on device {}: {time}", report.device));
        Ok(())
    })
}

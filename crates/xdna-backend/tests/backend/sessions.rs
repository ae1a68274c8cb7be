//! Sessions, and the tensors that stay on the device.

use virtio_accel_core::BackendError;
use xdna_backend::{Backend, Runtime, Session, SimulatorOptions};
use xdna_driver::Mishap;

use crate::{Rig, loopback};

fn runtime() -> Runtime {
    Runtime::new(Backend::simulator(SimulatorOptions::default()).unwrap()).unwrap()
}

fn echo(session: &Session, input: [u8; 8]) -> [u8; 8] {
    let (names, mut output) = ([&session.inputs()[0].name, &session.outputs()[0].name], [0; 8]);
    let run = session.start().input(&names[0][..], &input).unwrap();
    run.finish().unwrap().read(&names[1][..], &mut output).unwrap();
    output
}

#[test]
fn a_warm_run_allocates_no_buffer_and_copies_only_its_tensors() {
    let runtime = runtime();
    let session = runtime.load(&loopback(8)).unwrap();
    assert_eq!(echo(&session, [1; 8]), [1; 8]);
    let before = runtime.backend().counters();
    assert_eq!(echo(&session, [2; 8]), [2; 8]);
    let after = runtime.backend().counters();
    assert_eq!((before.allocations, after.allocations), (2, 2));
    assert_eq!(after.transferred_bytes - before.transferred_bytes, 16);
}

#[test]
fn threads_share_a_session_that_outlives_its_runtimes_handle() {
    let session = runtime().load(&loopback(8)).unwrap();
    std::thread::scope(|scope| {
        for thread in 0..4 {
            let session = &session;
            scope.spawn(move || {
                (0..5).for_each(|run| {
                    assert_eq!(echo(session, [5 * thread + run; 8]), [5 * thread + run; 8])
                })
            });
        }
    });
}

#[test]
fn a_tensor_passes_between_sessions_with_no_copy() {
    let runtime = runtime();
    let [first, second] = [0; 2].map(|_| runtime.load(&loopback(8)).unwrap());
    let (between, mut output) = (runtime.tensor(&first.outputs()[0]).unwrap(), [0; 8]);
    first.start().input(0, &[7; 8]).unwrap().output_to(0, &between).unwrap().finish().unwrap();
    second.start().input_from(0, &between).unwrap().finish().unwrap().read(0, &mut output).unwrap();
    assert_eq!((output, runtime.backend().counters().transferred_bytes), ([7; 8], 16));
}

#[test]
fn each_mistake_has_its_reason_and_spoils_no_later_run() {
    let (runtime, elsewhere) = (runtime(), runtime());
    let (session, longer) =
        (runtime.load(&loopback(8)).unwrap(), runtime.load(&loopback(12)).unwrap());
    let [own, wrong, foreign] = [(&runtime, &session), (&runtime, &longer), (&elsewhere, &session)]
        .map(|(runtime, like)| runtime.tensor(&like.inputs()[0]).unwrap());
    let reasons = [
        session.start().input("other", &[0; 8]).map(drop),
        session.start().input(1, &[0; 8]).map(drop),
        session.start().input(0, &[0; 7]).map(drop),
        session.start().finish().map(drop),
        session.start().input_from(0, &wrong).map(drop),
        session.start().input_from(0, &foreign).and_then(|run| run.finish()).map(drop),
        session
            .start()
            .input_from(0, &own)
            .and_then(|run| run.output_to(0, &own)?.finish())
            .map(drop),
    ];
    let words = [
        "no input \"other\"",
        "no input 1",
        "8 bytes, not 7",
        "is not given",
        "[12]",
        "another context",
        "overlap",
    ];
    for (reason, words) in reasons.into_iter().zip(words) {
        let reason = reason.unwrap_err().to_string();
        assert!(reason.contains(words), "{reason}");
    }
    assert_eq!(echo(&session, [3; 8]), [3; 8]);
}

#[test]
fn a_run_that_is_given_up_leaves_the_session_usable() {
    let Rig { node, backend, .. } = Rig::new();
    let session = Runtime::new(backend).unwrap().load(&loopback(8)).unwrap();
    session.warm_up().unwrap();
    node.inject(Mishap::Stall);
    let given_up = session.start().input(0, &[1; 8]).unwrap().finish_while(|| false);
    assert_eq!(given_up.unwrap_err().code(), BackendError::Busy);
    let run = session.start().input(0, &[2; 8]).unwrap();
    node.resume();
    let mut output = [0; 8];
    run.finish().unwrap().read(0, &mut output).unwrap();
    assert_eq!(output, [2; 8]);
}

#[cfg(feature = "compile")]
#[test]
fn compile_options_reach_the_compiler() {
    let mut options = xdna_backend::CompileOptions::default();
    (options.numerics, options.columns) = (xdna_backend::Numerics::BlockFloat, 2);
    let file = include_bytes!("../../../../examples/fp8_matmul.mlir");
    let (session, zeros) =
        (runtime().compile(file.to_vec(), &options).unwrap(), vec![0; 512 * 512]);
    let run = session.start().input(0, &zeros).unwrap().input(1, &zeros).unwrap();
    let report = run.finish().unwrap().into_report();
    assert_eq!((report.numerics, report.simulated.unwrap().report.cores()), (options.numerics, 8));
}

//! `serve`, with the real backend and compiler, through a socket and vring of the test's own.

use virtio_accel_proto::{KnownOpcode, StatusCode};
use xdna_array::artifact::Artifact;
use xdna_backend::{Backend, SimulatorOptions};
use xdna_graph::{Builder, DType, Graph, Target, Value};
use xdna_guest::{Error, Image};
use xdna_test_vmm::memory::Block;
use xdna_test_vmm::{
    Descriptor, Driver, NEXT, RawGuest, Serve, Sleeping, VmmTransport, WRITE, churn, eventually,
    frames,
};

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_xdna-accel");
/// Far more than any of these graphs needs, so that a busy machine does not fail a test.
const PATIENT: [&str; 2] = ["--compile-time", "100"];

/// The fused FP8 matmul of a square matrix with another, which is `weights` if that is given.
pub fn matmul(size: usize, weights: Option<u64>) -> Graph {
    let (mut builder, shape, dtype) = (Builder::new(), [1, size, size], DType::Fp8E4M3);
    let a = builder.input("a", dtype, &shape).unwrap();
    let b = match weights {
        Some(seed) => builder.constant("b", matmul(size, None).random_inputs(seed).remove(1)),
        None => builder.input("b", dtype, &shape).unwrap(),
    };
    let [a, b] = [a, b].map(|operand| builder.cast(operand, DType::Bf16).unwrap());
    let product = builder.matmul(a, b, DType::Fp32).unwrap();
    builder.finish(&[product]).unwrap()
}

/// What the library gives, with no transport.
pub fn on_the_host(graph: &Graph, inputs: &[Value]) -> Vec<u8> {
    let backend = Backend::simulator(SimulatorOptions::default()).unwrap();
    let inputs: Vec<_> = inputs.iter().map(Value::bytes).collect();
    backend.load(&graph.to_tosa()).unwrap().run(&inputs).unwrap().outputs.remove(0)
}

fn in_the_guest(
    driver: &mut Driver<Sleeping>,
    image: Image,
    inputs: &[Value],
    bytes: usize,
) -> Vec<u8> {
    let program = driver.load(image).unwrap();
    let inputs: Vec<_> = inputs.iter().map(|input| driver.upload(input.bytes()).unwrap()).collect();
    let (output, mut result) = (driver.allocate(bytes as u64).unwrap(), vec![0; bytes]);
    driver.run(&program, &Vec::from_iter(&inputs), &[&output]).unwrap();
    driver.read(&output, 0, &mut result).unwrap();
    result
}

#[test]
fn a_graph_and_its_artifact_give_the_hosts_bytes_before_and_after_a_reset() {
    let serve = Serve::start(PROGRAM, &PATIENT);
    let mut driver = VmmTransport::driver(&serve.socket);
    let graph = matmul(64, None);
    let (tosa, inputs) = (graph.to_tosa(), graph.random_inputs(1));
    let artifact = xdna_backend::compile(Target::Full.identity(), &tosa).unwrap();
    let expected = on_the_host(&graph, &inputs);
    for image in [Image::tosa(&tosa), Image::artifact(&artifact), Image::tosa(&tosa)] {
        assert!(in_the_guest(&mut driver, image, &inputs, expected.len()) == expected);
        driver.reset().unwrap();
    }
}

#[test]
fn weights_are_lifted_out_uploaded_once_and_bound_to_each_run() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name| folder.path().join(name);
    let graph = matmul(128, Some(7));
    std::fs::write(path("g.tosa"), graph.to_tosa()).unwrap();
    let mut compile = std::process::Command::new(PROGRAM);
    compile.args(["compile", "g.tosa", "-o", "g.xdna", "--weights", "w.npy"]);
    assert!(compile.current_dir(&folder).status().unwrap().success());
    let artifact = std::fs::read(path("g.xdna")).unwrap();
    assert!(Artifact::parse(&artifact).unwrap().constants.is_empty());
    let weights =
        xdna_graph::npy::read(std::fs::read(path("w.npy")).unwrap(), DType::Int8).unwrap();

    let serve = Serve::start(PROGRAM, &[]);
    let mut driver = VmmTransport::driver(&serve.socket);
    let program = driver.load(Image::artifact(&artifact)).unwrap();
    let weights = driver.upload(weights.bytes()).unwrap();
    let [input, output] = [1, 4].map(|size| driver.allocate(128 * 128 * size).unwrap());
    for seed in [1, 2] {
        let (inputs, mut result) = (graph.random_inputs(seed), vec![0; 128 * 128 * 4]);
        driver.write(&input, 0, inputs[0].bytes()).unwrap();
        driver.run(&program, &[&input, &weights], &[&output]).unwrap();
        driver.read(&output, 0, &mut result).unwrap();
        assert!(result == on_the_host(&graph, &inputs));
    }
}

#[test]
fn what_cannot_be_loaded_is_refused_with_its_reason_in_the_log() {
    let serve = Serve::start(PROGRAM, &PATIENT);
    let mut driver = VmmTransport::driver(&serve.socket);
    let (tosa, mut artifact) = (matmul(64, None).to_tosa(), loopback());
    let invalid = Err(Error::Refused(StatusCode::INVALID_ARGUMENT));
    assert_eq!(driver.load(Image::tosa(&tosa[..tosa.len() / 2])), invalid);
    assert!(serve.log().contains("was not compiled"));
    artifact.pop();
    assert_eq!(driver.load(Image::artifact(&artifact)), invalid);

    let mut for_integers = Image::tosa(&tosa);
    for_integers.target = Target::Integer.identity().0;
    assert_eq!(driver.load(for_integers), Err(Error::Refused(StatusCode::UNSUPPORTED)));
    assert!(serve.log().contains("integer"));
    driver.load(Image::tosa(&tosa)).unwrap();
}

fn loopback() -> Vec<u8> {
    Artifact::loopback(64).unwrap().to_bytes().unwrap()
}

#[test]
fn a_charge_that_is_too_small_is_refused_and_an_unbounded_one_is_the_real_size() {
    let artifact = loopback();
    let needed = Artifact::parse(&artifact).unwrap().resident_bytes();
    let (ok, limit) = (StatusCode::OK, StatusCode::RESOURCE_LIMIT);
    let [thrice, twice] = [3, 2].map(|times| (times * needed).to_string());
    for (more, statuses) in
        [(&[][..], [ok, ok, limit]), (&["--unbounded-charge", &twice], [ok, limit, limit])]
    {
        let serve = Serve::start(PROGRAM, &[&["--program-quota", &thrice], more].concat());
        let mut guest = RawGuest::connect(&serve.socket);
        let context = guest.context();
        let mut load = |bytes: &[u8], charge| {
            guest.call(&frames::load(context, Image::artifact(bytes), charge)).status()
        };
        assert_eq!(load(&artifact[1..], u64::MAX), StatusCode::INVALID_ARGUMENT);
        assert_eq!([needed - 1, needed].map(|charge| load(&artifact, charge)), [limit, ok]);
        assert_eq!([u64::MAX; 3].map(|charge| load(&artifact, charge)), statuses);
    }
}

/// As upstream's Python SDK asks: TOSA 1.0 with floating point alone, and no bound on the charge.
#[test]
fn a_graph_for_a_subset_of_the_target_with_no_bound_is_loaded() {
    let mut builder = Builder::new();
    let x = builder.input("x", DType::Fp32, &[1, 32]).unwrap();
    let sum = builder.op(xdna_graph::Op::Add, &[x, x]).unwrap();
    let tosa = builder.finish(&[sum]).unwrap().to_tosa();
    let mut image = Image::tosa(&tosa);
    (image.target[5], image.target[7]) = (0b10, 0);
    let serve = Serve::start(PROGRAM, &PATIENT);
    RawGuest::connect(&serve.socket).set_up(image, u64::MAX);
}

#[test]
fn the_buffer_quota_holds_whatever_the_alignment() {
    let serve = Serve::start(PROGRAM, &["--buffer-quota", "4MiB"]);
    let mut guest = RawGuest::connect(&serve.socket);
    let context = guest.context();
    let before = serve.memory("VmHWM");
    for alignment in [1_u64 << 30, 1 << 40, 1 << 63] {
        let mut frame = frames::allocate(context, 64);
        frame[32..40].copy_from_slice(&alignment.to_le_bytes());
        assert!(![StatusCode::OK, StatusCode::DEVICE_LOST].contains(&guest.call(&frame).status()));
    }
    let statuses = [(); 3].map(|()| guest.call(&frames::allocate(context, 3 << 19)).status());
    assert_eq!(statuses, [StatusCode::OK, StatusCode::OK, StatusCode::RESOURCE_LIMIT]);
    assert!(serve.log().contains("of the buffer quota of 4194304"));
    assert!(serve.memory("VmHWM") < before + (64 << 20));
}

/// A chain of products, each of a shape of its own, so that no work can be shared.
fn costly_graph() -> Vec<u8> {
    let mut builder = Builder::new();
    let mut last = builder.input("x", DType::Bf16, &[1, 1024, 1024]).unwrap();
    for step in 0..10_000 {
        let size = vec![1, 512 + step % 499, 1024];
        let op = xdna_graph::Op::Slice { start: vec![0; 3], size };
        let rows = builder.op(op, &[last]).unwrap();
        let columns = builder.transpose(rows, &[0, 2, 1]).unwrap();
        let product = builder.matmul(columns, rows, DType::Fp32).unwrap();
        last = builder.cast(product, DType::Bf16).unwrap();
    }
    builder.finish(&[last]).unwrap().to_tosa()
}

#[test]
fn a_costly_graph_is_refused_within_the_limits_of_time_and_memory() {
    let graph = costly_graph();
    for (limits, status, words) in [
        (["0.05", "1GiB"], StatusCode::DEADLINE_EXPIRED, "longer than the limit of 50ms"),
        (["100", "16MiB"], StatusCode::OUT_OF_MEMORY, "more than the limit of 16777216 bytes"),
    ] {
        let serve =
            Serve::start(PROGRAM, &["--compile-time", limits[0], "--compile-memory", limits[1]]);
        let mut driver = VmmTransport::driver(&serve.socket);
        assert_eq!(driver.load(Image::tosa(&graph)), Err(Error::Refused(status)));
        assert!(serve.log().contains(words));
        churn(&mut driver, 1);
    }
}

#[test]
fn the_device_never_forks_and_a_compile_holds_up_neither_commands_nor_a_reset() {
    let (mut serve, graph) = (Serve::start(PROGRAM, &PATIENT), costly_graph());
    let [launcher, none] = serve.descendants();
    assert_eq!((launcher.len(), none.len()), (1, 0));
    let mut guest = RawGuest::connect(&serve.socket);
    let context = guest.context();
    let (request, response) =
        (Block::new(&frames::load(context, Image::tosa(&graph), u64::MAX)), Block::new(&[0; 24]));
    let bytes = 96 + graph.len() as u32;
    guest.describe(
        2,
        &[Descriptor(request.address, bytes, NEXT, 3), Descriptor(response.address, 24, WRITE, 0)],
    );
    guest.offer(2);
    guest.vmm.kick();
    eventually("the launcher's child compiles", || serve.descendants()[1].len() == 1);
    assert_eq!(serve.descendants()[0], launcher);
    guest.call(&frames::allocate(context, 64)).ok();
    guest.vmm.reset();
    eventually("the compile is ended", || serve.log().contains("the guest has reset or gone"));
    eventually("its process too", || serve.descendants()[1].is_empty());
    assert!(serve.terminate().success());
    assert!(!std::path::Path::new(&format!("/proc/{}", launcher[0])).exists());
}

/// Starts a job that would take the simulator minutes, and returns its event.
fn start_long_job(guest: &mut RawGuest) -> u64 {
    const SIZE: u64 = 4096;
    let objects = guest.set_up(Image::tosa(&matmul(SIZE as usize, None).to_tosa()), 256 << 20);
    let bindings = [(1, 1), (1, 1), (4, 2)].map(|(width, access)| {
        let bytes = SIZE * SIZE * width;
        (guest.call(&frames::allocate(objects.context, bytes)).word(), bytes, access)
    });
    guest.call(&frames::submit(objects.queue, objects.program, &bindings)).word()
}

#[test]
fn a_long_job_never_blocks_the_queue_and_a_guest_killed_during_it_leaks_nothing() {
    let serve = Serve::start(PROGRAM, &PATIENT);
    let connected_and_idle = || {
        let mut driver = VmmTransport::driver(&serve.socket);
        churn(&mut driver, 1);
        (serve.handles(), serve.memory("RssAnon") + serve.memory("RssShmem"))
    };
    let (handles, memory) = connected_and_idle();
    for _ in 0..3 {
        let mut guest = RawGuest::connect(&serve.socket);
        let event = start_long_job(&mut guest);
        let context = guest.context();
        let buffer = guest.call(&frames::allocate(context, 4)).word();
        guest.call(&frames::write(buffer, 0, b"live")).ok();
        assert_eq!(guest.call(&frames::read(buffer, 0, 4)).ok(), b"live");
        guest.call(&frames::load(context, Image::artifact(&loopback()), 8 << 20)).ok();
        guest.call(&frames::on(KnownOpcode::FreeBuffer, buffer)).ok();
        assert_eq!(guest.call(&frames::on(KnownOpcode::PollEvent, event)).word(), 0, "pending");
    }
    let (handles_after, memory_after) = connected_and_idle();
    assert_eq!(handles_after, handles);
    // One guest's buffers come to 96 MiB.
    assert!(memory_after < memory + (64 << 20), "{memory} bytes grew to {memory_after}");
}

#[test]
fn a_reset_ends_a_running_job_even_if_its_event_has_gone() {
    let serve = Serve::start(PROGRAM, &PATIENT);
    let mut guest = RawGuest::connect(&serve.socket);
    for is_cancelled in [false, true] {
        let event = start_long_job(&mut guest);
        for opcode in [KnownOpcode::CancelEvent, KnownOpcode::DestroyEvent]
            .into_iter()
            .filter(|_| is_cancelled)
        {
            guest.call(&frames::on(opcode, event)).ok();
        }
        guest.vmm.reset();
        guest.start_afresh();
        let objects = guest.set_up(Image::artifact(&loopback()), u64::MAX);
        let bindings = [1, 2]
            .map(|access| (guest.call(&frames::allocate(objects.context, 64)).word(), 64, access));
        let event = guest.call(&frames::submit(objects.queue, objects.program, &bindings)).word();
        eventually("the next job ends", || {
            guest.call(&frames::on(KnownOpcode::PollEvent, event)).word() == 1
        });
    }
    assert_eq!(serve.log().matches("is opened anew").count(), 2);
}

#[test]
fn sigterm_ends_it_cleanly_when_idle_and_mid_job() {
    for busy in [false, true] {
        let mut serve = Serve::start(PROGRAM, &PATIENT);
        let mut guest = busy.then(|| RawGuest::connect(&serve.socket));
        guest.as_mut().map(start_long_job);
        assert!(serve.terminate().success());
        assert!(!serve.socket.exists());
    }
}

#[test]
fn a_file_that_has_taken_the_sockets_name_is_left_alone() {
    let mut serve = Serve::start(PROGRAM, &[]);
    std::fs::remove_file(&serve.socket).unwrap();
    std::fs::write(&serve.socket, "mine").unwrap();
    assert!(serve.terminate().success());
    assert_eq!(std::fs::read(&serve.socket).unwrap(), b"mine");
}

#[test]
fn each_guest_has_a_device_to_itself() {
    let devices = [(); 2].map(|()| Serve::start(PROGRAM, &[]));
    let mut drivers = devices.each_ref().map(|serve| VmmTransport::driver(&serve.socket));
    let buffers = [0, 1].map(|guest| drivers[guest].upload(&[guest as u8; 64]).unwrap());
    assert_eq!(buffers[0].raw(), buffers[1].raw(), "the same ID, in two devices");
    let [first, mut second] = drivers;
    drop(first);
    eventually("the first is released", || devices[0].log().contains("has gone"));
    let mut back = [0; 64];
    second.read(&buffers[1], 0, &mut back).unwrap();
    assert_eq!(back, [1; 64]);
}

#[test]
fn memory_stays_flat_over_many_commands() {
    let serve = Serve::start(PROGRAM, &[]);
    let mut driver = VmmTransport::driver(&serve.socket);
    // Long enough for the driver to have renewed its hardware context, which is its peak.
    churn(&mut driver, 50_000);
    let before = serve.memory("RssAnon");
    churn(&mut driver, 50_000);
    assert!(serve.memory("RssAnon") <= before + (512 << 10));
}

#[test]
fn the_systemd_unit_starts_a_command_that_exists() {
    let unit = include_str!("../../../../packaging/xdna-accel@.service");
    let line = unit.lines().find_map(|line| line.strip_prefix("ExecStart=/usr/bin/xdna-accel "));
    let arguments = line.unwrap().split(' ').filter(|word| *word != "$OPTIONS");
    let help = std::process::Command::new(PROGRAM).args(arguments).arg("--help").output().unwrap();
    assert!(help.status.success());
}

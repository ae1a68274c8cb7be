//! The library inside a guest, with `serve` as its host and a test's link for the kernel module.

use virtio_accel_core::BackendError;
use virtio_accel_proto::KnownOpcode::{self, LoadProgram, PollEvent, WriteBuffer};
use xdna_backend::{Backend, CompileOptions, Numerics, Runtime, SimulatorOptions};
use xdna_checkpoint::{Architecture, seeded};
use xdna_graph::{Builder, DType, Op, Value};
use xdna_llm::{Checkpoint, Cost, LanguageModel, Options, Quantize};
use xdna_test_vmm::{Exchanged, PagedLink, Serve};

use crate::serve::{PROGRAM, matmul, on_the_host};

/// In this order, the host outlives what the guest releases.
fn guest(arguments: &[&str]) -> (Serve, PagedLink, Runtime) {
    let serve = Serve::start(PROGRAM, arguments);
    let link = PagedLink::connect(&serve.socket);
    (serve, link.clone(), Runtime::new(Backend::over(link).unwrap()).unwrap())
}

fn bytes(traffic: &[Exchanged], opcode: KnownOpcode) -> usize {
    traffic.iter().filter(|command| command.0 == opcode).map(|command| command.1).sum()
}

#[test]
fn weights_larger_than_a_frame_go_once_and_give_the_hosts_bytes() {
    let mut builder = Builder::new();
    let x = builder.input("x", DType::Bf16, &[1, 8, 1024]).unwrap();
    let weights = builder.constant("w", Value::random(DType::Bf16, &[1, 1024, 1024], 1));
    let product = builder.matmul(x, weights, DType::Fp32).unwrap();
    let (graph, (_serve, link, runtime)) = (builder.finish(&[product]).unwrap(), guest(&[]));
    let session = runtime.load(&graph.to_tosa()).unwrap();
    let loading = link.traffic();
    assert!(
        (2 << 20..3 << 20).contains(&(bytes(&loading, WriteBuffer) + bytes(&loading, LoadProgram)))
    );
    for seed in [1, 2] {
        let (inputs, mut result) = (graph.random_inputs(seed), vec![0; 8 * 1024 * 4]);
        let finished = session.start().input(0, inputs[0].bytes()).unwrap().finish().unwrap();
        finished.read(0, &mut result).unwrap();
        assert!(result == on_the_host(&graph, &inputs));
        assert!(bytes(&link.traffic(), WriteBuffer) < 17 << 10);
        let report = finished.into_report().to_json();
        assert_eq!((&report["device"], &report["host_device"]), (&"virtio".into(), &"sim".into()));
    }
}

#[test]
fn every_contract_loads_and_all_is_released_for_the_next_program() {
    let (serve, _link, runtime) = guest(&["--buffer-quota", "1MiB", "--program-quota", "4MiB"]);
    let graph = matmul(256, None);
    for numerics in [Numerics::Exact, Numerics::BlockFloat, Numerics::Bf16].repeat(2) {
        let mut options = CompileOptions::default();
        options.numerics = numerics;
        let session = runtime.compile(graph.to_tosa(), &options).unwrap();
        let run = session.start().input(0, &[0; 1 << 16]).unwrap().input(1, &[0; 1 << 16]).unwrap();
        assert_eq!(run.finish().unwrap().into_report().numerics, numerics);
    }
    assert!(!serve.log().contains("refused"), "{}", serve.log());
    let error = runtime
        .backend()
        .load(&matmul(1024, None).to_tosa())
        .and_then(|model| model.run(&[[0; 1 << 20]; 2]));
    assert!(error.unwrap_err().to_string().contains("--buffer-quota"));
}

#[test]
fn a_wrong_index_is_named_and_a_run_can_be_given_up() {
    let mut builder = Builder::new();
    let table = builder.constant("table", Value::random(DType::Fp32, &[1, 50, 64], 1));
    let index = builder.input("token", DType::Int32, &[1, 1]).unwrap();
    let row = builder.op(Op::Gather, &[table, index]).unwrap();
    let (_serve, _link, runtime) = guest(&[]);
    let session = runtime.load(&builder.finish(&[row]).unwrap().to_tosa()).unwrap();
    let run =
        |token: i32| session.start().input(0, &token.to_le_bytes()).unwrap().finish().map(drop);
    assert_eq!(
        run(50).unwrap_err().to_string(),
        "element 0 of input \"token\" is 50, but it is an index into 50 rows"
    );
    run(49).unwrap();

    let (long, zeros) = (runtime.load(&matmul(4096, None).to_tosa()).unwrap(), vec![0; 1 << 24]);
    let run = long.start().input(0, &zeros).unwrap().input(1, &zeros).unwrap();
    assert_eq!(run.finish_while(|| false).unwrap_err().code(), BackendError::Busy);
}

#[test]
fn a_token_takes_six_commands_and_four_kib_beside_its_logits() {
    let folder = tempfile::tempdir().unwrap();
    seeded::write(folder.path(), Architecture::Qwen3, 1).unwrap();
    let (checkpoint, mut options) = (Checkpoint::open(folder.path()).unwrap(), Options::default());
    options.quantize = Some(Quantize::Fp8);
    let (_serve, link, remote) = guest(&[]);
    let local = Runtime::new(Backend::simulator(SimulatorOptions::default()).unwrap()).unwrap();
    let mut models =
        [local, remote].map(|runtime| LanguageModel::load(runtime, &checkpoint, &options).unwrap());
    let tokens = Vec::from_iter(1..12);
    for count in 9..12 {
        link.traffic();
        let [wanted, found] = models.each_mut().map(|model| {
            model.next_logits(&tokens[..count], &mut Cost::default(), &mut || true).unwrap()
        });
        assert!(wanted == found);
        let mut traffic = link.traffic();
        traffic.retain(|command| command.0 != PollEvent);
        let moved: usize = traffic.iter().map(|command| command.1).sum();
        assert!(count == 9 || traffic.len() <= 6 && moved <= 4096 + 4 * found.len(), "{traffic:?}");
        // However many layers there are: three inputs, the parameters, the caches both ways, and the logits.
        assert!(count == 9 || bytes(&traffic, KnownOpcode::Submit) == 72 + 7 * 32, "{traffic:?}");
    }
}

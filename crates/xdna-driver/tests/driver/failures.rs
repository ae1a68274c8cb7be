//! Whatever fails, no wrong result is reported as right, nothing leaks, and no memory that the device
//! may still write is freed.

use std::time::Duration;

use xdna_array::Op;
use xdna_array::artifact::{Artifact, Executable};
use xdna_driver::{Device, Error, Mishap, SimulatedNode, SimulatorOptions};

use crate::{copy, load, loopback, machine};

fn whole_life(node: &SimulatedNode, executable: &Executable) -> Result<(), Error> {
    let device = Device::simulated(node)?;
    let first = device.load(executable.clone()).and_then(|program| copy(&device, &program));
    // The one injected failure is over, so a device that is not lost must work again.
    match device.load(executable.clone()).and_then(|program| copy(&device, &program)) {
        Err(error) if first.is_ok() || matches!(error, Error::Lost(_)) => first.and(Err(error)),
        second => {
            second.unwrap();
            first.map(drop)
        }
    }
}

#[test]
fn a_failure_of_any_system_call_is_survived() {
    let executable = Executable::new(Artifact { scratch_bytes: 4, ..loopback(8, 5) }).unwrap();
    let new_node = || SimulatedNode::new(SimulatorOptions::default());
    let node = new_node();
    whole_life(&node, &executable).unwrap();
    let calls = node.census().calls;
    let mut reported = 0;
    for call in 0..calls {
        let node = new_node();
        node.inject(Mishap::NthCallFails(call, libc::EIO));
        let outcome = whole_life(&node, &executable);
        if let Err(error) = &outcome {
            assert!(error.to_string().contains("os error 5"), "call {call}: {error}");
            reported += 1;
        }
        // What outlives the device does so on purpose.
        let kept = node.census().handles > 0;
        assert!(
            matches!(outcome, Err(Error::Lost(_))) == kept || outcome.is_ok(),
            "call {call}: {outcome:?}"
        );
    }
    assert!(calls > 100 && reported > calls / 2, "{reported} of {calls} calls");
}

#[test]
fn an_interrupted_call_is_repeated() {
    let (node, device) = machine();
    for call in ["AMDXDNA_EXEC_CMD", "SYNCOBJ_TIMELINE_WAIT"] {
        node.inject(Mishap::CallFails(call, libc::EINTR));
    }
    copy(&device, &load(&device, loopback(8, 1))).unwrap();
}

#[test]
fn a_job_fails_when_any_of_its_commands_does_and_the_next_job_works() {
    let (node, device) = machine();
    let program = load(&device, loopback(8, 6));
    copy(&device, &program).unwrap();
    let handles = node.census().handles;
    for command in 0..6 {
        node.inject(Mishap::CommandHangs(command));
        assert!(matches!(copy(&device, &program), Err(Error::TimedOut(_))));
        copy(&device, &program).unwrap();
        node.inject(Mishap::CommandAborts(command));
        assert!(matches!(copy(&device, &program), Err(Error::Command { state: "aborted", .. })));
        copy(&device, &program).unwrap();
    }
    assert_eq!(node.census().handles, handles);
}

#[test]
fn the_job_timeout_applies_to_each_command() {
    let (node, device) = machine();
    node.inject(Mishap::JobTimeout(Duration::from_micros(140)));
    let (split, whole) =
        (load(&device, loopback(1 << 10, 20)), load(&device, loopback(500 << 10, 1)));
    device.warm_up(&split).unwrap();
    assert!(copy(&device, &split).unwrap().simulated.unwrap().warm_seconds > 1e-3);
    assert!(matches!(copy(&device, &whole), Err(Error::TimedOut(_))));
}

#[test]
fn a_deadlock_is_a_timeout_that_says_who_waits() {
    let mut artifact = loopback(8, 1);
    artifact.commands[0].stages[0].ops[0] = Op::lock(xdna_array::Tile::memory(1), 0, 0).unwrap();
    let (_, device) = machine();
    let error = copy(&device, &load(&device, artifact)).unwrap_err();
    assert!(
        matches!(&error, Error::TimedOut(Some(account)) if account.contains("lock")),
        "{error}"
    );
}

#[test]
fn a_timeout_names_the_operation_and_its_layer_wherever_the_set_up_is() {
    let mut artifact = loopback(8, 2);
    let stage = &mut artifact.commands[1].stages[0];
    (stage.name, stage.ops[0]) =
        ("stuck".into(), Op::lock(xdna_array::Tile::memory(1), 0, 0).unwrap());
    for is_listed in [true, false] {
        let (_, device) = machine();
        if !is_listed {
            copy(&device, &load(&device, loopback(8, 1))).unwrap();
        }
        let error = copy(&device, &load(&device, artifact.clone())).unwrap_err().to_string();
        assert!(
            error
                .contains("(`wait for a token from shim (1,0) S2MM 0`) of command 1, in \"stuck\""),
            "{error}"
        );
        assert_eq!(error.contains("stopped at operation 11 "), is_listed, "{error}");
    }
    let (node, device) = machine();
    let program = load(&device, loopback(8, 1));
    node.inject(Mishap::CommandHangs(1));
    assert!(!copy(&device, &program).unwrap_err().to_string().contains("stopped at"));
}

#[test]
fn a_child_that_destroys_the_context_costs_one_job() {
    let (node, device) = machine();
    let program = load(&device, loopback(8, 1));
    copy(&device, &program).unwrap();
    node.inject(Mishap::ChildClosesDescriptor);
    assert!(copy(&device, &program).unwrap_err().to_string().contains("starting a child process"));
    copy(&device, &program).unwrap();
}

#[test]
fn a_program_whose_set_up_starts_work_runs_again_after_clearing() {
    let mut artifact = loopback(8, 1);
    let started: Vec<Op> = artifact.commands[0].stages[0].ops.drain(..4).collect();
    artifact.setup.extend(started);
    let device = machine().1.clearing_tiles().unwrap();
    let program = load(&device, artifact.clone());
    assert_eq!(program.executable().resident_bytes(), artifact.resident_bytes());
    (0..3).for_each(|_| drop(copy(&device, &program).unwrap()));
    artifact.commands.push(artifact.commands[0].clone());
    assert!(device.verify(artifact).unwrap_err().problem.contains("only one command"));
}

#[test]
fn a_lost_device_keeps_the_memory_that_it_may_still_write() {
    let (node, device) = machine();
    let program = load(&device, loopback(8, 1));
    let [input, output] = [(); 2].map(|()| device.allocate(8, 4).unwrap());
    let run = || device.run(program.bind(&[(&input, 0), (&output, 0)]).unwrap());
    run().unwrap();
    let before = node.census();
    node.inject(Mishap::Wedge);
    assert!(matches!(run(), Err(Error::Lost(_))));
    assert!(matches!((run(), device.allocate(4, 4)), (Err(Error::Lost(_)), Err(Error::Lost(_)))));
    assert!(matches!(output.read(0..8, |_| ()), Err(Error::Busy)));
    drop((input, output, program, device));
    assert_eq!((node.census().handles, node.census().contexts), (before.handles, 1));
}

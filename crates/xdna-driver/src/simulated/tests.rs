//! The simulated node punishes each mistake that the real one does.

use xdna_array::artifact::{Artifact, Executable, Setup};

use crate::buffer::Claim;
use crate::client::{Client, Object};
use crate::context::Context;
use crate::heap::{Block, Heap};
use crate::uapi::{Execute, HEAP_BYTES, OBJECT_COMMAND, OBJECT_HEAP, OBJECT_IN_HEAP, PAGE_BYTES};
use crate::{Buffer, Error, SimulatedNode, SimulatorOptions};

struct Rig {
    context: Context,
    stream: Block,
    client: Client,
    node: SimulatedNode,
    heap: Heap,
}

fn rig() -> Rig {
    let node = SimulatedNode::new(SimulatorOptions::default());
    let client = Client::new(node.connect());
    let loopback = Executable::new(Artifact::loopback(8).unwrap()).unwrap();
    let mut heap = Heap::create(&client).unwrap();
    let context = Context::create(&client, vec![heap.store(&loopback.pdi()).unwrap()]).unwrap();
    Rig {
        context,
        stream: heap.store(&loopback.stream(0, Setup::Pdi, None)).unwrap(),
        client,
        node,
        heap,
    }
}

/// Copies 8 sevens, and says what the CPU then reads. Each flag keeps one of the three flushes.
fn copy(flush_input: bool, flush_fresh_output: bool, flush_result: bool) -> Vec<u8> {
    let mut rig = rig();
    let [input, output] = [(); 2].map(|()| Buffer::allocate(&rig.client, 8, PAGE_BYTES).unwrap());
    input.write(0..8, |bytes| bytes.fill(7)).unwrap();
    let claims =
        [Claim::new(&input, 0, 8, false).unwrap(), Claim::new(&output, 0, 8, true).unwrap()];
    flush_input.then(|| claims[0].give_to_device());
    flush_fresh_output.then(|| claims[1].give_to_device());
    let (addresses, handles) =
        (claims.each_ref().map(Claim::address), claims.each_ref().map(Claim::handle));
    rig.context.submit(0, &rig.stream, &addresses, &handles, None).unwrap();
    rig.context.finish_all().unwrap();
    flush_result.then(|| claims[1].give_to_cpu());
    drop(claims);
    output.read(0..8, <[u8]>::to_vec).unwrap()
}

#[test]
fn each_missing_flush_loses_the_data() {
    assert_eq!(copy(true, true, true), [7; 8]);
    assert_eq!(
        [copy(false, true, true), copy(true, false, true), copy(true, true, false)],
        [[0; 8]; 3]
    );
}

#[test]
fn what_the_cpu_wrote_outlasts_a_job_that_never_started_and_leaving_the_cache() {
    for bytes in [8, 6 << 20] {
        let mut rig = rig();
        let [input, output] =
            [(); 2].map(|()| Buffer::allocate(&rig.client, bytes, PAGE_BYTES).unwrap());
        input.write(0..bytes, |bytes| bytes.fill(7)).unwrap();
        output.write(0..bytes, |bytes| bytes.fill(9)).unwrap();
        Claim::new(&input, 0, bytes, true).unwrap().give_to_cpu();
        let claims = [(&input, false), (&output, true)]
            .map(|(buffer, writes)| Claim::new(buffer, 0, bytes, writes).unwrap());
        claims.iter().for_each(Claim::give_to_device);
        let (addresses, handles) =
            (claims.each_ref().map(Claim::address), claims.each_ref().map(Claim::handle));
        rig.context.submit(0, &rig.stream, &addresses, &handles, None).unwrap();
        rig.context.finish_all().unwrap();
        claims.into_iter().for_each(|claim| claim.give_to_cpu());
        output.write(0..1, |bytes| bytes.fill(1)).unwrap();
        let mut wanted = vec![9; bytes as usize];
        wanted[..8].copy_from_slice(&[1, 7, 7, 7, 7, 7, 7, 7]);
        assert!(output.read(0..bytes, |found| found == wanted).unwrap());
    }
}

#[test]
fn a_buffer_that_is_not_listed_or_is_closed_early_fails_the_command() {
    for (listed, reason) in
        [(false, "DMA outside the buffers"), (true, "closed before its command ended")]
    {
        let mut rig = rig();
        let claim =
            Claim::new(&Buffer::allocate(&rig.client, 8, PAGE_BYTES).unwrap(), 0, 8, true).unwrap();
        rig.context
            .submit(0, &rig.stream, &[claim.address(); 2], &[claim.handle()][..listed.into()], None)
            .unwrap();
        drop(claim);
        let error = rig.context.finish_all().unwrap_err();
        assert!(
            matches!(error, Error::Command { .. }) && error.to_string().contains(reason),
            "{error}"
        );
    }
}

#[test]
fn an_unaligned_heap_is_refused() {
    let client = Client::new(SimulatedNode::new(SimulatorOptions::default()).connect());
    let _heap = Object::mapped(&client, OBJECT_HEAP, HEAP_BYTES, PAGE_BYTES).unwrap();
    let image = Block {
        object: Object::create(&client, OBJECT_IN_HEAP, 400).unwrap(),
        address: 0,
        bytes: 400,
    };
    let message = Context::create(&client, vec![image]).err().unwrap().to_string();
    assert!(message.contains("CREATE_HWCTX") && message.contains("64 MiB boundary"), "{message}");
}

#[test]
fn the_seventeenth_context_is_refused() {
    let mut rig = rig();
    let mut create = || Context::create(&rig.client, vec![rig.heap.store(&[0]).unwrap()]);
    let _others: Vec<_> = (1..16).map(|_| create().unwrap()).collect();
    assert_eq!(create().err().unwrap().errno(), Some(libc::EINVAL));
}

#[test]
fn a_fifth_command_blocks_until_the_first_has_ended() {
    let rig = rig();
    let (_pages, packet) =
        Object::mapped(&rig.client, OBJECT_COMMAND, PAGE_BYTES, PAGE_BYTES).unwrap();
    // The context was made after the heap and one PDI.
    let request = Execute {
        hwctx: 3,
        cmd_handles: packet.handle.into(),
        cmd_count: 1,
        arg_count: 1,
        ..Default::default()
    };
    rig.node.inject(crate::Mishap::Wedge);
    let submit = || {
        rig.client
            .call_with(&mut packet.handle.to_ne_bytes(), |args| Execute { args, ..request })
            .is_ok()
    };
    assert_eq!([(); 5].map(|()| submit()), [true, true, true, true, false]);
}
